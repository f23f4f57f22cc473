"""The training loop that every architecture and method shares."""

import math
import time
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

from sassy_ray.common.errors import Diverged
from sassy_ray.common.seeding import derive, stream
from sassy_ray.inputs.base import Feed
from sassy_ray.models.fast import accelerate, write_back
from sassy_ray.study.settings import LOWEST_RATE
from sassy_ray.study.spec import TrialSpec
from sassy_ray.study.trial import DEFAULT_SELECTION, selected_epoch
from sassy_ray.training.classifier import Classifier
from sassy_ray.training.device import set_precision
from sassy_ray.training.optimizers import load_moments, moments, under
from sassy_ray.training.replay import Replay

SCORED = ("val", "test")


def annealed(start: float, floor: float, epoch: int, epochs: int) -> float:
    """A rate that falls along a cosine, during an epoch counted from 0."""
    floor = min(floor, start)
    return floor + (start - floor) * (1 + math.cos(math.pi * epoch / epochs)) / 2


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

    def __init__(self, spec: TrialSpec, device: torch.device) -> None:
        self.spec, self.device, self.stages = spec, device, spec.method.stages(spec.training)
        set_precision(spec.precision, device)
        self.replay = Replay() if spec.replays and device.type == "cuda" else None
        # cuDNN's channels-last kernels are for tensor cores, which true float32 cannot use.
        self.is_channels_first = device.type == "cuda" and spec.precision == "float32"
        self.feeds = {split: spec.architecture.input.feed(spec, split, device) for split in spec.splits}
        self.memory: dict[str, Tensor] = {}  # the method's own, on the device
        self.places = {split: self.feeds[split].rows for split in spec.splits[1:]}  # that are scored
        self.places["val"] = self.feeds["val"].put(spec.method.validation(self))
        self._begin(0)

    def _begin(self, stage: int) -> None:
        spec, self.stage = self.spec, stage
        self.model = Classifier(
            spec.architecture,
            spec.dataset.classes,
            spec.trial.seed,
            spec.weights,
            spec.training.image_size,
            spec.features,
        )
        self.network = accelerate(self.model.trained_part()).to(self.device)
        for parameter in self.network.parameters() if self.is_channels_first else ():
            if parameter.ndim == 4:
                parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
        self.history: list[dict[str, float]] = []  # of this stage
        self.logits: dict[str, Tensor] = {}  # by "selection/split", at the epoch that the rule picks
        self.best: dict[str, Tensor] = {}  # the network at the selected epoch
        torch.manual_seed(derive(spec.trial.seed, "begin", stage))
        spec.method.begin(self)
        learned = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        self.optimizer = spec.method.optimizer(learned, spec.training)

    @property
    def epochs_done(self) -> int:
        return sum(self.stages[: self.stage]) + len(self.history)

    @property
    def finished(self) -> bool:
        """Patience ends only the last stage. It changes no epoch that runs, since the schedule stays."""
        if not self.history or self.stage < len(self.stages) - 1:
            return False
        rule = DEFAULT_SELECTION if self.spec.selections[0] == "last" else self.spec.selections[0]
        waited = len(self.history) - selected_epoch(self.history, rule)
        return len(self.history) >= self.stages[-1] or waited >= (self.spec.training.patience or math.inf)

    def next_stage(self) -> None:
        torch.manual_seed(derive(self.spec.trial.seed, "hand over", self.stage))
        self.feeds["train"].start_epoch(0)  # as a trial that resumes here finds it
        self.network.eval()
        self.spec.method.hand_over(self)
        self._begin(self.stage + 1)

    def run_epoch(self) -> dict[str, float]:
        """Train for an epoch, score val and test, and return the new row of the history."""
        spec, started = self.spec, time.perf_counter()
        if len(self.history) == self.stages[self.stage]:
            started -= sum(row["seconds"] for row in self.history)  # so that the trial's time stays whole
            self.next_stage()
        epoch, rate = len(self.history), spec.training.lr
        if spec.architecture.cosine:
            rate = annealed(rate, LOWEST_RATE, epoch, self.stages[self.stage])
        row = {"epoch": epoch + 1, "lr": rate}
        torch.manual_seed(derive(spec.trial.seed, "dropout", epoch))
        row["train_loss"], row["train_acc"] = self._train(epoch, rate)
        logits = {split: self.score(self.feeds[split])[self.places[split]] for split in self.places}
        for split in logits:
            labels, groups = (
                each[self.places[split]] for each in (self.feeds[split].labels, self.feeds[split].groups)
            )
            row[f"{split}_loss"], row[f"{split}_acc"] = _measure(logits[split], labels)
            row[f"{split}_worst_group_acc"] = _worst_group(
                (logits[split].argmax(1) == labels).cpu(), groups.cpu()
            )
        for split in spec.splits:
            if not math.isfinite(loss := row[f"{split}_loss"]):
                raise Diverged(
                    f"the {split} loss is {loss} in epoch {epoch + 1}. A lower --lr, with another --out, "
                    "may help."
                )

        self.history.append(row)
        for selection in spec.selections:
            if selected_epoch(self.history, selection) == epoch + 1:
                self.logits |= {f"{selection}/{split}": logits[split] for split in logits}
                if selection == spec.selections[0]:
                    self.best = {name: value.clone() for name, value in self.network.state_dict().items()}
        row |= {"seconds": time.perf_counter() - started, "time": time.time()}
        return row

    def _train(self, epoch: int, rate: float) -> tuple[float, float]:
        """Running cross-entropy and accuracy, against the labels as corrupted. No step waits for a GPU."""
        feed, method = self.feeds["train"], self.spec.method
        feed.start_epoch(epoch)
        method.start_epoch(self)
        order = feed.put(method.order(stream(self.spec.trial.seed, "order", epoch), self))
        if not len(order):
            return _measure(self.score(feed), feed.labels)
        self.network.train()
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        parts = batches(order, self.spec.training.batch_size)
        if self.replay:
            seen = self.replay.epoch(self._step, parts, self.optimizer, self.memory)
        else:
            seen = list(map(self._step, parts))
        return _measure(torch.cat(seen), feed.labels[order])

    def _step(self, places: Tensor) -> Tensor:
        batch, method = self.feeds["train"][places], self.spec.method
        logits = method.forward(batch, self)
        self.optimizer.zero_grad()
        method.loss(logits, batch, self).backward()
        self.optimizer.step()
        return logits.detach()

    @torch.no_grad()
    def score(self, feed: Feed) -> Tensor:
        """The logits of every image of a split."""
        self.network.eval()
        parts = torch.arange(len(feed), device=self.device).split(feed.scoring_batch)
        return torch.cat([self.forward(feed.inputs(places)) for places in parts])

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.spec.precision == "bfloat16"):
            return self.network(inputs.contiguous() if self.is_channels_first else inputs).float()

    def selected_weights(self) -> dict[str, Tensor]:
        """The plain model's state at the selected epoch. This ends the training."""
        self.network.load_state_dict(self.best)
        write_back(self.network, self.model.trained_part())
        return self.model.state_dict()

    def state(self) -> dict[str, Tensor]:
        """With `history`, all that training needs to go on."""
        groups = {"network": self.network.state_dict(), "best": self.best, "logits": self.logits}
        groups |= {"memory": self.memory, "stage": {"": torch.tensor(self.stage)} if self.stage else {}}
        state = {f"{group}:{name}": value for group in groups for name, value in groups[group].items()}
        return state | moments(self.optimizer, "adam.{}:")

    def restore(self, state: Mapping[str, Tensor], history: list[dict[str, float]]) -> None:
        memory = {name: value.to(self.device) for name, value in under("memory:", state).items()}
        if "stage:" in state:
            self.memory = {name: value.clone() for name, value in memory.items()}  # `begin` may change it
            self._begin(int(state["stage:"]))
        self.network.load_state_dict(under("network:", state))
        self.best, self.logits = under("best:", state), under("logits:", state)
        self.memory, self.history = memory, history
        load_moments(self.optimizer, "adam.{}:", state)


def _measure(logits: Tensor, labels: Tensor) -> tuple[float, float]:
    """(mean loss, accuracy)"""
    right = (logits.argmax(1) == labels).sum().item()
    return F.cross_entropy(logits.double(), labels).item(), right / len(labels)


def _worst_group(right: Tensor, groups: Tensor) -> float:
    sizes = groups.bincount()
    return (groups.bincount(right.double())[sizes > 0] / sizes[sizes > 0]).min().item()
