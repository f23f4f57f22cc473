"""A user's own model and complication, in a module that only the sweep's first process can import."""

import json
import os
import sys
import time
from pathlib import Path

from torch import nn

from sassy_ray import Architecture, Complication, Grid
from sassy_ray.common.cache import cache_dir

GATES = os.environ["GATES"]


def wait_at_the_gate():
    """Tell the test about this worker, and go no further until it says so."""
    gates = Path(GATES)
    if GATES and not (gates / "open").exists():
        facts = {"gpus": os.environ.get("CUDA_VISIBLE_DEVICES"), "cache": str(cache_dir())}
        facts["could_import"] = any((Path(folder) / "study.py").exists() for folder in sys.path)
        (gates / f"{os.getpid()}.json").write_text(json.dumps(facts))
        while not (gates / "open").exists():
            time.sleep(0.1)


class MeanColour(nn.Linear):
    def __init__(self, classes):
        super().__init__(3, classes)
        self.steps = 0

    def forward(self, images):
        self.steps += self.training
        if self.steps == 2:  # the first step of the second epoch, as the toy data is one batch
            wait_at_the_gate()
        return super().forward(images.mean((2, 3)))


def dim_half(train, strength, rng):
    half = train.keep(train.pick(0.5, rng))
    return half.edit(half.pick(1, rng), lambda image, rng: image * strength, rng)


grid = Grid(
    models=[Architecture("mean_colour", reasoner=MeanColour, gpu_fraction=0.25)],
    complications=[Complication("dim", dim_half, strength=0.5)],
)
