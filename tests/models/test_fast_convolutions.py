"""The two fast convolutions against PyTorch's."""

import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.testing import assert_close

from sassy_ray.models.fast.tap_products import TapProducts
from sassy_ray.models.fast.winograd import Winograd

few = st.integers(1, 4)
layouts = st.sampled_from([torch.contiguous_format, torch.channels_last])


def results(convolve, maps, weight):
    """Return the output, both gradients, and both gradients of a penalty on those."""
    maps.requires_grad_()
    weight.requires_grad_()
    outputs = convolve(maps, weight)
    upstream = torch.arange(outputs.numel(), dtype=outputs.dtype).sin().view(outputs.shape)
    first = torch.autograd.grad(outputs, (maps, weight), upstream, retain_graph=True)
    again = torch.autograd.grad(outputs, (maps, weight), upstream * outputs, create_graph=True)
    second = torch.autograd.grad(sum(gradient.square().sum() for gradient in again), (maps, weight))
    return outputs, *first, *(gradient / (1 + gradient.norm()) for gradient in second)


def random(*shapes, layout=torch.channels_last):
    torch.manual_seed(0)
    return [torch.randn(shape).double().contiguous(memory_format=layout) for shape in shapes]


def padded(maps, weight):
    return torch.conv2d(maps, weight, padding=1)


@given(st.integers(1, 40), few, few, few, few, layouts)
@example(2, 2, 3, 17, 16, torch.channels_last)  # more tiles in an image than are taken at once
def test_winograd(images, inputs, outputs, down, across, layout):
    tensors = random((images, inputs, 4 * down, 4 * across), (outputs, inputs, 3, 3), layout=layout)
    assert_close(results(Winograd.apply, *tensors), results(padded, *tensors), atol=1e-10, rtol=0)


def test_winograd_in_float32_is_good_to_six_digits():
    maps, weight = random((4, 64, 16, 16), (64, 64, 3, 3))
    rounded = results(Winograd.apply, maps.float(), weight.float())
    for ours, exact in zip(rounded, results(padded, maps, weight), strict=True):
        assert (ours - exact).norm() < 2e-6 * exact.norm()


@given(few, few, few, st.tuples(few, few), st.tuples(few, few), st.tuples(few, few), layouts)
def test_tap_products(images, inputs, outputs, size, kernel, stride, layout):
    tensors = random((images, inputs, *size), (outputs, inputs, *kernel), layout=layout)
    padding = (kernel[0] // 2, kernel[1] // 2)
    assert_close(
        results(lambda maps, weight: TapProducts.apply(maps, weight, stride, padding), *tensors),
        results(lambda maps, weight: torch.conv2d(maps, weight, None, stride, padding), *tensors),
        atol=1e-10,
        rtol=0,
    )
