"""The training loop that every architecture and method shares."""

import math
import time
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from sassy_ray.common.seeding import derive, stream
from sassy_ray.inputs.base import Feed
from sassy_ray.methods.base import Method, is_built_in, overrides
from sassy_ray.models.fast import accelerate, write_back
from sassy_ray.models.standardised_head import StandardisedHead
from sassy_ray.study.fitter import Examples, FitTask, Fitter
from sassy_ray.study.selection import DEFAULT_SELECTION, selected_epoch
from sassy_ray.study.settings import FEW_IMAGES, LOWEST_RATE
from sassy_ray.training.classifier import Classifier
from sassy_ray.training.device import set_precision
from sassy_ray.training.fast_head import FastHead
from sassy_ray.training.optimizers import LeanAdam, load_moments, moments, under
from sassy_ray.training.replay import Replay
from sassy_ray.training.scoring import ValidationLosses, split_scores
from sassy_ray.training.spec import TrialSpec

OPTIMIZER_KEY = "adam.{}:"  # in a checkpoint, starts the names of a parameter's state, for any optimizer


def annealed(start: float, floor: float, epoch: int, epochs: int) -> float:
    """Return the learning rate of an epoch, counted from 0, as it falls along a cosine."""
    floor = min(floor, start)
    return floor + (start - floor) * (1 + math.cos(math.pi * epoch / epochs)) / 2


def batches(order: Tensor, size: int, even: bool = False) -> list[Tensor]:
    """Split into batches. A last batch of one, which batch norm cannot take, joins the one before it.

    If `even`, the last two share their images equally, or are joined if that would leave too few in each.
    """
    parts = list(order.split(size))
    if len(parts) == 1 or len(parts[-1]) == size:
        return parts
    last_two = torch.cat(parts[-2:])
    if even and len(last_two) >= 2 * FEW_IMAGES:
        parts[-2:] = last_two.chunk(2)
    elif even or len(parts[-1]) == 1:
        parts[-2:] = [last_two]
    return parts


class Trainer:
    """Trains one model, an epoch at a time. `TrainerView` lists what a method may use of it.

    Every epoch seeds its own randomness, so training continues exactly from `state()` and `history`.
    """

    # Each stage has its own of these.
    stage: int
    model: Classifier
    network: nn.Module  # the part of the model that trains, in its fast form
    optimizer: Optimizer  # not set for a model that has a fitter
    history: list[dict[str, float]]  # a row for each epoch
    best: dict[str, Tensor]  # the network's state at the selected epoch
    logits: dict[str, Tensor]  # by "selection/split", at the epoch that the rule selects
    _fast_head: FastHead | None

    def __init__(self, spec: TrialSpec, device: torch.device) -> None:
        self.spec = spec
        self.device = device
        self.stages = spec.stages
        self.memory: dict[str, Tensor] = {}  # the method's own, on the device

        set_precision(spec.settings.precision, device)
        on_gpu = device.type == "cuda"
        self.replay = Replay() if on_gpu and spec.uses_cuda_graphs else None
        # cuDNN's channels-last kernels are for tensor cores, which true float32 cannot use.
        self._is_channels_first = on_gpu and spec.settings.precision == "float32"

        self.feeds = {split: spec.input.feed(spec, split, device) for split in spec.splits}
        # For val and test, the indices of the images that are scored.
        self.scored = {split: self._all_indices(self.feeds[split]) for split in spec.splits[1:]}
        if spec.method is not None:
            self.scored["val"] = self.feeds["val"].put(spec.method.validation(self))
        self.val_losses = ValidationLosses(spec, self.feeds["val"], self.scored["val"])
        self._begin(0)

    @property
    def epochs_done(self) -> int:
        """How many epochs have run, over all stages."""
        return sum(self.stages[: self.stage]) + len(self.history)

    @property
    def is_last_stage(self) -> bool:
        """Whether this is the stage that is reported."""
        return self.stage == len(self.stages) - 1

    @property
    def finished(self) -> bool:
        """Whether the last stage has run all its epochs, or has run out of patience."""
        if not self.history or not self.is_last_stage:
            return False
        return len(self.history) >= self.stages[-1] or self._is_out_of_patience()

    def run_epoch(self) -> dict[str, float]:
        """Train for an epoch, score val and test, and return the new row of the history."""
        started = time.perf_counter()
        if len(self.history) == self.stages[self.stage]:
            started -= sum(row["seconds"] for row in self.history)  # so that the trial's time stays whole
            self.next_stage()

        epoch = len(self.history)
        learning_rate = self._learning_rate(epoch)
        row: dict[str, float] = {"epoch": epoch + 1, "lr": learning_rate}
        self._seed("dropout", epoch)
        row |= split_scores(self.feeds["train"], *self._train(epoch, learning_rate), epoch + 1)

        logits = {}
        for split, indices in self.scored.items():
            logits[split] = self.score(self.feeds[split])[indices]
            row |= split_scores(self.feeds[split], logits[split], indices, epoch + 1)
        found_weights = self._method.val_weights(self) if self.spec.finds_groups else None
        row |= self.val_losses.scores(logits["val"], row["val_loss"], found_weights)

        self.history.append(row)
        self._keep_if_selected(logits)
        row["seconds"] = time.perf_counter() - started
        row["time"] = time.time()
        return row

    def next_stage(self) -> None:
        """Let the method take what it needs of this stage, and begin the next."""
        self._seed("hand over", self.stage)
        self.feeds["train"].start_epoch(0)  # as a trial that resumes here finds it
        self.network.eval()
        self._method.hand_over(self)
        self._begin(self.stage + 1)

    @torch.no_grad()
    def score(self, feed: Feed) -> Tensor:
        """Return the logits of every image of a split."""
        if self._fast_head:
            return self._fast_head.score(feed)
        self.network.eval()
        parts = self._all_indices(feed).split(feed.scoring_batch)
        return torch.cat([self.forward(feed.inputs(indices)) for indices in parts])

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the network's logits, computed in the run's precision."""
        if self._is_channels_first:
            inputs = inputs.contiguous()
        in_bfloat16 = self.spec.settings.precision == "bfloat16"
        with torch.autocast(self.device.type, torch.bfloat16, enabled=in_bfloat16):
            return self.network(inputs).float()

    def selected_weights(self) -> dict[str, Tensor]:
        """Return the plain model's state at the selected epoch. This ends the training."""
        self.network.load_state_dict(self.best)
        write_back(self.network, self.model.trained_part())
        return self.model.state_dict()

    def state(self) -> dict[str, Tensor]:
        """Return all that training needs to go on, besides `history`."""
        parts = {
            "network": self.network.state_dict(),
            "best": self.best,
            "logits": self.logits,
            "memory": self.memory,
        }
        state = {f"{part}:{name}": value for part, values in parts.items() for name, value in values.items()}
        if self.stage:
            state["stage:"] = torch.tensor(self.stage)
        if self.spec.method is not None:
            state |= moments(self.optimizer, OPTIMIZER_KEY)
        return state

    def restore(self, state: Mapping[str, Tensor], history: list[dict[str, float]]) -> None:
        """Go on from another trainer's state and history."""
        memory = {name: value.to(self.device) for name, value in under("memory:", state).items()}
        if "stage:" in state:
            self.memory = {name: value.clone() for name, value in memory.items()}  # `begin` may change it
            self._begin(int(state["stage:"]))
        self.network.load_state_dict(under("network:", state))
        self.best = under("best:", state)
        self.logits = under("logits:", state)
        self.memory = memory
        self.history = history
        if self.spec.method is not None:
            load_moments(self.optimizer, OPTIMIZER_KEY, state)

    @property
    def _method(self) -> Method:
        assert self.spec.method is not None, "a model with a fitter takes no gradient step"
        return self.spec.method

    def _begin(self, stage: int) -> None:
        """Start a stage from the initial weights."""
        spec = self.spec
        self.stage = stage
        self.history = []
        self.best = {}
        self.logits = {}
        self.model = Classifier(
            spec.architecture,
            spec.dataset.classes,
            spec.trial.seed,
            spec.weights,
            spec.training.image_size,
            spec.features,
            spec.combined_draws,
        )
        self.network = self._new_network().to(self.device)
        if self._is_channels_first:
            _make_channels_first(self.network)
        self._fast_head = self._new_fast_head()

        self._seed("begin", stage)
        if spec.method is not None:
            spec.method.begin(self)
            self.optimizer = self._new_optimizer()

    def _seed(self, *purpose: str | int) -> None:
        """Seed PyTorch for one purpose. `torch.manual_seed` is slow where there is no GPU."""
        seed = derive(self.spec.trial.seed, *purpose)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed_all(seed)

    def _new_network(self) -> nn.Module:
        """Return the form in which the model trains."""
        spec = self.spec
        if spec.training.standardise and spec.architecture.has_frozen_linear_head:
            feed = self.feeds["train"]
            return StandardisedHead(feed.inputs(self._all_indices(feed)), spec.dataset.classes)
        return accelerate(self.model.trained_part())

    def _new_fast_head(self) -> FastHead | None:
        """Return the quick way to train the network, if it is a head that has one."""
        if not isinstance(self.network, StandardisedHead) or self.spec.settings.precision != "float32":
            return None
        if not self._may_replace("forward"):
            return None
        return FastHead(self.network, self._method)

    def _new_optimizer(self) -> Optimizer:
        training = self.spec.training
        trainable = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        if trainable and training.optimizer in ("adam", "adamw") and self._may_replace("optimizer"):
            return LeanAdam(trainable, training.lr, training.weight_decay, training.optimizer == "adamw")
        return self._method.optimizer(trainable, training)

    def _may_replace(self, hook: str) -> bool:
        """Tell whether a quicker form may stand in for a hook. A user's method gets plain PyTorch."""
        return self.device.type == "cpu" and is_built_in(self._method) and not overrides(self._method, hook)

    def _is_out_of_patience(self) -> bool:
        """Tell whether val has not improved for too long. Stopping for that leaves the schedule as it is."""
        patience = self.spec.training.patience
        if not patience:
            return False
        selection = self.spec.selections[0]
        if selection == "last":
            selection = DEFAULT_SELECTION
        return len(self.history) - selected_epoch(self.history, selection) >= patience

    def _learning_rate(self, epoch: int) -> float:
        if not self.spec.architecture.cosine:
            return self.spec.training.lr
        return annealed(self.spec.training.lr, LOWEST_RATE, epoch, self.stages[self.stage])

    def _train(self, epoch: int, learning_rate: float) -> tuple[Tensor, Tensor]:
        """Train for an epoch. Return the logits that it gave on the way, and the indices of their images."""
        feed = self.feeds["train"]
        feed.start_epoch(epoch)
        if fitter := self.spec.architecture.fitter:
            self._fit(fitter)
            return self.score(feed), self._all_indices(feed)

        self._method.start_epoch(self)
        order = feed.put(self._method.order(stream(self.spec.trial.seed, "order", epoch), self))
        if len(order) == 0:
            return self.score(feed), self._all_indices(feed)

        self.network.train()
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        parts = batches(order, self.spec.training.batch_size, self.spec.settings.even_batches)
        if self.replay:
            logits = self.replay.epoch(self._step, parts, self.optimizer, self.memory)
        elif self._fast_head:
            logits = self._fast_head.steps(parts, self)
        else:
            logits = [self._step(indices) for indices in parts]
        return torch.cat(logits), order

    def _step(self, indices: Tensor) -> Tensor:
        """Take one gradient step, and return its logits. It reads no result, so it never waits for a GPU."""
        batch = self.feeds["train"][indices]
        logits = self._method.forward(batch, self)
        self.optimizer.zero_grad()
        self._method.loss(logits, batch, self).backward()
        self.optimizer.step()
        return logits.detach()

    def _fit(self, fitter: Fitter) -> None:
        spec = self.spec
        task = FitTask(
            train=self._examples("train"),
            val=self._examples("val"),
            classes=spec.dataset.classes,
            seed=spec.trial.seed,
            rules=spec.rules if fitter.takes_rules else [],
        )
        *_, reasoner = self.network.children()
        fitter.fit(reasoner, task)

    def _examples(self, split: str) -> Examples:
        feed = self.feeds[split]
        return Examples(feed.inputs(self._all_indices(feed)).cpu().numpy(), feed.labels.cpu().numpy())

    def _keep_if_selected(self, logits: dict[str, Tensor]) -> None:
        """Keep this epoch's logits for each rule that selects it, and its weights if the run's own does."""
        for selection in self.spec.selections:
            if selected_epoch(self.history, selection) != len(self.history):
                continue
            for split in logits:
                self.logits[f"{selection}/{split}"] = logits[split]
            if selection == self.spec.selections[0]:
                self.best = {name: value.clone() for name, value in self.network.state_dict().items()}

    def _all_indices(self, feed: Feed) -> Tensor:
        return torch.arange(len(feed), device=self.device)


def _make_channels_first(network: nn.Module) -> None:
    for parameter in network.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
