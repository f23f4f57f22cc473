"""A grid: which models, methods, complications and seeds to train."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

from sassy_ray.common.errors import InputError
from sassy_ray.common.registry import Registry
from sassy_ray.config.options import Scope
from sassy_ray.config.presets import PAPER_COMPLICATIONS, PAPER_MODELS, Preset
from sassy_ray.methods.base import PLAIN, Method
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.complications import COMPLICATIONS, Complication, Condition, as_condition
from sassy_ray.study.spaces import Space
from sassy_ray.study.trial import check_name

Named = TypeVar("Named", Architecture, Complication)

MOST_TRIALS = 10_000


class NotGiven(tuple[str, ...]):
    """An axis that a grid leaves to the preset. It reads as the paper's, so that a study can add to those."""


@dataclass(frozen=True)
class Grid:
    """What to train: every model with every method, under every complication, with every seed.

    Parameters
    ----------
    models
        Names of built-in models, and `Architecture`s. By default the preset's.
    complications
        Names such as "noise@0.5+small", and `Complication`s. By default the preset's.
    seeds
        By default the preset's.
    methods
        Names such as "gce@q=0.5", and `Method`s. They are crossed with each model that names no method.
    space
        What `--search` samples from. It goes over the models' and the methods' own spaces.
    searcher
        One of Tune's searchers, in place of random samples.

    Example
    -------
    >>> grid = Grid(["concept_learner"], ["confounder", "mislabel"], seeds=[0, 1], methods=["erm", "gce"])
    """

    models: Sequence[str | Architecture] = NotGiven(PAPER_MODELS)
    complications: Sequence[str | Complication | Condition] = NotGiven(PAPER_COMPLICATIONS)
    seeds: Sequence[int] | None = None
    methods: Sequence[str | Method] = (PLAIN,)
    space: Space | None = field(default=None, compare=False)
    searcher: Any = field(default=None, compare=False)


class Axes(NamedTuple):
    """The four lists that a sweep crosses, before their names are looked up."""

    models: Sequence[str | Architecture]
    complications: Sequence[str | Complication | Condition]
    seeds: Sequence[int]
    methods: Sequence[str | Method]


def axes_of(grid: Grid, options: Scope, preset: Preset) -> Axes:
    """Take each axis from the options, or else from the grid, or else from the preset, and check it."""
    axes = Axes(
        models=_first_given(options.models, grid.models, preset.models),
        complications=_first_given(options.complications, grid.complications, preset.complications),
        seeds=_first_given(options.seeds, grid.seeds, preset.seeds),
        methods=_first_given(options.methods, grid.methods, (PLAIN,)),
    )
    trials = preset.settings.folds or 1
    for name, values in axes._asdict().items():
        trials *= _checked_length(name, values)
    if trials > MOST_TRIALS:
        size = f"{trials:,} trials"
        if preset.settings.folds:
            size += f" over its {preset.settings.folds} folds,"
        raise InputError(f"the grid has {size} and the limit is {MOST_TRIALS:,}. Split it up.")
    for seed in axes.seeds:
        if not isinstance(seed, Integral) or not 0 <= seed < 2**63:
            raise InputError(f"--seeds takes whole numbers from 0 to 2^63 - 1, not {seed!r}.")
    return axes


def conditions_of(grid: Grid, axes: Axes) -> dict[str, Condition]:
    """Look up the complications, among the grid's own and the built-in ones, and return them by name."""
    own_conditions = map(as_condition, objects_among(grid.complications, axes.complications))
    own = [part.complication for condition in own_conditions for part in condition.parts]
    known = with_own(COMPLICATIONS, own)

    conditions: dict[str, Condition] = {}
    names_by_identity: dict[object, str] = {}
    for given in axes.complications:
        condition = as_condition(given, known)
        check_name("complication", condition.name)
        first = names_by_identity.setdefault(condition.identity, condition.name)
        if first != condition.name:
            raise InputError(
                f"{first} and {condition.name} are the same complication. Name only one of them."
            )
        conditions[condition.name] = condition
    return conditions


def objects_among(*axes: Iterable[Any] | None) -> list[Any]:
    """Return what some axes hold besides names. An option may name one of the grid's own objects."""
    return [item for axis in axes if axis is not None for item in axis if not isinstance(item, str)]


def with_own(registry: Registry[Named], own: Sequence[Named]) -> dict[str, Named]:
    """Return the registered parts and a grid's own, by name. Its own hide any that are not reserved."""
    distinct = {id(part): part for part in [*registry.reserved(), *own]}.values()
    # Names become folders, and some file systems ignore case.
    for name, uses in Counter(part.name.casefold() for part in distinct).items():
        if uses > 1:
            raise InputError(
                f"two different {registry.kind}s are named {name}, counting built-in ones. Rename one."
            )
    return dict(registry) | {part.name: part for part in own}


def _first_given(*values: Any) -> Any:
    return next(value for value in values if value is not None and not isinstance(value, NotGiven))


def _checked_length(axis: str, values: Any) -> int:
    """Count an axis, refusing one that is no list, is empty, or is too long to count."""
    length = 0
    if isinstance(values, Collection) and not isinstance(values, str):
        length = len(list(islice(values, MOST_TRIALS + 1)))
    if not length:
        raise InputError(f"{axis} must be a list of at least one, not {values!r}.")
    if length > MOST_TRIALS:
        raise InputError(f"the grid has more {axis} than the limit of {MOST_TRIALS:,} trials. Split it up.")
    return length
