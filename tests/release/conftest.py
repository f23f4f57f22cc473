"""The runs that earlier releases stored, and the last release's source.

Never regenerate or edit those runs: every later release must open, report, predict and continue them.
"""

import runpy
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from sassy_ray import Grid

RELEASE = "d2af775"
CHECKOUT = Path(__file__).parents[2]
FIXTURES = CHECKOUT / "tests/fixtures"
TOY = "format1/toy.zip"


@dataclass(frozen=True)
class Origin:
    """Where a stored run is among the fixtures, and what made it."""

    run: str
    data: str
    study: str | Grid  # a script among the fixtures, if it has one
    options: dict = field(default_factory=dict)  # besides the script's own


ORIGINS = {
    # Format 1. `format1` and `interrupted` each have one trial finished, and a checkpoint of the other.
    "format1": Origin(
        "format1/run",
        TOY,
        Grid(["oracle_concept_learner"], ["noise"], [0, 1]),
        {"preset": "smoke", "epochs": 200},
    ),
    "interrupted": Origin(
        "interrupted/run",
        TOY,
        Grid(["concept_learner"], ["noise"], [0, 1]),
        {"preset": "smoke", "epochs": 40},
    ),
    "own_code": Origin("own_code/run", TOY, "own_code/own_study.py", {"preset": "smoke", "epochs": 3}),
    # Format 2, which has a README.
    "search": Origin("format2/search/run", "format2/search/photos.zip", "format2/search/study.py"),
    "killed_search": Origin("format2/search/killed", "format2/search/photos.zip", "format2/search/study.py"),
    "own_method": Origin(
        "format2/own_method/run", "format2/own_method/pets.zip", "format2/own_method/study.py"
    ),
    "rules": Origin("format2/rules/run", "format2/rules/scenes.zip", "format2/rules/study.py"),
}


class StoredRun:
    """A copy of a stored run, which a test may change."""

    def __init__(self, name, folder):
        self.name = name
        self._origin = ORIGINS[name]
        self.original = FIXTURES / self._origin.run
        self.data = FIXTURES / self._origin.data
        # A sweep would first wait for the heartbeat of the one that was killed.
        self.folder = shutil.copytree(self.original, folder / name, ignore=shutil.ignore_patterns("leases"))

    def needs_its_python(self):
        """Skip the test if the run has stored code, or fingerprints, of another Python's bytecode."""
        if (self.original / "code").exists() and sys.version_info[:2] != (3, 11):
            pytest.skip("the stored code is Python 3.11's")

    def command(self):
        """Return the grid and the options that made the run, to continue the copy with."""
        self.needs_its_python()
        options = self._origin.options | {"data": self.data, "out": self.folder}
        if isinstance(self._origin.study, Grid):
            return self._origin.study, options

        # Only stored code is promised the old names of modules. A script must follow a move.
        source = (FIXTURES / self._origin.study).read_text()
        script = self.folder.with_name(f"{self.name}_study.py")
        script.write_text(source.replace(", objects\n", "\nfrom sassy_ray.clevr.scenes import objects\n"))
        study = runpy.run_path(str(script))
        return study["grid"], study.get("OPTIONS", {}) | options

    def contents(self):
        """Return the content of each of the copy's files."""
        files = [file for file in self.folder.rglob("*") if file.is_file()]
        return {str(file.relative_to(self.folder)): file.read_bytes() for file in files}


@pytest.fixture
def copy_of(tmp_path):
    """Copies the stored run of a given name."""
    return lambda name: StoredRun(name, tmp_path)


@pytest.fixture(params=ORIGINS)
def stored(request, copy_of):
    """A copy of each stored run in turn."""
    return copy_of(request.param)


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The folder that holds the last release's package."""
    folder = tmp_path_factory.mktemp("release")
    archive = ["git", "-C", CHECKOUT, "archive", "-o", folder / "release.tar", RELEASE, "sassy_ray"]
    if not shutil.which("git") or subprocess.run(archive).returncode:
        pytest.skip(f"this copy has no history, so no commit {RELEASE}")
    shutil.unpack_archive(folder / "release.tar", folder / "source")
    return folder / "source"
