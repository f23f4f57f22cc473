"""All that a sweep's trials share, and what each of them is fed. It is small, and travels to every worker."""

from dataclasses import dataclass
from pathlib import Path

import torch

from sassy_ray.architectures import Architecture
from sassy_ray.cache import digest
from sassy_ray.data.complications import Condition
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.training_set import TrainingSet
from sassy_ray.models.classifier import Classifier
from sassy_ray.models.weights import Weights
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.trial import Trial
from sassy_ray.training.bank import Bank
from sassy_ray.training.feeds import BankTables, Feed, MappedImages, ResidentImages, TrueTables
from sassy_ray.training.loop import Trainer


@dataclass(frozen=True)
class Plan:
    storage: Storage
    manifest: Manifest
    models: dict[str, Architecture]
    conditions: dict[str, Condition]
    dataset: Dataset
    bank: Bank | None  # None where no model needs it
    imagenet: Weights | None

    def chosen(self, trial: Trial, split: str = "train") -> TrainingSet:
        """A split as the trial gets it. Complications touch the training split only."""
        labels, classes = self.dataset.split(split).labels, self.dataset.classes
        if split != "train":
            return TrainingSet.whole(labels, classes)
        return self.conditions[trial.complication].training_set(labels, classes, trial.seed)

    def edits(self, trial: Trial) -> str:
        """Names what the trial's complication does to images, for the bank."""
        parts = self.manifest.complications[trial.complication].parts
        # A user's code may read files that its fingerprint cannot see, so its tables serve one run only.
        codes = [part.code for part in parts if part.code]
        own = [self.manifest.id, *codes] if codes else None
        return digest([(part.name, part.strength) for part in parts], own, trial.seed)

    def files(self, trial: Trial) -> list[Path]:
        """The cache files that a trial reads, besides `dataset.files(None)`."""
        info, files = self.manifest.models[trial.model], []
        if self.models[trial.model].sees_pixels:
            files += self.dataset.files(info.training.image_size)
        if self.imagenet and info.uses_imagenet_weights:
            files.append(self.imagenet.path)
        if self.bank and info.uses_slot_weights:
            files.append(self.bank.weights.path)
            for split in SPLITS:
                shards = self.bank.shards(split, self.chosen(trial, split), self.edits(trial))
                files += [self.bank.path(shard, trial.seed) for shard in shards]
        return files

    def trainer(self, trial: Trial, device: torch.device) -> Trainer:
        """The trial, before its first epoch."""
        info = self.manifest.models[trial.model]
        model = Classifier(self.models[trial.model], self.dataset.classes, trial.seed)
        model.start_from(
            slots=self.bank.weights.load() if self.bank and info.uses_slot_weights else None,
            imagenet=self.imagenet.load() if self.imagenet and info.uses_imagenet_weights else None,
        )
        feeds = {split: self._feed(trial, split, device) for split in SPLITS}
        precision = self.manifest.precision
        return Trainer(model, feeds, info.training, cosine=info.cosine, seed=trial.seed, precision=precision)

    def _feed(self, trial: Trial, split: str, device: torch.device) -> Feed:
        chosen, perception = self.chosen(trial, split), self.models[trial.model].perception
        if perception == "slots":
            assert self.bank
            return BankTables(self.bank.read(split, trial.seed, chosen, self.edits(trial)), chosen, device)
        if perception == "scene_graphs":
            tables = self.dataset.split(split).tables
            assert tables is not None
            return TrueTables(tables, chosen, device, trial.seed, split)
        images = self.dataset.images(split, self.manifest.models[trial.model].training.image_size)
        return (MappedImages if device.type == "cpu" else ResidentImages)(images, chosen, device)
