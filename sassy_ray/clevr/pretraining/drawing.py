"""A picture of what Slot Attention sees: each image, then every slot's attention and its reading."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from sassy_ray.clevr.models.slot_attention import GRID, SlotAttention
from sassy_ray.clevr.pretraining.examples import Examples
from sassy_ray.clevr.pretraining.losses import assignment, table_costs
from sassy_ray.clevr.pretraining.scoring import slot_noise
from sassy_ray.clevr.scenes.objects import IMAGE_SIZE, PRESENCE, SLOTS, describe
from sassy_ray.common.cache import atomic
from sassy_ray.common.errors import InputError
from sassy_ray.inputs.pixels import network_input

WORD_ORDER = ("size", "color", "material", "shape")


def draw(model: SlotAttention, examples: Examples, count: int, seed: int, path: Path) -> None:
    """Draw `count` images, spread over the split, with the first of the draws that `perceive` scores."""
    count = min(count, len(examples))
    figure = Figure(figsize=(1.7 * (SLOTS + 1), 1.65 * count))
    figure.subplots_adjust(0.005, 0.02 / count, 0.995, 1 - 0.45 / count / 1.65, 0.04, 0.45)
    for row, axes in enumerate(figure.subplots(count, SLOTS + 1, squeeze=False)):
        index = row * len(examples) // count
        image, true = examples.images[index], examples.tables[index]
        table, attention = _look(model, image, torch.from_numpy(slot_noise(seed, index, 1)), true)
        axes[0].imshow(image, aspect=2 / 3)
        axes[0].set_title(Path(examples.names[index]).stem[-28:], fontsize=6, parse_math=False)
        for axis, slot, wanted, weights in zip(axes[1:], table, true, attention, strict=True):
            axis.imshow(image / 255 * (0.15 + 0.85 * weights[..., None]), aspect=2 / 3)
            seen, expected = _words(slot), _words(wanted)
            title = f"{seen} ({slot[PRESENCE]:.2f})" + ("" if seen == expected else f"\ntrue: {expected}")
            axis.set_title(title, fontsize=6.5, color="black" if seen == expected else "crimson")
        for axis in axes:
            axis.set_axis_off()
    try:
        with atomic(path) as scratch:
            figure.savefig(scratch, dpi=100)
    except OSError as error:
        raise InputError(f"--draw: cannot write {path}: {error.strerror or error}.") from error


@torch.no_grad()
def _look(
    model: SlotAttention, image: np.ndarray, noise: torch.Tensor, true: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The table, (10, 19), and attention, (10, 128, 128), both in the order of the true table's rows."""
    slots, attention = model.attend(*model.encode(network_input(torch.from_numpy(image[None]))), noise[None])
    table = model.head(slots[:, 0]).sigmoid()
    order = assignment(table_costs(table, torch.from_numpy(true[None])))[0]
    maps = torch.nn.functional.interpolate(attention.view(1, SLOTS, GRID, GRID), IMAGE_SIZE, mode="bilinear")
    return table[0, order].numpy(), maps[0, order].clamp(0, 1).numpy()


def _words(row: np.ndarray) -> str:
    things = describe(row[None])
    return " ".join(things[0][name] for name in WORD_ORDER) if things else "nothing"
