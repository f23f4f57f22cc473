"""The intervals and tests behind the findings, as tables for report.html."""

from collections.abc import Mapping

from sassy_ray.analysis.comparisons import Comparison, Pair, Ranking, compare, pairs, winners
from sassy_ray.analysis.formats import Entry, Table, entries
from sassy_ray.analysis.statistics import ALPHA, MOST_SEEDS, has_spread, seeds_needed, wilson_interval
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.trial_results import TEST_ACCURACY
from sassy_ray.analysis.wording import (
    NOTHING,
    SIGNED,
    interval_text,
    mean_and_spread,
    p_text,
    sentence_case,
    signed,
)
from sassy_ray.study.architectures import MODELS
from sassy_ray.study.complications import as_condition

TEST_HEADER = ["Difference", "95% over seeds", "p", "p after Holm", "n"]
ESTABLISHED = Entry("established", bold=True)
BY_SMALL_CLASSES = Entry("undecided", aside="rests on small classes")


def leads(study: Study, ranking: Ranking) -> Table:
    """Tabulate the lead of each model in a ranking over each below it."""
    rows = []
    for (first, second), lead in ranking.leads.items():
        is_established = ranking.is_established(first, second)
        if (first, second) == (ranking.leader, ranking.other_leader):
            verdict = BY_SMALL_CLASSES
        elif not is_established:
            verdict = _undecided(seeds_needed([lead.differences], ALPHA / len(ranking.leads)))
        elif lead.sign:
            verdict = ESTABLISHED
        else:
            verdict = Entry("best overall", bold=True)
        names = Entry(f"{study.models[first]} − {study.models[second]}")
        rows.append([names, verdict, *_test_entries(lead, is_established)])
    return Table("", "", ["Models", "Lead", *TEST_HEADER], rows, labels=2)


def standings(study: Study) -> Table:
    """Tabulate the highest model under each complication, and its lead over the next."""
    rankings = winners(study)
    rows = []
    for complication, (ranking, is_best) in rankings.items():
        if not ranking.rivals:
            continue
        if ranking.leader_failures:
            verdict = Entry("no")
        elif ranking.other_leader:
            verdict = BY_SMALL_CLASSES
        elif is_best:
            verdict = ESTABLISHED
        else:
            verdict = _undecided(ranking.seeds_for_leader(ALPHA / len(rankings)))
        runner_up, lead = next(iter(ranking.rivals.items()))
        rows.append(
            [
                Entry(study.complications[complication]),
                Entry(study.models[ranking.leader], aside=study.flag((ranking.leader, complication))),
                verdict,
                Entry(study.models[runner_up]),
                Entry(mean_and_spread(ranking.scores[ranking.leader])),
                Entry(signed(lead.differences.mean()), aside=interval_text(lead.differences, SIGNED)),
                Entry(str(len(ranking.seeds))),
            ]
        )
    header = ["Complication", "Highest mean", "Best", "Next", sentence_case(study.score_title), "Lead", "n"]
    return Table("", "", header, rows, labels=4)


def all_tests(study: Study) -> Table:
    """Tabulate every pair under every complication as one family, with the model that did better first."""
    comparisons = compare(study, pairs(study))
    better_first = {}
    for first, second, complication in pairs(study):
        pair = (first, second, complication)
        if comparisons[pair].differences.sum() < 0:
            pair = (second, first, complication)
        better_first[pair] = comparisons[pair]
    return tests(study, better_first)


def tests(study: Study, comparisons: Mapping[Pair, Comparison | None], all_must_hold: bool = False) -> Table:
    """Tabulate comparisons. None stands for one that the grid lacks.

    If they support something only together, `all_must_hold`, one in favour is bold without a correction.
    """
    titles = {name: architecture.title for name, architecture in MODELS.items()} | study.models
    rows = []
    for (first, second, complication), comparison in comparisons.items():
        heading = study.complications.get(complication) or as_condition(complication).title
        row = entries(heading, f"{titles[first]} − {titles[second]}")
        if comparison is None:
            row += entries(NOTHING, "not in the grid", NOTHING, NOTHING, NOTHING)
        else:
            is_significant = comparison.sign != 0 or (all_must_hold and comparison.holds)
            row += _test_entries(comparison, is_significant)
        rows.append(row)
    return Table("", "", ["Complication", "Models", *TEST_HEADER], rows, labels=2, grouped=True)


def intervals(study: Study) -> Table:
    """Tabulate each cell's test accuracy, with its uncertainty from the seeds and from the test set."""
    images = study.manifest.data.tested
    rows = []
    for model, complication in study.finished_cells():
        scores = study.scores((model, complication), TEST_ACCURACY)
        over_images = wilson_interval(scores.mean(), images)
        row = entries(
            study.complications[complication],
            study.models[model],
            f"{scores.mean():.3f}",
            interval_text(scores, ".3f"),
            f"{over_images.low:.3f} to {over_images.high:.3f}",
            str(len(scores)),
        )
        rows.append(row)
    header = ["Complication", "Model", "Test acc", "95% over seeds", f"95% over {images:,} test images", "n"]
    return Table("", "", header, rows, labels=2, grouped=True)


def drops(study: Study) -> Table:
    """Tabulate how each complication changes each model's score from the base condition."""
    rows = []
    for complication, title in study.complications.items():
        changes = [study.differences((model, complication), (model, study.base)) for model in study.models]
        if complication == study.base or not any(len(change) for change in changes):
            continue
        row = [Entry(title)]
        for change in changes:
            if len(change):
                aside = f"{interval_text(change, SIGNED)} (n={len(change)})"
                row.append(Entry(signed(change.mean()), aside=aside))
            else:
                row.append(Entry(NOTHING))
        rows.append(row)
    return Table("", "", ["Complication", *study.models.values()], rows)


def _undecided(seeds: int | None) -> Entry:
    aside = f"needs about {seeds} seeds" if seeds else f"needs over {MOST_SEEDS} seeds"
    return Entry("undecided", aside=aside)


def _test_entries(comparison: Comparison, bold: bool) -> list[Entry]:
    """Return a comparison's entries under TEST_HEADER."""
    differences = comparison.differences
    if len(differences) == 0:
        return [Entry(NOTHING)] * len(TEST_HEADER)
    return [
        Entry(signed(differences.mean()), bold),
        Entry(interval_text(differences, SIGNED)),
        Entry(p_text(comparison.p) if has_spread(differences) else NOTHING),
        Entry(p_text(comparison.shown_p)),
        Entry(str(len(differences))),
    ]
