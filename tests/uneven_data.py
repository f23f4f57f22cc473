"""Tables of generated images with groups of any size, and a linear model that sees their mean colour."""

from pathlib import Path

import numpy as np
from PIL import Image
from torch import nn
from toy_data import SPLITS, write_table

from sassy_ray import Architecture


class MeanColour(nn.Linear):
    def __init__(self, classes):
        super().__init__(3, classes)
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, images):
        return super().forward(4 * images.mean((2, 3)))


linear = Architecture("linear", reasoner=MeanColour, image_size=8)


def write_uneven(folder, sizes, class_gap=24, place_gap=0, blur=12) -> Path:
    """Write a table. `sizes` gives the train, val and test images of each (class, place), both from 0.

    Red rises by `class_gap` with the class, give or take `blur`, and green by `place_gap` with the place. The
    table has a column `place` only if there are several.
    """
    folder = Path(folder)
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    has_places = any(place for _, place in sizes)
    rows = []
    for (label, place), counts in sizes.items():
        for split in np.repeat(SPLITS, counts):
            colour = 128 + np.array(
                [(label - 0.5) * class_gap + rng.normal(0, blur), (place - 0.5) * place_gap, 0]
            )
            noise = rng.integers(-50, 51, (8, 8, 3))
            pixels = (colour + noise - noise.mean((0, 1))).clip(0, 255).astype(np.uint8)
            name = f"{len(rows):04}.png"
            Image.fromarray(pixels).save(folder / name)
            row = {"filename": name, "label": f"class{label}", "split": split}
            rows.append(row | {"place": place} if has_places else row)
    return write_table(folder / "labels.csv", rows)
