"""Keeps unlike trials out of one run."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import say
from sassy_ray.config.grid import Grid
from sassy_ray.config.request import Request, make_request
from sassy_ray.data.dataset import Columns
from sassy_ray.models.weights import IMAGENET_WEIGHTS, SLOT_WEIGHTS
from sassy_ray.runs.manifest import FILE, Manifest
from sassy_ray.runs.records import FAILURE
from sassy_ray.runs.results import listed_trials
from sassy_ray.runs.storage import Storage
from sassy_ray.study.settings import BUILT_IN_SCENES, PRESETS, Rendered

OUTPUTS = ("results.parquet", "epochs.parquet", "predictions.parquet", "report.html", "figure5.png")


def agreed(request: Request, run: Manifest | None) -> Request:
    """The request as it goes on with the run so far. This makes the checks that need no data or weights."""
    storage = Storage(request.out)
    if run is None:
        _refuse_foreign_files(storage)
        return request
    request = _continued(request, run)
    settings = request.settings
    models = {
        name: replace(run.models[name], training=settings.training_for(model))
        for name, model in request.axes.models.items()
        if name in run.models
    }
    training = {kind: settings.training[kind] for kind in run.training}
    asked = replace(
        run, precision=settings.precision, selection=settings.selection, training=training, models=models
    )
    asked = replace(asked, search=settings.search, search_each=settings.search_each)
    if replace(asked, models=run.models) != run:
        _refuse_differences(storage, run, asked)
    return request


def _continued(request: Request, run: Manifest) -> Request:
    """Where the command leaves a setting to the preset, the run's own holds: presets change with releases."""
    # A command that names a run and no preset means the run's.
    is_open = request.options.out and not request.options.preset
    if run.preset not in (PRESETS if is_open else [request.settings.preset]):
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
    stored = replace(
        preset, precision=run.precision, training={**preset.training, **run.training}, seeds=seeds, **own
    )
    stored = replace(stored, selection=run.selection, columns=run.data.columns or Columns())
    stored = replace(stored, search=run.search, search_each=run.search_each)
    stored = replace(stored, rules=run.known_rules if run.rules else None)
    if (
        set(preset.models) > set(preset.models) & run.models.keys() >= set(Grid.models)
    ):  # a demo from before the Rule Learner
        stored = replace(stored, models=())
    kept = make_request(request.grid, request.options, stored)
    told = replace(request.settings, columns=kept.settings.columns, rules=kept.settings.rules)
    if replace(kept.settings, seeds=preset.seeds) == told:
        return request._replace(settings=told)
    say(f"{Storage(request.out)} keeps the settings that it began with, in place of the preset's.")
    return kept


def _refuse_foreign_files(storage: Storage) -> None:
    try:
        found = [name for name in OUTPUTS if storage.read(name) is not None] + storage.files("tables")
    except OSError as error:
        raise InputError(f"--out: cannot use {storage}: {error}") from error
    if found:
        raise InputError(
            f"{storage} has {found[0]} but no {FILE}, so a sweep cannot tell what made it and will not write "
            "over it. Choose another --out."
        )


def joined(storage: Storage, run: Manifest, asked: Manifest, accept: bool) -> tuple[Manifest, list[str]]:
    """The run with a later sweep's trials, or a refusal. Also the changes of code that it was to `accept`."""
    for name, info in asked.complications.items():  # `a+b` and `b+a` would train the same trials
        if (first := run.names.get(info.identity, name)) != name:
            raise InputError(f"{storage} already has {name}, as {first}. Use that name.")
    # Code may change while no result or checkpoint comes from it, as when a first attempt fails.
    folders = {name.rpartition("/")[0] for name in storage.files("trials") if not name.endswith(FAILURE)}
    listed = listed_trials(storage)
    tried = [
        trial
        for trial in run.trials
        if trial in listed or f"trials/{trial.path}" in folders or run.tuning_of(trial)
    ]
    binding = replace(
        run,
        models={trial.model: run.models[trial.model] for trial in tried},
        complications={trial.complication: run.complications[trial.complication] for trial in tried},
    )
    accepted = binding.changed_code(asked) * accept
    _refuse_differences(storage, binding, asked, accepted)

    # A complication has one code, in every combination that it is part of.
    codes = {part.name: part.code for info in asked.complications.values() for part in info.parts}
    complications = {
        name: replace(info, parts=[replace(p, code=codes.get(p.name, p.code)) for p in info.parts])
        for name, info in run.complications.items()
    }
    return replace(run, complications=complications).extended(asked), accepted


def _refuse_differences(
    storage: Storage, run: Manifest, asked: Manifest, accepted: Sequence[str] = ()
) -> None:
    if not (differences := [line for line in run.differences(asked) if line not in accepted]):
        return
    advice = "Use the run's settings, or choose another --out."
    if differences == run.changed_code(asked):
        advice = (
            "Undo the change or choose another --out. If it can change no result, pass --accept-changed-code."
        )
    if (usual := os.environ.get("SASSY_OUT")) and Storage(usual).location == storage.location:
        advice += " Without --out, SASSY_OUT sends every sweep to this folder."
    lines = "".join(f"\n  {line}" for line in differences)
    raise InputError(
        f"{storage} was started with other settings, and a table must not mix unlike trials "
        f"(the run -> this command):{lines}\n{advice}"
    )
