"""Turns a request into a plan: the run's manifest, and a spec for each trial that is still to be trained.

Planning never imports Ray. Where no trial is missing it builds no model, and so does without torch too.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from sassy_ray.common.errors import InputError
from sassy_ray.config.request import Request
from sassy_ray.config.search import SEARCH_SEED
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.summary import summarise
from sassy_ray.models.weights import Weights
from sassy_ray.runs import migrations
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.opening import Run
from sassy_ray.runs.resume_checks import joined
from sassy_ray.study.complications import BASE
from sassy_ray.study.trial import Trial, in_fold
from sassy_ray.sweep.fetching import fetch_dataset, fetch_weights
from sassy_ray.sweep.recording import RequestFingerprints, fingerprints_of, manifest_of
from sassy_ray.sweep.specs import checked_rows, trial_spec
from sassy_ray.training.memory import Memory, estimate
from sassy_ray.training.spec import TrialSpec

SEARCH_SPLITS = ("train", "val")  # a search never sees the test set


@dataclass(frozen=True)
class SweepPlan:
    """All that a sweep works out before it needs Ray."""

    manifest: Manifest  # of the whole run, earlier sweeps included
    specs: dict[Trial, TrialSpec]  # of the trials to train
    search_specs: dict[Trial, TrialSpec]  # for each trial that awaits a search, what that search trains
    memory: dict[str, Memory]  # that one trial takes, by row
    late_imports: dict[str, str]  # a hash of each module that the user's functions import as they run
    accepted_changes: list[str]  # of the user's code, under --accept-changed-code

    @property
    def searches(self) -> dict[Trial, TrialSpec]:
        """The spec of each search to run, by its own trial. Several of the grid's trials share one."""
        return {spec.trial: spec for spec in self.search_specs.values()}


class Materials(NamedTuple):
    """What a plan is made from. Most refusals, and all long waits, come while these are gathered."""

    fingerprints: RequestFingerprints
    earlier: Manifest | None  # of the run so far
    weights: dict[str, Weights]  # by option
    dataset: Dataset


def gather_materials(request: Request, run: Run | None, missing: Collection[Trial]) -> Materials:
    """Fingerprint the user's code, and bring the weights and the data into the cache."""
    # Fingerprints come before any of the user's code runs, which may change the values that it refers to.
    fingerprints = fingerprints_of(request)
    earlier = None
    if run:
        earlier = migrations.with_current_fingerprints(run.manifest, request.rows, request.conditions)

    # Weights come before the data, so that a mistake in them costs no long download.
    weights = fetch_weights(request)
    dataset = fetch_dataset(request, run)
    if missing and (dataset.class_names or dataset.notes or dataset.leaks or dataset.account):
        summarise(dataset)
    return Materials(fingerprints, earlier, weights, dataset)


def make_plan(
    request: Request, run: Run | None, missing: Collection[Trial], materials: Materials | None = None
) -> SweepPlan:
    """Check all that the `missing` trials need, and join them to the run so far, if there is one.

    It gathers the materials unless it is given them. This writes to the cache, and never to the run.
    """
    fingerprints, earlier, weights, dataset = materials or gather_materials(request, run, missing)
    manifest = manifest_of(request, fingerprints, dataset, weights, earlier, will_train=bool(missing))
    manifest = checked_rows(request, manifest)
    accepted_changes: list[str] = []
    if run and earlier:
        accept = request.execution.accept_changed_code
        manifest, accepted_changes = joined(run.storage, earlier, manifest, missing, accept)

    specs = {trial: trial_spec(request, manifest, trial) for trial in missing}
    return SweepPlan(
        manifest=manifest,
        specs=specs,
        search_specs=_search_specs(request, manifest, missing),
        memory=_memory_by_row(specs),
        late_imports=fingerprints.late_imports,
        accepted_changes=accepted_changes,
    )


def _search_specs(request: Request, manifest: Manifest, missing: Collection[Trial]) -> dict[Trial, TrialSpec]:
    """For each trial whose row is yet to be tuned, return the spec that its search starts from.

    Each fold has its own search, since one fold's train and val hold the others' test images.
    """
    searches: dict[Trial, TrialSpec] = {}
    by_trial = {}
    for trial in missing:
        if not request.rows[trial.model].space or manifest.search_of(trial):
            continue
        complication = trial.complication if request.settings.search_each else (manifest.base or BASE)
        searched = Trial(trial.model, complication, SEARCH_SEED, trial.fold)
        if searched not in searches:
            searches[searched] = _search_spec(request, manifest, searched)
        by_trial[trial] = searches[searched]
    return by_trial


def _search_spec(request: Request, manifest: Manifest, searched: Trial) -> TrialSpec:
    """Return the spec of one search, or refuse a method that cannot work on the data that it would get."""
    spec = replace(trial_spec(request, manifest, searched), splits=SEARCH_SPLITS)
    if spec.method and (reason := spec.method.refusal(spec)):
        raise InputError(
            f"{searched.model} cannot be tuned under the base condition{in_fold(searched.fold)}: {reason}. "
            "Pass --search-each."
        )
    return spec


def _memory_by_row(specs: dict[Trial, TrialSpec]) -> dict[str, Memory]:
    """Estimate the memory of one trial of each row. Rows that share an architecture share the estimate."""
    one_spec_each = {spec.architecture.name: spec for spec in specs.values()}
    by_architecture = {name: estimate(spec) for name, spec in one_spec_each.items()}
    return {trial.model: by_architecture[spec.architecture.name] for trial, spec in specs.items()}
