"""Messages about a run that has begun, and about where it trains."""

import errno
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import small_study
import torch
from remedies.harness import (
    AGAIN,
    IMAGE,
    SWEEP,
    Case,
    call,
    following,
    grid,
    patched,
    raising,
    release,
    succeeds,
    variable,
    written,
)
from small_study import Colours, colours
from torch import nn
from toy_data import write_dataset

import sassy_ray
from sassy_ray import Architecture, load_model
from sassy_ray.cluster import resources
from sassy_ray.runs import launches
from sassy_ray.runs.lease import Lease
from sassy_ray.runs.storage import Storage
from sassy_ray.training.job import TrialJob

KEPT = []  # the first finished run, as a copy is quicker than a sweep


def finished(user):
    user.do("sweep")
    if not KEPT:
        succeeds(user)
        KEPT.append(shutil.copytree("run", user.fixture("tmp_path_factory").mktemp("kept") / "run"))
    user.do(f"$ rm -rf run; cp -r {KEPT[0]} run; cp -r run backup")


TRIAL = "run/trials/colours/confounder/0"
PREDICT = f"predict run --model colours {IMAGE}"
OWN_CACHE = variable("SASSY_CACHE_DIR", "cache")
ITSELF = call(lambda: load_model("run", colours))
LAYERS = written("remedy_layers.py", "WIDTH = 3\n")
CHANGED = Architecture("colours", reasoner=lambda classes: Colours(classes))
LOST_ROWS = [finished, "$ rm -r run/trials run/predictions.parquet", "report run"]


def late(classes):
    from remedy_layers import WIDTH

    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(WIDTH, classes))


def importable(user):
    user.patch.syspath_prepend(Path.cwd())
    user.held.callback(sys.modules.pop, "remedy_layers", None)


def failing(error):
    """Every trial fails so, until `release`."""
    return lambda user: user.held.enter_context(pytest.MonkeyPatch.context()).setattr(
        TrialJob, "advance", raising(error)
    )


def interrupted(user):
    user.do(["sweep", failing(KeyboardInterrupt)])
    assert user.run()[0] == 130
    release(user)


def then(*steps):
    """Runs another command, and comes back to this one."""

    def detour(user):
        command = user.command
        user.do([*steps, succeeds])
        user.command = command

    return detour


def outcome(user):
    found = sassy_ray.run(user.grid, preset="smoke", data="data", out="run")
    user.command = lambda: found.epochs


def cached_file_lost(user):
    real, losses = TrialJob.__init__, ["$ rm cache/datasets*/images-*/*.npy"]

    def begin(*arguments):
        user.do(losses and losses.pop())
        real(*arguments)

    user.patch.setattr(TrialJob, "__init__", begin)


def without_data(user):
    user.command = lambda: sassy_ray.run(user.grid, out="run")


def with_an_absent_worker(user):
    user.patch.setattr(resources, "JOIN_SECONDS", 0.5)
    user.patch.setattr(resources, "autoscaler_config", lambda: {"provider": {"worker_ips": ["off"]}})


def apart(*options):
    """In a process of its own, which has joined no Ray."""

    def sweep():
        command = [sys.executable, small_study.__file__, *SWEEP.split(), "--complications=noise", *options]
        ran = subprocess.run(command, capture_output=True, text=True)
        if ran.returncode:
            raise sassy_ray.InputError(ran.stderr)

    return call(sweep)


def dead_address(user):
    closed = user.held.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))
    user.patch.setenv("RAY_ADDRESS", f"127.0.0.1:{closed.getsockname()[1]}")


def own_report(user):
    assert Path("run/tables/table3.csv").read_text() == Path("backup/tables/table3.csv").read_text()


def trained(user):
    assert load_model("run", "colours").predict(IMAGE)


# fmt: off
CASES = [
    Case("over it. Choose another --out", ["$ mkdir run; touch run/report.html", "sweep"], "--out new"),
    Case("Wait for it, stop it, or choose another --out",
         ["sweep", lambda user: user.held.enter_context(Lease(Storage("run")))], release, "--out new"),
    Case("Use the run's settings, or choose another --out", [finished, "--epochs 3"], "--epochs 2",
         "--out new"),
    Case("Undo the change or choose another --out...pass --accept-changed-code", [finished, grid(CHANGED)],
         grid(colours), "--out new", "--accept-changed-code"),
    Case("Use that name",
         ["sweep --complications noise+mislabel", succeeds, "--complications mislabel+noise"],
         "--complications noise+mislabel"),
    Case("stop now and use another --out",
         [finished, lambda user: user.patch.setattr(launches, "version", lambda name: "99"), "--seeds 1"],
         "--out new"),
    Case("cache. Give its path with --data", [finished, OWN_CACHE, without_data],
         call(lambda: sassy_ray.run(sassy_ray.Grid([colours], ["confounder"]), out="run", data="data"))),

    Case("Lower --cpus-per-trial or --gpus-per-trial", "sweep --cpus-per-trial 9999", "--cpus-per-trial 1"),
    Case("Lower --cpus-per-trial or --gpus-per-trial", "sweep --gpus-per-trial 1", "--gpus-per-trial 0",
         marks=[pytest.mark.skipif(torch.cuda.is_available(), reason="the request can be met")]),
    Case("Use float32, with another --out", "sweep --out new --precision tf32 --gpus-per-trial 0",
         "--precision float32 --out other"),
    Case("To start now without, pass --gpus-per-trial 0", ["sweep", with_an_absent_worker],
         "--gpus-per-trial 0 --out new",
         marks=[pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU to start on")]),
    Case("pass --address local", [dead_address, apart()], apart("--address=local"), marks=[pytest.mark.slow]),
    Case("A lower --lr, with another --out, may help", "sweep --lr 1e15", "--lr 1e-3 --out new"),
    Case("Use a smaller --batch-size, with another --out", ["sweep", failing(torch.OutOfMemoryError())],
         [release, "--batch-size 2 --out new"]),
    Case("Use long_tail in its place",
         [lambda user: write_dataset("uneven", (9, 1, 1), classes=2, scenes=False),
          "$ rm uneven/train/images/*classid_0_00000[2-8].png", "plan --data uneven --complications skew"],
         "--complications long_tail"),
    Case("Free some space", ["sweep", failing(OSError(errno.ENOSPC, "No space"))], release),
    Case("Run the command again to prepare it", [OWN_CACHE, "sweep", cached_file_lost], AGAIN),
    Case("Run the sweep's command again to continue", [interrupted, "status run"], then("sweep")),
    Case("Run the sweep's command again to finish it", [interrupted, PREDICT], then("sweep")),

    Case("Pass the folder that --out named", [finished, "status ."], "status run"),
    Case("Restore it, or move the folder away", [finished, "$ rm run/manifest.json run/results.parquet"],
         "$ cp backup/manifest.json run", "$ mv run away"),
    Case("Restore the trials folder, or pass --repair", [finished, "$ rm -r run/trials"],
         ["$ cp -r backup/trials run", trained], ["--repair", succeeds, trained]),
    Case("with --repair to train it again", [finished, f"$ rm {TRIAL}/weights*", PREDICT],
         then("sweep --repair")),
    Case("A sweep that includes it, with --repair", [finished, f"$ rm {TRIAL}/weights*", "--seeds 1"],
         then("sweep --repair")),
    Case("Restore those two files, or move the folder away", LOST_ROWS,
         "$ cp backup/epochs.parquet backup/predictions.parquet run", ["$ mv run away", then("sweep")]),
    Case("Run the sweep again to write it", [finished, outcome, "$ rm run/epochs.parquet"], then("sweep")),
    Case("Name another folder with `sassy report --out`",
         [finished, "$ touch file", "report run --out file/a"],
         "--out new"),
    Case("`sassy report ...` restores it", [finished, "report run --select last --out run"],
         ["report run", succeeds, own_report]),

    Case("Leave the fold out", [finished, f"{PREDICT} --fold 1"], PREDICT),
    Case("Choose one from 1 to 2",
         [lambda user: write_dataset("more"), "sweep --data more --folds 2", succeeds, f"{PREDICT} --fold 3"],
         "--fold 2"),
    Case("Pass its name to use the run's", [finished, call(lambda: load_model("run", CHANGED))],
         call(lambda: load_model("run", "colours"))),
    Case("or run the study's command again", [finished, "$ rm -r run/code", PREDICT], ITSELF, then("sweep")),
    Case("Pass the Architecture itself",
         [finished, patched("runs.stored_code.RenamingUnpickler", None), PREDICT], ITSELF),
    Case("pass --trust-code (trust_code=True in Python)", [finished, OWN_CACHE, PREDICT], "--trust-code",
         call(lambda: load_model("run", "colours", trust_code=True))),
    Case("Put it back as it was",
         [LAYERS, importable, grid(Architecture("colours", reasoner=late)), "sweep", succeeds,
          "$ echo A=1 >> remedy_layers.py", PREDICT], LAYERS),
]
# fmt: on

test_the_remedy_works = following(CASES, "local_ray")
