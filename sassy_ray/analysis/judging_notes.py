"""Says in words how a study was judged: by which metric, at which epochs, and on which groups."""

import numpy as np

from sassy_ray.analysis.study import Study
from sassy_ray.analysis.trial_results import TrialResult
from sassy_ray.analysis.wording import listed, score_text, spaced
from sassy_ray.metrics import AUROC, BALANCED_ACCURACY, F1, METRICS, SMALLEST_GROUP, WORST_GROUP
from sassy_ray.study.selection import BALANCED_SELECTION, FOUND_GROUP_LOSS, WORST_GROUP_SELECTION

SELECTED_EPOCHS = {
    "best-val-loss": "the epoch of lowest validation loss",
    "best-val-acc": "the epoch of highest validation accuracy",
    "last": "the last epoch",
    WORST_GROUP_SELECTION: "the epoch of highest worst-group accuracy on validation",
    BALANCED_SELECTION: "the epoch of lowest balanced validation loss",
}
MEANINGS = {
    BALANCED_ACCURACY: "the share of each class's test images that it gets right, averaged over the classes",
    WORST_GROUP: "the share of test images that it gets right in the {group} where it does worst",
    F1: "a mean over the classes, which falls both when it misses a class and when it names one wrongly",
    AUROC: "how often a class's own test images get a higher probability of that class than other images do",
}
VAL_WORST_GROUP = WORST_GROUP.column("val")
MOST_NAMED = 6  # small groups


def metric_text(study: Study) -> str:
    """Name the study's metric with the reason, as in `balanced accuracy, because ...`."""
    if not study.metric_reason:
        return study.metric.title
    return f"{study.metric.title}, because {study.metric_reason}"


def metric_meaning(study: Study) -> str:
    """Explain the study's metric in plain words, after a model's score. Empty if its name is enough."""
    if study.metric not in MEANINGS:
        return ""
    return f"The score is {MEANINGS[study.metric].format(group=study.group_word)}."


def guessing_sentence(study: Study) -> str:
    """Say what guessing would score. Empty if that is not known."""
    return "" if study.guessing is None else f"Guessing gives {score_text(study.guessing)}."


def selection_text(study: Study) -> str:
    """Say which epoch was kept, and what the rule that picked it was given."""
    text = f"{SELECTED_EPOCHS[study.selection]} ({study.selection})"
    if study.selection == BALANCED_SELECTION:
        text += f", in which {_loss_balance(study)}"
    return spaced(f"{text}.", _found_groups_note(study), val_groups_note(study))


def rows_that_find_groups(study: Study) -> list[str]:
    """List the rows whose method goes by groups of its own, and never by val's."""
    rows = []
    for trial, result in study.results.items():
        if not np.isnan(result.history.get(FOUND_GROUP_LOSS, np.nan)).all():
            rows.append(trial.model)
    return list(dict.fromkeys(rows))


def _found_groups_note(study: Study) -> str:
    rows = rows_that_find_groups(study)
    if not rows or study.selection not in (BALANCED_SELECTION, WORST_GROUP_SELECTION):
        return ""
    titles = listed((study.models[row] for row in rows), MOST_NAMED)
    return f"For {titles}, the loss of the groups that the trial found picked it, wherever it used them."


def val_groups_note(study: Study) -> str:
    """Say if val's groups picked epochs or judged searches. Every row is then given them. Empty if not."""
    uses = []
    if any(_groups_picked_epochs(study)):
        uses.append("to pick its epoch")
    if any(search.metric == VAL_WORST_GROUP for search in study.manifest.searches):
        uses.append("to judge its search")
    if not uses or study.group_word == "class":  # every row knows val's classes
        return ""
    where = ""
    run = study.manifest
    is_only_where_planted = study.selection == BALANCED_SELECTION and not run.settings.metric
    if is_only_where_planted and not run.data.group_values:
        where = ", where a complication plants them"
    rows = "Every row that finds no groups of its own" if rows_that_find_groups(study) else "Every row"
    return f"{rows}, plain ones too, used val's groups {' and '.join(uses)}{where}."


def small_val_groups_note(study: Study) -> str:
    """Say if val's groups were to pick the epochs, and were too small for that. Empty if not."""
    if study.selection == WORST_GROUP_SELECTION and study.manifest.judging.smallest_group < SMALLEST_GROUP:
        return (
            "This run keeps the rule that it began with, under which a validation group of any size can pick "
            f"an epoch. In a new run, with another --out, it takes {SMALLEST_GROUP} images."
        )
    picked = _groups_picked_epochs(study)
    if all(picked):
        return ""
    where = f" in {picked.count(False):,} of {len(picked):,} {study.trial_noun}s" if any(picked) else ""
    instead = "each class weighs the same in the loss that picked it"
    if study.selection == WORST_GROUP_SELECTION:
        instead = "the balanced validation loss picked it"
    return (
        f"Too few of val's {study.group_word_plural} have {SMALLEST_GROUP} images to pick the epoch{where}, "
        f"so {instead}."
    )


def small_groups(study: Study) -> dict[str, int]:
    """Return the test images of each group that is too small to be the worst, the smallest first."""
    sizes: dict[str, int] = {}
    for result in study.results.values():
        sizes |= {
            name: group.images for name, group in result.groups.items() if group.images < SMALLEST_GROUP
        }
    return dict(sorted(sizes.items(), key=lambda item: item[1]))


def small_groups_note(study: Study) -> str:
    """Name the groups that the worst group leaves out, and what stands in for them. Empty if none is."""
    small = small_groups(study)
    if not small:
        return ""
    sentences = [f"Too small to measure, with under {SMALLEST_GROUP} test images: {_with_sizes(small)}."]
    counted_any_size = study.manifest.judging.smallest_group < SMALLEST_GROUP
    if not study.is_defined(WORST_GROUP):
        sentences.append(f"Too few others are left, so the worst {study.group_word} decides nothing.")
        if counted_any_size:
            sentences.append("It is shown as the run recorded it, counting all sizes.")
        return spaced(*sentences)

    sentences.append(f"Such a {study.group_word} is never the worst.")
    if whole := _classes_measured_whole(study):
        sentences.append(f"A class with no larger group counts as one: {listed(whole, MOST_NAMED)}.")
    if counted_any_size:
        sentences.append("In this run's Parquet files it can be, since they count all sizes.")
    return spaced(*sentences)


def small_classes_note(study: Study) -> str:
    """Name the classes that weigh fully in the study's metric on few test images. Empty if none does."""
    if study.metric == WORST_GROUP or not study.metric.weighs_classes_equally:
        return ""
    sizes = study.test_class_sizes
    small = np.flatnonzero((sizes > 0) & (sizes < SMALLEST_GROUP)).tolist()
    if not small:
        return ""
    data = study.manifest.data
    named = {data.class_title(label): sizes[label] for label in sorted(small, key=lambda label: sizes[label])}
    return (
        f"Every class weighs the same in {study.metric.title}, and these have under {SMALLEST_GROUP} test "
        f"images: {_with_sizes(named)}."
    )


def _with_sizes(sizes: dict[str, int]) -> str:
    return listed((f"{name} ({size})" for name, size in sizes.items()), MOST_NAMED, "; ")


def _classes_measured_whole(study: Study) -> list[str]:
    whole: dict[str, None] = {}
    for result in study.results.values():
        whole |= dict.fromkeys(name for name in result.measured if name not in result.groups)
    return list(whole)


def _loss_balance(study: Study) -> str:
    """Say what weighs the same in the balanced loss. That follows the run's metric, and not the report's."""
    run = study.manifest
    metric = METRICS.get(run.judging.metric, study.metric)
    otherwise = "class" if metric.weighs_classes_equally else "image"
    picked = _groups_picked_epochs(study)
    if not study.results and metric == WORST_GROUP:
        return "each group weighs the same"
    if not any(picked):
        return f"each {otherwise} weighs the same"
    text = f"each {study.group_word} of {SMALLEST_GROUP} images or more weighs the same"
    finders = rows_that_find_groups(study)
    if picked.count(True) < sum(trial.model not in finders for trial in study.results):
        text += f", or in a trial without those each {otherwise}"
    return text


def _groups_picked_epochs(study: Study) -> list[bool]:
    """For each finished trial whose epoch val's groups were to pick, tell whether they were large enough."""
    run = study.manifest
    finders = rows_that_find_groups(study)
    picked = []
    for trial, result in study.results.items():
        if trial.model in finders:
            continue
        is_planted = trial.complication in study.planting_groups and not run.settings.metric
        goes_by_groups = is_planted or run.judging.metric == WORST_GROUP.name
        if study.selection == WORST_GROUP_SELECTION or (
            study.selection == BALANCED_SELECTION and goes_by_groups
        ):
            picked.append(_has_val_groups(result))
    return picked


def _has_val_groups(result: TrialResult) -> bool:
    """Tell whether a trial, or any of its folds, had a worst group on val. One that is undefined is NaN."""
    histories = [fold.history for fold in result.folds] or [result.history]
    return any(not np.isnan(history[VAL_WORST_GROUP]).all() for history in histories)
