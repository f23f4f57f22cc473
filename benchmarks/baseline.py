"""Trains the paper's models in plain PyTorch, in the manner of its reference code.

A DataLoader decodes the PNGs in every epoch, the frozen Slot Attention runs on every batch, and ResNet18 and
Adam are as they come. It is spared the complications, logging, and keeping its best weights.
"""

from functools import cache
from itertools import cycle, islice
from pathlib import Path

import timing
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.models import resnet18
from workload import CLASSES, SplitSizes

from sassy_ray.clevr.models.set_transformer import SetTransformer
from sassy_ray.clevr.models.slot_attention import SlotAttention, binarise
from sassy_ray.clevr.scenes.objects import FEATURES, SLOTS
from sassy_ray.common.machine import cores
from sassy_ray.study.settings import Training


class PngDataset(Dataset):
    """Gives `count` labelled images, going round the folder's files as often as that takes."""

    def __init__(self, folder: Path, count: int, size: int) -> None:
        self.files = list(islice(cycle(sorted(folder.glob("*.png"))), count))
        steps = [transforms.Resize((size, size)), transforms.ToTensor(), transforms.Normalize(0.5, 0.5)]
        self.transform = transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        file = self.files[index]
        label = int(file.name.split("_")[3])
        return self.transform(Image.open(file).convert("RGB")), label


class PlainSlots(nn.Module):
    """Runs a frozen Slot Attention on every batch, and binarises its object tables."""

    def __init__(self) -> None:
        super().__init__()
        self.slot_attention = SlotAttention().requires_grad_(False)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        return binarise(self.slot_attention(images))


class TableAsImage(nn.Module):
    """Repeats an object table in three channels, so that a ResNet takes it."""

    def forward(self, tables: Tensor) -> Tensor:
        return torch.stack([tables] * 3, 1)


# For each of the paper's models, a function that builds its layers.
MODELS = {
    "pure_resnet18": lambda: [resnet18(num_classes=CLASSES)],
    "perceptual_resnet18": lambda: [
        resnet18(num_classes=SLOTS * FEATURES),
        nn.Unflatten(1, (SLOTS, FEATURES)),
        SetTransformer(CLASSES),
    ],
    "reasoning_resnet18": lambda: [PlainSlots(), TableAsImage(), resnet18(num_classes=CLASSES)],
    "concept_learner": lambda: [PlainSlots(), SetTransformer(CLASSES)],
}


class Baseline:
    """One model with its optimizer and a loader for each split."""

    def __init__(
        self, name: str, folder: Path, sizes: SplitSizes, training: Training, device: torch.device
    ) -> None:
        on_gpu = device.type == "cuda"  # on a CPU, training has the one core to itself
        self.device = device
        self.model = nn.Sequential(*MODELS[name]()).to(device)
        trainable = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.Adam(trainable, training.lr)
        self.loaders = {
            split: DataLoader(
                PngDataset(folder / split / "images", count, training.image_size),
                training.batch_size,
                shuffle=split == "train",
                num_workers=cores() if on_gpu else 0,
                multiprocessing_context="fork" if on_gpu else None,
                persistent_workers=on_gpu,
                pin_memory=on_gpu,
            )
            for split, count in sizes._asdict().items()
        }

    def run_epoch(self) -> dict[str, list[float]]:
        """Train, then score val and test. Return each split's summed loss and number of right answers."""
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            return {split: self._run(loader, split == "train") for split, loader in self.loaders.items()}

    def _run(self, loader: DataLoader, learn: bool) -> list[float]:
        self.model.train(learn)
        totals = torch.zeros(2, device=self.device)
        for batch in loader:
            images, labels = (part.to(self.device, non_blocking=True) for part in batch)
            with torch.set_grad_enabled(learn):
                logits = self.model(images)
                loss = F.cross_entropy(logits, labels)
            if learn:
                self.optimizer.zero_grad()
                loss.backward()
                self.optimizer.step()
            totals += torch.stack([loss.detach() * len(labels), (logits.argmax(1) == labels).sum()])
        return totals.tolist()


_cached_baseline = cache(Baseline)


def time_epoch(name: str, folder: Path, sizes: SplitSizes, training: Training, device: torch.device) -> float:
    """Return the seconds that one more epoch takes. This process keeps each model between calls."""
    if device.type == "cpu":
        torch.set_num_threads(1)
    return timing.clock(device, _cached_baseline(name, folder, sizes, training, device).run_epoch)
