"""Images as the input, for a model that learns its own perception."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sassy_ray.common.seeding import stream
from sassy_ray.inputs.base import FLOAT_BYTES, INPUTS, Feed, Input
from sassy_ray.study.setup import TrialSetup

if TYPE_CHECKING:
    from torch import Tensor, device

SMALLEST_CROP = 0.7  # as a share of each side
RESIDENT_BYTES = 10**9  # the most that a dataset's images may take for a trial to keep them on its GPU
NOT_EDITED = -1


def network_input(images: Tensor) -> Tensor:
    """Turn images into what networks take: floats in [-1, 1], (images, 3, height, width), channels last.

    They come as (images, height, width, 3), either uint8 or floats in [0, 1].
    """
    unit = images if images.is_floating_point() else images.float().div_(255)
    return unit.mul(2).sub_(1).permute(0, 3, 1, 2)


class ImageFeed(Feed):
    """Augments images. A flip and a crop depend on the seed, the epoch and the image, not on the batch."""

    def start_epoch(self, epoch: int) -> None:
        if self.setup.training.augment != "none":
            rng = stream(self.setup.trial.seed, "augment", epoch)
            images = self.setup.dataset.counts[self.split]
            # For each image: one for the flip, two for the crop's sides, and two for its position.
            self.random_numbers = self.put(rng.random((images, 5), np.float32))

    def augmented(self, indices: Tensor) -> Tensor:
        images = self.inputs(indices)
        augment = self.setup.training.augment
        if augment == "none":
            return images
        flips, sides, positions = self.random_numbers[self.rows[indices]].split([1, 2, 2], 1)
        images = images.flip(3).where(flips[..., None, None] < 0.5, images)
        if augment == "flip":
            return images
        return _crop(images, sides, positions)


def _crop(images: Tensor, sides: Tensor, positions: Tensor) -> Tensor:
    """Crop each image and scale it back to its size, by two random numbers in [0, 1) for each axis."""
    import torch
    from torch.nn import functional as F

    scales = SMALLEST_CROP + (1 - SMALLEST_CROP) * sides
    shifts = (1 - scales) * (2 * positions - 1)
    transforms = torch.cat([scales.diag_embed(), shifts[..., None]], 2)
    grid = F.affine_grid(transforms, list(images.shape), align_corners=False)
    cropped = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return cropped.contiguous(memory_format=torch.channels_last)


class StoredImages(ImageFeed):
    """Reads each batch from the image store and edits it then. It suits a CPU or a large dataset."""

    scoring_batch = 64

    def load(self) -> None:
        self.images = self.setup.dataset.images(self.split, self.setup.training.image_size)

    def inputs(self, indices: Tensor) -> Tensor:
        batch = np.stack([self.chosen.image(self.images, row) for row in self.rows[indices].tolist()])
        return network_input(self.put(batch))


class ResidentImages(ImageFeed):
    """Holds the images on a GPU as uint8, and the edited ones, which need more bits, as float32."""

    def load(self) -> None:
        images = self.setup.dataset.images(self.split, self.setup.training.image_size)
        is_edited = self.chosen.edited()
        edited_rows = self.chosen.rows[is_edited].tolist()
        self.images = self.put(images[self.chosen.rows])
        self.edited = self.images.new_empty((len(edited_rows), *images.shape[1:])).float()
        for index, row in enumerate(edited_rows):
            self.edited[index] = self.put(self.chosen.image(images, row))
        self.index_in_edited = self.put(np.where(is_edited, is_edited.cumsum() - 1, NOT_EDITED))

    def inputs(self, indices: Tensor) -> Tensor:
        images = self.images[indices]
        if len(self.edited):
            in_edited = self.index_in_edited[indices]
            is_edited = in_edited[:, None, None, None] != NOT_EDITED
            images = self.edited[in_edited].where(is_edited, images / 255)
        return network_input(images)


class Pixels(Input):
    """The image itself, at the size that the settings give."""

    title = "none"
    augments = True
    fits_cuda_graph = False

    def feed(self, setup: TrialSetup, split: str, device: device) -> Feed:
        """Keep the images on the device if it is a GPU and they are few enough."""
        if device.type != "cpu" and self.resident_bytes(setup):
            return ResidentImages(setup, split, device)
        return StoredImages(setup, split, device)

    def resident_bytes(self, setup: TrialSetup) -> int:
        """Return the bytes that the images take on a GPU, or 0 if they are too many to keep there."""
        size = sum(setup.dataset.counts.values()) * math.prod(self.shape(setup))
        return size if size <= RESIDENT_BYTES else 0

    def files(self, setup: TrialSetup) -> list[Path]:
        return setup.dataset.files(setup.training.image_size)

    def shape(self, setup: TrialSetup) -> tuple[int, ...]:
        return 3, setup.training.image_size, setup.training.image_size

    def memory(self, setup: TrialSetup) -> float:
        copies = 3  # of one batch: as read, as stacked, and as fed
        batch = min(setup.training.batch_size, setup.dataset.counts["train"])
        return copies * FLOAT_BYTES * math.prod(self.shape(setup)) * batch

    def gpu_memory(self, setup: TrialSetup) -> float:
        """Allow for as many bytes again as the images take, for the edited ones in float32."""
        return self.memory(setup) + 2 * self.resident_bytes(setup)

    def seconds(self, setup: TrialSetup, size: float) -> float:
        per_image = 0.03 * (setup.training.image_size / 128) ** 2
        per_step = 0.03
        return max(size, 0.1) * (per_image + per_step / setup.training.batch_size)


INPUTS.register("pixels", Pixels())
