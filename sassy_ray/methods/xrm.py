"""Cross-risk minimisation (Pezeshki et al. 2024): find each class's minority, and weigh it as the rest.

It reads no group, in train or in val. Where the minority cannot be learned, as when it is made of wrong
labels, it is plain training.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sassy_ray.common.seeding import stream
from sassy_ray.methods.base import Method, TrainerView, cross_entropy, register
from sassy_ray.metrics import SMALLEST_GROUP

if TYPE_CHECKING:
    from torch import Tensor

    from sassy_ray.inputs.base import Batch, Feed


@dataclass(frozen=True)
class XRM(Method):
    """Finds the groups before the first epoch. The memory has "weights" only if they pass the check."""

    name = "xrm"
    title = "XRM"
    finds_groups = True

    def begin(self, trainer: TrainerView) -> None:
        import torch

        from sassy_ray.models import twins

        spec = trainer.spec
        train = trainer.feeds["train"]
        val = trainer.feeds["val"]
        rng = stream(spec.trial.seed, "xrm")
        units = spec.dataset.split("train").units[train.chosen.rows]
        raw_features = _features(trainer, train)
        features = twins.standardised(raw_features, raw_features)

        heads = twins.train_twins(features, train.labels.cpu(), spec.dataset.classes, units, rng)
        groups = twins.found_groups(heads, features, train.labels.cpu())
        check = twins.check(features, groups, units, rng)
        memory = {"groups": groups, "check": torch.tensor(check)}
        if check.passes:
            memory["weights"] = torch.zeros(spec.dataset.counts["train"])
            memory["weights"][train.rows.cpu()] = len(train) * twins.equal_weights(groups)
            val_features = twins.standardised(_features(trainer, val), raw_features)
            val_groups = twins.found_groups(heads, val_features, val.labels.cpu())
            memory["val weights"] = twins.equal_weights(val_groups, SMALLEST_GROUP)
        trainer.memory |= {name: value.to(trainer.device) for name, value in memory.items()}

    def loss(self, logits: Tensor, batch: Batch, trainer: TrainerView) -> Tensor:
        if "weights" not in trainer.memory:
            return super().loss(logits, batch, trainer)
        return (trainer.memory["weights"][batch.rows] * cross_entropy(logits, batch.labels)).mean()

    def val_weights(self, trainer: TrainerView) -> Tensor | None:
        return trainer.memory.get("val weights")

    def recorded_facts(self, trainer: TrainerView) -> dict[str, Any]:
        """Record the minority's rows and the check. No image was weighted up if the check failed."""
        minority = trainer.feeds["train"].rows[trainer.memory["groups"] % 2 == 1].tolist()
        by_class, by_group, *_ = trainer.memory["check"].tolist()
        return {
            "upweighted_images": len(minority) if "weights" in trainer.memory else 0,
            "found_groups": {"minority": minority, "by_class": by_class, "by_group": by_group},
        }


def _features(trainer: TrainerView, feed: Feed) -> Tensor:
    """Return a frozen backbone's features, or else what the network's last layer is given before training."""
    import torch

    from sassy_ray.models.last_layer import last_layer_inputs

    if trainer.spec.architecture.frozen:
        return feed.inputs(torch.arange(len(feed), device=trainer.device)).flatten(1).cpu()
    return last_layer_inputs(trainer.network, lambda: trainer.score(feed))


register(XRM())
