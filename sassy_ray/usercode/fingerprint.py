"""Takes the fingerprint of some code, and of all the user's code and values that it can reach.

It is taken from the bytecode in memory, which is what trials run. So comments, layout, and other
definitions in the same file do not count, while a helper function or a constant does.
"""

import inspect
import logging
import os
import random
import re
import sys
from collections import ChainMap, defaultdict
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeGuard
from weakref import WeakKeyDictionary

import numpy as np

from sassy_ray.common.cache import digest
from sassy_ray.study.architectures import Architecture, is_built_in
from sassy_ray.study.complications import COMPLICATIONS, Complication
from sassy_ray.usercode.bytecode import IMPORTERS, dotted_names, imported_names, nested_code, normalised
from sassy_ray.usercode.late_imports import is_found, late_imports
from sassy_ray.usercode.ownership import PACKAGE, installation, is_ours, is_users
from sassy_ray.usercode.walk import Visited, Walk, closure_of, file_of, home_of

# What these hold belongs to the process and not to the code, so only their types count.
PROCESS_STATE = (type(os.environ), logging.Logger, WeakKeyDictionary)
GLOBAL_GENERATORS = (random.random.__self__, np.random.mtrand._rand)  # type: ignore[attr-defined]

NAME_LOOKUPS = {"globals", "eval", "modules"}  # through which code can reach a global by a string


class CodeWalk(Walk):
    """Walks from some values through all the user's code that they reach, and hashes it.

    Attributes
    ----------
    digest
        The hash.
    modules
        The user's modules that the code comes from, by name.
    late_imports
        The hash of each of the user's modules that the code imports inside a function, by name.
    unfollowed_imports
        Imports inside functions that cannot be followed, so that a change to them would go unseen.
    """

    def __init__(self, *values: object) -> None:
        self.modules: dict[str, ModuleType] = {}
        self.unfollowed_imports: set[str] = set()
        self._is_users: dict[str, bool] = {}  # by module
        self._imports: set[str] = set()
        self._sets: list[Any] = []  # that the latest call of `hash` has met

        hashes = self._hash_through_sets(values)
        self.late_imports, installed = late_imports(sorted(self._imports))
        self.digest = digest(hashes[0], sorted(set(map(repr, hashes))), self.late_imports, installed)

    def is_users(self, module: str) -> bool:
        if module not in self._is_users:
            self._is_users[module] = is_users(module, file_of(module))
        if self._is_users[module] and module in sys.modules:
            self.modules[module] = sys.modules[module]
        return self._is_users[module]

    def content(self, value: Any) -> object:
        if isinstance(value, PROCESS_STATE) or any(value is generator for generator in GLOBAL_GENERATORS):
            return type(value)
        if isinstance(value, set | frozenset):
            self._sets.append(value)
            return type(value), tuple(getattr(value, "__dict__", {}).items())
        if isinstance(value, type) and self.is_users(value.__module__):
            return super().content(value), type(value), self._wrapped_special_methods(value)
        if isinstance(value, FunctionType | type) and not self.is_users(home_of(value)):
            return self._library_definition(value)
        if self.has(value, "untyped_storage"):
            return self._tensor(value)
        if isinstance(value, CodeType):
            return _code_content(value)
        if self._is_users_module(value):  # it is handed on whole, so any of it may be used
            return _without_special_names(dict(sorted(vars(value).items())))
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, Mapping | list) or self._is_users_object(value):
            return self._container(value)
        return super().content(value)

    def function(self, function: FunctionType) -> object:
        reached = self._outside_values(function)
        inner_codes = list(nested_code(function.__code__))
        names = {name for code in inner_codes for name in code.co_names}

        # A name that is looked up as the code runs counts, if it is written out in a string within reach.
        constants = [constant for code in inner_codes for constant in code.co_consts]
        nearby = [*reached, *(function.__defaults__ or ()), *constants]
        strings = sorted({value for value in nearby if isinstance(value, str)})
        if names & NAME_LOOKUPS:
            reached += _globals_named_in(strings, function)
        self._note_imports(function)
        if names & IMPORTERS:
            self._note_imports_by_string(strings)

        defaults = function.__defaults__, function.__kwdefaults__
        return function.__code__, *defaults, vars(function), tuple(reached)

    def has(self, value: object, attribute: str) -> bool:
        """Tell whether a value has an attribute. It is not asked, since some objects answer to any name."""
        return inspect.getattr_static(value, attribute, None) is not None

    def library(self, module: str) -> tuple[str, ...]:
        package, *installed = super().library(module)
        if not installed:
            return (package,)
        return package, installation(file_of(module) or "") or ""

    def _hash_through_sets(self, root: object) -> list[tuple[str, list[list[str]]]]:
        """Hash the root, and then every member of every set that it leads to.

        A set has no order to walk in, and its members may lead back to it. So each object is hashed only up
        to the sets that it holds. It is returned with the sorted hashes of those sets' members.
        """
        visited_from_root: Visited = {}
        own_hashes: dict[int, str] = {}
        held_sets: dict[int, list[list[object]]] = {}
        queue = [root]
        for item in queue:
            if id(item) in own_hashes:
                continue
            self._sets = []
            visited = visited_from_root if item is root else ChainMap({}, visited_from_root)
            own_hashes[id(item)] = self.hash(item, visited)
            held_sets[id(item)] = [list(members) for members in self._sets]
            for members in held_sets[id(item)]:
                queue += members

        def sorted_hashes(members: list[object]) -> list[str]:
            return sorted(own_hashes[id(member)] for member in members)

        return [(own_hashes[key], list(map(sorted_hashes, sets))) for key, sets in held_sets.items()]

    def _tensor(self, value: Any) -> object:
        tensor = value.detach().cpu()
        imaginary_part = tensor.imag if tensor.is_complex() else False
        return super().content(tensor.real), value.requires_grad, imaginary_part

    def _wrapped_special_methods(self, cls: type) -> tuple:
        """Return a class's special methods that Python wraps, such as `__init_subclass__`."""
        return tuple(
            (name, member)
            for name, member in vars(cls).items()
            if name.startswith("__") and self.has(member, "__wrapped__")
        )

    def _library_definition(self, value: FunctionType | type) -> object:
        """Name a library's function or class. Its module counts too, unless it is ours and so may move."""
        home = home_of(value)
        wrapper: tuple = ()
        if self._wraps_users_function(value):
            # A decorator's wrapper has the name of what it wraps, and its own arguments in a closure.
            wrapper = value.__code__.co_qualname, tuple(closure_of(value).values())
        module = "" if home.startswith(PACKAGE) else home
        return super().content(value), module, wrapper

    def _container(self, value: Any) -> object:
        """Return the content of a mapping, a list or a user's object, with its attributes."""
        attributes = getattr(value, "__dict__", {}) if self._is_users_object(value) else {}
        factory = value.default_factory if isinstance(value, defaultdict) else False
        return type(value), super().content(value), _without_special_names(attributes), factory

    def _outside_values(self, function: FunctionType) -> list[object]:
        """Return the globals and closure variables that a function uses, followed into the user's modules."""
        closure = closure_of(function)
        values = []
        for name, attributes, is_global in dotted_names(function.__code__):
            scope = function.__globals__ if is_global else closure
            if name not in scope:
                continue
            value = scope[name]
            while attributes and self._is_users_module(value) and attributes[0] in vars(value):
                value = vars(value)[attributes.pop(0)]
            if isinstance(value, ModuleType) and not self._is_users_module(value):
                value = value, self.library(value.__name__)
            values.append(value)
        return values

    def _note_imports(self, function: FunctionType) -> None:
        names = set(imported_names(function.__code__, function.__globals__.get("__package__")))
        self._imports |= names
        self.unfollowed_imports |= {name for name in names if name.isidentifier() and not is_found(name)}

    def _note_imports_by_string(self, strings: list[str]) -> None:
        names = set(filter(is_found, strings))
        self._imports |= names
        if not names:
            self.unfollowed_imports.add("a module whose name it works out")

    def _is_users_module(self, value: object) -> bool:
        """Tell whether it is a module of the user's, or a folder without `__init__.py` that may hold some."""
        if not isinstance(value, ModuleType):
            return False
        is_namespace_package = not file_of(value.__name__) and "__path__" in vars(value)
        return self.is_users(value.__name__) or is_namespace_package

    def _wraps_users_function(self, value: object) -> TypeGuard[FunctionType]:
        if not isinstance(value, FunctionType):
            return False
        inner = inspect.unwrap(value)
        return isinstance(inner, FunctionType) and self.is_users(home_of(inner))

    def _is_users_object(self, value: object) -> bool:
        return not isinstance(value, type) and self.is_users(type(value).__module__)


class Fingerprint(CodeWalk):
    """The fingerprint that a run stores of a user's code.

    It stays the same when this package moves a module, renames what the code does not name itself, or gives
    a class a new field.
    """

    def name_of(self, value: ModuleType | FunctionType | type) -> str:
        if isinstance(value, ModuleType) and is_ours(value.__name__):
            return PACKAGE
        return super().name_of(value)

    def instance(self, value: Any) -> object:
        cls = type(value)
        if not is_ours(cls.__module__):
            return super().instance(value)
        if _is_registered(value):
            return "built in", value.name
        # The class is left out, so that it can be renamed. Methods are told apart by their `name`.
        items = tuple(value) if isinstance(value, tuple) else ()
        attributes = sorted(changed_attributes(value).items())
        return PACKAGE, getattr(cls, "name", None), items, tuple(attributes)

    def _container(self, value: Any) -> object:
        if isinstance(value, Architecture | Complication):  # of a user's subclass
            return type(value), tuple(changed_attributes(value).items())
        return super()._container(value)


def changed_attributes(value: object) -> dict[str, Any]:
    """Return an object's attributes, without the fields that this package declares, if at their default."""
    attributes = dict(getattr(value, "__dict__", {}))
    for cls in type(value).__mro__:
        if is_ours(cls.__module__) and is_dataclass(cls):
            for field in fields(cls):
                if field.name in attributes and repr(attributes[field.name]) == repr(field.default):
                    del attributes[field.name]
    return attributes


def _is_registered(value: object) -> bool:
    if isinstance(value, Architecture):
        return is_built_in(value)
    return isinstance(value, Complication) and value is COMPLICATIONS.get(value.name)


def _code_content(code: CodeType) -> object:
    operations, handlers = normalised(code)
    operations = tuple((kind, _unshared(argument)) for kind, argument in operations)
    return operations, handlers, code.co_argcount, code.co_kwonlyargcount, code.co_varnames


def _unshared(constant: object) -> object:
    """Copy a constant set, since the compiler shares equal ones only within one file or notebook cell."""
    return set(constant) if type(constant) is frozenset else constant


def _without_special_names(attributes: Mapping[str, object]) -> tuple:
    return tuple((name, value) for name, value in attributes.items() if not name.startswith("__"))


def _globals_named_in(strings: list[str], function: FunctionType) -> list[object]:
    """Return those of a function's globals whose names are words of these strings."""
    words = dict.fromkeys(re.findall(r"\w+", " ".join(strings)))
    scope = function.__globals__
    return [scope[word] for word in words if word in scope and not word.startswith("__")]
