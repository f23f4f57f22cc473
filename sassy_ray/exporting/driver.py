"""Exports a trial from start to end: choose it, convert it, check it, and only then write its files."""

from os import PathLike
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sassy_ray.analysis.pooling import studies_of
from sassy_ray.common.terminal import say, warn
from sassy_ray.diagnosis.finished import FinishedTrial
from sassy_ray.exporting.card import model_card
from sassy_ray.exporting.choice import choose
from sassy_ray.exporting.description import interface_of, origin_of
from sassy_ray.exporting.destination import Destination
from sassy_ray.exporting.refusal import NotExportable, check_input, refusal
from sassy_ray.exporting.weak_slices import weak_slices
from sassy_ray.runs.health import require_weights
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.opening import open_run
from sassy_ray.runs.records import Record, read_record
from sassy_ray.runs.storage import Storage
from sassy_ray.study.architectures import Architecture, row_name
from sassy_ray.study.trial import Trial


def export(
    run: str | PathLike[str],
    out: str | PathLike[str],
    *,
    model: str | Architecture | None = None,
    complication: str | None = None,
    seed: int | None = None,
    fold: int | None = None,
    method: str = "",
    trust_code: bool = False,
) -> Path:
    """Write a trial's model as a file that runs without this package, and return the file's path.

    The file takes (batch, 3, size, size) floats in [0, 1] to probabilities. Beside `skin.onnx` go its
    description, `skin.json`, and its model card, `skin.onnx.md`.

    Parameters
    ----------
    run
        The run's folder or URI.
    out
        The file to write, which ends in `.onnx` or `.pt2`.
    model
        A row's name, or the Architecture that it was trained from. By default, the best row on validation.
    complication
        The one that the trial was trained under. By default none, or else the run's first.
    seed, fold
        By default, the row's first.
    method
        With an Architecture, picks the row that this method trained.
    trust_code
        Whether to run the code that someone else's run holds for its model.

    Example
    -------
    >>> export("runs/skin", "skin.onnx").name  # doctest: +SKIP
    'skin.onnx'
    """
    files = Destination(out)
    storage, manifest = open_run(run)
    (study,) = studies_of([run])
    choice = choose(study, None if model is None else row_name(model, method), complication, seed, fold)
    trial = choice.trial
    interface = interface_of(manifest, trial)
    files.check(interface)

    try:
        check_input(manifest.models[trial.model])
        record = _sound_record(storage, manifest, trial)
        tested = _answers_on_test(record, study.selection)
        say(f"Exporting {trial.model}, {choice.details(study)}. {choice.reason}")

        # PyTorch takes seconds to import, so it waits until no mistake in the request is left.
        from sassy_ray.exporting.checking import checked_file
        from sassy_ray.training.device import limit_threads
        from sassy_ray.training.trained import architecture_of

        limit_threads()
        architecture = architecture_of(storage, manifest, trial.model, model or trial.model, trust_code)
        finished = FinishedTrial(storage, manifest, trial, given_architecture=architecture, given_study=study)
        content, check = checked_file(finished, tested, record.facts["device"], files.model.suffix)
    except NotExportable as why:
        raise refusal(study, choice, why) from why

    card = model_card(study, choice, tested, weak_slices(study, finished), files, check)
    verb = "Replaced" if files.model.exists() else "Wrote"
    files.write(content, card, interface, origin_of(manifest, trial))
    say(f"{check}\n{verb} {out}, with {files.description.name} and the model card {files.card.name}.")
    if study.is_at_chance(study.results[trial.pooled]):
        warn("on test, this model did no better than chance could.")
    return files.model


def _sound_record(storage: Storage, manifest: Manifest, trial: Trial) -> Record:
    """Read a trial's record, and refuse a trial that is damaged."""
    require_weights(storage, manifest, trial)
    record = read_record(storage, trial)
    assert record
    return record


def _answers_on_test(record: Record, selection: str) -> pa.Table:
    return record.predictions.filter((pc.field("selection") == selection) & (pc.field("split") == "test"))
