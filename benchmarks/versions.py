"""Runs whole sweeps, from this tree or from an earlier commit, as a user would run them."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).resolve().parents[1]


class TimedSweep(NamedTuple):
    """A finished sweep."""

    seconds: float  # from starting the command until it has exited
    run: Path


def seconds_to_run(command: list[str], folder: Path, **variables: str) -> float:
    """Run a command in a folder, and return its wall-clock seconds. Its output is shown only if it fails."""
    environment = os.environ | variables
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or every process would compile its imports again
    started = time.perf_counter()
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if ended.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{ended.stdout}{ended.stderr}")
    return seconds


@dataclass(frozen=True)
class Version:
    """One version of the package, with a folder for its own cache and runs."""

    name: str
    source: Path
    scratch: Path

    @classmethod
    def of_commit(cls, commit: str, scratch: Path) -> "Version":
        """Unpack a commit of this repository into the scratch folder."""
        archive = scratch / "source.tar"
        subprocess.run(["git", "-C", CHECKOUT, "archive", "-o", archive, commit, "sassy_ray"], check=True)
        shutil.unpack_archive(archive, scratch / "source", filter="data")
        return cls(commit, scratch / "source", scratch)

    @property
    def cache(self) -> Path:
        return self.scratch / "cache"

    def empty_cache(self) -> None:
        """Remove what its sweeps have cached. Weights from Hugging Face stay, so no download is timed."""
        shutil.rmtree(self.cache, ignore_errors=True)

    def sweep(self, *options: str) -> TimedSweep:
        """Time a sweep into a new run, on this machine's cores."""
        run = Path(tempfile.mkdtemp(dir=self.scratch)) / "run"
        command = [sys.executable, "-m", "sassy_ray", "sweep", *options]
        command += ["--gpus-per-trial", "0", "--out", str(run)]
        seconds = seconds_to_run(
            command, self.scratch, PYTHONPATH=str(self.source), SASSY_CACHE_DIR=str(self.cache)
        )
        return TimedSweep(seconds, run)
