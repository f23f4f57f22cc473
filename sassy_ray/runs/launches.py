"""What a run records about each sweep that trains in it: when, with which software and on which machine."""

import platform
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from sassy_ray.common.terminal import warn

PACKAGES = ("sassy-ray", "ray", "torch", "torchvision", "numpy", "scipy", "pillow", "pyarrow", "timm")


@dataclass(frozen=True)
class Launch:
    """One sweep that trained in a run, or that accepted a change of code there."""

    started: str  # in ISO 8601, UTC
    versions: dict[str, str]  # of Python and of each package
    git_commit: str | None  # of sassy-ray, if it ran from a checkout
    hardware: dict[str, str | int | float]  # the driver's system and processor, and the cluster's size
    changed_code: list[str] = field(default_factory=list)  # what --accept-changed-code let through


def launch(cluster: dict[str, int], changed_code: list[str]) -> Launch:
    """Describe the sweep that this process is starting."""
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        versions[package] = version(package)
    return Launch(
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        versions=versions,
        git_commit=_git_commit(),
        hardware={"system": platform.platform(), "processor": _processor(), **cluster},
        changed_code=changed_code,
    )


def warn_of_changes(last: Launch, this: Launch) -> None:
    """Warn if the software differs between two launches.

    Built-in code has no fingerprint, so a change to it can only be pointed out.
    """
    before = _software(last)
    changes = [
        f"{name} {before[name]} -> {current}"
        for name, current in _software(this).items()
        if name in before and before[name] != current
    ]
    if changes:
        warn(
            f"this run last trained with other software ({'; '.join(changes)}). If that changes how trials "
            "train, stop now and use another --out."
        )


def _software(launch: Launch) -> dict[str, str | None]:
    return {**launch.versions, "commit": launch.git_commit}


def _git_commit() -> str | None:
    """Return sassy-ray's commit, or None unless it runs from a checkout."""
    checkout = Path(__file__).parents[2]
    if not (checkout / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.check_output(command, cwd=checkout, text=True, stderr=subprocess.PIPE).strip()
    except (OSError, subprocess.SubprocessError):
        return None


def _processor() -> str:
    """Return the processor's model name, or the nearest thing that the system tells."""
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
