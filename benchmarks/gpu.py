"""Check each architecture and method on a GPU against the CPU, time it, and project the paper's grid.

It needs neither Ray nor the network, and exits with 1 if a check fails.
"""

import argparse
import io
import os
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import ours
import timm
import torch
from timing import clock
from workload import Counts, Row, paper_row, write_images

from sassy_ray import Architecture, Grid
from sassy_ray.clevr.inputs.bank import SHARD
from sassy_ray.clevr.xil import XIL
from sassy_ray.cli import exit_status
from sassy_ray.common.errors import InputError
from sassy_ray.config.request import Options, make_request
from sassy_ray.data.preparation import prepare
from sassy_ray.inputs.base import Batch
from sassy_ray.runs.storage import Storage
from sassy_ray.study.architectures import BUILT_IN_MODELS, PAPER_MODELS, RULE_MODELS
from sassy_ray.study.methods import METHODS, PLAIN
from sassy_ray.study.spec import TrialSpec
from sassy_ray.sweep.planning import make_plan
from sassy_ray.training import checkpoints
from sassy_ray.training.device import configure, device_name, has_tf32, set_precision
from sassy_ray.training.loop import Trainer

CPU = torch.device("cpu")
PATIENCE = 480  # seconds, after which no row starts
# Of the largest logit. Rounding differs between devices, and training on images spreads it further.
TOLERANCE, ON_IMAGES = 0.001, 0.02
GOAL_MINUTES = 15
backbone = partial(timm.create_model, "resnet18", num_classes=0)  # with random weights
OWN = [
    Architecture("timm_tuned", perception=backbone),
    Architecture("timm_frozen", perception=backbone, frozen=True),
]
ROWS = [
    *(model.name for model in (*BUILT_IN_MODELS.values(), *RULE_MODELS.values(), *OWN)),
    *(f"concept_learner+{method}" for method in METHODS if method != PLAIN),
    "pure_resnet18+group_dro",
    "pure_resnet18+dfr",
]
CHECKS, TIMINGS = ("inputs", "CPU", "resumed", "graphs"), ("plain", "ours", "graphs", "TF32")


def plan(rows: list[str], scratch: Path) -> dict[str, TrialSpec]:
    """A small trial for each row. The complications give the methods rare classes and groups."""
    own, settings = {model.name: model for model in OWN}, {"lr": 1e-4, "batch_size": 8, "image_size": 64}
    grid = Grid([own.get(row, row) for row in rows], ["long_tail@0.5+shortcut@0.7"], [0])
    request = make_request(grid, Options.of({"preset": "smoke", "out": scratch / "run", **settings}))
    return {trial.model: spec for trial, spec in make_plan(request, None, request.axes.trials).specs.items()}


def prepared(spec: TrialSpec, device: torch.device) -> TrialSpec:
    for chore in spec.architecture.input.chores([spec := replace(spec, prepared_on_gpu=device != CPU)]):
        ours.fill(chore, device)
    return spec


def finished(trainer: Trainer) -> torch.Tensor:
    while not trainer.finished:
        trainer.run_epoch()
    return trainer.score(trainer.feeds["val"]).cpu()


def comparable(spec: TrialSpec, device: torch.device) -> torch.Tensor:
    """Each device has a generator of its own, so dropout is off and the CPU draws the counterexamples.

    It trains by SGD, since Adam turns a rounding error in a gradient near zero into a whole step.
    """

    def drawn(method: XIL, batch: Batch, rules: Any, usual: Callable = XIL.counterexamples) -> torch.Tensor:
        return usual(method, Batch(*(part.cpu() for part in batch)), rules).to(device)

    trainer = Trainer(replace(spec, training=replace(spec.training, optimizer="sgd")), device)
    with (
        patch.object(XIL, "counterexamples", drawn),
        patch("torch.nn.functional.dropout", lambda inputs, *_: inputs),
        patch("sassy_ray.clevr.models.fast_set_transformer.CoinDropout.forward", lambda _, inputs: inputs),
    ):
        return finished(trainer)


def gap(got: torch.Tensor, wanted: torch.Tensor) -> float:
    return ((got - wanted).abs().max() / wanted.abs().max()).item()


def checks(spec: TrialSpec, device: torch.device, scratch: Path) -> Iterator[tuple[float, float]]:
    """For each of CHECKS, the difference that was found and the most that is allowed."""
    set_precision("float32", device)  # the last row's timings have changed it
    allowed = ON_IMAGES if spec.architecture.input.augments else TOLERANCE
    spec, there = prepared(spec, CPU), prepared(spec, device)
    feeds = (spec.architecture.input.feed(each, "train", on) for each, on in ((spec, CPU), (there, device)))
    wanted, got = (feed.inputs(feed.put(np.arange(len(feed)))).cpu() for feed in feeds)
    yield (~got.isclose(wanted, 1e-2, 1e-2)).float().mean().item(), 0.01  # a near tie is binarised either way
    yield gap(comparable(spec, device), comparable(spec, CPU)), allowed

    first, storage = Trainer(spec, device), Storage(tempfile.mkdtemp(dir=scratch))
    first.run_epoch()
    checkpoints.save(storage, first)
    eager = finished(first)
    checkpoints.restore(storage, later := Trainer(spec, device), print)
    yield gap(finished(later), eager), 0
    if spec.architecture.input.replays:
        yield gap(finished(Trainer(replace(spec, replays=True), device)), eager), 0


def timings(spec: TrialSpec, row: Row, device: torch.device) -> Iterator[float | None]:
    """For each of TIMINGS, the seconds of an epoch at the size of the paper's average one."""
    kind = spec.architecture.input
    size = row.training.image_size if kind.augments else spec.training.image_size
    training = replace(spec.training, epochs=3, batch_size=row.training.batch_size, image_size=size)
    fields: dict[str, Any] = vars(spec) | {"training": training, "counts": row.sample(), "noised": 0}

    def timed(is_plain: bool = False, **changes: Any) -> float:
        trainer = Trainer(prepared(ours.Sampled(**fields | changes), device), device)
        if is_plain:
            trainer.network = trainer.model.trained_part().to(device)
            trainer.optimizer = torch.optim.Adam(trainer.network.parameters())
        trainer.run_epoch()  # the first also loads kernels
        return clock(device, trainer.run_epoch)

    if not spec.architecture.goes_by_rules:
        yield timed(is_plain=True)
        yield timed()
        yield timed(replays=True) if kind.replays else None
        yield timed(replays=kind.replays, precision="tf32") if has_tf32(device) else None


def bank_seconds(row: Row, device: torch.device, scratch: Path) -> float:
    write_images(scratch / "images", Counts(images := min(SHARD, row.counts.val), images, 3))
    with redirect_stderr(io.StringIO()):  # a warning that these stand-ins recur across splits
        data = prepare(scratch / "images", [128])
    samples = ours.bank_samples(data, ours.untrained_slots(scratch), row, images)
    ours.fill(samples[0][0], device)
    return sum(clock(device, partial(ours.fill, chore, device)) * scale for chore, scale in samples)


def projection(seconds: dict[str, list[float | None]], row: Row, bank: float) -> str:
    """A variant that a model lacks costs what the one before it does."""
    lines = [f"The paper's grid, one trial at a time, with {bank / 60:.1f} min for the slot bank:"]
    for column, name in enumerate(
        ["plain PyTorch's steps", "by default", "--cuda-graphs", "and --precision tf32"]
    ):
        epochs = [[s for s in seconds[model.name][: column + 1] if s][-1] for model in PAPER_MODELS]
        lines.append(f"  {name:24}{(bank + sum(epochs) * row.scale(row.sample())) / 60:8.1f} min")
    return "\n".join(lines) + (
        f"\nThe goal is {GOAL_MINUTES} min on one H100. These are scaled from one epoch, and leave out "
        "decoding, start-up and saving. Trials that share the GPU fill each other's gaps."
    )


def check_all(rows: list[str], device: torch.device, scratch: Path) -> bool:
    deadline, row, specs = time.monotonic() + PATIENCE, paper_row(), plan(rows, scratch)
    seconds: dict[str, list[float | None]] = {}
    failed = []
    print(f"{device_name(device)}, PyTorch {torch.__version__}\n")
    print(f"{'':30}{'Difference (! is too large)':^40}{'Seconds an epoch':^40}".rstrip())
    print(f"{'Row':30}" + "".join(f"{name:>10}" for name in (*CHECKS, *TIMINGS)))
    for name in rows:
        cells, fault = [], ""
        try:
            if time.monotonic() > deadline:
                raise TimeoutError("not reached in time: name it with --rows")
            for found, most in checks(specs[name], device, scratch):
                cells.append(f"{found:.2g}" + " !" * (not found <= most))
            cells += ["-"] * (len(CHECKS) - len(cells))
            seconds[name] = list(timings(specs[name], row, device))
            cells += [f"{each:.3g}" if each else "-" for each in seconds[name]]
        except Exception as error:  # so that one run shows every fault
            traceback.print_exc()
            fault = f"  {error!r:.200}"
        failed += [name] * bool(fault or "!" in "".join(cells))
        print(f"{name:30}" + "".join(f"{cell:>10}" for cell in cells) + fault, flush=True)
    if all(model.name in seconds for model in PAPER_MODELS):
        print("\n" + projection(seconds, row, bank_seconds(row, configure(1, device != CPU), scratch)))
    print(f"\nFailed: {', '.join(failed)}." if failed else f"\nAll {len(rows)} rows pass.")
    return not failed


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help="default: all")
    rows = parser.parse_args(arguments).rows
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, SASSY_CACHE_DIR=scratch):
        return 0 if check_all(rows, the_gpu(), Path(scratch)) else 1


def the_gpu() -> torch.device:
    if (device := configure(1, 1.0)) == CPU:
        raise InputError("PyTorch lists no GPU, so there is nothing to check.")
    return device


if __name__ == "__main__":
    raise SystemExit(exit_status(main))
