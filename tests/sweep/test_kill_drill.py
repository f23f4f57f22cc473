"""SIGKILL at random moments. `SASSY_DRILL_KILLS=20` lengthens the drill, and `SASSY_DRILL_SEED` varies it."""

import os
import random
import shutil
import time
from pathlib import Path

import pytest
from planning import plan_of, undisturbed
from small_study import assert_curves_match_parquet, assert_same_numbers, start, wait_until

from sassy_ray import Grid
from sassy_ray.methods.base import METHODS

SCRIPT = Path(__file__).parents[2] / "sweeps" / "full_grid.py"
GRID = Grid(["concept_learner", "reasoning_resnet18"], ["noise", "skew"])
OPTIONS = ["--preset=smoke", "--models", *GRID.models, "--complications", *GRID.complications]
OPTIONS += ["--epochs=12", "--checkpoint-seconds=0", "--gpus-per-trial=0"]
# Where a kill lands: on a write in that folder, or with None at any time. Early ones hit the preparation.
EARLY = ["cache/scenes", "cache/datasets-2", None, "cache/bank"]
LATER = ["run/trials", None, "run/trials", "run"]


def sweep(folder, options=OPTIONS):
    return start(*options, "--out", folder / "run", script=SCRIPT, SASSY_CACHE_DIR=str(folder / "cache"))


def writes_in(folder):
    """Return the files and folders that are being written, or were when the last kill came."""
    return {
        (root, name)
        for root, folders, files in os.walk(folder)
        for name in folders + files
        if ".partial" in name
    }


def kill_at_random(process, folder, rng):
    """Kill a sweep in a write to a folder, or at any time. Return False if it ended first."""
    deadline = time.monotonic() + (rng.uniform(0.5, 20) if folder is None else 30)
    stale = writes_in(folder) if folder else set()
    is_early = folder is None or "cache" in folder.parts[-2]
    wanted = 1 if is_early else rng.randint(1, 6)  # writes to see before the kill
    seen = set()
    while process.poll() is None and time.monotonic() < deadline and len(seen) < wanted:
        if folder:
            seen |= writes_in(folder) - stale
        time.sleep(0.002)
    process.kill()
    output = process.communicate()[0]
    assert process.returncode in (0, -9) and "Traceback" not in output, output
    print(
        f"status {process.returncode}, in a write: {len(seen) >= wanted}, after: {output.splitlines()[-1:]}"
    )
    return process.returncode != 0


@pytest.mark.slow
@pytest.mark.early
def test_kills_at_random_moments_change_nothing(killed, tmp_path):
    rng = random.Random(int(os.environ.get("SASSY_DRILL_SEED", 0)))
    kills = int(os.environ.get("SASSY_DRILL_KILLS", 5))
    calm = undisturbed(GRID, preset="smoke", epochs=12, out=tmp_path / "calm")
    while kills:
        folder = tmp_path / f"{kills} kills to go"
        records = {}
        for place in EARLY + LATER * 2:
            if not kills:
                break
            killed.append(sweep(folder))
            if not kill_at_random(killed[-1], place and folder / place, rng):
                break
            kills -= 1
            for record in folder.glob("run/trials/*/*/*/record.parquet"):
                records.setdefault(record, record.stat().st_mtime_ns)
        last = sweep(folder)
        assert last.wait() == 0, last.stdout.read()
        assert all(record.stat().st_mtime_ns == written for record, written in records.items())
        assert_same_numbers(folder / "run", calm)
        assert_curves_match_parquet(folder / "run")
        assert not writes_in(folder / "run") and not list(folder.rglob("checkpoint-*"))


@pytest.mark.slow
def test_nor_do_they_under_any_method_with_fixes(killed, tmp_path):
    grid = Grid(["oracle_concept_learner"], ["shortcut@0.5"], methods=list(METHODS))
    rng = random.Random(0)
    train = plan_of(grid, preset="smoke", out=tmp_path / "unfixed").spec.chosen("train")
    dropped, relabelled = train.names[train.labels == 0][:2]
    fixes = tmp_path / "fixes.csv"
    fixes.write_text(f"image,label,decision\n{dropped},,drop\n{relabelled},,1\n")
    options = ["--preset=smoke", "--epochs=7", "--checkpoint-seconds=0", "--gpus-per-trial=0"]
    options += ["--fixes", fixes]
    options += ["--models", *grid.models, "--complications", *grid.complications, "--methods", *METHODS]
    # Some way into the next trial: XRM's, and then DFR's, which waits for the others.
    for done in list(METHODS).index("xrm"), len(METHODS) - 1:
        killed.append(sweep(tmp_path, options))
        wait_until(lambda: len(list(tmp_path.glob("run/trials/*/*/*/record.parquet"))) >= done, killed[-1])  # noqa: B023
        kill_at_random(killed[-1], tmp_path / "run/trials", rng)
    last = sweep(tmp_path, options)
    assert last.wait() == 0, last.stdout.read()
    calm = undisturbed(grid, preset="smoke", epochs=7, fixes=fixes, out=tmp_path / "calm")
    assert_same_numbers(tmp_path / "run", calm)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_nor_do_they_during_a_search(killed, tmp_path):
    options = ["--preset=smoke", "--epochs=12", "--checkpoint-seconds=0", "--gpus-per-trial=0", "--search=9"]
    options += ["--models=oracle_concept_learner", "--complications=small"]
    rng = random.Random(0)
    scores = {}
    for done in 2, 10:  # in the first round, and in a later one
        killed.append(sweep(tmp_path, options))
        wait_until(lambda: len(list(tmp_path.glob("run/search/*/*/score.json"))) >= done, killed[-1])  # noqa: B023
        kill_at_random(killed[-1], tmp_path / "run/search", rng)
        for score in tmp_path.glob("run/search/*/*/score.json"):
            assert scores.setdefault(score, score.stat().st_mtime_ns) == score.stat().st_mtime_ns
    shutil.copytree(tmp_path / "cache", tmp_path / "calm/cache")
    for folder in tmp_path, tmp_path / "calm":
        last = sweep(folder, options)
        assert last.wait() == 0, last.stdout.read()
    assert_same_numbers(tmp_path / "run", tmp_path / "calm/run")
    assert (tmp_path / "run/search.parquet").read_bytes() == (
        tmp_path / "calm/run/search.parquet"
    ).read_bytes()
