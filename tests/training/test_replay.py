"""Replayed steps against eager ones. A CPU has no graphs, so a recorder stands in for one."""

from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from planning import CPU, plan_of
from small_study import colours
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sassy_ray import Architecture, Grid, Method
from sassy_ray.methods.base import METHODS
from sassy_ray.training import replay
from sassy_ray.training.loop import Trainer


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class Recording(TorchDispatchMode):
    """As a CUDA graph does, it computes nothing in capture, and replays kernels alone, on the same memory."""

    replayed = 0

    def capture_begin(self, pool, capture_error_mode):
        self.kernels = []
        self.before = []  # each tensor that a kernel changes, with its value until then
        self.random = torch.get_rng_state()
        self.__enter__()

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        if kernel._schema.is_mutable or "batch_norm" in kernel.name():
            self.before += [(tensor.detach(), tensor.clone()) for tensor in tensors((args, kwargs))]
        result = kernel(*args, **kwargs or {})
        if kernel.namespace == "aten" and not kernel.is_view and torch.Tag.inplace_view not in kernel.tags:
            # Aliases, which keep their shapes and let autograd take a gradient without copying it.
            fixed = torch.utils._pytree.tree_map_only(
                torch.Tensor, torch.detach, (args, kwargs or {}, result)
            )
            self.kernels.append((kernel, *fixed))
        return result

    def capture_end(self):
        self.__exit__(None, None, None)
        for tensor, value in reversed(self.before):
            fill(tensor, value)
        torch.set_rng_state(self.random)

    @torch.no_grad()
    def replay(self):
        Recording.replayed += 1
        for kernel, args, kwargs, result in self.kernels:
            for old, new in zip(tensors(result), tensors(kernel(*args, **kwargs)), strict=True):
                fill(old, new)

    def pool(self):
        return None


def fill(tensor, value):
    if 0 not in tensor.stride() or tensor.numel() == 1:
        tensor.data.copy_(value)


@pytest.fixture
def recorder(monkeypatch):
    stand_ins = {
        "CUDAGraph": Recording,
        "stream": nullcontext,
        "current_stream": Mock(),
        "synchronize": Mock(),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(replay, "_stream", Mock())
    monkeypatch.setattr(Recording, "replayed", 0)


@pytest.fixture(scope="module")
def specs(toy, tmp_path_factory):
    options = {"models": ["oracle_concept_learner"], "methods": list(METHODS), "rules": "clevr-hans3"}
    options |= {"complications": ["shortcut@0.7"], "batch_size": 4, "cuda_graphs": True}
    plan = plan_of(preset="smoke", data=toy, out=tmp_path_factory.mktemp("run"), **options)
    return {spec.method.name: spec for spec in plan.specs.values()}


@pytest.mark.parametrize(
    ("method", "optimizer"), [*((method, "adam") for method in METHODS), ("erm", "sgd"), ("erm", "adamw")]
)
def test_replayed_training_ends_in_the_same_bits(specs, recorder, method, optimizer):
    spec = replace(specs[method], training=replace(specs[method].training, optimizer=optimizer))
    eager = Trainer(spec, CPU)
    replayed = Trainer(spec, CPU)
    replayed.replay = replay.Replay()
    while not eager.finished:
        assert eager.run_epoch()["train_loss"] == replayed.run_epoch()["train_loss"]
    assert Recording.replayed >= 4
    torch.testing.assert_close(replayed.state(), eager.state(), rtol=0, atol=0)


def test_only_built_in_code_on_small_inputs_is_replayed_and_only_on_request(toy, tmp_path):
    class Mine(Method):
        pass

    own = Architecture("own", perception="scene_graphs", reasoner=lambda n: colours.reasoner(n))
    grid = Grid(["oracle_concept_learner", "pure_resnet18", own], ["none"], [0], methods=["erm", Mine()])
    for asked, wanted in (True, ["oracle_concept_learner"]), (False, []):
        plan = plan_of(grid, preset="smoke", data=toy, out=tmp_path, cuda_graphs=asked)
        assert [trial.model for trial, spec in plan.specs.items() if spec.uses_cuda_graphs] == wanted
