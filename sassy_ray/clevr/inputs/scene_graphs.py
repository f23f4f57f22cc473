"""The true object tables: a perception that makes no mistake."""

from typing import TYPE_CHECKING

import numpy as np

from sassy_ray.clevr.scenes.objects import SLOTS
from sassy_ray.common.errors import InputError
from sassy_ray.common.seeding import stream
from sassy_ray.data.dataset import Dataset
from sassy_ray.inputs.base import Feed, Input

if TYPE_CHECKING:
    from torch import Tensor


class TrueTables(Feed):
    """Rows are shuffled as slots are, since their order can give the class away."""

    def load(self) -> None:
        self.true = np.asarray(self.spec.dataset.split(self.split).tables)

    def start_epoch(self, epoch: int) -> None:
        rows, rng = self.chosen.rows, stream(self.spec.trial.seed, "rows", self.split, epoch)
        self.tables = self.put(self.true[rows[:, None], rng.random((len(self.true), SLOTS)).argsort(1)[rows]])

    def inputs(self, places: "Tensor") -> "Tensor":
        return self.tables[places]


class SceneGraphs(Input):
    title, reads_images, feed = "True scene graphs", False, TrueTables
    gives_tables = True

    def check(self, dataset: Dataset, model: str) -> None:
        for split in dataset.counts:
            if dataset.split(split).tables is None:
                raise InputError(
                    f"{model} perceives from scene graphs, and the {split} split of {dataset.name} "
                    "does not have one for every image. Add them, or leave the model out with --models."
                )


INPUT = SceneGraphs()
