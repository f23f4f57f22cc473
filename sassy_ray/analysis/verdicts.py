"""How a table or a sentence gives the verdict on one comparison among several."""

from collections.abc import Iterable, Mapping
from typing import Any

from sassy_ray.analysis.comparisons import Comparison
from sassy_ray.analysis.estimates import Estimate
from sassy_ray.analysis.formats import Entry, entries
from sassy_ray.analysis.statistics import ALPHA
from sassy_ray.analysis.wording import (
    estimate_text,
    interval_fields,
    interval_text,
    listed,
    mean_text,
    p_text,
)

UNDECIDED = "undecided"
MARK = "‡"  # after a verdict that only the correction leaves open
MARK_NOTE = (
    f"{MARK} Its interval leaves out 0, but allows for chance in that one comparison only. Among this many "
    "comparisons one can stand out so far by luck, which the verdict and p allow for."
)
ADVICE_NOTE = "Undecided does not mean equal. What would decide a question is a guess, for a gap as measured."
TEST_HEADER = ["95% interval", "p", "n"]  # after the heading of the difference


def fails_only_the_correction(comparison: Comparison) -> bool:
    """Tell whether a comparison is undecided, though its own interval leaves out 0."""
    return comparison.sign == 0 and bool(comparison.p < ALPHA)


def undecided(comparison: Comparison) -> str:
    """Return a table's verdict on an open comparison, with a mark if its interval seems to say otherwise."""
    return f"{UNDECIDED} {MARK}" if fails_only_the_correction(comparison) else UNDECIDED


def verdict_entry(comparison: Comparison, words: Mapping[int, str]) -> Entry:
    """Return a comparison's verdict, given the words for the signs 1 and -1."""
    if comparison.sign == 0:
        return Entry(undecided(comparison))
    return Entry(words[comparison.sign], bold=True)


def verdict_notes(rows: Iterable[list[Entry]]) -> list[str]:
    """Return the notes that a table needs for the undecided verdicts in these rows."""
    texts = {entry.text for row in rows for entry in row}
    if f"{UNDECIDED} {MARK}" in texts:
        return [MARK_NOTE, ADVICE_NOTE]
    return [ADVICE_NOTE] if UNDECIDED in texts else []


def verdict_sentences(
    changes: Mapping[str, Comparison], openings: Mapping[int, str], clause: str, most: int
) -> list[str]:
    """Write a sentence for each verdict that some change has, which lists up to `most` of them.

    `changes` are by title, and `openings` by sign. `clause` has places for a `title` and an `amount`. The
    amount is the gain where one is shown, and else the loss.
    """
    sentences = []
    for sign, opening in openings.items():
        clauses = []
        for title, change in changes.items():
            if change.sign == sign:
                amount = change.difference if sign > 0 else -change.difference
                clauses.append(clause.format(title=title, amount=estimate_text(amount)))
        if clauses:
            sentences.append(f"{opening} {listed(clauses, most, '; ')}.")
    return sentences


def change_entry(change: Estimate) -> Entry:
    """Return a difference, with its interval under it."""
    return Entry(mean_text(change, signed=True), aside=interval_text(change, signed=True))


def measured_entries(comparison: Comparison) -> list[Entry]:
    """Return a comparison's difference, and then its entries under TEST_HEADER."""
    difference = comparison.difference
    return entries(
        mean_text(difference, signed=True),
        interval_text(difference, signed=True),
        p_text(comparison.shown_p),
        str(difference.seeds),
    )


def measured_fields(comparison: Comparison) -> dict[str, Any]:
    """Return what a CSV file says of a comparison's difference."""
    difference = comparison.difference
    return {
        "change": difference.mean,
        **interval_fields(difference),
        "p_holm": comparison.shown_p,
        "n": difference.seeds,
    }


def may_be_luck(comparison: Comparison) -> str:
    """Say that a difference is not shown, and why if its own interval leaves out 0."""
    if comparison.p < ALPHA:
        return "may be luck, since among several comparisons one can stand out so far by chance"
    return "may be luck"
