"""A frozen backbone's weights, which a run stores once for all the trials that use them."""

from sassy_ray.common.cache import atomic
from sassy_ray.common.errors import InputError
from sassy_ray.models.weights import Weights
from sassy_ray.runs.checksums import checksum
from sassy_ray.runs.storage import Storage

FOLDER = "backbones"


def keep(storage: Storage, weights: Weights) -> None:
    """Copy a backbone from the cache into the run, unless the run has it.

    A copy at a URI is not fetched, and counts as sound if it is there.
    """
    if storage.is_remote:
        is_stored = _path(weights) in storage.files(FOLDER)
    else:
        is_stored = _read(storage, weights) is not None
    if not is_stored:
        storage.write(_path(weights), weights.files[0].read_bytes())


def recover(storage: Storage, weights: Weights) -> Weights:
    """Copy a backbone from the run into the cache, unless the cache has it, and return it."""
    cached = weights.files[0]
    if weights.is_cached and checksum(cached.read_bytes()) == weights.digest:
        return weights
    content = _read(storage, weights)
    if content is None:
        raise InputError(
            f"{storage}/{_path(weights)} is missing or damaged. Delete it, and run the sweep's command again."
        )
    with atomic(cached) as scratch:
        scratch.write_bytes(content)
    return weights


def _path(weights: Weights) -> str:
    return f"{FOLDER}/{weights.digest}.safetensors"


def _read(storage: Storage, weights: Weights) -> bytes | None:
    """Read the run's copy of a backbone. Return None if it is missing or damaged."""
    content = storage.read(_path(weights))
    if content is None or checksum(content) != weights.digest:
        return None
    return content
