"""Describes a request as a manifest, which can then be compared with a run's and joined to it."""

from dataclasses import dataclass, replace

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import phase, warn
from sassy_ray.config.presets import PRESETS
from sassy_ray.config.request import Request
from sassy_ray.config.rows import Row
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.recipes import recipe_of
from sassy_ray.methods.base import full_name, title_of
from sassy_ray.models.weights import PRETRAINED, Weights
from sassy_ray.runs.launches import launch, warn_of_changes
from sassy_ray.runs.manifest import ComplicationInfo, Manifest, ModelInfo, PartInfo
from sassy_ray.study.complications import Condition
from sassy_ray.study.judging import judging_of
from sassy_ray.study.spaces import span
from sassy_ray.usercode.definitions import complication_code, method_code, model_code, reach


@dataclass(frozen=True)
class RequestFingerprints:
    """Fingerprints of all the user's code in a request. That of built-in code is None."""

    models: dict[str, str | None]  # by row
    methods: dict[str, str | None]  # by row
    complications: dict[str, ComplicationInfo]  # whose parts hold their fingerprints
    late_imports: dict[str, str]  # a hash of each module that the user's functions import as they run


def fingerprints_of(request: Request) -> RequestFingerprints:
    """Fingerprint the user's code, and warn of any that cannot be seen from here."""
    rows = request.rows.values()
    models = {row.name: model_code(row.architecture) for row in rows}
    methods = {row.name: method_code(row.method) for row in rows}
    complications = {name: _complication_info(each) for name, each in request.conditions.items()}

    reached = reach(
        *(row.architecture for row in rows),
        *request.conditions.values(),
        *(row.method for row in rows if row.method),
    )
    for module in sorted(reached.unfollowed_imports):
        warn(
            f"your code imports {module} inside a function. It cannot be found from here, "
            "so a change to it would go unseen."
        )
    return RequestFingerprints(models, methods, complications, reached.late_imports)


def _complication_info(condition: Condition) -> ComplicationInfo:
    parts = [
        PartInfo(
            name=complication.name,
            strength=strength,
            meaning=complication.meaning,
            code=complication_code(complication),
            algorithm_version=complication.algorithm_version,
        )
        for complication, strength in condition.parts
    ]
    return ComplicationInfo(condition.title, parts)


def manifest_of(
    request: Request,
    fingerprints: RequestFingerprints,
    dataset: Dataset,
    weights: dict[str, Weights],
    earlier: Manifest | None,
    will_train: bool,
) -> Manifest:
    """Return the manifest that a new run of this request would have.

    `earlier` is that of the run so far. If nothing will be trained, it spares building the models.
    """
    preset = request.preset
    if preset.rules and len(preset.rules) != dataset.classes:
        raise InputError(
            f"--rules has {len(preset.rules)} classes, and {dataset.name} has {dataset.classes}."
        )

    stored = earlier.models if earlier and not will_train else {}
    networks = _network_infos(request, fingerprints, dataset.classes, stored)
    models = {}
    for row in request.rows.values():
        info = _row_info(row, networks[row.name], fingerprints)
        models[row.name] = replace(
            info, is_searched=_is_searched(row, earlier), combined_draws=_combined_draws(row, earlier)
        )

    if earlier:
        judging = earlier.judging
    else:
        judging = judging_of(request.settings, dataset, PRESETS[preset.name].settings.select)

    return Manifest(
        preset=preset.name,
        settings=request.settings,
        data=dataset,
        recipe=_recipe(request, dataset, earlier),
        weights=_with_weights_of_models(request, weights, models),
        rules=preset.rules,
        training=request.recorded_training,
        default_models=preset.models,
        default_complications=preset.complications,
        models=models,
        complications=fingerprints.complications,
        trials=request.trials,
        judging=judging,
    )


def _recipe(request: Request, dataset: Dataset, earlier: Manifest | None) -> str:
    """Return what the data was generated from. For the run's very own data, no file is read again."""
    if earlier and earlier.data.digest == dataset.digest:
        return earlier.recipe
    return recipe_of(dataset, request.preset.data)


def _network_infos(
    request: Request, fingerprints: RequestFingerprints, classes: int, stored: dict[str, ModelInfo]
) -> dict[str, ModelInfo]:
    """Describe each row's network: from `stored` where that still holds, and else by building it once."""
    infos = {}
    built: dict[str, ModelInfo] = {}  # by architecture
    for row in request.rows.values():
        code = fingerprints.models[row.name]
        if row.name in stored and _still_holds(stored[row.name], code):
            infos[row.name] = stored[row.name]
            continue
        name = row.architecture.name
        if name not in built:
            with phase(f"Building {name}"):
                from sassy_ray.training.inspection import model_info

                built[name] = model_info(row, code, classes)
        infos[row.name] = built[name]
    return infos


def _still_holds(stored: ModelInfo, code: str | None) -> bool:
    """Tell whether a model's code is unchanged, and any backbone of it is still in the cache."""
    has_lost_backbone = stored.backbone is not None and not stored.backbone.is_cached
    return stored.code == code and not has_lost_backbone


def _row_info(row: Row, network: ModelInfo, fingerprints: RequestFingerprints) -> ModelInfo:
    """Add the row's title, and its method or fitter, to the description of its network."""
    architecture = row.architecture
    info = replace(network, title=architecture.title or architecture.name)
    if fitter := architecture.fitter:
        return replace(info, fitter=fitter.name, algorithm_version=fitter.algorithm_version)

    assert row.method is not None
    info = replace(info, algorithm_version=row.method.algorithm_version)
    if row.name == architecture.name:  # it trains plainly
        return replace(info, architecture="", method="", method_code=None)
    return replace(
        info,
        title=f"{info.title} + {title_of(row.method)}",
        architecture=architecture.name,
        method=full_name(row.method),
        method_code=fingerprints.methods[row.name],
    )


def _combined_draws(row: Row, earlier: Manifest | None) -> int:
    """Return how many draws a row's reasoner combines. A run keeps the number that it started with."""
    if earlier and row.architecture.fitter:
        for info in earlier.models.values():
            if info.fitter:
                return info.combined_draws
    return row.architecture.combined_draws


def _is_searched(row: Row, earlier: Manifest | None) -> bool:
    """Tell whether a row is tuned, by this sweep or an earlier one. Warn if their spaces differ."""
    searches = earlier.searches if earlier else []
    earlier_spaces = [search.space for search in searches if search.model == row.name]
    if not earlier_spaces:
        return bool(row.space)
    if earlier_spaces[0] != {name: span(name, domain) for name, domain in row.space.items()}:
        warn(f"{row.name} was tuned in another space than this command's, and keeps what was chosen.")
    return True


def _with_weights_of_models(
    request: Request, weights: dict[str, Weights], models: dict[str, ModelInfo]
) -> dict[str, Weights]:
    """Add the weights that a model turned out to need only once it was built."""
    weights = dict(weights)
    for info in models.values():
        for option in info.pretrained:
            if option not in weights:
                weights[option] = PRETRAINED[option].fetch(request.preset.weights[option])
    return weights


def with_launch(manifest: Manifest, cluster: dict[str, int], accepted_changes: list[str]) -> Manifest:
    """Add this sweep to a run's launches, and warn if its software is not that of the one before."""
    this = launch(cluster, accepted_changes)
    if manifest.launches:
        warn_of_changes(manifest.launches[-1], this)
    return replace(manifest, launches=[*manifest.launches, this])
