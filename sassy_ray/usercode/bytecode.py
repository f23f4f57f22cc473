"""Reads what a function's bytecode does and names, whatever file or notebook cell it was compiled in."""

import dis
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from importlib.util import resolve_name
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple

IMPORTERS = {"import_module", "__import__"}  # functions that import a module by a string

# The compiler writes `a.b()` in one way if the same file or cell imports `a`, and in another if not.
# Dropping and renaming these instructions makes the two alike.
_IGNORED = {"PUSH_NULL", "NOP", "EXTENDED_ARG", "NOT_TAKEN"}
_RENAMED = {"LOAD_METHOD": "LOAD_ATTR"}
_CLASS_METADATA = ("__doc__", "__firstlineno__", "__qualname__")  # that the body of a class stores

Operation = tuple[str, Any]  # an instruction's name and its argument


class DottedName(NamedTuple):
    """A name such as `nn.functional.relu`."""

    first: str
    attributes: list[str]
    is_global: bool  # or else `first` is in the function's closure


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object, and those of all the functions and classes within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def normalised(code: CodeType) -> tuple[tuple[Operation, ...], tuple]:
    """Return a code object's operations and exception handlers, in a form that does not depend on layout.

    Names and constants are given by value, and positions as the numbers of operations.
    """
    instructions = _significant_instructions(code)
    offsets = [instruction.offset for instruction in instructions]

    def position(offset: int) -> int:
        return bisect_left(offsets, offset)

    def operation(instruction: dis.Instruction) -> Operation:
        name = _RENAMED.get(instruction.opname, instruction.opname).replace("_BORROW", "")
        if instruction.opcode in dis.hasconst:
            return name, code.co_consts[instruction.arg or 0]
        if instruction.opcode in (*dis.hasjrel, *dis.hasjabs):
            return name, position(instruction.argval)
        if instruction.opcode in (*dis.hasname, *dis.hasfree):
            return name, instruction.argval
        return name, instruction.arg

    handlers = tuple(
        (position(handler.start), position(handler.end), position(handler.target))
        for handler in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    )
    return tuple(map(operation, instructions)), handlers


def dotted_names(code: CodeType) -> Iterator[DottedName]:
    """Yield each `a.b.c` that a function uses, where `a` is defined outside the function."""
    for inner in nested_code(code):
        operations, _ = normalised(inner)
        for index, (kind, name) in enumerate(operations):
            is_global = kind in ("LOAD_GLOBAL", "LOAD_NAME") and name != "__name__"
            is_in_closure = kind == "LOAD_DEREF" and name in code.co_freevars
            if is_global or is_in_closure:
                attributes = _attributes_loaded(operations[index + 1 :])
                yield DottedName(name, attributes, is_global)


def imported_names(code: CodeType, package: str | None) -> Iterator[str]:
    """Yield every name that some code may import as a module. `from a import b` gives `a` and `a.b`."""
    for inner in nested_code(code):
        operations, _ = normalised(inner)
        for index, (kind, name) in enumerate(operations):
            if kind != "IMPORT_NAME":
                continue
            _, leading_dots = operations[index - 2]
            _, members = operations[index - 1]
            if leading_dots and not package:
                continue
            module = resolve_name("." * leading_dots + name, package)
            yield module
            for member in members or ():
                yield f"{module}.{member}"


def _attributes_loaded(operations: Sequence[Operation]) -> list[str]:
    """Return the attributes that these operations load one after another, before they do anything else."""
    attributes = []
    for kind, name in operations:
        if kind != "LOAD_ATTR":
            break
        attributes.append(name)
    return attributes


def _significant_instructions(code: CodeType) -> list[dis.Instruction]:
    """Return the instructions, without those that do nothing or only store a class's docstring or name."""
    instructions = [each for each in dis.get_instructions(code) if each.opname not in _IGNORED]
    metadata_offsets = set()
    for load, store in pairwise(instructions):
        if store.opname == "STORE_NAME" and store.argval in _CLASS_METADATA and load.opname != "LOAD_NAME":
            metadata_offsets |= {load.offset, store.offset}
    return [each for each in instructions if each.offset not in metadata_offsets]
