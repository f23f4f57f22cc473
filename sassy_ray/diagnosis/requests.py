"""What `sassy audit` and `sassy explain` answer, for any trial of a stored run."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from sassy_ray.clevr.diagnoses.reliance import reliance
from sassy_ray.common.errors import InputError
from sassy_ray.data.images import load_images
from sassy_ray.diagnosis.attribution import coarse, lit, mistakes, object_weights, pixel_weights
from sassy_ray.diagnosis.subject import Subject
from sassy_ray.inputs.pixels import network_input
from sassy_ray.runs.diagnoses import Insight
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.storage import Storage
from sassy_ray.study.complications import NONE, as_condition
from sassy_ray.study.trial import Trial
from sassy_ray.training.trained import architecture_of, named_images


def subject_of(storage: Storage, run: Manifest, trial: Trial, trust_code: bool, needs_train: bool) -> Subject:
    is_own = any(part.code for part in run.complications[trial.complication].parts)
    if is_own and needs_train:
        raise InputError(
            f"the run does not keep the code of {trial.complication}, "
            "so it has only the audit that its sweep made. Leave out --model and --seed."
        )
    model = architecture_of(storage, run, trial.model, trial.model, trust_code)
    return Subject(storage, run, trial, model, as_condition(NONE if is_own else trial.complication))


def explain(subject: Subject) -> Insight:
    return (reliance if subject.architecture.input.gives_tables else mistakes)(subject)


def explain_images(subject: Subject, images: Sequence[str]) -> Iterator[tuple[dict[str, Any], bytes | None]]:
    """Each image's prediction with an `attribution`, by object or on a grid, and for a grid a picture."""
    model = subject.model
    for name, picture in (each for given in images for each in named_images(given)):
        (answer,), image = (
            model.predict(name or ""),
            load_images([picture], model.image_size)[0] / np.float32(255),
        )
        if subject.architecture.input.gives_tables:
            table = model.perception(network_input(torch.from_numpy(image[None])))[0]
            yield answer | {"attribution": object_weights(model, table, answer["label"])}, None
        else:
            weights = pixel_weights(model, image, answer["label"])
            yield answer | {"attribution": coarse(weights)}, lit(image, weights)
