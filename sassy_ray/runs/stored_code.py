"""Keeps the code of a user's model in the run, so that its weights can be used from the run alone.

The code is pickled by value. Running the study's script again instead would repeat its side effects, and
could build another model if the script reads options or files.

A file holds the pickle, then as JSON the modules that the code imports as it runs, and then a checksum.
"""

import io
import json
import pickletools
import sys
from collections import deque
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from sassy_ray.common.cache import cache_dir
from sassy_ray.common.errors import InputError
from sassy_ray.runs.checksums import EMBEDDED_SIZE, checksum, embedded_checksum
from sassy_ray.runs.migrations import RenamingUnpickler, code_as_first_stored
from sassy_ray.runs.storage import Storage
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.trial import folder_name
from sassy_ray.usercode.definitions import optional_fields, reach, send_by_value
from sassy_ray.usercode.faults import users_code
from sassy_ray.usercode.late_imports import require_unchanged


class StoredCode(NamedTuple):
    """A sound file of a model's code."""

    content: bytes
    late_imports: dict[str, str]  # the hash of each of the user's modules that it imports inside a function


def file(row: str) -> str:
    """Return the path of a row's code within the run. It names the Python that its bytecode belongs to."""
    return f"code/{folder_name(row)}/{sys.implementation.cache_tag}.pickle"


def store(storage: Storage, row: str, model: Architecture) -> None:
    """Store a model's code in the run, and remember in the cache that this account trusts it."""
    with users_code(f"pickling the model {row} for the workers"):
        send_by_value(model)
        arguments = {"perception": model.perception, "reasoner": model.reasoner} | optional_fields(model)
        content = cloudpickle.dumps(arguments) + json.dumps(reach(model).late_imports).encode()
    content += embedded_checksum([content])
    storage.write(file(row), content)
    marker = _trust_marker(content)
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()


def read(storage: Storage, row: str) -> StoredCode | None:
    """Read a row's code without running it. Return None if it is missing or damaged."""
    content = storage.read(file(row)) or b""
    body = content[:-EMBEDDED_SIZE]
    if content[-EMBEDDED_SIZE:] != embedded_checksum([body]):
        return None
    stream = io.BytesIO(body)
    try:
        deque(pickletools.genops(stream), maxlen=0)  # to the pickle's end
        return StoredCode(content, json.load(stream))
    except ValueError:
        return None


def revive(storage: Storage, row: str, trust: bool) -> Architecture:
    """Rebuild a user's model from the run. Only code that this account has stored runs without `trust`."""
    path = f"{storage}/{file(row)}"
    advice = "Pass the Architecture itself to sassy_ray.load_model"
    stored = read(storage, row)
    if stored is None:
        raise InputError(
            f"{path} is missing or damaged. {advice}, or run the study's command again, "
            "in the Python that trained it, to store the code anew."
        )
    if not trust and not _is_trusted(stored.content):
        raise InputError(
            f"loading {row} would run the code in {path}, which this account did not "
            "store. If you trust the run's author, pass --trust-code (trust_code=True in Python)."
        )
    require_unchanged(stored.late_imports, f"it trained {row}", must_be_here=True)
    try:
        return Architecture(row, **RenamingUnpickler(io.BytesIO(stored.content)).load())
    except Exception as error:
        raise InputError(f"the code in {path} fails here: {error!r}. {advice}.") from error


def _is_trusted(content: bytes) -> bool:
    return _trust_marker(content).exists() or _trust_marker(code_as_first_stored(content)).exists()


def _trust_marker(content: bytes) -> Path:
    return cache_dir() / "own-code" / checksum(content)
