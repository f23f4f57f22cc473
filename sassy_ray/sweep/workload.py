"""A rough cost for each trial. It orders them, heavy first, and starts the estimate of the time left."""

from typing import NamedTuple

from sassy_ray.study.trial import Trial
from sassy_ray.sweep.planning import Plan
from sassy_ray.usercode.faults import users_code

RESNET_PARAMETERS = 11e6
SCORING_SHARE = 0.3  # of the cost of training on an image


class Work(NamedTuple):
    epochs: int
    cost: float  # of one epoch, in about seconds of one core


def workload(plan: Plan) -> dict[Trial, Work]:
    images: dict[tuple[str, int], float] = {}
    work, scored = {}, sum(plan.manifest.data.counts[split] for split in ("val", "test"))
    for trial, spec in plan.specs.items():
        if trial[1:] not in images:
            with users_code(f"the complication {trial.complication}"):
                images[trial[1:]] = len(spec.chosen("train")) + SCORING_SHARE * scored
        size = plan.manifest.models[trial.model].trainable_parameters / RESNET_PARAMETERS
        cost = spec.architecture.input.seconds(spec, size) * images[trial[1:]]
        work[trial] = Work(sum(spec.method.stages(spec.training)), cost)
    return dict(sorted(work.items(), key=lambda item: -item[1].epochs * item[1].cost))
