"""Provokes a message as a user would, does what it says, and runs the command again.

`Case(phrase, steps, *remedies)` is one test for each remedy. The phrase quotes the remedy, with `...` for a
gap. The first steps lead to the message. A remedy, like them, is a step or a list of steps:

    "$ rm x"      a shell command, in a folder where `data` and `sound` are copies of a toy dataset
    "--seeds 1"   options to add to the command
    "status run"  another `sassy` command. "sweep" trains `user.grid`; "plan", the first, stops it before Ray.
    a function    is called with the user
"""

import json
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import pytest
from planning import without_tune
from small_study import colours
from toy_data import write_dataset

import sassy_ray
from sassy_ray.analysis import canvas, figures
from sassy_ray.cli import main as sassy

SWEEP = "--preset smoke --data data --out run"
IMAGE = "data/train/images/CLEVR_Hans_classid_0_000000.png"
SCENES = "data/train/CLEVR_HANS_scenes_train.json"


class RemedyFailed(AssertionError): ...


class Planned(BaseException): ...


class Case:
    def __init__(self, phrase, steps, *remedies, marks=()):
        self.phrase, self.steps, self.remedies, self.marks = phrase, steps, remedies, marks


def quotes(phrase, text):
    return bool(re.search(".*".join(map(re.escape, phrase.split("..."))), text, re.DOTALL))


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


class User:
    def __init__(self, request, patch, held):
        self.fixture, self.patch, self.held = request.getfixturevalue, patch, held
        self.grid, self.command = sassy_ray.Grid([colours], ["confounder"], [0]), "plan"

    def do(self, step):
        if isinstance(step, list):
            for each in step:
                self.do(each)
        elif callable(step):
            step(self)
        elif step.startswith("$ "):
            subprocess.run(["sh", "-ec", step[2:]], check=True)
        else:
            self.command = f"{self.command} {step}" if step.startswith("--") else step

    def run(self):
        """The exit status, and all that was printed."""
        with redirect_stdout(said := StringIO()), redirect_stderr(said):
            try:
                status = self._status()
            except Planned:
                status = 0
            except sassy_ray.InputError as error:
                assert callable(self.command), "a command let an InputError through"
                return 2, str(error)
        return status, said.getvalue()

    def _status(self):
        if callable(self.command):
            return result if isinstance(result := self.command(), int) else 0
        name, *words = shlex.split(self.command)
        if name not in ("plan", "sweep"):
            return sassy([name, *words])
        with pytest.MonkeyPatch.context() as patch:
            if name == "plan":
                patch.setattr("sassy_ray.cluster.connection.connected", raising(Planned))
            else:
                without_tune(patch)
            return sassy_ray.main(self.grid, [*SWEEP.split(), *words])


def following(cases, *fixtures):
    """The test of a table of cases."""

    def each(case):
        for number, remedy in enumerate(case.remedies, 1):
            yield pytest.param(case, remedy, id=f"{case.phrase} {number}", marks=case.marks)

    @pytest.mark.slow
    @pytest.mark.usefixtures(*fixtures, "session_cache")
    @pytest.mark.parametrize(("case", "remedy"), [test for case in cases for test in each(case)])
    def test(case, remedy, request, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("huggingface_hub.hf_hub_download", raising(OSError("there is no network.")))
        monkeypatch.setattr(canvas, "saved", lambda figure, kind: kind.encode())
        monkeypatch.setattr("sassy_ray.analysis.report.page", lambda *_: "<html></html>")
        for name in ("ranking", "figure5"):
            blank = lambda study: canvas.Figure()  # noqa: E731
            blank.__name__ = name
            monkeypatch.setattr(figures, name, blank)
        shutil.copytree(write_dataset("sound", per_class=(2, 1, 1)), "data")
        with ExitStack() as held:
            user = User(request, monkeypatch, held)
            user.do(case.steps)
            user.said = user.run()[1]
            assert quotes(case.phrase, user.said), user.said
            user.do(remedy)
            status, said = user.run()
        if status or quotes(case.phrase, said):
            raise RemedyFailed(f"{user.said}\nwas followed by exit status {status}:\n{said}")

    return test


AGAIN = []


def succeeds(user):
    status, said = user.run()
    assert status == 0, said


def call(function):
    """Makes a call in Python the command."""
    return lambda user: setattr(user, "command", function)


def grid(*models, complications=("confounder",)):
    return lambda user: setattr(user, "grid", sassy_ray.Grid(models, complications, [0]))


def patched(name, value):
    """Such as a lower limit, which spares writing gigabytes."""
    return lambda user: user.patch.setattr(f"sassy_ray.{name}", value)


def variable(name, value):
    return lambda user: user.patch.setenv(name, value)


def written(name, text, encoding="utf-8"):
    return lambda user: Path(name).write_text(text, encoding)


def edited(change, name=SCENES):
    """Changes a scene file's list in place. It is sorted, so the scene of IMAGE is first."""

    def edit(user):
        scenes = json.loads(Path(name).read_text())["scenes"]
        scenes.sort(key=lambda scene: scene.get("image_filename", ""))
        change(scenes)
        Path(name).write_text(json.dumps({"scenes": scenes}))

    return edit


def release(user):
    user.held.close()
