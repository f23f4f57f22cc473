import os
import subprocess
import sys

import pytest

from sassy_ray.usercode.fingerprint import Fingerprint

STUDY = """
import functools
from dataclasses import dataclass
import numpy as np
import torch
from torch import nn

WIDTH = 16
NAMES = {"left", "right", "up"}
SCALE = torch.tensor([1.0, 2.0])
SHIFT = np.array([3, 4])

@dataclass
class Config:
    depth: int = 2

CONFIG = Config(depth=7)

@functools.cache
def activation():
    return nn.ReLU()

@torch.no_grad()
def start(layer):
    layer.bias.fill_(0.25)

class Base(nn.Module):
    gain = 1.5

    @staticmethod
    def squash(x):
        return x.tanh()

class Net(Base):
    def __init__(self, classes, dropout=0.1, *, bias=True):
        super().__init__()
        self.layers = [nn.Linear(WIDTH, classes, bias) for _ in range(CONFIG.depth)]
        start(self.layers[0])

    def forward(self, x):
        return activation()(x * SCALE + SHIFT) * len(NAMES)

def make(extra):
    return lambda classes: Net(classes + extra)

def unrelated():
    return 1

reasoner = functools.partial(make(11), classes=3)
"""


def fingerprint(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return Fingerprint(namespace["reasoner"]).digest


@pytest.fixture(autouse=True)
def script_without_a_file(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "__file__", None, raising=False)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("WIDTH = 16", "WIDTH = 17"),
        ('"up"', '"down"'),
        ("2.0]", "2.5]"),
        ("[3, 4]", "[3, 5]"),
        ("depth=7", "depth=8"),
        ("nn.ReLU", "nn.GELU"),
        ("0.25", "0.5"),
        ("gain = 1.5", "gain = 2.5"),
        ("tanh", "sigmoid"),
        ("dropout=0.1", "dropout=0.2"),
        ("bias=True", "bias=False"),
        ("x * SCALE", "x / SCALE"),
        ("classes + extra", "classes - extra"),
        ("make(11)", "make(12)"),
        ("classes=3", "classes=4"),
    ],
)
def test_any_change_that_the_model_can_reach_counts(old, new):
    assert old in STUDY
    assert fingerprint(STUDY.replace(old, new)) != fingerprint(STUDY)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("WIDTH = 16", "\n\n# a comment\nWIDTH   = (16)"),
        ("return 1", "return 2"),
        ("def forward(self, x):", 'def forward(self, x):\n        """A docstring."""'),
        ("class Net(Base):", 'class Net(Base):\n    """A docstring."""'),
        ("\n", "\r\n"),
    ],
)
def test_comments_layout_and_other_definitions_do_not(old, new):
    assert old in STUDY
    assert fingerprint(STUDY.replace(old, new)) == fingerprint(STUDY)


def test_it_repeats_across_processes_and_folders_and_follows_imports(tmp_path):
    script = """
import functools, helpers
from sassy_ray.usercode.fingerprint import Fingerprint
NAMES = {"left", "right", "up"}
def reasoner():
    import late
    return helpers.width(), late.DEPTH, NAMES, "x" in {"p", "q", "r"}
print(Fingerprint(reasoner).digest)
"""
    digests = []
    for number, (width, depth) in enumerate([(1, 1), (1, 1), (2, 1), (1, 2)]):
        (folder := tmp_path / str(number)).mkdir()
        (folder / "study.py").write_text(script)
        (folder / "helpers.py").write_text(f"def width():\n    return {width}\n")
        (folder / "late.py").write_text(f"DEPTH = {depth}\n")
        environment = os.environ | {"PYTHONHASHSEED": str(number)}
        digests.append(subprocess.check_output([sys.executable, folder / "study.py"], env=environment))
    assert digests[0] == digests[1] and len(set(digests)) == 3


def test_a_functions_attributes_count():
    def build():
        return build.width

    digests = set()
    for build.width in (3, 4, 3):
        digests.add(Fingerprint(build).digest)
    assert len(digests) == 2
