"""Searches a pool of images, and puts each confirmed slice in words, figures and pictures."""

import numpy as np
from threadpoolctl import threadpool_limits

from sassy_ray.common.seeding import stream
from sassy_ray.data.dataset import Dataset
from sassy_ray.diagnosis.finished import FinishedTrial
from sassy_ray.diagnosis.pictures import thumbnail
from sassy_ray.diagnosis.slices.content import MOST_PICTURED, PICTURES, Pictured, WeakSlice, WeakSlices
from sassy_ray.diagnosis.slices.image_facts import read_facts
from sassy_ray.diagnosis.slices.pool import Pool, gather
from sassy_ray.diagnosis.slices.search import Found, Slice, weak_slices
from sassy_ray.diagnosis.slices.weakness import accuracy_interval

LARGE_DIFFERENCE = 0.8  # standard deviations, from which a property sets a cluster apart
MOST_ADJECTIVES = 2
MOST_OVERLAPPING = 2  # columns that a description names besides its own


def examine(finished: FinishedTrial, made_from: str) -> tuple[WeakSlices, list[bytes]]:
    """Look for the weak slices of a trial's model. Return what was found, and its pictures."""
    pool = gather(finished, read_facts(finished.storage))
    with threadpool_limits(1):  # with more, the order of a sum would depend on the machine
        is_guesswork = pool.is_guesswork
        found = Found([], 0) if is_guesswork else weak_slices(pool.candidates(), pool.outcomes)

    in_any_slice = [index for each in found.slices for index in each.members]
    slices: list[WeakSlice] = []
    pictures = []
    for each in found.slices:
        examples = []
        ordinary = []
        if len(slices) < MOST_PICTURED:
            in_no_slice = np.setdiff1d(each.others, in_any_slice)
            examples = _sample(each.members)
            ordinary = _sample(in_no_slice if len(in_no_slice) >= PICTURES else each.others)
        slices.append(_measured(each, pool, finished.data, examples, ordinary))
        pictures += [thumbnail(pool.image(index)) for index in [*examples, *ordinary]]

    needs_path = any(each["group_column"] for each in slices)
    content = WeakSlices(
        slices=slices,
        tested=found.tested,
        seeds=pool.seeds,
        selection=finished.manifest.settings.select,
        columns=[trait.name for trait in pool.traits if trait.wording is None],
        has_facts=pool.facts is not None,
        is_guesswork=is_guesswork,
        made_from=made_from,
        data_path=pool.facts.data_path if pool.facts and needs_path else "",
    )
    return content, pictures


def _sample(images: np.ndarray) -> list[int]:
    """Choose images at random, so that they show what is typical, and not what is worst."""
    return stream(0, "pictures").permutation(images)[:PICTURES].tolist()


def _measured(found: Slice, pool: Pool, data: Dataset, examples: list[int], ordinary: list[int]) -> WeakSlice:
    right = pool.outcomes.right
    interval = accuracy_interval(right[found.members], pool.units[found.members])
    answers = pool.answers_on(found.members)

    def pictured(images: list[int]) -> list[Pictured]:
        return [Pictured(image=str(pool.names[index]), right=float(right[index])) for index in images]

    return WeakSlice(
        label=found.label,
        description=_description(found, pool, data),
        group_column=found.candidate.column if found.candidate.makes_groups else "",
        images=pool.names[found.members].tolist(),
        units=len(np.unique(pool.units[found.members])),
        accuracy=float(right[found.members].mean()),
        low=interval.low,
        high=interval.high,
        other_images=len(found.others),
        other_accuracy=float(right[found.others].mean()),
        taken_for=int(np.bincount(answers[answers != found.label]).argmax()),
        examples=pictured(examples),
        ordinary=pictured(ordinary),
    )


def _description(found: Slice, pool: Pool, data: Dataset) -> str:
    """Say what marks a slice, and which other columns mark much of it too."""
    text = found.candidate.description
    if found.candidate.source == "cluster":
        text += _what_sets_apart(found, pool, data)

    named = {found.candidate.column}
    overlapping = []
    for candidate in found.overlapping:
        if candidate.source == "column" and candidate.column not in named:
            named.add(candidate.column)
            overlapping.append(candidate.description.removeprefix("images "))
    if overlapping:
        text += f", which overlap those {' and those '.join(overlapping[:MOST_OVERLAPPING])}"
    return text


def _what_sets_apart(found: Slice, pool: Pool, data: Dataset) -> str:
    """Say in brackets how a cluster differs from the rest of its class, and whose company it keeps."""
    differences = {}
    for trait in pool.traits:
        if trait.wording is None:
            continue
        inside = trait.values[found.members]
        outside = trait.values[found.others]
        spread = np.sqrt((inside.var() + outside.var()) / 2)
        difference = (inside.mean() - outside.mean()) / (spread + 1e-6)
        if abs(difference) >= LARGE_DIFFERENCE:
            differences[trait.wording.high if difference > 0 else trait.wording.low] = abs(difference)

    clauses = []
    if adjectives := sorted(differences, key=differences.__getitem__, reverse=True)[:MOST_ADJECTIVES]:
        clauses.append(f"{' and '.join(adjectives)} than the rest")
    class_sizes = np.bincount(pool.labels[found.candidate.is_member & pool.is_fitted])
    commonest = int(class_sizes.argmax())
    if commonest != found.label and class_sizes[commonest] > class_sizes.sum() / 2:
        clauses.append(f"a look more usual for {data.class_title(commonest)}")
    return f" ({'; '.join(clauses)})" if clauses else ""
