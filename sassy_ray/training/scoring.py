"""Turns an epoch's logits into the losses and metrics of its row in the history."""

import math

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from sassy_ray.common.errors import Diverged
from sassy_ray.inputs.base import Feed
from sassy_ray.metrics import Answers, measure
from sassy_ray.study.selection import BALANCED_LOSS, BALANCED_SELECTION, FOUND_GROUP_LOSS
from sassy_ray.training.spec import TrialSpec


def split_scores(feed: Feed, logits: Tensor, indices: Tensor, epoch: int) -> dict[str, float]:
    """Return the loss and every metric by column, against the labels as the complication left them."""
    labels = feed.labels[indices]
    loss = F.cross_entropy(logits.double(), labels).item()
    if not math.isfinite(loss):
        raise Diverged(
            f"the {feed.split} loss is {loss} in epoch {epoch}. A lower --lr, with another --out, may help."
        )
    logits = logits.cpu().float()
    predictions = logits.argmax(1).numpy()
    probabilities = logits.softmax(1).numpy()
    answers = Answers(
        labels=labels.cpu().numpy(),
        predictions=predictions,
        probabilities=probabilities,
        groups=feed.groups[indices].cpu().numpy(),
        confidences=probabilities[np.arange(len(predictions)), predictions],
        smallest_group=feed.setup.judging.smallest_group,
    )
    return {f"{feed.split}_loss": loss, **measure(answers, feed.split)}


class ValidationLosses:
    """The losses on val in which classes or groups weigh the same, and by which an epoch is selected."""

    def __init__(self, spec: TrialSpec, val: Feed, scored: Tensor) -> None:
        """`scored` has the indices of the images that count."""
        self._spec = spec
        self._val = val.chosen
        self._scored = scored.cpu().numpy()
        self._labels = val.labels[scored]
        self._balanced_weights = spec.judging.loss_weights(self._val, self._scored)
        # What weighs the same in the balanced loss. None if the run does not record that loss.
        self.balanced_by: str | None = None
        if BALANCED_SELECTION in spec.selections:
            self.balanced_by = spec.judging.balanced_by(self._val, self._scored)

    def scores(self, logits: Tensor, plain_loss: float, found_weights: Tensor | None) -> dict[str, float]:
        """Return those that the trial records, by column. `found_weights` are the method's `val_weights`."""
        scores = {}
        if self.balanced_by:
            scores[BALANCED_LOSS] = self._loss(logits, self._balanced_weights, plain_loss)
        if self._spec.finds_groups:
            scores[FOUND_GROUP_LOSS] = self._loss(logits, self._found_or_classes(found_weights), plain_loss)
        return scores

    def _found_or_classes(self, found_weights: Tensor | None) -> np.ndarray | None:
        """Weigh the images by the method's own groups, or else as on data that has no groups."""
        if found_weights is not None:
            return found_weights.cpu().numpy()
        return self._spec.judging.loss_weights_without_groups(self._val, self._scored)

    def _loss(self, logits: Tensor, weights: np.ndarray | None, plain_loss: float) -> float:
        """Return the loss under a weight for each image. With none it is the plain loss."""
        if weights is None:
            return plain_loss
        losses = F.cross_entropy(logits.double(), self._labels, reduction="none").cpu().numpy()
        return float((losses * weights).sum())
