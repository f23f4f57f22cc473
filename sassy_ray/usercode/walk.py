"""Hashes a value and everything that it holds, by walking from each object to those that it refers to.

Stored fingerprints depend on every detail here, so a change needs a migration.
"""

import hashlib
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from sassy_ray.common.cache import file_digest
from sassy_ray.usercode.ownership import RECORDED

PRIMITIVES = (type(None), bool, int, float, complex, str, bytes)

# By id, each object's number in the walk, and the object itself, so that no other can take its id.
Visited = MutableMapping[int, tuple[int, object]]


class Walk(ABC):
    """Hashes values. A subclass says which code is the user's, and how to read code and sets."""

    @abstractmethod
    def is_users(self, module: str) -> bool:
        """Tell whether a module is the user's own, so that its code is read and not only named."""

    @abstractmethod
    def function(self, function: FunctionType) -> object:
        """Return what one of the user's functions consists of."""

    def hash(self, value: object, visited: Visited) -> str:
        """Return the SHA-256 of a value. An object that was `visited` before counts only by its number."""
        hasher = hashlib.sha256()
        # A walk that goes on from an earlier one counts down, so that no two objects share a number.
        numbers = count(-1, -1) if visited else count()
        stack = [value]
        while stack:
            value = stack.pop()
            if type(value) in PRIMITIVES:
                hasher.update(repr((value,)).encode())
            elif type(value) is tuple:
                hasher.update(repr(("tuple", len(value))).encode())
                stack += reversed(value)
            elif id(value) in visited:
                number, _ = visited[id(value)]
                hasher.update(repr(("again", number)).encode())
            else:
                visited[id(value)] = (next(numbers), value)
                stack.append(self.content(value))
        return hasher.hexdigest()

    def content(self, value: Any) -> object:
        """Return what a value consists of, as simpler values."""
        if isinstance(value, ModuleType):
            return self.name_of(value)
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, property):
            return value.fget, value.fset
        if self.has(value, "__wrapped__"):  # static methods, class methods and cached functions
            return value.__wrapped__
        if isinstance(value, Mapping):
            return type(value), tuple(value.items())
        if isinstance(value, list):
            return type(value), tuple(value)
        if self.has(value, "untyped_storage"):  # a tensor, whose pickle would hold its address
            return str(value.dtype), value.detach().cpu().double().numpy()
        with suppress(Exception):
            return self.instance(value)
        return type(value), re.sub(r"0x[0-9a-f]+", "", repr(value))

    def instance(self, value: Any) -> object:
        """Return what pickle would store of an object: its constructor, arguments, state and items."""
        reduced = value.__reduce_ex__(4)
        if isinstance(reduced, str):  # the name of a global
            return reduced
        items = [tuple(iterator or ()) for iterator in reduced[3:5]]
        return *reduced[:3], *items

    def name_of(self, value: ModuleType | FunctionType | type) -> str:
        """Return the name that stands for a module, or for a function or class of a library."""
        return value.__name__ if isinstance(value, ModuleType) else value.__qualname__

    def has(self, value: object, attribute: str) -> bool:
        """Tell whether a value has an attribute."""
        return hasattr(value, attribute)

    def library(self, module: str) -> tuple[str, ...]:
        """Name an installed package and, unless a run records its version, what is installed of it."""
        package = module.partition(".")[0]
        file = file_of(module)
        if package in RECORDED or package in sys.stdlib_module_names or not file:
            return (package,)
        version = getattr(sys.modules.get(package), "__version__", "")
        return package, str(version), file_digest(Path(file))

    def _definition(self, value: FunctionType | type) -> object:
        """Return the code of a user's function or class, or the name of a library's."""
        home = home_of(value)
        if self.is_users(home):
            return self.function(value) if isinstance(value, FunctionType) else _bases_and_members(value)
        # A library's function may be a decorator's wrapper, or a closure, around the user's.
        closure = tuple(closure_of(value).values()) if "<locals>" in value.__qualname__ else ()
        return self.name_of(value), self.library(home), getattr(value, "__wrapped__", None), closure


def home_of(value: FunctionType | type) -> str:
    """Return the name of the module that a function or a class was written in."""
    if isinstance(value, FunctionType):  # a decorator copies `__module__` from what it wraps
        return str(value.__globals__.get("__name__"))
    return str(value.__module__)


def file_of(module: str) -> str | None:
    """Return the file of a module, or None if it has none or is not imported."""
    return getattr(sys.modules.get(module), "__file__", None)


def closure_of(function: Any) -> dict[str, object]:
    """Return the variables that a function takes from the functions around it, by name."""
    values = {}
    if isinstance(function, FunctionType):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable is not yet assigned
                values[name] = cell.cell_contents
    return values


def _bases_and_members(cls: type) -> object:
    members = tuple(
        (name, member)
        for name, member in vars(cls).items()
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
    )
    return cls.__bases__, members
