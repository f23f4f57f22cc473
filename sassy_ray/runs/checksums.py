"""Checksums that show whether a stored file is still as it was written."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from sassy_ray.runs.storage import Storage

KEY = "checksum"  # of a JSON object
MARK = b"sassy-crc32:"  # starts the checksum that is embedded in a binary file
EMBEDDED_SIZE = len(MARK) + 8  # bytes


def checksum(content: bytes) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def embedded_checksum(parts: Iterable[bytes]) -> bytes:
    """Return the bytes to embed in a binary file whose other bytes are these parts."""
    crc = 0
    for part in parts:
        crc = zlib.crc32(part, crc)
    return MARK + b"%08x" % crc


def json_with_checksum(values: Mapping[str, Any]) -> bytes:
    """Write a JSON object, with the checksum of its values as its last key."""
    plain = json.loads(json.dumps(values))  # as a reader will find them
    plain.pop(KEY, None)
    plain[KEY] = _checksum_of_values(plain)
    return json.dumps(plain, indent=1).encode()


def verified_json(content: bytes) -> dict[str, Any]:
    """Read what `json_with_checksum` wrote, and return the values without their checksum.

    Raises ValueError if a value has changed or the checksum is gone. Reformatting does no harm.
    """
    values = json.loads(content)
    if not isinstance(values, dict):
        raise ValueError("it is not a JSON object")
    stored = values.pop(KEY, None)
    if stored != _checksum_of_values(values):
        raise ValueError("it fails its checksum")
    return values


def write_json(storage: Storage, name: str, values: Mapping[str, Any]) -> None:
    """Store a JSON object with its checksum as one of a run's files."""
    storage.write(name, json_with_checksum(values))


def read_json(storage: Storage, name: str) -> dict[str, Any] | None:
    """Read what `write_json` stored. Return None if it is missing or damaged."""
    content = storage.read(name) or b""
    try:
        return verified_json(content)
    except ValueError:
        return None


def _checksum_of_values(values: dict[str, Any]) -> str:
    return checksum(json.dumps(values, sort_keys=True, separators=(",", ":")).encode())
