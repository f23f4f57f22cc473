"""Plain training, or empirical risk minimisation: every image counts the same."""

from torch import Tensor
from torch.nn import functional as F

from sassy_ray.inputs.base import Batch
from sassy_ray.training.loop import Trainer
from sassy_ray.training.methods.base import Method


class ERM(Method):
    def loss(self, logits: Tensor, batch: Batch, trainer: Trainer) -> Tensor:
        return F.cross_entropy(logits, batch.labels)


METHOD = ERM()
