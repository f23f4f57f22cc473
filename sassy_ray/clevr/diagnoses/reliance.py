"""What a model on object tables relies on, by changing one word in them and watching its answer."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sassy_ray.clevr.models.slot_attention import binarise
from sassy_ray.clevr.scenes.objects import ATTRIBUTES, COLUMNS, PRESENCE
from sassy_ray.clevr.scenes.rules import ClassRule
from sassy_ray.common.seeding import stream
from sassy_ray.diagnosis.subject import Subject
from sassy_ray.runs.diagnoses import RELIANCE, Insight

IMAGES = 100  # of each class, from val
LEAST = 0.1  # fall in the class's mean probability that counts


def reliance(subject: Subject) -> Insight:
    feed, rules, found = subject.feed("val"), subject.run.known_rules, []
    for label in range(subject.run.data.classes):
        tables = binarise(feed.inputs((feed.labels == label).nonzero()[:IMAGES, 0]))
        details: list[dict[str, Any]] = []
        for attribute, word, shape, versions in _changes(tables, stream(0, "reliance", label)):
            before, changed, removed = subject.chances(torch.cat(versions))[:, label].chunk(3)
            # A change may also make an idle object complete another class's rule. Its removal cannot.
            if (fall := float((before - changed.maximum(removed)).sum()) / len(tables)) >= LEAST:
                asked = _asks(rules.classes[label], attribute, word, shape) if rules else None
                details.append({"word": word, "of": shape, "fall": fall, "in_rule": asked})
        details.sort(key=lambda each: -each["fall"])
        words = list(dict.fromkeys(each["word"] for each in details))
        unasked = [
            f"{each['word']} {each['of'] or ''}".strip() for each in details if each["in_rule"] is False
        ]
        name = subject.run.data.class_names[label] if subject.run.data.class_names else label
        found.append(
            {"class": name, "relies_on": words, "not_in_rule": unasked if rules else None, "details": details}
        )
    return Insight(subject.trial, RELIANCE, found, [])


def _changes(tables: Tensor, rng: np.random.Generator) -> Iterator[tuple[str, str, str | None, list[Tensor]]]:
    """Every object of one shape that has a word gets another in its place, at random. So does each shape.

    Gives the tables that have such objects: as they are, so changed, and without those objects.
    """
    for attribute, words in ATTRIBUTES.items():
        for place, word in enumerate(words):
            for number, shape in [(0, None)] if attribute == "shape" else enumerate(ATTRIBUTES["shape"]):
                objects = (tables[..., COLUMNS[attribute]][..., place] > 0) & (tables[..., PRESENCE] > 0)
                objects &= shape is None or tables[..., COLUMNS["shape"]][..., number] > 0
                if count := int(objects.sum()):
                    changed, others = (
                        tables.clone(),
                        (place + rng.integers(1, len(words), count)) % len(words),
                    )
                    changed[..., COLUMNS[attribute]][objects] = torch.eye(len(words))[others]
                    versions = tables, changed, tables * ~objects[..., None]
                    yield attribute, word, shape, [each[objects.any(1)] for each in versions]


def _asks(rule: ClassRule, attribute: str, word: str, shape: str | None) -> bool:
    wanted = (dict(pattern.required) for pattern in rule.patterns)
    return any(
        each.get(attribute) == word and (not shape or each.get("shape", shape) == shape) for each in wanted
    )
