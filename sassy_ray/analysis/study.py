"""A study: the finished trials of one run, or of several like runs, under one selection rule."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import numpy as np

from sassy_ray.analysis.estimates import Estimate
from sassy_ray.analysis.names import distinct_titles, short_names
from sassy_ray.analysis.outside_sets import OutsideSet
from sassy_ray.analysis.published import PUBLISHED, PublishedStudy
from sassy_ray.analysis.statistics import auroc_at_chance, balanced_at_chance
from sassy_ray.analysis.trial_results import TrialResult
from sassy_ray.data.stored_splits import StoredSplits
from sassy_ray.inputs.base import INPUTS
from sassy_ray.metrics import ACCURACY, AUROC, Metric
from sassy_ray.runs.diagnoses import StoredDiagnosis
from sassy_ray.runs.manifest import Manifest
from sassy_ray.study.complications import BASE
from sassy_ray.study.fitter import TOLD_RULES
from sassy_ray.study.trial import Trial

Cell = tuple[str, str]  # a model and a complication. Its trials differ only in their seeds.
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Study:
    """All that a report is made from."""

    runs: list[str]  # as the user named them
    manifest: Manifest
    selection: str
    results: dict[Trial, TrialResult]  # of the finished trials
    metric: Metric = ACCURACY  # that models are ranked and tested by
    metric_reason: str = ""  # as a clause that follows "because"
    repeats: int = 0  # trials left out because an earlier run has them too
    examples: Sequence[dict[str, Any]] = ()  # the rows of examples.parquet
    can_continue: bool = True  # by its name alone, unlike a copy of the Parquet files or a URI with options
    diagnoses: Sequence[StoredDiagnosis] = ()  # of the first run's finished trials
    later_diagnoses: Sequence[StoredDiagnosis] = ()  # of the trials that the other runs add
    splits: StoredSplits | None = None  # of the first run, if it has stored them
    outside_sets: Sequence[OutsideSet] = ()  # that `sassy evaluate` has scored its trials on
    # Those made so far, by their metric and their trials' answers, so that copies of the study can share it.
    estimates: dict[tuple, Estimate | None] = field(default_factory=dict, compare=False, repr=False)
    # What functions marked `once_per_study` have returned. A copy of the study starts with none.
    remembered: dict[Hashable, Any] = field(default_factory=dict, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not self.metric.higher_is_better:
            raise ValueError(f"a study ranks the highest score first, so it cannot use {self.metric.name}")

    @property
    def pooled_diagnoses(self) -> list[StoredDiagnosis]:
        """The diagnoses from all of its runs."""
        return [*self.diagnoses, *self.later_diagnoses]

    @property
    def score_column(self) -> str:
        """The column of the test score that models are ranked by."""
        return self.metric.column("test")

    @property
    def score_title(self) -> str:
        """That score's name, in the middle of a sentence."""
        return "test accuracy" if self.metric == ACCURACY else self.metric.title

    @property
    def test_class_sizes(self) -> np.ndarray:
        """The test images of each class, which all trials share. Empty until one has finished."""
        for result in self.results.values():
            return result.classes.images
        return np.zeros(0, int)

    @property
    def guessing(self) -> float | None:
        """What the best guess that ignores the images would score. None if that is not known."""
        sizes = self.test_class_sizes
        if self.metric.guessing is None or not sizes.any():
            return None
        return float(self.metric.guessing(sizes[sizes > 0]))

    def is_defined(self, metric: Metric) -> bool:
        """Tell whether every finished trial's answers on test give a score by this metric."""
        return all(metric.column("test") in result.test_scores for result in self.results.values())

    @property
    def folds(self) -> int:
        """The number of folds, or 0 without --folds."""
        return self.manifest.settings.folds or 0

    @property
    def trial_noun(self) -> str:
        """What to call one of its results, which with folds is made of a trial on each."""
        return "cross-validation" if self.folds else "trial"

    @property
    def base(self) -> str:
        """The name of the condition that leaves the data as it is. Empty if the study lacks it."""
        return self.manifest.base

    @cached_property
    def has_groups(self) -> bool:
        """Whether its images have groups, from a table's columns or from a complication."""
        return bool(self.manifest.data.group_values or self.planting_groups)

    @cached_property
    def planting_groups(self) -> set[str]:
        """The complications whose finished trials have other groups than the data's own."""
        data = self.manifest.data
        usual_groups = set(data.group_names(data.attributes))
        return {
            trial.complication
            for trial, result in self.results.items()
            if result.groups.keys() - usual_groups
        }

    @cached_property
    def knows_confounders(self) -> bool:
        """Whether every finished trial knows of test images that keep or break a confounder."""
        return bool(self.results) and all(result.knows_confounders for result in self.results.values())

    @property
    def group_word(self) -> str:
        """What to call a group, which is a class unless something splits the classes."""
        return "group" if self.has_groups or self.knows_confounders else "class"

    @property
    def group_word_plural(self) -> str:
        return "groups" if self.group_word == "group" else "classes"

    @cached_property
    def has_own_code(self) -> bool:
        """Whether a model, method or complication of the user's is planned."""
        codes = []
        for name in self.models:
            model = self.manifest.models[name]
            codes += [model.code, model.method_code]
        for name in self.complications:
            codes += [part.code for part in self.manifest.complications[name].parts]
        return any(codes)

    @cached_property
    def published(self) -> PublishedStudy | None:
        """The published study that this repeats: its whole grid, or a part with no code of the user's."""
        for published in self._published_on_its_data:
            shared_cells = self.planned.keys() & published.scores.keys()
            needed = len(published.scores) if self.has_own_code else 1
            if len(shared_cells) >= needed:
                return published
        return None

    @property
    def is_users_data(self) -> bool:
        """Whether its data is neither rendered here nor a published study's."""
        return not self.manifest.data.rendered and not self._published_on_its_data

    @cached_property
    def _published_on_its_data(self) -> list[PublishedStudy]:
        return [published for published in PUBLISHED.values() if published.is_its_data(self.manifest.data)]

    @cached_property
    def models(self) -> dict[str, str]:
        """The rows' short names, by their full names, in the order planned."""
        return short_names({trial.model: self.manifest.models[trial.model] for trial in self.manifest.trials})

    def given(self, model: str) -> str:
        """Say what a row was given besides its training images and their labels. Empty if nothing."""
        info = self.manifest.models[model]
        gifts = [each.told for each in INPUTS.values() if each.title == info.perception]
        gifts.append("the rules" if info.told.startswith(TOLD_RULES) else info.told)
        return " and ".join(gift for gift in gifts if gift)

    @cached_property
    def tiers(self) -> dict[str, list[str]]:
        """The rows by what they were given, with those given nothing first. Each is ranked on its own."""
        tiers = defaultdict(list)
        for model in sorted(self.models, key=lambda model: bool(self.given(model))):
            tiers[self.given(model)].append(model)
        return dict(tiers)

    @cached_property
    def complications(self) -> dict[str, str]:
        """The complications' titles by name, in the order planned."""
        known = self.manifest.complications
        titles = {trial.complication: known[trial.complication].title for trial in self.manifest.trials}
        if BASE in titles and not self._published_on_its_data and not self.knows_confounders:
            titles[BASE] = "No complication"  # its usual title speaks of a confounder
        return distinct_titles(titles)

    @cached_property
    def planned(self) -> dict[Cell, list[int]]:
        """The seeds of each cell in the plan. Cells may differ in their seeds, and some may be absent."""
        seeds = defaultdict(list)
        for trial in sorted(self.manifest.trials):
            seeds[trial.model, trial.complication].append(trial.seed)
        return dict(seeds)

    @property
    def seeds(self) -> list[int]:
        """Every seed that is planned in some cell."""
        return sorted({trial.seed for trial in self.manifest.trials})

    @property
    def missing(self) -> list[Trial]:
        """The planned trials that have not finished."""
        return [trial for trial in self.manifest.trials if trial not in self.results]

    def models_under(self, complication: str) -> list[str]:
        """Return the models that are planned under a complication."""
        return [model for model in self.models if (model, complication) in self.planned]

    def finished_models(self, complication: str) -> list[str]:
        """Return the models that have finished a trial under a complication."""
        return [model for model in self.models if self.finished((model, complication))]

    def finished_cells(self) -> list[Cell]:
        """Return the cells that have a finished trial, complication by complication."""
        return [(model, name) for name in self.complications for model in self.finished_models(name)]

    def finished(self, cell: Cell) -> dict[int, TrialResult]:
        """Return the results of a cell's finished trials, by seed."""
        return self._results_by_cell.get(cell, {})

    @cached_property
    def _results_by_cell(self) -> dict[Cell, dict[int, TrialResult]]:
        cells: dict[Cell, dict[int, TrialResult]] = defaultdict(dict)
        for trial in sorted(self.results):
            cells[trial.model, trial.complication][trial.seed] = self.results[trial]
        return cells

    def scores(self, cell: Cell, column: str = "") -> np.ndarray:
        """Return a score for each of a cell's finished seeds: by default, the one that the study ranks by.

        There are none if a seed lacks that score, since a mean over the others would pass for the cell's.
        """
        column = column or self.score_column
        results = self.finished(cell).values()
        if not all(result.has_score(column) for result in results):
            return np.zeros(0)
        return np.array([result.score(column) for result in results])

    def where(self, complication: str) -> str:
        """Name the condition that a sentence is about. Empty for a base condition that is the only one."""
        if complication != self.base:
            return f"under {self.complications[complication]}"
        if len(self.complications) == 1:
            return ""
        return "with no complication" if self.manifest.data.class_names else "in the base condition"

    def is_at_chance(self, result: TrialResult) -> bool:
        """Tell whether a trial does no better than chance, in a way that suits the study's metric.

        A model that calls every image the commonest class may still order them well, which is all that AUROC
        asks. And where classes weigh the same, one that learns only the rare ones has learned.
        """
        if self.metric == AUROC:
            return auroc_at_chance(result.score(self.score_column), result.classes.images)
        if self.metric.weighs_classes_equally:
            return result.is_at_chance and balanced_at_chance(result.classes)
        return result.is_at_chance

    def has_failed(self, cell: Cell) -> bool:
        """Tell whether half or more of a cell's finished seeds do no better than chance."""
        at_chance = [self.is_at_chance(result) for result in self.finished(cell).values()]
        return any(at_chance) and 2 * sum(at_chance) >= len(at_chance)

    def flag(self, cell: Cell) -> str:
        """Say what is wrong with a cell in which some trial did not learn. Empty for any other cell."""
        results = self.finished(cell).values()
        failed = [result for result in results if self.is_at_chance(result)]
        if not failed:
            return ""
        flag = "collapsed" if all(result.is_collapsed for result in failed) else "no better than chance"
        if len(failed) < len(results):
            flag += f" in {len(failed)} of {len(results)} seeds"
        return flag


def once_per_study(function: Function) -> Function:
    """Make a function of a study, and of hashable arguments after it, work each answer out only once."""

    @wraps(function)
    def remembering(study: Study, *arguments: Hashable) -> Any:
        key = (function, *arguments)
        if key not in study.remembered:
            study.remembered[key] = function(study, *arguments)
        return study.remembered[key]

    return cast(Function, remembering)
