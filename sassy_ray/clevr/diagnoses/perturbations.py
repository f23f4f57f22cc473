"""Changes object tables, and measures how far a model's probability of a class falls as a result."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sassy_ray.clevr.models.logic_reasoner import LogicReasoner
from sassy_ray.clevr.scenes.objects import ATTRIBUTES, COLUMNS, PRESENCE


class Trait(NamedTuple):
    """A word that describes objects, such as "gray", on the objects of one shape."""

    attribute: str  # such as "color"
    word: str
    shape: str | None  # None if the word is itself a shape


def trait_falls(
    tables: Tensor, probability: Callable[[Tensor], Tensor], rng: np.random.Generator
) -> Iterator[tuple[Trait, Tensor]]:
    """Yield each trait in the binarised tables, with the fall in each one's probability when it is changed.

    Every object that has the trait gets another word in its place, at random.
    """
    for trait in _all_traits():
        objects = _objects_with(tables, trait)
        if not objects.any():
            continue
        versions = [tables, _with_other_words(tables, objects, trait, rng), tables * ~objects[..., None]]
        affected = objects.any(1)
        before, changed, removed = probability(torch.cat([each[affected] for each in versions])).chunk(3)
        # A change may also make an idle object complete another class's rule. Its removal cannot.
        falls = torch.zeros(len(tables))
        falls[affected] = before - changed.maximum(removed)
        yield trait, falls


@torch.no_grad()
def object_falls(reasoner: nn.Module, seen: Tensor, label: int) -> list[float]:
    """Return how far a class's probability falls without each object that `predict` lists of an image.

    `seen` is the image's table, or its several draws. Each draw then loses the slot that is most like it.
    """
    table = seen
    witnesses = []
    if isinstance(reasoner, LogicReasoner):
        table = reasoner.clearest_draw(seen, label)
        witnesses = [slot for _, slot in reasoner.witnesses(table, label)]
    is_listed = table[:, PRESENCE] >= 0.5
    is_listed[witnesses] = True

    versions = [seen]
    for listed in table[is_listed]:
        most_alike = (seen - listed).square().sum(-1).argmin(-1)
        is_removed = nn.functional.one_hot(most_alike, len(table)).bool()
        versions.append(seen.masked_fill(is_removed[..., None], 0))
    probabilities = reasoner(torch.stack(versions)).softmax(1)[:, label]
    return (probabilities[0] - probabilities[1:]).tolist()


def _all_traits() -> Iterator[Trait]:
    for attribute, words in ATTRIBUTES.items():
        shapes = [None] if attribute == "shape" else ATTRIBUTES["shape"]
        for word in words:
            for shape in shapes:
                yield Trait(attribute, word, shape)


def _objects_with(tables: Tensor, trait: Trait) -> Tensor:
    """Return whether each of the (tables, slots) holds an object with the trait."""

    def has(attribute: str, word: str) -> Tensor:
        return tables[..., COLUMNS[attribute]][..., ATTRIBUTES[attribute].index(word)] > 0

    objects = (tables[..., PRESENCE] > 0) & has(trait.attribute, trait.word)
    if trait.shape:
        objects &= has("shape", trait.shape)
    return objects


def _with_other_words(tables: Tensor, objects: Tensor, trait: Trait, rng: np.random.Generator) -> Tensor:
    """Return a copy of the tables in which each of the objects has any word but the trait's."""
    words = ATTRIBUTES[trait.attribute]
    offsets = rng.integers(1, len(words), int(objects.sum()))
    others = (words.index(trait.word) + offsets) % len(words)
    changed = tables.clone()
    changed[..., COLUMNS[trait.attribute]][objects] = torch.eye(len(words))[others]
    return changed
