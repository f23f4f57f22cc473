"""Draws what Slot Attention sees: each image, then every slot's attention and what the slot reads there."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch.nn import functional as F

from sassy_ray.clevr.models.slot_attention import GRID, SlotAttention
from sassy_ray.clevr.pretraining.examples import SceneImages
from sassy_ray.clevr.pretraining.losses import assignment, table_costs
from sassy_ray.clevr.pretraining.scoring import slot_noise
from sassy_ray.clevr.scenes.objects import IMAGE_SIZE, PRESENCE, SLOTS, describe
from sassy_ray.common.cache import atomic
from sassy_ray.common.errors import InputError
from sassy_ray.inputs.pixels import network_input

WORD_ORDER = ("size", "color", "material", "shape")
PANEL_WIDTH = 1.7  # inches
PANEL_HEIGHT = 1.65
ASPECT = 2 / 3  # CLEVR's images are 480 by 320 before they are made square


def draw(model: SlotAttention, examples: SceneImages, count: int, seed: int, path: Path) -> None:
    """Draw `count` images, spread over the split, from the first initial slots that `perceive` scores."""
    count = min(count, len(examples))
    figure = Figure(figsize=(PANEL_WIDTH * (SLOTS + 1), PANEL_HEIGHT * count))
    top = 1 - 0.45 / count / PANEL_HEIGHT
    figure.subplots_adjust(left=0.005, bottom=0.02 / count, right=0.995, top=top, wspace=0.04, hspace=0.45)

    for row, axes in enumerate(figure.subplots(count, SLOTS + 1, squeeze=False)):
        index = row * len(examples) // count
        image = examples.images[index]
        true = examples.tables[index]
        noise = torch.from_numpy(slot_noise(seed, index, 1))
        table, attention = _perceive_in_order(model, image, noise, true)

        axes[0].imshow(image, aspect=ASPECT)
        axes[0].set_title(Path(examples.names[index]).stem[-28:], fontsize=6, parse_math=False)
        axes[0].set_axis_off()
        for slot in range(SLOTS):
            _draw_slot(axes[1 + slot], image, attention[slot], table[slot], true[slot])

    try:
        with atomic(path) as scratch:
            figure.savefig(scratch, dpi=100)
    except OSError as error:
        raise InputError(f"--draw: cannot write {path}: {error.strerror or error}.") from error


def _draw_slot(
    panel: Axes, image: np.ndarray, attention: np.ndarray, row: np.ndarray, true_row: np.ndarray
) -> None:
    """Dim the image where the slot does not attend, and title it with the slot's reading."""
    panel.imshow(image / 255 * (0.15 + 0.85 * attention[..., None]), aspect=ASPECT)
    title = f"{_words(row)} ({row[PRESENCE]:.2f})"
    if _words(row) == _words(true_row):
        panel.set_title(title, fontsize=6.5, color="black")
    else:
        panel.set_title(f"{title}\ntrue: {_words(true_row)}", fontsize=6.5, color="crimson")
    panel.set_axis_off()


@torch.no_grad()
def _perceive_in_order(
    model: SlotAttention, image: np.ndarray, noise: torch.Tensor, true: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the table, (10, 19), and the attention, (10, 128, 128), in the order of the true rows."""
    keys, values = model.encode(network_input(torch.from_numpy(image[None])))
    slots, attention = model.attend(keys, values, noise[None])
    table = model.head(slots[:, 0]).sigmoid()
    order = assignment(table_costs(table, torch.from_numpy(true[None])))[0]
    maps = F.interpolate(attention.view(1, SLOTS, GRID, GRID), IMAGE_SIZE, mode="bilinear")
    return table[0, order].numpy(), maps[0, order].clamp(0, 1).numpy()


def _words(row: np.ndarray) -> str:
    """Describe one row of a table, such as `large red metal cube`."""
    things = describe(row[None])
    if not things:
        return "nothing"
    return " ".join(things[0][name] for name in WORD_ORDER)
