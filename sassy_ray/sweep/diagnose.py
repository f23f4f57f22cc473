"""After the trials: audit each set of labels once, and explain each model once, for the report."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from sassy_ray.common.errors import InputError
from sassy_ray.common.isolation import apart
from sassy_ray.common.terminal import phase, warn
from sassy_ray.config.request import Request
from sassy_ray.runs.diagnoses import (
    AUDIT,
    RULES,
    Insight,
    auditors,
    learned_rules,
    learns_rules,
    read_insights,
    usual_complication,
    write_insights,
)
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.results import open_table
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import Trial

PIXELS_AUDITED = 10**8  # of the training split. With more, a model on pixels is audited only on request.
AUDITS = 4  # complications


def update(
    storage: Storage, run: Manifest, request: Request, whole: Collection[Trial], new: Collection[Trial]
) -> None:
    """A run of the first release gains them only as it gains trials."""
    if not new and (
        open_table(storage, "insights") or not any("timm" in each["versions"] for each in run.launches)
    ):
        return
    cells = {trial[:2] for trial in new}  # whose first finished seed may now be another
    kept = [each for each in read_insights(storage) if each.trial[:2] not in cells]
    asked = {trial[:2] for trial in request.axes.trials}
    trials = [trial for trial in run.trials if trial in whole and trial[:2] in asked]
    with phase("Explaining the models and auditing the labels"):
        ruled = {each.trial for each in kept if each.kind == RULES}
        for trial in (each for each in whole if learns_rules(run, each.model) and each not in ruled):
            with suppress(InputError):  # damage, which `sassy rules` names
                kept.append(learned_rules(storage, run, trial))
        for trial, is_audit in _wanted(storage, run, request, trials, kept):
            try:
                kept.append(apart(partial(_look, storage, run, request, trial, is_audit), patience=3600))
            except RuntimeError as error:
                warn(f"the report has no {'audit' if is_audit else 'explanation'} of {trial}: {error}")
    write_insights(storage, sorted(kept, key=lambda each: (each.kind, run.trials.index(each.trial))))


def _wanted(
    storage: Storage, run: Manifest, request: Request, trials: list[Trial], kept: list[Insight]
) -> list[tuple[Trial, bool]]:
    from sassy_ray.training.spec import spec_of

    models, methods, conditions, _ = request.axes
    audited = {each.trial.complication for each in kept if each.kind == AUDIT}
    explained = {each.trial.model for each in kept if each.kind != AUDIT}
    # A method's row is explained only where that is cheap and says what changed.
    rows = [name for name, model in models.items() if model.input.gives_tables or name == model.name] or list(
        models
    )[:1]
    wanted, passed = [], set[str]()
    for row in (row for row in rows if row not in explained and not models[row].goes_by_rules):
        own = [trial for trial in trials if trial.model == row]
        wanted += [(trial, False) for trial in own if trial.complication == usual_complication(run, own)][:1]

    for trial in filter(set(trials).__contains__, auditors(storage, run)):
        if trial.complication not in audited | passed and len(audited) < AUDITS:
            passed.add(trial.complication)
            model, info = models[trial.model], run.models[trial.model]
            chosen = spec_of(run, trial, model, conditions[trial.complication], methods[trial.model]).chosen(
                "train"
            )
            is_cheap = not model.input.augments or len(chosen) * info.training.image_size**2 <= PIXELS_AUDITED
            may_be_wrong = (chosen.labels != chosen.true_labels).any() or (
                trial.complication == run.base and not run.data.rendered
            )
            if is_cheap and may_be_wrong:
                audited.add(trial.complication)
                wanted.append((trial, True))
    return wanted


def _look(storage: Storage, run: Manifest, request: Request, trial: Trial, is_audit: bool) -> Insight:
    import torch

    from sassy_ray.diagnosis.audit import audit
    from sassy_ray.diagnosis.requests import explain
    from sassy_ray.diagnosis.subject import Subject

    torch.set_num_threads(1)  # a fork has lost the others
    subject = Subject(
        storage, run, trial, request.axes.models[trial.model], request.axes.conditions[trial.complication]
    )
    return (audit if is_audit else explain)(subject)
