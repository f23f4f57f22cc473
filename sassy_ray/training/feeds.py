"""A split's inputs and labels on the training device, so that a batch is an index."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from sassy_ray.data.training_set import TrainingSet
from sassy_ray.models.pixels import network_input
from sassy_ray.objects import SLOTS
from sassy_ray.seeding import stream
from sassy_ray.training.bank import unpack


class Feed(ABC):
    scoring_batch: int

    def __init__(self, chosen: TrainingSet, device: torch.device) -> None:
        self.labels = torch.from_numpy(chosen.labels).to(device)

    def __len__(self) -> int:
        return len(self.labels)

    def start_epoch(self, epoch: int) -> None:  # noqa: B027
        """Training calls this before each epoch; val and test stay at epoch 0."""

    @abstractmethod
    def __getitem__(self, batch: Tensor) -> Tensor: ...


class MappedImages(Feed):
    """For a CPU: reads the shared memory map, and edits images as they are asked for."""

    scoring_batch = 64

    def __init__(self, images: np.ndarray, chosen: TrainingSet, device: torch.device) -> None:
        super().__init__(chosen, device)
        self.images, self.chosen = images, chosen

    def __getitem__(self, batch: Tensor) -> Tensor:
        rows = self.chosen.rows[batch.numpy()].tolist()
        return network_input(
            torch.from_numpy(np.stack([self.chosen.image(self.images, row) for row in rows]))
        )


class ResidentImages(Feed):
    """For a GPU: holds the images there as uint8, and the edited ones, which need more bits, as float32."""

    scoring_batch = 256

    def __init__(self, images: np.ndarray, chosen: TrainingSet, device: torch.device) -> None:
        super().__init__(chosen, device)
        self.images = torch.from_numpy(images[chosen.rows]).to(device)
        edited = chosen.edited()
        self.edited = torch.empty((int(edited.sum()), *images.shape[1:]), device=device)
        for place, row in enumerate(chosen.rows[edited].tolist()):
            self.edited[place] = torch.from_numpy(chosen.image(images, row))
        self.places = torch.from_numpy(np.where(edited, edited.cumsum() - 1, -1)).to(device)

    def __getitem__(self, batch: Tensor) -> Tensor:
        images = self.images[batch]
        if len(self.edited):
            places = self.places[batch]
            images = torch.where(places[:, None, None, None] >= 0, self.edited[places], images / 255)
        return network_input(images)


class Tables(Feed):
    scoring_batch = 256
    tables: Tensor

    def __getitem__(self, batch: Tensor) -> Tensor:
        return self.tables[batch]


class BankTables(Tables):
    """What frozen Slot Attention sees, with a draw of its own for each epoch."""

    def __init__(self, packed: np.ndarray, chosen: TrainingSet, device: torch.device) -> None:
        super().__init__(chosen, device)
        self.packed = torch.from_numpy(packed).to(device)
        self.start_epoch(0)

    def start_epoch(self, epoch: int) -> None:
        self.tables = unpack(self.packed[epoch])


class TrueTables(Tables):
    """The scene graphs. Rows are shuffled as slots are, since their order can give the class away."""

    def __init__(
        self, tables: np.ndarray, chosen: TrainingSet, device: torch.device, seed: int, split: str
    ) -> None:
        super().__init__(chosen, device)
        self.true, self.rows, self.seed, self.split = tables, chosen.rows, seed, split
        self.start_epoch(0)

    def start_epoch(self, epoch: int) -> None:
        order = stream(self.seed, "rows", self.split, epoch).random((len(self.true), SLOTS)).argsort(1)
        shuffled = np.take_along_axis(self.true, order[:, :, None], 1)
        self.tables = torch.from_numpy(shuffled[self.rows]).to(self.labels.device)
