"""Matches an outside set's classes to a run's by their names, and never by their positions."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from sassy_ray.common.errors import InputError, first_few, unknown
from sassy_ray.common.terminal import count, shell_word
from sassy_ray.data.catalogue import folder_number
from sassy_ray.data.dataset import UNKNOWN, Dataset
from sassy_ray.data.listing import Listing

MOST_NAMED = 12  # classes, in one sentence


@dataclass(frozen=True)
class ClassMatch:
    """Which of the run's classes each of the set's is."""

    names: list[str]  # of the set's classes
    labels: np.ndarray  # the run's label for each of them, or UNKNOWN for a new one
    run_names: list[str]

    def notes(self, own_labels: np.ndarray) -> list[str]:
        """Name the classes that go by another name, and those that are new, given each image's class."""
        sizes = np.bincount(own_labels, minlength=len(self.names))
        renamed = []
        new = []
        for name, label, size in zip(self.names, self.labels.tolist(), sizes.tolist(), strict=True):
            if label == UNKNOWN:
                new.append(f"{name} ({count(size, 'image')})")
            elif name != self.run_names[label]:
                renamed.append(f"{name} as {self.run_names[label]}")
        notes = []
        if renamed:
            notes.append(f"Classes are read under the run's names: {first_few(renamed, MOST_NAMED)}.")
        if new:
            notes.append(
                f"Not scored, since the run has no such class: {first_few(new, MOST_NAMED)}. "
                "A model can only give those images a wrong class."
            )
        return notes


def match_classes(listing: Listing, data: Dataset, renames: Mapping[str, str], source: str) -> ClassMatch:
    """Match a listing's classes to a run's, or refuse if they share none.

    `renames` has the run's name for any class that the set calls otherwise.
    """
    run_names = _names(data)
    # A table may number its classes where their folders name them, and the run may go by either.
    namings = [names for names in (listing.class_folders, listing.class_names) if names]
    for theirs, ours in renames.items():
        if not any(theirs in names for names in namings):
            raise InputError(f"--classes: {source} has an {unknown('class', theirs, namings[0])}")
        if ours not in run_names:
            raise InputError(f"--classes: the run has an {unknown('class', ours, run_names)}")

    def match(names: list[str]) -> ClassMatch:
        return ClassMatch(names, _labels([renames.get(name, name) for name in names], run_names), run_names)

    def merit(each: ClassMatch) -> tuple[int, int]:
        return len(renames.keys() & set(each.names)), int((each.labels != UNKNOWN).sum())

    best = max(map(match, namings), key=merit)
    if (best.labels == UNKNOWN).all():
        raise InputError(
            f"{source} has none of the run's classes. It has {first_few(best.names, MOST_NAMED)}, and the "
            f"run has {first_few(run_names, MOST_NAMED)}. Name its column or level of classes with --label, "
            f"or say which is which, as in --classes {shell_word(f'{best.names[0]}={run_names[0]}')}."
        )
    return best


def class_recogniser(data: Dataset, renames: Mapping[str, str]) -> Callable[[str], bool]:
    """Return a function that tells whether a name would be taken for one of a run's classes."""
    spellings = set(map(_spelling, _names(data)))
    return lambda name: name in renames or _spelling(name) in spellings


def _names(data: Dataset) -> list[str]:
    return [data.class_name(label) for label in range(data.classes)]


def _labels(names: list[str], run_names: list[str]) -> np.ndarray:
    """Return the run's label for each name: that of the same name, or else of the only one spelt alike."""
    exact = {name: label for label, name in enumerate(run_names)}
    alike = defaultdict(list)
    for name, label in exact.items():
        alike[_spelling(name)].append(label)
    labels = []
    for name in names:
        candidates = [exact[name]] if name in exact else alike[_spelling(name)]
        labels.append(candidates[0] if len(candidates) == 1 else UNKNOWN)
    return np.array(labels)


def _spelling(name: str) -> str:
    """Return what is the same for `Dog` and `dog`, and for `3` and `class_3`."""
    number = folder_number(name)
    return unicodedata.normalize("NFC", name).casefold() if number is None else str(number)
