"""What a study found, in a few sentences. They open the report and end a sweep's output.

A sentence that calls a model best, or ahead, rests on a test. The others only state what was measured.
"""

import shlex
import textwrap
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, count, islice, product
from typing import NamedTuple

import numpy as np

from sassy_ray.analysis import shortcut
from sassy_ray.analysis.captions import departures, in_words, listed
from sassy_ray.analysis.comparisons import Ranking, rank
from sassy_ray.analysis.formats import TERMINAL_WIDTH
from sassy_ray.analysis.groups import usual_worst
from sassy_ray.analysis.outcomes import WORST
from sassy_ray.analysis.remedies import effects
from sassy_ray.analysis.statistics import ALPHA, FEWEST_SEEDS, MOST_SEEDS, has_spread, t_interval
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.clevr import paper
from sassy_ray.clevr.claims import claims
from sassy_ray.clevr.diagnoses import learned_rules as learned
from sassy_ray.common import terminal
from sassy_ray.runs.diagnoses import RELIANCE
from sassy_ray.study.methods import PLAIN
from sassy_ray.study.settings import PRESETS

FEWEST_FINDINGS = 3
VISIBLE = 0.005  # a smaller change prints as 0.00
INTERVAL = "95% interval "


class Finding(NamedTuple):
    point: str
    detail: str = ""
    command: str = ""  # that would settle it

    def __str__(self) -> str:
        return " ".join(filter(None, self))


def findings(study: Study) -> list[Finding]:
    if not study.outcomes:
        return [Finding("No trial has finished yet.")]
    # A closer look takes one complication: the base condition, unless others have more models.
    done = {c: [m for m in study.models if study.finished((m, c))] for c in study.complications}
    shown = max(done, key=lambda name: (len(done[name]), name == study.base))
    found = [_standing(study), _weakness(study, shown), _cost(study), _verdicts(study)]
    if study.metric == WORST:  # how far the worst group falls is the news
        found[:2] = found[1::-1]
    found[1:1] = _remedies(study) + [Finding(*rules) for rules in [learned.summary(study)] if rules]
    found.append(_unasked(study))
    found.insert(1 if any(map(study.has_failed, study.planned)) else len(found), _failures(study))
    kept = [finding for finding in found if finding]
    return kept + [_gap(study, shown)] * (len(kept) < FEWEST_FINDINGS)


def as_text(found: Sequence[Finding]) -> str:
    lines = ["Findings"]
    for point, detail, command in found:
        lines += textwrap.wrap(
            f"- {point} {detail}", TERMINAL_WIDTH, subsequent_indent="  ", break_on_hyphens=False
        )
        lines += [f"    {command}"] * bool(command)  # on one line, to be copied
    return "\n".join(lines)


def lead_text(differences: np.ndarray, label: str = "") -> str:
    """`0.11 (0.08 to 0.14)`, with as many digits as it takes to show each sign."""
    values = [differences.mean(), *(t_interval(differences) or ())]
    digits = next((n for n in (2, 3) if all(round(value, n) or not value for value in values)), 4)
    mean, *ends = (f"{value:z.{digits}f}".replace("-", "−") for value in values)
    return f"{mean} ({label}{' to '.join(ends)})" if ends else mean


def more_seeds(study: Study, needed: int | None, have: Sequence[int]) -> tuple[str, str]:
    """What would decide an open question: a sentence, and the command that it leads up to."""
    if study.missing:
        return "Finish the run first.", ""
    if needed is None:
        return f"If the gap is as small as measured, even {MOST_SEEDS} seeds would not decide it.", ""
    if len(have) < FEWEST_SEEDS:
        needed, advice = FEWEST_SEEDS, f"A test needs {FEWEST_SEEDS} seeds"
    else:
        advice = f"About {needed} seeds would decide it"
    usual = chain(have, study.seeds, PRESETS["paper"].seeds)
    spare = (seed for seed in count() if seed not in {*study.seeds, *PRESETS["paper"].seeds})
    chosen = list(islice(chain(dict.fromkeys(usual), spare), needed))
    added = sum(trial not in study.outcomes for trial in product(study.models, study.complications, chosen))
    advice, seeds = f"{advice} ({terminal.count(added, 'more trial')})", ["--seeds", *map(str, chosen)]
    if study.has_own_code or not study.can_continue:
        return f"{advice}. Run the study's own command again with these seeds.", shlex.join(seeds)
    words = ["sassy", "sweep", *_option("--out", study.runs[:1])]
    preset = PRESETS.get(study.manifest.preset, PRESETS["paper"])
    rows = [(info.architecture or name, info.method or PLAIN) for name, info in study.manifest.models.items()]
    models, methods = (list(dict.fromkeys(axis)) for axis in zip(*rows, strict=True))
    if len(rows) < len(models) * len(methods):
        models, methods = list(study.models), [PLAIN]
    if set(models) != set(preset.models or paper.MODELS) and set(models) != set(
        paper.MODELS * (preset.preset == "demo")
    ):
        words += _option("--models", models)
    words += _option("--methods", methods) * (methods != [PLAIN])
    if set(study.complications) != set(preset.complications or paper.COMPLICATIONS):
        words += _option("--complications", list(study.complications))
    return f"{advice}.", shlex.join(words + seeds)


def _option(name: str, values: list[str]) -> list[str]:
    """Only a folder of the user's can start with a dash, which would be read as another option."""
    return [name, *("./" * value.startswith("-") + value for value in values)]


def _standing(study: Study) -> Finding:
    if not (ranking := rank(study, list(study.complications))):
        return Finding(
            "The models cannot be ranked:", "they have finished no complication and seed in common."
        )
    leader, best = study.models[ranking.leader], ranking.scores[ranking.leader].mean()
    score = " ".join(filter(None, [f"{best:.2f} {study.measure}", _scope(study, ranking)]))
    absent = [title for model, title in study.models.items() if model not in ranking.scores]
    unranked = f" Not ranked, with trials missing or at chance: {listed(absent, 4)}." * bool(absent)
    if ranking.lapses:
        lapses = in_words([study.complications[name] for name in ranking.lapses], 3)
        where = f" under {lapses}" * (ranking.lapses != ranking.complications)
        why = f"{leader} scores highest, {score}, but is no better than chance{where}."
        return Finding("These trials recommend no model.", why + unranked)
    if not ranking.rivals:
        return Finding(f"{leader} scores {score}.", "There is no other model to compare it with." + unranked)
    if ranking.p < ALPHA:
        model, lead = next(iter(ranking.rivals.items()))
        margin = f"{lead_text(lead.differences, INTERVAL)} ahead of the next, {study.models[model]}"
        return Finding(f"{leader} holds up best:", f"{score}, {margin}.{unranked}")

    model, lead = next(item for item in ranking.rivals.items() if not item[1].holds)
    is_tied = np.isclose(lead.differences.mean(), 0)
    detail = f"Its lead over {study.models[model]}, {lead_text(lead.differences, INTERVAL)}, may be luck."
    advice, command = more_seeds(study, ranking.seeds_for_leader(), ranking.seeds)
    if is_tied:
        detail = f"{study.models[model]} scores the same."
    elif len(ranking.seeds) >= FEWEST_SEEDS and not has_spread(lead.differences):
        detail = detail.replace("may be luck", "is the same for every seed, which a t-test cannot judge")
        advice = command = ""
    if beaten := [study.models[m] for m in ranking.rivals if ranking.is_established(ranking.leader, m)]:
        detail += f" {leader if is_tied else 'It'} is ahead of {in_words(beaten)}."
    point = f"No model is shown to be best. {leader} scores highest:"
    return Finding(point, f"{score}. {detail}{unranked} {advice}".strip(), command)


def _scope(study: Study, ranking: Ranking) -> str:
    used, planned = len(ranking.complications), len(study.complications)
    if used == 1:
        return _under(study, ranking.complications[0])
    share = f"{used} of the {planned}" if used < planned else "both" if used == 2 else f"all {used}"
    return f"over {share} complications"


def _under(study: Study, complication: str) -> str:
    if complication == study.base:
        return ("on the data as it is" if study.manifest.data.class_names else "in the base condition") * (
            len(study.complications) > 1
        )
    return f"under {study.complications[complication]}"


def _failures(study: Study) -> Finding | None:
    cases = defaultdict(list)
    for model, complication in study.planned:
        if flag := study.flag((model, complication)):
            cases[model, flag].append(study.complications[complication])
    if not cases:
        return None
    texts = []
    for (model, flag), titles in cases.items():
        where = "" if len(titles) == len(study.complications) else f" under {in_words(titles, 3)}"
        texts.append(f"{study.models[model]}{where}: {flag}")
    failed = sum(outcome.is_at_chance for outcome in study.outcomes.values())
    point = f"{failed:,} of {terminal.count(len(study.outcomes), 'trial')} did no better than chance on test."
    meaning = " A collapsed model gives every image the same class." * any("collapsed" in f for _, f in cases)
    return Finding(point, f"{listed(texts, 3, '; ')}.{meaning}")


def _weakness(study: Study, complication: str) -> Finding:
    cells = {model: (model, complication) for model in study.models if study.finished((model, complication))}
    if study.metric != WORST:  # with groups, a shortcut alone can bring a model down to chance
        cells = {model: cell for model, cell in cells.items() if not study.has_failed(cell)} or cells
    where = f" {_under(study, complication)}".rstrip()
    worst = {model: study.scores(cell, WORST).mean() for model, cell in cells.items()}
    if study.metric == WORST:
        gaps = {model: study.scores(cells[model], "test_acc").mean() - worst[model] for model in cells}
        name, size, seeds = usual_worst(study, cells[low := min(worst, key=worst.__getitem__)])
        group = (
            f"on {name}"
            if seeds == len(study.finished(cells[low]))
            else f"in its worst group, usually {name}"
        )
        lowest = f"{study.models[low]} scores {worst[low]:.2f} {group} ({terminal.count(size, 'test image')})"
        detail = f"by {_span(study, gaps)}{where}. {lowest}, and {worst[low] + gaps[low]:.2f} overall."
        return Finding("The worst group falls below the mean", detail)
    if not shortcut.can_split(study):
        return Finding(f"The worst {study.group_word}", f"scores {_span(study, worst)}{where}.")
    changes = {model: shortcut.change_when_broken(study, cell).mean() for model, cell in cells.items()}
    detail = f"accuracy {_change(study, changes)}{where}."
    if len(changes) == len(study.models) > 1 and max(changes.values()) < -VISIBLE:
        return Finding("Every model does worse where the shortcut is broken:", detail)
    return Finding("Where the shortcut is broken,", detail)


def _cost(study: Study) -> Finding | None:
    changes, learned = {}, [model for model in study.models if not study.has_failed((model, study.base))]
    for name in study.complications.keys() - {study.base}:
        each = {model: study.differences((model, name), (model, study.base)) for model in learned}
        if means := {model: values.mean() for model, values in each.items() if len(values)}:
            changes[name] = means
    if not changes:
        return None
    # On the same models, or a complication that only a fragile one has finished would seem the worst.
    common = set.intersection(*map(set, changes.values()))
    worst = min(sorted(changes), key=lambda c: np.mean([changes[c][m] for m in common or changes[c]]))
    title = study.complications[worst]
    detail = f"{study.measure} {_change(study, changes[worst])}."
    if len(changes) > 1 and common and np.mean([changes[worst][model] for model in common]) < -VISIBLE:
        return Finding(f"{title} cost the most in these trials:", detail)
    return Finding(f"Under {title},", detail)


def _remedies(study: Study) -> list[Finding]:
    """For each complication, the method that gained most among those that are shown to help."""
    if not (found := effects(study)):
        return []

    def effect(cell: Cell) -> str:
        gain, change = found[cell].gain.differences, found[cell].mean_change.mean()
        verb, where = (
            "raised" if gain.mean() > 0 else "changed",
            f"{_under(study, cell[1])}, ".removeprefix(", "),
        )
        price = f", and mean accuracy {'rose' if change >= 0 else 'fell'} by {abs(change):.2f}" * (
            study.metric == WORST
        )
        told = study.manifest.models[cell[0]].told.partition(":")[0]
        row = study.models[cell[0]] + f", given {told}," * bool(told)
        return f"{where}{row} {verb} {study.measure} by {lead_text(gain)}{price}"

    best = sorted(found, key=lambda cell: -found[cell].gain.differences.mean())
    if not (helped := {cell[1]: cell for cell in reversed(best) if found[cell].gain.sign > 0}):
        return [Finding("No method is shown to help.", f"At best, {effect(best[0])}.")]
    texts = [effect(helped[name]) for name in study.complications if name in helped]
    others = [study.complications[name] for name in dict.fromkeys(c for _, c in found) if name not in helped]
    rest = f" None is shown to help under {in_words(others)}." * bool(others)
    return [Finding("What helped:", f"{listed(texts, 4, '; ')}.{rest}")]


def _unasked(study: Study) -> Finding | None:
    for trial, kind, classes, _ in study.insights:
        found = [each["not_in_rule"] for each in classes] if kind == RELIANCE else []
        if cases := [
            f"“{words[0]}” for {study.manifest.data.class_title(n)}" for n, words in enumerate(found) if words
        ]:
            return Finding(
                f"{study.models[trial.model]} relies on",
                f"{in_words(cases, 4)}, which the rules do not ask for.",
            )
    return None


def _verdicts(study: Study) -> Finding | None:
    if not (found := claims(study)):
        return None
    tally = Counter(claim.verdict for claim in found)
    tally["not in the grid"] = len(paper.CLAIMS) - len(found)
    kinds = [kind for kind in ("supported", "contradicted", "undecided", "not in the grid") if tally[kind]]
    verdicts = in_words([f"{tally[kind]} {'is' if tally[kind] == 1 else 'are'} {kind}" for kind in kinds])
    verdicts = f"all are {kinds[0]}" if len(kinds) == 1 else verdicts
    caveat = " The protocol here is not the paper's." * bool(departures(study))
    return Finding(f"Of the paper's {len(paper.CLAIMS)} claims,", f"{verdicts}.{caveat}")


def _gap(study: Study, complication: str) -> Finding:
    cells = {model: (model, complication) for model in study.models if study.finished((model, complication))}
    gaps = {
        m: (study.scores(cell, "test_acc") - study.scores(cell, "val_acc")).mean()
        for m, cell in cells.items()
    }
    where = f" {_under(study, complication)}".rstrip()
    return Finding("From validation to test,", f"accuracy {_change(study, gaps)}{where}.")


def _change(study: Study, changes: Mapping[str, float]) -> str:
    if max(changes.values()) < -VISIBLE:
        return f"falls by {_span(study, {model: -value for model, value in changes.items()})}"
    return f"changes by {_span(study, changes, '+z.2f')}"


def _span(study: Study, values: Mapping[str, float], form: str = ".2f") -> str:
    """The lowest and highest of the models' values, each with its model."""
    ends = min(values, key=values.__getitem__), max(values, key=values.__getitem__)
    low, high = (f"{values[model]:{form}}".replace("-", "−") for model in ends)
    if low != high:
        return f"between {low} ({study.models[ends[0]]}) and {high} ({study.models[ends[1]]})"
    names = (
        "each model" if len(values) == len(study.models) else in_words([study.models[m] for m in values], 3)
    )
    return low + f" for {names}" * (len(study.models) > 1)
