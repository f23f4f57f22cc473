"""A study: the finished trials of one run, or of several like runs, under one selection rule."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike

import numpy as np
import pandas as pd

from sassy_ray.analysis.outcomes import WORST, Outcome, read_outcomes
from sassy_ray.clevr import paper
from sassy_ray.runs.diagnoses import RULES, Insight, read_insights
from sassy_ray.runs.manifest import FILE, Manifest
from sassy_ray.runs.opening import require_manifest
from sassy_ray.runs.results import read_table
from sassy_ray.runs.storage import Storage
from sassy_ray.study.complications import BASE
from sassy_ray.study.settings import BUILT_IN_SCENES
from sassy_ray.study.trial import Trial

Cell = tuple[str, str]  # model, complication


@dataclass(frozen=True)
class Study:
    runs: list[str]  # as the user named them
    manifest: Manifest
    selection: str
    outcomes: dict[Trial, Outcome]
    repeats: int  # trials left out because an earlier run has them too
    examples: pd.DataFrame
    can_continue: bool = True  # by its name alone, unlike a copy of the Parquet files or a URI with options
    metric: str = "test_acc"  # that models are ranked and tested by
    insights: Sequence[Insight] = ()

    @property
    def measure(self) -> str:
        return "worst-group accuracy" if self.metric == WORST else "test accuracy"

    @property
    def base(self) -> str:
        return self.manifest.base

    @cached_property
    def has_groups(self) -> bool:
        """From a table's columns, or from a complication."""
        data = self.manifest.data
        usual = set(data.group_names(data.attributes))
        return bool(data.group_values) or not all(usual.issuperset(o.groups) for o in self.outcomes.values())

    @property
    def group_word(self) -> str:
        return "group" if self.has_groups or self.knows_confounders else "class"

    @cached_property
    def has_the_papers_data(self) -> bool:
        """CLEVR-Hans3, or scenes that keep its rules. No hash of it is published."""
        data = self.manifest.data
        checked = [launch["hans3_scenes"] for launch in self.manifest.launches if "hans3_scenes" in launch]
        if checked and (data.rendered or any(checked)):
            return any(checked)
        # Real images may lack scene graphs, and the first release did not check them.
        names = "hans.?3|" + BUILT_IN_SCENES if data.rendered else paper.DATA_NAME.pattern
        return data.classes == paper.CLASSES and bool(re.search(names, data.name, re.IGNORECASE))

    @cached_property
    def has_own_code(self) -> bool:
        run = self.manifest
        parts = [part for name in self.complications for part in run.complications[name].parts]
        return any(run.models[name].code or run.models[name].method_code for name in self.models) or any(
            part.code for part in parts
        )

    @cached_property
    def is_the_papers(self) -> bool:
        """On the paper's data: its whole grid, or a part of that with no code of the user's."""
        shared = len(self.planned.keys() & paper.TABLE3)
        return self.has_the_papers_data and shared >= (len(paper.TABLE3) if self.has_own_code else 1)

    @cached_property
    def knows_confounders(self) -> bool:
        """Whether test images are known to keep or break one. Old trials on CLEVR-Hans7 do not know."""
        return bool(self.outcomes) and all(outcome.answers[:2].any() for outcome in self.outcomes.values())

    @cached_property
    def models(self) -> dict[str, str]:
        """Titles by name, in the order planned."""
        return _distinct({t.model: self.manifest.models[t.model].title for t in self.manifest.trials})

    @cached_property
    def complications(self) -> dict[str, str]:
        known = self.manifest.complications
        titles = {t.complication: known[t.complication].title for t in self.manifest.trials}
        if BASE in titles and not (self.has_the_papers_data or self.knows_confounders):
            titles[BASE] = "No complication"
        return _distinct(titles)

    @cached_property
    def planned(self) -> dict[Cell, list[int]]:
        """The seeds of each cell in the plan, which may be ragged."""
        seeds = defaultdict(list)
        for model, complication, seed in sorted(self.manifest.trials):
            seeds[model, complication].append(seed)
        return dict(seeds)

    @property
    def seeds(self) -> list[int]:
        return sorted({trial.seed for trial in self.manifest.trials})

    @property
    def missing(self) -> list[Trial]:
        return [trial for trial in self.manifest.trials if trial not in self.outcomes]

    def models_under(self, complication: str) -> list[str]:
        return [model for model in self.models if (model, complication) in self.planned]

    def finished(self, cell: Cell) -> dict[int, Outcome]:
        """A cell's finished trials by seed."""
        return self._cells.get(cell, {})

    @cached_property
    def _cells(self) -> dict[Cell, dict[int, Outcome]]:
        cells = defaultdict[Cell, dict[int, Outcome]](dict)
        for trial in sorted(self.outcomes):
            cells[trial.model, trial.complication][trial.seed] = self.outcomes[trial]
        return cells

    def scores(self, cell: Cell, metric: str = "") -> np.ndarray:
        """(finished seeds,)"""
        return np.array([outcome[metric or self.metric] for outcome in self.finished(cell).values()])

    def has_failed(self, cell: Cell) -> bool:
        """Whether half or more of its finished seeds do no better than chance."""
        failed = [outcome.is_at_chance for outcome in self.finished(cell).values()]
        return any(failed) and 2 * sum(failed) >= len(failed)

    def flag(self, cell: Cell) -> str:
        """What is wrong with a cell in which some trial did not learn. Empty for any other."""
        outcomes = self.finished(cell).values()
        if not (failed := [outcome for outcome in outcomes if outcome.is_at_chance]):
            return ""
        words = "collapsed" if all(outcome.is_collapsed for outcome in failed) else "no better than chance"
        return words + f" in {len(failed)} of {len(outcomes)} seeds" * (len(failed) < len(outcomes))

    def differences(self, first: Cell, second: Cell) -> np.ndarray:
        """The metric of the first cell less the second's, (seeds that both have finished,)."""
        a, b = self.finished(first), self.finished(second)
        seeds = [seed for seed in a if seed in b]
        if self.metric == WORST:  # a complication can bring groups of its own
            seeds = [
                seed
                for seed in seeds
                if first[1] == second[1] or a[seed].groups.keys() == b[seed].groups.keys()
            ]
        return np.array([a[seed][self.metric] - b[seed][self.metric] for seed in seeds])


def studies_of(runs: Iterable[str | PathLike[str]], selection: str | None = None) -> list[Study]:
    """Pool each run with the first study that it has no difference from. The rule defaults to each run's."""
    studies: list[Study] = []
    for storage in map(Storage, runs):
        manifest = require_manifest(storage).printable()
        outcomes, examples = (
            read_outcomes(storage, manifest, selection or manifest.selection),
            read_table(storage, "examples"),
        )
        is_a_run = storage.is_named_whole and storage.read(FILE) is not None
        new = Study(
            [str(storage)],
            manifest,
            selection or manifest.selection,
            outcomes,
            0,
            examples.to_pandas(),
            is_a_run,
        )
        new = replace(new, insights=[each for each in read_insights(storage) if each.trial in outcomes])
        for index, old in enumerate(studies):
            if not old.manifest.differences(new.manifest):
                studies[index] = _pooled(old, new)
                break
        else:
            studies.append(new)
    return [replace(study, metric=WORST) if study.has_groups else study for study in studies]


def _pooled(old: Study, new: Study) -> Study:
    """A condition that both have takes the first one's name, however the second spells it."""
    run = new.manifest
    names = {name: old.manifest.names.get(info.identity, name) for name, info in run.complications.items()}
    trials = {trial: trial._replace(complication=names[trial.complication]) for trial in run.trials}
    added = {name: info for name, info in run.complications.items() if names[name] == name}
    outcomes = {trials[trial]: outcome for trial, outcome in new.outcomes.items()}
    examples = new.examples.assign(complication=new.examples["complication"].map(names))
    return Study(
        old.runs + new.runs,
        old.manifest.extended(replace(run, complications=added, trials=list(trials.values()))),
        old.selection,
        outcomes | old.outcomes,
        old.repeats + len(old.outcomes.keys() & outcomes.keys()),
        pd.concat([old.examples, examples[~examples["complication"].isin(old.examples["complication"])]]),
        can_continue=False,  # more seeds in one run would not bring the other's cells along
        insights=[
            *old.insights,
            *(
                each._replace(trial=trials[each.trial])
                for each in new.insights
                if each.kind == RULES and trials[each.trial] not in old.outcomes
            ),
        ],
    )


def _distinct(titles: Mapping[str, str]) -> dict[str, str]:
    """Titles on one line, with the name added wherever two would read the same."""
    titles = {name: " ".join(title.split()) or name for name, title in titles.items()}
    uses = Counter(titles.values())
    return {name: title if uses[title] == 1 else f"{title} [{name}]" for name, title in titles.items()}
