"""Read class rules from a TOML file, or by a built-in name."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sassy_ray.clevr.scenes import sampler
from sassy_ray.clevr.scenes.rules import CLEVR_HANS3, CLEVR_HANS7, NO_RULES, ClassRule, Rules
from sassy_ray.common.errors import InputError, unknown

BUILT_IN = {"clevr-hans3": CLEVR_HANS3, "clevr-hans7": CLEVR_HANS7, "none": NO_RULES}
MAX_CHARACTERS = 4_000_000
SETTINGS = {"confounder_rate": (int, float), "min_objects": (int,), "max_objects": (int,)}
ALSO = {"also_class": (int,), "also_share": (int, float)}
EXAMPLE = 'a line [[class]] and then one such as: objects = ["large (gray) cube", "large cylinder"]'


def load_rules(source: str) -> Rules:
    """Rules that are known to be satisfiable."""
    if source in BUILT_IN:
        return BUILT_IN[source]
    path = Path(source).expanduser()
    try:
        with path.open(encoding="utf-8-sig") as file:
            if len(text := file.read(MAX_CHARACTERS + 1)) > MAX_CHARACTERS:
                raise InputError(f"it is over the limit of {MAX_CHARACTERS:,} characters. Shorten it.")
        if any(line.partition("#")[0].count(".") > 50 for line in text.splitlines()):
            raise RecursionError  # each dot of a key opens a table, at a cost that grows with their square
        rules = _parse(tomllib.loads(text))
        sampler.check(rules)
    except OSError as error:
        raise InputError(
            f"--rules: cannot read {path}: {error.strerror}. Give a file, or one of {', '.join(BUILT_IN)}."
        ) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again with that encoding.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Each class is {EXAMPLE}") from error
    except (RecursionError, ValueError) as error:
        what = (
            "brackets or keys nested too deeply"
            if isinstance(error, RecursionError)
            else "a number far too long"
        )
        raise InputError(f"{path} has {what}. Each class is {EXAMPLE}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return rules


def _parse(document: dict[str, Any]) -> Rules:
    _check_keys(document, ["class", *SETTINGS])
    tables = document.pop("class", None)
    if not isinstance(tables, list) or len(tables) < 2 or not all(isinstance(t, dict) for t in tables):
        raise InputError(f"at least two classes are needed, each {EXAMPLE}")
    _check_numbers(document, SETTINGS)
    return Rules(tuple(_parse_class(label, table) for label, table in enumerate(tables)), **document)


def _parse_class(label: int, table: Mapping[str, Any]) -> ClassRule:
    try:
        if misplaced := [name for name in SETTINGS if name in table]:
            raise InputError(f"{misplaced[0]} applies to all classes. Move it above the first [[class]].")
        _check_keys(table, ["objects", *ALSO])
        objects = table.get("objects")
        _check_numbers(also := {name: table[name] for name in ALSO if name in table}, ALSO)
        if not (isinstance(objects, list) and objects and all(isinstance(text, str) for text in objects)):
            raise InputError('objects must be a list of descriptions, such as ["large cube", "red sphere"].')
        return ClassRule.parse(*objects, **also)
    except InputError as error:
        raise InputError(f"class {label}: {error}") from error


def _check_numbers(given: Mapping[str, Any], kinds: Mapping[str, tuple[type, ...]]) -> None:
    for name, value in given.items():
        if type(value) not in kinds[name]:
            kind = "a number" if float in kinds[name] else "a whole number"
            raise InputError(f"{name} is {value!r}; it must be {kind}, without quotes.")


def _check_keys(given: Iterable[str], known: list[str]) -> None:
    for key in given:
        if key not in known:
            raise unknown("key", key, known)
