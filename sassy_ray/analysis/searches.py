"""What a study's searches chose, and which findings of an untuned study survive them."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product

from sassy_ray.analysis import captions
from sassy_ray.analysis.comparisons import method_gains, rankings
from sassy_ray.analysis.formats import Table, entries
from sassy_ray.analysis.precision import untested_decimals
from sassy_ray.analysis.sections import ordered_sections
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.wording import column_title, listed
from sassy_ray.common.terminal import count
from sassy_ray.runs.comparison import differences
from sassy_ray.runs.searches import SearchResult, hyperparameters_text
from sassy_ray.study.trial import Trial


def search_title(study: Study, search: SearchResult) -> str:
    """Name a search by its row, and by its complication and its fold if each has a search of its own."""
    title = study.models[search.model]
    if study.manifest.settings.search_each:
        title += f", {study.complications.get(search.complication, search.complication)}"
    if search.fold:
        title += f", fold {search.fold}"
    return title


def chosen(study: Study) -> Table:
    """Tabulate the hyperparameters that each search chose. The table has no rows if none has ended."""
    searches = study.manifest.searches
    rows = []
    records = []
    for search in searches:
        hyperparameters = hyperparameters_text(search.hyperparameters)
        if search.chosen == 0:
            hyperparameters += " (as untuned)"
        edges = ", ".join(search.edges)
        score = search.samples[search.chosen].scores[-1]
        diverged = sum(None in sample.scores for sample in search.samples)
        rows.append(
            entries(
                search_title(study, search),
                hyperparameters,
                edges,
                f"{score:.{untested_decimals(study)}f}",
                str(diverged),
            )
        )
        fold = {"fold": search.fold} if search.fold else {}
        records.append(
            {
                "model": search.model,
                "complication": search.complication,
                **fold,
                "settings": hyperparameters,
                "at_edge": edges,
                "metric": search.metric,
                "val_score": score,
                "diverged": diverged,
            }
        )
    criteria = dict.fromkeys(search.metric for search in searches)  # several, if val is too small for some
    score_heading = " or ".join(column_title(column) for column in criteria)
    return Table(
        "Chosen settings",
        f"The best of {captions.search_size(study)}, "
        "judged on validation alone, with a seed that the grid does not use. "
        "As the best of several, its score is flattered.",
        ["Model", "Settings", "At the edge of its range", score_heading, "Diverged"],
        rows,
        labels=3,
        records=records,
        protocol=captions.provenance(study),
    )


def edge_note(study: Study) -> str:
    """Name the chosen hyperparameters that lie at the edge of their range. Empty if none does."""
    cases = [
        f"{search_title(study, search)} ({', '.join(search.edges)})"
        for search in study.manifest.searches
        if search.edges
    ]
    if not cases:
        return ""
    where = listed(cases, 6, "; ")
    return f"A chosen setting lies at the edge of its range, so a better one may lie beyond: {where}."


def survival(studies: Mapping[str, Study]) -> Table | None:
    """Tabulate which findings survive tuning. None unless two studies differ only in a search."""
    rows = []
    records = []
    for (untuned_label, untuned), (tuned_label, tuned) in product(studies.items(), repeat=2):
        if not _differ_only_by_a_search(untuned, tuned):
            continue
        shared = [trial for trial in untuned.results if trial in tuned.results]
        heading = f"From {untuned_label} to {tuned_label}, on {count(len(shared), 'shared trial')}"
        for finding, verdict in _verdicts(_narrowed(untuned, shared), _narrowed(tuned, shared)).items():
            rows.append(entries(heading, finding, verdict))
            records.append(
                {"untuned": untuned_label, "tuned": tuned_label, "finding": finding, "verdict": verdict}
            )
    if not rows:
        return None
    return Table(
        "Tuning",
        "Findings that pass their test, before and after tuning. "
        "One that does not survive is no longer shown, which is not to say that it is false.",
        ["Studies", "Finding", "Under tuning"],
        rows,
        labels=3,
        grouped=True,
        records=records,
    )


def _differ_only_by_a_search(untuned: Study, tuned: Study) -> bool:
    if untuned.manifest.settings.search or not tuned.manifest.settings.search:
        return False
    return all(line.startswith("--search") for line in differences(untuned.manifest, tuned.manifest))


def _narrowed(study: Study, trials: list[Trial]) -> Study:
    """Return the study as if it had planned only these trials, all of which have finished."""
    results = {trial: study.results[trial] for trial in trials}
    return replace(study, manifest=replace(study.manifest, trials=trials), results=results)


def _verdicts(untuned: Study, tuned: Study) -> dict[str, str]:
    """Return what tuning does to each statement that either study establishes."""
    before = _established(untuned)
    after = _established(tuned)
    verdicts = {text: "survives" if text in after else "does not survive" for text in before}
    verdicts |= {text: "appears only when tuned" for text in after if text not in before}
    return verdicts or {"Neither establishes any": ""}


def _established(study: Study) -> list[str]:
    """Return the statements that pass their test in a study."""
    titles = study.models
    statements = []
    for given, ranking in rankings(study).items():
        if ranking.is_best:
            among = f" of those given {given or 'nothing extra'}" if len(study.tiers) > 1 else ""
            statements.append(f"{titles[ranking.leader]} is best{among}")
        for first, second in ranking.leads:
            if ranking.is_established(first, second):
                statements.append(f"{titles[first]} is ahead of {titles[second]}")
    for (row, complication), gain in method_gains(study).items():
        if gain.sign != 0:
            verb = "helps" if gain.sign > 0 else "hurts"
            statements.append(f"{titles[row]} {verb} under {study.complications[complication]}")
    for section in ordered_sections():
        statements += section.established(study)
    return statements
