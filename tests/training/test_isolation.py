"""The separate process in which a user's model is measured and explained."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch
from small_study import colours, wait_until

from sassy_ray import Architecture, InputError
from sassy_ray.common.isolation import in_other_process
from sassy_ray.study.architectures import MODELS
from sassy_ray.training.isolated import run_isolated

BUILT_IN = MODELS["concept_learner"]


def test_one_process_serves_every_call_in_the_callers_surroundings(tmp_path, monkeypatch):
    first = in_other_process(os.getpid)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GREETING", "hello")
    found = in_other_process(lambda: (os.getpid(), Path.cwd(), os.environ["GREETING"]))
    assert found == (first, tmp_path, "hello")
    assert first != os.getpid()


@pytest.mark.parametrize(
    ("work", "patience", "words"),
    [(partial(os._exit, 1), 60, "it crashed"), (partial(time.sleep, 60), 0.1, "no answer in 0.1 s")],
)
def test_after_a_crash_or_a_hang_a_fresh_process_takes_over(work, patience, words):
    before = in_other_process(os.getpid)
    with pytest.raises(RuntimeError, match=words):
        in_other_process(work, patience)
    assert not psutil.pid_exists(before)
    assert in_other_process(lambda: "torch" in sys.modules) is False  # as it would be True in a fork


def test_a_model_is_explained_after_a_backward_pass_here_with_no_fork(monkeypatch):
    """With a GPU in the machine, autograd refuses to work in a fork of a process that has used it."""

    def gradient():
        value = torch.ones(1, requires_grad=True)
        (3 * value).backward()
        return value.grad.item()

    monkeypatch.delattr(os, "fork")
    assert gradient() == run_isolated(gradient, colours) == 3


def test_the_process_ends_with_a_caller_that_is_killed_in_the_middle_of_a_call():
    program = """
import os, time
from sassy_ray.common.isolation import in_other_process
in_other_process(lambda: (print(os.getpid(), flush=True), time.sleep(600)), 600)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as caller:
        other = psutil.Process(int(caller.stdout.readline()))
        caller.kill()

    def has_ended():
        try:
            return other.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert wait_until(has_ended, limit=30)


def test_a_module_that_a_model_imports_late_is_read_again_once_it_has_changed(tmp_path, monkeypatch):
    def width(classes):
        import late_width

        return late_width.WIDTH

    monkeypatch.syspath_prepend(tmp_path)
    for value in (1, 100):
        (tmp_path / "late_width.py").write_text(f"WIDTH = {value}")
        assert run_isolated(partial(width, 3), Architecture("late", reasoner=width)) == value


def test_only_a_users_model_leaves_this_process():
    assert run_isolated(os.getpid, BUILT_IN) == os.getpid()
    assert run_isolated(os.getpid, colours) != os.getpid()


@pytest.mark.parametrize("model", [BUILT_IN, colours], ids=lambda model: model.name)
def test_work_has_one_thread_and_leaves_the_callers_threads_and_random_numbers(model):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        state = torch.get_rng_state()
        _, used = run_isolated(lambda: (torch.rand(3).tolist(), torch.get_num_threads()), model)
        assert (used, torch.get_num_threads()) == (1, 2)
        assert torch.equal(torch.get_rng_state(), state)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("model", [BUILT_IN, colours], ids=lambda model: model.name)
def test_bad_input_comes_back_as_it_is_and_any_other_error_by_name(model):
    def refuse():
        raise InputError("too small.")

    with pytest.raises(InputError, match=r"^too small\.$"):
        run_isolated(refuse, model)
    with pytest.raises(RuntimeError, match=r"^ZeroDivisionError: division by zero$"):
        run_isolated(lambda: 1 / 0, model)
