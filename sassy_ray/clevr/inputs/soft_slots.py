"""The slot bank's first draw for each image, as the probabilities that other models get binarised."""

from sassy_ray.clevr.inputs.slots import Slots
from sassy_ray.clevr.inputs.tables import ObjectTables
from sassy_ray.inputs.base import INPUTS, Input
from sassy_ray.study.setup import TrialSetup

SOFT_TABLE_BYTES = 760  # for one image


class SoftSlots(Slots):
    """Each image has one table, the same in every epoch."""

    is_soft = True

    @property
    def preparer(self) -> Input:
        """The binarised slots, so that the encoder runs once for both."""
        return INPUTS["slots"]

    def memory(self, setup: TrialSetup) -> float:
        return ObjectTables.memory(self, setup)

    def cache_bytes(self, draws: int) -> float:
        return 2 * SOFT_TABLE_BYTES  # with val, test, and the images that noise edits


INPUTS.register("soft_slots", SoftSlots())
