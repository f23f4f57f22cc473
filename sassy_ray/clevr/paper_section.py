"""What a report adds when a study repeats the paper's: its claims, any departures from it, and Table 2."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from sassy_ray.analysis import captions, caveats, evidence
from sassy_ray.analysis.advice import Advice
from sassy_ray.analysis.comparisons import Comparison
from sassy_ray.analysis.coverage import coverage_sentence
from sassy_ray.analysis.formats import Entry, Table, entries
from sassy_ray.analysis.published import PUBLISHED, Quoted
from sassy_ray.analysis.sections import SECTIONS, Finding, Section
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.tables import cell_record, score_fields, seed_count
from sassy_ray.analysis.templating import render
from sassy_ray.analysis.verdicts import UNDECIDED, undecided
from sassy_ray.analysis.wording import SPREAD, in_words, mean_and_spread, spaced
from sassy_ray.clevr import paper
from sassy_ray.clevr.claims import Claim, claims, standing
from sassy_ray.clevr.departures import departure_note, departures
from sassy_ray.study.complications import BASE

TABLE2_MODELS = {paper.PURE: "Pure ResNet18", paper.CONCEPT: "Concept Learner"}
TABLE2_COLUMNS = ("val_acc", "test_acc")
NOT_IN_GRID = "not in the grid"


class ShownClaim(NamedTuple):
    """A claim as the page shows it."""

    claim: Claim
    table: Table  # of its comparisons
    advice: Advice  # on what would decide it


class PaperSection(Section):
    """Sets a study beside the paper."""

    order = 0

    def summary(self, study: Study) -> list[Finding]:
        return self.findings(study)

    def findings(self, study: Study) -> list[Finding]:
        found = claims(study)
        if not found:
            return []
        detail = f"{_verdicts_text(found)}."
        if departures(study):
            detail += " The protocol here is not the paper's."
        return [Finding(f"Of the paper's {len(paper.CLAIMS)} claims,", detail)]

    def html_under_findings(self, study: Study) -> str:
        shown = [_shown(study, claim) for claim in claims(study)]
        note = departure_note(study)
        if not shown and not note:
            return ""
        return render("sassy_ray.clevr", "claims.html", claims=shown, departure_note=note)

    def html_in_details(self, study: Study) -> str:
        if study.published is not paper.SASSY:
            return ""
        return render("sassy_ray.clevr", "published_figures.html", table=table2(study))

    def method_note(self, study: Study) -> str:
        if not claims(study):
            return ""
        return (
            "Likewise a claim is supported if all its comparisons are significant in its favour, and "
            "contradicted if one is significant against it after Holm's correction over the comparisons of "
            "all claims."
        )

    def warnings(self, study: Study) -> list[str]:
        note = departure_note(study)
        return [note] if note else []

    def main_table_notes(self, study: Study) -> list[str]:
        """Say of each model that goes by rules that the paper does not have it, and what it is given."""
        notes = []
        for name, title in study.models.items():
            model = study.manifest.models[name]
            if not model.trainable_parameters:
                notes.append(
                    f"{title.partition(' (')[0]} is sassy-ray's own, and not one of the paper's models. "
                    f"It takes no gradient step, and is given {model.told or 'no rules'}."
                )
        return notes

    def established(self, study: Study) -> list[str]:
        return [
            f"“{claim.text}” is {claim.verdict}" for claim in claims(study) if claim.verdict != "undecided"
        ]

    def tables(self, study: Study) -> Mapping[str, Table]:
        if study.published is not paper.SASSY:
            return {}
        return {"table2": table2(study)}


def _verdicts_text(found: list[Claim]) -> str:
    """Count the verdicts, as in `3 are supported and 1 is undecided`."""
    tally = Counter(claim.verdict for claim in found)
    tally[NOT_IN_GRID] = len(paper.CLAIMS) - len(found)
    verdicts = [name for name in ("supported", "contradicted", "undecided", NOT_IN_GRID) if tally[name]]
    if len(verdicts) == 1:
        return f"all are {verdicts[0]}"
    clauses = []
    for verdict in verdicts:
        verb = "is" if tally[verdict] == 1 else "are"
        clauses.append(f"{tally[verdict]} {verb} {verdict}")
    return in_words(clauses)


def _shown(study: Study, claim: Claim) -> ShownClaim:
    caption = spaced(
        "By test accuracy. One counts in favour if its own interval is above 0. It counts against only if p, "
        "which has Holm's correction over the comparisons of all claims, is under 0.05.",
        coverage_sentence(study),
    )
    verdicts = {pair: _verdict_entry(comparison) for pair, comparison in claim.comparisons.items()}
    table = evidence.pair_table(study, "Comparisons", caption, claim.comparisons, verdicts)
    return ShownClaim(claim, table, claim.advice(study))


def _verdict_entry(comparison: Comparison | None) -> Entry:
    word = standing(comparison)
    if comparison and word == UNDECIDED:
        return Entry(undecided(comparison))
    return Entry(word, bold=word in ("in favour", "against"))


def table2(study: Study) -> Table:
    """Tabulate two models' accuracies under the base condition, beside the figures that two papers give."""
    ours = "This run" if len(study.runs) == 1 else "These runs"
    rows = []
    records = []
    for model, title in TABLE2_MODELS.items():
        cell = (model, BASE)
        for source, quoted in _quoted_figures(model).items():
            figures = [str(quoted[column]) for column in TABLE2_COLUMNS]
            rows.append(entries(title, f"{source} (quoted)", *figures, ""))
            records.append({"model": model, "source": source, "quoted": True} | _quoted_record(quoted))
        rows.append(_measured_row(study, cell, ours))
        records.append(
            {"model": model, "source": ours, "quoted": False} | cell_record(study, cell, TABLE2_COLUMNS)
        )
    return Table(
        "Table 2",
        "Accuracy under the base condition, beside published figures for CLEVR-Hans3. Quoted rows were not "
        f"measured here; the others are the {SPREAD}.",
        ["Model", "Source", "Val acc", "Test acc", "n"],
        rows,
        labels=2,
        grouped=True,
        records=records,
        protocol=captions.provenance(study),
        warnings=caveats.warnings(study),
    )


def _quoted_figures(model: str) -> dict[str, dict[str, Quoted]]:
    """Return a model's published scores under the base condition, by their source."""
    stammer = "Stammer et al. 2021"
    if model == paper.PURE:
        stammer += ", ResNet34"
    return {stammer: paper.STAMMER[model], "SaSSY paper": paper.TABLE3[model, BASE]}


def _quoted_record(quoted: Mapping[str, Quoted]) -> dict[str, Any]:
    """Return published scores with the fields that `cell_record` gives measured ones."""
    record: dict[str, Any] = {"n": None, "planned": None}
    for column in TABLE2_COLUMNS:
        record |= score_fields(column, str(quoted[column]), quoted[column].mean, quoted[column].spread)
    return record | {"selection": None, "data": "CLEVR-Hans3", "flag": ""}


def _measured_row(study: Study, cell: Cell, source: str) -> list[Entry]:
    if flag := study.flag(cell):
        source += f" ({flag})"
    scores = [mean_and_spread(study.scores(cell, column)) for column in TABLE2_COLUMNS]
    return entries(TABLE2_MODELS[cell[0]], source, *scores, seed_count(study, cell))


PUBLISHED.register("sassy", paper.SASSY)
SECTIONS.register("paper", PaperSection())
