"""The three files of an export: where they go, and that they replace nothing of the user's.

The description holds the checksums of the model, of its card and of itself. So an earlier export can be told
from a file that the user made or has edited.
"""

import os
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

from sassy_ray.common.cache import atomic
from sassy_ray.common.errors import InputError
from sassy_ray.runs.checksums import checksum, json_with_checksum, verified_json
from sassy_ray.runs.storage import Storage

ONNX = ".onnx"
PT2 = ".pt2"


class Destination:
    """The paths of a model's file, its description and its card."""

    def __init__(self, out: str | PathLike[str]) -> None:
        storage = Storage(out)
        if storage.is_remote:
            raise InputError(f"cannot export to {storage}. Name a file on this machine, and copy it there.")
        self.model = Path(storage.location)
        if self.model.suffix not in (ONNX, PT2):
            raise InputError(f"cannot export to {storage}: the name must end in {ONNX} or {PT2}.")
        self.description = self.model.with_suffix(".json")
        self.card = self.model.with_name(f"{self.model.name}.md")  # each format has its own script
        self._other_format = self.model.with_suffix(PT2 if self.model.suffix == ONNX else ONNX)

    def check(self, interface: dict[str, Any]) -> None:
        """Refuse a place that cannot be written, or where a model with this interface would do harm."""
        try:
            nearest = next(folder for folder in self.model.parents if folder.exists())
            if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
                raise InputError(f"cannot export to {self.model}: you cannot write in {nearest}.")
            earlier = self._earlier_description()
            entry = earlier.get("files", {}).get(self.model.name, {})
            for path, key in ((self.model, "sha256"), (self.card, "card_sha256")):
                content = _content(path)
                if content is not None and checksum(content) != entry.get(key):
                    raise _not_ours(path)
        except OSError as error:
            raise InputError(f"cannot export to {self.model}: {error.strerror}.") from error

        is_shared = bool(self._entry_of_other_format())
        if is_shared and any(earlier[key] != interface[key] for key in ("image_size", "classes")):
            raise InputError(
                f"{self._other_format} needs {self.description.name}, and this model has other classes or "
                "another image size. Choose another name for --out."
            )

    def write(self, model: bytes, card: str, interface: dict[str, Any], origin: dict[str, Any]) -> None:
        """Write all three files. None replaces an earlier one until all are on the disk."""
        self.check(interface)  # again, since converting a model can take minutes
        entry = origin | {"sha256": checksum(model), "card_sha256": checksum(card.encode())}
        description = interface | {"files": self._entry_of_other_format() | {self.model.name: entry}}
        contents = {
            self.description: json_with_checksum(description),
            self.card: card.encode(),
            self.model: model,
        }
        with ExitStack() as renames:
            for path, content in contents.items():
                renames.enter_context(atomic(path)).write_bytes(content)

    def _earlier_description(self) -> dict[str, Any]:
        """Return the description that an earlier export left, which is empty if there is none."""
        content = _content(self.description)
        if content is None:
            return {}
        try:
            earlier = verified_json(content)
        except ValueError:
            raise _not_ours(self.description) from None
        if "preprocessing" not in earlier:  # a run's own JSON files have checksums too
            raise _not_ours(self.description)
        return earlier

    def _entry_of_other_format(self) -> dict[str, Any]:
        """Return what the description says of the file in the other format, by name, if that is there."""
        entries = self._earlier_description().get("files", {})
        name = self._other_format.name
        return {name: entries[name]} if name in entries and self._other_format.exists() else {}


def _content(path: Path) -> bytes | None:
    """Read a file, if there is one. Refuse a link or a folder, which no export writes."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise _not_ours(path)
    return path.read_bytes() if path.exists() else None


def _not_ours(path: Path) -> InputError:
    return InputError(
        f"{path} is not from an earlier export, or has been changed since. Nothing was written. "
        "Move it away, or choose another --out."
    )
