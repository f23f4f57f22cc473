"""Check each architecture and method on a GPU against the CPU, time it, and project the paper's grid.

It needs neither Ray nor the network, and exits with 1 if a check fails.
"""

import argparse
import io
import os
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import redirect_stderr
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import ours
import timm
import torch
from timing import clock
from workload import GIVEN_SPLITS, SplitSizes, Workload, paper_workload, write_images

from sassy_ray import Architecture, Grid
from sassy_ray.clevr.inputs.bank import SHARD
from sassy_ray.clevr.models.fast_set_transformer import CoinDropout
from sassy_ray.clevr.scenes.objects import IMAGE_SIZE
from sassy_ray.clevr.xil import XIL
from sassy_ray.cli.running import exit_status
from sassy_ray.common.errors import InputError
from sassy_ray.config.options import Options
from sassy_ray.config.presets import PAPER_MODELS
from sassy_ray.config.request import resolve
from sassy_ray.data.preparation import prepare
from sassy_ray.inputs.base import Batch
from sassy_ray.methods.base import METHODS, PLAIN
from sassy_ray.runs.storage import Storage
from sassy_ray.study.architectures import MODELS
from sassy_ray.sweep.planning import make_plan
from sassy_ray.training import checkpoints
from sassy_ray.training.device import configure, device_name, has_tf32, set_precision
from sassy_ray.training.loop import Trainer
from sassy_ray.training.spec import TrialSpec

CPU = torch.device("cpu")
PATIENCE = 480  # seconds, after which no row starts
GOAL_MINUTES = 15  # for the paper's grid on one H100

# The difference between devices that is allowed, as a share of the largest logit.
TOLERANCE = 0.001
TOLERANCE_ON_IMAGES = 0.02  # training on images spreads a rounding error further
# The share of a model's inputs that may differ, since a near tie can be binarised either way.
INPUT_TOLERANCE = 0.01

random_resnet = partial(timm.create_model, "resnet18", num_classes=0)
OWN_MODELS = {
    "timm_tuned": Architecture("timm_tuned", perception=random_resnet),
    "timm_frozen": Architecture("timm_frozen", perception=random_resnet, frozen=True),
}
ROWS = [
    *MODELS,
    *OWN_MODELS,
    *(f"concept_learner+{method}" for method in METHODS if method != PLAIN),
    "pure_resnet18+group_dro",
    "pure_resnet18+dfr",
    "pure_resnet18+xrm",
]
CHECKS = ("inputs", "CPU", "resumed", "graphs")
# Each way to train that is timed, by its column's heading, with its name in the projection.
TIMINGS = {
    "plain": "plain PyTorch's steps",
    "ours": "by default",
    "graphs": "--cuda-graphs",
    "TF32": "and --precision tf32",
}


class Difference(NamedTuple):
    """The result of one check."""

    found: float
    allowed: float

    @property
    def passes(self) -> bool:
        """Whether it is small enough. NaN is not."""
        return self.found <= self.allowed

    def __str__(self) -> str:
        return f"{self.found:.2g}" if self.passes else f"{self.found:.2g} !"


@dataclass
class RowCheck:
    """All that was found of one row, up to any error."""

    differences: list[Difference] = field(default_factory=list)  # in the order of CHECKS
    seconds: dict[str, float] = field(default_factory=dict)  # of an epoch, for each of TIMINGS that applies
    error: str = ""

    @property
    def passes(self) -> bool:
        """Whether it ran to its end with no difference too large."""
        return not self.error and all(difference.passes for difference in self.differences)

    def cells(self) -> list[str]:
        """Return its part of the table, with a dash for what was not measured."""
        cells = [str(difference) for difference in self.differences]
        cells += ["-"] * (len(CHECKS) - len(cells))
        cells += [f"{self.seconds[name]:.3g}" if name in self.seconds else "-" for name in TIMINGS]
        return cells


def plan(rows: list[str], scratch: Path) -> dict[str, TrialSpec]:
    """Return a small trial for each row. The complications give the methods rare classes and groups."""
    grid = Grid([OWN_MODELS.get(row, row) for row in rows], ["long_tail@0.5+shortcut@0.7"], [0])
    options = Options(preset="smoke", out=scratch / "run", lr=1e-4, batch_size=8, image_size=64)
    request = resolve(grid, options)
    specs = make_plan(request, None, request.trials).specs
    return {trial.model: spec for trial, spec in specs.items()}


def prepared(spec: TrialSpec, device: torch.device) -> TrialSpec:
    """Precompute a trial's inputs on a device, and return the spec that reads those."""
    spec = replace(spec, prepared_on_gpu=device != CPU)
    ours.precompute(spec, device)
    return spec


def final_logits(trainer: Trainer) -> torch.Tensor:
    """Train to the end, and return the logits on the validation set."""
    while not trainer.finished:
        trainer.run_epoch()
    return trainer.score(trainer.feeds["val"]).cpu()


def comparable_logits(spec: TrialSpec, device: torch.device) -> torch.Tensor:
    """Return a trial's final logits, trained in a way that should give the same on any device.

    Each device has a generator of its own, so dropout is off and the CPU draws the counterexamples.
    It trains by SGD, since Adam turns a rounding error in a gradient near zero into a whole step.
    """
    counterexamples = XIL.counterexamples

    def counterexamples_on_cpu(method: XIL, batch: Batch, rules: Any) -> torch.Tensor:
        on_cpu = Batch(*(part.cpu() for part in batch))
        return counterexamples(method, on_cpu, rules).to(device)

    trainer = Trainer(replace(spec, training=replace(spec.training, optimizer="sgd")), device)
    with (
        patch.object(XIL, "counterexamples", counterexamples_on_cpu),
        patch.object(CoinDropout, "forward", lambda _, inputs: inputs),
        patch("torch.nn.functional.dropout", lambda inputs, *_: inputs),
    ):
        return final_logits(trainer)


def gap(got: torch.Tensor, wanted: torch.Tensor) -> float:
    """Return the largest difference, as a share of the largest wanted value."""
    return ((got - wanted).abs().max() / wanted.abs().max()).item()


def training_inputs(spec: TrialSpec, device: torch.device) -> torch.Tensor:
    """Return all that a trial is fed of the training set on a device."""
    feed = spec.input.feed(spec, "train", device)
    return feed.inputs(feed.put(np.arange(len(feed)))).cpu()


def differences(spec: TrialSpec, device: torch.device, scratch: Path) -> Iterator[Difference]:
    """Make each of CHECKS in turn. The last is left out where a CUDA graph is never used."""
    set_precision("float32", device)  # the last row's timings have changed it
    spec = prepared(spec, CPU)
    got = training_inputs(prepared(spec, device), device)
    is_close = got.isclose(training_inputs(spec, CPU), rtol=1e-2, atol=1e-2)
    yield Difference((~is_close).float().mean().item(), INPUT_TOLERANCE)

    # From here on both devices read the inputs that the CPU computed.
    tolerance = TOLERANCE_ON_IMAGES if spec.input.augments else TOLERANCE
    yield Difference(gap(comparable_logits(spec, device), comparable_logits(spec, CPU)), tolerance)

    storage = Storage(tempfile.mkdtemp(dir=scratch))
    uninterrupted = Trainer(spec, device)
    uninterrupted.run_epoch()
    checkpoints.save(storage, uninterrupted)
    wanted = final_logits(uninterrupted)
    resumed = Trainer(spec, device)
    checkpoints.restore(storage, resumed, print)
    yield Difference(gap(final_logits(resumed), wanted), 0)

    if spec.input.fits_cuda_graph:
        replayed = Trainer(replace(spec, uses_cuda_graphs=True), device)
        yield Difference(gap(final_logits(replayed), wanted), 0)


def epoch_seconds(spec: TrialSpec, device: torch.device, is_plain: bool = False) -> float:
    """Time a trial's second epoch. If `is_plain`, it has PyTorch's own layers and optimizer."""
    trainer = Trainer(prepared(spec, device), device)
    if is_plain:
        trainer.network = trainer.model.trained_part().to(device)
        trainer.optimizer = torch.optim.Adam(trainer.network.parameters())
    trainer.run_epoch()  # the first also loads kernels
    return clock(device, trainer.run_epoch)


def timings(small: TrialSpec, workload: Workload, device: torch.device) -> dict[str, float]:
    """Time an epoch of the size of the workload's average one, in each of TIMINGS that applies."""
    if small.architecture.fitter:
        return {}
    image_size = workload.training.image_size if small.input.augments else small.training.image_size
    training = replace(
        small.training, epochs=3, batch_size=workload.training.batch_size, image_size=image_size
    )
    values = {each.name: getattr(small, each.name) for each in fields(small)}
    spec = replace(ours.ResizedSpec(**values, sizes=workload.epoch(), noised=0), training=training)

    seconds = {"plain": epoch_seconds(spec, device, is_plain=True), "ours": epoch_seconds(spec, device)}
    if spec.input.fits_cuda_graph:
        spec = replace(spec, uses_cuda_graphs=True)
        seconds["graphs"] = epoch_seconds(spec, device)
    if has_tf32(device):
        spec = replace(spec, settings=replace(spec.settings, precision="tf32"))
        seconds["TF32"] = epoch_seconds(spec, device)
    return seconds


def check_row(spec: TrialSpec, workload: Workload, device: torch.device, scratch: Path) -> RowCheck:
    """Check and time one row. An error is printed and kept, so that one run shows every fault."""
    result = RowCheck()
    try:
        for difference in differences(spec, device, scratch):
            result.differences.append(difference)
        result.seconds = timings(spec, workload, device)
    except Exception as error:
        traceback.print_exc()
        result.error = f"{error!r:.200}"
    return result


def bank_seconds(workload: Workload, device: torch.device, scratch: Path) -> float:
    """Estimate the time to fill the workload's slot bank, from one shard of each kind."""
    images = min(SHARD, workload.sizes.val)
    write_images(scratch / "images", SplitSizes(images, images, 3))
    with redirect_stderr(io.StringIO()):  # a warning that these stand-ins recur across splits
        dataset = prepare(scratch / "images", [IMAGE_SIZE], splitting=GIVEN_SPLITS)
    samples = ours.bank_samples(dataset, ours.untrained_slots(scratch), workload, images)
    ours.fill(samples[0].precomputation, device)  # which loads kernels
    seconds = 0.0
    for precomputation, repeats in samples:
        seconds += clock(device, partial(ours.fill, precomputation, device)) * repeats
    return seconds


def projection(results: dict[str, RowCheck], workload: Workload, bank: float) -> str:
    """Say how long the paper's grid would take in each of TIMINGS, given the bank's seconds."""
    lines = [f"The paper's grid, one trial at a time, with {bank / 60:.1f} min for the slot bank:"]
    seconds: dict[str, float] = {}
    for timing, title in TIMINGS.items():
        for model in PAPER_MODELS:
            # A way to train that does not apply to a model costs what the one before it does.
            if timing in results[model].seconds:
                seconds[model] = results[model].seconds[timing]
        total = bank + sum(seconds.values()) * workload.repeats(workload.epoch())
        lines.append(f"  {title:24}{total / 60:8.1f} min")
    lines.append(
        f"The goal is {GOAL_MINUTES} min on one H100. These are scaled from one epoch, and leave out "
        "decoding, start-up and saving. Trials that share the GPU fill each other's gaps."
    )
    return "\n".join(lines)


def print_line(name: str, cells: list[str], error: str = "") -> None:
    """Print one line of the table."""
    line = f"{name:30}" + "".join(f"{cell:>10}" for cell in cells)
    print(f"{line}  {error}".rstrip(), flush=True)


def check_all(rows: list[str], device: torch.device, scratch: Path) -> bool:
    """Check and time the rows, print the table and the projection, and return whether all rows pass."""
    deadline = time.monotonic() + PATIENCE
    workload = paper_workload()
    specs = plan(rows, scratch)
    print(f"{device_name(device)}, PyTorch {torch.__version__}\n")
    print(f"{'':30}{'Difference (! is too large)':^40}{'Seconds an epoch':^40}".rstrip())
    print_line("Row", [*CHECKS, *TIMINGS])

    results = {}
    for row in rows:
        if time.monotonic() > deadline:
            results[row] = RowCheck(error="not reached in time: name it with --rows")
        else:
            results[row] = check_row(specs[row], workload, device, scratch)
        print_line(row, results[row].cells(), results[row].error)

    if all(model in results and results[model].seconds for model in PAPER_MODELS):
        # Configuring the device again undoes the last row's precision.
        bank = bank_seconds(workload, configure(1, 0.0 if device == CPU else 1.0), scratch)
        print("\n" + projection(results, workload, bank))
    failed = [row for row, result in results.items() if not result.passes]
    if failed:
        print(f"\nFailed: {', '.join(failed)}.")
    else:
        print(f"\nAll {len(rows)} rows pass.")
    return not failed


def the_gpu() -> torch.device:
    """Return the GPU, configured as a trial that has all of it would, or refuse if there is none."""
    device = configure(1, 1.0)
    if device == CPU:
        raise InputError("PyTorch lists no GPU, so there is nothing to check.")
    return device


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help="default: all")
    rows = parser.parse_args(arguments).rows
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, SASSY_CACHE_DIR=scratch):
        all_pass = check_all(rows, the_gpu(), Path(scratch))
    return 0 if all_pass else 1


if __name__ == "__main__":
    raise SystemExit(exit_status(main))
