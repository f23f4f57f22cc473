"""A rough cost for each trial. It orders them, heavy first, and starts the estimate of the time left."""

from typing import NamedTuple

from sassy_ray.runs.trial import Trial
from sassy_ray.training.plan import Plan
from sassy_ray.usercode.faults import users_code

RESNET_PARAMETERS = 11e6
SCORING_SHARE = 0.3  # of the cost of training on an image


class Work(NamedTuple):
    epochs: int
    cost: float  # of one epoch, in about seconds of one core


def workload(plan: Plan, trials: list[Trial]) -> dict[Trial, Work]:
    images: dict[tuple[str, int], int] = {}
    scored = plan.dataset.counts["val"] + plan.dataset.counts["test"]
    work = {}
    for trial in trials:
        if trial[1:] not in images:
            with users_code(f"the complication {trial.complication}"):
                images[trial[1:]] = len(plan.chosen(trial))
        info = plan.manifest.models[trial.model]
        size = info.trainable_parameters / RESNET_PARAMETERS
        if plan.models[trial.model].sees_pixels:
            per_image = 0.07 * max(size, 0.1) * (info.training.image_size / 128) ** 2
        else:
            per_image = 0.0002 + 0.0006 * size
        work[trial] = Work(info.training.epochs, per_image * (images[trial[1:]] + SCORING_SHARE * scored))
    return dict(sorted(work.items(), key=lambda item: -item[1].epochs * item[1].cost))
