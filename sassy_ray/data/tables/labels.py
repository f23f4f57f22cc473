"""Reads each row's class: from one column, from a 0/1 column for each class, or as one finding of several."""

import re
from collections import Counter

import pandas as pd

from sassy_ray.common.errors import InputError, first_few, unknown
from sassy_ray.common.terminal import shell_word
from sassy_ray.data.columns import Columns
from sassy_ray.data.tables.cells import as_flags, header_of, plain, refuse_rows, tidy

JOINER = "+"  # between the columns of --label, where each class has one
LIST = re.compile(r"\[(.*)\]")  # as Python or JSON write one
OTHER_SEPARATORS = (";", ",", " ")  # which a single class's name may hold too
NAMES_OF_LISTS = ("tags", "findings")  # columns whose words are findings


def label_columns(cells: pd.DataFrame, label: str | None) -> list[str]:
    """Return the columns that a --label stands for, or nothing if the table lacks any."""
    if not label:
        return []
    if plain(label) in cells:
        return [plain(label)]
    names = [plain(name) for name in re.split(r"\+(?!\+|$)", label)]  # a class may be c++
    return names if all(name in cells for name in names) else []


def is_one_hot(cells: pd.DataFrame, names: list[str]) -> bool:
    """Tell whether these are 0/1 columns, of which most rows mark exactly one."""
    flags = [as_flags(cells[name]) for name in names]
    if len(names) < 2 or any(column is None for column in flags):
        return False
    return bool(pd.concat(flags, axis=1).sum(axis=1).eq(1).mean() > 0.5)


def read_labels(cells: pd.DataFrame, columns: Columns, names: pd.Series, where: str) -> pd.Series:
    """Return each row's label as text, which is empty if it has none. `names` are the rows' images."""
    label = label_columns(cells, columns.label)
    if len(label) == 1:
        return read_values(cells, label[0], columns, where)

    flags = {}
    for name in label:
        column = as_flags(cells[name].replace("", "0"))
        if column is None:
            raise InputError(f"--label: column {name} of {where} holds more than 0 and 1. Leave it out.")
        flags[header_of(cells, name)] = column
    marked = pd.DataFrame(flags)
    marks = marked.sum(axis=1)
    commonest = shell_word(plain(marked.sum().idxmax()))
    advice = f"To study one finding against its absence, name its column, as in --label {commonest}."
    refuse_rows(where, "a 1 for several classes", marks > 1, names, advice)
    return marked.idxmax(axis=1).astype(str).str.normalize("NFC").where(marks == 1, "")


def read_values(cells: pd.DataFrame, name: str, columns: Columns, where: str) -> pd.Series:
    """Return a column of classes or groups. Refuse one in which 250 and 250.0 may or may not be the same."""
    written = cells[name].str.normalize("NFC")
    if columns.cells == "text":
        return written
    if columns.cells == "auto":
        spellings = pd.Series(written.unique(), dtype=str)
        if alike := sorted(spellings[tidy(spellings).duplicated(keep=False)]):
            raise InputError(
                f"{where}: column {name} spells one number in several ways: {first_few(alike)}. "
                "Pass --cells text if those are different codes, or --cells numbers if they are the same."
            )
    return tidy(written)


def single_labels(values: list[str], columns: Columns, where: str) -> dict[str, str]:
    """Return one class for each label: with or without --finding, or else itself if it lists no more."""
    findings = _findings(values, columns.label)
    if columns.finding:
        return _with_or_without(findings, columns.finding, where)
    combined = [value for value, parts in findings.items() if len(parts) > 1]
    if combined and columns.cells in ("auto", "loose"):
        commonest, _ = Counter(part for value in combined for part in findings[value]).most_common(1)[0]
        raise InputError(
            f"{where}: column {columns.label} lists several findings in a cell, as in {combined[0]}. "
            f"To study one against its absence, pass --finding {shell_word(commonest)}. "
            "To make a class of each cell as it is, pass --cells text."
        )
    return {value: value for value in values}


def _with_or_without(findings: dict[str, list[str]], wanted: str, where: str) -> dict[str, str]:
    known = sorted({part for parts in findings.values() for part in parts})
    spellings = [part for part in known if part.casefold() == wanted.casefold()]
    if not spellings:
        raise InputError(f"--finding: {where} has an {unknown('finding', wanted, known)}")
    name = spellings[0]
    return {value: name if set(parts) & set(spellings) else f"no {name}" for value, parts in findings.items()}


def _findings(values: list[str], column: str | None) -> dict[str, list[str]]:
    """Return the findings that each value lists. A value that lists none is its own."""
    if all(LIST.fullmatch(value) for value in values if value) and not _are_ranges(values):
        return {value: _parts(re.sub("['\"]", "", value[1:-1]), ",") for value in values}

    by_bars = {value: _parts(value, "|") for value in values}
    if any(len(parts) > 1 for parts in by_bars.values()):
        return by_bars
    for separator in OTHER_SEPARATORS:
        findings = {value: _parts(value, separator) for value in values}
        combined = [parts for parts in findings.values() if len(parts) > 1]
        if combined and (column in NAMES_OF_LISTS or _are_combinations(combined, values, separator)):
            return findings
    return by_bars


def _are_ranges(values: list[str]) -> bool:
    return all(re.fullmatch(r"\[[\d.]+, ?[\d.]+\]", value) for value in values)


def _are_combinations(combined: list[list[str]], values: list[str], separator: str) -> bool:
    """Tell `scab rust` beside `scab` and `rust` from `red fox`, and `1;2` from the number `1,5`."""
    if separator == "," and all(re.fullmatch(r"-?\d+(,\d+)?", value) for value in values):
        return False
    alone = set(values)
    if separator == ";":
        return any(alone.intersection(parts) for parts in combined)
    return any(alone.issuperset(parts) for parts in combined)


def _parts(value: str, separator: str) -> list[str]:
    return [part.strip() for part in value.split(separator) if part.strip()]
