"""Plain training, or empirical risk minimisation: every image counts the same."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sassy_ray.methods.base import PLAIN, Method, TrainerView, cross_entropy_gradient, register

if TYPE_CHECKING:
    from torch import Tensor

    from sassy_ray.inputs.base import Batch


class ERM(Method):
    """Changes nothing, since a Method's defaults are plain training."""

    name = PLAIN

    def logit_gradient(self, logits: Tensor, batch: Batch, trainer: TrainerView) -> Tensor:
        return cross_entropy_gradient(logits.log_softmax(1), batch.labels, 1 / len(logits))


register(ERM())
