"""Names the group or class in which a model is weakest, if that is more than noise."""

from sassy_ray.analysis.advice import advice_on
from sassy_ray.analysis.coverage import covered
from sassy_ray.analysis.gaps import Gap, gaps
from sassy_ray.analysis.groups import confusion
from sassy_ray.analysis.sections import Finding
from sassy_ray.analysis.statistics import ALPHA
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.trial_results import MOST_CONFUSED
from sassy_ray.analysis.wording import in_words, share_text, spaced, with_interval
from sassy_ray.common.terminal import count
from sassy_ray.metrics import SMALLEST_GROUP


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
    sentences = [_gap_text(study, gap), _usual_mistake(study, (model, complication), gap.group)]
    alike = [study.models[other] for other in shown if other != model and found[other].group == gap.group]
    if alike:
        sentences.append(f"That {word} is also a weak spot of {in_words(alike, 3)}.")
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


def _usual_mistake(study: Study, cell: Cell, group: str) -> str:
    """Say what a class is taken for most. Empty for part of a class, or if there is only one other."""
    data = study.manifest.data
    if not 2 < data.classes <= MOST_CONFUSED:
        return ""
    titles = [data.class_title(label) for label in range(data.classes)]
    if group not in titles:
        return ""
    label = titles.index(group)
    mistakes = confusion(study, cell)[label]
    mistakes[label] = 0
    return f"It took {share_text(mistakes.max())} of them for {titles[mistakes.argmax()]}."
