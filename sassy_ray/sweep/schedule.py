"""The order in which a sweep trains: the searches, then the trials, then those that start from a trial."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from sassy_ray.common.terminal import say
from sassy_ray.config.request import Request
from sassy_ray.metrics import ACCURACY, METRICS
from sassy_ray.runs import searches as search_files
from sassy_ray.runs.gathering import write_manifest
from sassy_ray.runs.records import FAILURE, trial_file
from sassy_ray.runs.searches import SearchResult
from sassy_ray.study.trial import Trial
from sassy_ray.sweep.display import Display
from sassy_ray.sweep.executor import Executor, Schedule
from sassy_ray.sweep.failures import Failure
from sassy_ray.sweep.halving import HalvingSearch
from sassy_ray.sweep.planning import SweepPlan
from sassy_ray.sweep.searching import run_searches
from sassy_ray.sweep.tasks import StepReport, Task
from sassy_ray.sweep.workload import workload


class SweepSchedule:
    """Submits a plan's searches and trials to the executor, and keeps track of how the trials end."""

    def __init__(
        self, request: Request, plan: SweepPlan, executor: Executor, unprepared: dict[Trial, Failure]
    ) -> None:
        """`unprepared` has the trials and searches whose inputs could not be precomputed."""
        self.manifest = plan.manifest  # it gains the searches' results
        self._request = request
        self._plan = plan
        self._executor = executor
        self._storage = executor.assignment.storage
        self._specs = executor.assignment.specs
        self._tasks = {trial: Task(trial) for trial in plan.specs}
        self._failures = dict(unprepared)
        self._done: set[Trial] = set()

    @property
    def failed(self) -> dict[Trial, str]:
        """The cause, for each trial that has not finished."""
        unknown = Failure("it did not finish")
        unfinished = [trial for trial in self._tasks if trial not in self._done]
        return {trial: self._failures.get(trial, unknown).cause for trial in unfinished}

    def steps(self) -> Schedule:
        """Return the schedule for the executor to run."""
        if self._plan.search_specs:
            yield from self._search()
        yield from self._train()

    def _search(self) -> Schedule:
        """Run the searches, and give each trial that awaits one its hyperparameters, or its failure."""
        searches = {
            trial: self._halving(trial) for trial in self._plan.searches if trial not in self._failures
        }
        endings = yield from run_searches(searches, self.manifest, self._executor)

        results = [ending for ending in endings.values() if isinstance(ending, SearchResult)]
        self.manifest = replace(self.manifest, searches=[*self.manifest.searches, *results])
        write_manifest(self._storage, self.manifest)
        for trial, search in searches.items():
            if isinstance(endings[trial], SearchResult):
                self._delete_folder(search.folder)
        if self._is_all_tuned():  # what is left there belongs to spaces or code that were given up
            self._delete_folder(search_files.FOLDER)

        for trial, search_spec in self._plan.search_specs.items():
            ending = self._failures.get(search_spec.trial) or endings[search_spec.trial]
            if isinstance(ending, Failure):
                self._failures[trial] = ending._replace(cause=f"in its search, {ending.cause}")
            else:
                self._tasks[trial] = Task(trial, ending.hyperparameters)

    def _halving(self, trial: Trial) -> HalvingSearch:
        space = self._request.rows[trial.model].space
        return HalvingSearch(self._specs[trial], space, self.manifest, self._request.searcher, self._storage)

    def _is_all_tuned(self) -> bool:
        """Tell whether every search of the run has ended, also those of earlier sweeps' rows."""
        manifest = self.manifest
        searched = [trial for trial in manifest.trials if manifest.models[trial.model].is_searched]
        return all(manifest.search_of(trial) for trial in searched)

    def _delete_folder(self, folder: str) -> None:
        for name in filter(search_files.SEARCH_FILE.fullmatch, self._storage.files(folder)):
            self._storage.delete(name)

    def _train(self) -> Schedule:
        """Run the trials. Those that can start from a plain trial's last weights wait for the others."""
        specs = {trial: task.spec(self._specs) for trial, task in self._tasks.items()}
        work = workload(self.manifest, specs)
        with Display(work, noun="trials", heading="Starting workers") as display:
            first = []
            later = []
            for trial in work:
                if trial in self._failures:
                    self._fail(trial, self._failures[trial], display)
                elif self._starts_from_plain_trial(trial):
                    later.append(trial)
                else:
                    first.append(trial)
            for trials in (first, later):
                for trial in trials:
                    self._executor.submit(self._tasks[trial], trial, partial(self._on_end, trial, display))
                yield display

    def _starts_from_plain_trial(self, trial: Trial) -> bool:
        spec = self._specs[trial]
        if spec.method is None or not spec.method.begins_plainly:
            return False
        plain = self._specs.get(trial._replace(model=spec.architecture.name))
        return plain is not None and plain.keeps_last_weights

    def _on_end(self, trial: Trial, display: Display, report: StepReport) -> None:
        if report.failure:
            self._fail(trial, report.failure, display)
            return
        if report.selected:
            say(f"done: {trial}: {self._scores_text(report.selected)}")
        self._done.add(trial)
        display.end(trial)

    def _scores_text(self, scores: dict[str, float]) -> str:
        text = f"val {scores[ACCURACY.column('val')]:.3f}, test {scores[ACCURACY.column('test')]:.3f}"
        metric = METRICS.get(self.manifest.judging.metric, ACCURACY)
        if metric != ACCURACY and metric.column("test") in scores:
            text += f", {metric.title} {scores[metric.column('test')]:.3f}"
        return text

    def _fail(self, trial: Trial, failure: Failure, display: Display) -> None:
        """Say why a trial failed, and store that for `sassy status`."""
        self._failures[trial] = failure
        say(f"failed: {trial}: {failure.cause}")
        text = f"{failure.cause}\n\n{failure.details}"
        with suppress(OSError):  # the failure may be that the disk is full
            self._storage.write(trial_file(trial, FAILURE), text.encode(errors="replace"))
        display.end(trial, failed=True)
