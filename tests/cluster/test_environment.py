"""Ray's threads read the process's environment, so it must not move under them. CPU work sees no GPU."""

import ctypes
import json
import os
import shutil
import subprocess

import pytest
import torch
from small_study import start

from sassy_ray.cluster import nodes, tune_private
from sassy_ray.common.environment import environment, python_environment

# Every process of the sweep loads this, and notes each change to its environment while it has Ray's threads.
WATCHER = """
import json, os, sys, traceback

def note(event, arguments):
    if event not in ("os.putenv", "os.unsetenv"):
        return
    ray = getattr(sys.modules.get("ray._private.worker"), "global_worker", None)
    if hasattr(ray, "gcs_client"):
        files = [each.filename for each in traceback.extract_stack()[:-1] if "<frozen" not in each.filename]
        change = {"driver": "study.py" in sys.argv[0], "name": arguments[0].decode(), "by": files[-1]}
        with open(os.environ["CHANGES"], "a") as log:
            print(json.dumps(change), file=log)

sys.addaudithook(note)
"""
# Stands in for NVIDIA's driver. When a process starts CUDA, it notes which GPUs that may see, and finds none.
DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int no_device(void) { return 100; }

int cuDriverGetVersion(int *version) { *version = 13020; return 0; }

int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    FILE *log = fopen(getenv("STARTS"), "a");
    fprintf(log, "%s %s\n", getenv("RAY_JOB_ID") ? "worker" : "other", visible && !*visible ? "none" : "all");
    fclose(log);
    return no_device();
}

int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *status) {
    *function = no_device;
    if (!strcmp(name, "cuInit")) *function = cuInit;
    if (!strcmp(name, "cuDriverGetVersion")) *function = cuDriverGetVersion;
    if (!strcmp(name, "cuGetProcAddress")) *function = cuGetProcAddress_v2;
    if (status) *status = 0;
    return 0;
}
"""
STUDY = """
import torch
from torch import nn
from sassy_ray import Architecture, Grid, main

def pooling():
    torch.cuda.is_available()  # this starts CUDA, as many libraries do
    return nn.AdaptiveAvgPool2d(1)

def head(classes):
    return nn.Sequential(pooling(), nn.Flatten(), nn.Linear(3, classes))

model = Architecture("pooled", perception=pooling, reasoner=head, frozen=True, image_size=8)
raise SystemExit(main(Grid([model], ["none"], [0])))
"""


def c_environment():
    """Return the C library's own list of variables."""
    entries = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    found = []
    while entries[len(found)]:
        found.append(entries[len(found)])
    return found


def test_variables_come_back_as_they_were_and_others_never_go_missing(monkeypatch):
    monkeypatch.setenv("SASSY_TEST_CHANGED", "before")
    before = dict(os.environ)
    removed = []
    unset = os.unsetenv
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "unsetenv", lambda name: (removed.append(name), unset(name)))
        with environment({"SASSY_TEST_CHANGED": "within", "SASSY_TEST_NEW": "within"}):
            assert os.environ["SASSY_TEST_CHANGED"] == os.environ["SASSY_TEST_NEW"] == "within"
            os.environ["SASSY_TEST_SET_BY_RAY"] = "within"
            raise KeyboardInterrupt
    assert dict(os.environ) == before
    assert sorted(removed) == [b"SASSY_TEST_NEW", b"SASSY_TEST_SET_BY_RAY"]


def test_what_is_set_beside_rays_threads_reaches_python_alone():
    before = dict(os.environ), c_environment()
    with python_environment({"SASSY_TEST_NEW": "within"}), tune_private.plain_tune(most_pending=7):
        del os.environ["PATH"]
        assert os.environ["SASSY_TEST_NEW"] == "within"
        assert os.environ[tune_private.MOST_PENDING] == "7"
        assert c_environment() == before[1]
    assert (dict(os.environ), c_environment()) == before


@pytest.mark.parametrize(("gpus", "granted", "visible"), [(2, [], ""), (2, [1], "1"), (0, [], "1")])
def test_a_worker_hides_any_gpus_that_it_was_not_given(monkeypatch, gpus, granted, visible):
    monkeypatch.setattr(nodes.ray, "cluster_resources", lambda: {"GPU": gpus})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.setattr(nodes.ray, "get_gpu_ids", lambda: granted)
    nodes.hide_ungranted_gpus()
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
def test_a_cpu_sweep_leaves_its_environment_and_the_gpu_alone(photos, tmp_path, empty_cache):
    (tmp_path / "sitecustomize.py").write_text(WATCHER)
    (tmp_path / "study.py").write_text(STUDY)
    compiler = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compiler, input=DRIVER, text=True, check=True)
    options = [f"--data={photos}", f"--out={tmp_path}/run", "--epochs=1", "--gpus-per-trial=0"]
    sweep = start(
        *options,
        script=tmp_path / "study.py",
        PYTHONPATH=os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]),
        LD_LIBRARY_PATH=str(tmp_path),
        RAY_OVERRIDE_RESOURCES='{"CPU": 1, "GPU": 1}',
        CHANGES=str(tmp_path / "changes"),
        STARTS=str(tmp_path / "starts"),
    )
    output = sweep.communicate(timeout=400)[0]
    assert sweep.returncode == 0 and "Warning:" not in output, output

    changes = [json.loads(line) for line in (tmp_path / "changes").read_text().splitlines()]
    assert not [change for change in changes if change["driver"]]
    # A worker gives HOME another value, and hides a GPU by the variable that Ray sets for one that it grants.
    ours = {change["name"] for change in changes if "/sassy_ray/" in change["by"]}
    assert ours == {"HOME", "CUDA_VISIBLE_DEVICES"}
    if torch.version.cuda:
        starts = (tmp_path / "starts").read_text().splitlines()
        assert "worker none" in starts and "worker all" not in starts
