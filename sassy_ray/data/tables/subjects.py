"""Finds the columns that tell which images show one subject, such as a patient, and reads them."""

import re
from collections.abc import Sequence
from enum import Enum, auto

import pandas as pd

from sassy_ray.data.tables.read_table import tidy
from sassy_ray.data.units import linked

# Words for a subject: in any column's name, only if its cells look like ids, and only before a word like id.
ALWAYS = "patient|subject|subj|participant|person|individual|identity|donor|volunteer|proband|video"
IF_CELLS_ARE_IDS = "lesion|case|study|exam|scan|slide|wsi|specimen|biopsy|clip|recording|mrn|pid"
BEFORE_ID = "pat|pt|animal|mouse|series|sequence|track|tracklet|user|speaker|writer|signer|driver"
ID = "id|ids|uid|uuid|guid|identifier|instanceuid|barcode"
LIKE_ID = "no|nr|num|number|index|idx|key|ref|code|name"

MOST_CATEGORIES = 30  # a column of words with more values than this holds names, and not kinds
UNKNOWN_CELLS = ("", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "unknown", "missing", "-", "?", "-1")
FLAG_CELLS = ("yes", "no", "y", "n", "true", "false")


class Sign(Enum):
    """What a column's name says."""

    SUBJECT = auto()  # such as patient or lesion_id
    MAYBE = auto()  # such as lesion, which may hold its kind


def sign_of(name: str) -> Sign | None:
    """Tell whether a column's plain name is a subject's, in any spelling, such as patientid or patient_no."""
    words = re.findall("[a-z0-9]+", name)
    whole = "".join(words)
    nouns = f"{ALWAYS}|{IF_CELLS_ARE_IDS}|{BEFORE_ID}"
    if re.fullmatch(f"({ALWAYS})({LIKE_ID})?|id({nouns})|.*(patient|subject)({ID})", whole):
        return Sign.SUBJECT
    # Any words may come before a noun and its id, as in tcga_case_id.
    endings = ["".join(words[start:]) for start in range(len(words))]
    if any(re.fullmatch(f"({nouns})({ID})", ending) for ending in endings):
        return Sign.SUBJECT
    if re.fullmatch(f"({IF_CELLS_ARE_IDS})({LIKE_ID})?", whole):
        return Sign.MAYBE
    return None


def holds_subjects(cells: pd.DataFrame, name: str, label: str | None = None) -> bool:
    """Tell whether a column holds subjects, by its name and, where that leaves a doubt, by its cells."""
    sign = sign_of(name)
    if sign is None:
        return False
    keys = _keys(cells[name])
    values = keys[keys != ""].drop_duplicates()
    if values.isin(FLAG_CELLS).all():
        return False
    if sign is Sign.SUBJECT:
        return True
    if label:
        pairs = pd.DataFrame({"key": keys, "label": cells[label]})[keys != ""].drop_duplicates()
        if len(pairs) == len(values) == pairs.label.nunique():  # the class, in other words
            return False
    return len(values) > MOST_CATEGORIES or (len(values) > 2 and values.str.contains(r"\d").mean() > 0.5)


def subject_names(cells: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    """Name each row's subject, or give "" where it has none. Rows that share any value have one subject.

    A subject is named by its lowest value in the column that has the fewest values, such as its patient's.
    A value from any other column comes after that column's name.
    """
    keys = {column: _keys(cells[column]) for column in columns}
    subjects = linked(len(cells), keys.values())
    known = {column: its_keys[its_keys != ""] for column, its_keys in keys.items()}
    coarsest_first = sorted(columns, key=lambda column: known[column].nunique() / max(1, len(known[column])))
    names: dict[int, str] = {}
    for column in coarsest_first:
        prefix = "" if column == coarsest_first[0] else f"{column} "
        for value, key, subject in sorted(zip(tidy(cells[column]), keys[column], subjects, strict=True)):
            if key:
                names.setdefault(subject, prefix + value)
    return [names.get(subject, "") for subject in subjects]


def _keys(column: pd.Series) -> pd.Series:
    """Return one spelling of each cell, which is empty where the cell says that the subject is unknown."""
    keys = tidy(column).str.casefold()
    return keys.where(~keys.isin(UNKNOWN_CELLS), "")
