"""The true object tables: a perception that makes no mistake."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sassy_ray.clevr.inputs.tables import ObjectTables
from sassy_ray.clevr.scenes.objects import SLOTS
from sassy_ray.common.errors import InputError
from sassy_ray.common.seeding import stream
from sassy_ray.data.dataset import Dataset
from sassy_ray.inputs.base import INPUTS, Feed

if TYPE_CHECKING:
    from torch import Tensor


class TrueTables(Feed):
    """Shuffles each table's objects in every epoch, since their order can give the class away."""

    def load(self) -> None:
        self.true_tables = np.asarray(self.setup.dataset.split(self.split).tables)

    def start_epoch(self, epoch: int) -> None:
        # Every image of the split gets an order, so that none depends on which the complication kept.
        rng = stream(self.setup.trial.seed, "rows", self.split, epoch)
        orders = rng.random((len(self.true_tables), SLOTS)).argsort(1)
        rows = self.chosen.rows
        self.tables = self.put(self.true_tables[rows[:, None], orders[rows]])

    def inputs(self, indices: Tensor) -> Tensor:
        return self.tables[indices]


class SceneGraphs(ObjectTables):
    """The tables of the dataset's own scene graphs."""

    title = "True scene graphs"
    told = "the true scene graphs"
    feed = TrueTables
    reads_images = False

    def check(self, dataset: Dataset, model: str) -> None:
        for split in dataset.counts:
            if dataset.split(split).tables is None:
                raise InputError(
                    f"{model} perceives from scene graphs, and the {split} split of {dataset.name} "
                    "does not have one for every image. Add them, or leave the model out with --models."
                )


INPUTS.register("scene_graphs", SceneGraphs())
