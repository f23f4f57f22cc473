"""Find the file that a weights option names, and recall what it held. This does not import torch."""

from contextlib import suppress
from pathlib import Path

from sassy_ray.cache import atomic, cache_dir, file_digest
from sassy_ray.data.download import download
from sassy_ray.errors import InputError
from sassy_ray.sources import (
    HUB_FILE,
    PUBLISHED_SLOTS,
    TORCHVISION_RESNET,
    cached_hub_file,
    hub_folder,
    local_resnet,
    local_slots,
)

NO_NETWORK_NEEDED = "To do without them, pass --imagenet-weights none or --preset smoke."


def slot_file(source: str) -> Path:
    return local_slots(source) or download(PUBLISHED_SLOTS)


def imagenet_file(source: str) -> Path:
    if source != "torchvision":
        return local_resnet(source) or _from_hub(source)
    try:
        return download(TORCHVISION_RESNET)
    except InputError as error:
        raise InputError(f"{error} {NO_NETWORK_NEEDED}") from error


def remember(content: str, tensors: str) -> None:
    """Note the digest of the tensors in a file whose own digest is `content`."""
    with suppress(OSError):
        if _memo(content).read_text() == tensors:
            return
    with atomic(_memo(content)) as scratch:
        scratch.write_text(tensors)


def recall(file: Path) -> str | None:
    try:
        return _memo(file_digest(file)).read_text()
    except OSError:
        return None


def _memo(content: str) -> Path:
    return cache_dir() / "weights" / f"{content}.holds"


def _from_hub(model: str) -> Path:
    from huggingface_hub import hf_hub_download, hf_hub_url

    try:
        return cached_hub_file(model) or Path(hf_hub_download(model, HUB_FILE, cache_dir=hub_folder()))
    except Exception as error:  # the hub's client raises many unrelated types
        cause = " ".join(str(error.__cause__ or error).split())
        raise InputError(
            f"--imagenet-weights {model} is not a file, and {hf_hub_url(model, HUB_FILE)} could not be "
            f"downloaded: {cause} If you have the weights, pass --imagenet-weights FILE. {NO_NETWORK_NEEDED}"
        ) from error
