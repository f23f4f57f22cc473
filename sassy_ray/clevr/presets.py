"""The paper's protocol, a cheaper form of it, and three smaller studies of its grid on rendered scenes."""

from dataclasses import replace

from sassy_ray.clevr.architectures import RULE_LEARNER
from sassy_ray.clevr.datasets import Rendered
from sassy_ray.config.presets import BACKBONE_TRAINING, PAPER_MODELS, PRESETS, Preset
from sassy_ray.data.dataset import Dataset
from sassy_ray.models.imagenet import TORCHVISION_COPY
from sassy_ray.study.settings import Settings, Training


def _notices(preset: Preset, dataset: Dataset | None) -> list[str]:
    """Say when a run's numbers are not the paper's, or when another preset suits the data better."""
    if isinstance(preset.data, Rendered):
        kind = "run" if preset.training == PAPER.training else "shortened run"
        scenes = preset.data.train + preset.data.val + preset.data.test
        return [
            f"This is a {kind} on {scenes:,} rendered scenes, so its numbers are not the paper's. "
            "For the paper's protocol on CLEVR-Hans3, pass --preset paper."
        ]
    if preset.name in (PAPER.name, PAPER_CPU.name) and dataset and _looks_like_photographs(dataset):
        return [
            "This data has no scene graphs. Pass --preset own for photographs: it suits them, "
            "and takes minutes."
        ]
    return []


def _looks_like_photographs(dataset: Dataset) -> bool:
    return dataset.split("train").tables is None and not dataset.name.startswith("clevr")


PAPER = Preset(
    name="paper",
    data="clevr-hans3",
    weights={"slot_weights": "published", "imagenet_weights": "torchvision"},
    training=dict.fromkeys(PAPER_MODELS, Training()) | BACKBONE_TRAINING,
    seeds=(0, 5, 25, 42, 88),
    settings=Settings(keep_leaks=True),
    notices=_notices,
)
# The two ResNets on images take most of the paper's time, and their best epoch comes early.
PAPER_CPU = replace(
    PAPER,
    name="paper-cpu",
    training={
        **PAPER.training,
        "pure_resnet18": Training(patience=3),
        "perceptual_resnet18": Training(patience=3),
    },
)
REDUCED = replace(
    PAPER,
    name="reduced",
    data=Rendered(960, 240, 480),
    # Smaller batches of fewer images, so that an epoch has nearly as many steps as the paper's.
    training={
        "pure_resnet18": Training(batch_size=16, patience=3),
        "perceptual_resnet18": Training(batch_size=16, patience=3),
        "reasoning_resnet18": Training(batch_size=16),
        "concept_learner": Training(batch_size=16),
        **BACKBONE_TRAINING,
    },
    seeds=(0, 5, 25),
)
DEMO = replace(
    PAPER,
    name="demo",
    data=Rendered(720, 150, 300),
    weights={"slot_weights": "bundled", "imagenet_weights": TORCHVISION_COPY},
    # Chosen on validation accuracy. A last batch of a few images would upset batch norm.
    training={
        "pure_resnet18": Training(epochs=2, lr=4e-4, batch_size=24, image_size=80),
        "perceptual_resnet18": Training(epochs=2, lr=4e-4, batch_size=24, image_size=64),
        "reasoning_resnet18": Training(epochs=18, lr=1e-3, batch_size=40),
        "concept_learner": Training(epochs=24, lr=2e-3, batch_size=24),
        **BACKBONE_TRAINING,
    },
    seeds=(0, 5, 25),
    models=(*PAPER_MODELS, RULE_LEARNER.name),
)
SMOKE = replace(
    PAPER,
    name="smoke",
    data=Rendered(36, 12, 12),
    weights={"slot_weights": "bundled", "imagenet_weights": "none"},
    training={
        **dict.fromkeys(PAPER_MODELS, Training(epochs=2, lr=1e-3, batch_size=18, image_size=32)),
        **{kind: replace(training, epochs=2) for kind, training in BACKBONE_TRAINING.items()},
    },
    seeds=(0,),
)

for preset in (PAPER, PAPER_CPU, REDUCED, DEMO, SMOKE):
    PRESETS.register(preset.name, preset)
