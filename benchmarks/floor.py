"""The floor: how long our own arithmetic would take at the rate of a large matrix product."""

from collections.abc import Callable
from functools import partial

import timing
import torch
from torch.utils.flop_counter import FlopCounterMode
from workload import Row

from sassy_ray.training.loop import Trainer


def product_rate(device: torch.device) -> float:
    """FLOPs a second, the best of a few tries."""
    side = 1024 if device.type == "cpu" else 8192
    matrix = torch.rand(side, side, device=device)
    return 2 * side**3 / min(timing.clock(device, lambda: matrix @ matrix) for _ in range(8))


def flops(work: Callable[[], object]) -> int:
    """Of the matrix products and convolutions in `work`."""

    def accumulating(_: torch.Size, left: torch.Size, right: torch.Size, **__: object) -> int:
        return 2 * left.numel() * right[-1]

    in_place = dict.fromkeys((torch.ops.aten.addmm_, torch.ops.aten.baddbmm_), accumulating)
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        work()
    return counter.get_total_flops()


def training_flops(trainer: Trainer, row: Row) -> float:
    """Of all the row's training and scoring. They are linear in the batch's size, so two sizes tell."""
    feed, network = trainer.feeds["train"], trainer.network.eval()

    def run(images: int, learn: bool) -> None:
        logits = network(feed.inputs(torch.arange(images, device=trainer.device)))
        if learn:
            logits.sum().backward()

    def per_image(batch: int, learn: bool) -> float:
        one, two = (flops(partial(run, images, learn)) for images in (1, 2))
        return (one + (two - one) * (batch - 1)) / batch

    training = row.trained * per_image(row.training.batch_size, learn=True)
    scoring = row.trials * (row.counts.val + row.counts.test) * per_image(feed.scoring_batch, learn=False)
    return row.training.epochs * (training + scoring)
