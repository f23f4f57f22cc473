"""The sweep's progress display: a bar with the time left, and the trials that are running."""

import time
from collections import defaultdict
from statistics import mean
from typing import Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from sassy_ray.common.terminal import LOG_EVERY, console, duration, say
from sassy_ray.study.trial import Trial
from sassy_ray.sweep.workload import Work

MOST_SHOWN = 12  # running trials
REDRAW_SECONDS = 0.5  # in a terminal


class Display:
    """Shows the progress of some trials. It redraws in a terminal, and writes a line now and then in a log.

    The time left comes from the guessed `work`, corrected for each row by how long its epochs really take.
    """

    def __init__(
        self, work: dict[Trial, Work], noun: str = "trials", heading: str = "Starting workers"
    ) -> None:
        self.running: dict[Trial, int] = {}  # the epochs done
        self._work = work
        self._noun = noun
        self._heading = heading  # the first line in a log
        self._epochs_left = {trial: each.epochs for trial, each in work.items()}  # of those not yet ended
        self._val_accuracy: dict[Trial, float | None] = {}  # from a trial's first report on
        self._failed = 0
        self._most_at_once = 0

        # By row: the guessed seconds of the epochs done, and the real ones with start-up and saving.
        self._guessed_seconds: dict[str, float] = defaultdict(float)
        self._real_seconds: dict[str, float] = defaultdict(float)
        self._epochs_of_finished: dict[str, list[int]] = defaultdict(list)  # which patience may cut short
        self._timed_until: dict[Trial, float] = {}
        self._workers_freed_at: list[float] = []

        self._started_at = time.monotonic()
        self._drawn_at = self._started_at
        self._live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)

    def __enter__(self) -> Self:
        if console.is_terminal:
            self._live.start()
        else:
            say(self._heading)
        return self

    def __exit__(self, *_: object) -> None:
        if console.is_terminal:
            self._live.stop()

    def start(self, trial: Trial) -> None:
        """Note that a worker has taken up a trial."""
        self.running[trial] = self._work[trial].epochs - self._epochs_left[trial]
        # The wait for Tune to hand a worker its next trial counts as part of that trial.
        if self._workers_freed_at:
            self._timed_until[trial] = self._workers_freed_at.pop(0)
        else:
            self._timed_until[trial] = time.monotonic()
        self._val_accuracy.pop(trial, None)
        self._most_at_once = max(self._most_at_once, len(self.running))

    def report(self, trial: Trial, epochs_done: int, epochs_in_step: int, val_accuracy: float | None) -> None:
        """Note a trial's progress. `epochs_in_step` leaves out those that a checkpoint gave it."""
        work = self._work[trial]
        if epochs_in_step:
            now = time.monotonic()
            self._guessed_seconds[trial.model] += epochs_in_step * work.epoch_seconds
            self._real_seconds[trial.model] += now - self._timed_until[trial]
            self._timed_until[trial] = now
        self.running[trial] = epochs_done
        self._val_accuracy[trial] = val_accuracy
        self._epochs_left[trial] = work.epochs - epochs_done

    def pause(self, trial: Trial) -> None:
        """Note that a trial waits for a worker again."""
        self.running.pop(trial, None)

    def end(self, trial: Trial, failed: bool = False) -> None:
        """Note that a trial has ended, whether or not it ever ran."""
        if failed:
            self._failed += 1
        elif trial in self.running:
            self._epochs_of_finished[trial.model].append(self.running[trial])
            self._workers_freed_at.append(time.monotonic())
        self.running.pop(trial, None)
        self._epochs_left.pop(trial, None)

    def seconds_left(self) -> float | None:
        """Estimate the time until all the trials have ended. None until an epoch has been timed."""
        guessed = sum(self._guessed_seconds.values())
        if not guessed:
            return None
        # A pace is real seconds for each guessed one. A row that has not been timed goes by that of all.
        overall_pace = sum(self._real_seconds.values()) / guessed
        paces = {row: self._real_seconds[row] / each for row, each in self._guessed_seconds.items() if each}
        usual_epochs = {row: mean(epochs) for row, epochs in self._epochs_of_finished.items()}

        seconds = []
        for trial, epochs_left in self._epochs_left.items():
            work = self._work[trial]
            spared_by_patience = work.epochs - usual_epochs.get(trial.model, work.epochs)
            epochs = max(epochs_left - spared_by_patience, min(epochs_left, 1))
            left = epochs * work.epoch_seconds * paces.get(trial.model, overall_pace)
            if trial in self.running:
                left = max(0, left - (time.monotonic() - self._timed_until[trial]))
            seconds.append(left)
        # The workers share the trials, but no two can share one.
        return max([sum(seconds) / self._most_at_once, *seconds])

    def refresh(self) -> None:
        """Show how things stand, unless that was done only a moment ago."""
        interval = REDRAW_SECONDS if console.is_terminal else LOG_EVERY
        if time.monotonic() - self._drawn_at < interval:
            return
        self._drawn_at = time.monotonic()
        seconds_left = self.seconds_left()
        summary = self._summary(seconds_left)
        if console.is_terminal:
            self._live.update(Group(self._bar(summary, seconds_left), self._running_lines()), refresh=True)
        else:
            say(summary)

    def _summary(self, seconds_left: float | None) -> str:
        done = len(self._work) - len(self._epochs_left) - self._failed
        parts = [f"{done} of {len(self._work)} {self._noun} done"]
        if self._failed:
            parts.append(f"{self._failed} failed")
        parts.append(f"{len(self.running)} running")
        if seconds_left is not None:
            hedge = "up to" if self._may_stop_sooner() else "about"
            parts.append(f"{hedge} {duration(seconds_left)} left")
        elif self.running:
            parts.append("timing the first epoch")
        else:
            parts.append("starting workers")
        return ", ".join(parts)

    def _may_stop_sooner(self) -> bool:
        """Tell whether the estimate counts every epoch of a row that patience has yet to cut short."""
        return any(
            self._work[trial].has_patience and trial.model not in self._epochs_of_finished
            for trial in self._epochs_left
        )

    def _bar(self, summary: str, seconds_left: float | None) -> RenderableType:
        spent = time.monotonic() - self._started_at
        share_done = 0 if seconds_left is None else spent / (spent + seconds_left)
        line = Table.grid(padding=(0, 1))
        line.add_row(ProgressBar(1, share_done, width=24), Text(summary))
        return line

    def _running_lines(self) -> RenderableType:
        lines = Table.grid(padding=(0, 2))
        for trial, epochs_done in list(self.running.items())[:MOST_SHOWN]:
            val_accuracy = self._val_accuracy.get(trial)
            score = "" if val_accuracy is None else f"val {val_accuracy:.3f}"
            lines.add_row(Text(f"  {trial}"), f"epoch {epochs_done}/{self._work[trial].epochs}", score)
        if len(self.running) > MOST_SHOWN:
            lines.add_row(f"  and {len(self.running) - MOST_SHOWN} more")
        return lines
