"""The fingerprint as the first release took it, which the runs of that release are compared by.

It misses some changes and sees some that are none, but it must stay as it is.
"""

import dis
import site
import sys
import sysconfig
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from sassy_ray.common.cache import file_digest
from sassy_ray.usercode.bytecode import codes
from sassy_ray.usercode.ownership import RECORDED
from sassy_ray.usercode.walk import Walk, cells, file_of

SITES = [
    Path(p).resolve() for p in (*site.getsitepackages(), site.USER_SITE, sysconfig.get_path("stdlib")) if p
]


def first_fingerprint(*values: object) -> str | None:
    """None where that release could take none, as of a cycle through a set."""
    with suppress(Exception):
        return _First().hash(values, {})
    return None


class _First(Walk):
    def __init__(self) -> None:
        self.depth = 0  # of sets within sets
        self.members: dict[int, tuple[str, object]] = {}  # each one's hash, and itself to keep its id

    def is_users(self, module: str) -> bool:
        return _lies_outside(module, file_of(module))

    def content(self, value: Any) -> object:
        if isinstance(value, CodeType):
            return _instructions(value), value.co_argcount, value.co_varnames, value.co_exceptiontable
        if type(value) not in (set, frozenset):
            return super().content(value)
        if self.depth > 100:  # or a walk further in would take the overflow for an object that cannot be read
            raise RecursionError
        self.depth += 1
        for item in value:
            if id(item) not in self.members:
                self.members[id(item)] = self.hash((item,), {}), item
        self.depth -= 1
        return tuple(sorted(self.members[id(item)][0] for item in value))

    def function(self, function: FunctionType) -> object:
        steps = [step for code in codes(function.__code__) for step in dis.get_instructions(code)]
        names = list(dict.fromkeys(step.argval for step in steps if step.opcode in dis.hasname))
        loaded = dict.fromkeys(step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        reached = [function.__globals__[name] for name in loaded if name in function.__globals__]
        reached += cells(function).values()
        for value in reached:  # grows as it goes: `helpers.layers.block` is found one dot at a time
            if isinstance(value, ModuleType) and (
                self.is_users(value.__name__) or not hasattr(value, "__file__")
            ):
                found = [vars(value)[name] for name in names if name in vars(value)]
                reached += [item for item in found if not any(item is other for other in reached)]
        imported = tuple(_users_file(step.argval) for step in steps if step.opname == "IMPORT_NAME")
        values = function.__defaults__, function.__kwdefaults__, vars(function)
        return function.__code__, values, tuple(reached), imported


def _lies_outside(name: str, file: str | None) -> bool:
    if name.partition(".")[0] in RECORDED and name in sys.modules:
        return False
    if file is None:
        return name == "__main__" or name not in sys.modules
    return not any(Path(file).resolve().is_relative_to(folder) for folder in SITES)


def _instructions(code: CodeType) -> tuple:
    by_value = {*dis.hasconst, *dis.hasname}
    return tuple(
        (step.opname, (code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval))
        if step.opcode in by_value
        else (step.opname, step.arg)
        for step in dis.get_instructions(code)
    )


def _users_file(module: str) -> str | None:
    with suppress(ImportError, ValueError, OSError):
        spec = (
            None if module.partition(".")[0] in (*RECORDED, *sys.stdlib_module_names) else find_spec(module)
        )
        if spec and spec.origin and _lies_outside(module, spec.origin):
            return file_digest(Path(spec.origin))
    return None
