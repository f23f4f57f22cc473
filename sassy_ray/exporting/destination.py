"""The three files of an export: where they go, and that they replace nothing of the user's."""

import json
import os
from os import PathLike
from pathlib import Path
from typing import Any

from sassy_ray.common.errors import InputError
from sassy_ray.runs.ledger import Ledger
from sassy_ray.runs.storage import Storage

ONNX = ".onnx"
PT2 = ".pt2"


class Destination:
    """The paths of a model's file, its description and its card. Making one refuses a place that won't do."""

    def __init__(self, out: str | PathLike[str]) -> None:
        storage = Storage(out)
        if storage.is_remote:
            raise InputError(f"cannot export to {storage}. Name a file on this machine, and copy it there.")
        self.model = Path(storage.location)
        if self.model.suffix not in (ONNX, PT2):
            raise InputError(f"cannot export to {storage}: the name must end in {ONNX} or {PT2}.")
        self.description = self.model.with_suffix(".json")
        self.card = self.model.with_name(f"{self.model.name}.md")  # each format has its own script

        try:
            nearest = next(folder for folder in self.model.parents if folder.exists())
            if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
                raise InputError(f"cannot export to {storage}: {nearest} is no folder that you can write to.")
            self._ledger = Ledger(Storage(self.model.parent), "", "export")
            self._ledger.refuse_foreign([self.model.name, self.description.name, self.card.name])
        except OSError as error:
            raise InputError(f"cannot export to {storage}: {error.strerror}.") from error

    def check_other_format(self, interface: dict[str, Any]) -> None:
        """Refuse if the file in the other format, which shares the description, has another interface."""
        other = self.model.with_suffix(PT2 if self.model.suffix == ONNX else ONNX)
        if not other.exists() or not self.description.exists():
            return
        described = json.loads(self.description.read_bytes())
        if any(described[key] != value for key, value in interface.items()):
            raise InputError(
                f"{other} needs {self.description.name}, and this model has other classes or another image "
                "size. Choose another name for --out."
            )

    def write(self, model: bytes, description: dict[str, Any], card: str) -> None:
        """Write all three. The model goes first, so a full disk most likely leaves the old ones together."""
        self._ledger.write(
            {
                self.model.name: model,
                self.description.name: f"{json.dumps(description, indent=1)}\n".encode(),
                self.card.name: card.encode(),
            }
        )
