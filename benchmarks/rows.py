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
from workload import Row, paper_row, write_images

from sassy_ray.clevr.inputs.bank import SHARD
from sassy_ray.common.machine import cores
from sassy_ray.common.terminal import progress
from sassy_ray.data.preparation import prepare
from sassy_ray.study.architectures import BUILT_IN_MODELS, PAPER_MODELS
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


@dataclass
class Piece:
    """Some work that is timed once in each round."""

    timer: Callable[[], float]  # does the work, and returns its seconds
    scale: float  # how many times a row does this much
    seconds: list[float] = field(default_factory=list)

    def hours(self) -> list[float]:
        """For the whole row, by each round's timing."""
        return [seconds * self.scale / 3600 for seconds in self.seconds]


@dataclass
class Contest:
    """One architecture's two sides."""

    baseline: Piece
    ours: dict[str, list[Piece]]  # by stage
    flops: float  # ours, for the whole row


def set_up(
    models: list[str], row: Row, scratch: Path, device: torch.device, plain: Executor
) -> dict[str, Contest]:
    on_cpu, folder, size = device.type == "cpu", scratch / "images", row.training.image_size
    # Where an epoch takes seconds, it is timed whole. Elsewhere one batch stands for it.
    whole = row.sample()
    part = row.sample(row.training.batch_size) if on_cpu else whole
    stored = row.sample(row.training.batch_size * (1 if on_cpu else 4))
    write_images(folder, stored)
    dataset = prepare(folder, [size])

    def our_piece(work: Callable[[], object], scale: float) -> Piece:
        return Piece(partial(timing.clock, device, work), scale)

    def time_baseline(name: str) -> float:
        return plain.submit(baseline.time_epoch, name, folder, part, row.training, device).result()

    preparation = our_piece(partial(ours.prepare_afresh, folder, size), sum(row.counts) / sum(stored))
    slots, banking, bank_flops = ours.untrained_slots(scratch), [], 0.0
    if not all(BUILT_IN_MODELS[name].sees_pixels for name in models):
        for chore, scale in ours.bank_samples(dataset, slots, row, BANK_IMAGES if on_cpu else SHARD):
            work = partial(ours.fill, chore, device)
            banking.append(our_piece(work, scale))
            bank_flops += floor.flops(work) * scale

    contests = {}
    for name in models:
        pixels = BUILT_IN_MODELS[name].sees_pixels
        counts = part if pixels else whole
        trainer = ours.trainer(BUILT_IN_MODELS[name], dataset, slots, row, counts, device)
        training = our_piece(trainer.run_epoch, row.scale(counts))
        contests[name] = Contest(
            Piece(partial(time_baseline, name), row.scale(part)),
            {"preparation": [preparation], "bank": [] if pixels else banking, "training": [training]},
            floor.training_flops(trainer, row) + (0 if pixels else bank_flops),
        )
    return contests


def measure(
    models: list[str], row: Row, rounds: int, device: torch.device, plain: Executor
) -> dict[str, Any]:
    """The report. Each row is charged in full for the preparation and bank that a sweep's rows share."""
    deadline, rates = time.monotonic() + PATIENCE, []
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, SASSY_CACHE_DIR=scratch):
        contests = set_up(models, row, Path(scratch), device, plain)
        turns = [[c.baseline, *(p for stage in c.ours.values() for p in stage)] for c in contests.values()]
        pieces = list({id(piece): piece for turn in turns for piece in turn}.values())
        with progress("Timing", rounds * len(pieces)) as advance:
            for _ in range(rounds):
                started = time.monotonic()
                rates.append(floor.product_rate(device))
                for piece in pieces:
                    piece.seconds.append(piece.timer())
                    advance(1)
                pieces.reverse()  # so that neither side always goes first
                if 2 * time.monotonic() - started > deadline:
                    break
    rows = {name: summarise(contest, max(rates)) for name, contest in contests.items()}
    return {
        "speedup": {name: figures["speedup"] for name, figures in rows.items()},
        "rows": rows,
        "scaled": True,
        "method": method(row, len(rates), max(rates), device),
        "rounds": len(rates),
        "product_flops_per_second": max(rates),
        "hardware": hardware(device),
        "torch": torch.__version__,
    }


def summarise(contest: Contest, rate: float) -> dict[str, Any]:
    stages = {name: sum(median(piece.hours()) for piece in stage) for name, stage in contest.ours.items()}
    theirs, total = median(contest.baseline.hours()), sum(stages.values())
    lowest = contest.flops / rate / 3600
    by_round = zip(*(piece.hours() for stage in contest.ours.values() for piece in stage), strict=True)
    return {
        "speedup": theirs / total,
        "speedup_by_round": [b / sum(o) for b, o in zip(contest.baseline.hours(), by_round, strict=True)],
        "baseline_hours": theirs,
        "our_hours": total,
        "our_hours_by_stage": stages,
        "flops": contest.flops,
        "floor_hours": lowest,
        "over_floor": total / lowest,
    }


def method(row: Row, rounds: int, rate: float, device: torch.device) -> str:
    return (
        f"Hours are scaled, not run: samples are timed in turn (rounds: {rounds}), and each one's median is "
        f"multiplied up to {row.trials} trials of {row.training.epochs} epochs, an epoch training on "
        f"{row.sample().train} images on average and scoring {row.counts.val + row.counts.test}. Ours counts "
        "the whole preparation and bank in every row that uses them. Neither side counts start-up, logs or "
        f"checkpoints. {CPU_TERMS if device.type == 'cpu' else GPU_TERMS} The floor is the FLOPs that our "
        f"side executes, at the {rate / 1e9:.0f} GFLOP/s of a large matrix product here."
    )


def hardware(device: torch.device) -> str:
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    host = f"{processor} ({torch.backends.cpu.get_cpu_capability()}), {cores()} cores"
    return host if device.type == "cpu" else f"{device_name(device)}; {host}"


def as_text(report: dict[str, Any]) -> str:
    headings = ["Plain, h", "Ours, h", "Preparing", "Bank", "Training", "Speed-up", "By round", "Floor, h"]
    lines = [["Row", *headings, "Ours/floor"]]
    for name, row in report["rows"].items():
        hours = (row["baseline_hours"], row["our_hours"], *row["our_hours_by_stage"].values())
        spread = f"{min(row['speedup_by_round']):.3g}-{max(row['speedup_by_round']):.3g}"
        ratios = (f"{row['speedup']:.3g}x", spread, f"{row['floor_hours']:.3g}", f"{row['over_floor']:.2f}x")
        lines.append([name, *(f"{value:.3g}" for value in hours), *ratios])
    table = [f"{name:20}" + "".join(f"{cell:>11}" for cell in cells) for name, *cells in lines]
    return "\n".join(
        [
            f"{report['hardware']}; PyTorch {report['torch']}",
            "",
            *table,
            "",
            textwrap.fill(report["method"], 110),
        ]
    )


def main(arguments: list[str] | None = None) -> None:
    names = [architecture.name for architecture in PAPER_MODELS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=names, default=names, help="default: all four")
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=3, help="timings of each piece")
    parser.add_argument("--json", action="store_true", help="print a JSON object, not a table")
    options = parser.parse_args(arguments)
    with ProcessPoolExecutor(1, get_context("spawn")) as plain:
        plain.submit(os.getpid).result()  # started now, the baseline's process inherits none of our settings
        tune_allocator()
        models = list(dict.fromkeys(options.models))
        report = measure(models, paper_row(), options.rounds, configure(1, 1.0), plain)
    print(json.dumps(report, indent=2) if options.json else as_text(report))


if __name__ == "__main__":
    main()
