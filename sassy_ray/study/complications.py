"""Complications, which spoil the training data, and the conditions that combine them.

A complication is one way to spoil it. A condition is what one trial trains under: one or more complications,
each at a strength, as in `noise@0.5+small`. The built-in complications are in `corruptions.py`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from fractions import Fraction
from numbers import Real
from typing import NamedTuple

import numpy as np

from sassy_ray.common.errors import InputError, unknown
from sassy_ray.common.registry import Registry
from sassy_ray.common.seeding import stream
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.fixes import NO_LABEL
from sassy_ray.study.training_set import TrainingSet
from sassy_ray.study.trial import check_name

BASE = "confounder"  # the paper's name for the data as it is
NONE = "none"  # another name for it, which suits data with no known confounder
ADVERSARIAL = "adversarial"  # the one built-in complication that loads a network

Identity = tuple[tuple[str, float], ...]


@dataclass(frozen=True)
class Complication:
    """One way to spoil the training split. `noise @ 0.5 + small` sets a strength and combines two.

    Parameters
    ----------
    name
        Names it in `--complications`, in the results and in the run's folders.
    apply
        `apply(train, strength, rng)` returns the spoiled `TrainingSet`. It must draw only from `rng`.
    strength
        The strength when none is named.
    limits
        The lowest and the highest strength.
    meaning
        What the strength measures, for the axes of figures.
    title
        Stands for the name in tables.
    removes_images
        Whether it does. It then goes first in a combination, so that the others' shares stay exact.
    splits
        The splits that it changes. `TrainingSet.split` tells `apply` which one it is given. One that
        changes train is also given the part of val that a method trains on, as `dfr` does.
    ignores_seed
        Whether it edits images alike under every seed, so that all seeds can share their features.

    Example
    -------
    >>> def darken(train, share, rng):
    ...     return train.edit(train.pick(share, rng), lambda image, rng: image * 0.2, rng)
    >>> dark = Complication("dark", darken, strength=0.5)
    >>> (dark @ 0.9 + "small").name
    'dark@0.9+small'
    """

    name: str
    apply: Callable[[TrainingSet, float, np.random.Generator], TrainingSet]
    _: KW_ONLY
    strength: float = 1 / 3
    limits: tuple[float, float] = (0, 1)
    meaning: str = "strength"
    title: str = ""
    removes_images: bool = False
    splits: tuple[str, ...] = ("train",)
    ignores_seed: bool = False
    algorithm_version: int = 1  # raise it when a built-in one would spoil the same data differently

    def __post_init__(self) -> None:
        check_name("complication", self.name)

    def __matmul__(self, strength: float) -> Condition:
        low, high = self.limits
        if not (isinstance(strength, Real) and low <= strength <= high and abs(strength) < 1e300):
            raise InputError(f"the strength of {self.name} must be from {low:g} to {high:g}, not {strength}.")
        return Condition((Part(self, float(strength) + 0.0),))  # adding 0.0 turns -0.0 into 0.0

    def __add__(self, other: str | Complication | Condition) -> Condition:
        return self @ self.strength + other

    def __radd__(self, other: str) -> Condition:
        return as_condition(other) + self


COMPLICATIONS = Registry[Complication]("complication")


class Part(NamedTuple):
    """One complication of a condition, at its strength."""

    complication: Complication
    strength: float

    @property
    def strength_text(self) -> str:
        """The shortest text that reads back as the strength, such as `0.5` or `2/3`."""
        decimal = repr(self.strength).removesuffix(".0")
        fraction = Fraction(self.strength).limit_denominator(99)
        if len(decimal) > 8 and float(fraction) == self.strength:
            return str(fraction)
        return decimal

    @property
    def name(self) -> str:
        """The complication's name, with the strength unless that is its usual one."""
        if self.strength == self.complication.strength:
            return self.complication.name
        return f"{self.complication.name}@{self.strength_text}"

    @property
    def title(self) -> str:
        """The complication's title, with the strength unless its author has said nothing of one."""
        complication = self.complication
        title = complication.title or complication.name
        has_no_strength = (
            self.strength == complication.strength == Complication.strength
            and complication.meaning == Complication.meaning
        )
        if has_no_strength or complication.name == BASE:
            return title
        return f"{title} ({self.strength_text})"


@dataclass(frozen=True)
class Condition:
    """What one trial trains under: one or more complications, each at a strength."""

    parts: tuple[Part, ...]

    def __add__(self, other: str | Complication | Condition) -> Condition:
        parts = self.parts + as_condition(other).parts
        if len({part.complication.name for part in parts}) < len(parts):
            raise InputError(f"{Condition(parts).name} names a complication twice.")
        return Condition(tuple(part for part in parts if part.complication.name != BASE))

    def __radd__(self, other: str) -> Condition:
        return as_condition(other) + self

    @property
    def name(self) -> str:
        return "+".join(part.name for part in self.parts)

    @property
    def title(self) -> str:
        return " + ".join(part.title for part in self.parts)

    @property
    def identity(self) -> Identity:
        """The same for every spelling of the condition."""
        return identity_of((complication.name, strength) for complication, strength in self.parts)

    @property
    def steps(self) -> list[Part]:
        """The parts in the order that they apply, which does not depend on the order they were named in."""
        return sorted(
            self.parts, key=lambda part: (not part.complication.removes_images, part.complication.name)
        )

    @property
    def ignores_seed(self) -> bool:
        """Whether it edits images alike under every seed."""
        return all(part.complication.ignores_seed for part in self.parts)

    @property
    def attacks(self) -> bool:
        """Whether it adds adversarial noise, and so needs the weights of the network that is attacked."""
        return any(part.complication is COMPLICATIONS[ADVERSARIAL] for part in self.parts)

    def training_set(
        self,
        labels: np.ndarray,
        classes: int,
        seed: int,
        dataset: Dataset | None = None,
        split: str = "train",
    ) -> TrainingSet:
        """Spoil a split and return it. The result depends on the seed, and never on the model.

        The dataset's fixes come first, so a complication spoils the mended labels.
        """
        if dataset and dataset.fixes and split == "train":
            labels = dataset.fixes.applied_to(labels, dataset.fold_number)
        images = replace(TrainingSet.whole(labels, classes), dataset=dataset, split=split)
        images = images.keep(images.labels != NO_LABEL)
        for part in self.steps:
            if split in part.complication.splits:
                images = _spoiled(images, part, seed)

        if split != "train" and not np.array_equal(images.labels, labels):
            raise InputError(f"{self.name} may edit the images of {split}, but not remove or relabel them.")
        if split == "train" and len(images) < 2:
            raise InputError(f"{self.name} leaves {len(images)} of {len(labels)} training images, too few.")
        return images

    def with_fitted_part(self, val: TrainingSet, is_fitted: np.ndarray, seed: int) -> TrainingSet:
        """Return val with the masked images spoiled as train is, for a method that trains on them.

        They come first, and the others follow unchanged.
        """
        fitted = val.keep(is_fitted)
        for part in self.steps:
            if "train" in part.complication.splits and "val" not in part.complication.splits:
                fitted = _spoiled(fitted, part, seed)
        others = val.keep(~is_fitted)
        return replace(
            val,
            rows=np.concatenate([fitted.rows, others.rows]),
            labels=np.concatenate([fitted.labels, others.labels]),
            true_labels=np.concatenate([fitted.true_labels, others.true_labels]),
            edits=fitted.edits,  # which begin with val's own
            fitted_rows=frozenset(fitted.rows.tolist()),
        )


class _AsItIs(Condition):
    """The base condition under its other name."""

    name = NONE
    title = "No complication"


def identity_of(parts: Iterable[tuple[str, float]]) -> Identity:
    """Return what identifies a condition, given its complications' names and strengths in any order."""
    return tuple(sorted(parts))


def as_condition(
    given: str | Complication | Condition, known: Mapping[str, Complication] = COMPLICATIONS
) -> Condition:
    """Make a condition from an object, or from text such as `noise@0.5+small`."""
    if isinstance(given, Condition):
        return given
    if isinstance(given, Complication):
        return given @ given.strength
    if not isinstance(given, str):
        raise InputError(f"a complication must be a name or a Complication, not {given!r}.")
    if given.strip() == NONE and NONE not in known:
        return _AsItIs(as_condition(BASE).parts)

    known = {**COMPLICATIONS, **known}
    usual_strengths = {name: complication.strength for name, complication in known.items()}
    first, *others = (known[name] @ strength for name, strength in parse(given, usual_strengths))
    return sum(others, first)


def parse(text: str, usual_strengths: Mapping[str, float]) -> list[tuple[str, float]]:
    """Read each name and its strength from a condition's text, given the names that are known."""
    parts = []
    rest = text
    while True:
        rest = rest.strip()
        name = _leading_name(rest, usual_strengths)
        suffix, plus, rest = rest.removeprefix(name).partition("+")
        if suffix.strip():
            parts.append((name, _strength(suffix.strip().removeprefix("@"), text)))
        else:
            parts.append((name, usual_strengths[name]))
        if not plus:
            return parts


def _leading_name(text: str, known: Iterable[str]) -> str:
    """Return the longest known name that the text starts with. A user's name may itself hold + or @."""
    names = [
        name
        for name in known
        if text.startswith(name) and text.removeprefix(name).lstrip()[:1] in ("", "@", "+")
    ]
    if not names:
        raise unknown("complication", text.split("+")[0].split("@")[0], known)
    return max(names, key=len)


def _strength(text: str, condition: str) -> float:
    numerator, slash, denominator = text.partition("/")
    try:
        strength = int(numerator) / int(denominator) if slash else float(text)
    except (ValueError, ZeroDivisionError, OverflowError):
        strength = math.nan
    if not math.isfinite(strength):
        raise InputError(f"the strength in {condition!r} must be a number such as 0.5 or 2/3.")
    return strength


def _spoiled(images: TrainingSet, part: Part, seed: int) -> TrainingSet:
    """Apply one complication to images of any split."""
    complication = part.complication
    spoiled = complication.apply(images, part.strength, _generator(seed, complication, images.split))
    if not isinstance(spoiled, TrainingSet):
        raise InputError(f"the complication {complication.name} must return a TrainingSet.")
    return replace(spoiled, dataset=images.dataset, split=images.split)


def _generator(seed: int, complication: Complication, split: str) -> np.random.Generator:
    if split == "train":
        return stream(seed, "complication", complication.name)
    return stream(seed, "complication", complication.name, split)
