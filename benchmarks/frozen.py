"""Time a frozen backbone's row of 5 seeds and 50 epochs, against running the backbone in every epoch."""

import argparse
import math
import os
import tempfile
from functools import partial
from statistics import mean

import ours
import timm
import torch
from timing import clock
from torch import nn

from sassy_ray import Grid
from sassy_ray.config.options import Options
from sassy_ray.config.request import resolve
from sassy_ray.runs.storage import Storage
from sassy_ray.sweep.planning import make_plan
from sassy_ray.training.device import configure
from sassy_ray.training.job import TrialJob
from sassy_ray.training.spec import TrialSpec

SEEDS = 5
EPOCHS = 50
BARE_IMAGES = 64  # in each timing of the bare backbone
BARE_EVERY = 6  # precomputations between two such timings


@torch.no_grad()
def bare_seconds(backbone: nn.Module, size: int, batch_size: int, layout: torch.memory_format) -> float:
    """Return the backbone's seconds for one image, with nothing of ours around it."""
    batches = torch.rand(BARE_IMAGES, 3, size, size).contiguous(memory_format=layout).split(batch_size)
    return clock(torch.device("cpu"), lambda: [backbone(batch) for batch in batches]) / BARE_IMAGES


def train(spec: TrialSpec, storage: Storage, device: torch.device) -> None:
    """Run a trial from its start to its record."""
    TrialJob(spec, storage, device, checkpoint_seconds=60).advance(math.inf)


def measure(data: str, model: str, scratch: str) -> None:
    """Time both sides, and print the figures."""
    device = configure(1, 0)
    grid = Grid([f"frozen:{model}"], ["none"], range(SEEDS))
    request = resolve(grid, Options(data=data, epochs=EPOCHS, out=f"{scratch}/run"))
    specs = list(make_plan(request, None, request.trials).specs.values())
    size = specs[0].training.image_size
    images = sum(specs[0].dataset.counts.values())

    backbone = timm.create_model(model.removeprefix("timm/"), num_classes=0).eval()

    # The two sides take turns, since a machine's speed drifts.
    features = 0.0
    usual_timings = []
    tuned_timings = []
    for number, precomputation in enumerate(specs[0].input.precomputations([*specs])):
        features += clock(device, partial(ours.fill, precomputation, device))
        if number % BARE_EVERY == 0:
            usual_timings.append(bare_seconds(backbone, size, BARE_IMAGES, torch.contiguous_format))
            tuned_timings.append(bare_seconds(backbone, size, 8, torch.channels_last))
    heads = sum(clock(device, partial(train, spec, Storage(request.out), device)) for spec in specs)

    usual = mean(usual_timings)
    tuned = mean(tuned_timings)
    plain = SEEDS * EPOCHS * images * min(usual, tuned)
    print(f"An image: features {features / images * 1e3:.1f} ms; bare forward pass {usual * 1e3:.1f} ms,")
    print(f"  or {tuned * 1e3:.1f} ms channels-last in batches of 8")
    print(f"The row: ours {features:.0f} + {heads:.0f} s; the quicker bare pass alone, scaled, {plain:.0f} s")
    print(f"Speed-up: {plain / (features + heads):.0f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a table of images")
    parser.add_argument("--model", default="timm/resnet18.tv_in1k")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SASSY_CACHE_DIR"] = scratch
        measure(options.data, options.model, scratch)


if __name__ == "__main__":
    main()
