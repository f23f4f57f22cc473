"""The tests behind the ranking, as tables for report.html."""

from collections.abc import Mapping

from sassy_ray.analysis.advice import brief_advice, brief_need
from sassy_ray.analysis.comparisons import (
    Comparison,
    Pair,
    Ranking,
    compare,
    method_gains,
    pairs,
    rankings,
    winners,
)
from sassy_ray.analysis.coverage import coverage_sentence
from sassy_ray.analysis.formats import Entry, Table, entries
from sassy_ray.analysis.power import needed
from sassy_ray.analysis.statistics import ALPHA
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.verdicts import (
    MARK,
    TEST_HEADER,
    UNDECIDED,
    change_entry,
    measured_entries,
    undecided,
    verdict_notes,
)
from sassy_ray.analysis.wording import NOTHING, interval_text, mean_text, sentence_case, spaced
from sassy_ray.study.architectures import MODELS
from sassy_ray.study.complications import as_condition

ESTABLISHED = Entry("established", bold=True)
# The leader's leads are all established once it is best, whatever Holm's correction makes of each alone.
AS_THE_BEST = Entry("established", bold=True, aside="as it beats every other")
SHOWN_AMONG_METHODS = Entry(
    f"{UNDECIDED} {MARK}", aside="here, but shown in “What helped”, which makes fewer comparisons"
)
CORRECTED = "Verdicts and p have Holm's correction over this table."


def leads(study: Study) -> Table:
    """Tabulate the lead of each model in the ranking over each below it that was given the same."""
    ranked = rankings(study).values()
    tested = sum(len(ranking.leads) for ranking in ranked)
    of_methods = _shown_among_methods(study)
    rows = []
    for ranking in ranked:
        for (first, second), lead in ranking.leads.items():
            if lead.sign > 0:
                verdict = ESTABLISHED
            elif ranking.is_established(first, second):
                verdict = AS_THE_BEST
            elif len(ranking.complications) == 1 and (first, second, ranking.complications[0]) in of_methods:
                verdict = SHOWN_AMONG_METHODS
            else:
                verdict = _open(study, lead, tested)
            names = Entry(f"{study.models[first]} − {study.models[second]}")
            rows.append([names, verdict, *measured_entries(lead)])
    caption = spaced("Every lead in the ranking.", CORRECTED, coverage_sentence(study))
    header = ["Models", "Verdict", "Lead", *TEST_HEADER]
    return Table("Leads", caption, header, rows, labels=2, notes=verdict_notes(rows))


def standings(study: Study) -> Table:
    """Tabulate the highest model under each complication, and its lead over the next."""
    contests = {key: ranking for key, ranking in winners(study).items() if ranking.rivals}
    rows = []
    for (given, complication), ranking in contests.items():
        title = study.complications[complication]
        runner_up, lead = next(iter(ranking.rivals.items()))
        score = ranking.scores[ranking.leader]
        rows.append(
            [
                Entry(title, aside=f"given {given}" if given else ""),
                Entry(study.models[ranking.leader], aside=study.flag((ranking.leader, complication))),
                _is_it_best(study, ranking, len(contests)),
                Entry(study.models[runner_up]),
                Entry(mean_text(score), aside=interval_text(score)),
                change_entry(lead.difference),
                Entry(str(len(ranking.seeds))),
            ]
        )
    caption = spaced(
        "The highest model under each complication, and its lead over the next, with 95% intervals.",
        "To be best it must beat every other, with Holm's correction over this table.",
        coverage_sentence(study),
    )
    header = ["Complication", "Highest mean", "Best", "Next", sentence_case(study.score_title), "Lead", "n"]
    return Table("Standings", caption, header, rows, labels=4, notes=verdict_notes(rows))


def _is_it_best(study: Study, ranking: Ranking, contests: int) -> Entry:
    if ranking.leader_failures:
        return Entry("no")
    if ranking.is_best:
        return ESTABLISHED
    if ranking.beats_all_ranked:
        return Entry(UNDECIDED, aside=f"{study.models[ranking.untested[0]]} has too few seeds")
    need = needed(study, [lead.difference for lead in ranking.rivals.values()], ALPHA / contests)
    aside = f"needs {brief_need(study, need)}"
    not_beaten = [model for model, lead in ranking.rivals.items() if not lead.holds]
    if not not_beaten:
        return Entry(f"{UNDECIDED} {MARK}", aside=aside)
    if not_beaten[0] != next(iter(ranking.rivals)):  # the lead beside it is clear, so say which is not
        aside = f"against {study.models[not_beaten[0]]}; {aside}"
    return Entry(UNDECIDED, aside=aside)


def all_tests(study: Study) -> Table:
    """Tabulate every pair under every complication as one family, with the model that did better first."""
    comparisons = compare(study, pairs(study))
    better_first = {}
    for first, second, complication in pairs(study):
        pair = (first, second, complication)
        if pair not in comparisons:
            continue
        if comparisons[pair].difference.mean < 0:
            pair = (second, first, complication)
        better_first[pair] = comparisons[pair]

    of_methods = _shown_among_methods(study)
    verdicts = {}
    for pair, lead in better_first.items():
        if lead.sign:
            verdicts[pair] = ESTABLISHED
        elif pair in of_methods:
            verdicts[pair] = SHOWN_AMONG_METHODS
        else:
            verdicts[pair] = _open(study, lead, len(better_first))
    caption = spaced("Every pair under each complication.", CORRECTED, coverage_sentence(study))
    return pair_table(study, "Pairs", caption, better_first, verdicts)


def pair_table(
    study: Study,
    title: str,
    caption: str,
    comparisons: Mapping[Pair, Comparison | None],
    verdicts: Mapping[Pair, Entry],
) -> Table:
    """Tabulate comparisons with their verdicts. None stands for one that has no trials to go by."""
    titles = {name: architecture.title for name, architecture in MODELS.items()} | study.models
    rows = []
    for pair, comparison in comparisons.items():
        first, second, complication = pair
        heading = study.complications.get(complication) or as_condition(complication).title
        row = [*entries(heading, f"{titles[first]} − {titles[second]}"), verdicts[pair]]
        if comparison is None:
            row += [Entry(NOTHING)] * (1 + len(TEST_HEADER))
        else:
            row += measured_entries(comparison)
        rows.append(row)
    header = ["Complication", "Models", "Verdict", "Difference", *TEST_HEADER]
    return Table(title, caption, header, rows, labels=3, grouped=True, notes=verdict_notes(rows))


def _shown_among_methods(study: Study) -> set[Pair]:
    """Return the pairs of a method and its plain training whose difference is shown, the better first."""
    shown = set()
    for (row, complication), gain in method_gains(study).items():
        plain = study.manifest.models[row].architecture
        if gain.sign > 0:
            shown.add((row, plain, complication))
        elif gain.sign < 0:
            shown.add((plain, row, complication))
    return shown


def _open(study: Study, lead: Comparison, tests: int) -> Entry:
    return Entry(undecided(lead), aside=f"needs {brief_advice(study, lead, tests)}")
