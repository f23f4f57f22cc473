"""Class rules: which objects make a class, and which of their attributes are confounders."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from sassy_ray.clevr.scenes.matching import contains
from sassy_ray.clevr.scenes.objects import ATTRIBUTES, SLOTS
from sassy_ray.clevr.scenes.patterns import (
    Pattern,
    Thing,
    Traits,
    format_patterns,
    has_traits,
    parse_patterns,
    without_side,
)
from sassy_ray.common.errors import InputError
from sassy_ray.data.dataset import MAX_CLASSES

# Every kind of object, that is, every combination of a shape, a size, a material and a color.
KINDS = [dict(zip(ATTRIBUTES, values, strict=True)) for values in product(*ATTRIBUTES.values())]
SWITCHES = ("uniform_extras", "faint_grain")  # the settings of `Rules` that are off unless asked for


@dataclass(frozen=True)
class ClassRule:
    """The rule of one class. A scene meets it if it has a different object for each pattern."""

    patterns: tuple[Pattern, ...]
    also_class: int | None = None  # a class whose rule some scenes of this class meet as well
    also_share: float = 0.0  # the share of this class's scenes that do

    @classmethod
    def parse(cls, *objects: str, **also: Any) -> "ClassRule":
        """Return the rule that descriptions such as `large (gray) cube` make up."""
        return cls(parse_patterns(objects), **also)

    def __str__(self) -> str:
        return " and ".join(self.texts)

    @property
    def texts(self) -> list[str]:
        """The descriptions of the rule's objects, as a rule file has them."""
        return format_patterns(self.patterns)

    @property
    def confounded(self) -> bool:
        """Whether any of the rule's objects has a confounder."""
        return any(pattern.confounder for pattern in self.patterns)

    @property
    def essence(self) -> list[str]:
        """The sorted descriptions without their confounders, for telling whether two rules ask the same."""
        return sorted(format_patterns(replace(pattern, confounder=()) for pattern in self.patterns))

    def met_by(self, things: Sequence[Thing]) -> bool:
        """Return whether a scene with these objects meets the rule."""
        return contains(things, self.patterns)

    def confounder_holds(self, things: Sequence[Thing]) -> bool | None:
        """Return whether the rule is met by objects that have all their confounders; None if it has none."""
        if not self.confounded:
            return None
        stricter = [
            Pattern(pattern.required + pattern.confounder, row=pattern.row) for pattern in self.patterns
        ]
        return contains(things, stricter)


class _PatternIndex(NamedTuple):
    """What the nth pattern of every class accepts. A set of classes is an integer with a bit for each."""

    accepting: dict[tuple[str, ...], int]  # for each kind of object, the classes whose nth pattern it fits
    shorter: int  # the classes that have no nth pattern


@dataclass(frozen=True)
class Rules:
    """Everything that defines a rendered dataset, except its size and its seed."""

    classes: tuple[ClassRule, ...]
    confounder_rate: float = 1.0  # the share of a class's train and val scenes in which its confounder holds
    min_objects: int = 3  # in a scene
    max_objects: int = SLOTS
    # Whether a scene's extra objects are drawn with no regard to the rules, and so may repeat its rule's.
    uniform_extras: bool = False
    faint_grain: bool = False  # whether the tops of metal cylinders are as plain as in real images

    def __post_init__(self) -> None:
        if not self.classes:
            raise InputError("the rules have no class.")
        if len(self.classes) > MAX_CLASSES:
            raise InputError(
                f"there are {len(self.classes):,} classes, and the limit is {MAX_CLASSES:,}. Remove some."
            )
        if not 0 <= self.confounder_rate <= 1:
            raise InputError(f"confounder_rate is {self.confounder_rate}; give a share from 0 to 1.")
        if not 1 <= self.min_objects <= self.max_objects <= SLOTS:
            raise InputError(
                f"min_objects is {self.min_objects} and max_objects is {self.max_objects}; they must be in "
                f"that order, from 1 to {SLOTS}."
            )
        for label in range(len(self.classes)):
            self._check_class(label)

    def _check_class(self, label: int) -> None:
        rule = self.classes[label]
        if rule.also_class is not None:
            if rule.also_class not in range(len(self.classes)) or rule.also_class == label:
                raise InputError(f"class {label}: also_class must be the number of another class.")
            if self.classes[rule.also_class].also_class == label:
                raise InputError(f"classes {label} and {rule.also_class} are each other's also_class.")
        has_only_one_of_them = (rule.also_class is None) != (rule.also_share == 0)
        if has_only_one_of_them or not 0 <= rule.also_share <= 1:
            raise InputError(f"class {label}: also_class goes with an also_share above 0, up to 1.")
        size = len(self.wanted(label, with_also=True))
        if size > self.max_objects:
            raise InputError(f"class {label} has {size} objects, and a scene holds {self.max_objects}.")

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the switches that are off, as the stored fingerprints of users' models do."""
        return {name: value for name, value in vars(self).items() if value or name not in SWITCHES}

    def __str__(self) -> str:
        texts = []
        for rule in self.classes:
            if rule.also_share:
                texts.append(f"{rule}, even with class {rule.also_class}'s")
            else:
                texts.append(str(rule))
        return "; ".join(texts)

    @cached_property
    def is_placed(self) -> bool:
        """Whether any rule says something about where an object stands."""
        return any(pattern.is_placed for rule in self.classes for pattern in rule.patterns)

    @property
    def tables(self) -> list[dict[str, Any]]:
        """The classes as the `[[class]]` tables of a rule file, which JSON can hold too."""
        tables = []
        for rule in self.classes:
            table: dict[str, Any] = {"objects": rule.texts}
            if rule.also_share:
                table["also_class"] = rule.also_class
                table["also_share"] = rule.also_share
            tables.append(table)
        return tables

    @classmethod
    def of_tables(cls, tables: Sequence[Mapping[str, Any]]) -> "Rules":
        """Return the rules that have these `tables`, with the default settings."""
        classes = [
            ClassRule(parse_patterns(table["objects"]), table.get("also_class"), table.get("also_share", 0.0))
            for table in tables
        ]
        return cls(tuple(classes))

    def wanted(self, label: int, with_also: bool) -> list[Pattern]:
        """Return the objects that a scene of a class is built around, perhaps with its also_class's."""
        rule = self.classes[label]
        patterns = list(rule.patterns)
        if with_also and rule.also_class is not None:
            for pattern in self.classes[rule.also_class].patterns:
                # The factor keeps the other rule's row numbers apart from this rule's.
                patterns.append(Pattern(pattern.required, row=pattern.row * (SLOTS + 1)))
        return patterns

    def rival(self, things: Sequence[Thing], label: int, with_also: bool = False) -> int | None:
        """Return the first class other than `label` whose rule these objects meet, or None.

        With `with_also`, the also_class of `label` does not count either.
        """
        candidates = self._classes_that_might_be_met(things) & ~(1 << label)
        also_class = self.classes[label].also_class
        if with_also and also_class is not None:
            candidates &= ~(1 << also_class)
        while candidates:
            lowest_bit = candidates & -candidates
            other = lowest_bit.bit_length() - 1
            if self.classes[other].met_by(things):
                return other
            candidates ^= lowest_bit
        return None

    def _classes_that_might_be_met(self, things: Sequence[Thing]) -> int:
        """Return a bit for each class in which every pattern, taken alone, looks like some object."""
        kinds = [tuple(thing[attribute] for attribute in ATTRIBUTES) for thing in things]
        candidates = (1 << len(self.classes)) - 1
        for index in self._pattern_indexes:
            satisfied = index.shorter
            for kind in kinds:
                satisfied |= index.accepting[kind]
            candidates &= satisfied
        return candidates

    @cached_property
    def _pattern_indexes(self) -> list[_PatternIndex]:
        """An index of all first patterns, one of all second patterns, and so on.

        They spare `rival` from trying each of thousands of classes.
        """
        longest = max(len(rule.patterns) for rule in self.classes)
        return [self._index_patterns(number) for number in range(longest)]

    def _index_patterns(self, number: int) -> _PatternIndex:
        classes_wanting: Counter[Traits] = Counter()
        shorter = 0
        for label, rule in enumerate(self.classes):
            if number < len(rule.patterns):
                classes_wanting[without_side(rule.patterns[number].required)] |= 1 << label
            else:
                shorter |= 1 << label
        accepting = {}
        for kind in KINDS:
            fitting = [classes for traits, classes in classes_wanting.items() if has_traits(kind, traits)]
            accepting[tuple(kind.values())] = sum(fitting)
        return _PatternIndex(accepting, shorter)


CLEVR_HANS3 = Rules(
    (
        ClassRule.parse("large (gray) cube", "large cylinder"),
        ClassRule.parse("small metal cube", "small (metal) sphere"),
        ClassRule.parse("large blue sphere", "small yellow sphere"),
    )
)
CLEVR_HANS7 = Rules(
    (
        *CLEVR_HANS3.classes[:2],
        ClassRule.parse("(small) cyan (cube) in front of 2 red objects"),
        ClassRule.parse("small brown object", "small green object", "small purple object", "2 small objects"),
        ClassRule.parse("3 spheres on the left", also_class=5, also_share=0.1),
        ClassRule.parse("3 metal cylinders on the right"),
        CLEVR_HANS3.classes[2],
    ),
    uniform_extras=True,
    faint_grain=True,
)
NO_RULES = Rules((ClassRule(()),))  # one class of uniformly random objects, for pre-training


def published_rules(classes: int) -> Rules:
    """Return the rules that scenes of this many classes are checked against, if they name none."""
    return CLEVR_HANS7 if classes == len(CLEVR_HANS7.classes) else CLEVR_HANS3


def is_stray(scene: Mapping[str, Any], rules: Rules = CLEVR_HANS3) -> bool:
    """Return whether a scene shows that its dataset does not follow these rules.

    A scene that says whether its confounder holds, as rendered ones do, needs no rules and is never a stray.
    CLEVR-Hans7 is recognised by its confounded classes alone.
    """
    rule = dict(enumerate(rules.classes)).get(scene["class_id"])
    if "confounder_holds" in scene:
        return False
    if rule is None:
        return True
    if rules is CLEVR_HANS7 and not rule.confounded:
        return False
    return not rule.met_by(scene["objects"])


def confounder_flag(scene: Mapping[str, Any], among_strays: bool, rules: Rules = CLEVR_HANS3) -> bool | None:
    """Return whether a scene's confounder holds.

    The answer is None if its class has no confounder, or if its dataset has strays and so unknown rules.
    """
    if "confounder_holds" in scene:
        return scene["confounder_holds"]
    if among_strays:
        return None
    return rules.classes[scene["class_id"]].confounder_holds(scene["objects"])
