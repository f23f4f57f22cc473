"""Put learned rules into words, and write them as a rule file."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from sassy_ray.clevr.logic.verdicts import Verdict, bayes_factor_text, verdict

Learned = Mapping[str, Any]  # one class, as `learning.with_fit` returns it

NO_FIT = "no short rule fits"
# How much more of its own class's validation images than of the others' must meet a rule, as a share.
MIN_SEPARATION = 0.5
COMMENT_WIDTH = 100  # characters in a line of a rule file's comments


def fits(found: Learned) -> bool:
    """Return whether a class has a rule, and its validation images, if any, bear that rule out."""
    if not found["objects"]:
        return False
    return found["met"] is None or found["met"] - found["met_elsewhere"] >= MIN_SEPARATION


def notes(found: Learned) -> list[str]:
    """Return sentences on how well a class's rule fits, and on each word that is in doubt."""
    if not found["objects"]:
        why = "none was found that sets its images apart" if found["images"] else "it has no training images"
        return [f"{NO_FIT.capitalize()}: {why}."]
    if not fits(found):
        return [f"{NO_FIT.capitalize()}: the best found is met {_by_shares(found)}."]

    if found["met"] is None:
        sentences = ["It has no validation images to check the rule on."]
    else:
        sentences = [f"Met {_by_shares(found)}."]
    for entry in found["dropped"]:
        heading = "Suspected confounder" if entry["word"] else "Left out"
        sentences.append(f"{heading}: {what(entry)}. {_evidence(entry)}")
    for entry in found["usual"]:
        sentences.append(
            f"In training its '{entry['of']}' is '{entry['word']}' in {entry['share']:.0%} of cases, against "
            f"{entry['by_chance']:.0%} by chance: a partial confounder, or the effect of another class's "
            "rule."
        )
    for entry in found["undecided"]:
        if is_undecided(entry):
            judgement = f"The data cannot tell whether {what(entry)} is needed, so it stays."
        else:
            judgement = f"Kept, but not needed beside the other classes' final rules: {what(entry)}."
        sentences.append(f"{judgement} {_evidence(entry)}")
    return sentences


def is_undecided(entry: Mapping[str, Any]) -> bool:
    """Tell whether the evidence leaves it open if a word is needed."""
    return entry["log_bayes_factor"] is None or verdict(entry["log_bayes_factor"]) == Verdict.UNDECIDED


def without_unsound_factors(found: Learned) -> Learned:
    """Return a stored class without the Bayes factors that overstate the evidence for a word.

    Earlier releases limited a word's verdict by the evidence that the data keeps anything out, but stored the
    factor without that limit. What the limit was is not stored.
    """
    undecided = []
    for entry in found["undecided"]:
        factor = entry["log_bayes_factor"]
        if factor is not None and verdict(factor) == Verdict.NEEDED:
            undecided.append({**entry, "log_bayes_factor": None, "is_limited": True})
        else:
            undecided.append(entry)
    return {**found, "undecided": undecided}


def what(entry: Mapping[str, Any]) -> str:
    """Name the word or the whole object that an entry of `dropped` or `undecided` is about."""
    if entry["word"]:
        return f"'{entry['word']}' in '{entry['of']}'"
    return f"the object '{entry['of']}'"


def as_file(heading: str, classes: Sequence[Learned], titles: Sequence[str]) -> str:
    """Return learned rules as the text of a rule file, with their notes as comments.

    A rule that does not fit is commented out, so that nothing is rendered from it by mistake.
    """
    lines = _comment(heading)
    for found, title in zip(classes, titles, strict=True):
        lines += ["", f"[[class]]  # {title}"]
        prefix = "" if fits(found) else "# "
        for key in ("objects", "also_class", "also_share"):
            if key in found:
                lines.append(f"{prefix}{key} = {json.dumps(found[key])}")
        for note in notes(found):
            lines += _comment(note)
    return "\n".join(lines)


def _by_shares(found: Learned) -> str:
    return f"by {found['met']:.0%} of its validation images and {found['met_elsewhere']:.0%} of the others"


def _evidence(entry: Mapping[str, Any]) -> str:
    """Return the sentences that give the evidence for leaving a word or an object out."""
    elsewhere, elsewhere_by_chance = entry["elsewhere"]
    repeats, repeats_by_chance = entry["repeats"]
    sentences = [
        f"Without it, {elsewhere:,} more scenes of other classes meet the rule, "
        f"where chance gives {elsewhere_by_chance:,.0f}."
    ]
    if repeats_by_chance >= 0.5:
        sentences.append(
            f"Its own scenes hold {repeats:,} further such objects, against {repeats_by_chance:,.0f}."
        )
    if entry.get("is_limited"):
        sentences.append("That says little, as even the rule itself is not clearly kept out of other scenes.")
    if entry["log_bayes_factor"] is not None:
        sentences.append(f"Bayes factor for the wider rule: {bayes_factor_text(entry['log_bayes_factor'])}.")
    return " ".join(sentences)


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, COMMENT_WIDTH, initial_indent="# ", subsequent_indent="#   ")
