"""Chooses the trial to export, and says why it was that one."""

from typing import NamedTuple

from sassy_ray.analysis.recommendation import Recommendation, recommended
from sassy_ray.analysis.study import Study
from sassy_ray.common.errors import InputError
from sassy_ray.diagnosis.trial_choice import choose_trial
from sassy_ray.study.trial import Trial, fold_numbers


class Choice(NamedTuple):
    """A trial to export."""

    trial: Trial
    recommendation: Recommendation | None  # None if the user named the row

    def details(self, study: Study) -> str:
        """Say which of its row's trials it is, as in `seed 0, trained with no complication`."""
        _, complication, seed, fold = self.trial
        of_fold = f", fold {fold} of {study.folds}" if fold else ""
        condition = "with no complication" if complication == study.base else study.where(complication)
        return f"seed {seed}{of_fold}, trained {condition}"

    @property
    def reason(self) -> str:
        """Say in a sentence why it was this row."""
        if self.recommendation is None:
            return "It was asked for by name."
        rows = len(self.recommendation.val_scores)
        if rows == 1:
            return "There was no other model to choose from."
        where = "validation, whose images other folds test" if self.trial.fold else "validation"
        return f"Of {rows} models, it has the highest mean {self.recommendation.metric.title} on {where}."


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
