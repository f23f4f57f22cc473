"""Generalised cross-entropy (Zhang and Sabuncu 2018): an image that seems mislabelled pulls less."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from sassy_ray.methods.base import Method, TrainerView, cross_entropy, cross_entropy_gradient, register
from sassy_ray.study.spaces import Range, Space

if TYPE_CHECKING:
    from torch import Tensor

    from sassy_ray.inputs.base import Batch


@dataclass(frozen=True)
class GCE(Method):
    """Minimises (1 - p^q) / q, where p is the probability that the model gives the label."""

    name = "gce"
    title = "GCE"
    space: ClassVar[Space] = {"q": Range(0.1, 1, log=False)}

    q: float = 0.7  # 0 is plain training

    def __post_init__(self) -> None:
        self.require(q=(0, 1))

    def loss(self, logits: Tensor, batch: Batch, trainer: TrainerView) -> Tensor:
        losses = cross_entropy(logits, batch.labels)  # -log p
        if self.q > 0:
            losses = -(-self.q * losses).expm1() / self.q
        return losses.mean()

    def logit_gradient(self, logits: Tensor, batch: Batch, trainer: TrainerView) -> Tensor:
        log_probabilities = logits.log_softmax(1)
        log_p = log_probabilities.gather(1, batch.labels.unsqueeze(1))
        weights = log_p.new_full(log_p.shape, 1 / len(logits))
        if self.q > 0:  # times p^q, by the steps that autograd takes
            weights = weights / self.q * ((self.q * log_p).expm1() + 1) * self.q
        return cross_entropy_gradient(log_probabilities, batch.labels, weights)


register(GCE())
