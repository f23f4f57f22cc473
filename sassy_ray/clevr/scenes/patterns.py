"""The objects of a rule, and the words for them: `cyan (small cube) in front of 2 red objects`."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from sassy_ray.clevr.scenes.objects import ATTRIBUTES, SLOTS, place_of
from sassy_ray.common.errors import InputError, unknown

Thing = Mapping[str, Any]  # an object of a scene graph or of a table
Traits = tuple[tuple[str, str], ...]  # (attribute, value) pairs, sorted

SIDE = "side"
WORDS = {**ATTRIBUTES, SIDE: ("left", "right")}
ATTRIBUTE_OF = {value: attribute for attribute, values in WORDS.items() for value in values}
# CLEVR's own questions use most of these.
SYNONYMS = {
    "grey": "gray",
    "big": "large",
    "tiny": "small",
    "ball": "sphere",
    "block": "cube",
    "matte": "rubber",
    "metallic": "metal",
    "shiny": "metal",
}
SYNONYMS |= {f"{noun}s": SYNONYMS.get(noun, noun) for noun in (*ATTRIBUTES["shape"], "ball", "block")}
FILLER_WORDS = ("a", "an", "object", "objects", "thing", "things", "on", "the")
NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
COUNTS = {word: count for count, name in enumerate(NUMBERS, 1) for word in (name, str(count))}


def has(thing: Thing, traits: Traits) -> bool:
    return all(
        (place_of(thing)[0] < 0) == (value == "left") if name == SIDE else thing.get(name) == value
        for name, value in traits
    )


@dataclass(frozen=True, order=True)
class Pattern:
    """One object of a rule."""

    required: Traits
    confounder: Traits = ()
    row: int = 0  # the objects of row r are all in front of those of row -r. Row 0 may stand anywhere.

    @property
    def is_placed(self) -> bool:
        return bool(self.row) or SIDE in dict(self.required + self.confounder)

    def text(self, count: int = 1) -> str:
        words = dict(self.required + self.confounder)
        words["shape"] = words.get("shape", "object") + "s" * (count > 1)
        words |= {SIDE: f"on the {words[SIDE]}"} if SIDE in words else {}
        words |= {attribute: f"({words[attribute]})" for attribute, _ in self.confounder}
        said = [words[name] for name in ("size", "color", "material", "shape", SIDE) if name in words]
        return " ".join([str(count)] * (count > 1) + said).replace(") (", " ")


def write(patterns: Iterable[Pattern]) -> list[str]:
    """The strings that `read` takes. A row holds objects of one description."""
    groups = Counter(patterns)
    behind = {-each.row: f" in front of {each.text(count)}" for each, count in groups.items() if each.row < 0}
    return [each.text(count) + behind.get(each.row, "") for each, count in groups.items() if each.row >= 0]


def read(texts: Iterable[str]) -> tuple[Pattern, ...]:
    """A pattern for each object that the strings describe."""
    patterns, row = list[Pattern](), 0
    for text in texts:
        first, *rest = re.split(r"\b(in\s+front\s+of|behind)\b", text.lower())
        if len(rest) > 2:
            raise InputError(f"{text!r} has more than one `in front of` or `behind`, and a string takes one.")
        if rest:
            row += 1
            front, back = (rest[1], first) if rest[0] == "behind" else (first, rest[1])
            for part, sign in (front, 1), (back, -1):
                patterns += [replace(each, row=sign * row) for each in _group(part, text)]
        else:
            patterns += _group(first, text)
    return tuple(patterns)


def _group(words: str, text: str) -> list[Pattern]:
    """Read words such as `2 large (gray) cubes`, where brackets mark the confounder."""
    if re.search(r"[\[\]{}<>（）]", words):  # noqa: RUF001
        raise InputError(f'in {text!r}: a confounder takes round brackets, as in "large (red) sphere".')
    if re.search(r"\b(left|right)\s+of\b", words):
        raise InputError(f"in {text!r}: left and right are halves of the scene, and not relations.")
    count = 1
    if number := re.match(rf"\s*(\d+|{'|'.join(NUMBERS)})\s", words):
        if number[1] not in COUNTS:
            raise InputError(f"in {text!r}: a count is from 1 to {SLOTS}.")
        count, words = COUNTS[number[1]], words[number.end() :]
    found: tuple[dict[str, str], dict[str, str]] = ({}, {})
    for index, part in enumerate(re.split(r"\(([^()]*)\)", words)):  # outside and inside brackets, by turns
        if "(" in part or ")" in part:
            raise InputError(f"the brackets in {text!r} do not pair up.")
        for word in part.split():
            if word in FILLER_WORDS:
                continue
            value = SYNONYMS.get(word, word)
            if word in COUNTS:
                raise InputError(f"in {text!r}: a count stands first, outside brackets.")
            if value not in ATTRIBUTE_OF:
                raise InputError(f"in {text!r}: {unknown('word', word, ATTRIBUTE_OF)}")
            attribute = ATTRIBUTE_OF[value]
            if any(attribute in traits for traits in found):
                raise InputError(f"{text!r} gives the {attribute} twice. Describe one object a string.")
            found[index % 2][attribute] = value
    if not found[0]:
        raise InputError(f"{text!r} needs a shape, size, material, color or side outside brackets.")
    return [Pattern(tuple(sorted(found[0].items())), tuple(sorted(found[1].items())))] * count
