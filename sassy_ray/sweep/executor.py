"""The one queue through which a sweep trains: first its searches' samples, then its trials."""

from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from itertools import count

from sassy_ray.cluster.nodes import UnfitNode
from sassy_ray.cluster.resources import Resources
from sassy_ray.cluster.waiting import Watch
from sassy_ray.common.terminal import warn
from sassy_ray.runs.lease import Lease
from sassy_ray.study.trial import Trial, in_fold
from sassy_ray.sweep.display import Display
from sassy_ray.sweep.failures import Allocation
from sassy_ray.sweep.tasks import Assignment, StepReport, Task

# A generator that submits tasks and then yields the display to show them on. It is resumed once they have
# all ended, along with any that were submitted in the meantime.
Schedule = Generator[Display, None, None]


@dataclass
class Submission:
    """A task that has been submitted and has not ended."""

    task: Task
    label: Trial | None  # its line in the display, if it has one
    on_end: Callable[[StepReport], None]
    resources: Resources | None = None  # set when it leaves the queue
    is_running: bool = False


class Executor:
    """Queues tasks, follows them as they run, and retries those that run out of GPU memory.

    A backend takes tasks from it, and calls its `on_` methods with what becomes of them. That backend is
    Tune, in `tune_runner.py`.
    """

    def __init__(self, assignment: Assignment, resources: dict[str, Resources], lease: Lease) -> None:
        """`resources` are those of one task, by row."""
        self.assignment = assignment
        self._allocations = {row: Allocation(row, each) for row, each in resources.items()}
        self._lease = lease
        self._watch = Watch(resources.values())
        self._numbers = count()
        self._queue: deque[Submission] = deque()
        self._taken: dict[int, Submission] = {}  # by the number that the backend knows them by
        self._ended: deque[tuple[int, StepReport]] = deque()  # whose end is yet to be acted on
        self._warned: set[str] = set()
        self._schedule: Schedule
        self._display: Display

    def run(self, schedule: Schedule, backend: Callable[["Executor"], None]) -> None:
        """Train all that a schedule submits."""
        self._schedule = schedule
        with closing(schedule):
            if self.has_work():
                backend(self)

    def submit(self, task: Task, label: Trial | None, on_end: Callable[[StepReport], None]) -> None:
        """Queue a task. `on_end` gets its last report, and may submit more."""
        self._queue.append(Submission(task, label, on_end))

    def has_work(self) -> bool:
        """Act on the tasks that have ended, and tell whether any is left, in the queue or on a worker."""
        while self._ended:
            self._settle(*self._ended.popleft())
        while not self._queue and not self._taken:
            display = next(self._schedule, None)
            if display is None:
                return False
            self._display = display
            self._watch.reset()
        return True

    @property
    def has_queued(self) -> bool:
        """Whether `take_next` has a task to give."""
        return bool(self._queue)

    def take_next(self) -> tuple[int, Task, Resources]:
        """Hand the backend the first task in the queue, with a number to know it by and what it asks for."""
        submission = self._queue.popleft()
        submission.resources = self._allocations[submission.task.trial.model].resources
        number = next(self._numbers)
        self._taken[number] = submission
        return number, submission.task, submission.resources

    def on_start(self, number: int) -> None:
        """Note that a worker has taken up a task."""
        submission = self._taken[number]
        submission.is_running = True
        if submission.label:
            self._display.start(submission.label)

    def on_progress(self, number: int, report: StepReport) -> None:
        """Show a task's report on a step, and any warning that has not been shown before."""
        for warning in report.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                warn(warning)
        label = self._taken[number].label
        if label and report.epochs_done is not None:
            self._display.report(label, report.epochs_done, report.epochs_in_step, report.val_accuracy)

    def on_worker_lost(self, number: int) -> None:
        """Note that a task's worker has died, and that the backend will give it another."""
        submission = self._taken[number]
        name = submission.task.trial
        if sample := submission.task.sample:
            searched = name.model + in_fold(name.fold)
            warn(f"sample {sample.number} of {searched} lost its worker, and will continue.")
        else:
            warn(f"{name} lost its worker, and will continue from its last checkpoint.")
        self._pause(submission)

    def on_end(self, number: int, report: StepReport) -> None:
        """Note a task's last report.

        It is acted on later, since Tune would take an exception from here for the task's own failure.
        """
        self._ended.append((number, report))

    def on_tick(self) -> None:
        """Keep the display, `sassy status` and the watch on the cluster up to date. Call it often."""
        if not self.has_work():
            return
        running = [each for each in self._taken.values() if each.is_running]
        trials = [each.task.trial for each in running if each.task.sample is None]
        self._lease.holder.running = {trial.path: self._display.running[trial] for trial in trials}
        if running:
            self._watch.reset()
        else:
            self._watch()
        self._display.refresh()

    def _settle(self, number: int, report: StepReport) -> None:
        """Queue a task again if more GPU memory may mend it, and else tell its submitter how it ended."""
        if report.unfit_node:
            raise UnfitNode(report.unfit_node)
        submission = self._taken.pop(number)
        assert submission.resources is not None
        allocation = self._allocations[submission.task.trial.model]
        if report.failure and allocation.grow_for_retry(report.failure, submission.resources):
            self._pause(submission)
            self._queue.append(submission)
        else:
            submission.on_end(report)

    def _pause(self, submission: Submission) -> None:
        submission.is_running = False
        if submission.label:
            self._display.pause(submission.label)
