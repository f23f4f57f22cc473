"""Makes a trial's file, and checks that it gives the run's own answers."""

from decimal import ROUND_UP, Context
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from sassy_ray.common.errors import InputError
from sassy_ray.diagnosis.finished import FinishedTrial
from sassy_ray.exporting.conversion import ImagesToProbabilities, as_onnx, as_pt2, run_pt2
from sassy_ray.exporting.destination import ONNX, PT2
from sassy_ray.exporting.onnx_runtime import run_onnx
from sassy_ray.exporting.refusal import NotExportable
from sassy_ray.models.probing import probe_images
from sassy_ray.runs.results import answers_of
from sassy_ray.usercode.faults import users_code

TOLERANCE = 1e-4  # of any class's probability
ROUNDING_MARGIN = 4  # two ways to round a model differ, so one's error only suggests the other's size
BATCH_SIZES = (1, 3, 8)  # none of which a model is traced with
IMAGES = sum(BATCH_SIZES)

FORMATS = {ONNX: (as_onnx, run_onnx), PT2: (as_pt2, run_pt2)}  # what makes each kind of file, and runs it


class Reference(NamedTuple):
    """Images to check a file on."""

    images: np.ndarray  # (IMAGES, 3, size, size), in [0, 1]
    stored: np.ndarray | None = None  # the run's probabilities for them, if they are its test images
    why_not_stored: str = ""  # as a clause


def checked_file(finished: FinishedTrial, tested: pa.Table, device: str, suffix: str) -> tuple[bytes, str]:
    """Return the content of a trial's file, and a sentence on how it was checked.

    `tested` has the trial's predictions on test, at its selected epoch, and `device` is what computed them.
    """
    size = finished.model.image_size
    model = ImagesToProbabilities(finished.model).eval().requires_grad_(False)
    reference = _reference(finished, tested)
    with users_code(f"running {finished.trial.model}"):
        expected, again = (model(torch.from_numpy(reference.images)).numpy() for _ in range(2))
    if not np.isfinite(expected).all():
        raise NotExportable("some of its answers are not numbers")
    if _difference(expected, again) > TOLERANCE:
        raise NotExportable("it gives other answers each time, as with dropout that stays on")

    convert, run = FORMATS[suffix]
    content = convert(model, size)
    batches = np.split(reference.images, np.cumsum(BATCH_SIZES)[:-1])
    answers = run(content, batches)
    if [each.shape for each in answers] != [(batch, expected.shape[1]) for batch in BATCH_SIZES]:
        raise NotExportable("at some batch size, the file does not give a row for each image")

    found = np.concatenate(answers)
    if (difference := _difference(found, expected)) > TOLERANCE:
        raise NotExportable(
            f"the file's probabilities differ from the model's by {difference:.1g}, and the limit is "
            f"{TOLERANCE:g}. One cause is an answer that depends on the other images in its batch"
        )
    if reference.stored is None:
        return content, (
            f"On {IMAGES} made-up images, its probabilities are within {_rounded_up(difference)} of the "
            f"trained model's. They were not compared with the run's own, since {reference.why_not_stored}."
        )

    difference = _difference(found, reference.stored)
    limit, cause = TOLERANCE, ""
    precision = finished.manifest.settings.precision
    if difference > TOLERANCE and (precision, device) != ("float32", "cpu"):
        limit += ROUNDING_MARGIN * _difference(_in_bfloat16(model, reference.images), expected)
        cause = f" The run scored in {precision} on {device}, which rounds differently."
    if difference > limit:
        raise NotExportable(
            f"the file's probabilities differ from those that the run stored by {difference:.2g}, and the "
            f"limit is {limit:.2g}. One cause is a model that keeps what it learns outside its state dict"
        )
    return content, (
        f"On the test images that it is least sure of, its probabilities are within "
        f"{_rounded_up(difference)} of those that the run stored.{cause}"
    )


def _in_bfloat16(model: ImagesToProbabilities, images: np.ndarray) -> np.ndarray:
    """Return a model's answers in the coarsest arithmetic that a run can use."""
    with torch.autocast("cpu", torch.bfloat16):
        return model(torch.from_numpy(images)).numpy()


def _reference(finished: FinishedTrial, tested: pa.Table) -> Reference:
    """Take the test images that a trial is least sure of, since a probability near 1 hides a fault."""
    stored = answers_of(tested).probabilities
    if stored is None:
        return _made_up(finished, "the release that trained it stored none")
    if not finished.has_complication_code:
        return _made_up(finished, "the run does not keep the code of its complication")
    try:
        finished.require_data()
    except InputError:
        return _made_up(finished, "its images are not in the cache")

    least_sure = np.resize(stored.max(axis=1).argsort(kind="stable"), IMAGES)
    rows = {name: row for row, name in enumerate(finished.data.split("test").names.tolist())}
    names = tested["image"].take(least_sure).to_pylist()
    images = finished.images("test", np.array([rows[name] for name in names]))
    return Reference(np.ascontiguousarray(images.transpose(0, 3, 1, 2)), stored[least_sure])


def _made_up(finished: FinishedTrial, why: str) -> Reference:
    probes = (probe_images(finished.model.image_size).numpy() + 1) / 2
    return Reference(np.resize(probes, (IMAGES, *probes.shape[1:])), why_not_stored=why)


def _difference(first: np.ndarray, second: np.ndarray) -> float:
    """Return the largest difference between two sets of probabilities. One that is no number differs by 1."""
    return float(np.nan_to_num(np.abs(first - second), nan=1).max())


def _rounded_up(difference: float) -> str:
    """Write a difference rounded up to one digit, as in `0.000003`."""
    digit = Context(prec=1, rounding=ROUND_UP).create_decimal(str(max(difference, 1e-7)))
    return f"{digit:f}"
