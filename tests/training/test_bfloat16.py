"""bfloat16 convolutions on the float32 kernels, against PyTorch's own."""

from contextlib import nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from sassy_ray.training.bfloat16 import WideConvolutions

ONE_ROUNDING = 2**-7


def convolved(mode, tensors, **options):
    """Return the output under autocast, and each tensor's gradient."""
    maps, weight, bias = (tensor.clone().requires_grad_() for tensor in tensors)
    with torch.autocast("cpu", torch.bfloat16), mode:
        output = torch.conv2d(maps, weight, bias=bias, **options)
    output.backward(torch.linspace(-1, 1, output.numel()).view_as(output))
    return output, maps.grad, weight.grad, bias.grad


@given(seed=st.integers(0, 99), stride=st.integers(1, 2), padding=st.integers(0, 1))
def test_outputs_and_gradients_are_those_of_pytorchs_own_bfloat16_kernels(seed, stride, padding):
    torch.manual_seed(seed)
    tensors = torch.randn(2, 4, 6, 6), torch.randn(8, 4, 3, 3), torch.randn(8)
    ours = convolved(WideConvolutions(), tensors, stride=stride, padding=padding)
    theirs = convolved(nullcontext(), tensors, stride=stride, padding=padding)

    assert_close(ours[0], theirs[0], rtol=ONE_ROUNDING, atol=1e-4)
    for mine, other in zip(ours[1:], theirs[1:], strict=True):
        assert torch.equal(mine, mine.bfloat16().float())
        # Without AVX-512, PyTorch also rounds a gradient's partial sums.
        assert_close(mine, other, rtol=0, atol=4 * ONE_ROUNDING * float(other.abs().max()))


@pytest.mark.parametrize(("dtype", "autocast"), [(torch.float64, True), (torch.float32, False)])
def test_what_autocast_would_not_round_is_left_alone(dtype, autocast):
    maps, weight = torch.randn(1, 2, 4, 4, dtype=dtype), torch.randn(3, 2, 3, 3, dtype=dtype)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast), WideConvolutions():
        output = torch.conv2d(maps, weight)
    assert_close(output, torch.conv2d(maps, weight), rtol=0, atol=0)
