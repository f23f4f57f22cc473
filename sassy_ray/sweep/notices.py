"""The plan in words: a few lines before the trials start, or all of it for `--dry-run`."""

from collections import Counter
from dataclasses import replace

from sassy_ray.common.cache import cache_dir
from sassy_ray.common.terminal import count, say, warn
from sassy_ray.config.request import Request
from sassy_ray.data.download import is_downloaded
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.preparation import identify, peek
from sassy_ray.data.sources import DATASETS, PUBLISHED_COUNTS
from sassy_ray.models import timm_hub
from sassy_ray.models.weights import BUNDLED_REAL_SCORE, SLOT_WEIGHTS
from sassy_ray.runs.health import Health, examine
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.opening import read_manifest
from sassy_ray.runs.resume_checks import agreed
from sassy_ray.runs.storage import Storage
from sassy_ray.study.architectures import RESNET_MODELS
from sassy_ray.study.settings import (
    BUILT_IN_SCENES,
    FIRST_SETTINGS,
    LOWEST_RATE,
    OPTIMIZERS,
    PRESETS,
    SETTINGS,
    Rendered,
    Settings,
)
from sassy_ray.study.spaces import rounds
from sassy_ray.study.trial import Trial
from sassy_ray.sweep.repair import to_train

RESNET_BYTES = 45e6


def grid_size(request: Request) -> str:
    models, _, conditions, seeds = request.axes
    axes = count(len(models), "model"), count(len(conditions), "complication"), count(len(seeds), "seed")
    return f"{count(len(request.axes.trials), 'trial')} ({' x '.join(axes)})"


def preset_notice(request: Request) -> str | None:
    settings = request.settings
    if not isinstance(settings.data, Rendered):
        return None
    shortened = "shortened " if settings.training != PRESETS["paper"].training else ""
    return (
        f"This is a {shortened}run on {sum(settings.data):,} rendered scenes, so its numbers are not "
        "the paper's. For the paper's protocol on CLEVR-Hans3, pass --preset paper."
    )


def announce(request: Request, manifest: Manifest, missing: int) -> None:
    if notice := preset_notice(request):
        say(notice)
    if request.pretrained.get(SLOT_WEIGHTS) == "bundled" and not manifest.data.rendered:
        warn(
            "the bundled Slot Attention weights were trained on rendered scenes. On real CLEVR-Hans3 images "
            f"their object_accuracy is {BUNDLED_REAL_SCORE:.2f}; --slot-weights published, "
            "with another --out, was made for those."
        )
    settings, data = request.settings, manifest.data
    if (
        settings.preset == "paper"
        and data.split("train").tables is None
        and not data.name.startswith("clevr")
    ):
        say(
            "This data has no scene graphs. Pass --preset own for photographs: it suits them, "
            "and takes minutes."
        )
    for model in request.axes.models.values():
        used = settings.training_for(model)
        asked = replace(used, **{n: v for n in SETTINGS if (v := getattr(request.options, n)) is not None})
        if not model.goes_by_rules and (
            kept := [
                f"{n.replace('_', ' ')} {getattr(used, n)}"
                for n in SETTINGS
                if getattr(asked, n) != getattr(used, n)
            ]
        ):
            say(f"Whatever the options say, {model.name} keeps {', '.join(kept)}.")
    done = len(request.axes.trials) - missing
    say(f"{grid_size(request)} on {manifest.data.name}: {done} done, {missing} to do.")


def describe(request: Request) -> str:
    """This downloads, renders and writes nothing."""
    storage = Storage(request.out)
    request = agreed(request, existing := read_manifest(storage))
    settings, (models, _, conditions, seeds) = request.settings, request.axes
    health = examine(storage, existing, request.options.repair) if existing else Health({}, {}, [])
    done = set(request.axes.trials).difference(to_train(health, request))
    missing = Counter(trial.model for trial in request.axes.trials if trial not in done)
    pretrained, counts = request.pretrained, _counts(settings)
    resnets = [row for row, model in models.items() if model.name in RESNET_MODELS]

    trials = [f"  {trial}  {'done' if trial in done else 'to do'}" for trial in request.axes.trials]
    lines = [*trials, "", f"{grid_size(request)}: {len(done)} done, {missing.total()} to do", ""]
    data = (
        BUILT_IN_SCENES
        if isinstance(settings.data, Rendered)
        else getattr(settings.data, "name", settings.data)
    )
    facts = {
        "Run": f"{storage} (preset {settings.preset}, {settings.precision})",
        "Ray": request.address or "local",
        "Data": f"{data} ({' / '.join(map(str, counts))} images)",
        "Slot weights": pretrained.get(SLOT_WEIGHTS, "not needed"),
        "ImageNet weights": settings.imagenet_weights + ("" if resnets else ", if a model holds a ResNet18"),
        "Complications": ", ".join(conditions),
        "Seeds": ", ".join(map(str, seeds)),
    }
    for name, model in models.items():
        if model.goes_by_rules:
            facts[name] = "no gradient steps"
            continue
        training = settings.training_for(model)
        size = f", {training.image_size}x{training.image_size} images" * model.input.reads_images
        schedule = f"cosine to {LOWEST_RATE:g}" if model.cosine else "constant"
        facts[name] = (
            f"{training.epochs} epochs, batch {training.batch_size}, "
            f"{OPTIMIZERS[training.optimizer]} at lr {training.lr:g} ({schedule}){size}"
        )
        more = {k: v for k, v in training.given.items() if k not in (*FIRST_SETTINGS, "optimizer")}
        facts[name] += "".join(f", {setting.replace('_', ' ')} {value}" for setting, value in more.items())
    for name, space in request.spaces.items():
        plan = rounds(settings.search, settings.training_for(models[name]).epochs)
        steps = ", then ".join(f"{draws} for {count(epochs, 'epoch')}" for draws, epochs in plan)
        cells = [Trial(name, each, 0) for each in (conditions if settings.search_each else [""])]
        left = sum(not (existing and existing.tuning_of(cell)) for cell in cells)
        facts[f"Search of {name}"] = f"{', '.join(space)}: {steps} ({left} of {len(cells)} to do)"
    width = max(map(len, facts))
    lines += [f"{name:{width}}  {value}" for name, value in facts.items()]

    if existing:
        lines += ["", "The sweep itself will also compare the data, weights and code with the run's."]
    remote = DATASETS.get(str(settings.data))
    downloads = {remote.url: remote.size} if remote and not is_downloaded(remote) else {}
    for kind, source in pretrained.items():
        downloads |= kind.downloads(source)
    backbones = sorted({m.timm for m in models.values() if m.timm and not timm_hub.card(m.timm).weights})
    lines += ["", "Downloads:" if downloads or backbones else "Downloads: none"]
    lines += [f"  {what} ({_size(size)})" for what, size in downloads.items()]
    lines += [f"  {name} from Hugging Face" for name in backbones]
    images = sum(counts) * sum(3 * size**2 for size in settings.image_sizes(models.values()))
    kinds = {model.input for model in models.values()}
    bank = (
        (len(seeds) + bool(settings.search))
        * counts[0]
        * sum(kind.cache_bytes(settings.training["concept_learner"].epochs) for kind in kinds)
    )
    weights = sum(trials * (RESNET_BYTES if row in resnets else 2e6) for row, trials in missing.items())
    lines.append(
        f"Disk: up to about {_size(sum(downloads.values()) + images + bank)} in {cache_dir()}, and "
        f"{_size(weights)} more in the run, plus up to {_size(8 * RESNET_BYTES)} for each trial while it runs"
    )
    return "\n".join(lines + (["", notice] if (notice := preset_notice(request)) else []))


def _counts(settings: Settings) -> tuple[int, ...]:
    if isinstance(data := settings.data, Rendered):
        return data
    if isinstance(data, str):
        if data in DATASETS:
            return PUBLISHED_COUNTS[data]
        data = peek(data, settings.columns) or identify(data, settings.columns)
    return tuple(data.counts[split] for split in SPLITS)


def _size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
