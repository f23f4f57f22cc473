"""Works out which dataset a listing is: its splits, its classes and the digests of its content."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sassy_ray.common.cache import digest
from sassy_ray.data import split_notes
from sassy_ray.data.annotations import KnownRules
from sassy_ray.data.checksums import Checksum, checksum_of
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.files import File
from sassy_ray.data.leaks import describe_leaks, pictures_in_two_classes
from sassy_ray.data.listing import ListedRows, Listing
from sassy_ray.data.partition import Partition
from sassy_ray.data.split_checks import SplitChecks
from sassy_ray.data.splits import Splitter, Splitting, settle_splits
from sassy_ray.data.stored_splits import StoredSplits
from sassy_ray.data.units import Units

BOOKKEEPING = ("image_filename", "image_index", "class_id", "split", "info")  # keys that describe no scene


@dataclass(frozen=True)
class ListedDataset:
    """A dataset that has been read and checked, with all that it takes to write it into the cache."""

    dataset: Dataset
    listing: Listing
    rows: ListedRows
    units: Units
    partition: Partition
    reasons: dict[int, str]  # why a row was dropped, or what else is amiss with it


class ReadSource:
    """A source whose files have all been read for their checksums, and that has yet to be split."""

    def __init__(
        self,
        listing: Listing,
        path: Path,
        splitting: Splitting,
        fixed: StoredSplits | Splitter | None,
        checksum: Callable[[File], Checksum] = checksum_of,
    ) -> None:
        self.listing = listing
        self.path = path
        self.splitting = splitting
        self.fixed = fixed
        self.rows = listing.read_rows(f"Checking {path.name}", checksum)
        self.given = splitting.given(self.rows)

    def checked_splits(self, near_copies: np.ndarray | None) -> SplitChecks:
        """Settle the splits, and refuse any that cannot be studied."""
        units = Units.of(self.rows, near_copies)
        partition = settle_splits(self.rows, units, self.splitting, self.fixed)
        checks = SplitChecks(self.path, self.listing, self.rows, units, self.given, partition)
        checks.refuse_faults()
        return checks

    def identified(self, near_copies: np.ndarray | None) -> ListedDataset:
        """Split and describe the dataset. Without `near_copies`, only identical files count as copies."""
        listing, rows = self.listing, self.rows
        checks = self.checked_splits(near_copies)
        checks.warn_of_absent_classes()
        units, partition, class_names = checks.units, checks.partition, checks.class_names

        in_two_classes = pictures_in_two_classes(rows, units)
        reasons = split_notes.two_class_reasons(rows, in_two_classes, class_names) | partition.reasons
        notes = [*self._notes(partition), split_notes.on_two_classes(rows, in_two_classes, class_names)]
        by_fold = partition.by_fold()
        counts = [{split: len(indices) for split, indices in splits.items()} for splits in by_fold]
        known = _known_rules(listing, by_fold[0]["train"], len(class_names), self.path)
        content = _content_digest(listing, rows, partition)
        leaks = describe_leaks(rows, units, partition, listing.columns)
        if listing.lacks_subjects and not leaks:
            leaks = None  # nobody can tell
        dataset = Dataset(
            name=self.path.name,
            digest=content,
            classes=len(class_names),
            counts=counts[0],
            rendered=listing.is_rendered,
            class_names=listing.class_folders or listing.class_names,
            group_values=listing.group_values,
            columns=listing.columns,
            notes=[note for note in notes if note],
            test_digest=_test_digest(listing, rows, partition.tested),
            rules=known.rules,
            benchmark=known.benchmark,
            fold_counts=counts if partition.folds else [],
            source_counts=dict(Counter(rows.source_splits)),
            subject_count=len(set(rows.subjects) - {""}),
            dropped_count=len(partition.dropped_from(self.given)),
            copy_count=int(units.is_copy.sum()) if units.has_near_copies else None,
            leaks=leaks,
            transparent_count=len(rows.transparent),
            rows_key=digest(
                content, rows.source_splits, rows.subjects, units.numbers.tolist(), sorted(reasons.items())
            ),
        )
        return ListedDataset(dataset, listing, rows, units, partition, reasons)

    def _notes(self, partition: Partition) -> list[str | None]:
        columns = self.listing.columns
        how: str | None
        if partition.folds:
            how = split_notes.on_folds(self.rows, partition)
        else:
            how = split_notes.on_made_splits(self.given, partition, columns)
        return [
            split_notes.on_file(self.splitting.file, self.given),
            how,
            *self.listing.notes,
            split_notes.on_drops(self.given, partition, columns),
        ]


def _content_digest(listing: Listing, rows: ListedRows, partition: Partition) -> str:
    """Digest all that trials are made from. Runs are continued and pooled by it, so its value is fixed."""
    splits = {"test": partition.tested} if partition.folds else partition.by_fold()[0]
    splits["dropped"] = partition.dropped
    split_of = {row: split for split, indices in splits.items() for row in indices.tolist()}
    row_digests = []
    for row, image in enumerate(listing):
        scene = {key: value for key, value in (image.scene or {}).items() if key not in BOOKKEEPING}
        row_digest = digest(split_of[row], image.name, image.label, rows.checksums[row].hex(), scene)
        if listing.columns:
            has_true_labels = bool(listing.columns.true_label)
            row_digest += digest(_class_and_group(listing, rows, row), image.truth, has_true_labels)
        row_digests.append(row_digest)

    content = hashlib.sha256()
    for row in split_of:  # split by split
        content.update(row_digests[row].encode())
    if partition.folds:
        content.update(partition.codes.tobytes())
    return content.hexdigest()


def _test_digest(listing: Listing, rows: ListedRows, tested: np.ndarray) -> str:
    """Digest the tested images, classes and groups, which tells whether two studies share a test set."""
    content = hashlib.sha256()
    for row in tested:
        content.update(digest(rows.checksums[row].hex(), _class_and_group(listing, rows, row)).encode())
    return content.hexdigest()


def _class_and_group(listing: Listing, rows: ListedRows, row: int) -> tuple[str, list[str]]:
    """Return the source's own words for a row's class and, if it has groups, for the row's group."""
    label = rows.labels[row]
    group = [listing.group_values[rows.groups[row]]] if listing.group_values else []
    return listing.class_names[label] if listing.class_names else str(label), group


def _known_rules(listing: Listing, train: np.ndarray, classes: int, path: Path) -> KnownRules:
    if listing.annotator is None:
        return KnownRules(rules=[], benchmark="")
    rendered_at = path if listing.is_rendered else None
    return listing.annotator.known_rules(listing.annotated(train), len(train), classes, rendered_at)
