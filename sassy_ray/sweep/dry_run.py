"""`--dry-run`: the plan in words. It downloads, renders and writes nothing."""

from collections import Counter

from sassy_ray.architectures import RESNET_MODELS
from sassy_ray.cache import cache_dir
from sassy_ray.data.download import is_downloaded
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.preparation import peek
from sassy_ray.data.reader import read_split
from sassy_ray.runs.records import recorded
from sassy_ray.runs.storage import Storage
from sassy_ray.settings import LOWEST_RATE, Rendered
from sassy_ray.sources import (
    DATASETS,
    PUBLISHED_COUNTS,
    PUBLISHED_SLOTS,
    TORCHVISION_RESNET,
    cached_hub_file,
    is_hub_model,
)
from sassy_ray.sweep.agreement import existing_run
from sassy_ray.sweep.notices import grid_size, preset_notice
from sassy_ray.sweep.options import Request

RESNET_BYTES = 45e6
TABLE_BYTES = 200  # in the bank


def describe(request: Request) -> str:
    settings, (models, conditions, seeds) = request.settings, request.axes
    storage = Storage(request.out)
    existing = existing_run(storage, settings)
    done = set(recorded(storage, request.axes.trials)) if existing else set()
    missing = Counter(trial.model for trial in request.axes.trials if trial not in done)
    uses_slots = request.axes.uses_slots
    resnets = [name for name in models if name in RESNET_MODELS]
    counts = _counts(settings.data)

    trials = [f"  {trial}  {'done' if trial in done else 'to do'}" for trial in request.axes.trials]
    lines = [*trials, "", f"{grid_size(request)}: {len(done)} done, {missing.total()} to do", ""]
    data = "built-in scenes" if isinstance(settings.data, Rendered) else settings.data
    facts = {
        "Run": f"{storage} (preset {settings.preset}, {settings.precision})",
        "Ray": request.address or "local",
        "Data": f"{data} ({' / '.join(map(str, counts))} images)",
        "Slot weights": settings.slot_weights if uses_slots else "not needed",
        "ImageNet weights": settings.imagenet_weights + ("" if resnets else ", if a model holds a ResNet18"),
        "Complications": ", ".join(conditions),
        "Seeds": ", ".join(map(str, seeds)),
    }
    for name, model in models.items():
        training = settings.training_for(model)
        size = f", {training.image_size}x{training.image_size} images" if model.sees_pixels else ""
        schedule = f"cosine to {LOWEST_RATE:g}" if model.cosine else "constant"
        facts[name] = (
            f"{training.epochs} epochs, batch {training.batch_size}, Adam at lr {training.lr:g} "
            f"({schedule}){size}"
        )
    width = max(map(len, facts))
    lines += [f"{name:{width}}  {value}" for name, value in facts.items()]

    if existing:
        lines += ["", "The sweep itself will also compare the data, weights and code with the run's."]
    downloads = _downloads(request, uses_slots, bool(resnets))
    lines += ["", "Downloads:" if downloads else "Downloads: none"]
    lines += [f"  {what} ({_size(size)})" for what, size in downloads.items()]
    images = sum(counts) * sum(3 * size**2 for size in settings.image_sizes(models.values()))
    bank = uses_slots * len(seeds) * counts[0] * 4 / 3 * settings.slot_draws * TABLE_BYTES
    weights = sum(count * (RESNET_BYTES if name in resnets else 2e6) for name, count in missing.items())
    lines.append(
        f"Disk: up to about {_size(sum(downloads.values()) + images + bank)} in {cache_dir()}, and "
        f"{_size(weights)} more in the run, plus up to {_size(8 * RESNET_BYTES)} for each trial while it runs"
    )
    return "\n".join(lines + (["", notice] if (notice := preset_notice(request)) else []))


def _counts(data: str | Rendered) -> tuple[int, ...]:
    if isinstance(data, Rendered):
        return data
    if data in DATASETS:
        return PUBLISHED_COUNTS[data]
    dataset = peek(data)
    return tuple(dataset.counts[split] if dataset else len(read_split(data, split)) for split in SPLITS)


def _downloads(request: Request, uses_slots: bool, uses_imagenet: bool) -> dict[str, float]:
    """The size of each file still to fetch."""
    settings, remotes, downloads = request.settings, [], {}
    if settings.data in DATASETS:
        remotes.append(DATASETS[str(settings.data)])
    if uses_slots and settings.slot_weights == "published":
        remotes.append(PUBLISHED_SLOTS)
    resnet = settings.imagenet_weights if uses_imagenet else "none"
    if resnet == "torchvision":
        remotes.append(TORCHVISION_RESNET)
    elif is_hub_model(resnet) and cached_hub_file(resnet) is None:
        downloads[f"{resnet} from Hugging Face"] = RESNET_BYTES
    return {remote.url: remote.size for remote in remotes if not is_downloaded(remote)} | downloads


def _size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
