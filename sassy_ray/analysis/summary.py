"""The few sentences that open a report: which row to use, how sure that is, where it fails and what helped.

Validation chose the row. Every verdict here is one that the report's tables reach too, by the same test.
"""

import re
import shlex
from collections.abc import Mapping

import numpy as np

from sassy_ray.analysis import findings
from sassy_ray.analysis.comparisons import Comparison, compare, method_gains, rankings, winners
from sassy_ray.analysis.estimation import score
from sassy_ray.analysis.main_mistake import MainMistake, main_mistake
from sassy_ray.analysis.recommendation import Recommendation, recommended
from sassy_ray.analysis.remedies import is_idle, method_title
from sassy_ray.analysis.sections import Finding, Picture, ordered_sections
from sassy_ray.analysis.statistics import FEWEST_SEEDS, ROUNDING
from sassy_ray.analysis.study import Cell, Study, once_per_study
from sassy_ray.analysis.wording import (
    estimate_text,
    in_words,
    interval_text,
    mean_text,
    score_text,
    sentence_case,
    share_text,
    spaced,
)
from sassy_ray.common.terminal import count

MOST_NAMED = 3  # groups in a sentence


@once_per_study
def summary(study: Study) -> list[Finding]:
    """Return what a newcomer needs first. Empty until a trial has finished."""
    best = recommended(study)
    if best is None:
        return []
    lines = [
        _choice(study, best),
        findings.leaks(study),
        findings.outdated(study),
        weak_spot(study, best.cell),
    ]
    for section in ordered_sections():
        lines += section.summary(study)
    lines += [_standing_on_test(study, best), _what_helped(study, best), _robustness(study, best)]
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
    scores = f"it scores {mean_text(estimate)} {study.score_title}"
    if estimate.interval:
        scores += f" ({interval_text(estimate)})"
    if study.guessing is not None:
        scores += f", where guessing gives {score_text(study.guessing)}"
    scores = sentence_case(spaced(_where(study, best.trial.complication), f"{scores}."))

    if study.has_failed(best.cell):
        return Finding(
            "No model is recommended.",
            f"Validation chose {name}, but chance could do as well on test. {scores}",
        )
    given = study.given(best.model)
    return Finding(f"Use {name}.", spaced(scores, f"It was given {given}." if given else ""))


def _where(study: Study, complication: str) -> str:
    """Name a complication. The data as it is goes without saying."""
    return "" if complication == study.base else study.where(complication)


def _standing_on_test(study: Study, best: Recommendation) -> Finding | None:
    """Say whether test bears the choice out."""
    complication = best.trial.complication
    rivals = [model for model in best.val_scores if model != best.model]
    few_seeds = ""
    if len(study.finished(best.cell)) < FEWEST_SEEDS:
        few_seeds = f"It takes {FEWEST_SEEDS} seeds to say how sure these scores are."
    if not rivals:
        return Finding("There is no other model to choose from.", few_seeds)

    chosen = _how_chosen(study, best)
    means = {model: study.scores((model, complication)).mean() for model in best.val_scores}
    signs = _shown_leads(study, best.cell, rivals)
    if higher := [model for model in rivals if means[model] > means[best.model] + ROUNDING]:
        rival = max(higher, key=lambda model: (signs[model] < 0, means[model]))
        estimate = score(study, (rival, complication))
        assert estimate is not None
        doubt = "That lead may be luck."
        if signs[rival] < 0:
            doubt = "That lead is more than luck, so validation may be unlike test."
        point = f"{chosen} Test ranks {study.models[rival]} higher,"
        return Finding(point, f"at {mean_text(estimate)}. {few_seeds or doubt}")

    if study.has_failed(best.cell):
        return None
    unbeaten = [model for model in rivals if signs[model] <= 0]
    if not unbeaten:
        others = study.models[rivals[0]] if len(rivals) == 1 else "every other"
        return Finding(f"{chosen} On test it is shown to beat {others}.")
    closest = max(unbeaten, key=means.__getitem__)
    if means[closest] > means[best.model] - ROUNDING:
        return Finding(f"{chosen} On test it ties with {study.models[closest]}.", few_seeds)
    doubt = f"Its lead over {study.models[closest]} may be luck."
    if len(unbeaten) == len(rivals) > 1:
        doubt = "Each of its leads may be luck."
    return Finding(f"{chosen} It is highest on test too.", few_seeds or doubt)


def _how_chosen(study: Study, best: Recommendation) -> str:
    text = f"Validation chose {study.models[best.model]}"
    if len(best.val_scores) < len(study.finished_models(best.trial.complication)):
        text += " of the models that are not given the truth"
    if study.folds:
        text += ", on images that other folds test"
    return f"{text}."


def _shown_leads(study: Study, cell: Cell, rivals: list[str]) -> dict[str, int]:
    """Return for each rival 1 if the cell's row is shown to be ahead of it, -1 if behind, and else 0.

    Where a table of the report has the pair, its verdict holds. Other pairs are tested as one family.
    """
    model, complication = cell
    ranking = winners(study).get((study.given(model), complication))
    apart = compare(study, [(model, rival, complication) for rival in rivals])
    signs = {}
    for rival in rivals:
        verdicts = _verdicts_of_methods(study, model, rival, complication)
        if ranking and (model, rival) in ranking.leads:
            verdicts.append(int(ranking.is_established(model, rival)))
        elif ranking and (rival, model) in ranking.leads:
            verdicts.append(-int(ranking.is_established(rival, model)))
        if not verdicts and (model, rival, complication) in apart:
            verdicts.append(apart[model, rival, complication].sign)
        signs[rival] = int(np.sign(sum(verdicts)))
    return signs


def _verdicts_of_methods(study: Study, first: str, second: str, complication: str) -> list[int]:
    """Return the sign of the first row's lead, if one of the two is the other with a method."""
    gains = method_gains(study)
    return [
        sign * gains[row, complication].sign
        for sign, row, plain in ((1, first, second), (-1, second, first))
        if study.manifest.models[row].architecture == plain and (row, complication) in gains
    ]


def weak_spot(study: Study, cell: Cell) -> Finding | None:
    """Say where a cell's model fails most, and how. None if it does not, or has not learned at all."""
    mistake = main_mistake(study, cell)
    if mistake is None or study.has_failed(cell):
        return None
    answer = study.manifest.data.class_title(mistake.taken_for)
    group = mistake.group
    if study.knows_confounders:
        group = re.sub(", broken$", " without its confounder", group)
    how = f"{share_text(mistake.share)} are called {answer}"
    if share_text(mistake.missed) != share_text(mistake.share):
        how = f"it misses {share_text(mistake.missed)}, and {how}"
    link = ", where" if group[-1:].isdigit() else ":"  # `place 1: 1 in 10` would read as a ratio
    what = f"{group}{link} {how}."

    if mistake.gap is None or not mistake.gap.is_shown:
        evidence = count(mistake.images, "test image")
        if (seeds := len(study.finished(cell))) < FEWEST_SEEDS:
            evidence += f" and {count(seeds, 'seed')}"
        return Finding(f"Its weak spot may be {what}", f"On {evidence}, that could be luck.")
    as_weak = _may_be_as_weak(study, cell, mistake)
    others = f"It may be as weak on {in_words(as_weak, MOST_NAMED)}." if as_weak else ""
    return Finding(f"Its weak spot is {what}", others)


def _may_be_as_weak(study: Study, cell: Cell, mistake: MainMistake) -> list[str]:
    """Name the other groups, of any size, that score under the upper end of the weak spot's interval."""
    assert mistake.gap is not None and mistake.gap.interval is not None
    upper_end = mistake.gap.rest - mistake.gap.interval.low
    results = list(study.finished(cell).values())
    accuracies = {
        name: np.mean([result.groups[name].accuracy for result in results if name in result.groups])
        for name in results[0].groups
        if name != mistake.group and not name.startswith(f"{mistake.group}, ")
    }
    return sorted((name for name in accuracies if accuracies[name] < upper_end), key=accuracies.__getitem__)


def pictures_of_weak_spot(study: Study, cell: Cell) -> list[Picture]:
    """Return test images on which a cell made its main mistake, from the first section that has some."""
    if mistake := main_mistake(study, cell):
        for section in ordered_sections():
            if pictures := section.pictures_of(study, cell, mistake):
                return pictures
    return []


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
    if best.cell in gains and _shown_leads(study, best.cell, [plain])[plain] > 0:
        return None
    if best.cell in gains:
        change = estimate_text(gains[best.cell].difference)
        detail = f"{study.models[best.model]} differs from {study.models[plain]} by {change}."
        return Finding("No method is shown to help.", detail)
    return Finding("No method is shown to help.")


def _robustness(study: Study, best: Recommendation) -> Finding | None:
    """Say which row is highest on test over all the complications, of those given what the best one was."""
    given = study.given(best.model)
    ranking = rankings(study).get(given)
    if ranking is None or len(ranking.complications) < 2 or not ranking.rivals or ranking.leader_failures:
        return None
    scope = f"Averaged over {len(ranking.complications)} complications,"
    among = f"That is among the models given {given or 'nothing extra'}." if len(study.tiers) > 1 else ""
    leader = study.models[ranking.leader]
    at = spaced(f"at {estimate_text(ranking.scores[ranking.leader])}.", among)
    if ranking.is_best:
        return Finding(f"{scope} {leader} holds up best,", at)
    return Finding(f"{scope} none is shown to be best.", f"The highest is {leader}, {at}")


def export_command(study: Study, best: Recommendation) -> str:
    """Return the command that exports the recommended row. Empty if the study is not of a run that could."""
    has_its_weights = study.can_continue and study.selection == study.manifest.settings.select
    if not has_its_weights or not study.is_users_data or study.has_failed(best.cell):
        return ""
    (run,) = study.runs
    words = ["sassy", "export", f"./{run}" if run.startswith("-") else run, "--model", best.model]
    if best.trial.complication != study.base:
        words += ["--complication", best.trial.complication]
    return shlex.join([*words, "--out", "model.onnx"])
