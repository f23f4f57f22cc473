"""Lets a search that format 2 left unfinished go on from its scores and checkpoints."""

import hashlib
import json
from typing import Any

from sassy_ray.runs.checksums import json_with_checksum
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.migrations.step import Json, parse_padded_json
from sassy_ray.runs.migrations.step_2_to_3 import TRAINING_DEFAULTS, newest_fingerprint
from sassy_ray.runs.migrations.upgrade import original_manifest
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import Trial

# Format 2 left these fields of a model out of the manifest, but not out of the name of a search's folder.
MODEL_DEFAULTS: Json = {
    "backbone": None,
    "features": [],
    "architecture": "",
    "method": "",
    "method_code": None,
    "told": "",
    "is_searched": False,
}


def adopt_search(
    storage: Storage, manifest: Manifest, trial: Trial, spans: dict[str, Any], searcher: str, folder: str
) -> None:
    """Move the files of a format 2 search into `folder`, if the run has some for this very search.

    `trial` is the row and the complication under the search's seed, `spans` describes the space, and
    `searcher` is the name of the searcher's class. Files that are not adopted only cost training again.
    """
    original = original_manifest(storage)
    if original is None or not _is_unchanged(original, manifest, trial):
        return
    old_folder = _old_folder(original, trial, spans, searcher)
    present = set(storage.files(folder))
    for old_name in storage.files(old_folder):
        name, content = _upgraded(folder + old_name.removeprefix(old_folder), storage.read(old_name) or b"")
        if content and name not in present:
            storage.write(name, content)
        storage.delete(old_name)


def _is_unchanged(original: Json, manifest: Manifest, trial: Trial) -> bool:
    """Tell whether a row and a complication have the code and the algorithms that format 2 searched with."""
    old_model = original["models"].get(trial.model)
    if old_model is None:
        return False
    model = manifest.models[trial.model]
    old_codes = [old_model["code"], old_model.get("method_code")]
    codes = [model.code, model.method_code]
    versions = {model.algorithm_version}

    # A search under the base condition needs no entry for it.
    if trial.complication in manifest.complications:
        parts = manifest.complications[trial.complication].parts
        old_parts = original["complications"].get(trial.complication, {"parts": []})["parts"]
        old_codes += [part["code"] for part in old_parts]
        codes += [part.code for part in parts]
        versions |= {part.algorithm_version for part in parts}
    return versions == {1} and codes == list(map(newest_fingerprint, old_codes))


def _old_folder(original: Json, trial: Trial, spans: dict[str, Any], searcher: str) -> str:
    model = MODEL_DEFAULTS | original["models"][trial.model] | {"title": ""}
    model["training"] = TRAINING_DEFAULTS | model["training"]
    complication = original["complications"].get(trial.complication)
    names = [trial.model, trial.complication, trial.seed]
    key = json.dumps([names, spans, searcher, model, complication], sort_keys=True)
    return f"search/{hashlib.sha256(key.encode()).hexdigest()[:16]}"


def _upgraded(name: str, content: bytes) -> tuple[str, bytes | None]:
    """Return a file's name and content as format 3 has them. The content is None if it is damaged."""
    if not name.endswith(".json"):  # a checkpoint
        return name, content
    try:
        values = parse_padded_json(content)
    except ValueError:
        return name, None
    if name.endswith("/draws.json"):
        return name, json_with_checksum({"samples": values})
    return name, json_with_checksum(values)
