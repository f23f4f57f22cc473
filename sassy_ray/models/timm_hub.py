"""Looks up timm's models by name, and fetches their weights into the cache.

A memo in the cache describes each model that was fetched, so that a later look-up need not import timm.
"""

import json
import re
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from sassy_ray.common.cache import atomic, cache_dir, digest
from sassy_ray.common.errors import InputError
from sassy_ray.common.imports import import_quickly
from sassy_ray.common.terminal import phase
from sassy_ray.models.weights import HUB_FOLDER, Weights, store_tensors

PREFIX = "timm/"
LARGEST_SIZE = 224  # in pixels, by default. A model that was made for larger images is given this size.
# The families that have models whose weights timm cannot fit to another size of image.
UNRESIZABLE = re.compile(
    r"botnet|botnext|lambda_resnet|resnet\w+_clip|cait_|convit_|crossvit_|efficientformer|gcvit_|hiera_"
    r"|levit_|mixer_|gmlp_|resmlp_|samvit_|visformer_|volo_"
)


class ModelCard(NamedTuple):
    """What is known of a timm model before it is built."""

    size: int  # of its images by default, in pixels
    weights: Weights | None  # None until they are in the cache


def card(name: str) -> ModelCard:
    """Describe a model, or refuse a name that timm has no weights for. This touches no network."""
    try:
        size, weights_digest = json.loads(_memo(name).read_text())
    except (OSError, ValueError):
        return ModelCard(only_size(name) or min(_config(name).input_size[-1], LARGEST_SIZE), None)
    weights = Weights(name, weights_digest)
    return ModelCard(only_size(name) or size, weights if weights.is_cached else None)


def only_size(name: str) -> int | None:
    """Return the one size of image that a model's weights can take, or None if they take others too."""
    if UNRESIZABLE.search(name) and _config(name).fixed_input_size:
        return _config(name).input_size[-1]
    return None


def fetch(name: str) -> Weights:
    """Return a model's pre-trained weights, downloading them if the cache lacks them."""
    size, weights = card(name)
    if weights:
        return weights
    with phase(f"Fetching {name} from Hugging Face"):
        weights = store_tensors(name, _download(name).state_dict())
    with atomic(_memo(name)) as scratch:
        scratch.write_text(json.dumps([size, weights.digest]))
    return weights


def _download(name: str) -> Any:
    import timm

    try:
        return timm.create_model(
            name.removeprefix(PREFIX), pretrained=True, cache_dir=cache_dir() / HUB_FOLDER
        )
    except Exception as error:  # the hub's client raises many unrelated types
        cause = " ".join(str(error.__cause__ or error).split())
        raise InputError(
            f"cannot download {name}: {cause.rstrip('.')}. Run the command again with a connection."
        ) from error


@cache
def _config(name: str) -> Any:
    """Return timm's own description of a model. The name may leave out the weights' tag, after the dot."""
    with phase(f"Looking up {name}"):
        import_quickly("timm")
    import timm

    wanted = name.removeprefix(PREFIX)
    known = timm.list_pretrained()
    if any(wanted in (each, each.partition(".")[0]) for each in known):
        return timm.get_pretrained_cfg(wanted)

    message = f"unknown model {name!r}: timm has no pre-trained weights of that name."
    nearest = get_close_matches(wanted.lower(), known, n=3, cutoff=0.4)
    if nearest:
        message += f" The nearest are {', '.join(PREFIX + each for each in nearest)}."
    raise InputError(message)


def _memo(name: str) -> Path:
    return cache_dir() / "weights" / f"{digest(name)}.timm"
