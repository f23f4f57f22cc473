"""Generalised cross-entropy (Zhang and Sabuncu 2018): an image that seems mislabelled pulls less."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from sassy_ray.methods.base import Method, cross_entropy
from sassy_ray.study.spaces import Range, Space

if TYPE_CHECKING:
    from torch import Tensor

    from sassy_ray.inputs.base import Batch
    from sassy_ray.training.loop import Trainer


@dataclass(frozen=True)
class GCE(Method):
    name, title = "gce", "GCE"
    q: float = 0.7  # 0 is plain training
    space: ClassVar[Space] = {"q": Range(0.1, 1, log=False)}

    def __post_init__(self) -> None:
        self.require(q=(0, 1))

    def loss(self, logits: Tensor, batch: Batch, trainer: Trainer) -> Tensor:
        """(1 - p^q) / q, with p the label's probability."""
        losses = cross_entropy(logits, batch.labels)
        return (-(-self.q * losses).expm1() / self.q if self.q else losses).mean()


METHOD = GCE()
