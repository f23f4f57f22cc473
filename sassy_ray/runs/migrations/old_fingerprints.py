"""Recognises a user's code by the fingerprints that formats 1 and 2 took of it.

Those depend on the names and fields that this package had then. They must stay as they are, faults included.
"""

import dis
import site
import sys
import sysconfig
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from sassy_ray.common.cache import file_digest
from sassy_ray.config.grid import Grid
from sassy_ray.config.rows import Row
from sassy_ray.runs.manifest import ComplicationInfo, Manifest, ModelInfo
from sassy_ray.runs.migrations.old_names import old_module_name, old_name
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.complications import Complication, Condition
from sassy_ray.study.training_set import TrainingSet
from sassy_ray.usercode.bytecode import nested_code
from sassy_ray.usercode.definitions import (
    complication_code,
    complication_parts,
    method_code,
    model_code,
    model_parts,
)
from sassy_ray.usercode.fingerprint import CodeWalk
from sassy_ray.usercode.ownership import RECORDED, is_ours
from sassy_ray.usercode.walk import Walk, closure_of, file_of, home_of

# The fields that these classes had in format 1. Any later field counted only when it was set.
FIRST_FIELDS: dict[Any, tuple[str, ...]] = {
    Architecture: ("name", "reasoner", "perception", "title", "cosine", "gpu_fraction", "cpus"),
    Complication: ("name", "apply", "strength", "limits", "meaning", "title", "removes_images"),
    Grid: ("models", "complications", "seeds"),
    TrainingSet: ("rows", "labels", "true_labels", "classes", "edits"),
}
OLD_GPU_FRACTION = 0.25  # an Architecture's, unless one was given
DEEPEST_SETS = 100  # within one another, that format 1 could fingerprint


def with_current_fingerprints(
    manifest: Manifest, rows: Mapping[str, Row], conditions: Mapping[str, Condition]
) -> Manifest:
    """Replace each older fingerprint with today's, where the given code is what the older one was taken of.

    Call this before any of the user's code runs, which may change the values that it refers to.
    """
    models = dict(manifest.models)
    for name in models.keys() & rows.keys():
        models[name] = _current_model(models[name], rows[name])
    given = {part.complication.name: part.complication for each in conditions.values() for part in each.parts}
    complications = {name: _current_condition(info, given) for name, info in manifest.complications.items()}
    return replace(manifest, models=models, complications=complications)


def is_same_model(model: Architecture, stored: str | None) -> bool:
    """Tell whether a stored fingerprint, of any format, is this model's."""
    return _current(stored, lambda: model_code(model), model_parts(model)) == model_code(model)


def first_fingerprint(*values: object) -> str | None:
    """Return format 1's fingerprint, or None where that could take none, as of a cycle through a set."""
    with suppress(Exception):
        return _FirstWalk().hash(values, {})
    return None


def second_fingerprint(*values: object) -> str | None:
    """Return format 2's fingerprint. It is today's, but for code that holds this package's own objects."""
    with suppress(Exception):
        return _SecondWalk(*values).digest
    return None


def _current_model(info: ModelInfo, row: Row) -> ModelInfo:
    return replace(
        info,
        code=_current(info.code, lambda: model_code(row.architecture), model_parts(row.architecture)),
        method_code=_current(info.method_code, lambda: method_code(row.method), (row.method,)),
    )


def _current_condition(info: ComplicationInfo, given: Mapping[str, Complication]) -> ComplicationInfo:
    def current_code(stored: str | None, complication: Complication) -> str | None:
        return _current(stored, lambda: complication_code(complication), complication_parts([complication]))

    parts = []
    for part in info.parts:
        if part.name in given:
            part = replace(part, code=current_code(part.code, given[part.name]))
        parts.append(part)
    return replace(info, parts=parts)


def _current(stored: str | None, take_current: Callable[[], str | None], parts: tuple) -> str | None:
    """Return today's fingerprint if the stored one is an older one of these parts, and else the stored."""
    if stored is None:  # it is built in
        return None
    current = take_current()
    if current in (stored, None):
        return stored
    if stored == second_fingerprint(parts) or stored == first_fingerprint(parts):
        return current
    return stored


class _OldPackage(Walk):
    """Shows this package's modules, functions and objects as they were in formats 1 and 2."""

    def name_of(self, value: ModuleType | FunctionType | type) -> str:
        if isinstance(value, ModuleType):
            return old_module_name(value.__name__)
        if is_ours(home_of(value)):
            return old_name(home_of(value), value.__qualname__)
        return super().name_of(value)

    def instance(self, value: Any) -> object:
        for cls in FIRST_FIELDS:
            if isinstance(value, cls):
                constructor, arguments = value.__reduce_ex__(4)[:2]
                return constructor, arguments, _old_state(value, cls), (), ()
        return super().instance(value)


class _SecondWalk(_OldPackage, CodeWalk):
    """Takes format 2's fingerprint."""


class _FirstWalk(_OldPackage):
    """Takes format 1's fingerprint, which misses some changes, and sees some that are none."""

    def __init__(self) -> None:
        self._depth = 0  # of sets within sets
        # By id, the hash of each member of a set, and the member itself, so that no other can take its id.
        self._members: dict[int, tuple[str, object]] = {}

    def is_users(self, module: str) -> bool:
        return _lies_outside_python(module, file_of(module))

    def content(self, value: Any) -> object:
        if isinstance(value, CodeType):
            return _instructions(value), value.co_argcount, value.co_varnames, value.co_exceptiontable
        if type(value) not in (set, frozenset):
            return super().content(value)
        # Python's own limit would be met further in, and be taken for an object that cannot be read.
        if self._depth > DEEPEST_SETS:
            raise RecursionError
        self._depth += 1
        for member in value:
            if id(member) not in self._members:
                self._members[id(member)] = self.hash((member,), {}), member
        self._depth -= 1
        return tuple(sorted(self._members[id(member)][0] for member in value))

    def function(self, function: FunctionType) -> object:
        codes = nested_code(function.__code__)
        steps = [step for code in codes for step in dis.get_instructions(code)]
        names = dict.fromkeys(step.argval for step in steps if step.opcode in dis.hasname)
        loaded = dict.fromkeys(step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        reached = [function.__globals__[name] for name in loaded if name in function.__globals__]
        reached += closure_of(function).values()
        for value in reached:  # it grows, so that `helpers.layers.block` is found one dot at a time
            if not isinstance(value, ModuleType):
                continue
            if self.is_users(value.__name__) or not hasattr(value, "__file__"):
                found = [vars(value)[name] for name in names if name in vars(value)]
                reached += [item for item in found if not any(item is other for other in reached)]
        imported = tuple(_users_file_digest(step.argval) for step in steps if step.opname == "IMPORT_NAME")
        values = function.__defaults__, function.__kwdefaults__, vars(function)
        return function.__code__, values, tuple(reached), imported


def _old_state(value: Any, cls: Any) -> dict[str, object]:
    """Return the attributes of one of this package's public objects, as they counted then."""
    state = dict(vars(value))
    for field in fields(cls):
        if field.name not in FIRST_FIELDS[cls] and repr(getattr(value, field.name)) == repr(field.default):
            state.pop(field.name, None)
    if cls is Architecture and value.gpu_fraction is None:
        state["gpu_fraction"] = OLD_GPU_FRACTION
    if cls is Grid:
        for axis in ("models", "complications"):
            if state[axis] is getattr(Grid, axis):  # the default was a plain tuple
                state[axis] = tuple(state[axis])
    return state


def _lies_outside_python(module: str, file: str | None) -> bool:
    """Tell a user's module as format 1 did: it is in none of Python's own folders."""
    if module.partition(".")[0] in RECORDED and module in sys.modules:
        return False
    if file is None:
        return module == "__main__" or module not in sys.modules
    folders = [*site.getsitepackages(), site.USER_SITE, sysconfig.get_path("stdlib")]
    path = Path(file).resolve()
    return not any(path.is_relative_to(Path(folder).resolve()) for folder in folders if folder)


def _instructions(code: CodeType) -> tuple:
    instructions = []
    for step in dis.get_instructions(code):
        if step.opcode in dis.hasconst:
            instructions.append((step.opname, code.co_consts[step.arg or 0]))
        elif step.opcode in dis.hasname:
            instructions.append((step.opname, step.argval))
        else:
            instructions.append((step.opname, step.arg))
    return tuple(instructions)


def _users_file_digest(module: str) -> str | None:
    """Return the hash of a module's file, or None unless that is the user's own."""
    package = module.partition(".")[0]
    if package in RECORDED or package in sys.stdlib_module_names:
        return None
    with suppress(ImportError, ValueError, OSError):
        spec = find_spec(module)
        if spec and spec.origin and _lies_outside_python(module, spec.origin):
            return file_digest(Path(spec.origin))
    return None
