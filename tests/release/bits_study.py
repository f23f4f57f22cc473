"""Small studies that between them use every built-in model, method and offline complication.

Both the release and the working tree run this script, so it uses only what both have. Where a default has
changed since, the options name the release's. `dfr` and `long_tail` are left out, as their algorithms have
been replaced.

    python bits_study.py INPUTS OUT [STUDY ...]
"""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from torch import nn
from torch.nn import functional as F

import sassy_ray
from sassy_ray import Architecture, Complication, Grid, Method, SetTransformer
from sassy_ray.cluster.connection import connected

IS_TODAYS = Path(sassy_ray.__file__).parent.joinpath("runs/migrations").is_dir()

METHODS = ["erm", "reweight", "group_dro", "jtt", "logit_adjust", "gce"]  # xil needs object tables


class Rows(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 19, 8, 8), nn.BatchNorm2d(19), nn.Dropout(0.2), nn.Flatten(2))
        assert sassy_ray.__file__.startswith(os.environ["PYTHONPATH"])  # in the workers too

    def forward(self, images):
        return super().forward(images).mT


@dataclass(frozen=True)
class Smoothing(Method):
    amount: float = 0.1

    def loss(self, logits, batch, trainer):
        return F.cross_entropy(logits, batch.labels, label_smoothing=self.amount)


def darken(train, share, rng):
    return train.edit(train.pick(share, rng), lambda image, rng: image * 0.2, rng)


def small_network(classes):
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(144, classes))


def backbone():
    return nn.Sequential(nn.Conv2d(3, 12, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten())


rows = Architecture("rows", perception=Rows, reasoner=SetTransformer)
small = Architecture("small", reasoner=small_network, image_size=8, augment="crop+flip", optimizer="sgd")
frozen = Architecture("frozen", perception=backbone, frozen=True, image_size=8)

GRIDS = {
    "smoke": Grid(),
    "scenes": Grid(
        [
            "perceptual_resnet18",
            "rule_learner",
            "logic_reasoner",
            "oracle_concept_learner",
            "oracle_concept_learner+xil",
            rows,
        ],
        ["small@2/3" + Complication("dark", darken)],
        seeds=[5],
    ),
    "methods": Grid([small, frozen], ["symmetric"], seeds=[1], methods=[*METHODS, Smoothing()]),
    # A stronger shortcut would leave groups that are too small to measure.
    "complications": Grid([small], ["none", "gaussian", "blur", "shortcut@0.7"], seeds=[2]),
    "search": Grid([frozen], ["none"], seeds=[0, 1], methods=["erm", "gce"]),
    # The release begins these two, under defaults that have changed since. The working tree continues them.
    "class_folders": Grid([frozen], ["none"], seeds=[0, 1]),
    "made_splits": Grid([frozen], ["none"], seeds=[0, 1]),
}


def options(inputs):
    """Return each study's options. `inputs` has a table of photos, and weights for ResNet18."""
    table = {"data": inputs / "photos/labels.csv", "group": ["place"], "epochs": 4, "batch_size": 8}
    made_splits = table | {"data": inputs / "photos/unsplit.csv", "select": "best-val-worst-group"}
    table["select"] = "best-val-loss"
    search = {"search": 4, "select": "best-val-acc"}
    if IS_TODAYS:
        from sassy_ray.clevr.fitters import GivenRules, RuleSearch

        GivenRules.combined_draws = RuleSearch.combined_draws = 1
        table |= {"keep_leaks": True, "standardise": False, "even_batches": False}
        search["metric"] = "accuracy"  # in the release, the rule of selection judged a search
    return {
        "smoke": {"preset": "smoke"},
        "scenes": {"preset": "smoke", "imagenet_weights": inputs / "resnet.pth", "batch_size": 8},
        "methods": table | {"lr": 0.01},
        "complications": table | {"patience": 2, "weight_decay": 0.01, "select": "best-val-acc"},
        "search": table | search,
        "class_folders": {"data": inputs / "photos/images", "repair": True},
        "made_splits": made_splits | {"repair": True},
    }


def retry_hung_forks():
    """The release runs each diagnosis in a fork, which now and then deadlocks. Try such a one again."""
    from sassy_ray.sweep import insights

    in_a_fork = insights.apart

    def with_one_retry(work, patience=None):
        try:
            return in_a_fork(work, 90)
        except RuntimeError:
            return in_a_fork(work, 180)

    insights.apart = with_one_retry


def main(inputs, out, *names):
    if not IS_TODAYS:
        retry_hung_forks()
    with connected(None):  # one Ray for all the studies
        for name in names or GRIDS:
            given = options(Path(inputs))[name]
            assert not sassy_ray.run(GRIDS[name], out=Path(out, name), gpus_per_trial=0, **given).failed


if __name__ == "__main__":
    main(*sys.argv[1:])
