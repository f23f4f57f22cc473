"""A split as a trial sees it, after its complications."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from sassy_ray.common.seeding import stream
from sassy_ray.data.dataset import Dataset, Split
from sassy_ray.data.image_store import ImageView

ImageEdit = Callable[[np.ndarray, np.random.Generator], np.ndarray]


class Edit(NamedTuple):
    """A change to the pixels of some images, which is made when they are read."""

    rows: frozenset[int]
    function: ImageEdit
    seed: int


class Grouping(NamedTuple):
    """An attribute that divides each class into groups."""

    values: np.ndarray  # an index into `names`, for each row of the split
    names: Sequence[str]
    tells_true_class: bool  # as "the confounder holds" does, so that it would give wrong labels away


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Which training images a trial gets, with which labels and which changes to their pixels.

    A complication takes one and returns another. Each method returns a new set, and a mask holds one boolean
    for each image that is now in the set.

    Parameters
    ----------
    rows
        Each image's index in the dataset's split.
    labels
        The labels that the model is told.
    true_labels
        The labels that the dataset gives.
    classes
        The number of classes.

    Example
    -------
    >>> train = TrainingSet.whole(np.array([0, 0, 1, 1]), classes=2)
    >>> half = train.keep(train.pick(0.5, np.random.default_rng(0)))
    >>> half.labels.tolist()
    [0, 1]
    """

    rows: np.ndarray
    labels: np.ndarray
    true_labels: np.ndarray
    classes: int
    edits: tuple[Edit, ...] = ()
    dataset: Dataset | None = None
    split: str = "train"
    grouping: Grouping | None = None  # in place of the dataset's
    fitted_rows: frozenset[int] = frozenset()  # of val, those that a method trains on

    @classmethod
    def whole(cls, labels: np.ndarray, classes: int) -> Self:
        """Make the set of all a split's images, as they are."""
        return cls(np.arange(len(labels)), np.array(labels), np.array(labels), classes)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> np.ndarray:
        """Each image's name, as the dataset has it."""
        return np.array(self._stored_split.names[self.rows])

    @property
    def groups(self) -> np.ndarray:
        """Each image's group by its true class, as an index into `group_names`."""
        grouping = self._grouping
        return self.true_labels * len(grouping.names) + grouping.values[self.rows]

    @property
    def group_names(self) -> list[str]:
        """The name of each group: every class crossed with every value of the grouping."""
        return self._dataset.group_names(self._grouping.names)

    @property
    def is_fitted(self) -> np.ndarray:
        """The mask of the val images that a method trains on."""
        return np.isin(self.rows, list(self.fitted_rows))

    def told_groups(self) -> np.ndarray:
        """Return the groups that a method is given. They go by `labels`, and never hint which are wrong."""
        grouping = self._grouping
        first_of_class = self.labels * len(grouping.names)
        if grouping.tells_true_class and (self.labels != self.true_labels).any():
            return first_of_class + len(grouping.names) - 1  # one group for each class
        return first_of_class + grouping.values[self.rows]

    def pick(self, share: float, rng: np.random.Generator) -> np.ndarray:
        """Return a mask of exactly `share` of each true class, to the nearest image.

        With the same generator, a larger share picks the same images and more.
        """
        if not 0 <= share <= 1:
            raise ValueError(f"a share must be from 0 to 1, not {share}")
        by_class = self.true_labels.argsort(kind="stable")
        class_ends = np.bincount(self.true_labels, minlength=self.classes).cumsum()
        mask = np.zeros(len(self), bool)
        for members in np.split(by_class, class_ends[:-1]):
            wanted = int(len(members) * share + 0.5)
            mask[rng.permutation(members)[:wanted]] = True
        return mask

    def keep(self, mask: np.ndarray) -> Self:
        """Keep only the masked images."""
        mask = self._checked(mask)
        return replace(
            self, rows=self.rows[mask], labels=self.labels[mask], true_labels=self.true_labels[mask]
        )

    def relabel(self, mask: np.ndarray, labels: np.ndarray | int) -> Self:
        """Give the masked images new labels. `labels` has one for each image in the set, or one for all."""
        changed = np.where(self._checked(mask), labels, self.labels)
        if changed.dtype.kind not in "iu" or changed.min() < 0 or changed.max() >= self.classes:
            raise ValueError(f"labels must be whole numbers from 0 to {self.classes - 1}")
        return replace(self, labels=changed.astype(np.int64))

    def edit(self, mask: np.ndarray, function: ImageEdit, rng: np.random.Generator) -> Self:
        """Pass the masked images through `function(image, rng)`.

        It takes and returns a (size, size, 3) float image in [0, 1]. Each image has a generator of its own,
        so that it looks the same in every epoch and to every model.
        """
        rows = frozenset(self.rows[self._checked(mask)].tolist())
        edit = Edit(rows, function, seed=int(rng.integers(2**62)))
        return replace(self, edits=(*self.edits, edit))

    def regrouped(self, grouping: Grouping) -> Self:
        """Divide the classes by another attribute than the dataset's."""
        return replace(self, grouping=grouping)

    def edited(self) -> np.ndarray:
        """Return the mask of the images whose pixels change."""
        return np.isin(self.rows, [row for edit in self.edits for row in edit.rows])

    def edits_of(self, rows: np.ndarray) -> Self:
        """Return just enough of this set to call `image` on these rows, small enough to send to a worker."""
        edits = [edit._replace(rows=edit.rows.intersection(rows.tolist())) for edit in self.edits]
        return type(self)(rows, rows, rows, self.classes, tuple(edit for edit in edits if edit.rows))

    def image(self, images: ImageView | np.ndarray, row: int) -> np.ndarray:
        """Return one row of the split's uint8 `images` as the model sees it: edited, float32, in [0, 1]."""
        image = images[row].astype(np.float32) / np.float32(255)
        shape = image.shape
        for edit in self.edits:
            if row not in edit.rows:
                continue
            image = np.asarray(edit.function(image, stream(edit.seed, int(row))), np.float32)
            if image.shape != shape or not (image.min() >= 0 and image.max() <= 1):
                raise ValueError(f"an edited image must keep its shape {shape} and lie in [0, 1]")
        return image

    @property
    def _dataset(self) -> Dataset:
        if self.dataset is None:
            raise ValueError("only a TrainingSet that a sweep hands to a complication has names and groups")
        return self.dataset

    @property
    def _stored_split(self) -> Split:
        return self._dataset.split(self.split)

    @cached_property
    def _grouping(self) -> Grouping:
        if self.grouping:
            return self.grouping
        is_by_confounder = not self._dataset.group_values
        return Grouping(self._stored_split.attributes, self._dataset.attributes, is_by_confounder)

    def _checked(self, mask: np.ndarray) -> np.ndarray:
        mask = np.asarray(mask)
        if mask.dtype != bool or mask.shape != self.rows.shape:
            raise ValueError(f"a mask must hold {len(self)} booleans, one for each image in the set")
        return mask
