"""The slot bank's first draw for each image, as the probabilities that the other models get binarised."""

from sassy_ray.clevr.inputs import slots
from sassy_ray.inputs.base import Input
from sassy_ray.study.spec import TrialSpec


class SoftSlots(slots.Slots):
    is_soft, preparer = True, slots.INPUT

    def memory(self, spec: TrialSpec) -> float:
        return Input.memory(self, spec)

    def cache_bytes(self, draws: int) -> float:
        return 760 * 2  # with val, test, and the images that noise edits


INPUT = SoftSlots()
