"""The paper's recipe: train the whole network, end to end, on the Hungarian loss alone."""

import math

import numpy as np
import torch
from torch import Tensor

from sassy_ray.clevr.models.slot_attention import WIDTH, SlotAttention
from sassy_ray.clevr.pretraining.examples import SceneImages
from sassy_ray.clevr.pretraining.losses import hungarian_loss
from sassy_ray.clevr.pretraining.recipes import PaperRecipe
from sassy_ray.clevr.pretraining.stage import Stage
from sassy_ray.clevr.scenes.objects import SLOTS
from sassy_ray.common.seeding import stream
from sassy_ray.inputs.pixels import network_input
from sassy_ray.training.loop import annealed

FINAL_LEARNING_RATE = 1e-5
# Images in memory at once. Nothing couples a batch's images, so the gradient is the same for any value.
CPU_CHUNK = 8
GPU_CHUNK = 128


class PaperStage(Stage):
    """The one stage of the paper's recipe. A step is one batch."""

    name = "paper"

    def __init__(self, examples: SceneImages, recipe: PaperRecipe, seed: int, device: torch.device) -> None:
        self.steps_per_epoch = math.ceil(len(examples) / recipe.batch_size)
        super().__init__(recipe.epochs * self.steps_per_epoch, device)
        self.examples = examples
        self.recipe = recipe
        self.seed = seed
        self.chunk = CPU_CHUNK if device.type == "cpu" else GPU_CHUNK
        self.model = SlotAttention().to(device)
        self.optimizers = [torch.optim.Adam(self.parameters(), recipe.lr)]

    def learning_rate(self, step: int) -> float:
        epoch = step // self.steps_per_epoch
        return annealed(self.recipe.lr, FINAL_LEARNING_RATE, epoch, self.recipe.epochs)

    def compute_gradients(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        batch = self._batch_indices(step)
        noise = rng.standard_normal((len(batch), SLOTS, WIDTH), np.float32)
        total = torch.zeros((), device=self.device)
        for start in range(0, len(batch), self.chunk):
            chunk = slice(start, start + self.chunk)
            images = self._on_device(self.examples.images[batch[chunk]])
            tables = self._on_device(self.examples.tables[batch[chunk]])
            predicted = self.model(network_input(images), self._on_device(noise[chunk]))
            loss = hungarian_loss(predicted, tables).sum() / len(batch)
            loss.backward()
            total += loss.detach()
        return {"hungarian": total}

    def result(self) -> SlotAttention:
        return self.model

    def _batch_indices(self, step: int) -> np.ndarray:
        epoch, batch_number = divmod(step, self.steps_per_epoch)
        order = stream(self.seed, "pretraining order", epoch).permutation(len(self.examples))
        start = batch_number * self.recipe.batch_size
        return order[start : start + self.recipe.batch_size]

    def _on_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)
