"""A sweep's options, the same in Python and on the command line, and what they resolve to."""

import os
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, NamedTuple, Self

from sassy_ray.clevr.scenes.rule_file import load_rules
from sassy_ray.common.errors import InputError, unknown
from sassy_ray.common.terminal import warn
from sassy_ray.config.grid import Axes, Complications, Grid, Models, resolve
from sassy_ray.data.layout import local_path
from sassy_ray.data.sources import DATASETS
from sassy_ray.data.tables.files import is_table
from sassy_ray.models import timm_hub
from sassy_ray.models.weights import IMAGENET_WEIGHTS, Pretrained
from sassy_ray.study.architectures import RESNET_MODELS
from sassy_ray.study.settings import PRESETS, SETTINGS, Settings
from sassy_ray.study.spaces import (
    MOST_SEARCHED,
    TUNABLE,
    check_space,
    check_values,
    method_settings,
    space_of,
)

SMALLEST_SIZE = 8
PathText = str | os.PathLike[str]
_KINDS: dict[object, tuple[str, Any]] = {
    str | None: ("text", str),
    PathText | None: ("one path", str | os.PathLike),
    **dict.fromkeys([int | None, float | None, float], ("one number", Real)),
    bool: ("True or False", bool),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """None leaves a value to the grid, the environment or the preset. `sassy sweep --help` explains each."""

    preset: str | None = None
    data: PathText | None = None
    out: PathText | None = None
    models: Models | None = None
    complications: Complications | None = None
    seeds: Sequence[int] | None = None
    methods: Sequence[Any] | None = None
    rules: PathText | None = None
    epochs: int | None = None
    lr: float | None = None
    batch_size: int | None = None
    patience: int | None = None
    image_size: int | None = None
    optimizer: str | None = None
    weight_decay: float | None = None
    augment: str | None = None
    select: str | None = None
    search: int | None = None
    search_each: bool = False
    label: str | None = None
    group: Sequence[str] | None = None
    true_label: str | None = None
    image_column: str | None = None
    precision: str | None = None
    slot_weights: PathText | None = None
    imagenet_weights: PathText | None = None
    address: str | None = None
    gpus_per_trial: float | None = None
    cpus_per_trial: int | None = None
    cuda_graphs: bool = False
    checkpoint_seconds: float = 60
    repair: bool = False
    accept_changed_code: bool = False

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        for name in keywords.keys() - (known := [field.name for field in fields(cls)]):
            raise unknown("option", name, known)
        return cls(**keywords)

    def __post_init__(self) -> None:
        for field in fields(self):
            words, kinds = _KINDS.get(field.type, ("", object))
            value = getattr(self, field.name)
            if not (value is field.default or isinstance(value, kinds)):
                raise InputError(f"{field.name} takes {words}, not {reprlib.repr(value)}.")
        groups = [self.group] if isinstance(self.group, str) else self.group or []
        if not (isinstance(groups, list | tuple) and all(isinstance(name, str) for name in groups)):
            raise InputError(f"group takes a list of columns' names, not {reprlib.repr(self.group)}.")
        object.__setattr__(self, "group", list(groups) or None)
        if self.image_size is not None and not self.image_size >= SMALLEST_SIZE:
            raise InputError(f"--image-size must be at least {SMALLEST_SIZE}, not {self.image_size}.")
        if self.gpus_per_trial and not 0.001 <= self.gpus_per_trial <= 1:
            raise InputError(
                f"--gpus-per-trial must be 0, or from 0.001 to 1, not {self.gpus_per_trial:g}. "
                "A trial uses at most one GPU."
            )
        if self.cpus_per_trial is not None and (
            not 1 <= self.cpus_per_trial < 2**31 or self.cpus_per_trial % 1
        ):
            raise InputError(f"--cpus-per-trial must be a whole number from 1, not {self.cpus_per_trial}.")
        if self.search is not None and self.search not in range(2, MOST_SEARCHED + 1):
            raise InputError(
                f"--search takes a whole number of draws from 2 to {MOST_SEARCHED:,}, not {self.search}."
            )
        if not 0 <= self.checkpoint_seconds < 1e300:
            raise InputError(f"--checkpoint-seconds must be 0 or more, not {self.checkpoint_seconds}.")
        for name in ("data", "out", "slot_weights", "imagenet_weights", "label", "true_label"):
            if getattr(self, name) == "":  # such as an unset shell variable
                raise InputError(f"--{name.replace('_', '-')} is empty.")


class Request(NamedTuple):
    settings: Settings
    axes: Axes
    out: str
    address: str | None  # None starts a local Ray
    options: Options
    grid: Grid

    @property
    def pretrained(self) -> dict[Pretrained, str]:
        """The source of each set of weights that the grid is known to need before any model is built."""
        models = self.axes.models.values()
        kinds = [model.input.pretrained for model in models]
        kinds += [IMAGENET_WEIGHTS for model in models if model.name in RESNET_MODELS]
        return {kind: getattr(self.settings, kind.setting) for kind in kinds if kind}

    @property
    def spaces(self) -> dict[str, dict[str, Any]]:
        """For each row that has something to search."""
        rows = self.axes.models.items() if self.settings.search else ()
        found = {row: space_of(model, self.axes.methods[row], self.grid.space or {}) for row, model in rows}
        return {row: space for row, space in found.items() if space}


def make_request(grid: Grid, options: Options, stored: Settings | None = None) -> Request:
    """Options win over the grid, that over the environment, and that over a run's or a preset's settings."""
    if not isinstance(grid, Grid):
        raise InputError(f"a sweep takes a Grid, such as Grid(models=[...]), not {reprlib.repr(grid)}.")
    preset = options.preset or os.environ.get("SASSY_PRESET") or _usual_preset(options)
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    paths = {name: getattr(options, name) for name in ("data", "slot_weights", "imagenet_weights")}
    settings = stored or PRESETS[preset]
    settings = settings.overridden(
        {name: getattr(options, name) for name in SETTINGS},
        precision=options.precision,
        selection=options.select,
        search=options.search and int(options.search),
        search_each=options.search_each or None,
        rules=None if options.rules is None else load_rules(os.fspath(options.rules)),
        columns=replace(settings.columns, **_columns(options)),
        **{name: path and os.fspath(path) for name, path in paths.items()},
    )
    seeds = next(seeds for seeds in (options.seeds, grid.seeds, settings.seeds) if seeds is not None)
    chosen: dict[str, Any] = {"models": options.models, "complications": options.complications}
    for axis in chosen:
        is_the_papers = isinstance(own := getattr(grid, axis), list | tuple) and tuple(own) == getattr(
            Grid, axis
        )
        if chosen[axis] is None and is_the_papers:
            chosen[axis] = getattr(settings, axis) or None
    axes = resolve(grid, seeds=seeds, methods=options.methods, **chosen)
    out = os.fspath(options.out or os.environ.get("SASSY_OUT") or f"runs/{preset}")
    address = options.address or os.environ.get("RAY_ADDRESS") or "local"
    if "://" in address:
        raise InputError(
            f"--address {address}: a sweep must run on one of the cluster's own nodes, and not through a "
            "client. Start it on the head with --address auto."
        )
    request = Request(settings, axes, out, None if address == "local" else address, options, grid)
    check_space({} if grid.space is None else grid.space)
    for row, space in request.spaces.items():
        check_values(space, settings.training_for(axes.models[row]), axes.methods[row])
    known = [*TUNABLE, *(name for method in axes.methods.values() for name in method_settings(method))]
    for name in sorted((grid.space or {}).keys() - known):
        if not (options.methods or options.models):  # which may have left out the method that it belongs to
            raise unknown("setting to search", name, known)
        warn(f"no row has a setting {name} to search.")
    if grid.searcher is not None and not hasattr(grid.searcher, "set_search_properties"):
        raise InputError(
            f"a searcher is one of Tune's, such as OptunaSearch(), not {reprlib.repr(grid.searcher)}."
        )
    # Catch a mistyped path before anything slow is imported or downloaded.
    if isinstance(settings.data, str) and settings.data not in ("", *DATASETS):
        local_path(settings.data)
    for kind, source in request.pretrained.items():
        kind.origin(source)
    settings.image_sizes(axes.models.values())  # which checks each model's own settings, and timm's names
    for model in axes.models.values():
        if model.timm:
            timm_hub.card(model.timm)
    return request


def _columns(options: Options) -> dict[str, Any]:
    given = {"label": options.label, "groups": options.group, "true_label": options.true_label}
    return {name: value for name, value in (given | {"image": options.image_column}).items() if value}


def _usual_preset(options: Options) -> str:
    if options.data is None:
        return "demo"
    if os.fspath(options.data) in DATASETS:
        return "paper"
    return "own" if _columns(options) or is_table(local_path(os.fspath(options.data))) else "paper"
