"""How fast does accuracy fall as each complication grows? The report draws a curve for each.

    python sweeps/severity.py --preset smoke --out runs/severity

It takes every option of `sassy sweep`.
"""

import numpy as np

from sassy_ray import Complication, Grid, TrainingSet, main


def add_gaussian_noise(train: TrainingSet, sigma: float, rng: np.random.Generator) -> TrainingSet:
    """The high-variance noise that the paper leaves to future work, added to every training image."""

    def spoil(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (image + sigma * rng.standard_normal(image.shape, np.float32)).clip(0, 1)

    return train.edit(train.pick(1, rng), spoil, rng)


gaussian = Complication(
    "gaussian",
    add_gaussian_noise,
    title="Gaussian noise",
    meaning="standard deviation of the noise",
    strength=0.1,
)

grid = Grid(
    models=["pure_resnet18", "concept_learner"],
    complications=[
        "confounder",
        *["noise@1/3", "noise@2/3", "noise@1"],  # the share of images noised
        *["skew@2/3", "skew@1/3", "skew@0.1"],  # the share of class 1 kept
        *["small@2/3", "small@1/3", "small@0.12"],  # the share of images kept
        *["mislabel@0.2", "mislabel@1/3", "mislabel@0.45"],  # the share of wrong labels
        *[gaussian @ 0.1, gaussian @ 0.25, gaussian @ 0.5],
    ],
)

if __name__ == "__main__":
    raise SystemExit(main(grid))
