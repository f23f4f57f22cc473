"""The few sentences that open a report: which row to use, how sure that is, where it fails and what helped.

Validation chose the row. Every verdict here is one that the report's tables reach too, by the same test.
"""

from collections.abc import Mapping

from sassy_ray.analysis import choice_on_test, findings
from sassy_ray.analysis.comparisons import Comparison, Ranking, method_gains, rankings
from sassy_ray.analysis.estimation import score
from sassy_ray.analysis.judging_notes import metric_meaning
from sassy_ray.analysis.recommendation import Recommendation, recommended
from sassy_ray.analysis.remedies import is_idle, method_title
from sassy_ray.analysis.sections import Finding, ordered_sections
from sassy_ray.analysis.study import Cell, Study, once_per_study
from sassy_ray.analysis.weak_spots import weak_spot
from sassy_ray.analysis.wording import (
    estimate_text,
    interval_text,
    mean_text,
    score_text,
    sentence_case,
    spaced,
)
from sassy_ray.common.terminal import count


@once_per_study
def summary(study: Study) -> list[Finding]:
    """Return what a newcomer needs first. Empty until a trial has finished."""
    best = recommended(study)
    if best is None:
        return []
    lines: list[Finding | None] = [*headlines(study)]
    for section in ordered_sections():
        lines += section.summary(study)
    lines += [choice_on_test.finding(study, best), _what_helped(study, best), _robustness(study, best)]
    return [line for line in lines if line]


@once_per_study
def headlines(study: Study) -> list[Finding]:
    """Return the summary's first lines, which stand out: the choice, any warning, and the weak spot."""
    best = recommended(study)
    if best is None:
        return []
    lines = [
        _choice(study, best),
        findings.leaks(study),
        findings.outdated(study),
        weak_spot(study, best.cell),
    ]
    return [line for line in lines if line]


def further_findings(study: Study) -> list[Finding]:
    """Return the findings that follow the summary."""
    return [finding for finding in findings.findings(study) if finding not in summary(study)]


def terminal_text(study: Study) -> str:
    """Write the summary and the further findings for a terminal."""
    if not summary(study):
        return findings.findings_text(findings.findings(study))
    in_detail = findings.findings_text(further_findings(study), "In more detail")
    return f"{findings.findings_text(summary(study))}\n\n{in_detail}"


def _choice(study: Study, best: Recommendation) -> Finding:
    """Name the row, with its score on test and what guessing gives."""
    name = study.models[best.model]
    estimate = score(study, best.cell)
    assert estimate is not None
    winner = None if study.has_failed(best.cell) else choice_on_test.beaten_by(study, best)
    subject = "validation's pick" if winner else "it"
    scores = f"{subject} scores {mean_text(estimate)} {study.score_title}"
    if estimate.interval:
        scores += f" (95% interval {interval_text(estimate)})"
    if study.guessing is not None:
        scores += f", where guessing gives {score_text(study.guessing)}"
    scores = sentence_case(spaced(_where(study, best.trial.complication), f"{scores}."))
    scores = spaced(scores, metric_meaning(study))

    if study.has_failed(best.cell):
        return Finding(
            "No model is recommended.",
            f"{name} scored highest on validation, but chance could do as well on test. {scores}",
        )
    given = study.given(best.model)
    detail = spaced(scores, f"It was given {given}." if given else "")
    if winner:
        return Finding(f"Validation picks {name}, but {study.models[winner]} beats it on test.", detail)
    return Finding(f"Use {name}.", detail)


def _where(study: Study, complication: str) -> str:
    """Name a complication. The data as it is goes without saying."""
    return "" if complication == study.base else study.where(complication)


def _what_helped(study: Study, best: Recommendation) -> Finding | None:
    """Name one gain that is shown: the recommended row's own if it can, and else the nearest to that."""
    gains = {cell: gain for cell, gain in method_gains(study).items() if not is_idle(study, cell)}
    if not any(gain.shown_p is not None for gain in gains.values()):
        return None
    helped = [cell for cell, gain in gains.items() if gain.sign > 0]
    if not helped:
        return _nothing_helped(study, best, gains)

    def nearness(cell: Cell) -> tuple[bool, bool, float]:
        return cell[1] == best.trial.complication, cell[0] == best.model, gains[cell].difference.mean

    row, complication = cell = max(helped, key=nearness)
    plain = study.models[study.manifest.models[row].architecture]
    point = spaced(f"Training with {method_title(study, row)} helped {plain}", _where(study, complication))
    detail = f"by {estimate_text(gains[cell].difference)}."
    if len(helped) > 1:
        detail += f" Methods helped in {len(helped)} of {len(gains)} comparisons."
    return Finding(f"{point},", detail)


def _nothing_helped(study: Study, best: Recommendation, gains: Mapping[Cell, Comparison]) -> Finding | None:
    """Say so, unless the line before has the recommended row beating its own plain training."""
    plain = study.manifest.models[best.model].architecture
    if best.cell in gains and choice_on_test.shown_leads(study, best.cell, [plain])[plain] > 0:
        return None
    if best.cell in gains:
        change = estimate_text(gains[best.cell].difference)
        method = method_title(study, best.model)
        detail = f"Training with {method} changed the score of {study.models[plain]} by {change}."
        return Finding("No method is shown to help.", detail)
    return Finding("No method is shown to help.")


def _robustness(study: Study, best: Recommendation) -> Finding | None:
    """Say which row is highest on test over all the complications, of those given what the best one was."""
    given = study.given(best.model)
    ranking = rankings(study).get(given)
    if ranking is None or len(ranking.complications) < 2 or not ranking.rivals or ranking.leader_failures:
        return None
    scope = f"Averaged over {_conditions_text(study, ranking)},"
    among = f"That is among the models given {given or 'nothing extra'}." if len(study.tiers) > 1 else ""
    leader = study.models[ranking.leader]
    at = spaced(f"at {estimate_text(ranking.scores[ranking.leader])}.", among)
    if ranking.is_best:
        return Finding(f"{scope} {leader} holds up best,", at)
    highest = "Of those that have enough trials, the highest" if ranking.untested else "The highest"
    return Finding(f"{scope} no model is shown to be best.", f"{highest} is {leader}, {at}")


def _conditions_text(study: Study, ranking: Ranking) -> str:
    """Say what a ranking averages over. A newcomer would not count the data as it is as a complication."""
    conditions = len(ranking.complications)
    if study.is_users_data and study.base in ranking.complications:
        return f"the training data as it is and {count(conditions - 1, 'spoiled version')}"
    return count(conditions, "complication")
