"""The paper's recipe: the whole network, end to end, on the Hungarian loss alone."""

import math

import numpy as np
import torch
from torch import Tensor

from sassy_ray.clevr.models.slot_attention import WIDTH, SlotAttention
from sassy_ray.clevr.pretraining.examples import Examples
from sassy_ray.clevr.pretraining.losses import hungarian_loss
from sassy_ray.clevr.pretraining.recipes import PaperRecipe
from sassy_ray.clevr.pretraining.stage import Stage
from sassy_ray.clevr.scenes.objects import SLOTS
from sassy_ray.common.seeding import stream
from sassy_ray.inputs.pixels import network_input
from sassy_ray.training.loop import annealed

FINAL_RATE = 1e-5
# Images in memory at once. Nothing couples a batch's images, so the gradient is the same for any value.
CPU_CHUNK, GPU_CHUNK = 8, 128


class PaperStage(Stage):
    name = "paper"

    def __init__(self, examples: Examples, recipe: PaperRecipe, seed: int, device: torch.device) -> None:
        self.steps_per_epoch = math.ceil(len(examples) / recipe.batch_size)
        super().__init__(recipe.epochs * self.steps_per_epoch, device)
        self.examples, self.recipe, self.seed = examples, recipe, seed
        self.chunk = CPU_CHUNK if device.type == "cpu" else GPU_CHUNK
        self.model = SlotAttention().to(device)
        self.optimizers = [torch.optim.Adam(self.parameters(), recipe.lr)]

    def rate(self, step: int) -> float:
        return annealed(self.recipe.lr, FINAL_RATE, step // self.steps_per_epoch, self.recipe.epochs)

    def learn(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        epoch, position = divmod(step, self.steps_per_epoch)
        order = stream(self.seed, "pretraining order", epoch).permutation(len(self.examples))
        batch = order[position * self.recipe.batch_size :][: self.recipe.batch_size]
        noise = rng.standard_normal((len(batch), SLOTS, WIDTH), np.float32)
        total = torch.zeros((), device=self.device)
        for start in range(0, len(batch), self.chunk):
            part = slice(start, start + self.chunk)
            arrays = self.examples.images[batch[part]], self.examples.tables[batch[part]], noise[part]
            images, tables, initial = (torch.from_numpy(array).to(self.device) for array in arrays)
            loss = hungarian_loss(self.model(network_input(images), initial), tables).sum() / len(batch)
            loss.backward()
            total += loss.detach()
        return {"hungarian": total}

    def result(self) -> SlotAttention:
        return self.model
