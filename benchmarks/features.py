"""Time a frozen backbone's features in float32 on one core, against ONNX Runtime and torch.compile.

Every side starts from the same uint8 images, and must give the plain network's features. Each peer is timed
at its best batch size, and its export or compilation is timed apart.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from timing import clock
from torch import Tensor, nn

from sassy_ray.inputs.features import CPU_BATCH
from sassy_ray.inputs.pixels import network_input
from sassy_ray.models import timm_hub
from sassy_ray.models.backbones import for_features, frozen
from sassy_ray.training.device import configure

BACKBONES = ("timm/resnet18.tv_in1k", "timm/vit_small_patch14_dinov2.lvd142m")
SIZE = 224
IMAGES = 16  # in each timing
ROUNDS = 3
PEER_BATCHES = (1, 4, 16)

Network = Callable[[Tensor], Tensor]


class Timing(NamedTuple):
    """One side's best round, at its best batch size."""

    milliseconds: float  # of processor time, for an image
    batch_size: int
    setup_seconds: float  # of wall-clock time to export, compile or build it, and to run its first batch


def onnx_runtime(plain: nn.Module, example: Tensor) -> Network:
    """Export for this one shape of batch, which lets ONNX Runtime optimise the most."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read on import
    import onnxruntime

    exported = torch.onnx.export(plain, (example.contiguous(),), input_names=["images"], verbose=False)
    assert exported is not None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.model_proto.SerializeToString(), options)
    return lambda images: torch.from_numpy(session.run(None, {"images": images.contiguous().numpy()})[0])


def torch_compile(plain: nn.Module, example: Tensor) -> Network:
    """Compile with frozen weights, so that batch norms are folded and weights are packed beforehand."""
    compiled = torch.compile(plain, dynamic=False)
    with torch._inductor.config.patch(freezing=True):
        compiled(example)
    return compiled


def features(network: Network, images: Tensor, batch_size: int) -> Tensor:
    return torch.cat([network(network_input(batch)) for batch in images.split(batch_size)])


@torch.no_grad()
def measure(backbone: str, peer_batches: tuple[int, ...] = PEER_BATCHES) -> dict[str, Timing]:
    """Time "ours", "ONNX Runtime", "torch.compile" and "plain PyTorch" on a timm model."""
    cpu = configure(1, 0)
    weights = timm_hub.fetch(backbone)
    plain = frozen(backbone, SIZE, weights)
    images = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (IMAGES, SIZE, SIZE, 3), np.uint8))
    expected = features(plain, images, CPU_BATCH)

    builders: dict[tuple[str, int], Callable[[], Network]] = {
        ("ours", CPU_BATCH): partial(for_features, backbone, SIZE, weights, cpu),
        ("plain PyTorch", CPU_BATCH): partial(frozen, backbone, SIZE, weights),
    }
    for batch_size in peer_batches:
        example = network_input(images[:batch_size])
        builders["ONNX Runtime", batch_size] = partial(onnx_runtime, plain, example)
        builders["torch.compile", batch_size] = partial(torch_compile, plain, example)

    sides = []
    for (name, batch_size), build in builders.items():
        started = time.perf_counter()
        network = build()
        found = features(network, images[:batch_size], batch_size)
        sides.append((name, batch_size, network, time.perf_counter() - started))
        torch.testing.assert_close(found, expected[:batch_size], rtol=1e-3, atol=1e-3)

    best: dict[str, Timing] = {}
    for _ in range(ROUNDS):  # the sides take turns, since a machine's speed drifts
        for name, batch_size, network, setup_seconds in sides:
            seconds = clock(cpu, partial(features, network, images, batch_size))
            timing = Timing(1000 * seconds / IMAGES, batch_size, setup_seconds)
            best[name] = min(timing, best.get(name, timing))
    return best


def milliseconds(backbone: str) -> dict[str, float]:
    """Return the time for an image of "ours" and of each peer. The details go to stderr."""
    timings = measure(backbone)
    for name, timing in timings.items():
        print(
            f"{backbone}, {name}: {timing.milliseconds:.1f} ms an image in batches of {timing.batch_size}, "
            f"after {timing.setup_seconds:.0f} s to set up",
            file=sys.stderr,
        )
    return {name: timing.milliseconds for name, timing in timings.items() if name != "plain PyTorch"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backbones", nargs="*", default=BACKBONES)
    for backbone in parser.parse_args().backbones:
        milliseconds(backbone)


if __name__ == "__main__":
    main()
