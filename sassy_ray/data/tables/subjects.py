"""Finds the columns that tell which images show one subject, such as a patient, and reads them."""

import re
from collections.abc import Sequence
from enum import Enum, auto

import pandas as pd

from sassy_ray.data.layout import IMAGE_SUFFIXES
from sassy_ray.data.tables.cells import tidy, words_of
from sassy_ray.data.units import linked

# Words for a subject: in any column's name, only if its cells look like ids, and only before a word like id.
ALWAYS = "patient|subject|subj|participant|person|individual|identity|donor|volunteer|proband|video"
IF_CELLS_ARE_IDS = "lesion|case|study|exam|scan|slide|wsi|specimen|biopsy|clip|recording|mrn|pid"
BEFORE_ID = "pat|pt|animal|mouse|series|sequence|track|tracklet|user|speaker|writer|signer|driver"
ID = "id|ids|uid|uuid|guid|identifier|instanceuid|barcode"
LIKE_ID = "no|nr|num|number|index|idx|key|ref|code|name"

# Words that may follow a subject's and leave it one, as in video_file, and words for what is told of one.
STILL_THE_SUBJECT = r"hash(ed)?|anon\w*|pseudo\w*|deid\w*|unique|orig(inal)?|source|file(name)?|path|url"
ATTRIBUTE = (
    "age|sex|gender|race|ethnicity|birth|dob|weight|height|bmi|type|kind|class|category|label|group|status|"
    "diagnosis|dx|grade|stage|score|quality|site|location|position|side|view|colou?r|shape|size|area|volume|"
    "diameter|width|length|depth|thickness|count|fps|rate|resolution|duration|date|time|timestamp|year|day|"
    "frames?|slices?|description|notes?|comments?|modality|format|mask|bbox|split|fold|x|y"
)
COUNT_OR_FLAG = "n|num|number|no|total|has|is"  # as a name's first word

FEWEST_CODES = 8  # a column with fewer values, such as T1 to T4, may hold grades
MOST_CATEGORIES = 30  # a column of words with more values than this holds names, and not kinds
UNKNOWN_CELLS = ("", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "unknown", "missing", "-", "?", "-1")
FLAG_CELLS = ("yes", "no", "y", "n", "true", "false")


class Sign(Enum):
    """What a column's name says."""

    SUBJECT = auto()  # such as patient or lesion_id
    MAYBE = auto()  # such as lesion, which may hold its kind, or source_video
    FAINT = auto()  # such as patient_xyz, whose numbers may be measurements


def sign_of(cells: pd.DataFrame, name: str) -> Sign | None:
    """Tell whether a column's name is a subject's, in any spelling, such as PatientID or patient_no."""
    words = words_of(cells, name)
    whole = "".join(words)
    nouns = f"{ALWAYS}|{IF_CELLS_ARE_IDS}|{BEFORE_ID}"
    if re.fullmatch(f"({ALWAYS})({LIKE_ID})?|id({nouns})|.*(patient|subject)({ID})", whole):
        return Sign.SUBJECT
    # Any words may come before a noun and its id, as in tcga_case_id.
    endings = ["".join(words[start:]) for start in range(len(words))]
    if any(re.fullmatch(f"({nouns})({ID})", ending) for ending in endings):
        return Sign.SUBJECT
    return _sign_among(words)


def _sign_among(words: list[str]) -> Sign | None:
    """Judge a name by the last word for a subject in it, and by the words around that."""
    # Capitals hide where words end, as in PATNO or ANONPATIENT.
    joined = f"(.*?)(patients?|{ALWAYS}|{IF_CELLS_ARE_IDS}|{BEFORE_ID})({ID}|{LIKE_ID}|{STILL_THE_SUBJECT})?"
    parts: list[str] = []
    for word in words:
        match = re.fullmatch(joined, word)
        is_joined = match and re.fullmatch(f"({STILL_THE_SUBJECT})?", match[1])
        parts += filter(None, match.groups()[:3]) if match and is_joined else [word]

    noun = f"({ALWAYS}|{IF_CELLS_ARE_IDS}|{BEFORE_ID})s?|studies"
    places = [place for place, word in enumerate(parts) if re.fullmatch(noun, word)]
    if not places:
        return None
    before, word, after = parts[: places[-1]], parts[places[-1]], parts[places[-1] + 1 :]
    is_numbered = _any_is(f"{ID}|{LIKE_ID}", after) and "name" not in after
    if _any_is(ATTRIBUTE, after):
        return None
    if not is_numbered and (_any_is(ATTRIBUTE, before) or _any_is(COUNT_OR_FLAG, before[:1])):
        return None
    if _any_is(ID, after):
        return Sign.MAYBE
    adds_nothing = all(re.fullmatch(f"{LIKE_ID}|{STILL_THE_SUBJECT}", other) for other in after)
    # Other plurals, such as lesions, are as often counts.
    is_plain = re.fullmatch(f"({ALWAYS})s?|{IF_CELLS_ARE_IDS}", word)
    return Sign.MAYBE if adds_nothing and (is_plain or is_numbered) else Sign.FAINT


def _any_is(pattern: str, words: list[str]) -> bool:
    return any(re.fullmatch(pattern, word) for word in words)


def holds_subjects(cells: pd.DataFrame, name: str, label: str | None = None) -> bool:
    """Tell whether a column holds subjects, by its name and, where that leaves a doubt, by its cells."""
    if not may_hold_subjects(cells, name):
        return False
    sign = sign_of(cells, name)
    if sign is Sign.SUBJECT:
        return True
    keys = subject_keys(cells[name])
    values = keys[keys != ""].drop_duplicates()
    if label:
        pairs = pd.DataFrame({"key": keys, "label": cells[label]})[keys != ""].drop_duplicates()
        if len(pairs) == len(values) == pairs.label.nunique():  # the class, in other words
            return False
    if sign is Sign.FAINT:
        are_codes = values.str.fullmatch(r"[a-z]\S*\d\S*|[0-9a-f-]{16,}")
        return len(values) >= FEWEST_CODES and are_codes.mean() > 0.5
    return len(values) > MOST_CATEGORIES or (len(values) > 2 and values.str.contains(r"\d").mean() > 0.5)


def may_hold_subjects(cells: pd.DataFrame, name: str) -> bool:
    """Tell whether a column has a subject's word in its name, and cells that do not rule subjects out."""
    sign = sign_of(cells, name)
    if sign is None:
        return False
    keys = subject_keys(cells[name])
    known = keys[keys != ""]
    if known.isin(FLAG_CELLS).all():
        return False
    if sign is Sign.SUBJECT:
        return True
    are_measurements = known.str.fullmatch(r"-?\d*[.,]\d+").mean() > 0.5 and sign is Sign.FAINT
    are_images = known.is_unique and known.str.endswith(IMAGE_SUFFIXES).all()  # as in scan_path
    return not are_measurements and not are_images


def subject_cells(cells: pd.DataFrame, name: str) -> pd.Series:
    """Return a column that another table has too, where patient_id may be PatientID. Empty if it lacks it."""
    names = list(cells.columns)
    alike = [other for other in names if re.sub(r"[\W_]", "", other) == re.sub(r"[\W_]", "", name)]
    if not alike:
        return pd.Series("", cells.index)
    return cells.iloc[:, names.index(name if name in alike else alike[0])]


def names_any_subject(column: pd.Series) -> bool:
    return bool(subject_keys(column).ne("").any())


def lies_within(column: pd.Series, subjects: Sequence[str]) -> bool:
    """Tell whether the rows that share a value of this column always share one of these subjects too."""
    rows = pd.DataFrame({"key": subject_keys(column).tolist(), "subject": subjects})
    shared = rows[rows.key.ne("") & rows.key.duplicated(keep=False)]
    return bool(shared.subject.ne("").all()) and shared.drop_duplicates().key.is_unique


def subject_names(cells: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    """Name each row's subject, or give "" where it has none. Rows that share any value have one subject.

    A subject is named by its lowest value in the column that has the fewest values, such as its patient's.
    A value from any other column comes after that column's name.
    """
    keys = {column: subject_keys(cells[column]) for column in columns}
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


def subject_keys(column: pd.Series) -> pd.Series:
    """Return one spelling of each cell, which is empty where the cell says that the subject is unknown."""
    keys = tidy(column).str.casefold()
    keys = keys.str.replace(r"^0+(\d+)$", r"\1", regex=True)  # a spreadsheet saves 007 as 7
    return keys.where(~keys.isin(UNKNOWN_CELLS), "")
