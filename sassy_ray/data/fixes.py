"""The fixes that a run trains with: labels that are changed, and images that are dropped, in train only."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sassy_ray.common.cache import digest
from sassy_ray.common.terminal import count, visible

NO_LABEL = -1  # as the new label of an image that is dropped


class Fix(NamedTuple):
    """What becomes of one training image in one fold."""

    fold: int  # 0 without folds
    row: int  # the image's index in that fold's train
    image: str
    source_split: str  # empty unless the names of training images repeat
    old_label: int
    new_label: int  # or NO_LABEL. It is the old one where a reviewer has kept that.
    is_decided: bool  # by a reviewer, and not only suggested by the audit


@dataclass(frozen=True)
class Fixes:
    """All that a file of fixes does to a dataset. The run stores it, and so never needs the file again."""

    file: str  # its name, without the folder
    entries: list[Fix]

    @cached_property
    def changes(self) -> list[Fix]:
        """The entries that change a label or drop an image."""
        return [fix for fix in self.entries if fix.new_label != fix.old_label]

    @cached_property
    def digest(self) -> str:
        """What is the same for all files that have the same effect. It is empty if they have none."""
        if not self.changes:
            return ""
        return digest(sorted((fix.fold, fix.row, fix.new_label) for fix in self.changes))

    @property
    def effect(self) -> str:
        """What it does, in words. An image counts once, in however many folds it is fixed."""
        relabelled = [fix for fix in self.changes if fix.new_label != NO_LABEL]
        dropped = [fix for fix in self.changes if fix.new_label == NO_LABEL]
        text = f"{count(_images(relabelled), 'training label')} changed"
        if suggested := _images(fix for fix in relabelled if not fix.is_decided):
            text += f" ({suggested:,} on the audit's suggestion, with no decision)"
        return f"{text} and {count(_images(dropped), 'training image')} dropped"

    def __str__(self) -> str:
        return f"{visible(self.file)}, with {self.effect}"

    def applied_to(self, labels: np.ndarray, fold: int) -> np.ndarray:
        """Return a fold's training labels after the fixes, with NO_LABEL for each dropped image."""
        fixed = np.array(labels)
        changes = [fix for fix in self.changes if fix.fold == fold]
        fixed[[fix.row for fix in changes]] = [fix.new_label for fix in changes]
        return fixed


def _images(fixes: Iterable[Fix]) -> int:
    return len({(fix.image, fix.source_split) for fix in fixes})
