"""The training loop that every architecture shares."""

import math
import time
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sassy_ray.models.classifier import Classifier
from sassy_ray.models.fast import accelerate, write_back
from sassy_ray.runs.trial import DEFAULT_SELECTION, SELECTIONS, selected_epoch
from sassy_ray.seeding import derive, stream
from sassy_ray.settings import LOWEST_RATE, Training
from sassy_ray.training.feeds import Feed
from sassy_ray.training.optimizers import load_moments

SCORED = ("val", "test")


class Diverged(Exception):
    """The loss is no longer a number."""


def annealed(start: float, floor: float, epoch: int, epochs: int) -> float:
    """A rate that falls along a cosine, during an epoch counted from 0."""
    floor = min(floor, start)
    return floor + (start - floor) * (1 + math.cos(math.pi * epoch / epochs)) / 2


def learning_rate(training: Training, cosine: bool, epoch: int) -> float:
    return annealed(training.lr, LOWEST_RATE, epoch, training.epochs) if cosine else training.lr


def batches(order: Tensor, size: int) -> list[Tensor]:
    """Split into batches. A last batch of one, which batch norm cannot take, joins the one before it."""
    parts = list(order.split(size))
    if len(parts) > 1 and len(parts[-1]) == 1:
        parts[-2:] = [torch.cat(parts[-2:])]
    return parts


class Trainer:
    """Trains one model, an epoch at a time.

    Every epoch seeds its own randomness, so training continues exactly from `state()`.
    """

    def __init__(
        self,
        model: Classifier,
        feeds: Mapping[str, Feed],
        training: Training,
        *,
        cosine: bool,
        seed: int,
        precision: str = "float32",
    ) -> None:
        self.device = feeds["train"].labels.device
        self.model, self.feeds, self.training = model, feeds, training
        self.cosine, self.seed, self.precision = cosine, seed, precision
        self.network = accelerate(model.trained_part()).to(self.device)
        learned = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.Adam(learned, training.lr, betas=(0.9, 0.999), eps=1e-8, fused=True)
        self.history: list[dict[str, float]] = []
        self.logits: dict[str, Tensor] = {}  # by "selection/split", at the epoch that the rule picks
        self.best: dict[str, Tensor] = {}  # the network at its lowest validation loss

    @property
    def finished(self) -> bool:
        return len(self.history) >= self.training.epochs

    def run_epoch(self) -> dict[str, float]:
        """Train for an epoch, score val and test, and return the new row of the history."""
        started, epoch = time.perf_counter(), len(self.history)
        row = {"epoch": epoch + 1, "lr": learning_rate(self.training, self.cosine, epoch)}
        torch.manual_seed(derive(self.seed, "dropout", epoch))
        row["train_loss"], row["train_acc"] = self._train(epoch, row["lr"])
        logits = {split: self.score(self.feeds[split]) for split in SCORED}
        for split in SCORED:
            row[f"{split}_loss"], row[f"{split}_acc"] = _measure(logits[split], self.feeds[split].labels)
        for split in ("train", *SCORED):
            if not math.isfinite(loss := row[f"{split}_loss"]):
                raise Diverged(f"the {split} loss is {loss} in epoch {epoch + 1}. A lower --lr may help.")

        self.history.append(row)
        for selection in SELECTIONS:
            if selected_epoch(self.history, selection) == epoch + 1:
                self.logits |= {f"{selection}/{split}": logits[split] for split in SCORED}
                if selection == DEFAULT_SELECTION:
                    self.best = {name: value.clone() for name, value in self.network.state_dict().items()}
        row |= {"seconds": time.perf_counter() - started, "time": time.time()}
        return row

    def _train(self, epoch: int, rate: float) -> tuple[float, float]:
        """The running loss and accuracy, against the labels as corrupted. Nothing here waits for a GPU."""
        feed = self.feeds["train"]
        feed.start_epoch(epoch)
        self.network.train()
        self.optimizer.param_groups[0]["lr"] = rate
        order = torch.from_numpy(stream(self.seed, "order", epoch).permutation(len(feed))).to(self.device)
        seen = []
        for batch in batches(order, self.training.batch_size):
            logits = self._forward(feed[batch])
            self.optimizer.zero_grad()
            F.cross_entropy(logits, feed.labels[batch]).backward()
            self.optimizer.step()
            seen.append(logits.detach())
        return _measure(torch.cat(seen), feed.labels[order])

    @torch.no_grad()
    def score(self, feed: Feed) -> Tensor:
        """The logits of every image of a split."""
        self.network.eval()
        everything = torch.arange(len(feed), device=self.device)
        return torch.cat([self._forward(feed[batch]) for batch in everything.split(feed.scoring_batch)])

    def _forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bfloat16"):
            return self.network(inputs).float()

    def selected_weights(self) -> dict[str, Tensor]:
        """The plain model's state at the lowest validation loss. This ends the training."""
        self.network.load_state_dict(self.best)
        write_back(self.network, self.model.trained_part())
        return self.model.state_dict()

    def state(self) -> dict[str, Tensor]:
        """With `history`, all that training needs to go on."""
        moments = self.optimizer.state_dict()["state"]
        groups = {"network": self.network.state_dict(), "best": self.best, "logits": self.logits}
        groups |= {f"adam.{index}": values for index, values in moments.items()}
        return {
            f"{group}:{name}": value for group, values in groups.items() for name, value in values.items()
        }

    def restore(self, state: Mapping[str, Tensor], history: list[dict[str, float]]) -> None:
        groups: dict[str, dict[str, Any]] = {}
        for key, value in state.items():
            group, _, name = key.partition(":")
            groups.setdefault(group, {})[name] = value
        self.network.load_state_dict(groups.pop("network"))
        self.best, self.logits, self.history = groups.pop("best"), groups.pop("logits"), history
        load_moments(self.optimizer, {int(group.removeprefix("adam.")): v for group, v in groups.items()})


def _measure(logits: Tensor, labels: Tensor) -> tuple[float, float]:
    """(mean loss, accuracy)"""
    right = (logits.argmax(1) == labels).sum().item()
    return F.cross_entropy(logits.double(), labels).item(), right / len(labels)
