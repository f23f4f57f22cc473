"""The lean Adam, against PyTorch's own."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from sassy_ray.training.optimizers import LeanAdam, moments


@pytest.mark.parametrize("weight_decay", [0, 0.1])
@pytest.mark.parametrize("theirs", [torch.optim.Adam, torch.optim.AdamW])
def test_it_gives_the_same_weights_and_state_to_the_bit(theirs, weight_decay):
    torch.manual_seed(0)
    tensors = [
        torch.randn(5, 3, 3, 3).to(memory_format=torch.channels_last),
        torch.randn(37, dtype=torch.float64),
        torch.randn(()),  # which has a gradient only in some steps
        torch.randn(4),  # which never has one
    ]
    ours = [nn.Parameter(tensor) for tensor in tensors]
    plain = deepcopy(ours)
    lean = LeanAdam(ours, 0.1, weight_decay, decoupled=theirs is torch.optim.AdamW)
    usual = theirs(plain, 0.1, weight_decay=weight_decay, fused=True)

    for parameters, optimizer in ((ours, lean), (plain, usual)):
        for step in range(5):
            optimizer.param_groups[0]["lr"] = 0.1 / (1 + step)
            optimizer.zero_grad()
            sum(parameter.sin().sum() for parameter in parameters[: 2 + step % 2]).backward()
            optimizer.step()
    torch.testing.assert_close(ours, plain, rtol=0, atol=0)
    torch.testing.assert_close(moments(lean, "{}:"), moments(usual, "{}:"), rtol=0, atol=0)
