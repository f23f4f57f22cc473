"""The objects that a rule asks for, and how they are written: `cyan (small cube) in front of 2 red objects`.

Words in brackets are confounders: the object has them in the training and validation sets, but the rule
does not require them.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from sassy_ray.clevr.scenes.objects import ATTRIBUTES, SLOTS, floor_position
from sassy_ray.common.errors import InputError, unknown

Thing = Mapping[str, Any]  # an object in a scene graph or in a table
Trait = tuple[str, str]  # an attribute and its value, such as ("color", "red")
Traits = tuple[Trait, ...]  # sorted

SIDE = "side"  # the attribute that says in which half of the scene an object stands
WORDS = {**ATTRIBUTES, SIDE: ("left", "right")}  # the values of every attribute that a rule may name
WORD_ORDER = ("size", "color", "material", "shape", SIDE)  # the order in which attributes are written
ATTRIBUTE_OF = {value: attribute for attribute, values in WORDS.items() for value in values}
# Other words that are accepted for a value. CLEVR's own questions use most of them.
SYNONYMS = {
    "grey": "gray",
    "big": "large",
    "tiny": "small",
    "ball": "sphere",
    "balls": "sphere",
    "spheres": "sphere",
    "block": "cube",
    "blocks": "cube",
    "cubes": "cube",
    "cylinders": "cylinder",
    "matte": "rubber",
    "metallic": "metal",
    "shiny": "metal",
}
FILLER_WORDS = ("a", "an", "object", "objects", "thing", "things", "on", "the")  # these are ignored
NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
# The number that each word or numeral stands for.
COUNTS = {word: count for count, name in enumerate(NUMBERS, 1) for word in (name, str(count))}


def has_traits(thing: Thing, traits: Traits) -> bool:
    """Return whether an object has all of these traits."""
    for attribute, value in traits:
        actual = _side_of(thing) if attribute == SIDE else thing.get(attribute)
        if actual != value:
            return False
    return True


def without_side(traits: Traits) -> Traits:
    """Return the traits that say what an object looks like, leaving out where it stands."""
    return tuple((attribute, value) for attribute, value in traits if attribute != SIDE)


def _side_of(thing: Thing) -> str:
    rightward, _ = floor_position(thing)
    return "left" if rightward < 0 else "right"


@dataclass(frozen=True, order=True)
class Pattern:
    """One object that a rule asks for.

    `row` expresses "in front of". For each r above 0, the rule's objects in row r must all stand in front of
    its objects in row -r. An object in row 0 may stand anywhere.
    """

    required: Traits
    confounder: Traits = ()
    row: int = 0

    @property
    def is_placed(self) -> bool:
        """Whether the pattern says anything about where its object stands."""
        return self.row != 0 or SIDE in dict(self.required + self.confounder)

    def text(self, count: int = 1) -> str:
        """Return the words for `count` such objects, as in `2 large (gray) cubes`."""
        words = dict(self.required + self.confounder)
        words.setdefault("shape", "object")
        if count > 1:
            words["shape"] += "s"
        if SIDE in words:
            words[SIDE] = f"on the {words[SIDE]}"
        for attribute, _ in self.confounder:
            words[attribute] = f"({words[attribute]})"
        text = " ".join(words[attribute] for attribute in WORD_ORDER if attribute in words)
        text = text.replace(") (", " ")  # neighbouring confounders share their brackets
        return f"{count} {text}" if count > 1 else text


def format_patterns(patterns: Iterable[Pattern]) -> list[str]:
    """Return the descriptions that `parse_patterns` reads. The objects in one row must be alike."""
    counts = Counter(patterns)
    back_rows = {pattern.row: pattern.text(count) for pattern, count in counts.items() if pattern.row < 0}
    texts = []
    for pattern, count in counts.items():
        if pattern.row < 0:
            continue
        text = pattern.text(count)
        if -pattern.row in back_rows:
            text += f" in front of {back_rows[-pattern.row]}"
        texts.append(text)
    return texts


def parse_patterns(texts: Iterable[str]) -> tuple[Pattern, ...]:
    """Return a pattern for each object that the descriptions ask for."""
    patterns: list[Pattern] = []
    row = 0
    for text in texts:
        parts = re.split(r"\b(in\s+front\s+of|behind)\b", text.lower())
        if len(parts) > 3:
            raise InputError(f"{text!r} has more than one `in front of` or `behind`, and a string takes one.")
        if len(parts) == 1:
            patterns += _parse_group(parts[0], text)
            continue
        front, relation, back = parts
        if relation == "behind":
            front, back = back, front
        row += 1
        patterns += [replace(pattern, row=row) for pattern in _parse_group(front, text)]
        patterns += [replace(pattern, row=-row) for pattern in _parse_group(back, text)]
    return tuple(patterns)


def _parse_group(words: str, text: str) -> list[Pattern]:
    """Parse words such as `2 large (gray) cubes`. Errors quote `text`, the whole description."""
    if re.search(r"[\[\]{}<>（）]", words):  # noqa: RUF001
        raise InputError(f'in {text!r}: a confounder takes round brackets, as in "large (red) sphere".')
    if re.search(r"\b(left|right)\s+of\b", words):
        raise InputError(f"in {text!r}: left and right are halves of the scene, and not relations.")
    count, words = _split_off_count(words, text)

    required: dict[str, str] = {}
    confounder: dict[str, str] = {}
    # The parts lie outside and inside brackets by turns.
    for index, part in enumerate(re.split(r"\(([^()]*)\)", words)):
        if "(" in part or ")" in part:
            raise InputError(f"the brackets in {text!r} do not pair up.")
        traits = confounder if index % 2 == 1 else required
        for word in part.split():
            if word in FILLER_WORDS:
                continue
            attribute, value = _parse_trait(word, text)
            if attribute in required or attribute in confounder:
                raise InputError(f"{text!r} gives the {attribute} twice. Describe one object a string.")
            traits[attribute] = value
    if not required:
        raise InputError(f"{text!r} needs a shape, size, material, color or side outside brackets.")
    return [Pattern(tuple(sorted(required.items())), tuple(sorted(confounder.items())))] * count


def _split_off_count(words: str, text: str) -> tuple[int, str]:
    """Return the number that the words start with, or else 1, and the remaining words."""
    number = re.match(rf"\s*(\d+|{'|'.join(NUMBERS)})\s", words)
    if not number:
        return 1, words
    if number[1] not in COUNTS:
        raise InputError(f"in {text!r}: a count is from 1 to {SLOTS}.")
    return COUNTS[number[1]], words[number.end() :]


def _parse_trait(word: str, text: str) -> Trait:
    if word in COUNTS:
        raise InputError(f"in {text!r}: a count stands first, outside brackets.")
    value = SYNONYMS.get(word, word)
    if value not in ATTRIBUTE_OF:
        raise InputError(f"in {text!r}: {unknown('word', word, ATTRIBUTE_OF)}")
    return ATTRIBUTE_OF[value], value
