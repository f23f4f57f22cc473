"""Read class rules from a TOML file, or find built-in rules by name."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sassy_ray.clevr.scenes import sampler
from sassy_ray.clevr.scenes.rules import CLEVR_HANS3, CLEVR_HANS7, NO_RULES, SWITCHES, ClassRule, Rules
from sassy_ray.common.errors import InputError, unknown

BUILT_IN = {"clevr-hans3": CLEVR_HANS3, "clevr-hans7": CLEVR_HANS7, "none": NO_RULES}
MAX_CHARACTERS = 4_000_000  # in a rule file
# Dots on one line. Each dot of a key opens a table, and the time to parse it grows with their square.
MAX_DOTS = 50
# What may be set at the top of a file and within a class, with the type of each.
FILE_SETTINGS = {
    "confounder_rate": float,
    "min_objects": int,
    "max_objects": int,
    **dict.fromkeys(SWITCHES, bool),
}
CLASS_SETTINGS = {"also_class": int, "also_share": float}
TYPE_NAMES = {float: "a number", int: "a whole number", bool: "true or false"}
EXAMPLE = 'a line [[class]] and then one such as: objects = ["large (gray) cube", "large cylinder"]'


def load_rules(source: str) -> Rules:
    """Return the rules that a built-in name or a file gives, after checking that scenes can meet them."""
    if source in BUILT_IN:
        return BUILT_IN[source]
    path = Path(source).expanduser()
    try:
        rules = _parse_rules(_read_toml(path))
        sampler.check(rules)
    except OSError as error:
        raise InputError(
            f"--rules: cannot read {path}: {error.strerror}. Give a file, or one of {', '.join(BUILT_IN)}."
        ) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again with that encoding.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Each class is {EXAMPLE}") from error
    except RecursionError as error:
        raise InputError(f"{path} has brackets or keys nested too deeply. Each class is {EXAMPLE}") from error
    except ValueError as error:  # Python refuses to convert an integer of thousands of digits
        raise InputError(f"{path} has a number far too long. Each class is {EXAMPLE}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return rules


def _read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file, unless that would take very long."""
    with path.open(encoding="utf-8-sig") as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"it is over the limit of {MAX_CHARACTERS:,} characters. Shorten it.")
    for line in text.splitlines():
        before_comment = line.partition("#")[0]
        if before_comment.count(".") > MAX_DOTS:
            raise RecursionError("a key is nested too deeply")
    return tomllib.loads(text)


def _parse_rules(document: Mapping[str, Any]) -> Rules:
    _check_keys(document, ["class", *FILE_SETTINGS])
    tables = document.get("class", [])
    if not _is_list_of(tables, dict) or len(tables) < 2:
        raise InputError(f"at least two classes are needed, each {EXAMPLE}")
    settings = _read_settings(document, FILE_SETTINGS)
    classes = []
    for label, table in enumerate(tables):
        try:
            classes.append(_parse_class(table))
        except InputError as error:
            raise InputError(f"class {label}: {error}") from error
    return Rules(tuple(classes), **settings)


def _parse_class(table: Mapping[str, Any]) -> ClassRule:
    for name in FILE_SETTINGS:
        if name in table:
            raise InputError(f"{name} applies to all classes. Move it above the first [[class]].")
    _check_keys(table, ["objects", *CLASS_SETTINGS])
    settings = _read_settings(table, CLASS_SETTINGS)
    objects = table.get("objects")
    if not objects or not _is_list_of(objects, str):
        raise InputError('objects must be a list of descriptions, such as ["large cube", "red sphere"].')
    return ClassRule.parse(*objects, **settings)


def _read_settings(table: Mapping[str, Any], accepted: Mapping[str, type]) -> dict[str, Any]:
    """Return those of the accepted settings that a table gives, after checking their types."""
    settings = {name: value for name, value in table.items() if name in accepted}
    for name, value in settings.items():
        expected = accepted[name]
        allowed = (int, float) if expected is float else (expected,)
        if type(value) not in allowed:  # isinstance would take true for a number
            raise InputError(f"{name} is {value!r}; it must be {TYPE_NAMES[expected]}, without quotes.")
    return settings


def _is_list_of(value: object, item_type: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, item_type) for item in value)


def _check_keys(given: Iterable[str], known: list[str]) -> None:
    for key in given:
        if key not in known:
            raise unknown("key", key, known)
