"""A study's main tables: architectures (Table 1), scores (Table 3), the ranking and all metrics."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sassy_ray.analysis import captions, caveats
from sassy_ray.analysis.comparisons import rankings, winners
from sassy_ray.analysis.coverage import coverage_sentence
from sassy_ray.analysis.estimates import Estimate
from sassy_ray.analysis.estimation import sample_of, score
from sassy_ray.analysis.formats import FLAG_HEADING, TERMINAL_WIDTH, Entry, Table, entries
from sassy_ray.analysis.judging_notes import small_classes_note, small_groups_note
from sassy_ray.analysis.precision import interval_beside_spread, spread_text
from sassy_ray.analysis.sections import ordered_sections
from sassy_ray.analysis.statistics import FEWEST_SEEDS
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.trial_results import TEST_WORST_GROUP
from sassy_ray.analysis.wording import (
    NOTHING,
    SPREAD,
    interval_fields,
    interval_text,
    mean_and_spread,
    mean_text,
    sentence_case,
    short_count,
    short_title,
    spaced,
)
from sassy_ray.metrics import ACCURACY, METRICS, WORST_GROUP, Metric

ACCURACY_HEADINGS = {
    ACCURACY.column(split): f"{split.capitalize()} acc" for split in ("train", "val", "test")
}
INTERVAL = "95% interval"
EXTRA_WIDTH = 40  # characters that Table 3 gains in a terminal with each further column of scores
INTERVAL_WIDTH = 20  # and with an interval, if flags have taken the spare room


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
                "title": model.title,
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
    after_score = header.index(headings[study.score_column]) + 1
    has_intervals = any(len(study.finished(cell)) >= FEWEST_SEEDS for cell in study.planned)
    if has_intervals:
        header.insert(after_score, INTERVAL)
    has_flags = any(study.flag(cell) for cell in study.planned)
    if has_flags:
        header.append(FLAG_HEADING)
    if has_flags and has_intervals:
        width += INTERVAL_WIDTH

    best = shown_best(study)
    rows = []
    records = []
    for heading, cells in row_groups(study):
        highest = _highest(study, cells)
        for cell in cells:
            model, complication = cell
            estimate = score(study, cell)
            row = entries(heading, study.models[model])
            row += [_score_entry(study, cell, column, cell in best) for column in headings]
            if has_intervals:
                row.insert(after_score, Entry(interval_beside_spread(study, estimate)))
            row.append(Entry(seed_count(study, cell)))
            if has_flags:
                row.append(Entry(study.flag(cell)))
            rows.append(row)
            record = {"model": model, "complication": complication, "best": cell in best}
            record |= cell_record(study, cell, headings) | interval_fields(estimate)
            records.append(record | {"highest": cell in highest, "given": study.given(model)})
    return Table(
        "Table 3",
        _table3_caption(study),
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


def _table3_caption(study: Study) -> str:
    subject = "Accuracy"
    if study.metric != ACCURACY:
        subject = f"{sentence_case(study.score_title)} on test, and accuracy,"
    rivals = "every other that was given the same" if len(study.tiers) > 1 else "every other"
    mark = f"Bold marks a model whose {study.score_title} is shown to beat {rivals} under that complication."
    return spaced(f"{subject} as the {SPREAD}.", coverage_sentence(study), mark)


def row_groups(study: Study) -> list[tuple[str, list[Cell]]]:
    """Divide the planned cells by complication, and then by what they were given, each under a heading."""
    groups = []
    for complication, title in study.complications.items():
        for given, models in study.tiers.items():
            cells = [(model, complication) for model in models if (model, complication) in study.planned]
            if cells:
                groups.append((f"{title}, given {given}" if given else title, cells))
    return groups


def shown_best(study: Study) -> set[Cell]:
    """Return the cells whose model is shown to be best under its complication, among those given the same."""
    return {(ranking.leader, name) for (_, name), ranking in winners(study).items() if ranking.is_best}


def _highest(study: Study, cells: list[Cell]) -> list[Cell]:
    """Return the cells that learned and have the highest mean to three decimals. None does with no rival."""
    finished = [cell for cell in cells if study.finished(cell)]
    if len(finished) < 2:
        return []
    means = {
        cell: float(f"{study.scores(cell).mean():.3f}") for cell in finished if not study.has_failed(cell)
    }
    highest = max(means.values(), default=None)
    return [cell for cell, mean in means.items() if mean == highest]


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
        spread_text(study, cell, column),
        bold=is_best and column == study.score_column,
        aside=f"paper {published_scores[column]}" if column in published_scores else "",
    )


def _table3_notes(study: Study, has_flags: bool) -> list[str]:
    notes = []
    if has_flags:
        notes.append("A model that is collapsed or at chance in half its seeds or more is never marked best.")
    if study.has_groups or study.metric == WORST_GROUP:
        notes.append(small_groups_note(study))
    notes.append(small_classes_note(study))
    for section in ordered_sections():
        notes += section.main_table_notes(study)
    return [note for note in notes if note]


def ranking(study: Study) -> Table:
    """Tabulate each row's score in the ranking with its interval, best first among those given the same."""
    ranked = rankings(study)
    has_tiers = list(study.tiers) != [""]
    rows = []
    records = []
    for given, models in study.tiers.items():
        in_order = ranked[given].scores if given in ranked else {}
        scores: dict[str, Estimate | None] = dict(in_order)
        for model in models:
            if model not in scores:
                scores[model] = ranked[given].scores_of(study, model) if given in ranked else None
        for model, estimate in scores.items():
            record = _ranking_record(study, model, estimate, is_ranked=model in in_order)
            title = study.models[model] if record["ranked"] else f"{study.models[model]} (not ranked)"
            mean = mean_text(estimate) if estimate else NOTHING
            row = entries(title, mean, interval_text(estimate), str(record["n"]))
            if has_tiers:
                row.insert(0, Entry(f"Given {given or 'nothing extra'}"))
            rows.append(row)
            records.append(record)

    header = ["Model", sentence_case(study.score_title), INTERVAL, "n"]
    caption = spaced(
        f"Each row's {captions.ranked_score(study)}, as the mean over n seeds.",
        coverage_sentence(study),
        "A row is ranked only against those that were given the same." if has_tiers else "",
        "A row with trials missing, or at chance everywhere, may not be ranked.",
    )
    return Table(
        "Ranking",
        caption,
        ["Knowledge", *header] if has_tiers else header,
        rows,
        labels=2 if has_tiers else 1,
        grouped=has_tiers,
        notes=[note for note in [small_classes_note(study)] if note],
        records=records,
        protocol=captions.provenance(study),
        warnings=caveats.warnings(study),
    )


def _ranking_record(study: Study, model: str, estimate: Estimate | None, is_ranked: bool) -> dict[str, Any]:
    return {
        "model": model,
        "metric": study.metric.name,
        "score": estimate.mean if estimate else None,
        **interval_fields(estimate),
        "n": estimate.seeds if estimate else 0,
        "ranked": is_ranked,
        "guessing": study.guessing,
        "given": study.given(model),
        "test_units": sample_of(study).count if estimate else None,
    }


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
            texts = [spread_text(study, cell, column) for column in headings]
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
