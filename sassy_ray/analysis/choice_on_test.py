"""Says whether test bears out the row that validation chose."""

import numpy as np

from sassy_ray.analysis.comparisons import compare, method_gains, winners
from sassy_ray.analysis.estimation import score
from sassy_ray.analysis.recommendation import Recommendation
from sassy_ray.analysis.sections import Finding
from sassy_ray.analysis.statistics import FEWEST_SEEDS, ROUNDING
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.wording import mean_text, spaced

MAY_BE_BETTER = "Another model may be better."
CONFOUNDED_VAL = "Validation has the training set's confounder, so it can favour a model that leans on that."


def finding(study: Study, best: Recommendation) -> Finding | None:
    """Say how sure the choice is. None if the row did not learn, and no other scores higher."""
    complication = best.trial.complication
    rivals = [model for model in best.val_scores if model != best.model]
    few_seeds = ""
    if len(study.finished(best.cell)) < FEWEST_SEEDS:
        few_seeds = f"It takes {FEWEST_SEEDS} seeds to say how sure these scores are."
    if not rivals:
        return Finding("There is no other model to choose from.", few_seeds)

    chosen = _how_chosen(study, best)
    means = {model: study.scores((model, complication)).mean() for model in best.val_scores}
    signs = shown_leads(study, best.cell, rivals)
    if higher := [model for model in rivals if means[model] > means[best.model] + ROUNDING]:
        rival = max(higher, key=lambda model: (signs[model] < 0, means[model]))
        estimate = score(study, (rival, complication))
        assert estimate is not None
        doubt = "Chance alone could explain that gap."
        if signs[rival] < 0:
            doubt = "That gap is more than chance, so the validation images may be unlike the test images."
        ranks = f"{chosen}, but test ranks {study.models[rival]} higher, at {mean_text(estimate)}."
        why = CONFOUNDED_VAL if study.knows_confounders and not study.is_users_data else ""
        return Finding(MAY_BE_BETTER, spaced(ranks, why, few_seeds or doubt))

    if study.has_failed(best.cell):
        return None
    unbeaten = [model for model in rivals if signs[model] <= 0]
    if not unbeaten:
        others = study.models[rivals[0]] if len(rivals) == 1 else "every other"
        return Finding("The choice is clear.", f"{chosen}, and on test it is shown to beat {others}.")
    closest = max(unbeaten, key=means.__getitem__)
    if means[closest] > means[best.model] - ROUNDING:
        detail = spaced(f"{chosen}, but on test it ties with {study.models[closest]}.", few_seeds)
    else:
        others = study.models[closest] if len(unbeaten) == 1 else f"{len(unbeaten)} other models"
        doubt = f"But chance alone could explain its lead over {others}."
        detail = f"{chosen}, and on test too. {few_seeds or doubt}"
    return Finding("Another model may be as good.", detail)


def beaten_by(study: Study, best: Recommendation) -> str | None:
    """Return the highest row that test shows to be ahead of validation's choice, if there is one."""
    rivals = [model for model in best.val_scores if model != best.model]
    ahead = [rival for rival, sign in shown_leads(study, best.cell, rivals).items() if sign < 0]
    return max(ahead, key=lambda rival: study.scores((rival, best.trial.complication)).mean(), default=None)


def _how_chosen(study: Study, best: Recommendation) -> str:
    text = "This model scored highest on validation"
    if study.folds:
        text += " (on images that other folds test)"
    if len(best.val_scores) < len(study.finished_models(best.trial.complication)):
        text += " of the models that are not given the truth"
    return text


def shown_leads(study: Study, cell: Cell, rivals: list[str]) -> dict[str, int]:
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
