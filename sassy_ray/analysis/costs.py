"""What each complication costs each model, against the data as it is."""

from sassy_ray.analysis import captions, caveats, comparisons
from sassy_ray.analysis.advice import brief_advice
from sassy_ray.analysis.comparisons import Comparison
from sassy_ray.analysis.coverage import coverage_sentence, covered_by_each
from sassy_ray.analysis.formats import Entry, Table, entries
from sassy_ray.analysis.sections import Finding
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.verdicts import (
    TEST_HEADER,
    UNDECIDED,
    fails_only_the_correction,
    measured_entries,
    measured_fields,
    verdict_entry,
    verdict_notes,
    verdict_sentences,
)
from sassy_ray.analysis.wording import in_words, spaced
from sassy_ray.metrics import WORST_GROUP

VERDICTS = {-1: "cost", 1: "gain", 0: UNDECIDED}  # by a comparison's sign
OPENINGS = {-1: "Shown to cost:", 1: "Shown to gain:", 0: "Undecided:"}  # of the finding's sentences
MOST_NAMED = 6  # complications in each of those


def table(study: Study) -> Table:
    """Tabulate each cell's change from the base condition. There are no rows if none can be compared."""
    found = comparisons.costs(study)
    rows = []
    records = []
    for model, complication in study.finished_cells():
        change = found.get((model, complication))
        if change is None:
            continue
        advice = brief_advice(study, change, len(found))
        rows.append(
            [
                *entries(study.complications[complication], study.models[model]),
                verdict_entry(change, VERDICTS),
                Entry(advice),
                *measured_entries(change),
            ]
        )
        names = {"model": model, "complication": complication}
        verdict = {"verdict": VERDICTS[change.sign], "metric": study.score_column}
        records.append(names | verdict | measured_fields(change) | {"would_decide": advice})
    caption = (
        f"The change in {study.score_title} from the same model with no complication added, paired by seed "
        "and by image. Verdicts and p have Holm's correction over this table. Each holds for its "
        "complication's strength, and strengths of different complications are not alike."
    )
    return Table(
        "Costs",
        spaced(caption, coverage_sentence(study)),
        ["Complication", "Model", "Verdict", "Would decide it", "Change", *TEST_HEADER],
        rows,
        labels=4,
        grouped=True,
        notes=verdict_notes(rows),
        records=records,
        protocol=captions.provenance(study),
        warnings=caveats.warnings(study),
    )


def finding(study: Study, model: str) -> Finding | None:
    """Give each complication's cost to one model. None if it did not learn on the data as it is."""
    if not study.finished((model, study.base)) or study.has_failed((model, study.base)):
        return None
    found = comparisons.costs(study)
    changes = {name: found[model, name] for name in study.complications if (model, name) in found}
    regrouped = _with_other_groups(study, model, changes)
    if not changes:
        return Finding(regrouped) if regrouped else None

    by_title = {study.complications[name]: change for name, change in changes.items()}
    sentences = verdict_sentences(by_title, OPENINGS, "{title}, {amount}", MOST_NAMED)
    if any(fails_only_the_correction(change) for change in changes.values()):
        sentences.append(f"An interval clear of 0 is not enough here, as {len(found)} costs were tested.")
    sentences.append(regrouped)
    if any(change.sign == 0 for change in changes.values()):
        sentences.append("tables/costs.csv says what would decide each.")
    coverage = covered_by_each(study, [change.difference for change in changes.values()])
    point = f"What each complication costs {study.models[model]},"
    return Finding(point, spaced(f"in {study.score_title}, {coverage}.", *sentences))


def _with_other_groups(study: Study, model: str, changes: dict[str, Comparison]) -> str:
    """Name the complications whose worst group is not one of the data's own. Empty if there is none."""
    titles = [
        title
        for name, title in study.complications.items()
        if name in study.planting_groups and name not in changes and study.finished((model, name))
    ]
    if study.metric != WORST_GROUP or not titles:
        return ""
    return (
        f"Under {in_words(titles)} the groups are others, "
        "so the cost is given only by `sassy report --metric accuracy`."
    )
