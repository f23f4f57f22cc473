"""The report's answer, and the intervals and tests behind it, as sentences and tables."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from sassy_ray.analysis import captions, paper
from sassy_ray.analysis.comparisons import Comparisons, pairs, verdict
from sassy_ray.analysis.formats import Entry, Table
from sassy_ray.analysis.statistics import FEWEST_SEEDS, has_spread, t_interval, wilson_interval
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.tables import NOTHING, is_even, leaders, mean_and_spread, seed_count
from sassy_ray.study.architectures import BUILT_IN_MODELS
from sassy_ray.study.complications import BASE, as_condition


class Claim(NamedTuple):
    text: str
    verdict: str
    tally: str
    table: Table


def headline(study: Study, comparisons: Comparisons) -> str:
    if not study.outcomes:
        return "No trial has finished yet."
    if len(study.models) == 1:
        return "The grid has one model, so there is none to compare it with."
    untested = [key for key in pairs(study) if math.isnan(comparisons[key].p)]
    if len(untested) == len(pairs(study)):
        return (
            f"No two models have {FEWEST_SEEDS} finished seeds in common, so this page claims nothing. "
            "Its numbers describe these trials only."
        )
    won: dict[str, list[str]] = {}
    for complication, title in study.complications.items():
        if winner := _winner(study, complication, comparisons):
            beaten = [model for model in study.models_under(complication) if model != winner]
            won.setdefault(f"{study.models[winner]} beats {_rivals(study, beaten)}", []).append(title)
    sentences = [f"{victory} under {captions.listed(titles, 6)}." for victory, titles in won.items()]
    if not won:
        sentences.append("No model is significantly ahead of all the others under any complication.")
    elif left := len(study.complications) - sum(map(len, won.values())):
        others = "the other complication" if left == 1 else f"the other {left} complications"
        sentences.append(f"Under {others}, no model is significantly ahead of all the rest.")
    if untested:
        sentences.append(f"Seeds are too few to test {len(untested)} of {len(pairs(study))} comparisons.")
    return " ".join(sentences)


def standings(study: Study, comparisons: Comparisons) -> Table:
    rows = []
    for complication, title in study.complications.items():
        models = study.models_under(complication)
        done = [model for model in models if study.finished((model, complication))]
        if not (best := leaders(study, complication) or done):
            continue
        first = max(best, key=lambda model: study.scores((model, complication)).mean())
        cell = (first, complication)
        against = {model: comparisons[first, model, complication] for model in models if model != first}
        beaten = [model for model, comparison in against.items() if comparison.sign > 0]
        untested = sum(math.isnan(comparison.p) for comparison in against.values())
        if untested == len(against):
            ahead = "too few seeds to test" if against else NOTHING
        else:
            ahead = _rivals(study, beaten) or "none"
        asides = ["tied"] * (len(best) > 1) + ["provisional"] * (not is_even(study, complication))
        leading = Entry(captions.listed(study.models[model] for model in best), aside=", ".join(asides))
        few = f"{untested} with too few seeds" * (0 < untested < len(against))
        lead = Entry(ahead, bold=0 < len(beaten) == len(against), aside=few)
        score = Entry(mean_and_spread(study.scores(cell)), aside=study.models[first] * (len(best) > 1))
        rows.append([Entry(title), leading, lead, score, Entry(seed_count(study, cell))])
    header = ["Complication", "Highest mean", "Significantly ahead of", "Test acc", "n"]
    return Table("", "", header, rows, labels=3)


def claims(study: Study, comparisons: Comparisons) -> list[Claim]:
    found = []
    for text, keys in paper.CLAIMS.items():
        keys = sorted(keys, key=lambda key: paper.COMPLICATIONS.index(key[2]))
        kinds = Counter(_standing(key, comparisons) for key in keys)
        tally = ", ".join(f"{number} {kind}" for kind, number in kinds.most_common())
        found.append(Claim(text, verdict(text, comparisons), tally, _tests(study, keys, comparisons)))
    return found


def all_tests(study: Study, comparisons: Comparisons) -> Table:
    """Every pair, with the model that did better first."""
    keys = [
        (b, a, c) if comparisons[a, b, c].differences.sum() < 0 else (a, b, c) for a, b, c in pairs(study)
    ]
    return _tests(study, keys, comparisons)


def intervals(study: Study) -> Table:
    rows, images = [], study.manifest.data.counts["test"]
    for complication, title in study.complications.items():
        for model, name in study.models.items():
            if len(scores := study.scores((model, complication))):
                sampling = "{:.3f} to {:.3f}".format(*wilson_interval(scores.mean(), images))
                texts = (f"{scores.mean():.3f}", _over_seeds(scores, ".3f"), sampling, str(len(scores)))
                rows.append([Entry(text) for text in (title, name, *texts)])
    header = ["Complication", "Model", "Test acc", "95% over seeds", f"95% over {images:,} test images", "n"]
    return Table("", "", header, rows, labels=2, grouped=True)


def drops(study: Study) -> Table:
    rows = []
    for complication, title in study.complications.items():
        changes = [study.differences((model, complication), (model, BASE)) for model in study.models]
        if complication != BASE and any(map(len, changes)):
            entries = [
                Entry(_signed(values.mean()), aside=f"{_over_seeds(values, '+z.3f')} (n={len(values)})")
                if len(values)
                else Entry(NOTHING)
                for values in changes
            ]
            rows.append([Entry(title), *entries])
    return Table("", "", ["Complication", *study.models.values()], rows)


def _winner(study: Study, complication: str, comparisons: Comparisons) -> str | None:
    models = study.models_under(complication)
    for model in models:
        if {comparisons[model, other, complication].sign for other in models if other != model} == {1}:
            return model
    return None


def _rivals(study: Study, beaten: list[str]) -> str:
    """By name, unless they are all the others: a model may not have been run under this complication."""
    if len(beaten) == len(study.models) - 1:
        return "every other model"
    return captions.listed(study.models[model] for model in beaten)


def _standing(key: tuple[str, str, str], comparisons: Comparisons) -> str:
    if (comparison := comparisons.get(key)) is None:
        return "not in the grid"
    if math.isnan(comparison.p):
        return "with too few seeds"
    return {1: "significant in favour", -1: "significant against", 0: "not significant"}[comparison.sign]


def _tests(study: Study, keys: list[tuple[str, str, str]], comparisons: Comparisons) -> Table:
    titles = {name: model.title for name, model in BUILT_IN_MODELS.items()} | study.models
    rows = []
    for key in keys:
        first, second, complication = key
        heading = study.complications.get(complication) or as_condition(complication).title
        numbers, comparison = [Entry(NOTHING)] * 5, comparisons.get(key)
        if comparison is None:
            numbers[1] = Entry("not in the grid")
        elif len(values := comparison.differences):
            numbers[0] = Entry(_signed(values.mean()), bool(comparison.sign))
            numbers[1] = Entry(_over_seeds(values, "+z.3f"))
            numbers[4] = Entry(str(len(values)))
            if has_spread(values):
                numbers[2:4] = Entry(_p(comparison.p)), Entry(_p(comparison.adjusted), bool(comparison.sign))
        rows.append([Entry(heading), Entry(f"{titles[first]} − {titles[second]}"), *numbers])
    header = ["Complication", "Models", "Difference", "95% over seeds", "p", "p after Holm", "n"]
    return Table("", "", header, rows, labels=2, grouped=True)


def _over_seeds(values: np.ndarray, form: str) -> str:
    if interval := t_interval(values):
        return f"{interval.low:{form}} to {interval.high:{form}}".replace("-", "−")
    return "too few seeds" if len(values) < FEWEST_SEEDS else "no spread"


def _signed(value: float) -> str:
    return f"{value:+z.3f}".replace("-", "−")


def _p(value: float) -> str:
    return "< 0.0001" if value < 1e-4 else f"{value:.4f}"
