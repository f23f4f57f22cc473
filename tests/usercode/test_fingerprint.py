import ast
import json
import os
import subprocess
import sys
from unittest import mock

import pytest

from sassy_ray.runs.migrations.old_fingerprints import first_fingerprint
from sassy_ray.usercode.fingerprint import Fingerprint
from sassy_ray.usercode.ownership import installation, is_users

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
        ("@torch.no_grad()", "@torch.enable_grad()"),
        ("2.0])", "2.0], requires_grad=True)"),
        ("    gain = 1.5", "    gain = 1.5\n    def __init_subclass__(cls): cls.gain"),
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


def pasted(*cells):
    """Each cell is compiled on its own, as in a notebook."""
    namespace = {"__name__": "__main__"}
    for cell in cells:
        exec(cell, namespace)
    return Fingerprint(namespace["reasoner"]).digest


def test_moving_each_statement_to_a_cell_of_its_own_changes_nothing():
    source = f"""{STUDY}
def reasoner(classes, inner=reasoner):
    class Head(nn.Module):
        "A docstring."
        def forward(self, x):
            try:
                return torch.relu(x) if x.ndim in {{1, 2}} else [np.sum(y) for y in x if y.ndim in {{1, 2}}]
            except ValueError:
                with torch.no_grad():
                    return nn.functional.gelu(x)
    return nn.Sequential(inner(), Head())
"""
    cells = [ast.unparse(statement) for statement in ast.parse(source).body]
    assert pasted(*cells) == pasted(source)
    assert pasted(source.replace("except ValueError", "except KeyError")) != pasted(source)


@pytest.mark.parametrize(
    "use",
    [
        "import pack.layers; pack.layers.f()",
        "from pack import layers",
        "from pack.layers import f",
        "import outer",
        "from loose.inner import late",
        "importlib.import_module('pack.layers')",
        "getattr(early, 'f')()",
        "(lambda module: module.f())(early)",
        "importlib.import_module(NAME)",
        "globals()['early'].f()",
    ],
)
def test_a_change_to_a_helper_counts_however_it_is_reached(tmp_path, monkeypatch, use):
    digests = []
    for number, text in enumerate(["return 1", "return 1  # a comment", "return 2"]):
        files = {
            "pack/__init__.py": "",
            "pack/layers.py": "from .deep import f",
            "pack/deep.py": f"def f():\n    {text}",
            "outer.py": "def g():\n    from pack import deep",
            "loose/inner/late.py": "import outer",
            "early.py": f"def f():\n    {text}",
        }
        for name, content in files.items():
            (file := tmp_path / str(number) / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(content)
        with monkeypatch.context() as patch, mock.patch.dict(sys.modules):
            patch.syspath_prepend(tmp_path / str(number))
            digests.append(pasted("import importlib, early; NAME = 'outer'", f"def reasoner():\n    {use}"))
            assert not {"pack", "outer", "loose"} & set(sys.modules)
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    "values",
    [
        "a, b = Node(1), Node({}); a.next, b.next = {{b}}, {{a}}",
        "nodes = [Node(n) for n in [{}, *range(60)]]; a = nodes[1]\nfor n in nodes: n.next = set(nodes)",
        "a = Node({})\nfor n in range(5000): a = Node(n, a)",
        "a = Node({})\nfor n in range(2000): a = Node(n, frozenset([a]))",
        "a = collections.defaultdict(lambda: {})",
        "a = Options(); a.width = {}",
    ],
    ids=["cycle through sets", "all in all sets", "chain", "chain of sets", "default", "a dict's attribute"],
)
def test_any_shape_of_values_has_a_fingerprint_that_sees_to_its_end(values):
    kinds = """
import collections
class Node:
    def __init__(self, value, next=None):
        self.value, self.next = value, next
class Options(dict): ...
reasoner = lambda: a
"""
    first, again, other = (pasted(kinds, values.format(value)) for value in (77, 77, 78))
    assert first == again != other


@pytest.mark.parametrize("folder", ["anywhere", "site-packages"])
def test_a_package_is_installed_if_an_installer_lists_it_wherever_it_lies(tmp_path, folder):
    (record := tmp_path / folder / "lib-1.dist-info" / "RECORD").parent.mkdir(parents=True)
    record.write_text("lib/__init__.py,sha256=a,1\nlib/deep.py,sha256=b,1\n__editable__.mine.pth,,\n")
    assert not is_users("lib.deep", str(tmp_path / folder / "lib/deep.py"))
    assert is_users("mine", str(tmp_path / folder / "mine/__init__.py"))
    assert not is_users("json", json.__file__) and not is_users("pytest", pytest.__file__)

    before = installation(str(tmp_path / folder / "lib/__init__.py"))
    record.write_text(record.read_text().replace("=b", "=c"))
    record.parent.rename(record.parent.with_name("lib-2.dist-info"))
    os.utime(tmp_path / folder, (1, 1))
    assert installation(str(tmp_path / folder / "lib/__init__.py")) not in (before, None)


def test_what_belongs_to_the_process_does_not_count(monkeypatch):
    source = """
import logging
from os import environ
from random import choice, random
from numpy.random import rand
log = logging.getLogger(str(random()))
reasoner = lambda: (environ, choice, random, rand, log)
"""
    before = pasted(source)
    monkeypatch.setenv("ANYTHING", "else")
    assert pasted(source + "rand()") == before


def test_an_import_that_cannot_be_followed_is_noted():
    def reasoner(number):
        import nowhere  # noqa: F401

        return __import__(f"helper{number}")

    assert Fingerprint(reasoner).unfollowed_imports == {"nowhere", "a module whose name it works out"}


def test_the_first_fingerprint_hashes_each_member_of_a_set_once():
    class Node:
        def __init__(self, inputs):
            self.inputs = set(inputs)

    nodes = []
    for _ in range(60):  # as many paths as atoms
        nodes.append(Node(nodes))
    assert first_fingerprint(nodes[-1]) not in (None, first_fingerprint(nodes[-2]))
