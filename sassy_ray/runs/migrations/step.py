"""What a step from one format to the next can change, and what the steps share."""

import json
import re
import zlib
from typing import Any

import pyarrow as pa

from sassy_ray.runs.storage import Storage

Json = dict[str, Any]


class Step:
    """Upgrades a run's files by one format. A subclass overrides the hooks for the files that change.

    A step works on plain JSON and Arrow, and spells out its own constants, so that later changes to the
    package cannot alter it. A run may hold files of several formats, as after a migration that was killed.
    So every hook but `manifest` must return a file that needs no upgrade as it is. So too a damaged one.
    """

    def parse_manifest(self, content: bytes) -> Json:
        """Read a manifest of the format that this step starts from. Raise ValueError if it is damaged."""
        raise NotImplementedError

    def manifest(self, run: Json) -> Json:
        """Upgrade the manifest. `run` may be changed in place."""
        return run

    def table(self, name: str, rows: pa.Table, run: Json) -> pa.Table:
        """Upgrade some rows of `results`, `epochs`, `predictions` or `insights`.

        A record's table comes as `predictions`, without the columns that name its trial.
        `run` is the manifest after this step.
        """
        return rows

    def record_metadata(self, metadata: Json, storage: Storage, trial_path: str) -> Json:
        """Upgrade the JSON in a trial's record."""
        return metadata

    def stored_code(self, content: bytes) -> bytes:
        """Upgrade a file under `code/`."""
        return content


def parse_padded_json(content: bytes) -> Any:
    """Read JSON as formats 1 and 2 stored it. Raise ValueError if it is damaged.

    It may end in a checksum: a CRC-32 whose bits are written as spaces and tabs.
    """
    if has_checksum(content):
        content = content.rstrip(b"\r\n")
        text = content[:-32]
        padding = content[-32:]
        bits = padding.replace(b" ", b"0").replace(b"\t", b"1")
        if int(bits, 2) != zlib.crc32(text):
            raise ValueError("it fails its checksum")
    elif not content.endswith(b"}"):  # without a checksum, we wrote nothing after the last brace
        raise ValueError("another program has saved it")
    return json.loads(content)


def has_checksum(content: bytes) -> bool:
    """Tell whether JSON of format 1 or 2 ends in a checksum, but for any line ending that an editor added."""
    return re.fullmatch(rb"[ \t]{32}", content.rstrip(b"\r\n")[-32:]) is not None


def with_null_column(rows: pa.Table, name: str, kind: pa.DataType) -> pa.Table:
    """Append a column of nulls, unless the table has a column of that name."""
    if name in rows.column_names:
        return rows
    return rows.append_column(name, pa.nulls(len(rows), kind))
