"""What a run records about each sweep that trains in it, and the example images for its report."""

import io
import platform
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

import sassy_ray
from sassy_ray.objects import IMAGE_SIZE
from sassy_ray.runs.records import parquet_bytes
from sassy_ray.runs.results import EXAMPLES, read_table
from sassy_ray.runs.trial import Trial
from sassy_ray.terminal import warn
from sassy_ray.training.plan import Plan
from sassy_ray.usercode.faults import users_code

PACKAGES = ("sassy-ray", "ray", "torch", "torchvision", "numpy", "scipy", "pillow", "pyarrow")
EXAMPLES_PER_COMPLICATION = 6


def launch(cluster: dict[str, str | int]) -> dict[str, Any]:
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in PACKAGES},
        "git_commit": _git_commit(),
        "hardware": {"system": platform.platform(), "processor": _processor()} | cluster,
    }


def warn_of_changes(launches: list[dict[str, Any]]) -> None:
    """Built-in code has no fingerprint, so a change to it can only be pointed out."""
    before, now = (
        each["versions"] | {"commit": each["git_commit"]} for each in (launches[-2:][0], launches[-1])
    )
    if changes := [
        f"{name} {before.get(name)} -> {new}" for name, new in now.items() if before.get(name) != new
    ]:
        warn(
            f"this run last trained with other software ({'; '.join(changes)}). If that changes how trials "
            "train, stop now and use another --out."
        )


def _git_commit() -> str | None:
    """Of sassy-ray, if it runs from a checkout."""
    checkout = Path(sassy_ray.__file__).parent.parent
    if (checkout / ".git").exists():
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(
                command, cwd=checkout, capture_output=True, text=True, check=True
            ).stdout.strip()
    return None


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def examples(plan: Plan, seed: int) -> bytes:
    """`examples.parquet`, with a few images for each complication."""
    stored = read_table(plan.storage, "examples")
    rows = stored.to_pylist() if stored else []
    rows = [row for row in rows if row["complication"] not in plan.conditions]
    for name in plan.conditions:
        with users_code(f"the complication {name}"):
            rows += _examples_of(plan, Trial("", name, seed))
    return parquet_bytes(pa.Table.from_pylist(rows, EXAMPLES))


def _examples_of(plan: Plan, trial: Trial) -> list[dict[str, Any]]:
    chosen, names = plan.chosen(trial), plan.dataset.split("train").names
    affected = chosen.edited() | (chosen.labels != chosen.true_labels)
    # Affected images first, and the classes in turn.
    turn = np.zeros(len(chosen), int)
    for group in np.unique(groups := chosen.true_labels * 2 + affected):
        turn[groups == group] = np.arange(np.sum(groups == group))
    rows = []
    for place in np.lexsort((chosen.true_labels, turn, ~affected))[:EXAMPLES_PER_COMPLICATION]:
        image, png = chosen.image(plan.dataset.images("train", IMAGE_SIZE), chosen.rows[place]), io.BytesIO()
        Image.fromarray((image * 255).round().astype(np.uint8)).save(png, "PNG")
        rows.append(
            {
                "complication": trial.complication,
                "image": names[chosen.rows[place]],
                "label": chosen.labels[place],
                "true_label": chosen.true_labels[place],
                "png": png.getvalue(),
                "class_counts": np.bincount(chosen.true_labels, minlength=chosen.classes),
            }
        )
    return rows
