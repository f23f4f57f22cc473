"""The binarised object tables that frozen Slot Attention sees. Trials read them from the slot bank."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from sassy_ray.clevr.scenes.objects import describe
from sassy_ray.inputs.base import Chore, Feed, Input
from sassy_ray.models.weights import SLOT_WEIGHTS, Weights
from sassy_ray.study.spec import TrialSpec

if TYPE_CHECKING:
    from torch import Tensor, device, nn


class Slots(Input):
    title, pretrained, preparing = "Slot Attention (frozen)", SLOT_WEIGHTS, "Filling the slot bank"
    gives_tables = True

    def feed(self, spec: TrialSpec, split: str, device: device) -> Feed:
        from sassy_ray.clevr.inputs.bank import BankTables

        return BankTables(spec, split, device)

    def chores(self, specs: list[TrialSpec]) -> list[Chore]:
        from sassy_ray.clevr.inputs.bank import chores

        return list(chores(specs))

    def files(self, spec: TrialSpec) -> list[Path]:
        from sassy_ray.clevr.inputs.bank import shards

        held = (shards(spec, split, spec.chosen(split)) for split in spec.splits)
        return [shard.path(spec.trial.seed, self.is_soft) for each in held for shard in each]

    def perception(self, seed: int, weights: Weights | None) -> nn.Module:
        from sassy_ray.training.classifier import FrozenSlots

        return FrozenSlots(seed, weights, self.is_soft)

    def memory(self, spec: TrialSpec) -> float:
        return super().memory(spec) + 2 * 200 * spec.draws * spec.dataset.counts["train"]

    def cache_bytes(self, draws: int) -> float:
        return 200 * draws * 4 / 3  # a third of the images are banked again with noise

    def describe(self, seen: Tensor, place: int) -> dict[str, Any]:
        return {"objects": describe(seen[place].cpu().numpy())}


INPUT = Slots()
