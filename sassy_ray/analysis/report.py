"""report.html: one self-contained page."""

import math
from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from sassy_ray.analysis import canvas, captions, evidence, figures, shortcut, tables
from sassy_ray.analysis.comparisons import Comparisons, compare
from sassy_ray.analysis.statistics import FEWEST_SEEDS
from sassy_ray.analysis.study import MOST_CONFUSED, Study


def page(studies: Mapping[str, Study], figure5: Mapping[str, bytes], fingerprint: str) -> str:
    """The page for studies by label, given each one's Figure 5 as a PNG."""
    environment = Environment(
        loader=PackageLoader("sassy_ray.analysis"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    compared = compare(list(studies.values()))
    return environment.get_template("report.html").render(
        parts=[
            _part(study, comparisons) | {"label": label, "figure5": figure5[label]}
            for (label, study), comparisons in zip(studies.items(), compared, strict=True)
        ],
        side_by_side=tables.side_by_side(studies) if len(studies) > 1 else None,
        # Each pair is there in both orders.
        family=sum(not math.isnan(c.p) for comparisons in compared for c in comparisons.values()) // 2,
        fewest_seeds=FEWEST_SEEDS,
        fingerprint=fingerprint,
        captions=captions,
    )


def _part(study: Study, comparisons: Comparisons) -> dict[str, Any]:
    part: dict[str, Any] = {
        "study": study,
        "headline": evidence.headline(study, comparisons),
        "standings": evidence.standings(study, comparisons),
        "claims": evidence.claims(study, comparisons),
        "tables": [build(study) for build in (tables.table1, tables.table2, tables.table3)],
        "settings": tables.settings(study),
        "examples": {
            title: rows
            for name, title in study.complications.items()
            if (rows := study.examples[study.examples["complication"] == name].to_dict("records"))
        },
    }
    if not study.outcomes:
        return part
    with canvas.style(study):
        for draw in (figures.severity, figures.against_parameters, figures.learning_curves):
            part[draw.__name__] = (figure := draw(study)) and canvas.saved(figure, "svg")
    return part | {
        "intervals": evidence.intervals(study),
        "tests": evidence.all_tests(study, comparisons),
        "drops": evidence.drops(study),
        "knows_confounders": shortcut.group_sizes(study)[:2].any(),
        "by_confounder": shortcut.by_confounder(study),
        "by_group": shortcut.by_group(study),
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
