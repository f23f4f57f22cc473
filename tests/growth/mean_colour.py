"""A kind of input as a contributor would add it: each image's mean colour, prepared once by a chore."""

from functools import partial

import numpy as np
from torch import nn

from sassy_ray.inputs.base import Chore, Feed, Input
from sassy_ray.inputs.pixels import network_input


def file(spec, split):
    return spec.dataset.folder / f"colours-{split}-{spec.edits}.npy"


def compute(spec, split, device):
    images, chosen = spec.dataset.images(split, 128), spec.chosen(split)
    return [np.stack([chosen.image(images, row).mean((0, 1), keepdims=True) for row in chosen.rows])]


class Colours(Feed):
    def load(self):
        self.colours = network_input(self.put(np.load(file(self.spec, self.split)))).flatten(1)

    def inputs(self, places):
        return self.colours[places]


class MeanColour(Input):
    title, feed = "Mean colour", Colours

    def chores(self, specs):
        return [
            Chore(partial(compute, spec, split), spec.dataset.files(128), [file(spec, split)], 1)
            for spec in specs
            for split in spec.dataset.counts
        ]

    def files(self, spec):
        return [file(spec, split) for split in spec.dataset.counts]

    def perception(self, seed, weights):
        return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


INPUT = MeanColour()
