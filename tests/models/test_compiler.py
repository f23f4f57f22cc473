"""torchvision and timm load without PyTorch's compiler, and still work with it."""

import subprocess
import sys

import pytest

BUILT_IN_MODELS = """
import sys, torch
from unittest import mock

# A worker imports this before it knows its GPUs, and CUDA reads the visible ones only once.
with mock.patch.multiple(torch.cuda, is_available=mock.DEFAULT, _lazy_init=mock.DEFAULT) as calls:
    import sassy_ray.sweep.trainable
assert not any(call.called for call in calls.values())

from sassy_ray import ResNet18
from sassy_ray.models.backbones import Timm
from sassy_ray.models.fast import accelerate

for model in accelerate(torch.nn.Sequential(ResNet18(3))), Timm("test_vit.r160_in1k", 32, None):
    model(torch.zeros(2, 3, 32, 32)).sum().backward()
assert not [name for name in sys.modules if name.startswith("torch._dynamo")]

from timm.layers import disable_compiler
from torchvision.ops.roi_align import is_compile_supported

assert is_compile_supported("cpu") == torch._dynamo.utils.is_compile_supported("cpu")
is_compiling = disable_compiler(lambda: torch.compiler.is_compiling())
assert torch.compile(lambda x: x + is_compiling(), backend="eager")(torch.zeros(1)) == 0

images = torch.rand(2, 3, 32, 32)
assert torch.allclose(torch.export.export(model.eval(), (images,)).module()(images), model(images), atol=1e-5)
torch.optim.AdamW(model.parameters()).step()
"""
COMPILER_WITHIN_THE_BLOCK = """
import sys, torch
from sassy_ray.models.compiler import compiler_deferred

with compiler_deferred():
    import torch._dynamo
assert torch._dynamo.utils is sys.modules["torch._dynamo.utils"]
assert torch.compile(lambda x: x + 1, backend="eager")(torch.zeros(1)) == 1
"""


@pytest.mark.slow
@pytest.mark.parametrize("code", [BUILT_IN_MODELS, COMPILER_WITHIN_THE_BLOCK], ids=["deferred", "needed"])
def test_the_compiler_loads_only_when_it_is_needed(code):
    subprocess.run([sys.executable, "-c", code], check=True)
