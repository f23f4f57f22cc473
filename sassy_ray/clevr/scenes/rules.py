"""Class rules: which objects make a class, and which of their attributes are confounders."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from operator import or_
from typing import Any

from sassy_ray.clevr.scenes.objects import ATTRIBUTES, SLOTS, place_of
from sassy_ray.clevr.scenes.patterns import SIDE, Pattern, Thing, Traits, has, read, write
from sassy_ray.common.errors import InputError

MAX_CLASSES = 10_000
KINDS = [dict(zip(ATTRIBUTES, values, strict=True)) for values in product(*ATTRIBUTES.values())]


def _contains(things: Sequence[Thing], patterns: Sequence[Pattern]) -> bool:
    """Whether each pattern can be given a thing of its own, with a line between each two opposite rows."""
    fits = [[n for n, thing in enumerate(things) if has(thing, each.required)] for each in patterns]
    if not (rows := sorted({abs(each.row) for each in patterns} - {0})):
        return _can_match(fits)
    depths = [place_of(thing)[1] for thing in things]
    for lines in product(depths, repeat=len(rows)):
        line = dict(zip(rows, lines, strict=True))
        if _can_match(
            [
                [n for n in fit if not each.row or (depths[n] >= line[abs(each.row)]) == (each.row > 0)]
                for each, fit in zip(patterns, fits, strict=True)
            ]
        ):
            return True
    return False


def _can_match(fits: list[list[int]]) -> bool:
    """Bipartite matching."""
    owner: dict[int, int] = {}

    def assign(want: int, seen: set[int]) -> bool:
        for index in fits[want]:
            if index not in seen:
                seen.add(index)
                if index not in owner or assign(owner[index], seen):
                    owner[index] = want
                    return True
        return False

    return all(fits) and all(assign(want, set()) for want in range(len(fits)))


@dataclass(frozen=True)
class ClassRule:
    """A class: the scenes that hold a different object for each pattern."""

    patterns: tuple[Pattern, ...]
    also_class: int | None = None  # whose rule some of its scenes meet too. They still belong to this one.
    also_share: float = 0.0

    @classmethod
    def parse(cls, *objects: str, **also: Any) -> "ClassRule":
        return cls(read(objects), **also)

    def __str__(self) -> str:
        return " and ".join(self.texts)

    @property
    def texts(self) -> list[str]:
        return write(self.patterns)

    @property
    def confounded(self) -> bool:
        return any(pattern.confounder for pattern in self.patterns)

    @property
    def essence(self) -> list[str]:
        """The same for two rules that differ only in their order and their confounders."""
        return sorted(write(replace(each, confounder=()) for each in self.patterns))

    def met_by(self, things: Sequence[Thing]) -> bool:
        return _contains(things, self.patterns)

    def confounder_holds(self, things: Sequence[Thing]) -> bool | None:
        """Whether the rule's objects have all their confounding attributes; None if there are none."""
        if not self.confounded:
            return None
        return _contains(things, [Pattern(p.required + p.confounder, row=p.row) for p in self.patterns])


@dataclass(frozen=True)
class Rules:
    """Everything that defines a dataset but its size and seed."""

    classes: tuple[ClassRule, ...]
    confounder_rate: float = 1.0  # share of a class's train and val scenes in which its confounder holds
    min_objects: int = 3
    max_objects: int = SLOTS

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
        for label, rule in enumerate(self.classes):
            if rule.also_class is not None:
                if rule.also_class not in range(len(self.classes)) or rule.also_class == label:
                    raise InputError(f"class {label}: also_class must be the number of another class.")
                if self.classes[rule.also_class].also_class == label:
                    raise InputError(f"classes {label} and {rule.also_class} are each other's also_class.")
            if not 0 <= rule.also_share <= 1 or (rule.also_class is None) != (rule.also_share == 0):
                raise InputError(f"class {label}: also_class goes with an also_share above 0, up to 1.")
            if (size := len(self.wanted(label, with_also=True))) > self.max_objects:
                raise InputError(f"class {label} has {size} objects, and a scene holds {self.max_objects}.")

    def __str__(self) -> str:
        return "; ".join(
            f"{rule}" + f", even with class {rule.also_class}'s" * bool(rule.also_share)
            for rule in self.classes
        )

    @cached_property
    def is_placed(self) -> bool:
        return any(each.is_placed for rule in self.classes for each in rule.patterns)

    @property
    def tables(self) -> list[dict[str, Any]]:
        """The classes as a rule file has them."""
        return [
            {"objects": rule.texts}
            | ({"also_class": rule.also_class, "also_share": rule.also_share} if rule.also_share else {})
            for rule in self.classes
        ]

    @classmethod
    def of_tables(cls, tables: Sequence[Mapping[str, Any]]) -> "Rules":
        return cls(
            tuple(
                ClassRule(read(each["objects"]), each.get("also_class"), each.get("also_share", 0.0))
                for each in tables
            )
        )

    def wanted(self, label: int, with_also: bool) -> list[Pattern]:
        """The objects that a scene of this class is built around."""
        rule = self.classes[label]
        more = self.classes[rule.also_class].patterns if with_also and rule.also_class is not None else ()
        return [*rule.patterns, *(Pattern(each.required, row=each.row * (SLOTS + 1)) for each in more)]

    def rival(self, things: Sequence[Thing], label: int, with_also: bool = False) -> int | None:
        """The first class but `label`, and perhaps its also_class, whose rule these objects meet."""
        suspects, kinds = ~(1 << label), [tuple(thing[name] for name in ATTRIBUTES) for thing in things]
        if with_also and (also := self.classes[label].also_class) is not None:
            suspects &= ~(1 << also)
        for matching in self._index:
            suspects &= reduce(or_, (matching[kind] for kind in kinds), matching[()])
        while suspects:
            other = (suspects & -suspects).bit_length() - 1
            if self.classes[other].met_by(things):
                return other
            suspects &= suspects - 1
        return None

    @cached_property
    def _index(self) -> list[dict[tuple[str, ...], int]]:
        """For each place in a rule and each kind of object, a bit for every class that it could serve there.

        Under `()` are the classes whose rules end before that place.
        """
        index = []
        for place in range(max(1, *(len(rule.patterns) for rule in self.classes))):
            wanting, matching = Counter[Traits](), Counter[tuple[str, ...]]()
            for label, rule in enumerate(self.classes):
                if place < len(rule.patterns):
                    wanting[tuple(t for t in rule.patterns[place].required if t[0] != SIDE)] += 1 << label
                else:
                    matching[()] += 1 << label
            for kind in KINDS:
                matching[tuple(kind.values())] = sum(
                    bits for each, bits in wanting.items() if has(kind, each)
                )
            index.append(dict[tuple[str, ...], int]({(): 0} | matching))
        return index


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
    )
)
NO_RULES = Rules((ClassRule(()),))  # one class of uniform objects, for pre-training


def published_rules(classes: int) -> Rules:
    """Those that scenes which name no rules are held against."""
    return CLEVR_HANS7 if classes == len(CLEVR_HANS7.classes) else CLEVR_HANS3


def is_stray(scene: Mapping[str, Any], rules: Rules = CLEVR_HANS3) -> bool:
    """Whether a scene neither says if its confounder holds, as rendered ones do, nor follows these rules.

    CLEVR-Hans7's confounded classes are enough to know it by.
    """
    rule = dict(enumerate(rules.classes)).get(scene["class_id"])
    if "confounder_holds" in scene or (rule and rules is CLEVR_HANS7 and not rule.confounded):
        return False
    return not (rule and rule.met_by(scene["objects"]))


def confounder_flag(scene: Mapping[str, Any], among_strays: bool, rules: Rules = CLEVR_HANS3) -> bool | None:
    """Whether a scene's confounder holds; None if its class has none, or strays leave the rules unknown."""
    if "confounder_holds" in scene:
        return scene["confounder_holds"]
    return None if among_strays else rules.classes[scene["class_id"]].confounder_holds(scene["objects"])
