"""Brings the data and the pre-trained weights that a request names into the cache, and checks them."""

from dataclasses import replace

from sassy_ray.common.errors import InputError, first_few
from sassy_ray.common.terminal import count
from sassy_ray.config.request import Request, is_like_clevr_hans
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.preparation import prepare, preview
from sassy_ray.data.sources import named_source
from sassy_ray.data.splits import Splitting
from sassy_ray.data.splits_file import SplitsFile
from sassy_ray.data.stored_splits import stored_splits
from sassy_ray.data.summary import Summary
from sassy_ray.models import imagenet, timm_hub
from sassy_ray.models.weights import Weights
from sassy_ray.runs import migrations
from sassy_ray.runs.opening import Run
from sassy_ray.study.settings import Settings
from sassy_ray.sweep.fixing import fixed_dataset


def fetch_weights(request: Request) -> dict[str, Weights]:
    """Fetch all the weights that are known to be needed, and return those that options name, by option."""
    weights = {kind.setting: kind.fetch(source) for kind, source in request.pretrained.items()}
    for row in request.rows.values():
        if row.architecture.timm:
            timm_hub.fetch(row.architecture.timm)
    if any(condition.attacks for condition in request.conditions.values()):
        _fetch_attacked_weights()
    return weights


def _fetch_attacked_weights() -> None:
    """Fetch the network that adversarial noise is made against."""
    attacked = imagenet.ATTACKED
    if attacked.is_cached:
        return
    if imagenet.IMAGENET_WEIGHTS.fetch(attacked.name).digest != attacked.digest:
        raise InputError(
            f"{attacked.name} no longer holds the tensors that adversarial noise is made against."
        )


def fetch_dataset(request: Request, run: Run | None) -> Dataset:
    """Prepare the request's data, and refuse it if it cannot feed one of the rows.

    A run that is continued keeps the splits and the fixes that it started with.
    """
    data = request.preset.data
    columns = request.preset.columns
    if data == "":
        raise no_data_given(request)
    own_columns = data.columns if isinstance(data, Dataset) else None
    if not isinstance(data, str) and columns.names_any and columns != own_columns:
        raise InputError("--label, --group and --subject name columns of a table. Give its path with --data.")

    if isinstance(data, Dataset):  # the run's own, which only the cache can give
        assert run is not None
        migrations.recover_data(run.manifest)
        if data.absent(sorted(request.image_sizes)):
            raise InputError(f"the run's data, {data.name}, is not in the cache. Give its path with --data.")
        dataset = data
    else:
        splits = migrations.splits_for(run.storage, run.manifest) if run else None
        dataset = prepare(data, request.image_sizes, columns, splits, splitting_of(request, run))

    if run:
        _refuse_other_pixels(dataset, run)
    if run and dataset.digest == run.manifest.data.digest:
        dataset = replace(dataset, notes=run.manifest.data.notes or dataset.notes)  # on how it was split then
        if request.splits_file:
            _check_same_splits(request.splits_file, dataset, run)

    for row in request.rows.values():
        row.input.check(dataset, row.architecture.name)
    return fixed_dataset(request, dataset, run)


def no_data_given(request: Request) -> InputError:
    """Return the error for a preset that has no data of its own."""
    return InputError(
        f"the preset {request.preset.name} is for your own images. Give their path with --data."
    )


def preview_dataset(request: Request, run: Run | None) -> Summary | None:
    """Describe the data at the request's path in seconds. Return None if it is named, or the run's own."""
    data = request.preset.data
    if not isinstance(data, str) or not data or named_source(data):
        return None
    splits = migrations.splits_for(run.storage, run.manifest) if run else None
    return preview(data, request.preset.columns, splits, splitting_of(request, run))


def _refuse_other_pixels(dataset: Dataset, run: Run) -> None:
    """Refuse transparent images for a run that began without their transparency, and say why."""
    stored = run.manifest.data
    if dataset.transparent_count and not stored.transparent_count and dataset.counts == stored.counts:
        raise InputError(
            f"{dataset.name} has {count(dataset.transparent_count, 'image')} with transparent parts, which "
            f"are put on a background. {run.storage} began with their colours alone, or with other images, "
            "so new trials would be unlike its own. Choose another --out."
        )


def splitting_of(request: Request, run: Run | None) -> Splitting:
    """Return how the request's data is to be split, where no run has settled that."""
    stored = run.manifest.data.columns if run else None
    groups = request.preset.columns.group
    return Splitting(
        folds=request.settings.folds or 0,
        file=request.splits_file,
        keep_leaks=request.settings.keep_leaks,
        trusts_given=request.settings.keep_leaks and _is_a_benchmark(request, run),
        # A run goes on with the groups that it began with.
        keeps_groups=bool(stored and stored.has_groups and len(stored.group) == len(set(groups))),
        keeps_folders=run is not None and stored is None,
        is_continued=run is not None,
    )


def _is_a_benchmark(request: Request, run: Run | None) -> bool:
    """Tell whether the data is the paper's or like it, and nobody has asked what its splits share."""
    data = request.preset.data
    if isinstance(data, Dataset) or request.options.given(Settings).get("keep_leaks"):
        return False
    if run and run.manifest.data.copy_count is not None:
        return False
    if named_source(data):
        return True
    is_unchecked_run = run is not None and not run.manifest.data.rows_key
    return not is_unchecked_run and is_like_clevr_hans(str(data), request.preset.columns)


def _check_same_splits(file: SplitsFile, dataset: Dataset, run: Run) -> None:
    """Refuse a file of splits that the run could not have begun with."""
    stored = stored_splits(dataset)
    filed = file.matched(stored.names, stored.source_splits)
    given = {split for image, split in zip(filed, stored.splits, strict=True) if split == image.split}
    moved = []
    for image, split, fold in zip(filed, stored.splits, stored.test_folds, strict=True):
        was_made = split not in given and image.split not in ("test", "dropped")
        has_leaked = split == "dropped" and image.split != "test"
        if (split != image.split and not was_made and not has_leaked) or (fold or 0) != image.fold:
            moved.append(image.name)
    if moved:
        raise InputError(
            f"{run.storage} began with other splits than {file.path} gives {first_few(moved, 3)}. "
            "Leave out --splits, or choose another --out."
        )
