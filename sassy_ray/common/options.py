"""Options, declared once as fields. The flag, the help and the check all follow from the field.

@checked
class Training:
    epochs: int = option(50, "passes over the training set", must_be="a whole number from 1", ge=1)
"""

import reprlib
from typing import Any, Literal, NamedTuple, TypeVar, dataclass_transform, get_args, get_origin

import pydantic
from pydantic.fields import FieldInfo

from sassy_ray.common.errors import InputError, unknown

Group = TypeVar("Group")

LARGEST = 10**15  # the most for a number with no limit of its own, so that every file format can hold it


class Usage(NamedTuple):
    """What the command line and the error messages say of an option."""

    help: str
    metavar: str
    must_be: str


def option(default: Any, help: str, *, metavar: str = "", must_be: str = "", **limits: Any) -> Any:
    """Declare a field of a `@checked` class that is also an option of `sassy sweep` and of `run`.

    `limits` are pydantic's, such as `ge=1`. `must_be` puts the type and limits in words, for the message
    that refuses a value. Without it the message uses pydantic's words.
    """
    field = pydantic.Field(default, **limits)
    field.metadata.append(Usage(help, metavar, must_be))
    return field


@dataclass_transform(frozen_default=True)
def checked(cls: type[Group]) -> type[Group]:
    """Make a class a frozen dataclass that pydantic validates. A bad value raises an InputError."""

    def refuse_plainly(cls: type, values: Any, validate: Any) -> Any:
        try:
            return validate(values)
        except pydantic.ValidationError as error:
            raise _refusal(cls, error) from None

    cls._refuse_plainly = pydantic.model_validator(mode="wrap")(classmethod(refuse_plainly))  # type: ignore
    config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)
    return pydantic.dataclasses.dataclass(cls, frozen=True, config=config)  # type: ignore[return-value]


def options_of(group: type) -> dict[str, FieldInfo]:
    """Return the fields of a `@checked` class by name."""
    return group.__pydantic_fields__  # type: ignore[attr-defined]


def usage_of(field: FieldInfo) -> Usage:
    """Return what `option` was told of a field."""
    return next(item for item in field.metadata if isinstance(item, Usage))


def choices_of(field: FieldInfo) -> tuple[str, ...]:
    """Return the values that a `Literal` field allows, and none for any other field."""
    if get_origin(field.annotation) is Literal:
        return get_args(field.annotation)
    return ()


def flag(name: str) -> str:
    """Spell an option as the command line does: `batch_size` is `--batch-size`."""
    return "--" + name.replace("_", "-")


def _refusal(group: type, error: pydantic.ValidationError) -> InputError:
    """Put the first of pydantic's complaints in one sentence that names the option."""
    complaint = error.errors()[0]
    value = complaint["input"]
    fields = options_of(group)
    if not complaint["loc"]:
        return InputError(f"{reprlib.repr(value)} is no set of options: {complaint['msg']}.")

    name = complaint["loc"][0]
    if isinstance(name, int):  # it was passed by position
        name = list(fields)[name]
    if name not in fields:
        return unknown("option", name, fields)
    if choices := choices_of(fields[name]):
        return unknown(flag(name), str(value), choices)
    if isinstance(value, str) and not value:  # such as an unset shell variable
        return InputError(f"{flag(name)} is empty.")
    if must_be := usage_of(fields[name]).must_be:
        return InputError(f"{flag(name)} must be {must_be}, not {reprlib.repr(value)}.")
    return InputError(f"{flag(name)} cannot be {reprlib.repr(value)}. {complaint['msg']}.")
