"""Chooses the trial to export, and refuses one that no file can stand for."""

from typing import NamedTuple

from sassy_ray.analysis.recommendation import Recommendation, recommended
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.wording import listed
from sassy_ray.common.errors import InputError
from sassy_ray.diagnosis.trial_choice import choose_trial
from sassy_ray.exporting.errors import NotExportable
from sassy_ray.inputs.base import INPUTS
from sassy_ray.runs.manifest import ModelInfo
from sassy_ray.study.trial import Trial, fold_numbers


class Choice(NamedTuple):
    """A trial to export."""

    trial: Trial
    recommendation: Recommendation | None  # None if the user named the row

    def details(self, study: Study) -> str:
        """Say which of its row's trials it is, as in `seed 0, trained with no complication`."""
        _, complication, seed, fold = self.trial
        of_fold = f", fold {fold} of {study.folds}" if fold else ""
        condition = "with no complication" if complication == study.base else f"under {complication}"
        return f"seed {seed}{of_fold}, trained {condition}"

    @property
    def reason(self) -> str:
        """Say in a sentence why it was this row."""
        if self.recommendation is None:
            return "Its row was asked for by name."
        scores = self.recommendation.val_scores
        if len(scores) == 1:
            return "There was no other row to choose from."
        return (
            f"Of {len(scores)} rows, its own has the highest {self.recommendation.metric.title} on "
            f"validation, {scores[self.trial.model]:.2f}. Test had no part in that choice."
        )


def choose(
    study: Study, row: str | None, complication: str | None, seed: int | None, fold: int | None
) -> Choice:
    """Return the first finished trial that fits. With no row, it is of the one that the report recommends."""
    recommendation = None
    if row is None:
        if complication is not None:
            complication = study.manifest.complication(complication)
        recommendation = recommended(study, complication)
        if recommendation is None:
            raise InputError("the run has no finished trial to export. `sassy status` lists its trials.")
        row, complication = recommendation.cell

    finished = [trial._replace(fold=each) for trial in study.results for each in fold_numbers(study.folds)]
    trial = choose_trial(study.manifest, finished, row, complication, seed, fold)
    return Choice(trial, recommendation)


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
        advice = "The run has no other finished row that can be."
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
