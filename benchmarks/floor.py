"""Measures the floor: how long our own arithmetic would take at the rate of a large matrix product."""

from collections.abc import Callable
from functools import partial

import timing
import torch
from torch.utils.flop_counter import FlopCounterMode
from workload import Workload

from sassy_ray.training.loop import Trainer


def product_rate(device: torch.device) -> float:
    """Return the FLOPs a second of a large matrix product, at the best of a few tries."""
    side = 1024 if device.type == "cpu" else 8192
    matrix = torch.rand(side, side, device=device)
    seconds = min(timing.clock(device, lambda: matrix @ matrix) for _ in range(8))
    return 2 * side**3 / seconds


def flops(work: Callable[[], object]) -> int:
    """Do the work, and return the FLOPs of its matrix products and convolutions."""

    def product_flops(_: torch.Size, left: torch.Size, right: torch.Size, **__: object) -> int:
        return 2 * left.numel() * right[-1]

    # PyTorch's counter does not know the products that add to a tensor in place.
    in_place = dict.fromkeys((torch.ops.aten.addmm_, torch.ops.aten.baddbmm_), product_flops)
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        work()
    return counter.get_total_flops()


def training_flops(trainer: Trainer, workload: Workload) -> float:
    """Return the FLOPs of all the workload's training and scoring with this trainer's model."""
    feed = trainer.feeds["train"]
    network = trainer.network.eval()

    def run(images: int, learn: bool) -> None:
        logits = network(feed.inputs(torch.arange(images, device=trainer.device)))
        if learn:
            logits.sum().backward()

    def per_image(batch_size: int, learn: bool) -> float:
        # A batch's FLOPs are linear in its size, so two small batches tell them.
        one = flops(partial(run, 1, learn))
        two = flops(partial(run, 2, learn))
        return (one + (two - one) * (batch_size - 1)) / batch_size

    scored_images = workload.trials * (workload.sizes.val + workload.sizes.test)
    training = workload.trained_images * per_image(workload.training.batch_size, learn=True)
    scoring = scored_images * per_image(feed.scoring_batch, learn=False)
    return workload.training.epochs * (training + scoring)
