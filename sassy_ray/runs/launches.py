"""What a run records about each sweep that trains in it."""

import platform
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sassy_ray.clevr.scenes.rules import CLEVR_HANS3
from sassy_ray.common.terminal import warn
from sassy_ray.data.dataset import Dataset

PACKAGES = ("sassy-ray", "ray", "torch", "torchvision", "numpy", "scipy", "pillow", "pyarrow", "timm")


def launch(cluster: dict[str, int], data: Dataset, changed_code: list[str]) -> dict[str, Any]:
    return ({"changed_code": changed_code} if changed_code else {}) | {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in PACKAGES},
        "git_commit": _git_commit(),
        "hardware": {"system": platform.platform(), "processor": _processor()} | cluster,
        "hans3_scenes": data.follows(CLEVR_HANS3),  # here, since format 1 has no other room for it
    }


def warn_of_changes(last: dict[str, Any], this: dict[str, Any]) -> None:
    """Built-in code has no fingerprint, so a change to it can only be pointed out."""
    before, now = (each["versions"] | {"commit": each["git_commit"]} for each in (last, this))
    if changes := [
        f"{name} {before.get(name)} -> {v}" for name, v in now.items() if before.get(name, v) != v
    ]:
        warn(
            f"this run last trained with other software ({'; '.join(changes)}). If that changes how trials "
            "train, stop now and use another --out."
        )


def _git_commit() -> str | None:
    """Of sassy-ray, if it runs from a checkout."""
    checkout = Path(__file__).parents[2]
    if (checkout / ".git").exists():
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.check_output(command, cwd=checkout, text=True, stderr=subprocess.PIPE).strip()
    return None


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
