"""Matches a table of fixes to a dataset, and works out what becomes of each training image in each fold.

A reviewer's decision holds in every fold that trains on the image. A suggestion holds only in the fold that
was audited, since that audit has seen the labels which the other folds test on.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from sassy_ray.common.errors import InputError, first_few
from sassy_ray.data.arrays import map_array
from sassy_ray.data.dataset import Dataset, Split
from sassy_ray.data.fixes import NO_LABEL, Fix, Fixes
from sassy_ray.data.fixes_file import DROP, KEEP, FixesFile
from sassy_ray.data.spellings import Spellings
from sassy_ray.data.tables.cells import refuse_rows

EMPTY = -2  # as a label, stands for an empty cell
UNKNOWN = -3  # as a label or an image, stands for a cell that names none, or several
AFTER_WORD = " image"  # `drop image` still drops where a class is itself named `drop`


def with_fixes(dataset: Dataset, file: FixesFile) -> Dataset:
    """Return the dataset with the file's fixes, or refuse a file that does not fit it."""
    images = Split(map_array(dataset.rows_file), np.arange(dataset.index().store.count))
    trains = {fold.fold_number: fold.index().splits["train"] for fold in _folds(dataset)}
    is_trained = np.isin(images.indices, np.concatenate(list(trains.values())))

    rows = file.rows.assign(fold_number=_fold_numbers(file, dataset))
    rows["stored"] = _stored_indices(file, dataset, images, is_trained)
    _refuse_held_out(file, rows, trains, is_trained)
    rows = _with_labels(file, rows, dataset, images.labels[rows.stored.to_numpy(int)])
    decided = _decisions(file, rows)
    suggested = _suggestions(file, rows[~rows.stored.isin(decided)], dataset)

    names_repeat = has_repeated_names(dataset)
    entries = []
    for fold, train in trains.items():
        new_labels = suggested.get(fold, {}) | decided
        for row in np.flatnonzero(np.isin(train, list(new_labels))).tolist():
            stored = int(train[row])
            fix = Fix(
                fold=fold,
                row=row,
                image=str(images.names[stored]),
                source_split=str(images.source_splits[stored]) if names_repeat else "",
                old_label=int(images.labels[stored]),
                new_label=new_labels[stored],
                is_decided=stored in decided,
            )
            entries.append(fix)

    fixed = replace(dataset, fixes=Fixes(file.path.name, entries))
    for each in _folds(fixed):
        _refuse_emptied_classes(file, each)
    return fixed


def has_repeated_names(dataset: Dataset) -> bool:
    """Tell whether two images that are trained on share a name, as when folds pool a source's splits."""
    trained = [fold.index().splits["train"] for fold in _folds(dataset)]
    names = Split(map_array(dataset.rows_file), np.unique(np.concatenate(trained))).names
    return len(np.unique(names)) < len(names)


def decision_text(fix: Fix, dataset: Dataset) -> str:
    """Return the cell that gives a reviewer's decision again."""
    if fix.new_label != NO_LABEL:
        return dataset.class_name(fix.new_label)
    return DROP + AFTER_WORD if _classes(dataset).find(DROP) else DROP


def _folds(dataset: Dataset) -> list[Dataset]:
    return [dataset.fold(number) for number in range(1, dataset.folds + 1)] or [dataset]


def _classes(dataset: Dataset) -> Spellings:
    return Spellings(map(dataset.class_name, range(dataset.classes)))


def _fold_numbers(file: FixesFile, dataset: Dataset) -> pd.Series:
    """Return the fold that each row's audit was made in, or 0."""
    cells = file.rows.fold
    known = {"": 0} | {str(number): number for number in range(1, dataset.folds + 1)}
    advice = "Pass the --folds of the run that was audited."
    refuse_rows(file.where, "a fold that this run does not have", ~cells.isin(known), cells, advice)
    return cells.map(known)


def _stored_indices(file: FixesFile, dataset: Dataset, images: Split, is_trained: np.ndarray) -> pd.Series:
    """Find each row's image in the image store. Of images that share a name, a training image is meant."""
    spellings = Spellings(images.names.tolist())
    candidates = []
    for name, source_split in zip(file.rows.image, file.rows.source_split, strict=True):
        found = [index for index in spellings.find(name) if source_split in ("", images.source_splits[index])]
        candidates.append([index for index in found if is_trained[index]] or found[:1])

    matches = pd.Series(map(len, candidates), file.rows.index, int)
    advice = "Pass the data that was audited, or delete those rows."
    refuse_rows(file.where, f"an image that {dataset.name} lacks", matches == 0, file.rows.image, advice)
    advice = "Keep the audit's own column source_split, and its spelling of the names."
    refuse_rows(file.where, "a name that several training images have", matches > 1, file.rows.image, advice)
    return pd.Series([found[0] for found in candidates], file.rows.index, int)


def _refuse_held_out(
    file: FixesFile, rows: pd.DataFrame, trains: dict[int, np.ndarray], is_trained: np.ndarray
) -> None:
    """Refuse an image that is not in train, even with no fix: its audit has then seen held-out labels."""
    is_in_train = pd.Series(is_trained[rows.stored.to_numpy(int)], rows.index)
    for fold, train in trains.items():
        is_in_train &= rows.fold_number.ne(fold) | rows.stored.isin(train)
    refuse_rows(
        file.where,
        "an image that is in val or test, or was dropped as a leak",
        ~is_in_train,
        rows.image,
        "Fixes change train only. Delete those rows if you added them, "
        "and else pass the audited run's tables/splits.csv as --splits.",
    )


def _with_labels(
    file: FixesFile, rows: pd.DataFrame, dataset: Dataset, own_labels: np.ndarray
) -> pd.DataFrame:
    """Add each row's `old`, `by_audit` and `by_reviewer` labels as numbers."""
    classes = _classes(dataset)

    def label_in(cell: str) -> int:
        if not cell:
            return EMPTY
        found = classes.find(cell)
        return found[0] if len(found) == 1 else UNKNOWN

    def labels_in(cells: pd.Series) -> pd.Series:
        return cells.map({cell: label_in(cell) for cell in cells.unique()}).astype(int)

    old = pd.Series(own_labels, rows.index)
    stated = labels_in(rows.label)
    is_added_row = stated.eq(EMPTY) & rows.decision.ne("")
    refuse_rows(
        file.where,
        f"another label than {dataset.name} gives the image",
        stated.ne(old) & ~is_added_row,
        rows.image,
        "Pass the --data and --label that were audited. Leave the columns label and complication as they "
        "were, and write a new label in the column decision.",
    )

    def chosen_in(cells: pd.Series) -> pd.Series:
        labels = labels_in(cells)
        words = cells.str.casefold().str.removesuffix(AFTER_WORD).where(labels == UNKNOWN)
        labels = labels.mask(words == KEEP, old).mask(words == DROP, NO_LABEL)
        names = [dataset.class_name(label) for label in range(dataset.classes)]
        advice = f"Write {KEEP}, {DROP} or one of the classes: {first_few(names, 10)}."
        refuse_rows(file.where, f"an unknown class under {cells.name}", labels == UNKNOWN, cells, advice)
        return labels

    by_audit = chosen_in(rows.suggested)
    by_reviewer = chosen_in(rows.decision)
    # The audit never suggests a drop, so that is a reviewer's in either column.
    by_reviewer = by_reviewer.mask(by_reviewer.eq(EMPTY) & by_audit.eq(NO_LABEL), NO_LABEL)
    return rows.assign(old=old, by_audit=by_audit.mask(by_audit == EMPTY, old), by_reviewer=by_reviewer)


def _decisions(file: FixesFile, rows: pd.DataFrame) -> dict[int, int]:
    """Return the label that a reviewer gave each image, by its index in the store."""
    rows = rows[rows.by_reviewer != EMPTY]
    differs = rows.groupby("stored").by_reviewer.transform("nunique") > 1
    advice = "Keep one decision for each image."
    refuse_rows(file.where, "decisions that contradict each other", differs, rows.image, advice)
    return dict(zip(rows.stored.tolist(), rows.by_reviewer.tolist(), strict=True))


def _suggestions(file: FixesFile, rows: pd.DataFrame, dataset: Dataset) -> dict[int, dict[int, int]]:
    """Return the new labels that each fold's audit suggests, by the images' indices in the store."""
    differs = rows.groupby(["fold_number", "stored"]).by_audit.transform("nunique") > 1
    advice = "Keep one row for each image, or write a decision."
    refuse_rows(file.where, "suggestions that contradict each other", differs, rows.image, advice)

    rows = rows[rows.by_audit != rows.old]
    if dataset.folds:
        refuse_rows(
            file.where,
            "a suggestion of no fold, whose audit may have seen the labels that a fold tests on",
            rows.fold_number == 0,
            rows.image,
            "Take the table of a run with these --folds, or look at each image and write a decision.",
        )
    by_fold: dict[int, dict[int, int]] = {}
    for fold, stored, label in rows[["fold_number", "stored", "by_audit"]].to_numpy().tolist():
        by_fold.setdefault(fold, {})[stored] = label
    return by_fold


def _refuse_emptied_classes(file: FixesFile, fold: Dataset) -> None:
    emptied = np.setdiff1d(fold.split("train").labels, fold.fixed_train_labels())
    if len(emptied):
        names = first_few([fold.class_name(label) for label in emptied])
        in_fold = f" in fold {fold.fold_number}" if fold.fold_number else ""
        raise InputError(
            f"{file.where} leaves no training image of the class {names}{in_fold}. "
            f"Write {KEEP} as the decision for some of them."
        )
