"""The form in which a linear head on frozen features trains, so that one learning rate suits any backbone."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Both were chosen on validation sets, for Adam at a rate of 1e-3 and batches of 64.
TOTAL_LENGTH = 1700  # the Euclidean norm of all the training images' standardised features together
BIAS_INPUT = 0.5  # a constant feature, as a share of an image's norm, so that biases settle within an epoch


class StandardisedHead(nn.Module):
    """A linear head that starts at zero, and sees features that are centred and scaled to a fixed norm.

    That norm is the whole training set's, so a small set learns in a few large steps, and a large set in many
    small ones. Early epochs then act like a strong penalty on the weights, and late ones like a weak penalty.
    """

    shift: Tensor
    scale: Tensor

    def __init__(self, training_features: Tensor, classes: int) -> None:
        super().__init__()
        features = training_features.flatten(1).cpu()
        mean = features.mean(0)
        length = TOTAL_LENGTH / math.sqrt(len(features))  # of one image's features, as a root mean square
        raw_length = math.sqrt(features.var(0, correction=0).sum())
        scale = torch.full_like(mean, length / raw_length if raw_length else 0)
        self.register_buffer("scale", F.pad(scale, (0, 1)))
        self.register_buffer("shift", F.pad(-mean * scale, (0, 1), value=BIAS_INPUT * length))
        self.linear = nn.Linear(len(mean) + 1, classes)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(self.standardise(features))

    def standardise(self, features: Tensor) -> Tensor:
        """Return what the linear layer is given: the features, centred and scaled, and the constant one."""
        return torch.addcmul(self.shift, F.pad(features.flatten(1), (0, 1)), self.scale)

    def plain_state(self) -> dict[str, Tensor]:
        """Return the state of the `nn.Linear` that gives the same logits for the features as they are."""
        weight = self.linear.weight.detach().double()
        bias = self.linear.bias.detach().double()
        return {"weight": (weight * self.scale)[:, :-1], "bias": bias + weight @ self.shift.double()}
