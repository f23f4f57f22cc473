"""The model card: what an exported model was trained on, how well it does, where it fails, and how to run it.

It leaves the run, so it names no path, image or subject.
"""

from collections import Counter
from typing import NamedTuple

import pyarrow as pa

from sassy_ray.analysis import caveats, judging_notes
from sassy_ray.analysis.coverage import covered, unit_noun
from sassy_ray.analysis.estimation import of_results, score
from sassy_ray.analysis.formats import Table, as_markdown, entries, escape_markdown
from sassy_ray.analysis.outside import outside_results
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.weak_spots import weak_spot
from sassy_ray.analysis.wording import (
    estimate_text,
    listed,
    score_text,
    sentence_case,
    spaced,
    with_interval,
)
from sassy_ray.common.terminal import count, one_line
from sassy_ray.diagnosis.slices.content import WeakSlices
from sassy_ray.diagnosis.slices.diagnosis import figures, summary
from sassy_ray.exporting.choice import Choice
from sassy_ray.exporting.destination import Destination
from sassy_ray.exporting.snippet import PACKAGES, script_for
from sassy_ray.runs.results import answers_of
from sassy_ray.study.complications import COMPLICATIONS
from sassy_ray.study.trial import Trial

MOST_LISTED = 12  # classes or groups in the table


def model_card(
    study: Study, choice: Choice, tested: pa.Table, slices: WeakSlices | None, files: Destination, check: str
) -> str:
    """Write an export's card in Markdown.

    `tested` has the trial's predictions on test, and `check` says how its file was checked.
    """
    trial = choice.trial
    sections = {
        "Data": _data(study, trial),
        "How well it does": [_scores(study, trial, tested)],
        "Where it fails": [_weakest(study, tested), *_weak_over_seeds(study, trial, slices)],
        "On other data": _elsewhere(study, trial),
        "Limits": [_bullets(_limits(study, trial))],
        "How to run it": _usage(files, check),
    }
    blocks = [f"# Model card: {_text(files.model.name)}", *_opening(study, choice)]
    for heading, content in sections.items():
        blocks += [f"## {heading}", *content]
    return "\n\n".join(block.strip() for block in blocks if block) + "\n"


def _text(*sentences: str) -> str:
    """Join sentences into a line of Markdown that shows just what they say. Begin it with words of ours."""
    return escape_markdown(one_line(spaced(*sentences)))


def _bullets(sentences: list[str]) -> str:
    return "\n".join(f"- {_text(sentence)}" for sentence in sentences if sentence)


def _cell(trial: Trial) -> Cell:
    return trial.model, trial.complication


def _opening(study: Study, choice: Choice) -> list[str]:
    trial = choice.trial
    data = study.manifest.data
    info = study.manifest.models[trial.model]
    classes = listed([data.class_name(label) for label in range(data.classes)], 2 * MOST_LISTED)
    name = study.models[trial.model]
    if name != trial.model:
        name += f" ({trial.model})"
    return [
        _text(f"This model sorts images into {data.classes:,} classes: {classes}."),
        _text(
            f"It is {name}: {choice.details(study)}.",
            choice.reason,
            f"It has {info.parameters:,} parameters, of which {info.trainable_parameters:,} were trained.",
            f"Its training was given {info.told}." if info.told else "",
        ),
    ]


def _data(study: Study, trial: Trial) -> list[str]:
    data = study.manifest.data
    counts = study.manifest.data_of(trial).counts
    sizes = f"{counts['train']:,} images in train, {counts['val']:,} in val and {counts['test']:,} in test"
    return [
        _text(
            f"The data is {data.name}, with {sizes}{' in this fold' if trial.fold else ''}.",
            f"It was read with {data.columns}." if data.columns else "",
            "No subject or near copy was found in two splits." if data.leaks == "" else "",
            f"Fixes to train: {data.fixes.effect}." if data.fixes else "",
            _complication_note(study, trial),
        )
    ]


def _complication_note(study: Study, trial: Trial) -> str:
    """Say that the data was spoiled on purpose, and whether the scores on test are of spoiled images."""
    if trial.complication == study.base:
        return ""
    parts = study.manifest.complications[trial.complication].parts
    title = study.complications[trial.complication]
    note = f"The data was then changed on purpose, by the complication {title}."
    if any(part.code or part.name not in COMPLICATIONS for part in parts):
        return f"{note} That may have changed the test images too."
    if any("test" in COMPLICATIONS[part.name].splits for part in parts):
        return f"{note} That changed the test images too, so the scores on test are not of the original ones."
    return note


def _scores(study: Study, trial: Trial, tested: pa.Table) -> str:
    """Set this file's own score apart from that of its row, which is a mean over seeds."""
    rows = []
    own = "This file"
    if trial.fold:
        value = study.metric(answers_of(tested))
        shown = "too few images" if value is None else score_text(value)
        rows.append(entries(own, f"its fold's {count(len(tested), 'test image')}", shown))
        own = f"Its seed's {study.folds} folds together"
    if of_seed := of_results(study, [[study.results[trial.pooled]]]):
        shown = with_interval(of_seed.mean, of_seed.interval_of_these_models)
        rows.append(entries(own, count(of_seed.units, unit_noun(study)), shown))
    of_row = score(study, _cell(trial))
    if of_row and of_row.seeds > 1:
        over = covered(study, of_row).removeprefix("over ")
        rows.append(entries("The mean over seeds, as in the report", over, estimate_text(of_row)))

    title = sentence_case(study.metric.title)
    caption = spaced("Brackets hold 95% intervals.", judging_notes.guessing_sentence(study))
    return as_markdown(Table(f"{title} on test", caption, ["Score of", "Based on", title], rows, labels=2))


class _Group(NamedTuple):
    """One trial's answers on a group of test images. Without groups, each class is one."""

    accuracy: float
    name: str
    images: int
    mistake: str  # the commonest wrong answer, with its count


def _groups(study: Study, tested: pa.Table) -> list[_Group]:
    groups = []
    answers = tested.select(["group", "label", "prediction"]).to_pandas()
    for name, rows in answers.groupby("group", observed=True):
        wrong = Counter(rows.prediction[rows.prediction != rows.label])
        mistakes = [
            f"{study.manifest.data.class_title(label)} ({times})" for label, times in wrong.most_common(1)
        ]
        groups.append(_Group(1 - wrong.total() / len(rows), one_line(name), len(rows), listed(mistakes)))
    return groups


def _weakest(study: Study, tested: pa.Table) -> str:
    """Tabulate this file's accuracy in each group, the lowest first."""
    groups = sorted(_groups(study, tested))
    rows = [
        entries(group.name, group.mistake, f"{group.images:,}", f"{group.accuracy:.2f}")
        for group in groups[:MOST_LISTED]
    ]
    caption = "The lowest comes first. A figure from few images says little."
    if len(groups) > MOST_LISTED:
        caption += f" Of all {len(groups):,}, these are the lowest {MOST_LISTED}."
    header = [sentence_case(study.group_word), "Most often taken for", "Images", "Accuracy"]
    return as_markdown(Table(f"This file on test, by {study.group_word}", caption, header, rows, labels=2))


def _weak_over_seeds(study: Study, trial: Trial, slices: WeakSlices | None) -> list[str]:
    """Give the report's weak spot and the weak slices, which are of the trial's whole row."""
    spot = weak_spot(study, _cell(trial))
    searched = summary(slices) if slices else "It was not searched for weak slices."
    sentences = [
        f"In {study.manifest.data.class_title(weak['label'])}: {weak['description']}. "
        f"{figures(weak, unit_noun(study))}"
        for weak in (slices["slices"] if slices else [])
    ]
    return [_text(_scope(study, trial), str(spot or ""), searched), _bullets(sentences)]


def _scope(study: Study, trial: Trial) -> str:
    """Warn that figures are of more trials than this file's. Empty if its row has no other."""
    seeds = len(study.finished(_cell(trial)))
    trained = [count(number, noun) for number, noun in ((seeds, "seed"), (study.folds, "fold")) if number > 1]
    if not trained:
        return ""
    return f"What follows is of the model over its {' and '.join(trained)}, and not of this file alone."


def _elsewhere(study: Study, trial: Trial) -> list[str]:
    sentences = [result.sentence for result in outside_results(study, _cell(trial))]
    if not sentences:
        return ["It has not been tested on other data."]
    return [_scope(study, trial), _bullets(sentences)]


def _limits(study: Study, trial: Trial) -> list[str]:
    info = study.manifest.models[trial.model]
    size = info.training.image_size
    is_guessing = study.is_at_chance(study.results[trial.pooled])
    starts_from = [
        study.manifest.weights[option] for option in info.pretrained if option in study.manifest.weights
    ]
    if info.backbone:
        starts_from.append(info.backbone)
    names = [weights.name for weights in starts_from if weights.files]
    return [
        "On test it did no better than chance could." if is_guessing else "",
        caveats.leak_note(study),
        caveats.outdated_note(study),
        judging_notes.small_classes_note(study),
        "Its scores hold for images like its test images. Test it on your own before you rely on it.",
        "It puts any image in one of its classes, and may be sure of an image that belongs to none.",
        "Its probabilities were not calibrated, so do not read them as risks.",
        f"It sees the whole image at {size} x {size} pixels, so finer detail is lost.",
        f"It started from the weights {listed(names)}, whose licence may apply to it." if names else "",
    ]


def _usage(files: Destination, check: str) -> list[str]:
    return [
        _text(
            f"The file takes (batch, 3, size, size) floats in [0, 1] to each class's probability, and "
            f"{files.description.name} has the size, the classes and how to prepare an image.",
            check,
        ),
        f"Run `pip install {PACKAGES[files.model.suffix]}`, save this as `predict.py` beside those two "
        "files, and run `python predict.py IMAGE...` there.",
        f"```python\n{script_for(files)}```",
    ]
