"""Chooses the row to use, by validation alone. The report recommends it, and `sassy export` takes it."""

from typing import NamedTuple

import numpy as np

from sassy_ray.analysis.pooling import Location, studies_of
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.inputs.base import INPUTS
from sassy_ray.metrics import ACCURACY, BALANCED_ACCURACY, Metric
from sassy_ray.study.fitter import TOLD_RULES
from sassy_ray.study.selection import BALANCED_LOSS
from sassy_ray.study.trial import Trial, fold_numbers

TIE_DECIMALS = 9  # scores are ratios of image counts, so closer ones differ only by rounding


class Recommendation(NamedTuple):
    """The row that scores highest on validation."""

    trial: Trial  # its first finished seed, and that seed's first fold
    metric: Metric  # that it was chosen by: the study's, unless validation gives no score by that
    val_scores: dict[str, float]  # of each row that it was chosen from, the highest first

    @property
    def model(self) -> str:
        return self.trial.model

    @property
    def cell(self) -> Cell:
        return self.trial.model, self.trial.complication


def recommended_in(run: Location) -> Recommendation | None:
    """Return the row that a run's own report recommends. None if no seed has finished."""
    (study,) = studies_of([run])
    return recommended(study)


def recommended(study: Study, complication: str | None = None) -> Recommendation | None:
    """Return the row with the highest mean validation score over its finished seeds, and their folds.

    The rows are compared under `complication`. By default that is none, or else the first that has a finished
    trial. A tie goes to the lower validation loss, and then to the row that was planned first. None if no
    seed has finished there.
    """
    if complication is None:
        complication = max(
            study.complications,
            key=lambda name: (bool(study.finished_models(name)), name == study.base),
            default="",
        )
    finished = study.finished_models(complication)
    if not finished:
        return None
    models = [model for model in finished if not _is_given_the_truth(study, model)] or finished

    def means(column: str) -> dict[str, float]:
        """Return each row's mean, or nothing if one of them lacks this score."""
        scores = {model: study.scores((model, complication), column) for model in models}
        if not all(len(values) for values in scores.values()):
            return {}
        return {model: float(np.mean(values)) for model, values in scores.items()}

    metric = next(each for each in (study.metric, BALANCED_ACCURACY, ACCURACY) if means(each.column("val")))
    scores = means(metric.column("val"))
    losses = means(BALANCED_LOSS) or means("val_loss")
    models.sort(key=lambda model: (-round(scores[model], TIE_DECIMALS), losses.get(model, 0)))

    cell = (models[0], complication)
    first = next(trial for trial in study.manifest.trials if trial[:2] == cell and trial in study.results)
    trial = first._replace(fold=fold_numbers(study.folds)[0])
    return Recommendation(trial, metric, {model: scores[model] for model in models})


def _is_given_the_truth(study: Study, model: str) -> bool:
    """Tell whether a row is a ceiling to measure against: one that is handed true scenes or the rules.

    A row that is given groups is not. Those come with the user's data, and no new image needs one.
    """
    info = study.manifest.models[model]
    reads_the_truth = any(each.told for each in INPUTS.values() if each.title == info.perception)
    return reads_the_truth or info.told.startswith(TOLD_RULES)
