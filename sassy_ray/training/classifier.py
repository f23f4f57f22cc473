"""Builds an architecture into a model: a perception followed by a reasoner."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from sassy_ray.common.seeding import derive
from sassy_ray.inputs.base import input_of
from sassy_ray.models.backbones import Timm
from sassy_ray.models.weights import BACKBONE, PRETRAINED, Weights
from sassy_ray.study.architectures import TIMM_PREFIX, Architecture
from sassy_ray.study.settings import Training

DEFAULT_SIZE = Training().image_size


class LinearHead(nn.Linear):
    """The reasoner of an architecture that gives none."""

    report_title = "Linear head"

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.flatten(1))


def perception_of(architecture: Architecture, size: int, weights: Mapping[str, Weights]) -> nn.Module:
    """Build an architecture's backbone so that it can train, or an identity if it has none."""
    if architecture.timm:
        return Timm(architecture.timm.removeprefix(TIMM_PREFIX), size, weights.get(BACKBONE))
    if callable(architecture.perception):
        return architecture.perception()
    return nn.Identity()


class Classifier(nn.Module):
    """The whole model, in plain PyTorch. Its state dict is what a run saves as a trial's weights.

    It leaves out a frozen backbone, which a run stores only once.

    Parameters
    ----------
    architecture
        What to build.
    classes
        How many logits it gives.
    seed
        Decides its initial weights. The process's own random numbers are left as they were.
    weights
        Pre-trained weights, by their option's name or BACKBONE. It loads those that it has a place for.
    size
        The side of its images, in pixels.
    features
        The shape that its backbone gives for one image, if it has a linear head.
    combined_draws
        How many draws of a perception with random noise its reasoner gets for each image.
    """

    def __init__(
        self,
        architecture: Architecture,
        classes: int,
        seed: int,
        weights: Mapping[str, Weights] | None = None,
        size: int = DEFAULT_SIZE,
        features: Sequence[int] = (),
        combined_draws: int = 1,
    ) -> None:
        super().__init__()
        weights = weights or {}
        model_input = input_of(architecture)
        input_weights = weights.get(model_input.pretrained.setting) if model_input.pretrained else None

        # The order in which the parts are built decides their initial weights.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive(seed, "initial weights"))
            if architecture.reasoner:
                self.reasoner = architecture.reasoner(classes)
            else:
                self.reasoner = LinearHead(math.prod(features), classes)
            fixed = model_input.perception(seed, input_weights, combined_draws)
            learned = nn.Identity() if architecture.frozen else perception_of(architecture, size, weights)

        self.perception = learned if fixed is None else fixed
        self._perception_trains = not isinstance(learned, nn.Identity)
        self._load_pretrained(weights)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.reasoner(self.perception(inputs))

    def trained_part(self) -> nn.Sequential:
        """Return all that follows a frozen perception, if there is one. It shares this model's parameters."""
        if self._perception_trains:
            return nn.Sequential(self.perception, self.reasoner)
        return nn.Sequential(self.reasoner)

    def parameter_counts(self) -> tuple[int, int]:
        """Count all its parameters, and then those that train."""
        total = sum(parameter.numel() for parameter in self.parameters())
        trainable = sum(parameter.numel() for parameter in self.parameters() if parameter.requires_grad)
        return total, trainable

    def _load_pretrained(self, weights: Mapping[str, Weights]) -> None:
        """Load each option's weights into the networks that it is for. Layers that it lacks stay random."""
        for setting, pretrained in PRETRAINED.items():
            if setting in weights:
                for network in pretrained.networks_in(self):
                    network.load_state_dict(network.state_dict() | weights[setting].load())
