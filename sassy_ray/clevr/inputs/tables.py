"""What all the inputs that give object tables have in common."""

from sassy_ray.clevr.scenes.objects import FEATURES, IMAGE_SIZE, SLOTS
from sassy_ray.inputs.base import Input
from sassy_ray.study.setup import TrialSetup


class ObjectTables(Input):
    """An input that describes each image by a table of ten objects with 19 values each."""

    trains_like = "concept_learner"
    image_size = IMAGE_SIZE
    gives_tables = True
    usual_gpu_share = 0.125

    def shape(self, setup: TrialSetup) -> tuple[int, ...]:
        return SLOTS, FEATURES
