"""Keeps the code of a user's model in the run, so that its weights can be used from the run alone.

The code is pickled by value. Running the study's script again instead would repeat its side effects, and
could build another model if the script reads options or files.
"""

import hashlib
import io
import json
import pickle
import pickletools
import sys
import warnings
from collections import deque
from contextlib import suppress
from pathlib import Path

import cloudpickle

from sassy_ray.common.cache import cache_dir
from sassy_ray.common.errors import InputError
from sassy_ray.runs import checksums as seals
from sassy_ray.runs.storage import Storage
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.trial import folder_name
from sassy_ray.usercode.definitions import added_settings, reach
from sassy_ray.usercode.faults import users_code
from sassy_ray.usercode.late_imports import require_unchanged


def file(model: str) -> str:
    """Bytecode belongs to one minor version of Python, so the name says which."""
    return f"code/{folder_name(model)}/{sys.implementation.cache_tag}.pickle"


def store(storage: Storage, name: str, model: Architecture) -> None:
    with users_code(f"pickling the model {name} for the workers"):
        for module in (found := reach(model)).modules.values():
            cloudpickle.register_pickle_by_value(module)
        parts = {"perception": model.perception, "reasoner": model.reasoner}
        content = cloudpickle.dumps(parts | added_settings(model))
    content += json.dumps(found.late).encode()  # a pickle ends itself, and may have anything after it
    storage.write(file(name), content := content + seals.seal(content))
    _trust_marker(content).parent.mkdir(parents=True, exist_ok=True)
    _trust_marker(content).touch()


def read(storage: Storage, model: str) -> tuple[bytes, dict[str, str]] | None:
    """The file, and the modules that its code imports as it runs. None if it is missing or damaged."""
    stream = io.BytesIO(content := storage.read(file(model)) or b"")
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):
        deque(pickletools.genops(stream), 0)  # to its end, without running it
        if seals.verify(content, len(content)):
            return content, json.loads(stream.read()[: -seals.SIZE])
        if not stream.read():
            return content, {}
    return None


def revive(storage: Storage, model: str, trust: bool) -> Architecture:
    """Only code that this account's own sweeps have stored runs unasked."""
    advice = "Pass the Architecture itself to sassy_ray.load_model"
    if (stored := read(storage, model)) is None:
        raise InputError(
            f"{storage}/{file(model)} is missing or damaged. {advice}, or run the study's command again, "
            "in the Python that trained it, to store the code anew."
        )
    content, late = stored
    if not (trust or _trust_marker(content).exists()):
        raise InputError(
            f"loading {model} would run the code in {storage}/{file(model)}, which this account did not "
            "store. If you trust the run's author, pass --trust-code (trust_code=True in Python)."
        )
    require_unchanged(late, f"it trained {model}", must_be_here=True)
    try:
        return Architecture(model, **pickle.loads(content))
    except Exception as error:
        raise InputError(f"the code in {storage}/{file(model)} fails here: {error!r}. {advice}.") from error


def _trust_marker(content: bytes) -> Path:
    return cache_dir() / "own-code" / hashlib.sha256(content).hexdigest()
