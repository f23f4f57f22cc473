"""Brings the data and the pre-trained weights that a request names into the cache, and checks them."""

from sassy_ray.common.errors import InputError
from sassy_ray.config.request import Request
from sassy_ray.data.columns import Columns
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.preparation import prepare
from sassy_ray.models import imagenet, timm_hub
from sassy_ray.models.weights import Weights
from sassy_ray.runs import migrations
from sassy_ray.runs.opening import Run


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

    A run that is continued keeps the splits that it started with.
    """
    data = request.preset.data
    columns = request.preset.columns
    if data == "":
        raise InputError(
            f"the preset {request.preset.name} is for your own images. Give their path with --data."
        )
    own_columns = data.columns if isinstance(data, Dataset) else None
    if not isinstance(data, str) and columns not in (Columns(), own_columns):
        raise InputError("--label and --group name columns of a table. Give its path with --data.")

    if isinstance(data, Dataset):  # the run's own, which only the cache can give
        assert run is not None
        migrations.recover_data(run.manifest)
        if data.absent(sorted(request.image_sizes)):
            raise InputError(f"the run's data, {data.name}, is not in the cache. Give its path with --data.")
        dataset = data
    else:
        splits = migrations.splits_for(run.storage, run.manifest) if run else None
        dataset = prepare(data, request.image_sizes, columns, splits=splits)

    for row in request.rows.values():
        row.input.check(dataset, row.architecture.name)
    return dataset
