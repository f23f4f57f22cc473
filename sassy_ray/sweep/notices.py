"""Tells the user what a sweep is about to do: in a few lines before it trains, or in full for a dry run."""

from dataclasses import asdict

from sassy_ray.common.cache import cache_dir
from sassy_ray.common.terminal import count, say, warn
from sassy_ray.config.grid import Grid
from sassy_ray.config.options import Options
from sassy_ray.config.request import Request
from sassy_ray.config.rows import Row
from sassy_ray.config.search import rounds
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.sources import named_source
from sassy_ray.data.summary import Summary
from sassy_ray.inputs.base import Input
from sassy_ray.models import timm_hub
from sassy_ray.models.imagenet import IMAGENET_WEIGHTS
from sassy_ray.models.weights import PRETRAINED
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.opening import Run
from sassy_ray.runs.storage import Storage
from sassy_ray.study.settings import LOWEST_RATE, MAIN_HYPERPARAMETERS, OPTIMIZERS, Settings, Training
from sassy_ray.study.trial import Trial, fold_numbers
from sassy_ray.sweep.fetching import no_data_given, preview_dataset, splitting_of
from sassy_ray.sweep.opening import open_request
from sassy_ray.sweep.repair import health_of, trials_to_train

RESNET_BYTES = 45e6  # of a ResNet18's weights
SMALL_MODEL_BYTES = 2e6  # a guess at any other model's
CHECKPOINT_BYTES = 8 * RESNET_BYTES  # of a running trial's two checkpoints, with their optimizer's state


def announce(request: Request, manifest: Manifest, missing: int) -> None:
    """Say what the user should know before training starts, and how many trials are `missing`."""
    for notice in request.preset.notices(request.preset, manifest.data):
        say(notice)
    for kind, source in request.pretrained.items():
        for warning in kind.notices(source, manifest.data):
            warn(warning)

    trained_rows = {row.architecture.name: row for row in request.rows.values() if row.method}
    for name, row in trained_rows.items():
        if kept := _kept_against_options(row, request):
            say(f"Whatever the options say, {name} keeps {', '.join(kept)}.")

    done = len(request.trials) - missing
    say(f"{_grid_size(request)} on {manifest.data.name}: {done} done, {missing} to do.")


def _kept_against_options(row: Row, request: Request) -> list[str]:
    """List the hyperparameters that a row keeps though an option gives another value."""
    given = request.options.given(Training)
    return [
        _in_words(name, value)
        for name, value in asdict(row.training).items()
        if name in given and given[name] != value
    ]


def describe(grid: Grid, options: Options, summary: Summary | None = None) -> str:
    """Return the plan of a sweep in words, for `--dry-run`. This downloads, renders and writes nothing.

    `summary` spares reading the data, if that has been done.
    """
    request, run = open_request(grid, options)
    missing = set(trials_to_train(health_of(run, request), request))
    counts, proviso = _image_counts(request, run, summary)
    downloads = _downloads(request)

    paragraphs = [
        [f"  {trial}  {'to do' if trial in missing else 'done'}" for trial in request.trials],
        [f"{_grid_size(request)}: {len(request.trials) - len(missing)} done, {len(missing)} to do"],
        _aligned(_facts(request, run, counts, proviso)),
    ]
    if run:
        paragraphs.append(["The sweep itself will also compare the data, weights and code with the run's."])
    disk = _disk_needed(request, missing, counts, sum(downloads.values()))
    paragraphs.append([*_download_lines(request, downloads), disk])
    if notices := request.preset.notices(request.preset, None):
        paragraphs.append(notices)
    return "\n\n".join("\n".join(lines) for lines in paragraphs)


def _grid_size(request: Request) -> str:
    axes = [
        count(len(request.rows), "model"),
        count(len(request.conditions), "complication"),
        count(len(request.seeds), "seed"),
    ]
    if request.settings.folds:
        axes.append(count(request.settings.folds, "fold"))
    return f"{count(len(request.trials), 'trial')} ({' x '.join(axes)})"


def _image_counts(request: Request, run: Run | None, summary: Summary | None) -> tuple[dict[str, int], str]:
    """Count the images in each split, without fetching or decoding any. Also say what may yet change that."""
    data = request.preset.data
    in_fold = " in fold 1" if request.settings.folds else ""
    if isinstance(data, Dataset):
        return data.counts, in_fold
    splitting = splitting_of(request, run)
    if source := named_source(data):
        is_split_anew = splitting.folds or splitting.file
        return source.counts, ", before they are split anew" if is_split_anew else ""

    summary = summary or preview_dataset(request, run)
    if summary is None:
        raise no_data_given(request)
    dataset = summary.dataset
    proviso = in_fold
    if dataset.subject_count:
        proviso += f", of {count(dataset.subject_count, 'subject')} in all"
    if dataset.dropped_count:
        proviso += f", without {dataset.dropped_count:,} that leak"
    is_kept_exactly = splitting.keep_leaks and dataset.counts == dataset.source_counts
    if dataset.copy_count is None and run is None and not is_kept_exactly:
        proviso += ", before the search for near copies"
    return dataset.counts, proviso


def _facts(request: Request, run: Run | None, counts: dict[str, int], proviso: str) -> dict[str, str]:
    """Return the dry run's table of what the sweep uses, and how each row trains."""
    preset = request.preset
    data_name = preset.data if isinstance(preset.data, str) else preset.data.name
    split_sizes = " / ".join(str(counts[split]) for split in SPLITS)
    facts = {
        "Run": f"{Storage(request.out)} (preset {preset.name}, {_settings_text(request)})",
        "Ray": request.execution.address or "local",
        "Data": f"{data_name} ({split_sizes} images{proviso})",
        **_weights_facts(request),
        "Complications": ", ".join(request.conditions),
        "Seeds": ", ".join(str(seed) for seed in request.seeds),
    }
    if request.fixes_file:
        facts["Fixes"] = f"{request.fixes_file.path}, which the sweep will match to the data"
    elif run and run.manifest.data.fixes:
        facts["Fixes"] = str(run.manifest.data.fixes)
    for row in request.rows.values():
        facts[row.name] = _training_text(row)
    for row in request.rows.values():
        if row.space:
            facts[f"Search of {row.name}"] = _search_text(row, request, run)
    return facts


def _settings_text(request: Request) -> str:
    """Give the precision, and any other setting that is not at its default and has no line of its own."""
    settings = asdict(request.settings)
    parts = [settings.pop("precision")]
    del settings["search"]
    defaults = asdict(Settings())
    parts += [_in_words(name, value) for name, value in settings.items() if value != defaults[name]]
    return ", ".join(parts)


def _weights_facts(request: Request) -> dict[str, str]:
    """Say where each kind of pre-trained weights comes from, if it is needed."""
    facts = {}
    for kind in PRETRAINED.values():
        if kind is not IMAGENET_WEIGHTS:
            facts[kind.label] = request.pretrained.get(kind, "not needed")
    # Whether a user's model needs these shows only when it is built.
    source = request.preset.weights[IMAGENET_WEIGHTS.setting]
    if IMAGENET_WEIGHTS not in request.pretrained:
        source += ", if a model holds a ResNet18"
    facts[IMAGENET_WEIGHTS.label] = source
    return facts


def _training_text(row: Row) -> str:
    """Put a row's hyperparameters in words."""
    if row.architecture.fitter:
        return "no gradient steps"
    training = row.training
    schedule = f"cosine to {LOWEST_RATE:g}" if row.architecture.cosine else "constant"
    parts = [
        f"{training.epochs} epochs",
        f"batch {training.batch_size}",
        f"{OPTIMIZERS[training.optimizer]} at lr {training.lr:g} ({schedule})",
    ]
    if row.input.reads_images:
        parts.append(f"{training.image_size}x{training.image_size} images")
    for name, value in training.notable.items():
        if name not in (*MAIN_HYPERPARAMETERS, "optimizer"):
            parts.append(_in_words(name, value))
    return ", ".join(parts)


def _search_text(row: Row, request: Request, run: Run | None) -> str:
    """Say what a row's search varies, in which rounds, and how many of its searches are still to do."""
    assert request.settings.search is not None
    planned = rounds(request.settings.search, row.training.epochs)
    steps = ", then ".join(f"{samples} for {count(epochs, 'epoch')}" for samples, epochs in planned)

    complications = list(request.conditions)
    if not request.settings.search_each:
        complications = complications[:1]  # one search serves them all
    folds = fold_numbers(request.settings.folds)
    searches = [Trial(row.name, complication, 0, fold) for complication in complications for fold in folds]
    to_do = sum(run is None or run.manifest.search_of(trial) is None for trial in searches)
    return f"{', '.join(row.space)}: {steps} ({to_do} of {len(searches)} to do)"


def _downloads(request: Request) -> dict[str, int]:
    """Return the data and the weights that have yet to be downloaded, with their sizes in bytes."""
    downloads: dict[str, int] = {}
    data = request.preset.data
    if not isinstance(data, Dataset) and (source := named_source(data)):
        downloads |= source.downloads()
    for kind, origin in request.pretrained.items():
        downloads |= kind.downloads(origin)
    return downloads


def _download_lines(request: Request, downloads: dict[str, int]) -> list[str]:
    """List these downloads, and the timm models that the cache lacks, whose sizes are not known."""
    lines = [f"  {what} ({_size_text(size)})" for what, size in downloads.items()]
    timm_models = {row.architecture.timm for row in request.rows.values() if row.architecture.timm}
    for name in sorted(timm_models):
        if not timm_hub.card(name).weights:
            lines.append(f"  {name} from Hugging Face")
    return ["Downloads:", *lines] if lines else ["Downloads: none"]


def _disk_needed(request: Request, missing: set[Trial], counts: dict[str, int], downloaded: int) -> str:
    """Estimate the space that the sweep takes in the cache and in the run."""
    bytes_per_image = sum(3 * size**2 for size in request.image_sizes)
    pixels = sum(counts.values()) * bytes_per_image

    bytes_by_input: dict[Input, float] = {}  # precomputed for one training image and one seed
    for row in request.rows.values():
        needed = row.input.cache_bytes(row.architecture, request.preset.training)
        bytes_by_input[row.input] = max(bytes_by_input.get(row.input, 0), needed)
    seeds = len(request.seeds)
    if request.settings.search:
        seeds += 1  # a search has its own
    precomputed = seeds * (request.settings.folds or 1) * counts["train"] * sum(bytes_by_input.values())

    weights = 0.0
    for trial in missing:
        weights += (
            RESNET_BYTES if request.rows[trial.model].architecture.needs_imagenet else SMALL_MODEL_BYTES
        )
    return (
        f"Disk: up to about {_size_text(downloaded + pixels + precomputed)} in {cache_dir()}, and "
        f"{_size_text(weights)} more in the run, plus up to {_size_text(CHECKPOINT_BYTES)} for each trial "
        "while it runs"
    )


def _aligned(facts: dict[str, str]) -> list[str]:
    width = max(len(name) for name in facts)
    return [f"{name:{width}}  {value}" for name, value in facts.items()]


def _in_words(name: str, value: object) -> str:
    return f"{name.replace('_', ' ')} {value}"


def _size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
