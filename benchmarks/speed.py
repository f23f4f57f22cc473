"""Time whole sweeps beside a scikit-learn script, an earlier commit and other runtimes, and print one table.

Both sides of a row take turns on the same cores, so run it on a quiet machine. It takes 35 minutes on two.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import features
import large
import numpy as np
import ours
import pandas as pd
import torch
from sklearn_sweep import METHODS
from versions import CHECKOUT, Version, seconds_to_run

from sassy_ray.cli.sweep import add_arguments
from sassy_ray.common.machine import cores
from sassy_ray.runs.opening import find_run
from sassy_ray.runs.records import read_records

RESNET18 = "timm/resnet18.tv_in1k"
DINOV2 = "timm/vit_small_patch14_dinov2.lvd142m"
SMOKE_TRIAL = ["--preset", "smoke", "--models", "concept_learner", "--complications", "confounder"]


class Row(NamedTuple):
    """One line of the table."""

    work: str
    ours: str
    against: str
    result: str

    def __str__(self) -> str:
        return f"| {' | '.join(self)} |"


def speed_up(work: str, our_seconds: float, rival: str, their_seconds: float) -> Row:
    """Return a row that says how many times as fast as a rival we are."""
    ratio = their_seconds / our_seconds
    return Row(work, f"{our_seconds:.1f} s", f"{rival}: {their_seconds:.1f} s", f"{ratio:.2f}x")


def in_turns(rounds: int, *sides: Callable[[], float]) -> list[float]:
    """Return each side's median seconds. They take turns, since a machine's speed drifts."""
    timings = [[side() for side in sides] for _ in range(rounds)]
    return [median(seconds) for seconds in zip(*timings, strict=True)]


def seeds(number: int) -> list[str]:
    """Return the option for so many seeds."""
    return ["--seeds", *map(str, range(number))]


def workers_seconds(folder: Path) -> tuple[float, float]:
    """Return the seconds of a run's epochs, and the workers' seconds from the first epoch to the last."""
    run = find_run(str(folder))
    assert run is not None
    records = read_records(run.storage, run.manifest.trials)
    epochs = pd.DataFrame(epoch for _, record in records for epoch in record.history)
    starts = epochs["time"] - epochs["seconds"]
    return epochs["seconds"].sum(), cores() * (epochs["time"].max() - starts.min())


class Benchmark:
    """Each public method measures a part of the table."""

    def __init__(self, data: Path, label: str, now: Version, before: Version, rounds: int) -> None:
        self.now = now
        self.before = before
        self.rounds = rounds
        self.frozen = ["--data", str(data.resolve()), "--label", label, "--image-size", "64"]
        self.frozen += ["--models", f"frozen:{RESNET18}"]

    def script(self) -> Iterator[Row]:
        """96 frozen trials: four complications, four methods and six seeds."""
        options = [*self.frozen, "--methods", *METHODS, *seeds(6)]
        self._cache_features(self.before)
        self._cache_features(self.now)
        rival = ScikitLearnScript(options, self.now.scratch)
        runs = []

        def our_seconds() -> float:
            sweep = self.now.sweep(*options)
            runs.append(sweep.run)
            return sweep.seconds

        now, script, before = in_turns(
            self.rounds, our_seconds, rival.seconds, lambda: self.before.sweep(*options).seconds
        )
        yield speed_up("96 frozen trials, with their report", now, "scikit-learn", script)
        yield rival.accuracy_beside(runs[0])
        yield speed_up("The same", now, self.before.name, before)

    def folds(self) -> Iterator[Row]:
        """The same trials in five folds."""
        options = [*self.frozen, "--methods", *METHODS, *seeds(6), "--folds", "5"]
        self._cache_features(self.now)
        rival = ScikitLearnScript(options, self.now.scratch)
        sweep = self.now.sweep(*options)
        yield speed_up("The 96 with `--folds 5`", sweep.seconds, "scikit-learn", rival.seconds())
        yield rival.accuracy_beside(sweep.run)

    def trials(self) -> Iterator[Row]:
        """100 and 1,000 small trials."""
        self._cache_features(self.now)
        few = self.now.sweep(*self.frozen, *seeds(25))
        many = self.now.sweep(*self.frozen, *seeds(250))
        growth = f"{many.seconds / few.seconds:.1f} times as long"
        yield Row("1,000 small trials", f"{many.seconds:.1f} s", f"100: {few.seconds:.1f} s", growth)

        training, working = workers_seconds(many.run)
        against = f"the workers' time: {working:.1f} s"
        yield Row("Their epochs", f"{training:.1f} s", against, f"{training / working:.0%}")

    def smoke(self) -> Iterator[Row]:
        """One tiny trial, which is nearly all fixed cost."""
        self.now.sweep(*SMOKE_TRIAL)
        self.before.sweep(*SMOKE_TRIAL)
        now, before = in_turns(
            self.rounds,
            lambda: self.now.sweep(*SMOKE_TRIAL).seconds,
            lambda: self.before.sweep(*SMOKE_TRIAL).seconds,
        )
        yield speed_up("One trial of `--preset smoke`, from a warm cache", now, self.before.name, before)

    def features(self) -> Iterator[Row]:
        """Frozen features, in float32."""
        for title, backbone in {"ResNet18": RESNET18, "DINOv2": DINOV2}.items():
            peers = features.milliseconds(backbone)
            our_time = peers.pop("ours")
            against = "; ".join(f"{name}: {time:.1f} ms" for name, time in peers.items())
            ratio = min(peers.values()) / our_time
            yield Row(f"An image's features, {title}", f"{our_time:.1f} ms", against, f"{ratio:.2f}x")

    def images(self) -> Iterator[Row]:
        """20,000 and 200,000 small images."""
        few = large.measure(20_000)
        many = large.measure(200_000)
        growth = f"{many.seconds / few.seconds:.1f} times as long"
        yield Row("200,000 images", f"{many.seconds:.1f} s", f"20,000: {few.seconds:.1f} s", growth)
        yield Row("The peak of that sweep's own process", f"{many.own_bytes / 1e9:.2f} GB", "", "")

    def demo(self) -> Iterator[Row]:
        """The demo's 75 trials, with the rendering of its scenes."""
        self.now.empty_cache()
        seconds = self.now.sweep("--preset", "demo").seconds
        yield Row("The demo, from an empty cache", f"{seconds:.1f} s", "", "")

    def _cache_features(self, version: Version) -> None:
        if not (version.cache / "features").exists():
            version.sweep(*self.frozen, "--complications", "none", *seeds(1))


class ScikitLearnScript:
    """Runs sklearn_sweep.py on the very features, labels and splits that a sweep's trials get."""

    def __init__(self, options: list[str], scratch: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.scores = self.folder / "scores.csv"
        parser = argparse.ArgumentParser()
        add_arguments(parser)
        for spec in ours.specs_of(parser.parse_args([*options, "--out", str(self.folder / "run")])):
            trial = spec.trial
            file = self.folder / f"{trial.complication}-{trial.seed}-{trial.fold}.npz"
            if file.exists():  # the methods share it
                continue
            arrays: dict[str, Any] = {}
            for split in spec.splits:
                feed = spec.input.feed(spec, split, torch.device("cpu"))
                arrays[f"x_{split}"] = feed.inputs(torch.arange(len(feed))).numpy()
                arrays[f"y_{split}"] = feed.labels.numpy()
            np.savez(file, **arrays)

    def seconds(self) -> float:
        """Time the script."""
        script = CHECKOUT / "benchmarks" / "sklearn_sweep.py"
        return seconds_to_run([sys.executable, str(script), str(self.folder), str(self.scores)], self.folder)

    def accuracy_beside(self, run: Path) -> Row:
        """Compare the script's test scores with those of a run of the same options."""
        our_score = pd.read_parquet(run / "results.parquet").test_balanced_acc.mean()
        their_score = pd.read_csv(self.scores).test.mean()
        against = f"scikit-learn: {their_score:.3f}"
        return Row(
            "Their mean balanced accuracy", f"{our_score:.3f}", against, f"{our_score - their_score:+.3f}"
        )


PARTS = [name for name in vars(Benchmark) if not name.startswith("_")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="labelled images in three or more classes, such as HAM10000")
    parser.add_argument("--label", default="dx", help="its column of classes (default: dx)")
    parser.add_argument("--against", default="d2af775", help="the earlier commit (default: d2af775)")
    parser.add_argument("--rounds", type=int, default=3, help="timings of each short sweep (default: 3)")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts of the table")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the runs and the caches")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        scratch = (options.keep or Path(temporary)).resolve()
        for name in ("now", "before"):
            (scratch / name).mkdir(parents=True, exist_ok=True)
        now = Version("ours", CHECKOUT, scratch / "now")
        before = Version.of_commit(options.against, scratch / "before")
        os.environ["SASSY_CACHE_DIR"] = str(now.cache)
        benchmark = Benchmark(options.data, options.label, now, before, options.rounds)

        print(Row("Work", "Ours", "Against", "Result"))
        print("|---|---|---|---|", flush=True)
        for part in options.only:
            for row in getattr(benchmark, part)():
                print(row, flush=True)


if __name__ == "__main__":
    main()
