"""Puts report.html together: one page that needs no other file."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from sassy_ray.analysis import (
    canvas,
    captions,
    caveats,
    evidence,
    figures,
    first_screen,
    groups,
    judging_notes,
    probability_charts,
    searches,
    shortcut,
    study_charts,
    summary,
    wording,
)
from sassy_ray.analysis.charts import marker_path
from sassy_ray.analysis.coverage import coverage_sentence, intervals_sentence
from sassy_ray.analysis.findings import findings
from sassy_ray.analysis.formats import Table
from sassy_ray.analysis.recommendation import recommended
from sassy_ray.analysis.sections import ordered_sections
from sassy_ray.analysis.side_by_side import algorithm_note, changes_from_first, side_by_side
from sassy_ray.analysis.statistics import FEWEST_SEEDS
from sassy_ray.analysis.study import Study, once_per_study
from sassy_ray.analysis.templating import render
from sassy_ray.analysis.trial_results import MOST_CONFUSED
from sassy_ray.common.terminal import count
from sassy_ray.data.split_notes import PLAIN_NOTES

FIRST_EXAMPLES = 6  # the training images beside the scores

Example = dict[str, Any]  # a row of examples.parquet


class Block(NamedTuple):
    """What one section adds to the page's body."""

    heading: str  # empty if it goes on under the one before
    html: str


def page(studies: Mapping[str, Study], tables: Mapping[str, Mapping[str, Table]]) -> str:
    """Return report.html for some studies and their tables, both by the study's label."""
    parts = []
    for label, study in studies.items():
        part = {
            "label": label,
            "tables": tables[label],
            "changes": changes_from_first(studies, label),
            "algorithm_note": algorithm_note(studies, label),
        }
        parts.append(part | _values_for(study))
    return render(
        "sassy_ray.analysis",
        "report.html",
        parts=parts,
        side_by_side=side_by_side(studies) if len(studies) > 1 else None,
        survival=searches.survival(studies),
        fewest_seeds=FEWEST_SEEDS,
        plain_notes=PLAIN_NOTES,
        captions=captions,
        caveats=caveats,
        judging_notes=judging_notes,
        wording=wording,
        count=count,
        figure_caption=figures.caption,
        marker_path=marker_path,
    )


def fragment(table: Table, findings_text: str) -> str:
    """Return the HTML of a table and the findings under it, for a notebook."""
    return render("sassy_ray.analysis", "notebook.html", table=table, findings=findings_text)


def figure_files(study: Study, name: str, formats: Iterable[str]) -> dict[str, bytes]:
    """Draw the figure of this name in `figures.py`, with its caption, and return its file in each format."""
    figure = _drawn(study, name)
    with canvas.style(study), canvas.captioned(figure, figures.caption(study, name)):
        return {suffix: canvas.saved(figure, suffix) for suffix in formats}


@once_per_study
def _drawn(study: Study, name: str) -> Figure:
    with canvas.style(study):
        return getattr(figures, name)(study)


def _values_for(study: Study) -> dict[str, Any]:
    """Return what the templates show of one study."""
    examples = _examples_by_title(study)
    values = {
        "study": study,
        "findings": findings(study),
        "summary": summary.summary(study),
        "further_findings": summary.further_findings(study),
        "coverage": coverage_sentence(study),
        "intervals": intervals_sentence(study),
        "edge_note": searches.edge_note(study),
        "examples": examples,
        "first_examples": _first_examples(examples),
        **_from_sections(study),
    }
    if study.results:
        values |= _evidence(study)
        values |= _of_the_recommended_row(study)
        values["figures"] = _figures(study)
    return values


def _from_sections(study: Study) -> dict[str, Any]:
    """Ask every section what it adds to each place on the page."""
    sections = ordered_sections()
    blocks = []
    last_heading = ""
    for section in sections:
        if html := section.html(study):
            heading = "" if section.heading == last_heading else section.heading
            blocks.append(Block(heading, html))
            last_heading = section.heading
    beside_ranking = [html for section in sections if (html := section.html_beside_ranking(study))]
    return {
        "blocks": blocks,
        "beside_ranking": beside_ranking[0] if beside_ranking else "",
        "under_findings": "".join(section.html_under_findings(study) for section in sections),
        "in_details": "".join(section.html_in_details(study) for section in sections),
        "method_note": wording.spaced(*(section.method_note(study) for section in sections)),
    }


def _evidence(study: Study) -> dict[str, Any]:
    """Return the tables that only the page has."""
    return {
        "leads": evidence.leads(study),
        "standings": evidence.standings(study),
        "tests": evidence.all_tests(study),
        "by_confounder": shortcut.by_confounder(study),
        "by_group": groups.by_group(study),
        "confusions": _confusions(study),
    }


def _of_the_recommended_row(study: Study) -> dict[str, Any]:
    best = recommended(study)
    assert best is not None
    return {
        "best": best,
        **first_screen.values(study, best),
        "roc": probability_charts.roc(study, best.cell),
        "calibration": probability_charts.calibration(study, best.cell),
    }


def _figures(study: Study) -> dict[str, Any]:
    """Return the page's figures as SVG files, and its charts, by name. One with nothing to show is None."""
    with canvas.style(study):
        files = {name: canvas.saved(_drawn(study, name), "svg") for name in figures.CAPTIONS}
    return files | {
        "severity": study_charts.severity(study),
        "against_parameters": study_charts.against_parameters(study),
        "learning_curves": study_charts.learning_curves(study),
        "search_samples": study_charts.search_samples(study),
    }


def _confusions(study: Study) -> dict[str, dict[str, list[list[float]]]]:
    """Return each cell's confusion matrix, by the titles of its complication and its model."""
    matrices: dict[str, dict[str, list[list[float]]]] = {}
    if study.manifest.data.classes <= MOST_CONFUSED:
        for model, complication in study.finished_cells():
            by_model = matrices.setdefault(study.complications[complication], {})
            by_model[study.models[model]] = groups.confusion(study, (model, complication)).tolist()
    return matrices


def _examples_by_title(study: Study) -> dict[str, list[Example]]:
    """Return the example images of each complication that has some."""
    examples = {}
    for name, title in study.complications.items():
        if rows := [example for example in study.examples if example["complication"] == name]:
            examples[title] = rows
    return examples


def _first_examples(examples: Mapping[str, list[Example]]) -> list[tuple[str, Example]]:
    """Choose a few examples with their titles, from each complication in turn and each time a later image."""
    titles = list(examples)
    if not titles:
        return []
    chosen = {}
    for turn in range(FIRST_EXAMPLES):
        title = titles[turn % len(titles)]
        index = turn % len(examples[title])
        chosen[title, index] = (title, examples[title][index])
    return sorted(chosen.values(), key=lambda item: titles.index(item[0]))
