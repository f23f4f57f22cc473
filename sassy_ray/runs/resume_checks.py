"""Lets a sweep continue a stored run, and keeps unlike trials out of it."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from sassy_ray.common.errors import InputError
from sassy_ray.config.presets import OWN, PRESETS, Preset
from sassy_ray.config.request import Request
from sassy_ray.data.columns import Columns
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.sources import SOURCES, Source, source_of
from sassy_ray.models.weights import PRETRAINED
from sassy_ray.runs.comparison import changed_code, differences
from sassy_ray.runs.manifest import FILE, ComplicationInfo, Manifest, ModelInfo, PartInfo
from sassy_ray.runs.parquet import is_foreign
from sassy_ray.runs.records import FAILURE, folders_with_files, trial_folder
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import listed_trials
from sassy_ray.study.trial import Trial

# Files that a sweep would write over.
OUTPUTS = (
    *("results.parquet", "epochs.parquet", "predictions.parquet", "insights.parquet", "search.parquet"),
    *("report.html", "figure5.png", "figure5.pdf", "ranking.png", "ranking.pdf"),
)
# Those that it stores before the manifest, and so may find if an earlier attempt was killed.
FIRST_OUTPUTS = ("splits.parquet", "examples.parquet")


def as_preset(run: Manifest) -> Preset:
    """Describe a stored run as a preset, to fill in what the next sweep's command leaves unsaid.

    A resumed run thus keeps the settings and seeds that it started with, though its preset may have changed.
    What the run has not needed so far comes from today's preset of that name.
    """
    preset = PRESETS.get(run.preset, OWN)
    weights = {option: PRETRAINED.find(option).source_of(stored) for option, stored in run.weights.items()}
    return replace(
        preset,
        name=run.preset,
        data=_data_source(run.data),
        weights={**preset.weights, **weights},
        training={**preset.training, **run.training},
        seeds=_seeds(run),
        models=run.default_models,
        complications=run.default_complications,
        settings=run.settings,
        columns=run.data.columns or Columns(),
        rules=run.rules,
    )


def check_request(storage: Storage, request: Request, run: Manifest | None) -> None:
    """Refuse a sweep that cannot go into this folder, as far as that shows without data or weights."""
    if run is None:
        _refuse_foreign_files(storage)
        return
    training = {kind: request.preset.training.get(kind, stored) for kind, stored in run.training.items()}
    if request.settings == run.settings and training == run.training:
        return  # what a user's model fixes for itself is compared in `joined`, along with its code
    models = {
        name: replace(run.models[name], training=row.training)
        for name, row in request.rows.items()
        if name in run.models
    }
    asked = replace(run, settings=request.settings, training=training, models=models)
    _refuse_differences(storage, run, asked)


def joined(
    storage: Storage, run: Manifest, asked: Manifest, missing: Collection[Trial], accept: bool
) -> tuple[Manifest, list[str]]:
    """Add a later sweep to a run, or refuse it if its trials would be unlike the run's.

    `asked` describes that sweep alone, and `missing` are the trials that it would train. Returns the run's
    new manifest, and the changes of code that were let through because of `accept`.
    """
    _refuse_other_spellings(storage, run, asked)
    begun = _begun_part(storage, run)
    _refuse_replaced_algorithms(storage, begun, asked, missing)
    asked = _with_stored_algorithms(asked, begun)

    accepted = changed_code(begun, asked) if accept else []
    _refuse_differences(storage, begun, asked, accepted)
    return _with_parts(run, asked.parts).extended(asked), accepted


def _data_source(dataset: Dataset) -> str | Source | Dataset:
    """Return what gives a run's data again: its source, or else the dataset itself, from the cache."""
    source = source_of(dataset)
    if source is None:
        return dataset
    return source.name if SOURCES.get(source.name) == source else source  # presets give these by name


def _seeds(run: Manifest) -> tuple[int, ...]:
    """Return the seeds of a run's whole grid, without those that were added to only a few cells."""
    trials_by_seed = Counter(trial.seed for trial in run.trials)
    of_first_seed = trials_by_seed[run.trials[0].seed]
    return tuple(seed for seed, trials in trials_by_seed.items() if trials >= of_first_seed)


def _begun_part(storage: Storage, run: Manifest) -> Manifest:
    """Cut a run down to the rows and complications that have a result, a checkpoint or a search.

    Only those bind a later sweep. The others may still change, as they must when a first attempt fails.
    """
    folders = folders_with_files(name for name in storage.files("trials") if not name.endswith(FAILURE))
    listed = listed_trials(storage)
    begun = [
        trial
        for trial in run.trials
        if trial in listed or trial_folder(trial) in folders or run.search_of(trial)
    ]
    return replace(
        run,
        models={trial.model: run.models[trial.model] for trial in begun},
        complications={trial.complication: run.complications[trial.complication] for trial in begun},
    )


def _with_stored_algorithms(asked: Manifest, begun: Manifest) -> Manifest:
    """Keep the run's description of each row and complication whose algorithm has since been replaced."""
    models = dict(asked.models)
    for name, today in asked.models.items():
        stored = begun.models.get(name)
        if stored and _is_replaced(stored, today):
            models[name] = replace(stored, title=today.title, code=today.code, method_code=today.method_code)

    parts = asked.parts
    for name, stored_part in begun.parts.items():
        if name in parts:
            parts[name] = replace(parts[name], algorithm_version=stored_part.algorithm_version)
    return _with_parts(replace(asked, models=models), parts)


def _with_parts(run: Manifest, parts: dict[str, PartInfo]) -> Manifest:
    """Give each complication the code and the version that it has in `parts`, in all its combinations."""

    def updated(part: PartInfo) -> PartInfo:
        source = parts.get(part.name, part)
        return replace(part, code=source.code, algorithm_version=source.algorithm_version)

    complications = {}
    for name, info in run.complications.items():
        complications[name] = ComplicationInfo(info.title, [updated(part) for part in info.parts])
    return replace(run, complications=complications)


def _is_replaced(stored: ModelInfo | PartInfo, today: ModelInfo | PartInfo) -> bool:
    return stored.algorithm_version != today.algorithm_version


def _refuse_replaced_algorithms(
    storage: Storage, begun: Manifest, asked: Manifest, missing: Collection[Trial]
) -> None:
    """Refuse to train a trial of a row or a complication that the run began with another algorithm."""
    stored_parts = begun.parts
    for trial in missing:
        if trial.model in begun.models:
            _refuse_if_replaced(storage, trial.model, begun.models[trial.model], asked.models[trial.model])
        for part in asked.complications[trial.complication].parts:
            if part.name in stored_parts:
                _refuse_if_replaced(storage, f"the complication {part.name}", stored_parts[part.name], part)


def _refuse_if_replaced(
    storage: Storage, name: str, stored: ModelInfo | PartInfo, today: ModelInfo | PartInfo
) -> None:
    if _is_replaced(stored, today):
        raise InputError(
            f"{storage} began {name} with version {stored.algorithm_version} of its algorithm, and this "
            f"command would train with version {today.algorithm_version}. A table must not mix the two. "
            "The finished trials still report and predict. "
            f"Leave {name} out of the command, or choose another --out."
        )


def _refuse_other_spellings(storage: Storage, run: Manifest, asked: Manifest) -> None:
    """Refuse a second name for one of the run's conditions: `a+b` and `b+a` would train the same trials."""
    for name, info in asked.complications.items():
        stored_name = run.names.get(info.identity, name)
        if stored_name != name:
            raise InputError(f"{storage} already has {name}, as {stored_name}. Use that name.")


def _refuse_foreign_files(storage: Storage) -> None:
    """Refuse a folder that holds no run, but files with the names that a sweep writes."""
    try:
        found = [name for name in OUTPUTS if storage.read(name) is not None] + storage.files("tables")
        found += [name for name in FIRST_OUTPUTS if is_foreign(storage, name)]
    except OSError as error:
        raise InputError(f"--out: cannot use {storage}: {error}") from error
    if found:
        raise InputError(
            f"{storage} has {found[0]} but no {FILE}, so a sweep cannot tell what made it and will not write "
            "over it. Choose another --out."
        )


def _refuse_differences(
    storage: Storage, run: Manifest, asked: Manifest, accepted: Sequence[str] = ()
) -> None:
    """Refuse a sweep that differs from the run in anything but the `accepted` changes of code."""
    found = [line for line in differences(run, asked) if line not in accepted]
    if not found:
        return
    if found == changed_code(run, asked):
        advice = (
            "Undo the change or choose another --out. If it can change no result, pass --accept-changed-code."
        )
    elif all(line.startswith("--metric:") for line in found):
        advice = (
            "Leave --metric out, or choose another --out. To rank the run's trials by another metric, "
            "pass it to `sassy report`."
        )
    elif all(line.startswith("--fixes:") for line in found):
        advice = "Choose another --out for these fixes, or leave --fixes out to go on as the run began."
    else:
        advice = "Use the run's settings, or choose another --out."
    usual_out = os.environ.get("SASSY_OUT")
    if usual_out and Storage(usual_out).location == storage.location:
        advice += " Without --out, SASSY_OUT sends every sweep to this folder."
    lines = "".join(f"\n  {line}" for line in found)
    raise InputError(
        f"{storage} was started with other settings, and a table must not mix unlike trials "
        f"(the run -> this command):{lines}\n{advice}"
    )
