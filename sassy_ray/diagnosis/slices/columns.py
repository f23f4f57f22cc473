"""Chooses which of a table's unused columns may describe a slice, and reads them as numbers or categories."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from sassy_ray.data.tables.cells import header_of, tidy, words_of
from sassy_ray.data.tables.subjects import ID, UNKNOWN_CELLS, holds_subjects

MOST_VALUES = 100  # of a category
FEWEST_NUMBERS = 6  # a column with fewer different numbers holds categories
LABEL_WORDS = re.compile("labels?|target|truth|gt|pred|predicted|prediction")
LABEL_NAMES = re.compile("y|class(_?(id|idx|index|name))?")


def telling_columns(cells: pd.DataFrame, class_names: Collection[str]) -> dict[str, np.ndarray]:
    """Return the columns that are neither identifiers nor other labels, by their names as spelled.

    Numbers come as floats, with NaN where they are unknown. Anything else comes as text.
    """
    cells = cells.fillna("")
    columns = {}
    for name in cells:
        texts = tidy(cells[name])
        if texts.nunique() < 2 or holds_subjects(cells, name) or _is_a_label(cells, name, texts, class_names):
            continue
        # An id with few values, such as a scanner's, is a category even if it is a number.
        numbers = None if _is_named_as_an_id(cells, name) else _as_numbers(texts)
        known = texts[texts.ne("")]
        if numbers is None and known.nunique() <= min(MOST_VALUES, max(1, len(known) / 2)):
            columns[header_of(cells, name)] = texts.to_numpy(object)
        elif numbers is not None and not _numbers_the_rows(known):
            columns[header_of(cells, name)] = numbers
    return columns


def _as_numbers(texts: pd.Series) -> np.ndarray | None:
    """Return a column as floats, or None if it holds words or only a few different numbers."""
    is_known = ~texts.str.casefold().isin(UNKNOWN_CELLS) | texts.eq("-1")
    with_points = texts.where(is_known).str.replace(",", ".")
    numbers = pd.to_numeric(with_points, errors="coerce").to_numpy(float, na_value=np.nan)
    known = numbers[is_known.to_numpy()]
    if not np.isfinite(known).all() or len(np.unique(known)) < FEWEST_NUMBERS:
        return None
    return numbers


def _is_a_label(cells: pd.DataFrame, name: str, texts: pd.Series, class_names: Collection[str]) -> bool:
    """Tell a label by its column's name, or by cells that are the classes' names.

    Classes that are numbered tell nothing, since any 0/1 column has their names.
    """
    if LABEL_NAMES.fullmatch(name) or any(map(LABEL_WORDS.fullmatch, words_of(cells, name))):
        return True
    in_words = {each.casefold() for each in class_names if any(map(str.isalpha, each))}
    in_words -= {"yes", "no", "true", "false"}
    return bool(texts[texts.ne("")].str.casefold().isin(in_words).mean() > 0.9)


def _is_named_as_an_id(cells: pd.DataFrame, name: str) -> bool:
    words = words_of(cells, name)
    return bool(words and re.fullmatch(f"{ID}|idx", words[-1]))


def _numbers_the_rows(texts: pd.Series) -> bool:
    return texts.is_unique and bool(texts.str.fullmatch(r"\d+").all())
