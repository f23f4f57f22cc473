"""Time each row of Table 3 against plain PyTorch: samples of both, interleaved, scaled to the whole row."""

import argparse
import json
import os
import platform
import tempfile
import textwrap
import time
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import baseline
import floor
import ours
import timing
import torch
from workload import GIVEN_SPLITS, Workload, paper_workload, write_images

from sassy_ray.clevr.inputs.bank import SHARD
from sassy_ray.common.machine import cores
from sassy_ray.common.terminal import progress
from sassy_ray.config.presets import PAPER_MODELS
from sassy_ray.data.preparation import prepare
from sassy_ray.inputs.base import input_of
from sassy_ray.study.architectures import MODELS
from sassy_ray.training.device import configure, device_name, tune_allocator

BANK_IMAGES = 12  # in each sample of the bank on a CPU, which takes images one at a time
PATIENCE = 480  # seconds; no round starts that would end later, so that a slow machine finishes too
CPU_TERMS = (
    "Each side has one core: a process of its own with one PyTorch thread and no loader processes, as a "
    "sweep runs one trial on each core. Times are processor time, with every thread counted."
)
GPU_TERMS = (
    "Each side runs one trial at a time on the whole GPU, in float32 without TF32, and may use every core. "
    "Times are wall-clock time."
)


@dataclass(eq=False)
class TimedWork:
    """Some work that is timed once in each round."""

    timer: Callable[[], float]  # does the work, and returns its seconds
    repeats: float  # how many times a row does this much
    seconds: list[float] = field(default_factory=list)  # in each round

    def hours(self) -> list[float]:
        """Return the time for the whole row, by each round's timing."""
        return [seconds * self.repeats / 3600 for seconds in self.seconds]


@dataclass
class Contest:
    """One architecture's two sides."""

    baseline: TimedWork
    ours: dict[str, list[TimedWork]]  # by stage
    flops: float  # ours, for the whole row

    @property
    def our_work(self) -> list[TimedWork]:
        """All that our side times, whatever its stage."""
        return [work for stage in self.ours.values() for work in stage]


def set_up(
    models: list[str], workload: Workload, scratch: Path, device: torch.device, baseline_process: Executor
) -> dict[str, Contest]:
    """Write stand-in images, and build each model's two sides, ready to be timed."""
    on_cpu = device.type == "cpu"
    folder = scratch / "images"
    training = workload.training
    # Where an epoch takes seconds, it is timed whole. Elsewhere one batch stands for it.
    whole_epoch = workload.epoch()
    epoch_on_pixels = workload.epoch(training.batch_size) if on_cpu else whole_epoch
    stored = workload.epoch(training.batch_size if on_cpu else 4 * training.batch_size)
    write_images(folder, stored)
    dataset = prepare(folder, [training.image_size], splitting=GIVEN_SPLITS)
    slots = ours.untrained_slots(scratch)

    def timed(work: Callable[[], object], repeats: float) -> TimedWork:
        return TimedWork(partial(timing.clock, device, work), repeats)

    def time_baseline(name: str) -> float:
        job = baseline_process.submit(baseline.time_epoch, name, folder, epoch_on_pixels, training, device)
        return job.result()

    prepare_images = partial(ours.prepare_afresh, folder, training.image_size)
    preparation = timed(prepare_images, sum(workload.sizes) / sum(stored))

    on_tables = [name for name in models if input_of(MODELS[name]).gives_tables]
    bank = []
    bank_flops = 0.0
    if on_tables:
        images = BANK_IMAGES if on_cpu else SHARD
        for precomputation, repeats in ours.bank_samples(dataset, slots, workload, images):
            fill = partial(ours.fill, precomputation, device)
            bank.append(timed(fill, repeats))
            bank_flops += floor.flops(fill) * repeats

    contests = {}
    for name in models:
        epoch = whole_epoch if name in on_tables else epoch_on_pixels
        trainer = ours.trainer(MODELS[name], dataset, slots, workload, epoch, device)
        stages = {
            "preparation": [preparation],
            "bank": [],
            "training": [timed(trainer.run_epoch, workload.repeats(epoch))],
        }
        flops = floor.training_flops(trainer, workload)
        if name in on_tables:
            stages["bank"] = bank
            flops += bank_flops
        plain = TimedWork(partial(time_baseline, name), workload.repeats(epoch_on_pixels))
        contests[name] = Contest(plain, stages, flops)
    return contests


def run_rounds(contests: list[Contest], rounds: int, deadline: float, device: torch.device) -> list[float]:
    """Time all the contests' work in turn, in each round. Return each round's rate of a matrix product."""
    turns = []
    for contest in contests:
        # The rows share their preparation and bank, which are timed once.
        turns += [work for work in (contest.baseline, *contest.our_work) if work not in turns]

    rates = []
    with progress("Timing", rounds * len(turns)) as advance:
        for _ in range(rounds):
            started = time.monotonic()
            rates.append(floor.product_rate(device))
            for work in turns:
                work.seconds.append(work.timer())
                advance(1)
            turns.reverse()  # so that neither side always goes first
            round_seconds = time.monotonic() - started
            if time.monotonic() + round_seconds > deadline:
                break
    return rates


def measure(
    models: list[str], workload: Workload, rounds: int, device: torch.device, baseline_process: Executor
) -> dict[str, Any]:
    """Return the report. Each row is charged in full for the preparation and bank that rows share."""
    deadline = time.monotonic() + PATIENCE
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, SASSY_CACHE_DIR=scratch):
        contests = set_up(models, workload, Path(scratch), device, baseline_process)
        rates = run_rounds(list(contests.values()), rounds, deadline, device)
    rows = {name: summarise(contest, max(rates)) for name, contest in contests.items()}
    return {
        "speedup": {name: figures["speedup"] for name, figures in rows.items()},
        "rows": rows,
        "scaled": True,
        "method": describe_method(workload, len(rates), max(rates), device),
        "rounds": len(rates),
        "product_flops_per_second": max(rates),
        "hardware": describe_hardware(device),
        "torch": torch.__version__,
    }


def summarise(contest: Contest, rate: float) -> dict[str, Any]:
    """Return one row's figures, given the machine's FLOPs a second."""
    stage_hours = {}
    for name, stage in contest.ours.items():
        stage_hours[name] = sum(median(work.hours()) for work in stage)
    our_hours = sum(stage_hours.values())
    baseline_hours = median(contest.baseline.hours())
    floor_hours = contest.flops / rate / 3600

    speedups = []
    for index, hours in enumerate(contest.baseline.hours()):
        speedups.append(hours / sum(work.hours()[index] for work in contest.our_work))
    return {
        "speedup": baseline_hours / our_hours,
        "speedup_by_round": speedups,
        "baseline_hours": baseline_hours,
        "our_hours": our_hours,
        "our_hours_by_stage": stage_hours,
        "flops": contest.flops,
        "floor_hours": floor_hours,
        "over_floor": our_hours / floor_hours,
    }


def describe_method(workload: Workload, rounds: int, rate: float, device: torch.device) -> str:
    """Say how the figures were made, and what they leave out."""
    terms = CPU_TERMS if device.type == "cpu" else GPU_TERMS
    scored = workload.sizes.val + workload.sizes.test
    return (
        f"Hours are scaled, not run: samples are timed in turn (rounds: {rounds}), and each one's median is "
        f"multiplied up to {workload.trials} trials of {workload.training.epochs} epochs, an epoch training "
        f"on {workload.epoch().train} images on average and scoring {scored}. Ours counts "
        "the whole preparation and bank in every row that uses them. Neither side counts start-up, logs or "
        f"checkpoints. {terms} The floor is the FLOPs that our "
        f"side executes, at the {rate / 1e9:.0f} GFLOP/s of a large matrix product here."
    )


def describe_hardware(device: torch.device) -> str:
    """Name the processor, and the GPU if one was used."""
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    host = f"{processor} ({torch.backends.cpu.get_cpu_capability()}), {cores()} cores"
    return host if device.type == "cpu" else f"{device_name(device)}; {host}"


def as_text(report: dict[str, Any]) -> str:
    """Lay out the report as a table, between its hardware and its method."""

    def line(name: str, cells: list[str]) -> str:
        return f"{name:20}" + "".join(f"{cell:>11}" for cell in cells)

    hour_headings = ["Plain, h", "Ours, h", "Preparing", "Bank", "Training"]
    table = [line("Row", [*hour_headings, "Speed-up", "By round", "Floor, h", "Ours/floor"])]
    for name, row in report["rows"].items():
        hours = [row["baseline_hours"], row["our_hours"], *row["our_hours_by_stage"].values()]
        cells = [
            *(f"{value:.3g}" for value in hours),
            f"{row['speedup']:.3g}x",
            f"{min(row['speedup_by_round']):.3g}-{max(row['speedup_by_round']):.3g}",
            f"{row['floor_hours']:.3g}",
            f"{row['over_floor']:.2f}x",
        ]
        table.append(line(name, cells))
    heading = f"{report['hardware']}; PyTorch {report['torch']}"
    return "\n\n".join([heading, "\n".join(table), textwrap.fill(report["method"], 110)])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=PAPER_MODELS, default=PAPER_MODELS, help="default: all four")
    add("--rounds", type=int, choices=range(1, 10), default=3, help="timings of each piece of work")
    add("--json", action="store_true", help="print a JSON object, not a table")
    options = parser.parse_args(arguments)
    with ProcessPoolExecutor(1, get_context("spawn")) as baseline_process:
        # Start the process at once, so that it inherits none of our settings.
        baseline_process.submit(os.getpid).result()
        tune_allocator()
        models = list(dict.fromkeys(options.models))
        report = measure(models, paper_workload(), options.rounds, configure(1, 1.0), baseline_process)
    print(json.dumps(report, indent=2) if options.json else as_text(report))


if __name__ == "__main__":
    main()
