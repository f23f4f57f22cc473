"""A study's main tables: architectures (Table 1), scores (Table 3), the ranking and all metrics."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sassy_ray.analysis import captions, caveats
from sassy_ray.analysis.comparisons import rank
from sassy_ray.analysis.formats import FLAG_HEADING, TERMINAL_WIDTH, Entry, Table, entries
from sassy_ray.analysis.judging_notes import small_classes_note, small_groups_note
from sassy_ray.analysis.sections import ordered_sections
from sassy_ray.analysis.statistics import t_interval
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.trial_results import TEST_WORST_GROUP
from sassy_ray.analysis.wording import (
    NOTHING,
    SPREAD,
    interval_text,
    mean_and_spread,
    sentence_case,
    short_count,
    short_title,
)
from sassy_ray.metrics import ACCURACY, METRICS, WORST_GROUP, Metric

ACCURACY_HEADINGS = {
    ACCURACY.column(split): f"{split.capitalize()} acc" for split in ("train", "val", "test")
}
EXTRA_WIDTH = 40  # characters that Table 3 gains in a terminal with each further column of scores


def table1(study: Study) -> Table:
    """Tabulate the architectures and their numbers of parameters."""
    published_counts = study.published.parameters if study.published else {}
    rows = []
    records = []
    for name, title in study.models.items():
        model = study.manifest.models[name]
        overall = Entry(short_count(model.parameters))
        trainable = Entry(short_count(model.trainable_parameters))
        if name in published_counts:
            quoted_overall, quoted_trainable = published_counts[name]
            overall = overall._replace(aside=f"paper {quoted_overall}")
            trainable = trainable._replace(aside=f"paper {quoted_trainable}")
        rows.append([*entries(title, model.perception, model.reasoner), overall, trainable])
        records.append(
            {
                "model": name,
                "title": title,
                "perception": model.perception,
                "reasoner": model.reasoner,
                "overall": overall.text,
                "trainable": trainable.text,
                "parameters": model.parameters,
                "trainable_parameters": model.trainable_parameters,
            }
        )
    return Table(
        "Table 1",
        "The architectures, with parameters counted on the built models.",
        ["Model", "Perception", "Reasoning", "Parameters", "Trainable"],
        rows,
        labels=3,
        records=records,
        protocol=captions.provenance(study),
    )


def table3(study: Study) -> Table:
    """Tabulate each cell's accuracies, after the score that the study ranks by if that is another."""
    leading = _leading_metrics(study)
    headings = {metric.column("test"): sentence_case(short_title(metric)) for metric in leading}
    headings |= ACCURACY_HEADINGS
    width = TERMINAL_WIDTH + EXTRA_WIDTH * len(leading)
    header = ["Complication", "Model", *headings.values(), "n"]
    has_flags = any(study.flag(cell) for cell in study.planned)
    if has_flags:
        header.append(FLAG_HEADING)

    rows = []
    records = []
    for complication, heading in study.complications.items():
        best = leaders(study, complication)
        if _is_provisional(study, complication):
            heading += " †"
        for model in study.models_under(complication):
            cell = (model, complication)
            row = entries(heading, study.models[model])
            row += [_score_entry(study, cell, column, model in best) for column in headings]
            row.append(Entry(seed_count(study, cell)))
            if has_flags:
                row.append(Entry(study.flag(cell)))
            rows.append(row)
            names = {"model": model, "complication": complication, "best": model in best}
            records.append(names | cell_record(study, cell, headings))
    subject = (
        "Accuracy"
        if study.metric == ACCURACY
        else f"{sentence_case(study.score_title)} on test, and accuracy,"
    )
    return Table(
        "Table 3",
        f"{subject} as the {SPREAD}. Bold marks the highest mean {study.score_title} under each "
        "complication, ties included; it is not a test of significance.",
        header,
        rows,
        labels=2,
        grouped=True,
        notes=_table3_notes(study, has_flags),
        width=width,
        records=records,
        protocol=captions.provenance(study),
        warnings=caveats.warnings(study),
    )


def _leading_metrics(study: Study) -> list[Metric]:
    """Return the metrics that Table 3 shows before accuracy: the study's own, and the worst of any groups."""
    metrics = [] if study.metric == ACCURACY else [study.metric]
    has_worst_group = any(result.has_score(TEST_WORST_GROUP) for result in study.results.values())
    if study.has_groups and has_worst_group and study.metric != WORST_GROUP:
        metrics.append(WORST_GROUP)
    return metrics


def _score_entry(study: Study, cell: Cell, column: str, is_best: bool) -> Entry:
    """Return a cell's score in one column of Table 3, with any published figure under it."""
    published_scores = study.published.scores.get(cell, {}) if study.published else {}
    return Entry(
        mean_and_spread(study.scores(cell, column)),
        bold=is_best and column == study.score_column,
        aside=f"paper {published_scores[column]}" if column in published_scores else "",
    )


def _table3_notes(study: Study, has_flags: bool) -> list[str]:
    notes = []
    if any(_is_provisional(study, complication) for complication in study.complications):
        notes.append("† The models here have not all finished the same seeds, so the best is provisional.")
    if has_flags:
        notes.append("A model that is collapsed or at chance in half its seeds or more is never marked best.")
    if study.has_groups or study.metric == WORST_GROUP:
        notes.append(small_groups_note(study))
    notes.append(small_classes_note(study))
    for section in ordered_sections():
        notes += section.main_table_notes(study)
    return [note for note in notes if note]


def _is_provisional(study: Study, complication: str) -> bool:
    """Tell whether a model is marked best, though those under the complication finished different seeds."""
    seed_sets = {tuple(study.finished((model, complication))) for model in study.models_under(complication)}
    return len(seed_sets) > 1 and bool(leaders(study, complication))


def ranking(study: Study) -> Table:
    """Tabulate each row's score in the ranking with its interval, best first, and then any others."""
    ranked = rank(study, list(study.complications))
    scores_by_model = dict(ranked.scores) if ranked else {}
    for model in study.models:
        if model not in scores_by_model:
            scores_by_model[model] = ranked.scores_of(study, model) if ranked else np.zeros(0)

    rows = []
    records = []
    for model, scores in scores_by_model.items():
        is_ranked = ranked is not None and model in ranked.scores
        title = study.models[model] if is_ranked else f"{study.models[model]} (not ranked)"
        texts = [f"{scores.mean():.3f}", interval_text(scores, ".3f")] if len(scores) else [NOTHING, NOTHING]
        rows.append(entries(title, *texts, str(len(scores))))
        low, high = t_interval(scores) or (None, None)
        records.append(
            {
                "model": model,
                "metric": study.metric.name,
                "score": scores.mean() if len(scores) else None,
                "low": low,
                "high": high,
                "n": len(scores),
                "ranked": is_ranked,
                "guessing": study.guessing,
            }
        )
    return Table(
        "Ranking",
        f"Each row's {study.score_title}, averaged over the complications, as the mean over n seeds. "
        "A row with trials missing, or at chance everywhere, may not be ranked.",
        ["Model", sentence_case(study.score_title), "95% over seeds", "n"],
        rows,
        notes=[note for note in [small_classes_note(study)] if note],
        records=records,
        protocol=captions.provenance(study),
        warnings=caveats.warnings(study),
    )


def all_metrics(study: Study) -> Table:
    """Tabulate each cell's test score by every registered metric."""
    headings = {metric.column("test"): sentence_case(metric.title) for metric in METRICS.values()}
    rows = []
    records = []
    has_gaps = False
    for complication, heading in study.complications.items():
        for model in study.models_under(complication):
            cell = (model, complication)
            scores = [study.scores(cell, column) for column in headings]
            if any(len(values) < len(study.finished(cell)) for values in scores):
                has_gaps = True
            texts = [mean_and_spread(values) for values in scores]
            rows.append(entries(heading, study.models[model], *texts, seed_count(study, cell)))
            records.append(
                {"model": model, "complication": complication} | cell_record(study, cell, headings)
            )

    notes = [f"Lower {metric.title} is better." for metric in METRICS.values() if not metric.higher_is_better]
    if has_gaps:
        notes.append(
            "A score is left out if it is undefined, or needs probabilities and a trial did not store them."
        )
    return Table(
        "All metrics",
        f"Each metric on the test images, as the {SPREAD}.",
        ["Complication", "Model", *headings.values(), "n"],
        rows,
        labels=2,
        grouped=True,
        notes=notes,
        records=records,
        protocol=captions.provenance(study),
        warnings=caveats.warnings(study),
    )


def leaders(study: Study, complication: str) -> list[str]:
    """Return the models that learned and have the highest mean as printed. None leads if it has no rival."""
    models = study.finished_models(complication)
    if len(models) < 2:
        return []
    printed_means = {
        model: float(f"{study.scores((model, complication)).mean():.3f}")
        for model in models
        if not study.has_failed((model, complication))
    }
    highest = max(printed_means.values(), default=None)
    return [model for model, mean in printed_means.items() if mean == highest]


def seed_count(study: Study, cell: Cell) -> str:
    """Count a cell's finished seeds, as in `5`, or `3 of 5` if some are missing."""
    if cell not in study.planned:
        return "not planned"
    finished = len(study.finished(cell))
    planned = len(study.planned[cell])
    return str(finished) if finished == planned else f"{finished} of {planned}"


def cell_record(study: Study, cell: Cell, columns: Iterable[str]) -> dict[str, Any]:
    """Return what a CSV file says of a cell: its seeds, these scores, and where they come from."""
    record: dict[str, Any] = {"n": len(study.finished(cell)), "planned": len(study.planned.get(cell, []))}
    for column in columns:
        record |= _summary_fields(column, study.scores(cell, column))
    return record | {"selection": study.selection, "data": study.manifest.data.name, "flag": study.flag(cell)}


def _summary_fields(column: str, scores: np.ndarray) -> dict[str, Any]:
    if len(scores) == 0:
        return score_fields(column, None, None, None)
    spread = float(scores.std(ddof=1)) if len(scores) > 1 else None
    return score_fields(column, mean_and_spread(scores), float(scores.mean()), spread)


def score_fields(column: str, text: str | None, mean: float | None, spread: float | None) -> dict[str, Any]:
    """Return the three fields that a CSV file has for one score."""
    return {column: text, f"{column}_mean": mean, f"{column}_std": spread}
