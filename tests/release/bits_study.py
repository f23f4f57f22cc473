"""Every built-in model and complication, and one of a user's each. It uses the released API alone."""

import os

from torch import nn

import sassy_ray
from sassy_ray import Architecture, Complication, Grid, SetTransformer, main


class Rows(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 19, 8, 8), nn.BatchNorm2d(19), nn.Dropout(0.2), nn.Flatten(2))
        assert sassy_ray.__file__.startswith(os.environ["PYTHONPATH"])  # in the workers too

    def forward(self, images):
        return super().forward(images).mT


def darken(train, share, rng):
    return train.edit(train.pick(share, rng), lambda image, rng: image * 0.2, rng)


grid = Grid(
    [*Grid().models, "oracle_concept_learner", Architecture("own", perception=Rows, reasoner=SetTransformer)],
    [*Grid().complications, "small@2/3" + Complication("dark", darken)],
    seeds=[5],
)

if __name__ == "__main__":
    raise SystemExit(main(grid))
