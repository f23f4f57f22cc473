"""Which parts of an image made a model give its answer."""

from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn import functional as F

from sassy_ray.clevr.models.logic_reasoner import LogicReasoner
from sassy_ray.clevr.scenes.objects import PRESENCE
from sassy_ray.diagnosis.subject import Subject, png
from sassy_ray.inputs.pixels import network_input
from sassy_ray.runs.diagnoses import MISTAKES, Insight
from sassy_ray.runs.records import read_record
from sassy_ray.training.trained import TrainedModel

SHOWN = 3  # mistakes
STEPS = 8  # from a gray image to the real one
GRID = 16  # cells along a side


def pixel_weights(model: TrainedModel, image: np.ndarray, label: int) -> np.ndarray:
    """(size, size) up to 1: Captum's integrated gradients of the class's probability, smoothed."""
    from captum.attr import IntegratedGradients

    inputs = network_input(torch.from_numpy(image[None])).contiguous()
    method = IntegratedGradients(lambda images: model(images).softmax(1))
    found = method.attribute(inputs, target=label, n_steps=STEPS, internal_batch_size=2)[0].abs().sum(0)
    smooth = gaussian_filter(found.detach().numpy(), len(image) / 40)
    return smooth / max(smooth.max(), 1e-30)


def coarse(weights: np.ndarray) -> list[list[float]]:
    return F.adaptive_avg_pool2d(torch.from_numpy(weights)[None].double(), GRID)[0].round(decimals=3).tolist()


def lit(image: np.ndarray, weights: np.ndarray) -> bytes:
    """The image in pale gray, and red where it counted."""
    pale, heat = 0.35 + 0.65 * image.mean(2, keepdims=True), 0.85 * weights[..., None] ** 2
    return png((1 - heat) * pale + heat * np.array([0.85, 0.05, 0.05]))


@torch.no_grad()
def object_weights(model: TrainedModel, table: Tensor, label: int) -> list[float]:
    """For each object that `predict` lists of a table, how far the class's probability falls without it."""
    is_listed = table[:, PRESENCE] >= 0.5
    if isinstance(model.reasoner, LogicReasoner):
        is_listed[[slot for _, slot in model.reasoner.witnesses(table, label)]] = True
    present = is_listed.nonzero()[:, 0]
    tables = table.repeat(len(present) + 1, 1, 1)
    tables[torch.arange(len(present)) + 1, present] = 0
    chances = model.reasoner(tables).softmax(1)[:, label]
    return (chances[0] - chances[1:]).tolist()


def mistakes(subject: Subject) -> Insight:
    """The worst group's most confident ones on test."""
    model, data = subject.model, subject.run.data  # first, since it refuses an unfinished trial
    subject.require_data()
    record = read_record(subject.storage, subject.trial)
    assert record
    rows = record.predictions.filter(
        (pc.field("split") == "test") & (pc.field("selection") == subject.run.selection)
    )
    labels, said, sure = (rows[name].to_numpy() for name in ("label", "prediction", "confidence"))
    chosen = subject.spec.chosen("test")
    worst = (np.bincount(chosen.groups, labels != said) / np.bincount(chosen.groups).clip(1)).argmax()
    wrong = np.flatnonzero((chosen.groups == worst) & (labels != said))
    places, pictures = wrong[np.argsort(-sure[wrong], kind="stable")[:SHOWN]], []
    found: list[dict[str, Any]] = []
    for place, image in zip(places, subject.images("test", places), strict=True):
        pictures += [png(image), lit(image, pixel_weights(model, image, int(said[place])))]
        found.append(
            {
                "image": str(chosen.names[place]),
                "said": data.class_title(said[place]),
                "confidence": float(sure[place]),
            }
        )
    return Insight(subject.trial, MISTAKES, {"group": chosen.group_names[worst], "images": found}, pictures)
