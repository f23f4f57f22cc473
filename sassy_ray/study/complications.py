"""Complications: seeded ways to spoil the training split, their strengths and their combinations."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from fractions import Fraction
from numbers import Real
from typing import NamedTuple

import numpy as np

from sassy_ray.common.errors import InputError, unknown
from sassy_ray.common.seeding import stream
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.layout import SPLITS
from sassy_ray.study import corruptions as harder
from sassy_ray.study.training_set import TrainingSet
from sassy_ray.study.trial import check_name

BASE, NONE = "confounder", "none"
Identity = tuple[tuple[str, float], ...]


def identity_of(parts: Iterable[tuple[str, float]]) -> Identity:
    """What a condition is, whatever it is called: its complications and their strengths, in any order."""
    return tuple(sorted(parts))


@dataclass(frozen=True)
class Complication:
    """One way to spoil the training split. `noise @ 0.5 + small` sets a strength and combines two."""

    name: str
    apply: Callable[[TrainingSet, float, np.random.Generator], TrainingSet]  # (set, strength, generator)
    _: KW_ONLY
    strength: float = 1 / 3  # when none is named
    limits: tuple[float, float] = (0, 1)  # of the strength
    meaning: str = "strength"  # what the strength measures, for axes
    title: str = ""  # in tables; the name if empty
    removes_images: bool = False  # then it goes first in a combination, so that the others stay exact
    splits: tuple[str, ...] = ("train",)  # that it changes. `TrainingSet.split` tells which it is given.
    ignores_seed: bool = False  # then what is computed from its images serves every seed

    def __post_init__(self) -> None:
        check_name("complication", self.name)

    def __matmul__(self, strength: float) -> Condition:
        low, high = self.limits
        if not (isinstance(strength, Real) and low <= strength <= high and abs(strength) < 1e300):
            raise InputError(f"the strength of {self.name} must be from {low:g} to {high:g}, not {strength}.")
        return Condition((Part(self, float(strength) + 0.0),))

    def __add__(self, other: str | Complication | Condition) -> Condition:
        return self @ self.strength + other

    def __radd__(self, other: str) -> Condition:
        return as_condition(other) + self


class Part(NamedTuple):
    complication: Complication
    strength: float

    @property
    def strength_text(self) -> str:
        """The shortest text that reads back as the strength, such as `0.5` or `2/3`."""
        decimal = repr(self.strength).removesuffix(".0")
        fraction = Fraction(self.strength).limit_denominator(99)
        return str(fraction) if len(decimal) > 8 and float(fraction) == self.strength else decimal

    @property
    def name(self) -> str:
        usual = self.strength == self.complication.strength
        return self.complication.name + ("" if usual else f"@{self.strength_text}")

    @property
    def title(self) -> str:
        """With the strength, unless its author has said nothing of one."""
        whole = self.complication
        is_unset = self.strength == whole.strength == Complication.strength and whole.meaning == "strength"
        return (whole.title or whole.name) + f" ({self.strength_text})" * (
            not is_unset and whole.name != BASE
        )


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
        return identity_of((complication.name, strength) for complication, strength in self.parts)

    @property
    def steps(self) -> list[Part]:
        """The parts in the order they apply, which does not depend on the order they were named in."""
        return sorted(self.parts, key=lambda p: (not p.complication.removes_images, p.complication.name))

    @property
    def attacks(self) -> bool:
        return any(part.complication is adversarial for part in self.parts)

    def training_set(
        self,
        labels: np.ndarray,
        classes: int,
        seed: int,
        dataset: Dataset | None = None,
        split: str = "train",
    ) -> TrainingSet:
        """The spoiled split. It depends on the seed and never on the model."""
        train = replace(TrainingSet.whole(labels, classes), dataset=dataset, split=split)
        for complication, strength in (part for part in self.steps if split in part.complication.splits):
            rng = stream(seed, "complication", complication.name, *[split] * (split != "train"))
            train = complication.apply(train, strength, rng)
            if not isinstance(train, TrainingSet):
                raise InputError(f"the complication {complication.name} must return a TrainingSet.")
            train = replace(train, dataset=dataset, split=split)
        if split != "train" and not np.array_equal(train.labels, labels):
            raise InputError(f"{self.name} may edit the images of {split}, but not remove or relabel them.")
        if split == "train" and len(train) < 2:
            raise InputError(f"{self.name} leaves {len(train)} of {len(labels)} training images, too few.")
        return train


class _AsItIs(Condition):
    """The base condition, by a name that suits data with no known confounder."""

    name, title = NONE, "No complication"


def as_condition(given: str | Complication | Condition, known: Mapping[str, Complication] = {}) -> Condition:
    """A condition from an object, or from text such as `noise@0.5+small`."""
    if isinstance(given, Condition):
        return given
    if isinstance(given, Complication):
        return given @ given.strength
    if not isinstance(given, str):
        raise InputError(f"a complication must be a name or a Complication, not {given!r}.")
    if given.strip() == NONE and NONE not in known:
        return _AsItIs((confounder @ 1).parts)
    known = {**BUILT_IN_COMPLICATIONS, **known}
    usual = {name: complication.strength for name, complication in known.items()}
    first, *others = (known[name] @ strength for name, strength in parse(given, usual))
    return sum(others, first)


def parse(text: str, usual: Mapping[str, float]) -> list[tuple[str, float]]:
    """Each name in the text with its strength, given the known names with their usual strengths."""
    parts, rest, plus = [], text, "+"
    while plus:
        # A user's name may itself hold + or @, so match the longest known name before splitting.
        rest = rest.strip()
        names = [n for n in usual if rest.startswith(n) and rest[len(n) :].lstrip()[:1] in ("", "@", "+")]
        if not names:
            raise unknown("complication", rest.split("+")[0].split("@")[0], usual)
        strength, plus, rest = rest.removeprefix(name := max(names, key=len)).partition("+")
        over, slash, under = strength.strip()[1:].partition("/")
        try:
            number = usual[name] if not strength.strip() else int(over) / int(under) if slash else float(over)
        except (ValueError, ZeroDivisionError, OverflowError):
            number = math.inf
        if strength.strip() and not math.isfinite(number):
            raise InputError(f"the strength in {text!r} must be a number such as 0.5 or 2/3.")
        parts.append((name, number))
    return parts


def _unchanged(train: TrainingSet, strength: float, rng: np.random.Generator) -> TrainingSet:
    return train


def _multiply_by_uniform(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return image * rng.random(image.shape, np.float32)


def _noise(train: TrainingSet, share: float, rng: np.random.Generator) -> TrainingSet:
    return train.edit(train.pick(share, rng), _multiply_by_uniform, rng)


def _skew(train: TrainingSet, share: float, rng: np.random.Generator) -> TrainingSet:
    return train.keep(train.pick(share, rng) | (train.true_labels != 1))


def _small(train: TrainingSet, share: float, rng: np.random.Generator) -> TrainingSet:
    return train.keep(train.pick(share, rng))


def _mislabel(train: TrainingSet, share: float, rng: np.random.Generator) -> TrainingSet:
    return train.relabel(train.pick(share, rng), (train.true_labels + 1) % train.classes)


confounder = Complication(BASE, _unchanged, title="Confounder (base)", strength=1, limits=(1, 1))
noise = Complication("noise", _noise, title="Noise", meaning="share of images noised")
skew = Complication("skew", _skew, title="Skew", meaning="share of class 1 kept", removes_images=True)
small = Complication("small", _small, title="Small", meaning="share of images kept", removes_images=True)
mislabel = Complication("mislabel", _mislabel, title="Mislabel", meaning="share of images mislabelled")
PAPER_COMPLICATIONS = (confounder, noise, skew, small, mislabel)

adversarial = Complication(
    "adversarial",
    harder.attack,
    title="Adversarial against ResNet18",
    strength=0.03,
    meaning="largest change of a value",
    ignores_seed=True,
)
_HARDER = (
    Complication(
        "gaussian",
        harder.add_gaussian_noise,
        title="Gaussian noise",
        strength=0.1,
        meaning="standard deviation of the noise",
    ),
    Complication(
        "blur",
        harder.blur,
        title="Blur",
        strength=0.02,
        limits=(0, 0.25),
        meaning="standard deviation, as a share of the side",
        ignores_seed=True,
    ),
    Complication(
        "symmetric",
        harder.relabel_evenly,
        title="Wrong labels",
        strength=0.2,
        meaning="share of labels wrong",
    ),
    Complication(
        "long_tail",
        harder.thin_to_a_tail,
        title="Long tail",
        strength=0.1,
        meaning="share of the last class kept",
        removes_images=True,
    ),
    Complication(
        "shortcut",
        harder.plant_a_shortcut,
        title="Planted shortcut",
        strength=0.95,
        meaning="share with their own class's mark",
        splits=SPLITS,
    ),
    adversarial,
)
BUILT_IN_COMPLICATIONS = {c.name: c for c in (*PAPER_COMPLICATIONS, *_HARDER)}
