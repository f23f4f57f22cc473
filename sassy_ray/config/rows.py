"""The rows of a study's tables. Each is a model with the method that trains it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sassy_ray.common.errors import InputError, unknown
from sassy_ray.common.options import options_of
from sassy_ray.config.grid import Axes, Grid, objects_among, with_own
from sassy_ray.config.presets import Preset
from sassy_ray.config.search import check_values, space_of
from sassy_ray.inputs.base import Input, input_of
from sassy_ray.methods.base import (
    PLAIN,
    Method,
    as_method,
    bare_name,
    full_name,
    is_built_in,
    named_settings,
)
from sassy_ray.models import timm_hub
from sassy_ray.study import architectures
from sassy_ray.study.architectures import MODELS, Architecture, built_in
from sassy_ray.study.settings import FINE_TUNED, OWN_SIZE, Training
from sassy_ray.study.trial import check_name


@dataclass(frozen=True)
class Row:
    """A model and its method, with all that the preset and the options say of them worked out."""

    name: str  # the architecture's, with `+method` unless it trains plainly
    architecture: Architecture
    input: Input
    method: Method | None  # None if the architecture has a fitter
    training: Training  # before any search
    space: dict[str, Any]  # what its search samples from. Empty if it has none.


def rows_of(grid: Grid, axes: Axes, preset: Preset) -> dict[str, Row]:
    """Cross the models with the methods, and return the rows by name."""
    own_models = objects_among(grid.models, axes.models)
    for model in own_models:
        if not isinstance(model, Architecture):
            raise InputError(f"a model must be a name or an Architecture, not {model!r}.")
    known_models = with_own(MODELS, own_models)
    own_methods = _own_methods(grid, axes)
    crossed = [(given, as_method(given, own_methods)) for given in axes.methods]

    rows: dict[str, Row] = {}
    for model in axes.models:
        architecture, suffix = find_row(model if isinstance(model, str) else model.name, known_models)
        if architecture.fitter:
            if suffix not in ("", PLAIN):
                raise InputError(f"{model}: {architecture.name} takes no gradient step, and so no method.")
            training = training_for(architecture, preset)
            _add(rows, Row(architecture.name, architecture, input_of(architecture), None, training, {}))
            continue
        methods = [(suffix, as_method(suffix, own_methods))] if suffix else crossed
        for given, method in methods:
            named = named_settings(given, own_methods)
            _add(rows, _trained_row(architecture, method, named, grid, preset))
    return rows


def find_row(name: str, known: Mapping[str, Architecture] = MODELS) -> tuple[Architecture, str]:
    """Split a row's name, such as `resnet+jtt`, into its architecture and the method that it names, or ""."""
    # A user's model may itself have a + in its name.
    if architecture := known.get(name) or built_in(name):
        return architecture, ""
    model, _, method = name.rpartition("+")
    if architecture := known.get(model) or built_in(model):
        return architecture, method
    raise unknown("model", name, [*known, "timm/NAME", "frozen:timm/NAME"])


def kind_of(architecture: Architecture, preset: Preset) -> str:
    """Name the entry of `preset.training` that a model takes: its own, or that of its kind."""
    if architectures.is_built_in(architecture) and architecture.name in preset.training:
        return architecture.name
    if architecture.timm and not architecture.frozen:
        return FINE_TUNED
    return input_of(architecture).trains_like


def training_for(architecture: Architecture, preset: Preset) -> Training:
    """Work out a model's hyperparameters. Its own go over the preset's, and its input's needs over both."""
    own = {name: getattr(architecture, name, None) for name in options_of(Training)}
    given = {name: value for name, value in own.items() if value is not None}
    training = replace(preset.training[kind_of(architecture, preset)], **given)

    model_input = input_of(architecture)
    image_size = model_input.image_size or training.image_size
    if architecture.timm and (only_size := timm_hub.only_size(architecture.timm)):
        image_size = only_size
    elif image_size == OWN_SIZE:
        image_size = timm_hub.card(architecture.timm).size if architecture.timm else timm_hub.LARGEST_SIZE
    augment = training.augment if model_input.augments else "none"
    standardise = training.standardise and architecture.has_frozen_linear_head
    return replace(training, image_size=image_size, augment=augment, standardise=standardise)


def _own_methods(grid: Grid, axes: Axes) -> dict[str, Method]:
    """Return the user's own methods by name, for `--methods` to pick from. Of namesakes, the first counts."""
    own: dict[str, Method] = {}
    for given in objects_among(grid.methods, axes.methods):
        method = as_method(given, {})
        if not is_built_in(method):
            own.setdefault(bare_name(method), method)
    return own


def _trained_row(model: Architecture, method: Method, named: set[str], grid: Grid, preset: Preset) -> Row:
    """Make the row of a model that a method trains. A search leaves the `named` settings as they are."""
    is_plain = is_built_in(method) and full_name(method) == PLAIN
    name = model.name if is_plain else f"{model.name}+{full_name(method)}"
    model_input = input_of(model)
    training = training_for(model, preset)

    space: dict[str, Any] = {}
    if preset.settings.search:
        fixed = named | method.changed_settings.keys()
        if not model_input.augments:
            fixed.add("augment")
        space = space_of(model, method, grid.space or {}, fixed)
        check_values(space, training, method)
    return Row(name, model, model_input, method, training, space)


def _add(rows: dict[str, Row], row: Row) -> None:
    """Add a row, unless the grid has named the same one before."""
    check_name("model", row.name)
    first = rows.setdefault(row.name, row)
    is_same = (
        first.architecture is row.architecture
        and type(first.method) is type(row.method)
        and first.space.keys() == row.space.keys()
    )
    if not is_same:
        raise InputError(f"two different rows are named {row.name}. Rename a model or a method.")
