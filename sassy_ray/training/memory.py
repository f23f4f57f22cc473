"""About how much of a machine's memory one trial takes at its peak."""

from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from sassy_ray.common.isolation import apart
from sassy_ray.inputs.base import Feed
from sassy_ray.study.spec import TrialSpec

if TYPE_CHECKING:
    from torch import Tensor

WORKER = 0.6e9  # PyTorch and Ray, with no model
CUDA = 1.5e9  # more for a process that uses a GPU; a guess
CONTEXT = 0.6e9  # of the GPU's memory, for CUDA itself in each process; likewise
GPU_COPIES = 6  # of the weights: the network, its best self, gradients, two moments, and cuDNN's workspace
WEIGHT_COPIES = 16  # the plain, fast and best networks, gradients, two moments, and a checkpoint on its way
SLACK = 1.8  # on what a forward pass keeps: its gradients, and what the allocator does not give back
SCORING_COPIES = 4  # of its largest tensor, while it scores a batch that is larger than a step's


class Memory(NamedTuple):
    held: float  # bytes, wherever it trains
    step: float  # more if it trains on the CPU
    card: float  # of a GPU's memory, if it trains there

    def on(self, gpus: float) -> float:
        return self.held + (CUDA if gpus else self.step)


def estimate(spec: TrialSpec) -> Memory:
    import torch

    from sassy_ray.training.classifier import Classifier

    kind, kept = spec.architecture.input, dict[int, int]()
    network = Classifier(
        spec.architecture, spec.dataset.classes, 0, {}, spec.training.image_size, spec.features
    ).trained_part()
    weights = {
        each.untyped_storage().data_ptr(): each.untyped_storage().nbytes() for each in network.parameters()
    }

    def note(tensor: "Tensor") -> "Tensor":
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    def measure() -> tuple[float, float]:
        torch.set_num_threads(1)  # a fork has lost the others
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            network(torch.zeros(2, *kind.shape(spec)))
        sizes = [size / 2 for place, size in kept.items() if place not in weights]
        return sum(sizes), max(sizes, default=0)

    each = largest = 0.0
    with suppress(RuntimeError):  # a model that fails here fails again in its trial, which says why
        each, largest = apart(measure)
    batch = min(spec.training.batch_size, spec.dataset.counts["train"])
    size, step = sum(weights.values()), SLACK * each * batch
    scoring = SCORING_COPIES * largest * min(Feed.scoring_batch, max(spec.dataset.counts.values()))
    card = CONTEXT + GPU_COPIES * size + kind.card_memory(spec) + max(step, scoring)
    return Memory(WORKER + WEIGHT_COPIES * size + kind.memory(spec), step, card)
