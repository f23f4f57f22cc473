"""A kind of input as a contributor would add it: each image's mean colour, precomputed once."""

from functools import partial

import numpy as np
from torch import nn

from sassy_ray.inputs.base import Feed, Input, Precomputation
from sassy_ray.inputs.pixels import network_input

SIZE = 128


def cache_file(setup, split):
    return setup.dataset.folder / f"colours-{split}-{setup.edits}.npy"


def compute(setup, split, device):
    images = setup.dataset.images(split, SIZE)
    chosen = setup.chosen(split)
    return [np.stack([chosen.image(images, row).mean((0, 1), keepdims=True) for row in chosen.rows])]


class Colours(Feed):
    def load(self):
        colours = self.put(np.load(cache_file(self.setup, self.split)))
        self.colours = network_input(colours).flatten(1)

    def inputs(self, indices):
        return self.colours[indices]


class MeanColour(Input):
    title = "Mean colour"
    feed = Colours
    image_size = SIZE

    def shape(self, setup):
        return (3,)

    def precomputations(self, setups):
        work = []
        for setup in setups:
            for split in setup.splits:
                reads = setup.dataset.files(SIZE)
                writes = [cache_file(setup, split)]
                work.append(Precomputation(partial(compute, setup, split), reads, writes, size=1))
        return work

    def files(self, setup):
        return [cache_file(setup, split) for split in setup.splits]

    def perception(self, seed, weights, combined_draws):
        return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
