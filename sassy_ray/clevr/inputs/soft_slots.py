"""Slot Attention's tables as the probabilities that other models get binarised."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from sassy_ray.clevr.inputs.slots import Slots
from sassy_ray.clevr.inputs.tables import ObjectTables
from sassy_ray.inputs.base import INPUTS, Feed, Input
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.settings import Training
from sassy_ray.study.setup import TrialSetup

if TYPE_CHECKING:
    from torch import device

SOFT_TABLE_BYTES = 760  # one draw for one image


class SoftSlots(Slots):
    """Each image has one table, or one for each draw that the model combines, the same in every epoch."""

    is_soft = True

    @property
    def preparer(self) -> Input:
        """The binarised slots, so that the encoder runs once for both."""
        return INPUTS["slots"]

    def feed(self, setup: TrialSetup, split: str, device: device) -> Feed:
        from sassy_ray.clevr.inputs.bank import SoftTables

        return SoftTables(setup, split, device)

    def shape(self, setup: TrialSetup) -> tuple[int, ...]:
        if setup.combined_draws > 1:
            return setup.combined_draws, *super().shape(setup)
        return super().shape(setup)

    def memory(self, setup: TrialSetup) -> float:
        return ObjectTables.memory(self, setup)

    def cache_bytes(self, architecture: Architecture, training: Mapping[str, Training]) -> float:
        # Val, test and the images that noise edits add about as much again as train.
        return 2 * SOFT_TABLE_BYTES * architecture.combined_draws


INPUTS.register("soft_slots", SoftSlots())
