"""Finds the column that holds a table's splits under any name, and reads its words."""

import re
from collections.abc import Collection, Iterable

import pandas as pd

from sassy_ray.common.errors import InputError, first_few
from sassy_ray.common.terminal import shell_word
from sassy_ray.data.columns import NO_SPLIT, Columns
from sassy_ray.data.split_names import HELD_OUT_WORDS, SPLIT_WORDS, SPLITS
from sassy_ray.data.tables.cells import (
    as_flags,
    plain,
    refuse_rows,
    refuse_twins,
    tidy,
    without_twins,
    words_of,
)
from sassy_ray.data.tables.files import name_words

SPLIT_COLUMNS = ("split", "partition", "set", "subset")
NUMBERED_SPLITS = {str(number): split for number, split in enumerate(SPLITS)}
# In --split-values, the words for an empty cell and for every value that is not named.
EMPTY = "empty"
OTHER = "other"
DROPPED = "dropped"
MOST_SPLITS = 20  # a column with more values holds something else

SPLIT_NAME = re.compile(r"k?folds?|splits?|partition|holdout|cv|trainval|traintest")  # as a word of a name
MAY_NAME_SPLITS = ("phase", "usage", "mode", "use", "purpose", "dataset", "role")
# Words that give a column of splits away, also in other languages.
SPLIT_VALUE = re.compile(
    r"train(ing)?|test(ing)?|val|validation|eval|holdout|heldout"
    r"|entrenamiento|prueba|entra[iî]nement|treino|teste|validierung|训练集?|测试集?|学習|テスト"
)
ABBREVIATIONS = {
    "tr",
    "trn",
    "va",
    "vl",
    "te",
    "ts",
    "tst",
}  # one alone may be a country or a scanner


def find_split_columns(
    cells: pd.DataFrame, given: Columns, where: str, taken: Collection[str | None] = ()
) -> list[str]:
    """Return the column that holds the splits, or the flags such as is_test that do. None is of `taken`."""
    if given.split_column == NO_SPLIT:
        return []
    if given.split_column and plain(given.split_column) in cells:
        found = [plain(given.split_column)]
    else:
        free = without_twins(cells).drop(columns=[name for name in taken if name], errors="ignore")
        found = [name for name in free if name in SPLIT_COLUMNS]
        found = found or [name for name in free if _names_splits(free[name])]
        if "split" in found:
            found = ["split"]
        if len(found) > 1 and len(free[found].T.drop_duplicates()) > 1:
            raise InputError(
                f"{where}: the split could be in any of {', '.join(found)}. Choose with --split-column."
            )
        found = found[:1] or _flag_columns(free)
    refuse_twins(cells, [*found], where)
    return found


def read_splits(
    cells: pd.DataFrame,
    names: list[str],
    given: Columns,
    where: str,
    has_header: bool,
    held_out: str | None = None,
) -> pd.Series:
    """Return each row's split, or DROPPED. It is empty where flags only say what the row is not.

    `held_out` is what a word such as eval stands for, if the other tables show that.
    """
    if len(names) > 1 or (_flagged_split(cells, names[0]) and not given.split_values):
        return _from_flags(cells, names, where, held_out or "test")
    values = tidy(cells[names[0]]).str.casefold()
    distinct = set(values.unique())
    meanings = splits_of(distinct, given, held_out)
    # Alone, 0 and 1 could mean anything, but for the order that a column named split has by custom.
    numbers = {value for value in distinct if value.isdecimal()}
    is_customary = has_header and names[0] in SPLIT_COLUMNS and numbers <= set(NUMBERED_SPLITS)
    if is_customary or numbers == set(NUMBERED_SPLITS):
        meanings = NUMBERED_SPLITS | meanings
    splits = values.map(meanings)
    unknown = sorted(value or EMPTY for value in distinct - set(meanings))
    if unknown:
        advice = (
            f"Say whether {first_few(unknown)} is train, val, test or {DROPPED}, as in --split-values "
            f"{shell_word(f'{unknown[0]}=train')}. Or pass --split-column {NO_SPLIT} to have splits made."
        )
        refuse_rows(where, f"an unknown split in column {names[0]}", splits.isna(), cells[names[0]], advice)
    return splits


def splits_of(
    values: Collection[str], given: Columns | None = None, held_out: str | None = None
) -> dict[str, str]:
    """Return the split of each value, in lower case, that --split-values or its own words give one."""
    words = {value: _words(value) for value in values}
    meanings = {value: SPLIT_WORDS[word] for value, word in words.items() if word in SPLIT_WORDS}
    meanings |= {value: "train" for value, word in words.items() if word == "trainval"}
    if {"publictest", "privatetest"} <= set(words.values()):  # as competitions name val and test
        meanings |= {value: "val" for value, word in words.items() if word == "publictest"}
        meanings |= {value: "test" for value, word in words.items() if word == "privatetest"}

    told = told_splits(given) if given else {}
    for value in values:
        if split := told.get(value or EMPTY):
            meanings[value] = split

    unsettled = [value for value, word in words.items() if word in HELD_OUT_WORDS and value not in meanings]
    vacant = [split for split in (held_out or "test", "val") if split not in meanings.values()]
    if len(unsettled) == 1 and vacant:
        meanings[unsettled[0]] = vacant[0]
    if OTHER in told:
        return dict.fromkeys(values, told[OTHER]) | meanings
    return meanings


def told_splits(given: Columns) -> dict[str, str]:
    """Return the split that --split-values gives each value, in lower case."""
    pairs = (pair.casefold().rpartition("=") for pair in given.split_values)
    return {value: split for value, _, split in pairs}


def refuse_doubtful_columns(cells: pd.DataFrame, unused: Iterable[str], where: str) -> None:
    """Refuse a table whose test split would be made, though one of these columns may give it."""
    single = without_twins(cells)
    for name in unused:
        values = sorted(single[name].unique())
        if 1 < len(values) <= MOST_SPLITS and _may_hold_splits(single, name, values):
            shown = first_few([value or EMPTY for value in values])
            raise InputError(
                f"{where}: column {name} may hold splits ({shown}), and without it the test split would be "
                f"made anew. Say what its values mean, as in --split-column {shell_word(name)} "
                f"--split-values {shell_word(f'{values[-1]}=test')} {OTHER}=train. "
                f"Or pass --split-column {NO_SPLIT}."
            )


def _words(value: str) -> str:
    """Return a value's letters without fillers. A number is kept, since test1 and test2 are two splits."""
    return "".join(name_words(value) + re.findall(r"\d", value))


def _names_splits(column: pd.Series) -> bool:
    """Tell whether all of a column's values are names of splits, or train and another split's among them."""
    values = column.unique()
    if not 0 < len(values) <= MOST_SPLITS:
        return False
    distinct = {value.casefold() for value in values}
    meanings = splits_of(distinct)
    splits = set(meanings.values())
    if "train" in splits and len(splits) > 1:
        return True
    return len(meanings) == len(distinct)


def _flagged_split(cells: pd.DataFrame, name: str) -> str | None:
    """Return the split that a column such as is_valid or in_test_set marks, if it holds only flags."""
    words = [word for word in words_of(cells, name) if word not in ("is", "in", "for")]
    word = _words(" ".join(words))
    split = "test" if word in HELD_OUT_WORDS else SPLIT_WORDS.get(word)
    return split if split and as_flags(cells[name]) is not None else None


def _flag_columns(cells: pd.DataFrame) -> list[str]:
    """Return the flags that surely mark splits. A lone `train` may be a class, and `test` a medical one."""
    names = [name for name in cells if _flagged_split(cells, name)]
    if len(names) != 1:
        return names
    (name,) = names
    share = cells[name].pipe(as_flags).mean()
    is_usual_share = share > 0 if _flagged_split(cells, name) == "train" else 0 < share <= 0.5
    return names if words_of(cells, name)[0] in ("is", "in", "for") and is_usual_share else []


def _from_flags(cells: pd.DataFrame, names: list[str], where: str, held_out: str) -> pd.Series:
    flags = pd.DataFrame({name: as_flags(cells[name]) for name in names})
    split_of = {name: _flagged_split(cells, name) for name in names}
    marks = flags.sum(axis=1)
    splits = flags.idxmax(axis=1).map(split_of)
    if list(split_of.values()) == ["train"]:
        return splits.where(marks == 1, held_out)
    is_unclear = marks != 1 if "train" in split_of.values() else marks > 1
    advice = (
        f"Mark one for each row, or choose a column with --split-column, or pass --split-column {NO_SPLIT}."
    )
    refuse_rows(where, f"no single split in {', '.join(names)}", is_unclear, cells[names[0]], advice)
    return splits.where(marks == 1, "")


def _may_hold_splits(cells: pd.DataFrame, name: str, values: list[str]) -> bool:
    words = words_of(cells, name)
    if any(map(SPLIT_NAME.fullmatch, words)):
        return True
    names_a_split = any(word in SPLIT_WORDS or word in HELD_OUT_WORDS for word in words)
    if names_a_split and as_flags(cells[name]) is not None:
        return True
    is_coded = all(len(value) <= 1 for value in tidy(pd.Series(values)))
    if name in MAY_NAME_SPLITS and is_coded and len(values) <= len(SPLITS):
        return True
    spaced = (re.sub("(?<=[a-z])(?=[A-Z])", " ", value).casefold() for value in values)
    value_words = (re.findall(r"[^\W\d_]+", value) for value in spaced)
    found = {word for words in value_words if len(words) <= 3 for word in words}
    return any(map(SPLIT_VALUE.fullmatch, found)) or len(found & ABBREVIATIONS) > 1
