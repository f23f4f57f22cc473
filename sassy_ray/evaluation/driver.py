"""An evaluation from start to end: read the set, score each trial, store that, and redraw the report."""

import errno
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from sassy_ray.common.cache import digest
from sassy_ray.common.errors import InputError, first_few, unknown
from sassy_ray.common.terminal import count, phase, say, warn
from sassy_ray.data.columns import READING_OPTIONS, Columns
from sassy_ray.data.from_python.rows import is_python_data
from sassy_ray.data.from_python.table import write_table
from sassy_ray.data.reader import fetch
from sassy_ray.evaluation.naming import check_name, settled_name, source_name
from sassy_ray.evaluation.prepared_set import prepare_set
from sassy_ray.evaluation.run_images import run_images
from sassy_ray.metrics import METRICS
from sassy_ray.runs.evaluations import NEW_CLASS, Evaluation, file_of, write_evaluation
from sassy_ray.runs.health import examine
from sassy_ray.runs.lease import live_holders
from sassy_ray.runs.opening import Run, open_run
from sassy_ray.runs.records import WEIGHTS, read_records
from sassy_ray.runs.results import answers_of
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import Trial


@dataclass(frozen=True)
class Evaluated:
    """What an evaluation stored."""

    name: str
    file: str  # where
    scores: list[dict[str, Any]]  # a row for each trial


def evaluate(
    run: str | os.PathLike[str],
    data: Any,
    name: str | None = None,
    *,
    classes: Mapping[str, str] | None = None,
    new_subjects: bool = False,
    run_data: Any = None,
    unchecked: bool = False,
    trust_code: bool = False,
    **columns: Any,
) -> pd.DataFrame:
    """Score every finished trial of a run on other labelled data, and add that to the run and its report.

    Images that share a subject or a picture with a trial's train or val are left out, and counted.

    Parameters
    ----------
    run
        The run's folder or URI.
    data
        Anything that `run` takes as `data`: a folder, a zip file, a table, a DataFrame, arrays or a Dataset.
        All of its splits are scored together.
    name
        What the report calls the data. It replaces any set of that name.
    classes
        The run's name for each class that the data calls otherwise, as in `{"melanoma": "mel"}`.
    new_subjects
        Whether the data's ids stand for other subjects than the run's, even where they are equal.
    run_data
        The data that the run was made from, where it now is. It is read only if the cache lacks its images.
    unchecked
        Whether to go on without looking for copies, if the run's own images are gone.
    trust_code
        Whether to run the code that someone else's run holds for its models.
    **columns
        The options that say how a table is read, such as `label`, `group` and `subject`. Those three
        default to the run's, where the data has such columns.

    Returns
    -------
    DataFrame
        A row for each trial: `model`, `complication`, `seed`, `fold`, `accuracy`, `balanced_accuracy`, the
        other metrics, and the counts `images`, `left_out` and `of_new_classes`.

    Example
    -------
    >>> scores = evaluate("runs/skin", "queensland/", name="Queensland")  # doctest: +SKIP
    >>> scores.groupby("model").balanced_accuracy.mean()  # doctest: +SKIP
    """
    evaluated = evaluate_run(
        run, data, name, classes or {}, new_subjects, run_data, unchecked, trust_code, columns
    )
    update_report(run)
    kinds = dict.fromkeys(map(_score_name, METRICS), float) | {"fold": "Int64"}
    return pd.DataFrame(evaluated.scores).astype(kinds)


def evaluate_run(
    location: str | os.PathLike[str],
    data: Any,
    name: str | None,
    classes: Mapping[str, str],
    new_subjects: bool,
    run_data: Any,
    unchecked: bool,
    trust_code: bool,
    columns: Mapping[str, Any],
) -> Evaluated:
    """Score the trials and store their answers. The parameters are those of `evaluate`."""
    if name is not None:
        check_name(name)
    given = _given_columns(columns)
    run = open_run(location)
    storage, manifest = run
    if isinstance(data, Mapping) and len(data) == 1:  # a single split, which need not be train
        (data,) = data.values()
    path = _local_path(data, given)
    source = source_name(data, path)
    weights = _finished_weights(run)
    rows = list(dict.fromkeys(trial.model for trial in weights))
    sizes = {manifest.models[row].training.image_size for row in rows}
    run_path = None if run_data is None else _local_path(run_data, manifest.data.columns or Columns())
    ours = run_images(run, run_path, may_be_gone=unchecked)
    renames = {str(theirs): str(own) for theirs, own in classes.items()}
    outside = prepare_set(path, source, manifest, ours, sizes, given, renames, new_subjects)
    notes = outside.notes()
    for note in notes:
        say(note)
    for warning in outside.warnings:
        warn(warning)

    with phase("Loading the models"):
        from sassy_ray.evaluation.scoring import Scorer  # which loads PyTorch
        from sassy_ray.training.device import limit_threads
        from sassy_ray.training.trained import architecture_of

        limit_threads()
        architectures = {row: architecture_of(storage, manifest, row, row, trust_code) for row in rows}
        scorer = Scorer(run, outside, architectures)
        unable = {row: reason for row in rows if (reason := scorer.why_unable(row))}
    if len(unable) == len(rows):
        raise InputError(f"{rows[0]} cannot be scored on {source}: {unable[rows[0]]}.")
    for row, reason in unable.items():
        warn(f"{row} is not scored: {reason}.")
    weights = {trial: checksum for trial, checksum in weights.items() if trial.model not in unable}

    images_key = outside.rows.store.key
    name = settled_name(storage, name, source, images_key)
    by_path = {trial.path: checksum for trial, checksum in weights.items()}
    rows_key = digest([each.digest for each in scorer.datasets.values()], outside.overlap.units.tolist())
    evaluation = Evaluation(name, source, images_key, by_path, unable, notes, outside.warnings, rows_key)
    scores: list[dict[str, Any]] = []
    try:
        write_evaluation(storage, evaluation, _noting_scores(scorer.rows_of(weights), scores))
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EROFS):
            raise
        raise InputError(
            f"cannot store the answers: {error}. Evaluate a writable copy of the run."
        ) from error
    return Evaluated(name, f"{storage}/{file_of(name)}", scores)


def update_report(location: str | os.PathLike[str]) -> None:
    """Bring a run's report up to date, unless a sweep is at work there and will do so."""
    if live_holders(Storage(location)):
        say("A sweep is at work on the run, so its report gains this set when that sweep ends.")
        return
    with phase("Writing the report"):
        from sassy_ray.analysis.outputs import write_outputs

        written = write_outputs(location)
    say(f"The report is {written.report}.")


def _given_columns(options: Mapping[str, Any]) -> Columns:
    for option in options:
        if option not in READING_OPTIONS:
            raise unknown("option", option, READING_OPTIONS)
    return Columns(**{option: value for option, value in options.items() if value is not None})


def _local_path(data: Any, columns: Columns) -> Path:
    """Return where the data is, after fetching or writing it if need be."""
    if is_python_data(data):
        return write_table(data, columns.image_column)
    if isinstance(data, str | os.PathLike):
        return fetch(data if isinstance(data, str) else Path(data))
    raise InputError(f"data must be one path, or images with their labels, not {type(data).__name__}.")


def _finished_weights(run: Run) -> dict[Trial, str]:
    """Return the checksum of each sound trial's weights, with the folds of a seed side by side."""
    storage, manifest = run
    whole = examine(storage, manifest).whole
    if not whole:
        raise InputError(
            f"{storage} has no finished trial with its weights. Run the sweep's command again to train them."
        )
    if lacking := [str(trial) for trial in manifest.trials if trial not in whole]:
        warn(
            f"{count(len(lacking), 'trial')} cannot be scored, as unfinished or damaged: "
            f"{first_few(lacking, 3)}."
        )
    position = {trial.pooled: index for index, trial in reversed(list(enumerate(manifest.trials)))}
    trials = sorted(whole, key=lambda trial: (position[trial.pooled], trial.fold))
    return {trial: record.checksums[WEIGHTS] for trial, record in read_records(storage, trials)}


def _noting_scores(trials_rows: Iterable[pa.Table], scores: list[dict[str, Any]]) -> Iterator[pa.Table]:
    """Pass each trial's rows on, and add its scores to a list."""
    for rows in trials_rows:
        answers = answers_of(rows.filter(rows["left_out"].is_null()))
        of_new_classes = rows["left_out"].to_pylist().count(NEW_CLASS)
        scores.append(
            {
                **{field: rows[field][0].as_py() for field in Trial._fields},
                "accuracy": None,  # which puts these two first
                "balanced_accuracy": None,
                **{_score_name(name): metric(answers) for name, metric in METRICS.items()},
                "images": len(answers.labels),
                "left_out": len(rows) - len(answers.labels) - of_new_classes,
                "of_new_classes": of_new_classes,
            }
        )
        yield rows


def _score_name(metric: str) -> str:
    return metric.replace("-", "_")
