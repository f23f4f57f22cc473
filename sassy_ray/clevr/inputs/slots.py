"""The binarised object tables that frozen Slot Attention sees. Trials read them from the slot bank."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sassy_ray.clevr.inputs.tables import ObjectTables
from sassy_ray.clevr.scenes.objects import describe, first_draw
from sassy_ray.clevr.weights import SLOT_WEIGHTS
from sassy_ray.inputs.base import INPUTS, Feed, Precomputation, input_of
from sassy_ray.models.weights import Weights
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.settings import Training
from sassy_ray.study.setup import TrialSetup

if TYPE_CHECKING:
    from torch import Tensor, device, nn

PACKED_TABLE_BYTES = 200  # one draw for one image, as the bank stores it


class Slots(ObjectTables):
    """Slot Attention starts from noise, so a training image has another table in each epoch."""

    title = "Slot Attention (frozen)"
    is_random = True
    pretrained = SLOT_WEIGHTS
    preparing = "Filling the slot bank"
    is_soft = False  # whether the tables hold probabilities, and are not binarised

    def feed(self, setup: TrialSetup, split: str, device: device) -> Feed:
        from sassy_ray.clevr.inputs.bank import BankTables

        return BankTables(setup, split, device)

    def precomputations(self, setups: list[TrialSetup]) -> list[Precomputation]:
        from sassy_ray.clevr.inputs import bank

        return bank.precomputations([(setup, _soft_draws(setup)) for setup in setups])

    def files(self, setup: TrialSetup) -> list[Path]:
        from sassy_ray.clevr.inputs.bank import shards

        files = []
        for split in setup.splits:
            for shard in shards(setup, split, setup.chosen(split)):
                files.append(shard.path(setup.trial.seed, _soft_draws(setup)))
        return files

    def draws(self, architecture: Architecture, training: Mapping[str, Training]) -> int:
        """Return a draw for each epoch of the paper's two models on slots, or of this one if it has more.

        So the count, on which the tables' bits depend, is the same whichever models are in the grid.
        """
        epochs = [training[name].epochs for name in ("reasoning_resnet18", "concept_learner")]
        return max(*epochs, architecture.epochs or 0)

    def perception(self, seed: int, weights: Weights | None, combined_draws: int) -> nn.Module:
        from sassy_ray.clevr.models.frozen_slots import FrozenSlots

        return FrozenSlots(seed, weights, self.is_soft, combined_draws)

    def describe(self, seen: Tensor, index: int) -> dict[str, Any]:
        return {"objects": describe(first_draw(seen)[index].cpu().numpy())}

    def memory(self, setup: TrialSetup) -> float:
        all_draws = PACKED_TABLE_BYTES * setup.draws * setup.dataset.counts["train"]
        return super().memory(setup) + 2 * all_draws  # as read, and as selected

    def cache_bytes(self, architecture: Architecture, training: Mapping[str, Training]) -> float:
        draws = self.draws(architecture, training)
        return PACKED_TABLE_BYTES * draws * 4 / 3  # a third of the images are stored again with noise


def _soft_draws(setup: TrialSetup) -> int:
    """Return how many soft tables a trial reads of each image, which is 0 if it reads binarised ones."""
    model_input = input_of(setup.architecture)
    is_soft = isinstance(model_input, Slots) and model_input.is_soft
    return setup.combined_draws if is_soft else 0


INPUTS.register("slots", Slots())
