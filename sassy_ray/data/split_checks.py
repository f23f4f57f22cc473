"""Refuses splits that no study can use, and says what made them so."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sassy_ray.common import terminal
from sassy_ray.common.errors import InputError, first_few
from sassy_ray.data.columns import NO_SUBJECT
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.listing import ListedRows, Listing
from sassy_ray.data.partition import CODES, DROPPED, TEST, TRAIN, VAL, Partition
from sassy_ray.data.units import Units


@dataclass(frozen=True)
class SplitChecks:
    """A dataset's splits, as they were given and as they are now."""

    path: Path
    listing: Listing
    rows: ListedRows
    units: Units
    given: Partition
    partition: Partition

    def refuse_faults(self) -> None:
        """Refuse a single class, a class that train lacks, or too little to make the splits from."""
        names = self.class_names
        if len(names) == 1:
            raise InputError(
                f"every image in {self.path} is of class {names[0]}. A study needs two classes or more."
            )
        for codes in self.partition.codes:
            if absent := self._absent(codes == TRAIN):
                raise self._train_lacks(absent, codes)
            for split in (VAL, TEST):
                if not (codes == split).any():
                    raise self._too_few(f"make a {SPLITS[split]} split")

        is_test_made = not self.partition.folds and not (self.given.codes == TEST).any()
        tested_classes = {self.rows.labels[row] for row in self.partition.tested}
        if is_test_made and self._subjects_join_images and len(tested_classes) == 1:
            raise self._too_few("test more than one class")

    def warn_of_absent_classes(self) -> None:
        """Warn if val or test lacks a class, in all folds together."""
        for split in ("val", "test"):
            if absent := self._absent((self.partition.codes == CODES[split]).any(axis=0)):
                terminal.warn(
                    f"{self.path}: {split} has no image of class {self._named(absent)}, "
                    f"so {split} accuracy says nothing about that class."
                )

    @property
    def class_names(self) -> list[str]:
        """The name of each class, or else its number."""
        names = self.listing.class_folders or self.listing.class_names
        return names or [str(label) for label in range(max(self.rows.labels) + 1)]

    @property
    def _subjects_join_images(self) -> bool:
        known = [subject for subject in self.rows.subjects if subject]
        return len(set(known)) < len(known)

    def _absent(self, is_chosen: np.ndarray) -> list[int]:
        """Return the classes that none of the chosen rows has."""
        labels = np.array(self.rows.labels)
        return np.setdiff1d(np.arange(labels.max() + 1), labels[is_chosen]).tolist()

    def _named(self, labels: list[int]) -> str:
        names = self.class_names
        return first_few([names[label] for label in labels])

    def _train_lacks(self, absent: list[int], codes: np.ndarray) -> InputError:
        """Return the error for classes that one fold's train, or the only train, has no image of."""
        is_absent = np.isin(self.rows.labels, absent)
        has_leaked = (codes == DROPPED) & (self.given.codes != DROPPED).any(axis=0)
        if self.partition.folds and is_absent.any():
            return self._too_few(f"train every fold on class {self._named(absent)}")
        if (is_absent & has_leaked & (self.given.codes[0] == TRAIN)).any():
            return InputError(
                f"{self.path}: every training image of class {self._named(absent)} shares a subject or a "
                "picture with val or test. Pass --folds 5 to split all the images anew, or --keep-leaks to "
                "keep the given splits exactly."
            )
        fault = f"{self.path}: train has no image of class {self._named(absent)}"
        if self.listing.class_names:
            return InputError(f"{fault}. Add training images of that class, or correct its name.")
        return InputError(
            f"{fault}, and the dataset's labels go up to {max(self.rows.labels)}. "
            "Add training images of that class, or number the classes from 0 without gaps."
        )

    def _too_few(self, purpose: str) -> InputError:
        """Return the error for a dataset with too few subjects or images for a purpose."""
        units = self.units.numbers.tolist()
        by_class = Counter(label for label, _ in set(zip(self.rows.labels, units, strict=True)))
        rarest = min(sorted(by_class), key=by_class.__getitem__)
        sizes = f"{len(set(units)):,} in all, and {by_class[rarest]:,} of class {self._named([rarest])}"
        fewer_folds = ""
        if self.partition.folds:
            purpose += f" with {self.partition.folds} folds"
            if len(set(units)) < self.partition.folds:
                fewer_folds = " Or pass fewer --folds."

        if self._subjects_join_images:
            assert self.listing.columns is not None
            return InputError(
                f"{self.path} has too few subjects to {purpose}: {sizes}, by column "
                f"{' and '.join(self.listing.columns.subject)}. A subject stays in one split, or a model "
                "could score by recognising it. Add subjects, name another column with --subject, or pass "
                f"--subject {NO_SUBJECT} if the images are independent.{fewer_folds}"
            )
        fault = f"{self.path} has too few images of each class to {purpose}"
        if self.units.is_copy.any():
            fault += f". Copies of a picture count as one, which leaves {sizes}"
        return InputError(f"{fault}. Add more.{fewer_folds}")
