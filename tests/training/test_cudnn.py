"""Another cuDNN on LD_LIBRARY_PATH, as on AWS's Deep Learning image. The clash needs no GPU to show."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from sassy_ray.common.errors import InputError
from sassy_ray.training import cudnn, gpu

CHECKOUT = Path(__file__).parents[2]
# Loads cuDNN as PyTorch does, then a part that needs another, and says where the parts came from.
PROGRAM = """
import ctypes, runpy, sys
ctypes.CDLL(sys.argv[1] + "/libcudnn.so.9")
if sys.argv[3] == "mended":
    runpy.run_path(sys.argv[2])["load_own_parts"]()
ctypes.CDLL(sys.argv[1] + "/libcudnn_ops.so.9", mode=1)
print(open("/proc/self/maps").read())
"""


@pytest.fixture
def rival(tmp_path):
    """A folder with what the loader takes for a part of another cuDNN."""
    (tmp_path / "cuda 13").mkdir()
    (tmp_path / "cuda 13" / "libcudnn_graph.so.9").touch()
    return tmp_path / "cuda 13"


@pytest.mark.skipif(sys.platform != "linux" or not torch.version.cuda, reason="this PyTorch has no cuDNN")
def test_the_loader_takes_another_cudnns_part_unless_ours_are_loaded_first(rival):
    own = cudnn._own_folder()

    def load(how):
        command = [sys.executable, "-c", PROGRAM, own, cudnn.__file__, how]
        variables = os.environ | {"LD_LIBRARY_PATH": str(rival)}
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    assert str(rival) in load("as it was").stderr
    mended = load("mended")
    assert mended.returncode == 0, mended.stderr
    assert f"{own}/libcudnn_graph.so.9" in mended.stdout and str(rival) not in mended.stdout


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
def test_a_node_takes_only_cudnns_folders_off_the_path(rival, tmp_path):
    script = f'set -eu; . "{CHECKOUT}/cluster/own_cudnn.sh"; printenv LD_LIBRARY_PATH || echo unset'

    def path_after(**variables):
        done = subprocess.run(
            ["bash", "-c", script], env={"PATH": os.defpath, **variables}, capture_output=True
        )
        return done.stdout.decode().strip()

    assert path_after(LD_LIBRARY_PATH=f"/opt/efa lib:{rival}:{tmp_path}") == f"/opt/efa lib:{tmp_path}"
    assert path_after(LD_LIBRARY_PATH=str(rival)) == ""
    assert path_after() == "unset"


@pytest.mark.parametrize(
    ("words", "has_rival", "advice"),
    [
        ("cuDNN error: CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH", True, "LD_LIBRARY_PATH .*cuda 13 out of"),
        ("GET was unable to find an engine to execute this computation", True, "LD_LIBRARY_PATH .*cuda 13"),
        ("cuDNN error: CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH", False, "LD_LIBRARY_PATH, or .*ldconfig"),
        ("CUDA error: no kernel image is available", True, "Install a build"),
    ],
)
def test_a_clash_that_remains_is_named_and_not_blamed_on_pytorch(
    monkeypatch, rival, words, has_rival, advice
):
    def fail(*_, **__):
        raise RuntimeError(words)

    monkeypatch.setenv("LD_LIBRARY_PATH", str(rival) if has_rival else "")
    monkeypatch.setattr(cudnn, "load_own_parts", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", fail)
    with pytest.raises(InputError, match=advice):
        gpu.gpu_memory.__wrapped__()
