"""Does the Concept Learner need attention? A Deep Sets reasoner beside it, on the same frozen slots.

    python sweeps/custom_model.py --preset smoke --out runs/custom_model

It takes every option of `sassy sweep`.
"""

from torch import Tensor, nn

from sassy_ray import Architecture, Grid, main


class DeepSets(nn.Module):
    """Zaheer et al. 2017: embed each object, add them up, and classify the sum."""

    def __init__(self, classes: int, width: int = 128) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(19, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.classify = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, classes))

    def forward(self, tables: Tensor) -> Tensor:
        """(batch, 10 objects, 19 values) -> (batch, classes)"""
        return self.classify(self.embed(tables).sum(1))


deep_sets = Architecture(
    "deep_sets",
    title="Deep Sets",
    perception="slots",  # read from the slot bank that the Concept Learner uses
    reasoner=DeepSets,  # called with the number of classes
    gpu_fraction=0.125,
)

grid = Grid(models=["concept_learner", deep_sets])  # under the paper's five complications

if __name__ == "__main__":
    raise SystemExit(main(grid))
