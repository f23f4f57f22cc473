"""Estimates how much memory one trial takes at its peak. It imports torch only to do so."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from sassy_ray.common.errors import InputError
from sassy_ray.inputs.base import Feed
from sassy_ray.study.architectures import Architecture
from sassy_ray.training.isolated import run_isolated
from sassy_ray.training.spec import TrialSpec

if TYPE_CHECKING:
    from torch import Tensor

# In bytes.
WORKER = 0.6e9  # PyTorch and Ray, with no model
CUDA = 1.5e9  # more for a process that uses a GPU; a guess
CONTEXT = 0.6e9  # of the GPU's memory, for CUDA itself in each process; likewise

# As factors.
GPU_COPIES = 6  # of the weights: the network, its best self, gradients, two moments, and cuDNN's workspace
WEIGHT_COPIES = 16  # the plain, fast and best networks, gradients, two moments, and a checkpoint on its way
SLACK = 1.8  # on what a forward pass keeps: its gradients, and what the allocator does not give back
SCORING_COPIES = 4  # of the largest activation, while it scores a batch that is larger than a step's


class Memory(NamedTuple):
    """What one trial takes, in bytes."""

    held: float  # of the machine's memory, wherever it trains
    step: float  # more of that, if it trains on the CPU
    gpu: float  # of a GPU's memory, if it trains there

    def on(self, gpus: float) -> float:
        """Return how much of the machine's memory it takes, given its share of a GPU."""
        return self.held + (CUDA if gpus else self.step)


class _NetworkBytes(NamedTuple):
    weights: float = 0
    activations: float = 0  # that a forward pass keeps for one image
    largest_activation: float = 0  # likewise


def estimate(spec: TrialSpec) -> Memory:
    """Estimate a trial's memory from a forward pass of its network on two blank images."""
    measure = partial(
        _measure,
        spec.architecture,
        spec.dataset.classes,
        spec.training.image_size,
        spec.features,
        spec.input.shape(spec),
    )
    try:
        network = run_isolated(measure, spec.architecture)
    except (RuntimeError, InputError):  # a model that fails here fails again in its trial, which says why
        network = _NetworkBytes()

    training_batch = min(spec.training.batch_size, spec.dataset.counts["train"])
    scoring_batch = min(Feed.scoring_batch, max(spec.dataset.counts.values()))
    step = SLACK * network.activations * training_batch
    scoring = SCORING_COPIES * network.largest_activation * scoring_batch
    return Memory(
        held=WORKER + WEIGHT_COPIES * network.weights + spec.input.memory(spec),
        step=step,
        gpu=CONTEXT + GPU_COPIES * network.weights + spec.input.gpu_memory(spec) + max(step, scoring),
    )


def _measure(
    architecture: Architecture, classes: int, size: int, features: tuple[int, ...], shape: tuple[int, ...]
) -> _NetworkBytes:
    """Build the part of a model that trains, and measure it on inputs of this shape."""
    import torch

    from sassy_ray.training.classifier import Classifier

    network = Classifier(architecture, classes, seed=0, size=size, features=features).trained_part()
    weights = dict(map(_address_and_bytes, network.parameters()))
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        kept.update([_address_and_bytes(tensor)])
        return tensor

    images = 2
    with suppress(Exception), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        network(torch.zeros(images, *shape))
    activations = [length / images for address, length in kept.items() if address not in weights]
    return _NetworkBytes(sum(weights.values()), sum(activations), max(activations, default=0))


def _address_and_bytes(tensor: Tensor) -> tuple[int, int]:
    """Describe a tensor's storage, which its views share."""
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.nbytes()
