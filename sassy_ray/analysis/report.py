"""report.html: one self-contained page."""

from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from sassy_ray.analysis import (
    canvas,
    captions,
    evidence,
    figures,
    findings,
    groups,
    searches,
    shortcut,
    tables,
)
from sassy_ray.analysis.comparisons import rank
from sassy_ray.analysis.formats import Table
from sassy_ray.analysis.outcomes import MOST_CONFUSED
from sassy_ray.analysis.statistics import FEWEST_SEEDS
from sassy_ray.analysis.study import Study
from sassy_ray.clevr.claims import Claim, claims
from sassy_ray.clevr.diagnoses import learned_rules as learned
from sassy_ray.clevr.logic import rule_text as telling
from sassy_ray.common.terminal import visible_lines
from sassy_ray.runs import diagnoses as insights

FIRST_EXAMPLES = 6  # beside the ranking


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("sassy_ray.analysis"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: visible_lines(value) if type(value) is str else value,
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    return environment


def fragment(table: Table, said: str) -> str:
    """A table and the findings under it, for a notebook."""
    return _environment().get_template("notebook.html").render(table=table, said=said)


def page(studies: Mapping[str, Study], built: Mapping[str, dict[str, Table]]) -> str:
    """The page for studies by label."""
    return (
        _environment()
        .get_template("report.html")
        .render(
            parts=[
                _part(study) | {"label": label, "tables": built[label]} for label, study in studies.items()
            ],
            side_by_side=tables.side_by_side(studies) if len(studies) > 1 else None,
            survival=searches.survival(studies),
            fewest_seeds=FEWEST_SEEDS,
            captions=captions,
            insights=insights,
            telling=telling,
            figure_caption=figures.caption,
        )
    )


def _part(study: Study) -> dict[str, Any]:
    examples = {
        title: rows
        for name, title in study.complications.items()
        if (rows := study.examples[study.examples["complication"] == name].to_dict("records"))
    }
    part: dict[str, Any] = {
        "study": study,
        "findings": findings.findings(study),
        "claims": [_claim(study, claim) for claim in claims(study)],
        "rules": (rules := learned.usual_rules(study)),
        "rules_table": learned.table(study, rules),
        "edge_note": searches.edge_note(study),
        "examples": examples,
        "first_examples": _first_examples(examples),
    }
    if not study.outcomes:
        return part
    drawings = figures.ranking, figures.figure5, figures.severity, figures.against_parameters
    with canvas.style(study):
        for draw in (*drawings, figures.learning_curves, figures.draws):
            part[draw.__name__] = (figure := draw(study)) and canvas.saved(figure, "svg")
    ranking = rank(study, list(study.complications))
    return part | {
        "leads": evidence.leads(study, ranking) if ranking and ranking.leads else None,
        "standings": evidence.standings(study),
        "intervals": evidence.intervals(study),
        "tests": evidence.all_tests(study),
        "drops": evidence.drops(study),
        "by_confounder": shortcut.by_confounder(study),
        "by_group": groups.by_group(study),
        "confusions": {
            heading: {
                title: shortcut.confusion(study, (model, complication)).tolist()
                for model, title in study.models.items()
                if study.finished((model, complication))
            }
            for complication, heading in study.complications.items()
            if study.manifest.data.classes <= MOST_CONFUSED
        },
    }


def _claim(study: Study, claim: Claim) -> dict[str, Any]:
    advice, command = "", ""
    if claim.verdict == "undecided" and not claim.lacks_trials:
        cells = [(model, key[2]) for key in claim.comparisons for model in key[:2]]
        seeds = set.intersection(*(set(study.finished(cell)) for cell in cells))
        advice, command = findings.more_seeds(study, claim.seeds_to_decide(), sorted(seeds))
    table = evidence.tests(study, claim.comparisons, of_a_claim=True)
    return {"claim": claim, "table": table, "advice": advice, "command": command}


def _first_examples(examples: Mapping[str, list[dict[str, Any]]]) -> list[tuple[str, dict[str, Any]]]:
    """The complications in turn, each time with another image."""
    titles, chosen = list(examples), {}
    for place in range(FIRST_EXAMPLES if titles else 0):
        rows = examples[title := titles[place % len(titles)]]
        chosen[title, place % len(rows)] = title, rows[place % len(rows)]
    return sorted(chosen.values(), key=lambda item: titles.index(item[0]))
