"""Resolves a grid, its options and its preset or stored run into one description of what to train."""

import os
import reprlib
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from sassy_ray.common.errors import InputError, unknown
from sassy_ray.common.terminal import say, warn
from sassy_ray.config.grid import Grid, axes_of, conditions_of
from sassy_ray.config.options import Execution, Options, WeightSources
from sassy_ray.config.presets import PAPER_MODELS, PRESETS, Preset
from sassy_ray.config.rows import Row, kind_of, rows_of
from sassy_ray.data.annotations import read_rules
from sassy_ray.data.columns import Columns
from sassy_ray.data.fixes_file import FixesFile, read_fixes_file
from sassy_ray.data.layout import local_path
from sassy_ray.data.local_data import has_clevr_hans_layout
from sassy_ray.data.sources import SOURCES, Source
from sassy_ray.data.splits_file import SplitsFile, read_splits_file
from sassy_ray.methods.base import method_settings
from sassy_ray.models import timm_hub
from sassy_ray.models.imagenet import IMAGENET_WEIGHTS
from sassy_ray.models.weights import Pretrained
from sassy_ray.study.complications import Condition
from sassy_ray.study.settings import Settings, Training
from sassy_ray.study.spaces import TUNABLE, check_space
from sassy_ray.study.trial import Trial, fold_numbers


@dataclass(frozen=True)
class Request:
    """All that one sweep is asked to do, with every name looked up and every default filled in."""

    preset: Preset  # with the options applied
    rows: dict[str, Row]
    conditions: dict[str, Condition]
    seeds: list[int]
    out: str  # the run's folder or URI
    execution: Execution  # its address is None for a local Ray
    searcher: Any  # one of Tune's, or None for random samples
    options: Options  # as they were given
    splits_file: SplitsFile | None = None  # that --splits names
    fixes_file: FixesFile | None = None  # that --fixes names, unless it is gone and a run may have its fixes

    @property
    def settings(self) -> Settings:
        """What all the trials share."""
        return self.preset.settings

    @property
    def trials(self) -> list[Trial]:
        """Every row under every condition with every seed, on every fold."""
        folds = fold_numbers(self.settings.folds)
        return [Trial(*cell) for cell in product(self.rows, self.conditions, self.seeds, folds)]

    @property
    def pretrained(self) -> dict[Pretrained, str]:
        """The source of each set of weights that the rows are known to need before any model is built."""
        needed = [row.input.pretrained for row in self.rows.values() if row.input.pretrained]
        if any(row.architecture.needs_imagenet for row in self.rows.values()):
            needed.append(IMAGENET_WEIGHTS)
        return {kind: self.preset.weights[kind.setting] for kind in needed}

    @property
    def image_sizes(self) -> set[int]:
        """The sizes at which the cache must hold the images."""
        sizes = {row.training.image_size for row in self.rows.values()}
        if isinstance(self.preset.data, Source):
            sizes.update(self.preset.data.image_sizes)
        return sizes

    @property
    def recorded_training(self) -> dict[str, Training]:
        """The entries of `preset.training` that the run records, for models that later sweeps may add."""
        kinds = [*PAPER_MODELS, *(kind_of(row.architecture, self.preset) for row in self.rows.values())]
        return {kind: self.preset.training[kind] for kind in kinds}


def run_location(options: Options) -> str:
    """Return the run's folder or URI, so that the caller can look there for a run to continue."""
    return options.scope.out or os.environ.get("SASSY_OUT") or f"runs/{_named_preset(options).name}"


def resolve(grid: Grid, options: Options, run: Preset | None = None) -> Request:
    """Work out what a sweep is to train, and refuse any mistake that shows before data is read.

    Each value comes from the first of these that gives one: the options, the grid, the environment, the
    stored `run` that the sweep continues, and the preset.
    """
    if not isinstance(grid, Grid):
        raise InputError(f"a sweep takes a Grid, such as Grid(models=[...]), not {reprlib.repr(grid)}.")
    if grid.space is not None:
        check_space(grid.space)

    request = resolve_data(options, run)
    axes = axes_of(grid, options.scope, request.preset)
    request = replace(
        request,
        rows=rows_of(grid, axes, request.preset),
        conditions=conditions_of(grid, axes),
        seeds=list(dict.fromkeys(map(int, axes.seeds))),
        searcher=grid.searcher,
    )
    _check_search(request, grid)
    _check_sources(request)
    return request


def resolve_data(options: Options, run: Preset | None = None) -> Request:
    """Return a request for no trials, which says only how the data is read and split."""
    splits_file = read_splits_file(options.scope.splits) if options.scope.splits else None
    return Request(
        preset=_preset_with_options(options, run, splits_file),
        rows={},
        conditions={},
        seeds=[],
        out=run_location(options),
        execution=_execution(options),
        searcher=None,
        options=options,
        splits_file=splits_file,
        fixes_file=_fixes_file(options.scope.fixes, run),
    )


def _fixes_file(path: str | None, run: Preset | None) -> FixesFile | None:
    if path is None:
        return None
    if run and not Path(path).expanduser().exists():
        return None
    return read_fixes_file(path)


def _named_preset(options: Options) -> Preset:
    """Return the preset that the options or the environment name, or else the one that suits the data."""
    data = options.scope.data
    if name := options.scope.preset or os.environ.get("SASSY_PRESET"):
        return PRESETS.find(name)
    if data is None:
        return PRESETS["demo"]
    if data in SOURCES or is_like_clevr_hans(data, options.over(Columns())):
        return PRESETS["paper"]
    return PRESETS["own"]


def is_like_clevr_hans(data: str, columns: Columns) -> bool:
    """Tell whether a path's data is read as CLEVR-Hans is, and not from a table or plain class folders."""
    path = local_path(data)
    return not columns.names_any and has_clevr_hans_layout(path)


def _preset_with_options(options: Options, run: Preset | None, splits_file: SplitsFile | None) -> Preset:
    """Apply the options to the stored run if the sweep continues one, and else to the named preset."""
    rules = read_rules(options.scope.rules) if options.scope.rules else []
    named = _overridden(_named_preset(options), options, rules, splits_file)
    # A command that names a run, or data, and no preset means the run's preset.
    names_run = options.scope.out or (options.scope.data and not os.environ.get("SASSY_PRESET"))
    leaves_preset_open = names_run and not options.scope.preset
    if run is None or not (leaves_preset_open or run.name == named.name):
        return named

    continued = _overridden(run, options, rules, splits_file)
    if _is_same_study(continued, named):
        return replace(continued, seeds=named.seeds)  # so a first try with one seed gains the others
    say("The run keeps the settings that it began with, in place of the preset's.")
    return continued


def _overridden(
    preset: Preset, options: Options, rules: list[dict[str, Any]], splits_file: SplitsFile | None
) -> Preset:
    return replace(
        preset,
        data=options.scope.data or preset.data,
        weights={**preset.weights, **options.given(WeightSources)},
        training={kind: options.over(training) for kind, training in preset.training.items()},
        settings=_with_folds_of(splits_file, options.over(preset.settings), options),
        columns=options.over(preset.columns),
        rules=rules or preset.rules,
    )


def _with_folds_of(file: SplitsFile | None, settings: Settings, options: Options) -> Settings:
    """Take the number of folds from the file of splits, if there is one. Refuse another --folds."""
    if file is None:
        return settings
    asked = options.given(Settings).get("folds", file.folds)
    if asked != file.folds:
        raise InputError(
            f"--folds {asked} goes against {file.path}, which has {file.folds or 'no'} folds. "
            "Leave out --folds, or --splits."
        )
    return replace(settings, folds=file.folds or None)


def _is_same_study(run: Preset, preset: Preset) -> bool:
    """Tell whether a run is what its preset gives today, but for seeds and what it found in the data."""
    return replace(run, seeds=preset.seeds, columns=preset.columns, rules=preset.rules) == preset


def _execution(options: Options) -> Execution:
    execution = options.over(Execution())
    address = execution.address or os.environ.get("RAY_ADDRESS") or "local"
    if "://" in address:
        raise InputError(
            f"--address {address}: a sweep must run on one of the cluster's own nodes, and not through a "
            "client. Start it on the head with --address auto."
        )
    return replace(execution, address=None if address == "local" else address)


def _check_search(request: Request, grid: Grid) -> None:
    """Refuse a searcher that is not Tune's, and a setting in the grid's space that no row has."""
    if request.settings.search_each and not request.settings.search:
        raise InputError("--search-each goes with --search N.")
    if grid.searcher is not None and not hasattr(grid.searcher, "set_search_properties"):
        raise InputError(
            f"a searcher is one of Tune's, such as OptunaSearch(), not {reprlib.repr(grid.searcher)}."
        )

    known = list(TUNABLE)
    for row in request.rows.values():
        if row.method:
            known += method_settings(row.method)
    # An option may have left out the method that a setting belongs to.
    is_narrowed = request.options.scope.methods is not None or request.options.scope.models is not None
    for name in sorted(set(grid.space or ()) - set(known)):
        if not is_narrowed:
            raise unknown("setting to search", name, known)
        warn(f"no row has a setting {name} to search.")


def _check_sources(request: Request) -> None:
    """Refuse a mistyped path or timm name, before anything slow is imported or downloaded."""
    data = request.preset.data
    if isinstance(data, str) and data and data not in SOURCES:
        local_path(data)
    for kind, source in request.pretrained.items():
        kind.origin(source)
    for row in request.rows.values():
        if row.architecture.timm:
            timm_hub.card(row.architecture.timm)
