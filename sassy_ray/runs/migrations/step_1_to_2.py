"""From format 1 to format 2, which added methods, searches, groups, and checksums of a trial's files.

A run of format 2 may still hold files of format 1, since the release that wrote it read both.
"""

import hashlib
import io
import pickletools
import warnings
import zlib
from collections import deque

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import safetensors

from sassy_ray.runs.migrations.step import Json, Step, parse_padded_json, with_null_column
from sassy_ray.runs.storage import Storage

CONFOUNDER_STATES = (", holds", ", broken", "")  # end a group's name, after its class
NO_LATE_IMPORTS = b"{}"


class Format1To2(Step):
    """Adds the columns and checksums that format 1 lacks."""

    def parse_manifest(self, content: bytes) -> Json:
        return parse_padded_json(content)

    def manifest(self, run: Json) -> Json:
        # Format 1 had room for the classes' names only in a launch.
        for launch in run.get("launches", []):
            if "class_names" in launch:
                run["data"]["class_names"] = launch.pop("class_names")
        return run

    def table(self, name: str, rows: pa.Table, run: Json) -> pa.Table:
        if name == "predictions":
            return _with_groups(rows, run["data"])
        if name == "epochs":
            return _with_worst_group_columns(rows)
        if name != "results":
            return rows
        # Every trial of format 1 trained plainly, with Adam.
        rows = with_null_column(rows, "patience", pa.int64())
        rows = _filled(rows, "optimizer", pa.repeat("adam", len(rows)))
        rows = _filled(rows, "weight_decay", pa.repeat(0.0, len(rows)))
        rows = _filled(rows, "augment", pa.repeat("none", len(rows)))
        rows = _with_worst_group_columns(rows)
        rows = _filled(rows, "architecture", rows["model"])
        return _filled(rows, "method", pa.repeat("erm", len(rows)))

    def record_metadata(self, metadata: Json, storage: Storage, trial_path: str) -> Json:
        if "checksums" in metadata:
            return metadata
        checksums = {}
        # Weights that get no checksum count as damaged. Here only their form can be checked.
        weights = storage.read(f"trials/{trial_path}/weights.safetensors") or b""
        if _is_safetensors(weights):
            checksums["weights.safetensors"] = hashlib.sha256(weights).hexdigest()
        if curves := storage.files(f"tensorboard/{trial_path}"):
            checksums["curves"] = hashlib.sha256(storage.read(curves[-1]) or b"").hexdigest()
        return metadata | {"checksums": checksums}

    def stored_code(self, content: bytes) -> bytes:
        if not _is_bare_pickle(content):
            return content
        content += NO_LATE_IMPORTS
        return content + _checksum(content)


def code_as_first_stored(content: bytes) -> bytes:
    """Undo the upgrade of a file under `code/`, since the cache remembers trusted code by its hash."""
    bare = content[: -len(NO_LATE_IMPORTS + _checksum(b""))]
    return bare if Format1To2().stored_code(bare) == content else content


def _checksum(content: bytes) -> bytes:
    return b"sassy-crc32:%08x" % zlib.crc32(content)


def _is_bare_pickle(content: bytes) -> bool:
    """Tell, without running it, whether a file is one whole pickle with nothing after it."""
    stream = io.BytesIO(content)
    try:
        with warnings.catch_warnings(action="ignore"):
            deque(pickletools.genops(stream), maxlen=0)
    except ValueError:
        return False
    return not stream.read()


def _is_safetensors(content: bytes) -> bool:
    try:
        safetensors.deserialize(content)
    except safetensors.SafetensorError:
        return False
    return True


def _with_worst_group_columns(rows: pa.Table) -> pa.Table:
    rows = with_null_column(rows, "val_worst_group_acc", pa.float64())
    return with_null_column(rows, "test_worst_group_acc", pa.float64())


def _filled(rows: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Put these values where a column is null or missing."""
    if name not in rows.column_names:
        return rows.append_column(name, values)
    stored = rows[name]
    if stored.null_count == 0:
        return rows
    filled = pc.coalesce(stored.cast(values.type), values)
    return rows.set_column(rows.column_names.index(name), name, filled)


def _with_groups(predictions: pa.Table, data: Json) -> pa.Table:
    """Name each image's group where none is stored. It is its class, crossed with its confounder's state."""
    if "group" in predictions.column_names and predictions["group"].null_count == 0:
        return predictions
    names = [title + state for title in _class_titles(data) for state in CONFOUNDER_STATES]
    states = pc.invert(predictions["confounder_holds"]).cast(pa.int32()).fill_null(2)
    indices = len(CONFOUNDER_STATES) * np.asarray(predictions["label"]) + np.asarray(states)
    predictions = _filled(predictions, "group", pa.array(names).take(indices))
    column = predictions.column_names.index("group")
    return predictions.set_column(column, "group", pc.dictionary_encode(predictions["group"]))


def _class_titles(data: Json) -> list[str]:
    names = data.get("class_names") or map(str, range(data["classes"]))
    return [f"Class {name}" if name.lstrip("-").isdecimal() else name for name in names]
