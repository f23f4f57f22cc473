"""Finds the images of an outside set that share a subject or a picture with a run's.

They are linked just as the images of one dataset are when it is split: by subjects, by exact and near copies,
and by chains of those.
"""

import hashlib
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from PIL import Image

from sassy_ray.common.cache import atomic, cache_dir, digest
from sassy_ray.data import cached_copies, copies
from sassy_ray.data.arrays import in_batches, is_whole
from sassy_ray.data.images import load_images
from sassy_ray.data.listing import ListedRows
from sassy_ray.data.same_picture import SIDE
from sassy_ray.data.stored_splits import StoredSplits
from sassy_ray.data.tables.subjects import subject_keys
from sassy_ray.data.units import linked
from sassy_ray.evaluation.run_images import RunImages
from sassy_ray.runs.evaluations import COPY, LINKED, SHARED_SUBJECT

PIXELS_AT_ONCE = 512 * SIDE**2


@dataclass(frozen=True)
class Overlap:
    """How a run's images and an outside set's are linked. Each array has the run's first."""

    splits: StoredSplits
    pictures: np.ndarray  # a number that copies share
    identical: np.ndarray  # a number that images with the same pixels share
    subjects: list[np.ndarray]  # for each way to name them, the run's spelling of each subject, or ""
    all_units: np.ndarray  # a number that all linked images share

    @property
    def units(self) -> np.ndarray:
        """The unit of each outside image."""
        return self.all_units[self._ours :]

    def left_out(self, fold: int | None) -> np.ndarray:
        """Say for each outside image how it is linked to a fold's train or val, with "" if it is not."""
        seen = self._rows_in(fold, "train", "val")
        reasons = np.full(len(self.units), "", object)
        by_subject = [(SHARED_SUBJECT, subjects) for subjects in self.subjects]
        for reason, links in (LINKED, self.all_units), *by_subject, (COPY, self.pictures):
            in_seen = set(links[seen].tolist()) - {""}
            reasons[[link in in_seen for link in links[self._ours :].tolist()]] = reason
        return reasons

    def is_linked_to_test(self, fold: int | None) -> np.ndarray:
        """Tell for each outside image whether it shares a unit with a fold's test split."""
        return np.isin(self.units, self.all_units[self._rows_in(fold, "test")])

    def in_test_order(self, rows: np.ndarray, fold: int | None) -> np.ndarray:
        """Put first those of these outside images that are in a fold's test split, in that split's order.

        A perception that starts from noise draws it by an image's row, and so then gets the trial's draws.
        """
        places: dict[int, deque[int]] = defaultdict(deque)
        for place in self._rows_in(fold, "test"):
            places[self.identical[place]].append(place)
        keys = []
        for row in (rows + self._ours).tolist():
            free = places[self.identical[row]]
            keys.append(free.popleft() if free else row)
        return rows[np.argsort(keys)]

    @property
    def _ours(self) -> int:
        return len(self.splits.names)

    def _rows_in(self, fold: int | None, *names: str) -> list[int]:
        splits = self.splits.by_fold[fold - 1] if fold and self.splits.by_fold else self.splits.splits
        return [row for row, split in enumerate(splits) if split in names]


def find_overlap(ours: RunImages, rows: ListedRows, ids: Sequence[Sequence[str]]) -> Overlap:
    """Link an outside set's images, which the cache holds at the size of `ours`, to a run's.

    `ids` has each way in which the run may name those images' subjects. With none, only copies link the two.
    """
    splits = ours.splits
    pictures, identical = _copies(ours, rows)
    no_link = [""] * len(splits.names)
    our_subjects = _keys(splits.subjects)
    known = set(our_subjects) - {""}
    subjects = [our_subjects + [key if key in known else "" for key in _keys(names)] for names in ids]
    links: list[Iterable] = [pictures.tolist(), *subjects, splits.units, no_link + rows.subjects]
    units = np.array(linked(len(pictures), links))
    return Overlap(splits, pictures, identical, [np.array(each, object) for each in subjects], units)


def _keys(subjects: Sequence[str]) -> list[str]:
    return subject_keys(pd.Series(subjects, dtype=str)).tolist()


def _copies(ours: RunImages, rows: ListedRows) -> tuple[np.ndarray, np.ndarray]:
    """Number the run's images and then the set's, first by their picture and then by their very pixels."""
    count = len(ours.splits.names)
    # The set's are searched in the order of their store, so that no name or label changes what is found.
    theirs = rows.store.images(np.arange(len(rows)), ours.size)
    sets = [theirs] if ours.pixels is None else [ours.pixels, theirs]
    searched = sum(map(len, sets))
    at_once = max(1, PIXELS_AT_ONCE // ours.size**2)
    with tempfile.TemporaryFile(dir=rows.store.folder) as file:
        hashes = []
        for batch in (batch for pixels in sets for batch in in_batches(pixels, at_once)):
            if ours.size != SIDE:
                batch = load_images(map(Image.fromarray, batch), SIDE)
            file.write(batch.tobytes())
            hashes += [hashlib.sha256(image.tobytes()).hexdigest() for image in batch]
        file.flush()

        settled = count if ours.has_near_copies else 0
        cached = cache_dir() / "overlaps" / f"{digest(cached_copies.VERSION, settled, hashes)[:32]}.npy"
        if not is_whole(cached):
            images = np.memmap(file, np.uint8, "r", shape=(searched, SIDE, SIDE, 3))
            clusters = copies.find_copies(images, settled)
            with atomic(cached) as scratch:
                np.save(scratch, clusters)

    unsearched = count + len(rows) - searched  # of the run's images, each of which is then like no other
    order = np.concatenate([np.arange(count), count + rows.store_indices])

    def for_all(numbers: np.ndarray) -> np.ndarray:
        return np.concatenate([np.arange(unsearched), unsearched + numbers])[order]

    return for_all(np.load(cached)), for_all(np.array(linked(searched, [hashes])))
