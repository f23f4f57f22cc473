"""Reads runs as studies, and pools those that differ in nothing that shapes their results."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike

from sassy_ray.analysis.metric_choice import with_metric
from sassy_ray.analysis.names import GroupTitles, with_distinct_names
from sassy_ray.analysis.outside_sets import pooled_sets, read_outside_sets
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.trial_results import pooled_trials, read_trial_results
from sassy_ray.runs.comparison import differences
from sassy_ray.runs.diagnoses import read_diagnoses
from sassy_ray.runs.manifest import FILE
from sassy_ray.runs.opening import open_run
from sassy_ray.runs.splits import read_splits
from sassy_ray.runs.tables import read_table
from sassy_ray.study.trial import Trial

Location = str | PathLike[str]


def studies_of(runs: Iterable[Location], selection: str | None = None) -> list[Study]:
    """Pool each run with the first study that it has no difference from, or else begin another.

    The selection rule defaults to each run's own.
    """
    studies: list[Study] = []
    for location in runs:
        new = _read_study(location, selection)
        for index, study in enumerate(studies):
            if not differences(study.manifest, new.manifest):
                studies[index] = _pooled(study, new)
                break
        else:
            studies.append(new)
    return [with_metric(study) for study in studies]


def _read_study(location: Location, selection: str | None) -> Study:
    storage, stored_manifest = open_run(location)
    manifest = replace(stored_manifest, data=with_distinct_names(stored_manifest.data)).printable()
    selection = selection or manifest.settings.select
    splits = read_splits(storage)
    titles = GroupTitles(stored_manifest.data)
    results = read_trial_results(storage, manifest, selection, titles, splits)
    diagnoses = [diagnosis for diagnosis in read_diagnoses(storage) if diagnosis.trial.pooled in results]
    return Study(
        runs=[str(storage)],
        manifest=replace(manifest, trials=pooled_trials(manifest)),
        selection=selection,
        results=results,
        examples=read_table(storage, "examples").to_pylist(),
        can_continue=storage.is_named_whole and storage.read(FILE) is not None,
        diagnoses=diagnoses,
        splits=splits,
        outside_sets=read_outside_sets(storage, manifest, selection, titles),
    )


def _pooled(study: Study, new: Study) -> Study:
    """Add one run's trials to a study. A trial that both have counts once, from the study."""
    new = _spelled_like(study, new)
    with_examples = {example["complication"] for example in study.examples}
    added_examples = [example for example in new.examples if example["complication"] not in with_examples]
    added_diagnoses = [each for each in new.diagnoses if each.trial.pooled not in study.results]
    return replace(
        study,
        runs=study.runs + new.runs,
        manifest=study.manifest.extended(new.manifest),
        results=new.results | study.results,
        repeats=study.repeats + len(study.results.keys() & new.results.keys()),
        examples=[*study.examples, *added_examples],
        can_continue=False,  # more seeds in one run would not bring the other's cells along
        later_diagnoses=[*study.later_diagnoses, *added_diagnoses],
        outside_sets=pooled_sets(study.outside_sets, new.outside_sets, study.results),
    )


def _spelled_like(study: Study, new: Study) -> Study:
    """Give each of a new run's conditions the name that the study has for it, if it has one."""
    run = new.manifest
    names = {name: study.manifest.names.get(info.identity, name) for name, info in run.complications.items()}

    def renamed(trial: Trial) -> Trial:
        return trial._replace(complication=names[trial.complication])

    not_renamed = {name: info for name, info in run.complications.items() if names[name] == name}
    return replace(
        new,
        manifest=replace(run, complications=not_renamed, trials=list(map(renamed, run.trials))),
        results={renamed(trial): result for trial, result in new.results.items()},
        examples=[example | {"complication": names.get(example["complication"])} for example in new.examples],
        diagnoses=[diagnosis._replace(trial=renamed(diagnosis.trial)) for diagnosis in new.diagnoses],
        outside_sets=[
            replace(each, results={renamed(trial): answers for trial, answers in each.results.items()})
            for each in new.outside_sets
        ],
    )
