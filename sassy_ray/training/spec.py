"""A trial's spec, from its run's manifest and the code that the manifest only names."""

from typing import TYPE_CHECKING

from sassy_ray.common.cache import digest
from sassy_ray.models.weights import BACKBONE, IMAGENET_WEIGHTS, Pretrained, Weights
from sassy_ray.runs.manifest import Manifest
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.complications import Condition
from sassy_ray.study.spaces import applied
from sassy_ray.study.spec import TrialSpec
from sassy_ray.study.trial import Trial

if TYPE_CHECKING:
    from sassy_ray.methods.base import Method


def spec_of(
    run: Manifest, trial: Trial, model: Architecture, condition: Condition, method: "Method"
) -> TrialSpec:
    info, recorded = run.models[trial.model], run.complications.get(trial.complication)
    kinds = filter(None, [model.input.pretrained, IMAGENET_WEIGHTS if info.uses_imagenet_weights else None])
    weights: dict[Pretrained | str, Weights] = {kind: getattr(run, kind.setting) for kind in kinds}
    # A user's code may read files that its fingerprint cannot see, so what it edits serves one run only.
    codes = [part.code for part in recorded.parts if part.code] if recorded else []
    seed = None if all(part.complication.ignores_seed for part in condition.parts) else trial.seed
    # Of a random perception, for each training image. The same whichever models are in the grid.
    draws = max(run.training[name].epochs for name in ("reasoning_resnet18", "concept_learner"))
    training, tuning = info.training, run.tuning_of(trial)
    training, method = applied(tuning.settings, training, method) if tuning else (training, method)
    return TrialSpec(
        trial,
        model,
        method,
        condition,
        training,
        run.precision,
        run.data,
        weights=weights | ({BACKBONE: info.backbone} if info.backbone else {}),
        edits=digest(condition.identity, [run.id, *codes] if codes else None, seed),
        draws=max(draws, model.epochs or 0),
        selections=run.selections,
        features=tuple(info.features),
        backbone_key=digest(model.timm or info.code, info.backbone and info.backbone.digest),
        backbone_cost=info.parameters * info.training.image_size**2 / 1e12 + 0.01,
    )
