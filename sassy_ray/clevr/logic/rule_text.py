"""What `learning.learn` found, in words and as a rule file."""

import json
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

Learned = Mapping[str, Any]  # one class

NO_FIT = "no short rule fits"
WIDTH = 100


def fits(found: Learned) -> bool:
    """Whether it is at least half way from telling nothing to telling the class perfectly, on validation."""
    met = found["met"]
    return bool(found["objects"]) and (met is None or met - found["met_elsewhere"] >= 0.5)


def notes(found: Learned) -> list[str]:
    if not found["objects"]:
        why = "none was found that sets its images apart" if found["images"] else "it has no training images"
        return [f"{NO_FIT.capitalize()}: {why}."]
    fit = "It has no validation images to check the rule on."
    if found["met"] is not None:
        shares = (
            f"by {found['met']:.0%} of its validation images and {found['met_elsewhere']:.0%} of the others"
        )
        if not fits(found):
            return [f"{NO_FIT.capitalize()}: the best found is met {shares}."]
        fit = f"Met {shares}."
    return [
        fit,
        *(
            f"{'Suspected confounder' if each['word'] else 'Left out'}: {what(each)}. {_grounds(each)}"
            for each in found["dropped"]
        ),
        *(
            f"In training its '{each['of']}' is '{each['word']}' in {each['share']:.0%} of cases, against "
            f"{each['by_chance']:.0%} by chance: a partial confounder, or the effect of another class's rule."
            for each in found["usual"]
        ),
        *(
            f"The data cannot tell whether {what(each)} is needed, so it stays. {_grounds(each)}"
            for each in found["undecided"]
        ),
    ]


def what(entry: Mapping[str, Any]) -> str:
    return f"'{entry['word']}' in '{entry['of']}'" if entry["word"] else f"the object '{entry['of']}'"


def _grounds(entry: Mapping[str, Any]) -> str:
    (seen, chance), (repeats, usual) = entry["elsewhere"], entry["repeats"]
    own = f" Its own scenes hold {repeats:,} further such objects, against {usual:,.0f}." * (usual >= 0.5)
    odds = entry["log_bayes_factor"] / math.log(10)
    return (
        f"Without it, {seen:,} more scenes of other classes meet the rule, "
        f"where chance gives {chance:,.0f}.{own} "
        f"Bayes factor for the wider rule: {f'10^{odds:.0f}' if odds >= 3 else f'{10**odds:.3g}'}."
    )


def as_file(heading: str, classes: Sequence[Learned], titles: Sequence[str]) -> str:
    """A rule that does not fit is only a comment, so that nothing is rendered from it by mistake."""
    lines = _comment(heading)
    for found, title in zip(classes, titles, strict=True):
        lines += ["", f"[[class]]  # {title}"]
        keys = [name for name in ("objects", "also_class", "also_share") if name in found]
        lines += [f"{'# ' * (not fits(found))}{name} = {json.dumps(found[name])}" for name in keys]
        lines += [line for note in notes(found) for line in _comment(note)]
    return "\n".join(lines)


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, WIDTH, initial_indent="# ", subsequent_indent="#   ")
