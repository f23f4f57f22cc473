"""Prepares an outside set for a run: its images in the cache, with the run's labels, less what trials saw."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from sassy_ray.common.cache import digest
from sassy_ray.common.errors import InputError, first_few
from sassy_ray.common.terminal import count, say
from sassy_ray.data.caching import cache_images, cache_rows
from sassy_ray.data.checksums import checksum_of
from sassy_ray.data.columns import Columns
from sassy_ray.data.dataset import UNKNOWN, Dataset
from sassy_ray.data.file_state import file_state
from sassy_ray.data.identity import ListedDataset
from sassy_ray.data.listing import ListedRows, Listing
from sassy_ray.data.partition import DROPPED, TEST, Partition
from sassy_ray.data.units import Units
from sassy_ray.data.unsplit import read_unsplit
from sassy_ray.evaluation.classes import MOST_NAMED, ClassMatch, class_recogniser, match_classes
from sassy_ray.evaluation.overlap import Overlap, find_overlap
from sassy_ray.evaluation.run_images import RunImages
from sassy_ray.evaluation.subjects import subject_ids, subjects_warning
from sassy_ray.runs.evaluations import COPY, LINKED, NEW_CLASS, SHARED_SUBJECT
from sassy_ray.runs.manifest import Manifest
from sassy_ray.study.trial import fold_numbers

LINKS = {COPY: "as a copy", SHARED_SUBJECT: "by subject", LINKED: "by a chain of subjects and copies"}


@dataclass(frozen=True)
class PreparedSet:
    """An outside set whose images are in the cache. Its arrays have a value for each listed image."""

    source: str  # the data's own name
    run_data: Dataset
    listing: Listing
    rows: ListedRows
    classes: ClassMatch
    overlap: Overlap
    warnings: list[str]  # on what could not be checked

    @cached_property
    def labels(self) -> np.ndarray:
        """The run's label for each image, or UNKNOWN."""
        return self.classes.labels[self.rows.labels]

    @cached_property
    def left_out(self) -> dict[int | None, np.ndarray]:
        """For each of the run's folds, why each image is not scored. It is empty for one that is."""
        return {
            fold: np.where(self.labels == UNKNOWN, NEW_CLASS, self.overlap.left_out(fold))
            for fold in fold_numbers(self.run_data.folds)
        }

    @cached_property
    def scored_rows(self) -> dict[int | None, np.ndarray]:
        """For each of the run's folds, the images that its trials are scored on, in that order."""
        return {
            fold: self.overlap.in_test_order(np.flatnonzero(reasons == ""), fold)
            for fold, reasons in self.left_out.items()
        }

    def as_test_split(self, fold: int | None) -> Dataset:
        """Cache a dataset whose test split is what a fold's trials are scored on, and that has no other."""
        scored = self.scored_rows[fold].tolist()
        order = scored + np.flatnonzero(self.left_out[fold] != "").tolist()
        listed = list(self.listing)
        images = [replace(listed[row], label=max(0, int(self.labels[row]))) for row in order]
        rows = ListedRows(
            names=[image.name for image in images],
            source_splits=["test"] * len(order),
            checksums=[self.rows.checksums[row] for row in order],
            subjects=[image.subject for image in images],
        )
        content = _digest_of_each(
            (checksum.hex(), image.name, image.label, image.group, image.subject, image.scene)
            for checksum, image in zip(rows.checksums, images, strict=True)
        )
        dataset = Dataset(
            name=self.source,
            digest=digest("outside", content, len(scored), self.run_data.classes, self.listing.group_values),
            classes=self.run_data.classes,
            counts={"train": 0, "val": 0, "test": len(scored)},
            rendered=False,
            class_names=self.run_data.class_names,
            group_values=self.listing.group_values,
        )
        codes = np.where(np.arange(len(order)) < len(scored), TEST, DROPPED).astype(np.int8)
        listing = replace(self.listing, by_split={"test": images})
        listed_dataset = ListedDataset(dataset, listing, rows, Units.of(rows), Partition(codes[None]), {})
        cache_rows(listed_dataset, check_unchanged=lambda: None)
        return dataset

    def notes(self) -> list[str]:
        """Say what is not scored, and why."""
        notes = [*self.listing.notes, *self.classes.notes(np.array(self.rows.labels))]
        ours, theirs = (
            each.label if each else None for each in (self.run_data.columns, self.listing.columns)
        )
        if theirs and theirs != ours:
            notes.append(f"Its labels are from {theirs}, and the run's from {ours or 'folders'}.")
        scored = np.concatenate(list(self.scored_rows.values()))
        present = set(self.labels[scored].tolist())
        missing = [name for label, name in enumerate(self.classes.run_names) if label not in present]
        if missing:
            notes.append(
                f"It has no image to score of {first_few(missing, MOST_NAMED)}. Balanced accuracy is the "
                "mean over the other classes, and an image that is given a missing class counts as wrong."
            )
        if seen := self.seen_text():
            notes.append(f"Left out, as linked to train or val: {seen}.{self.advice_on_ids()}")
        tested = {
            row
            for fold, rows in self.scored_rows.items()
            for row in rows[self.overlap.is_linked_to_test(fold)[rows]].tolist()
        }
        if tested:
            notes.append(
                f"The run's own test split shares a subject or a picture with {len(tested):,} of the scored "
                "images, so those are no new evidence."
            )
        return notes

    def seen_text(self) -> str:
        """Count the images that are linked to train or val, as in `3 as a copy, 5 by subject`, or give ""."""
        by_fold = [Counter(reasons.tolist()) for reasons in self.left_out.values()]
        parts = []
        for reason, words in LINKS.items():
            fewest = min(counts[reason] for counts in by_fold)
            most = max(counts[reason] for counts in by_fold)
            if most:
                number = count(most, "image") if fewest == most else f"{fewest:,} to {most:,} images"
                parts.append(f"{number} {words}")
        text = ", ".join(parts)
        return f"{text}, in each fold" if text and self.run_data.folds else text

    def advice_on_ids(self) -> str:
        """Return a sentence to append if images are left out for their subjects' ids alone, and else ""."""
        by_id = np.any([reasons == SHARED_SUBJECT for reasons in self.left_out.values()], axis=0)
        if not by_id.any():
            return ""
        ids = sorted({self.rows.subjects[row] for row in np.flatnonzero(by_id)})
        return f" If ids such as {ids[0]} agree with the run's only by chance, evaluate with --new-subjects."


def prepare_set(
    path: Path,
    source: str,
    manifest: Manifest,
    ours: RunImages,
    sizes: Collection[int],
    given: Columns,
    renames: Mapping[str, str],
    has_new_subjects: bool,
) -> PreparedSet:
    """Read the data at a path, and cache it at these sizes. Refuse it if no trial has an image to score."""
    run_data = manifest.data
    data = read_unsplit(path, given, run_data.columns or Columns(), class_recogniser(run_data, renames))
    listing = data.listing
    classes = match_classes(listing, run_data, renames, source)
    say(f"{source}: {count(len(listing), 'image')}, {listing.columns or 'labels from folders'}.")
    for line in data.account:
        say(line)

    state = file_state(image.file for image in listing)
    state.settle()

    def check_unchanged() -> None:
        if file_state(image.file for image in listing) != state:  # or new pixels would get the old name
            raise InputError(f"{path} changed while it was being read. Run the command again.")

    rows = listing.read_rows(f"Checking {source}", checksum_of)
    cache_images(listing, rows, sorted({*sizes, ours.size}), check_unchanged)
    ids = [] if has_new_subjects else subject_ids(path, listing, run_data)
    overlap = find_overlap(ours, rows, ids)

    warnings = []
    if ours.pixels is None:
        unchecked = "copies of its training images" if ours.splits.names else "what it was trained on"
        warnings.append(f"The run's own images are gone, so {unchecked} may be here, and flatter the scores.")
    if not has_new_subjects and (warning := subjects_warning(run_data, listing)):
        warnings.append(warning)
    outside = PreparedSet(source, run_data, listing, rows, classes, overlap, warnings)
    if not any(len(scored) for scored in outside.scored_rows.values()):
        raise InputError(
            f"{source} has no image left to score, since all are linked to the run's train or val: "
            f"{outside.seen_text()}. Pass images that the run has not seen.{outside.advice_on_ids()}"
        )
    return outside


def _digest_of_each(records: Iterable[object]) -> str:
    """Digest records one at a time, since their scenes may be too large to write out together."""
    return digest([digest(record) for record in records])
