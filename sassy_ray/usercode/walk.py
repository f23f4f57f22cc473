"""Hashes a value and all that it holds. A subclass says how to read code and sets."""

import hashlib
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from dataclasses import fields
from functools import partial
from itertools import count
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from sassy_ray.common.cache import file_digest
from sassy_ray.runs.migrations.old_names import FIELDS, MOVED
from sassy_ray.usercode.ownership import RECORDED


def added_fields(value: Any) -> dict[str, bool]:
    """The fields that a public class of ours has gained since its release, and whether each is set."""
    ours = [c for c in type(value).__mro__ if c.__module__.startswith("sassy_ray.") and c.__name__ in FIELDS]
    added = {f.name: f.default for c in ours for f in fields(c) if f.name not in FIELDS[c.__name__].split()}
    return {name: repr(getattr(value, name)) != repr(default) for name, default in added.items()}


class Walk(ABC):
    """Stored fingerprints depend on every detail here."""

    @abstractmethod
    def is_users(self, module: str) -> bool: ...

    @abstractmethod
    def function(self, function: FunctionType) -> object:
        """What one of the user's functions consists of."""

    def has(self, value: object, attribute: str) -> bool:
        return hasattr(value, attribute)

    def hash(self, value: object, seen: MutableMapping[int, tuple[object, object]]) -> str:
        """`seen` gets each object's number by its id, and holds the object so that the id stays its own."""
        hasher, stack, numbers = hashlib.sha256(), [value], count(-1, -1) if seen else count()
        while stack:
            value = stack.pop()
            if value is None or type(value) in (bool, int, float, complex, str, bytes):
                hasher.update(repr((value,)).encode())
            elif type(value) is tuple:
                hasher.update(repr(("tuple", len(value))).encode())
                stack += reversed(value)
            elif id(value) in seen:
                hasher.update(repr(("again", seen[id(value)][0])).encode())
            else:
                seen[id(value)] = (next(numbers), value)
                stack.append(self.content(value))
        return hasher.hexdigest()

    def content(self, value: Any) -> object:
        """What a value consists of, as simpler values."""
        if isinstance(value, ModuleType):
            return next((old for old, new in MOVED.items() if new == value.__name__), value.__name__)
        if isinstance(value, FunctionType | type):
            home = home_of(value)
            if self.is_users(home):
                return self.function(value) if isinstance(value, FunctionType) else _class(value)
            # A library's function may be a decorator's wrapper, or a closure, around the user's.
            closure = tuple(cells(value).values()) if "<locals>" in value.__qualname__ else ()
            return value.__qualname__, self.library(home), getattr(value, "__wrapped__", None), closure
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, property):
            return value.fget, value.fset
        if self.has(value, "__wrapped__"):  # static and class methods, cached functions
            return value.__wrapped__
        if isinstance(value, Mapping | list):
            return type(value), tuple(value.items() if isinstance(value, Mapping) else value)
        if self.has(value, "untyped_storage"):  # a tensor, whose pickle holds its address
            return str(value.dtype), value.detach().cpu().double().numpy()
        with suppress(Exception):
            reduced = value.__reduce_ex__(4)
            if isinstance(reduced, str):
                return reduced
            if added := added_fields(value):
                state = {name: item for name, item in vars(value).items() if added.get(name, True)}
                return *reduced[:2], state, (), ()
            return *reduced[:3], *(tuple(i or ()) for i in reduced[3:5])
        return type(value), re.sub(r"0x[0-9a-f]+", "", repr(value))

    def library(self, module: str) -> tuple[str, ...]:
        """Names an installed package, and unless a run records its version, what is installed."""
        package = module.partition(".")[0]
        if package in (*RECORDED, *sys.stdlib_module_names) or not (file := file_of(module)):
            return (package,)
        return package, str(getattr(sys.modules.get(package), "__version__", "")), file_digest(Path(file))


def home_of(value: FunctionType | type) -> str:
    return str(value.__globals__.get("__name__") if isinstance(value, FunctionType) else value.__module__)


def file_of(module: str) -> str | None:
    return getattr(sys.modules.get(module), "__file__", None)


def cells(function: Any) -> dict[str, object]:
    values = {}
    if isinstance(function, FunctionType):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                values[name] = cell.cell_contents
    return values


def _class(cls: type) -> object:
    members = tuple(
        (name, member)
        for name, member in vars(cls).items()
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
    )
    return cls.__bases__, members
