"""The mask recipe's first stage: teach the encoder what each cell shows. True masks stand in for slots."""

import copy
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from sassy_ray.clevr.models.slot_attention import GRID, WIDTH, SlotAttention
from sassy_ray.clevr.pretraining.cells import STRIDE, cell_shares, jittered
from sassy_ray.clevr.pretraining.examples import BACKGROUND, SceneImages
from sassy_ray.clevr.pretraining.losses import object_loss
from sassy_ray.clevr.pretraining.muon import muon_and_adam, warm_up
from sassy_ray.clevr.pretraining.stage import Stage
from sassy_ray.clevr.scenes.objects import FEATURES, IMAGE_SIZE, PRESENCE, SLOTS

BATCH_SIZE = 8
CROP = 64  # pixels on a side
# The channels that are trained, from the image on. The early layers are the costly ones, and on a CPU's
# budget their arithmetic is better spent on more steps.
CHANNELS = (3, 24, 48, WIDTH, WIDTH)
STRIDES = (1, 2, 2, 1)
LEARNING_RATE = 8e-3
WEIGHT_DECAY = 0.1
SHARPNESS = 12.0  # of the softmax over cosines that groups cells


class Crops(NamedTuple):
    """A batch of square parts of images."""

    images: Tensor
    shares: Tensor  # (crops, 11, cells): how much of each cell each object and the background cover
    cell_indices: Tensor  # (crops, cells): where each cell lies in the whole image's grid
    tables: Tensor
    in_view: Tensor  # (crops, 10): the share of each object that lies inside the crop


class EncoderStage(Stage):
    """Trains a narrow copy of the convolutions, with batch norm, and the layers that read their output."""

    name = "encoder"

    def __init__(self, examples: SceneImages, steps: int, device: torch.device) -> None:
        super().__init__(steps, device)
        assert examples.owners is not None, "this stage needs masks"
        self.examples = examples
        self.owners = examples.owners
        self.model = SlotAttention()
        layers: list[nn.Module] = []
        for (inputs, outputs), stride in zip(pairwise(CHANNELS), STRIDES, strict=True):
            convolution = nn.Conv2d(inputs, outputs, 5, stride, padding=2, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs, momentum=0.02), nn.ReLU(inplace=True)]
        self.convolutions = nn.Sequential(*layers).to(memory_format=torch.channels_last)
        self.cell_head = nn.Linear(WIDTH, FEATURES)  # thrown away afterwards
        self.to(device)
        self.optimizers = muon_and_adam(self, LEARNING_RATE, WEIGHT_DECAY)

    def learning_rate(self, step: int) -> float:
        done = step / self.steps
        decay = min(1 - 0.6 * done, 2 * (1 - done))  # slow at first, then fast
        return LEARNING_RATE * warm_up(step) * decay

    def compute_gradients(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        crops = Crops(*(tensor.to(self.device) for tensor in self._random_crops(rng)))
        features = self.convolutions(crops.images).flatten(2).transpose(1, 2)
        keys, values = self.model.keys_and_values(features + self.model.positions()[crops.cell_indices])

        # A product with `pooling`, (crops, 11, cells), takes the mean over each object's cells.
        areas = crops.shares.sum(2, keepdim=True)
        pooling = crops.shares / areas.clamp(min=1e-6)
        # Small objects count as much as large ones, but those that the crop cuts count less.
        object_weights = crops.in_view**2 / (crops.in_view**2).sum().clamp(min=1e-6)
        cell_weights = pooling[:, :SLOTS] * object_weights[..., None]

        # An object's mean value should give its row of the table.
        object_logits = self.model.head(pooling[:, :SLOTS] @ values)
        objects = (object_loss(object_logits, crops.tables) * object_weights).sum()

        # So should each of its cells alone, which also tells whether it shows an object at all.
        cell_logits = self.cell_head(values)
        cell_totals = cell_weights.sum(1)
        cell_rows = cell_weights.transpose(1, 2) @ crops.tables / cell_totals[..., None].clamp(min=1e-12)
        cells = 0.5 * (object_loss(cell_logits, cell_rows) * cell_totals).sum()
        covered = 1 - crops.shares[:, BACKGROUND]
        foreground = F.binary_cross_entropy_with_logits(cell_logits[..., PRESENCE], covered)

        # A cell's key should lie nearest to the mean key of its own object, or of the background.
        directions = F.normalize(keys, dim=-1)
        cosines = F.normalize(pooling @ directions, dim=-1) @ directions.transpose(1, 2)
        is_absent = areas == 0
        log_membership = (SHARPNESS * cosines - 1e4 * is_absent).log_softmax(1)
        of_objects = -0.5 * (log_membership[:, :SLOTS] * cell_weights).sum()
        of_background = (log_membership[:, BACKGROUND] * pooling[:, BACKGROUND]).sum(1).mean()
        grouping = of_objects - of_background

        losses = {"objects": objects, "cells": cells, "foreground": foreground, "grouping": grouping}
        torch.stack(list(losses.values())).sum().backward()
        return losses

    def folded_convolutions(self) -> nn.Sequential:
        """Return a copy of the trained convolutions, each with its batch norm folded in."""
        trained = list(copy.deepcopy(self.convolutions).eval())
        folded: list[nn.Module] = []
        for convolution, norm in zip(trained[0::3], trained[1::3], strict=True):
            fused = fuse_conv_bn_eval(convolution, norm)  # type: ignore[type-var, arg-type]
            folded += [fused, nn.ReLU(inplace=True)]
        return nn.Sequential(*folded)

    def result(self) -> SlotAttention:
        """Return a model of full width that computes what the narrow one does.

        Its untrained channels keep their random filters, and the next layer gives them no weight.
        """
        model = copy.deepcopy(self.model)
        full = model.convolutions.state_dict()
        for name, trained in self.folded_convolutions().state_dict().items():
            trained_part = tuple(slice(size) for size in trained.shape)
            full[name][: len(trained)] = 0
            full[name][trained_part] = trained
        return model

    def _random_crops(self, rng: np.random.Generator) -> Crops:
        chosen = rng.integers(len(self.examples), size=BATCH_SIZE)
        images = []
        owners = []
        cell_indices = []
        in_view = []
        for index in chosen:
            whole = self.owners[index]
            top, left = _random_corner(whole, rng)
            window = np.s_[top : top + CROP, left : left + CROP]
            images.append(self.examples.images[index][window])
            owners.append(whole[window])
            cell_indices.append(_cells_of_crop(top, left))
            in_view.append(_object_areas(whole[window]) / _object_areas(whole).clip(1))
        return Crops(
            images=jittered(np.stack(images), rng),
            shares=cell_shares(np.stack(owners)),
            cell_indices=torch.from_numpy(np.stack(cell_indices)),
            tables=torch.from_numpy(self.examples.tables[chosen]),
            in_view=torch.from_numpy(np.stack(in_view)).float(),
        )


def _random_corner(owners: np.ndarray, rng: np.random.Generator) -> tuple[int, int]:
    """Return the top and left of a crop between two points on objects, as most of an image is bare floor."""
    on_objects = np.argwhere(owners != BACKGROUND)
    if len(on_objects) == 0:
        on_objects = np.zeros((1, 2), int)
    two_points = on_objects[rng.integers(len(on_objects), size=2)]
    centre = two_points.mean(0) + rng.normal(0, 7, 2)
    top, left = (centre - CROP / 2).round().clip(0, IMAGE_SIZE - CROP).astype(int)
    return top, left


def _cells_of_crop(top: int, left: int) -> np.ndarray:
    """Return the indices of a crop's cells in the whole image's grid."""
    offsets = np.arange(CROP // STRIDE)
    rows = round(top / STRIDE) + offsets
    columns = round(left / STRIDE) + offsets
    return (rows[:, None] * GRID + columns).ravel()


def _object_areas(owners: np.ndarray) -> np.ndarray:
    """Count the pixels of each row of the table."""
    return np.bincount(owners.ravel(), minlength=SLOTS)[:SLOTS]
