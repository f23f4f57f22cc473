"""Reads the file that --splits names: a run's tables/splits.csv, perhaps as a spreadsheet saved it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sassy_ray.common.errors import InputError, first_few
from sassy_ray.common.terminal import count
from sassy_ray.data.layout import SPLIT_WORDS
from sassy_ray.data.partition import CODES, DROPPED, TEST, TRAIN, Partition, as_codes
from sassy_ray.data.spellings import as_written

if TYPE_CHECKING:
    import pandas as pd

FILE = "tables/splits.csv"  # in a run
COLUMNS = ("image", "split", "subject", "reason", "fold", "source_split")
NO_REASON = "the file of splits drops it"


class FiledImage(NamedTuple):
    """One row of a file of splits."""

    name: str
    source_split: str  # empty unless the file has that column, as it does where names repeat
    split: str
    fold: int  # that tests it, or 0
    reason: str


@dataclass(frozen=True)
class SplitsFile:
    """The split of every image, or the fold that tests it."""

    path: str  # as the user gave it
    images: list[FiledImage]

    @property
    def folds(self) -> int:
        """The number of its folds, or 0 if it has none."""
        return max(image.fold for image in self.images)

    def applied_to(self, names: Sequence[str], source_splits: Sequence[str]) -> Partition:
        """Return the splits of a dataset's images. Refuse a file that lists other images."""
        images = self.matched(names, source_splits)
        codes = as_codes(image.split for image in images)
        reasons = {
            row: image.reason or NO_REASON for row, image in enumerate(images) if image.split == "dropped"
        }
        if self.folds:
            is_tested = np.array([image.fold for image in images]) == np.arange(1, self.folds + 1)[:, None]
            codes = np.where(codes == DROPPED, DROPPED, np.where(is_tested, TEST, TRAIN)).astype(np.int8)
        return Partition(codes, reasons)

    def matched(self, names: Sequence[str], source_splits: Sequence[str]) -> list[FiledImage]:
        """Return the file's row for each of a dataset's images."""
        # A spreadsheet saves 007 as 7. That is undone unless the dataset has both.
        drops_zeros = len({_key(name, True) for name in names}) == len({_key(name, False) for name in names})
        names_repeat = len(set(names)) < len(names)
        if names_repeat and not all(image.source_split for image in self.images):
            raise InputError(
                f"--splits: the data's splits have images of the same name, and {self.path} does not tell "
                "them apart. Give it a column source_split, with the split that each image's folder is in."
            )

        def key(name: str, source_split: str) -> tuple[str, str]:
            return _key(name, drops_zeros), source_split if names_repeat else ""

        filed_keys = [key(image.name, image.source_split) for image in self.images]
        if twice := [name for (name, _), times in Counter(filed_keys).items() if times > 1]:
            raise InputError(
                f"--splits: {self.path} lists {first_few(twice)} twice. Keep one row for each image."
            )
        filed = dict(zip(filed_keys, self.images, strict=True))
        wanted = list(map(key, names, source_splits))
        if unfiled := [name for name, image in zip(names, wanted, strict=True) if image not in filed]:
            raise InputError(
                f"--splits: {self.path} lacks {count(len(unfiled), 'image')} of the data: "
                f"{first_few(unfiled)}. Add a row for each, with the split dropped to leave it out."
            )
        if extra := [filed[image].name for image in filed.keys() - set(wanted)]:
            raise InputError(
                f"--splits: the data lacks {count(len(extra), 'image')} that {self.path} lists: "
                f"{first_few(sorted(extra))}. "
                "Pass the data that the file was made from, or delete those rows."
            )
        return [filed[image] for image in wanted]


def read_splits_file(path: str) -> SplitsFile:
    """Read and check a file of splits. A run's folder stands for its own."""
    from sassy_ray.data.tables.cells import refuse_rows, tidy  # these import pandas
    from sassy_ray.data.tables.read_table import read_cells

    file = Path(path).expanduser()
    if file.is_dir():
        file = file / FILE
    if not file.is_file():
        raise InputError(f"--splits: there is no file {file}. Pass an earlier run's {FILE}.")
    cells = read_cells(file, COLUMNS)
    cells = cells.loc[:, ~cells.columns.duplicated()]
    if "image" not in cells or "split" not in cells or cells.empty:
        raise InputError(f"--splits: {file} has no rows of image and split. Pass an earlier run's {FILE}.")

    cells = cells.reindex(columns=COLUMNS, fill_value="")
    where = f"--splits: {file}"
    splits = cells.split.str.casefold().replace(SPLIT_WORDS)
    refuse_rows(
        where, "an unknown split", ~splits.isin(CODES), cells.split, "Use train, val, test or dropped."
    )
    folds = _folds(tidy(cells.fold).where(splits != "dropped", ""), splits, cells.image, where)
    if not any(folds) and not splits.eq("train").any():
        raise InputError(f"{where} has no train rows. Add some, or give each image a fold.")
    columns = cells.image, cells.source_split.str.casefold(), splits, folds, cells.reason
    return SplitsFile(path, [FiledImage(*row) for row in zip(*columns, strict=True)])


def _folds(cells: "pd.Series", splits: "pd.Series", names: "pd.Series", where: str) -> list[int]:
    """Return the fold that tests each row, or 0. All rows that are not dropped have one, or none has."""
    from sassy_ray.data.tables.cells import refuse_rows

    if cells.eq("").all():
        return [0] * len(cells)
    advice = "Give each image the split test and a fold from 1, or delete the column fold."
    is_sound = cells.str.fullmatch("[1-9][0-9]{0,8}") & splits.eq("test")
    refuse_rows(where, "no fold that tests it", ~is_sound & splits.ne("dropped"), names, advice)
    folds = [int(cell or 0) for cell in cells]
    distinct = set(folds) - {0}
    if len(distinct) < 2 or max(distinct) != len(distinct):
        raise InputError(f"{where} needs two folds or more. Number them from 1 without gaps.")
    return folds


def _key(name: str, drops_zeros: bool) -> str:
    """Return what is the same for an image's name and for what a CSV file or a spreadsheet makes of it."""
    key = as_written(name)
    if drops_zeros and key.isdecimal():
        return key.lstrip("0") or "0"
    return key
