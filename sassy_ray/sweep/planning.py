"""From a request to a spec for each trial: fetch and check every input, and agree with the run so far.

Where no trial is missing, this builds no model, and so does without torch, which takes seconds to import.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

from sassy_ray.clevr.scenes.dataset import builtin, rules_of
from sassy_ray.clevr.scenes.rules import CLEVR_HANS3, Rules, published_rules
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import phase, warn
from sassy_ray.config.request import Request
from sassy_ray.data.dataset import Columns, Dataset
from sassy_ray.data.layout import SPLITS, local_path
from sassy_ray.data.preparation import prepare
from sassy_ray.data.summary import summarise
from sassy_ray.models import timm_hub
from sassy_ray.models import weights as weights_module
from sassy_ray.models.weights import IMAGENET_WEIGHTS, SLOT_WEIGHTS
from sassy_ray.runs.manifest import ComplicationInfo, Manifest, ModelInfo, PartInfo, same_code
from sassy_ray.runs.resume_checks import joined
from sassy_ray.runs.storage import Storage
from sassy_ray.study.architectures import RULE_LEARNER, Architecture
from sassy_ray.study.complications import BASE, Condition, as_condition
from sassy_ray.study.methods import full_name, title_of
from sassy_ray.study.settings import BUILT_IN_SCENES, Rendered, Settings
from sassy_ray.study.spaces import SEARCH_SEED, span
from sassy_ray.study.spec import TrialSpec
from sassy_ray.study.trial import Trial
from sassy_ray.training.memory import Memory, estimate
from sassy_ray.training.spec import spec_of
from sassy_ray.usercode.definitions import complication_code, method_code, model_code, reach
from sassy_ray.usercode.faults import users_code

RESNET_PARAMETERS = 11e6
SEARCH_SECONDS = 0.5  # for one class's rule
SCORING_SHARE = 0.3  # of the cost of training on an image
TRIAL_SECONDS, SAVING_SECONDS = 0.3, 1.0  # besides its epochs: for any trial, and more for a ResNet18


class Work(NamedTuple):
    epochs: int
    cost: float  # of one epoch, in about seconds of one core


class Plan(NamedTuple):
    manifest: Manifest  # of the whole run, earlier sweeps included
    specs: dict[Trial, TrialSpec]  # of the trials to train
    memory: dict[str, Memory]  # of a trial, for each of their models
    late_imports: dict[str, str]  # a hash of each of the user's modules that their functions import
    accepted: list[str]  # changes of code
    untuned: dict[
        Trial, TrialSpec
    ]  # for each of their trials that awaits a search, the row as that search takes it


def make_plan(request: Request, existing: Manifest | None, missing: Collection[Trial]) -> Plan:
    settings, (models, methods, conditions, _) = request.settings, request.axes
    # Before any of the user's code runs, as that may change the values it refers to.
    codes = {name: model_code(model) for name, model in models.items()}
    method_codes = {name: method_code(method) for name, method in methods.items()}
    complications = {name: _complication_info(condition) for name, condition in conditions.items()}
    for name in sorted((reached := reach(*models.values(), *conditions.values(), *methods.values())).unseen):
        warn(
            f"your code imports {name} inside a function. It cannot be found from here, "
            "so a change to it would go unseen."
        )

    # Weights come before the data, so that a mistake in them costs no long download.
    weights = {kind: kind.fetch(source) for kind, source in request.pretrained.items()}
    for model in models.values():
        if model.timm:
            timm_hub.fetch(model.timm)
    if any(condition.attacks for condition in conditions.values()):
        attacked = weights_module.ATTACKED
        if not attacked.is_cached and IMAGENET_WEIGHTS.fetch(attacked.name).digest != attacked.digest:
            raise InputError(
                f"{attacked.name} no longer holds the tensors that adversarial noise is made against."
            )
    dataset = _dataset(settings, models.values())
    if missing and (dataset.class_names or dataset.notes):
        summarise(dataset)

    infos, built, spaces = {}, dict[str, ModelInfo](), request.spaces
    for name, model in models.items():
        known = existing.models[name] if existing and not missing else None
        is_lost = known and known.backbone and not known.backbone.is_cached
        if not known or is_lost or not same_code(known.code, codes[name]):
            if model.name not in built:
                with phase(f"Building {model.name}"):
                    from sassy_ray.sweep.inspection import model_info

                    built[model.name] = model_info(
                        model, codes[name], settings.training_for(model), dataset.classes
                    )
            known = built[model.name]
        infos[name] = replace(known, title=model.title or model.name, code=codes[name])
        if name != model.name:
            title, method = f"{infos[name].title} + {title_of(methods[name])}", full_name(methods[name])
            infos[name] = replace(
                infos[name],
                title=title,
                architecture=model.name,
                method=method,
                method_code=method_codes[name],
            )
        earlier = [each.space for each in existing.tunings if each.model == name] if existing else []
        infos[name] = replace(infos[name], is_searched=bool(earlier or name in spaces))
        if earlier and earlier[0] != {
            each: span(each, given) for each, given in spaces.get(name, {}).items()
        }:
            warn(f"{name} was tuned in another space than this command's, and keeps what was chosen.")
        if known.uses_imagenet_weights and IMAGENET_WEIGHTS not in weights:
            weights[IMAGENET_WEIGHTS] = IMAGENET_WEIGHTS.fetch(settings.imagenet_weights)

    has_use = any(row != model.name or model.goes_by_rules for row, model in models.items())
    rules = settings.rules or (_known_rules(settings, dataset) if has_use else None)
    recorded: dict[str, Any] = {k.setting: weights.get(k) for k in (SLOT_WEIGHTS, IMAGENET_WEIGHTS, *weights)}
    manifest = Manifest(
        preset=settings.preset,
        data=dataset,
        precision=settings.precision,
        training=settings.shared_training(models.values()),
        selection=settings.selection,
        search=settings.search,
        search_each=settings.search_each,
        models=infos,
        complications=complications,
        trials=request.axes.trials,
        rules=rules.tables
        if rules and (settings.rules or rules != CLEVR_HANS3 or not dataset.follows(rules))
        else [],
        **recorded,
    )
    if rules and len(rules.classes) != dataset.classes:
        raise InputError(
            f"--rules has {len(rules.classes)} classes, and {dataset.name} has {dataset.classes}."
        )
    # Tuned rows train at settings of their own, so none can start from another's weights.
    followed = {m.name for name, m in models.items() if methods[name].begins_plainly and not settings.search}

    def spec(trial: Trial) -> TrialSpec:
        found = spec_of(
            manifest,
            trial,
            models[trial.model],
            conditions.get(trial.complication, as_condition(BASE)),
            methods[trial.model],
        )
        told = None if found.architecture is RULE_LEARNER else rules
        # A graph would skip whatever a user's code does in Python.
        is_ours = not (codes[trial.model] or method_codes[trial.model])
        replays = request.options.cuda_graphs and is_ours and found.architecture.input.replays
        return replace(found, rules=told, hands_on=trial.model in followed, replays=replays)

    manifest, accepted = _with_methods(manifest, request, spec), list[str]()
    if existing:
        manifest, accepted = joined(
            Storage(request.out), existing, manifest, request.options.accept_changed_code
        )
    specs = {trial: spec(trial) for trial in missing}
    searched = dict[Trial, TrialSpec]()
    for trial in (each for each in missing if each.model in spaces and not manifest.tuning_of(each)):
        under = trial.complication if settings.search_each else manifest.base or BASE
        searched[trial] = replace(spec(Trial(trial.model, under, SEARCH_SEED)), splits=SPLITS[:2])
    for one in {each.trial: each for each in searched.values()}.values():
        if reason := one.method.refusal(one):
            raise InputError(
                f"{one.trial.model} cannot be tuned under the base condition: {reason}. Pass --search-each."
            )
    last = {trial.model: one for trial, one in specs.items()}
    measured = {
        name: estimate(one) for name, one in {each.architecture.name: each for each in last.values()}.items()
    }
    memory = {name: measured[one.architecture.name] for name, one in last.items()}
    return Plan(manifest, specs, memory, reached.late, accepted, searched)


def workload(plan: Plan) -> dict[Trial, Work]:
    """A rough cost for each trial, in the order to run them. It starts the estimate of the time left.

    One trial of each model goes first, the quickest leading, to give an early result and time every model.
    Then come the heavy ones, so that no long trial is left to run alone at the end.
    """
    images: dict[tuple[str, int], float] = {}
    work, scored = {}, sum(plan.manifest.data.counts[split] for split in ("val", "test"))
    for trial, spec in plan.specs.items():
        if spec.trial[1:] not in images:
            with users_code(f"the complication {spec.trial.complication}"):
                images[spec.trial[1:]] = len(spec.chosen("train")) + SCORING_SHARE * scored
        size = plan.manifest.models[trial.model].trainable_parameters / RESNET_PARAMETERS
        epochs, besides = sum(spec.method.stages(spec.training)), TRIAL_SECONDS + SAVING_SECONDS * size
        cost = spec.architecture.input.seconds(spec, size) * images[spec.trial[1:]]
        cost += SEARCH_SECONDS * spec.dataset.classes * (spec.architecture is RULE_LEARNER)
        work[trial] = Work(epochs, cost + besides / epochs)
    heavy_first = sorted(work, key=lambda trial: -work[trial].epochs * work[trial].cost)
    pilots = {trial.model: trial for trial in reversed(heavy_first)}
    return {trial: work[trial] for trial in [*pilots.values(), *heavy_first]}


def _with_methods(run: Manifest, request: Request, spec: Callable[[Trial], TrialSpec]) -> Manifest:
    """Refuse a method that cannot work, and note what each of the others is told."""
    models, methods, conditions, seeds = request.axes
    infos = dict(run.models)
    for name in (name for name, model in models.items() if name != model.name or model.goes_by_rules):
        told = []
        for complication in conditions:
            with users_code(f"checking {name} under {complication}"):
                reason = methods[name].refusal(one := spec(Trial(name, complication, seeds[0])))
                told.append(methods[name].told(one))
            if reason:
                raise InputError(
                    f"{name} cannot work under {complication}: {reason}. Leave one of the two out."
                )
        infos[name] = replace(infos[name], told=max(told))
    return replace(run, models=infos)


def _known_rules(settings: Settings, dataset: Dataset) -> Rules | None:
    """Those that the data was rendered from, or CLEVR-Hans's if its scenes keep them."""
    if dataset.rendered and isinstance(settings.data, str) and (rules := rules_of(local_path(settings.data))):
        return rules if len(rules.classes) == dataset.classes else None
    return rules if dataset.follows(rules := published_rules(dataset.classes)) else None


def _dataset(settings: Settings, models: Collection[Architecture]) -> Dataset:
    data, sizes = settings.data, settings.image_sizes(models)
    if data == "":
        raise InputError(f"the preset {settings.preset} is for your own images. Give their path with --data.")
    if not isinstance(data, str) and settings.columns not in (Columns(), getattr(data, "columns", None)):
        raise InputError("--label and --group name columns of a table. Give its path with --data.")
    if isinstance(data, Rendered):
        dataset = replace(prepare(builtin(*data), sizes), name=BUILT_IN_SCENES)
    elif isinstance(data, Dataset):
        if (dataset := data).absent(sorted(sizes)):
            raise InputError(f"the run's data, {data.name}, is not in the cache. Give its path with --data.")
    else:
        dataset = prepare(data, sizes, settings.columns)
    for model in models:
        model.input.check(dataset, model.name)
    return dataset


def _complication_info(condition: Condition) -> ComplicationInfo:
    parts = [PartInfo(c.name, strength, c.meaning, complication_code(c)) for c, strength in condition.parts]
    return ComplicationInfo(condition.title, parts)
