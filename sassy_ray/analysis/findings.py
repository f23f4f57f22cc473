"""What a study found, in detail. They follow the summary, in the report and in the terminal.

A sentence that calls a model best or ahead, or names a cost, a gain or a weak spot, rests on a test.
"""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

from sassy_ray.analysis import caveats, costs, remedies, shortcut, standing, weak_spots
from sassy_ray.analysis.comparisons import rankings
from sassy_ray.analysis.coverage import covered
from sassy_ray.analysis.estimation import score
from sassy_ray.analysis.formats import TERMINAL_WIDTH
from sassy_ray.analysis.judging_notes import small_classes_note, small_groups_note
from sassy_ray.analysis.sections import Finding, ordered_sections
from sassy_ray.analysis.study import Cell, Study, once_per_study
from sassy_ray.analysis.wording import estimate_text, in_words, listed, spaced
from sassy_ray.common.terminal import count
from sassy_ray.metrics import ACCURACY, WORST_GROUP

FEWEST_FINDINGS = 3  # with fewer, the accuracies on validation and test are added
AVOID_LEAKS = "A new run's splits do not, unless it has --keep-leaks or one of the paper's presets."


@once_per_study
def findings(study: Study) -> list[Finding]:
    """Return a study's findings, the most important first."""
    if not study.results:
        return [Finding("No trial has finished yet.")]
    cell = _closely_examined(study)
    first, *standing_apart = standing.findings(study)
    headlines = [leaks(study), outdated(study), *standing_apart]
    headlines += [remedies.finding(study), remedies.idle_finding(study)]
    details = [_weakness(study, cell), costs.finding(study, cell[0])]
    for section in ordered_sections():
        if section.is_headline:
            headlines += section.findings(study)
        else:
            details += section.findings(study)
    if any(study.has_failed(cell) for cell in study.planned):
        headlines.insert(0, _failures(study))
    else:
        details.append(_failures(study))
    details += [_why_this_metric(study), _dropped_or_unchecked(study)]

    found = [finding for finding in (first, *headlines, *details) if finding]
    if len(found) < FEWEST_FINDINGS:
        found.append(_validation_and_test(study, cell))
    return found


def findings_text(found: Sequence[Finding], heading: str = "Findings") -> str:
    """Write findings for a terminal."""
    lines = [heading]
    for finding in found:
        text = f"- {finding.point} {finding.detail}"
        lines += textwrap.wrap(text, TERMINAL_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        if finding.command:
            lines.append(f"    {finding.command}")  # on one line, to be copied
    return "\n".join(lines)


def _closely_examined(study: Study) -> Cell:
    """Choose the one cell to look at closely: the leading model's, in the base condition if it can be."""
    complication = max(
        study.complications, key=lambda name: (len(study.finished_models(name)), name == study.base)
    )
    finished = study.finished_models(complication)
    in_order = [model for ranking in rankings(study).values() for model in ranking.scores]
    return next((model for model in in_order if model in finished), finished[0]), complication


def _weakness(study: Study, cell: Cell) -> Finding | None:
    """Say where models fail: where a confounder is broken, or else in a group or a class."""
    goes_by_groups = study.has_groups or study.metric == WORST_GROUP
    if shortcut.can_compare(study) and not goes_by_groups:
        return shortcut.finding(study, cell[1])
    return weak_spots.finding(study, cell)


def _why_this_metric(study: Study) -> Finding | None:
    """Say why the models are not ranked by accuracy, and what is too small to measure."""
    if study.metric == ACCURACY or not study.metric_reason:
        return None
    small = small_groups_note(study) if study.metric == WORST_GROUP else small_classes_note(study)
    point = f"The ranking is by {study.metric.title},"
    return Finding(point, spaced(f"because {study.metric_reason}.", small))


def leaks(study: Study) -> Finding | None:
    """Warn of splits that are known to leak."""
    how = study.manifest.data.leaks
    if not how:
        return None
    return Finding("These scores may be too high.", spaced(how, AVOID_LEAKS if study.is_users_data else ""))


def outdated(study: Study) -> Finding | None:
    """Warn of numbers that come from an earlier release's faulty algorithm or default."""
    note = caveats.outdated_note(study)
    return Finding("Some numbers may mislead.", note) if note else None


def _dropped_or_unchecked(study: Study) -> Finding | None:
    """Say how many images were dropped to stop a leak, or that nobody has looked for one."""
    data = study.manifest.data
    if data.leaks is None and study.is_users_data:
        return Finding(caveats.UNCHECKED, caveats.HOW_TO_CHECK)
    if not data.dropped_count:
        return None
    verb = "was" if data.dropped_count == 1 else "were"
    return Finding(
        f"{count(data.dropped_count, 'image')} {verb} dropped,",
        "so that the splits share no subject or picture. tables/splits.csv gives the reasons.",
    )


def _failures(study: Study) -> Finding | None:
    """Say which trials did no better than chance, if any did."""
    complications_by_case = defaultdict(list)
    for model, complication in study.planned:
        if flag := study.flag((model, complication)):
            complications_by_case[model, flag].append(study.complications[complication])
    if not complications_by_case:
        return None
    cases = []
    for (model, flag), titles in complications_by_case.items():
        subject = study.models[model]
        if len(titles) < len(study.complications):
            subject += f" under {in_words(titles, 3)}"
        cases.append(f"{subject}: {flag}")
    detail = f"{listed(cases, 3, '; ')}."
    if any("collapsed" in flag for _, flag in complications_by_case):
        detail += " A collapsed model gives every image the same class."
    failed = sum(study.is_at_chance(result) for result in study.results.values())
    share = f"{failed:,} of {count(len(study.results), study.trial_noun)}"
    return Finding(f"{share} did no better than chance could on test.", detail)


def _validation_and_test(study: Study, cell: Cell) -> Finding:
    """Give a model's accuracy on the validation set and on the test set."""
    model, complication = cell
    on_test = score(study, cell, ACCURACY)
    assert on_test is not None
    on_val = study.scores(cell, ACCURACY.column("val")).mean()
    return Finding(
        spaced(f"The accuracy of {study.models[model]}", study.where(complication)),
        f"is {estimate_text(on_test, covered(study, on_test))} on test, and {on_val:.2f} on validation.",
    )
