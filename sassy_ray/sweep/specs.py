"""Makes the spec of a request's trial, and checks that each row can work under each complication and fold."""

from dataclasses import replace

from sassy_ray.common.errors import InputError
from sassy_ray.config.request import Request
from sassy_ray.config.rows import Row
from sassy_ray.runs.manifest import Manifest
from sassy_ray.study.complications import BASE, as_condition
from sassy_ray.study.trial import Trial, fold_numbers, in_fold
from sassy_ray.training.spec import TrialSpec, spec_of
from sassy_ray.usercode.faults import users_code

NO_RULES = "the data's rules are not known, and --rules does not give them"


def trial_spec(request: Request, manifest: Manifest, trial: Trial) -> TrialSpec:
    """Return the spec of one of the request's trials, or of a search for one."""
    row = request.rows[trial.model]
    # A search runs under the base condition even where the grid leaves that out.
    condition = request.conditions.get(trial.complication) or as_condition(BASE)
    # A CUDA graph would skip whatever a user's code does in Python.
    info = manifest.models[row.name]
    is_built_in = not info.code and not info.method_code
    return replace(
        spec_of(manifest, trial, row.architecture, condition, row.method),
        keeps_last_weights=_is_continued_by_a_method(request, row),
        uses_cuda_graphs=request.execution.cuda_graphs and is_built_in and row.input.fits_cuda_graph,
    )


def _is_continued_by_a_method(request: Request, plain: Row) -> bool:
    """Tell whether another row's first stage is this row's training, and so can start from its weights."""
    if request.settings.search:  # tuned rows train with hyperparameters of their own
        return False
    return any(
        row.architecture.name == plain.name and row.method is not None and row.method.begins_plainly
        for row in request.rows.values()
    )


def checked_rows(request: Request, manifest: Manifest) -> Manifest:
    """Refuse a row that cannot work, and return the manifest with what each of the others is told."""
    models = dict(manifest.models)
    for row in request.rows.values():
        trains_plainly = row.method is not None and row.name == row.architecture.name
        if trains_plainly:
            continue
        trials = [
            Trial(row.name, complication, request.seeds[0], fold)
            for complication in request.conditions
            for fold in fold_numbers(request.settings.folds)
        ]
        told = max(_checked_trial(request, manifest, trial) for trial in trials)
        models[row.name] = replace(models[row.name], told=told)
    return replace(manifest, models=models)


def _checked_trial(request: Request, manifest: Manifest, trial: Trial) -> str:
    """Refuse a trial that cannot work. Return what it is given besides the training labels, in words."""
    where = f"under {trial.complication}{in_fold(trial.fold)}"
    with users_code(f"checking {trial.model} {where}"):
        spec = trial_spec(request, manifest, trial)
        if fitter := spec.architecture.fitter:
            refusal = NO_RULES if fitter.takes_rules and not spec.rules else ""
            told = "" if refusal else fitter.told(spec.rules)
        else:
            assert spec.method is not None
            refusal = spec.method.refusal(spec)
            told = spec.method.told(spec)
    if refusal:
        raise InputError(f"{trial.model} cannot work {where}: {refusal}. Leave one of the two out.")
    return told
