"""Says why a trial cannot be exported, and which rows to try instead."""

from sassy_ray.analysis.recommendation import recommended
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.wording import listed
from sassy_ray.common.errors import InputError
from sassy_ray.exporting.choice import Choice
from sassy_ray.inputs.base import INPUTS
from sassy_ray.runs.manifest import ModelInfo


class NotExportable(Exception):
    """No file can stand for a model. The message is a clause that says why."""


def check_input(model: ModelInfo) -> None:
    """Refuse a row whose input is not a fixed function of an image. This runs none of its code."""
    if obstacle := _obstacle(model):
        raise NotExportable(obstacle)


def refusal(study: Study, choice: Choice, why: NotExportable) -> InputError:
    """Make the error for a trial that cannot be exported. It names the rows to try, and takes none."""
    row, complication, _, _ = choice.trial
    others = [
        other
        for other in study.finished_models(complication)
        if other != row and not _obstacle(study.manifest.models[other])
    ]
    if best := recommended(study, complication):
        ranks = {other: rank for rank, other in enumerate(best.val_scores)}
        others.sort(key=lambda other: ranks.get(other, len(ranks)))

    subject = f"{row}, the best row on validation," if choice.recommendation else row
    if others:
        advice = f"Pass --model with a row that reads plain images, the best first: {listed(others)}."
    else:
        advice = "The run has no other finished row that reads plain images."
    return InputError(f"{subject} cannot be exported: {why}. Nothing was written. {advice}")


def _obstacle(model: ModelInfo) -> str:
    for model_input in INPUTS.values():
        if model_input.title != model.perception:
            continue
        if not model_input.reads_images:
            return f"it perceives from {model_input.title.lower()}, and cannot read images"
        if model_input.is_random:
            return f"{model_input.title} starts from random noise, so no file would give the run's answers"
    return ""
