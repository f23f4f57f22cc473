"""Keeps unlike trials out of one run."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import count, say
from sassy_ray.models.weights import IMAGENET_WEIGHTS, SLOT_WEIGHTS
from sassy_ray.runs.manifest import FILE, Manifest, read_manifest
from sassy_ray.runs.records import FAILURE, RECORD, recorded, trial_file
from sassy_ray.runs.results import TRIALS, listed_trials, read_table
from sassy_ray.runs.storage import Storage
from sassy_ray.study.request import Request, make_request
from sassy_ray.study.settings import BUILT_IN_SCENES, PRESETS, Rendered, Settings
from sassy_ray.study.trial import Trial

OUTPUTS = ("results.parquet", "epochs.parquet", "predictions.parquet", "report.html", "figure5.png")


def continued(request: Request) -> Request:
    """Where the command leaves a setting to the preset, the run's own holds: presets change with releases."""
    run = read_manifest(Storage(request.out))
    # A command that names a run and no preset means the run's.
    is_open = request.options.out and not request.options.preset
    if not run or run.preset not in (PRESETS if is_open else [request.settings.preset]):
        return request
    preset, kinds = PRESETS[run.preset], (SLOT_WEIGHTS, IMAGENET_WEIGHTS)
    own: dict[str, Any] = {k.setting: k.source_of(w) for k in kinds if (w := getattr(run, k.setting))}
    if run.data.name == BUILT_IN_SCENES:
        own["data"] = Rendered(**run.data.counts)
    else:
        own["data"] = run.data.name if run.data.archive_sha256 else run.data
    # With other settings it is another study than today's preset, so it does not take that one's seeds.
    cells = Counter(trial.seed for trial in run.trials)  # seeds added to a few cells later do not count
    seeds = tuple(seed for seed in cells if cells[seed] >= cells[run.trials[0].seed])
    stored = replace(preset, precision=run.precision, training=run.training, seeds=seeds, **own)
    kept = make_request(request.grid, request.options, stored)
    if replace(kept.settings, seeds=preset.seeds) == request.settings:
        return request
    say(f"{Storage(request.out)} keeps the settings that it began with, in place of the preset's.")
    return kept


def existing_run(storage: Storage, settings: Settings) -> Manifest | None:
    """The run so far, if there is one. This makes the checks that need no data or weights."""
    manifest = read_manifest(storage)
    if manifest:
        asked = replace(manifest, precision=settings.precision, training=dict(settings.training))
        refuse_differences(storage, manifest, asked)
        refuse_to_lose_results(storage, recorded(storage, manifest.trials))
        return manifest
    try:
        found = [name for name in storage.files(recursive=False) if name in OUTPUTS]
        found += storage.files("trials") + storage.files("tables")
    except OSError as error:
        raise InputError(f"--out: cannot use {storage}: {error}") from error
    if found:
        raise InputError(
            f"{storage} has {found[0]} but no {FILE}, so a sweep cannot tell what made it and will not write "
            "over it. Choose another --out."
        )
    return None


def refuse_to_lose_results(storage: Storage, safe: Iterable[Trial]) -> None:
    """A sweep rewrites the Parquet files from the records, which a copy of a run may have left behind."""
    try:
        listed = listed_trials(read_table(storage, "results", TRIALS))
    except InputError:  # damaged, so there is nothing to lose
        return
    if lost := sorted(listed - set(safe)):
        raise InputError(
            f"{storage}/results.parquet holds {count(len(lost), 'trial')} whose record is gone or damaged, "
            f"such as {trial_file(lost[0], RECORD)}, and a sweep would write over those results. Restore the "
            "trials folder, choose another --out, or delete results.parquet to train them again."
        )


def without_untried_code(storage: Storage, existing: Manifest, asked: Manifest) -> Manifest:
    """Let code change while no record or checkpoint comes from it, as when a first attempt fails."""
    folders = {name.rpartition("/")[0] for name in storage.files("trials") if not name.endswith(FAILURE)}
    tried = [trial for trial in existing.trials if f"trials/{trial.path}" in folders]
    models = {name: info for name, info in asked.models.items() if all(t.model != name for t in tried)}
    used = {trial.complication for trial in tried}
    fixed = {part.name: part.code for name in used for part in existing.complications[name].parts}
    codes = {part.name: part.code for info in asked.complications.values() for part in info.parts} | fixed
    unused = {name: info for name, info in asked.complications.items() if name not in used}
    complications = {
        name: replace(info, parts=[replace(p, code=codes.get(p.name, p.code)) for p in info.parts])
        for name, info in (existing.complications | unused).items()
    }
    return replace(existing, models=existing.models | models, complications=complications)


def joined(storage: Storage, existing: Manifest, asked: Manifest) -> Manifest:
    """The run with a later sweep's trials, or a refusal."""
    for name, info in asked.complications.items():  # `a+b` and `b+a` would train the same trials
        if (first := existing.names.get(info.identity, name)) != name:
            raise InputError(f"{storage} already has {name}, as {first}. Use that name.")
    existing = without_untried_code(storage, existing, asked)
    refuse_differences(storage, existing, asked)
    return existing.extended(asked)


def refuse_differences(storage: Storage, existing: Manifest, asked: Manifest) -> None:
    if differences := existing.differences(asked):
        lines = "".join(f"\n  {line}" for line in differences)
        raise InputError(
            f"{storage} was started with other settings, and a table must not mix unlike trials "
            f"(the run -> this command):{lines}\nUse the run's settings, or choose another --out."
        )
