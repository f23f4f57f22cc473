"""What the SaSSY paper reports and claims. These figures are only ever shown as quoted, never as results."""

import re
from itertools import product

from sassy_ray.analysis.published import PublishedStudy, Quoted
from sassy_ray.clevr.presets import PAPER
from sassy_ray.clevr.weights import PAPERS_SLOTS
from sassy_ray.data.dataset import Dataset
from sassy_ray.models.imagenet import PAPERS_RESNET

PURE = "pure_resnet18"
PERCEPTUAL = "perceptual_resnet18"
REASONING = "reasoning_resnet18"
CONCEPT = "concept_learner"
MODELS = (PURE, PERCEPTUAL, REASONING, CONCEPT)
COMPLICATIONS = ("confounder", "noise", "skew", "small", "mislabel")

DATA_NAME = re.compile("clevr.?hans.?3", re.IGNORECASE)
CLASSES = 3
COUNTS = {"train": 9000, "val": 2250, "test": 2250}

# Overall and trainable parameters.
TABLE1 = {
    PURE: ("11.2M", "11.2M"),
    PERCEPTUAL: ("11.4M", "11.4M"),
    REASONING: ("11.6M", "11.2M"),
    CONCEPT: ("539K", "158K"),
}

# Stammer et al. 2021, as the paper's Table 2 gives them. Their plain network is a ResNet34.
STAMMER = {
    PURE: {"val_acc": Quoted(0.996, 0.001), "test_acc": Quoted(0.703, 0.003)},
    CONCEPT: {"val_acc": Quoted(0.986, 0.003), "test_acc": Quoted(0.817, 0.031)},
}

# The mean and the standard deviation of accuracy, on each split.
_TRAIN_VAL_TEST = {
    (PURE, "confounder"): ((1, 0), (0.971, 0.003), (0.662, 0.004)),
    (PURE, "noise"): ((1, 0), (0.968, 0.003), (0.656, 0.005)),
    (PURE, "skew"): ((1, 0), (0.954, 0.004), (0.651, 0.007)),
    (PURE, "small"): ((1, 0), (0.947, 0.013), (0.648, 0.01)),
    (PURE, "mislabel"): ((1, 0), (0.819, 0.03), (0.575, 0.011)),
    (PERCEPTUAL, "confounder"): ((1, 0), (0.968, 0.005), (0.68, 0.007)),
    (PERCEPTUAL, "noise"): ((1, 0), (0.96, 0.004), (0.673, 0.005)),
    (PERCEPTUAL, "skew"): ((0.957, 0.055), (0.894, 0.043), (0.619, 0.022)),
    (PERCEPTUAL, "small"): ((0.986, 0.015), (0.868, 0.007), (0.621, 0.008)),
    (PERCEPTUAL, "mislabel"): ((0.809, 0.067), (0.833, 0.017), (0.588, 0.014)),
    (REASONING, "confounder"): ((0.928, 0.003), (0.925, 0.005), (0.841, 0.005)),
    (REASONING, "noise"): ((0.925, 0.003), (0.927, 0.007), (0.833, 0.004)),
    (REASONING, "skew"): ((0.882, 0.005), (0.865, 0.002), (0.775, 0.007)),
    (REASONING, "small"): ((0.807, 0.004), (0.79, 0.008), (0.689, 0.008)),
    (REASONING, "mislabel"): ((0.733, 0.004), (0.873, 0.007), (0.763, 0.013)),
    (CONCEPT, "confounder"): ((0.984, 0.004), (0.98, 0.006), (0.804, 0.026)),
    (CONCEPT, "noise"): ((0.983, 0.002), (0.98, 0.005), (0.794, 0.013)),
    (CONCEPT, "skew"): ((0.977, 0.005), (0.973, 0.004), (0.776, 0.022)),
    (CONCEPT, "small"): ((0.968, 0.005), (0.962, 0.006), (0.716, 0.029)),
    (CONCEPT, "mislabel"): ((0.784, 0.005), (0.958, 0.003), (0.675, 0.008)),
}
TABLE3 = {
    cell: {"train_acc": Quoted(*train), "val_acc": Quoted(*val), "test_acc": Quoted(*test)}
    for cell, (train, val, test) in _TRAIN_VAL_TEST.items()
}

# Each claim as its comparisons: (the model said to be better, the other one, complication).
CLAIMS = {
    "The Slot Attention models beat the others under every complication": list(
        product((REASONING, CONCEPT), (PURE, PERCEPTUAL), COMPLICATIONS)
    ),
    "The Concept Learner always beats Pure ResNet18": list(product([CONCEPT], [PURE], COMPLICATIONS)),
    "Reasoning ResNet18 is best under the base condition, noise and mislabels": list(
        product([REASONING], (PURE, PERCEPTUAL, CONCEPT), ("confounder", "noise", "mislabel"))
    ),
    "The Concept Learner is best under skew and small data": list(
        product([CONCEPT], (PURE, PERCEPTUAL, REASONING), ("skew", "small"))
    ),
}


def is_its_data(data: Dataset) -> bool:
    """Tell whether a dataset is CLEVR-Hans3, or has scenes that keep its rules.

    No hash of it is published, and real images may come without scene graphs. Then their name must do.
    """
    if data.benchmark == "clevr-hans3":
        return True
    return not data.rendered and data.classes == CLASSES and DATA_NAME.search(data.name) is not None


SASSY = PublishedStudy(
    title="the SaSSY paper",
    is_its_data=is_its_data,
    models=MODELS,
    seeds=PAPER.seeds,
    parameters=TABLE1,
    scores=TABLE3,
    weights_names={PAPERS_SLOTS: "published", PAPERS_RESNET: "torchvision"},
    figure_numbers={"figure5": "5"},
)
