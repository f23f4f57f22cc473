"""Sweeps in processes of their own, stopped as users and machines stop them."""

import errno
import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
import small_study
from planning import undisturbed
from small_study import assert_curves_match_parquet, assert_same_numbers, start, wait_until

from sassy_ray import main
from sassy_ray.runs.opening import find_run, open_run
from sassy_ray.runs.status import trial_statuses


def arguments(data, out):
    places = f"--data={data}", f"--out={out}"
    return ["--preset=smoke", *places, "--epochs=60", "--checkpoint-seconds=0", "--gpus-per-trial=0"]


@pytest.fixture(scope="module")
def calm(toy, tmp_path_factory):
    out = tmp_path_factory.mktemp("calm")
    return undisturbed(small_study.grid, preset="smoke", data=toy, epochs=60, out=out)


def running_epoch(run):
    found = find_run(run)
    if found is None:
        return 0
    statuses = trial_statuses(*found).values()
    return max((status.epoch for status in statuses if status.state == "running"), default=0)


@pytest.mark.slow
def test_the_same_command_continues_after_each_signal(toy, calm, local_ray, killed, tmp_path, capsys):
    run, reached = tmp_path / "run", 0
    for stop, status in [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]:
        sweep = start(*arguments(toy, run), STEP_PAUSE="0.7")
        killed.append(sweep)
        try:
            wait_until(lambda: running_epoch(run) > reached, sweep)  # noqa: B023
            assert main(small_study.grid, arguments(toy, run)) == 2
            assert (
                f"in use by a sweep on {os.uname().nodename} (process {sweep.pid})" in capsys.readouterr().err
            )
        finally:
            kill = os.killpg if stop == signal.SIGINT else os.kill  # Ctrl-C reaches the whole group
            kill(sweep.pid, stop)
        output = sweep.communicate(timeout=600)[0]
        assert sweep.returncode == status and "Traceback" not in output, output
        assert stop == signal.SIGKILL or "same command again" in output, output
        statuses = trial_statuses(*open_run(run)).values()
        assert {status.state for status in statuses} == {"waiting"}
        assert max(status.epoch for status in statuses) > reached
        reached = max(status.epoch for status in statuses)
        run = run.rename(tmp_path / f"moved after {stop.name}")
    moved_data = shutil.copytree(toy, tmp_path / "elsewhere" / "toy")
    assert main(small_study.grid, arguments(moved_data, run)) == 0
    assert_same_numbers(run, calm)
    assert_curves_match_parquet(run)


@pytest.mark.slow
@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
def test_a_disk_that_fills_as_the_results_are_written_is_called_full(
    toy, calm, tmp_path, monkeypatch, capsys, number
):
    def fill(*_, **__):
        raise OSError(number, os.strerror(number))

    run = shutil.copytree(calm, tmp_path / "run")
    monkeypatch.setattr("sassy_ray.runs.parquet.ParquetSink.store", fill)
    assert main(small_study.grid, arguments(toy, run)) == 1
    assert "the disk is full" in capsys.readouterr().err


@pytest.mark.slow
def test_the_same_command_continues_after_a_full_disk(toy, calm, local_ray, tmp_path):
    private = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c"]
    (tmp_path / "disk").mkdir()
    mount = "mount -t tmpfs -o size=440k tmpfs disk"  # room to begin, but not for the trials
    if (
        not shutil.which("unshare")
        or subprocess.run([*private, mount], cwd=tmp_path, capture_output=True).returncode
    ):
        pytest.skip("a small file system cannot be mounted here")
    sweep = shlex.join([sys.executable, small_study.__file__, *arguments(toy, "disk/run")])
    script = f"{mount}; {sweep}; echo status $?; cp -r disk/run run"  # to a disk with room
    ran = subprocess.run([*private, script], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0 and "status 1" in ran.stdout, ran.stderr
    # It fills up in a trial, or else as the results are written.
    assert "the disk is full" in ran.stderr
    assert "Traceback" not in ran.stderr
    assert main(small_study.grid, arguments(toy, tmp_path / "run")) == 0
    assert_same_numbers(tmp_path / "run", calm)
    assert_curves_match_parquet(tmp_path / "run")
