"""Names the group or class in which a model is weakest, and says whether that is more than noise."""

import re

import numpy as np

from sassy_ray.analysis.advice import advice_on
from sassy_ray.analysis.coverage import covered
from sassy_ray.analysis.gaps import Gap, gaps
from sassy_ray.analysis.main_mistake import MainMistake, main_mistake
from sassy_ray.analysis.sections import Finding
from sassy_ray.analysis.statistics import ALPHA, FEWEST_SEEDS, ROUNDING
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.wording import in_words, share_text, spaced, with_interval
from sassy_ray.common.terminal import count
from sassy_ray.metrics import SMALLEST_GROUP

MOST_NAMED = 3  # groups in a sentence


def weak_spot(study: Study, cell: Cell) -> Finding | None:
    """Say briefly where a cell's model fails most, and how. None if it does not, or has not learned."""
    mistake = main_mistake(study, cell)
    if mistake is None or study.has_failed(cell):
        return None
    group = group_in_words(study, mistake)
    answer = study.manifest.data.class_title(mistake.taken_for)
    missed, share = share_text(mistake.missed), share_text(mistake.share)
    how = f"It mistakes {share} of them for {answer}."
    if missed != share:
        how = f"It misses {missed} of them, and mistakes {share} for {answer}."

    gap = mistake.gap
    if gap and gap.is_shown and gap.interval:
        as_weak = _others_under(study, cell, mistake, gap.rest - gap.interval.low)
        others = f"It may be as weak on {as_weak}." if as_weak else ""
        return Finding(f"Its weak spot is {group}.", spaced(how, others))

    evidence = count(mistake.images, "test image")
    if (seeds := len(study.finished(cell))) < FEWEST_SEEDS:
        evidence += f" and {count(seeds, 'seed')}"
    doubt = f"With {evidence}, it is not shown to do worse there than elsewhere."
    lower = _others_under(study, cell, mistake, 1 - mistake.missed - ROUNDING)
    others = f"It scores lower still, on fewer images, in {lower}." if lower else ""
    return Finding(f"Its weak spot may be {group}.", spaced(how, doubt, others))


def group_in_words(study: Study, mistake: MainMistake) -> str:
    """Name the group of a mistake, for a reader who has seen no table yet."""
    if study.knows_confounders:
        return re.sub(", broken$", " without its confounder", mistake.group)
    return mistake.group


def _others_under(study: Study, cell: Cell, mistake: MainMistake, accuracy: float) -> str:
    """List the other groups, of any size, that score under an accuracy, from the lowest."""
    results = list(study.finished(cell).values())
    means = {
        name: np.mean([result.groups[name].accuracy for result in results if name in result.groups])
        for name in results[0].groups
        if name != mistake.group and not name.startswith(f"{mistake.group}, ")
    }
    lower = [name for name in means if means[name] < accuracy]
    return in_words(sorted(lower, key=means.__getitem__), MOST_NAMED)


def finding(study: Study, cell: Cell) -> Finding | None:
    """Name the weak spot of a cell's model, or else of another under that complication, if one is shown.

    None if too few groups are large enough to measure.
    """
    preferred, complication = cell
    found = gaps(study, complication)
    if preferred not in found:
        return None
    word = study.group_word
    left_out = ""
    if any(result.groups.keys() - result.measured.keys() for result in study.finished(cell).values()):
        left_out = f"No {word} of under {SMALLEST_GROUP} test images is tested on its own."

    shown = [model for model, gap in found.items() if gap.is_shown]
    if not shown:
        gap = found[preferred]
        advice = advice_on(study, [gap.shortfall], 2 * ALPHA / (gap.groups * len(found)))
        point = spaced(f"No {word} is shown to be a weak spot", study.where(complication))
        doubt = f"Whether {study.models[preferred]} has one is undecided."
        return Finding(f"{point}.", spaced(doubt, left_out, advice.text))

    model = preferred if preferred in shown else shown[0]
    gap = found[model]
    subject = spaced(study.models[model], study.where(complication))
    sentences = [_gap_text(study, gap), _usual_mistake(study, (model, complication))]
    alike = [study.models[other] for other in shown if other != model and found[other].group == gap.group]
    if alike:
        sentences.append(f"That {word} is also a weak spot of {in_words(alike, MOST_NAMED)}.")
    if gap.group != gap.lowest:
        sentences.append(
            f"{study.models[model]} scored lower still on {gap.lowest}, but that gap is undecided."
        )
    if model != preferred:
        sentences.append(f"Whether {study.models[preferred]} has a weak spot is undecided.")
    return Finding(f"A weak spot of {subject} is {gap.group}:", spaced(*sentences, left_out))


def _gap_text(study: Study, gap: Gap) -> str:
    shortfall = with_interval(gap.shortfall.mean, gap.interval, covered(study, gap.shortfall))
    return (
        f"its accuracy is {gap.accuracy:.2f} on those {count(gap.images, 'test image')} and {gap.rest:.2f} "
        f"on the others, a gap of {shortfall}."
    )


def _usual_mistake(study: Study, cell: Cell) -> str:
    """Say what the weakest group is taken for most. Empty if there is only one other class."""
    data = study.manifest.data
    mistake = main_mistake(study, cell)
    if mistake is None or data.classes == 2:
        return ""
    return f"It took {share_text(mistake.share)} of them for {data.class_title(mistake.taken_for)}."
