"""The mask recipe's first stage: teach the encoder what each cell shows, with true masks for slots."""

import copy
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from sassy_ray.clevr.models.slot_attention import GRID, WIDTH, SlotAttention
from sassy_ray.clevr.pretraining.cells import STRIDE, cell_shares, jittered
from sassy_ray.clevr.pretraining.examples import BACKGROUND, Examples
from sassy_ray.clevr.pretraining.losses import object_loss
from sassy_ray.clevr.pretraining.muon import muon_and_adam, warm_up
from sassy_ray.clevr.pretraining.stage import Stage
from sassy_ray.clevr.scenes.objects import FEATURES, IMAGE_SIZE, PRESENCE, SLOTS

BATCH = 8
CROP = 64
# The channels that are trained, from the image on. The early layers are the costly ones, and on a CPU's
# budget their arithmetic is better spent on more steps.
CHANNELS = (3, 24, 48, WIDTH, WIDTH)
RATE = 8e-3
WEIGHT_DECAY = 0.1
SHARPNESS = 12.0  # of the softmax over cosines that groups cells


class EncoderStage(Stage):
    name = "encoder"

    def __init__(self, examples: Examples, steps: int, device: torch.device) -> None:
        super().__init__(steps, device)
        assert examples.owners is not None
        self.examples, self.owners = examples, examples.owners
        self.model = SlotAttention()
        layers: list[nn.Module] = []
        for (inputs, outputs), stride in zip(pairwise(CHANNELS), (1, 2, 2, 1), strict=True):
            convolution = nn.Conv2d(inputs, outputs, 5, stride, padding=2, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs, momentum=0.02), nn.ReLU(inplace=True)]
        self.convolutions = nn.Sequential(*layers).to(memory_format=torch.channels_last)
        self.cell_head = nn.Linear(WIDTH, FEATURES)  # thrown away afterwards
        self.to(device)
        self.optimizers = muon_and_adam(self, RATE, WEIGHT_DECAY)

    def rate(self, step: int) -> float:
        done = step / self.steps
        return RATE * warm_up(step) * min(1 - 0.6 * done, 2 * (1 - done))  # a slow decay, then a fast one

    def learn(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        images, shares, cell_index, tables, in_view = (t.to(self.device) for t in self._crops(rng))
        features = self.convolutions(images).flatten(2).transpose(1, 2)
        keys, values = self.model.keys_and_values(features + self.model.positions()[cell_index])

        pooling = shares / shares.sum(2, keepdim=True).clamp(min=1e-6)  # (crops, 11, cells)
        weights = in_view**2 / (in_view**2).sum().clamp(min=1e-6)  # objects that the crop cuts count less
        cell_weights = pooling[:, :SLOTS] * weights[..., None]  # small objects count as much as large ones
        pooled = self.model.head(pooling[:, :SLOTS] @ values)

        # Each cell alone should name its object, and its key should lie nearest that object's mean key.
        logits = self.cell_head(values)
        cell_totals = cell_weights.sum(1)
        cell_rows = cell_weights.transpose(1, 2) @ tables / cell_totals[..., None].clamp(min=1e-12)
        directions = F.normalize(keys, dim=-1)
        cosines = F.normalize(pooling @ directions, dim=-1) @ directions.transpose(1, 2)
        grouping = (SHARPNESS * cosines - 1e4 * (shares.sum(2, keepdim=True) == 0)).log_softmax(1)
        losses = {
            "objects": (object_loss(pooled, tables) * weights).sum(),
            "cells": 0.5 * (object_loss(logits, cell_rows) * cell_totals).sum(),
            "foreground": F.binary_cross_entropy_with_logits(
                logits[..., PRESENCE], 1 - shares[:, BACKGROUND]
            ),
            "grouping": -0.5 * (grouping[:, :SLOTS] * cell_weights).sum()
            - (grouping[:, BACKGROUND] * pooling[:, BACKGROUND]).sum(1).mean(),
        }
        torch.stack(list(losses.values())).sum().backward()
        return losses

    def folded(self) -> nn.Sequential:
        """The trained convolutions with batch norm folded in."""
        layers = list(copy.deepcopy(self.convolutions).eval())
        fused = [fuse_conv_bn_eval(layers[i], layers[i + 1]) for i in range(0, len(layers), 3)]  # type: ignore[type-var, arg-type]
        return nn.Sequential(*(part for layer in fused for part in (layer, nn.ReLU(inplace=True))))

    def result(self) -> SlotAttention:
        """The untrained channels keep their random filters, and the next layer gives them no weight."""
        model = copy.deepcopy(self.model)
        full = model.convolutions.state_dict()
        for name, trained in self.folded().state_dict().items():
            full[name][: len(trained)] = 0
            full[name][tuple(slice(size) for size in trained.shape)] = trained
        return model

    def _crops(self, rng: np.random.Generator) -> tuple[Tensor, ...]:
        """Images, cell shares, the cells' places in the grid, tables, and each object's share in view."""
        chosen = rng.integers(len(self.examples), size=BATCH)
        images, owners, places, in_view = [], [], [], []
        for index in chosen:
            whole = self.owners[index]
            occupied = np.argwhere(whole != BACKGROUND) if whole.min() < BACKGROUND else np.zeros((1, 2))
            # Between two points on objects, as most of a frame is bare floor.
            centre = occupied[rng.integers(len(occupied), size=2)].mean(0) + rng.normal(0, 7, 2)
            top, left = (centre - CROP / 2).round().clip(0, IMAGE_SIZE - CROP).astype(int)
            window = np.s_[top : top + CROP, left : left + CROP]
            images.append(self.examples.images[index][window])
            owners.append(whole[window])
            rows, columns = (round(start / STRIDE) + np.arange(CROP // STRIDE) for start in (top, left))
            places.append((rows[:, None] * GRID + columns).ravel())
            inside, total = (np.bincount(o.ravel(), minlength=SLOTS)[:SLOTS] for o in (owners[-1], whole))
            in_view.append(inside / total.clip(1))
        return (
            jittered(np.stack(images), rng),
            cell_shares(np.stack(owners)),
            torch.from_numpy(np.stack(places)),
            torch.from_numpy(self.examples.tables[chosen]),
            torch.from_numpy(np.stack(in_view)).float(),
        )
