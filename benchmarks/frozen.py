"""A frozen backbone's row of 5 seeds and 50 epochs, against running the backbone in every epoch."""

import argparse
import os
import tempfile
from functools import partial

import torch
from timing import clock

from sassy_ray import Grid
from sassy_ray.config.request import Options, make_request
from sassy_ray.runs.storage import Storage
from sassy_ray.sweep.planning import make_plan
from sassy_ray.training.device import configure
from sassy_ray.training.job import Job

SEEDS, EPOCHS, SAMPLE = 5, 50, 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a table of images")
    parser.add_argument("--model", default="timm/resnet18.tv_in1k")
    options, device = parser.parse_args(), configure(1, 0)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SASSY_CACHE_DIR"] = scratch
        grid = Grid([f"frozen:{options.model}"], ["none"], range(SEEDS))
        request = make_request(grid, Options(data=options.data, epochs=EPOCHS, out=f"{scratch}/run"))
        specs = list(make_plan(request, None, request.axes.trials).specs.values())
        size, images = specs[0].training.image_size, sum(specs[0].dataset.counts.values())

        import timm

        bare = timm.create_model(options.model.removeprefix("timm/"), num_classes=0).eval()
        pixels = torch.rand(SAMPLE, 3, size, size)

        @torch.no_grad()
        def forward(batch: int, layout: torch.memory_format) -> float:
            parts = pixels.contiguous(memory_format=layout).split(batch)
            return clock(device, lambda: [bare(part) for part in parts]) / SAMPLE

        # The two sides take turns, since a machine's speed drifts.
        features, usual, best = 0.0, [], []
        for number, chore in enumerate(specs[0].architecture.input.chores(specs)):
            features += clock(device, lambda: chore.store(chore.compute(device)))  # noqa: B023
            if number % 6 == 0:
                usual.append(forward(SAMPLE, torch.contiguous_format))
                best.append(forward(8, torch.channels_last))
        jobs = (partial(Job, spec, Storage(request.out), device, 60) for spec in specs)
        heads = sum(clock(device, lambda: job().advance(float("inf"))) for job in jobs)  # noqa: B023

    each, fastest = (sum(times) / len(times) for times in (usual, best))
    plain = SEEDS * EPOCHS * images * min(each, fastest)
    print(f"An image: features {features / images * 1e3:.1f} ms; bare forward pass {each * 1e3:.1f} ms,")
    print(f"  or {fastest * 1e3:.1f} ms channels-last in batches of 8")
    print(f"The row: ours {features:.0f} + {heads:.0f} s; the quicker bare pass alone, scaled, {plain:.0f} s")
    print(f"Speed-up: {plain / (features + heads):.0f}x")


if __name__ == "__main__":
    main()
