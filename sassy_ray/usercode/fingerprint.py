"""A fingerprint of some code and all the user's code and values that it can reach.

It is taken from the bytecode in memory, which is what trials run. So comments, layout, and other
definitions in the same file do not count, while a helper function or a constant does.
"""

import dis
import hashlib
import re
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from sassy_ray.common.cache import file_digest
from sassy_ray.common.released import FIELDS, MOVED

# A run records these packages' versions, and may continue across an upgrade of them.
RECORDED = {"sassy_ray", "torch", "torchvision", "numpy", "scipy", "PIL", *sys.stdlib_module_names}
INSTALLED = [
    Path(p).resolve() for p in (*site.getsitepackages(), site.USER_SITE, sysconfig.get_path("stdlib")) if p
]


def is_users(name: str, file: str | None) -> bool:
    """Whether a module is the user's own, and so is not installed on other nodes."""
    if file is None:
        return name == "__main__" or name not in sys.modules
    installed = any(Path(file).resolve().is_relative_to(folder) for folder in INSTALLED)
    return not installed and name.partition(".")[0] != "sassy_ray"


def added_fields(value: Any) -> dict[str, bool]:
    """The fields that a public class of ours has gained since its release, and whether each is set."""
    ours = [c for c in type(value).__mro__ if c.__module__.startswith("sassy_ray.") and c.__name__ in FIELDS]
    added = {f.name: f.default for c in ours for f in fields(c) if f.name not in FIELDS[c.__name__].split()}
    return {name: repr(getattr(value, name)) != repr(default) for name, default in added.items()}


class Fingerprint:
    def __init__(self, *values: object) -> None:
        self.modules: dict[str, ModuleType] = {}  # the user's modules that the code comes from
        self._hash = hashlib.sha256()
        self._seen: dict[int, tuple[int, object]] = {}  # holds each object, so that its id stays its own
        self._add(values)
        self.digest = self._hash.hexdigest()

    def _note(self, *facts: object) -> None:
        self._hash.update(repr(facts).encode())

    def _add(self, value: Any) -> None:
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            self._note(value)
        elif type(value) is tuple:
            self._note("tuple", len(value))
            for item in value:
                self._add(item)
        elif id(value) in self._seen:
            self._note("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = (len(self._seen), value)
            self._add(self._content(value))

    def _content(self, value: Any) -> object:
        """What a value consists of, as simpler values."""
        if isinstance(value, ModuleType):
            self._is_users(value.__name__)
            return next((old for old, new in MOVED.items() if new == value.__name__), value.__name__)
        if isinstance(value, FunctionType | type):
            home = value.__globals__.get("__name__") if isinstance(value, FunctionType) else value.__module__
            if self._is_users(str(home)):
                return self._function(value) if isinstance(value, FunctionType) else self._class(value)
            # A library's function may be a decorator's wrapper, or a closure, around the user's.
            cells = _cells(value) if "<locals>" in value.__qualname__ else ()
            return value.__qualname__, _library(str(home)), getattr(value, "__wrapped__", None), cells
        if isinstance(value, CodeType):
            return _instructions(value), value.co_argcount, value.co_varnames, value.co_exceptiontable
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, property):
            return value.fget, value.fset
        if hasattr(value, "__wrapped__"):  # static and class methods, cached functions
            return value.__wrapped__
        if type(value) in (set, frozenset):
            return tuple(sorted(Fingerprint(item).digest for item in value))
        if isinstance(value, Mapping | list):
            return type(value), tuple(value.items() if isinstance(value, Mapping) else value)
        if hasattr(value, "untyped_storage"):  # a tensor, whose pickle holds its address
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

    def _is_users(self, name: str) -> bool:
        module = sys.modules.get(name)
        if not is_users(name, getattr(module, "__file__", None)):
            return False
        if module:
            self.modules[name] = module
        return True

    def _function(self, function: FunctionType) -> object:
        steps = [step for code in _codes(function.__code__) for step in dis.get_instructions(code)]
        names = list(dict.fromkeys(step.argval for step in steps if step.opcode in dis.hasname))
        loaded = dict.fromkeys(step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        reached = [function.__globals__[name] for name in loaded if name in function.__globals__]
        reached += _cells(function)
        for value in reached:  # grows as it goes: `helpers.layers.block` is found one dot at a time
            if isinstance(value, ModuleType) and (
                self._is_users(value.__name__) or not hasattr(value, "__file__")
            ):
                found = [vars(value)[name] for name in names if name in vars(value)]
                reached += [item for item in found if not any(item is other for other in reached)]
        imported = tuple(_users_file(step.argval) for step in steps if step.opname == "IMPORT_NAME")
        values = function.__defaults__, function.__kwdefaults__, vars(function)
        return function.__code__, values, tuple(reached), imported

    def _class(self, cls: type) -> object:
        members = tuple(
            (name, member)
            for name, member in vars(cls).items()
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        )
        return cls.__bases__, members


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _instructions(code: CodeType) -> tuple:
    """The instructions by what they mean, so that a docstring shifts nothing."""
    by_value = {*dis.hasconst, *dis.hasname}
    return tuple(
        (step.opname, (code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval))
        if step.opcode in by_value
        else (step.opname, step.arg)
        for step in dis.get_instructions(code)
    )


def _cells(function: Any) -> tuple:
    values = []
    for cell in function.__closure__ or () if isinstance(function, FunctionType) else ():
        with suppress(ValueError):  # not yet assigned
            values.append(cell.cell_contents)
    return tuple(values)


def _library(module: str) -> tuple[str, ...]:
    """Names an installed package, and unless a run records its version, what is installed."""
    package = module.partition(".")[0]
    file = getattr(sys.modules.get(module), "__file__", None)
    if package in RECORDED or not file:
        return (package,)
    return package, str(getattr(sys.modules.get(package), "__version__", "")), file_digest(Path(file))


def _users_file(module: str) -> str | None:
    """The hash of a user's module that a function imports only when it runs."""
    with suppress(ImportError, ValueError, OSError):
        spec = None if module.partition(".")[0] in RECORDED else find_spec(module)
        if spec and spec.origin and is_users(module, spec.origin):
            return file_digest(Path(spec.origin))
    return None
