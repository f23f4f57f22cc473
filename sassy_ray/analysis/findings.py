"""What a study found, in a few sentences. They open the report and end a sweep's output.

A sentence that calls a model best, or ahead, rests on a test. The others only state what was measured.
"""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from sassy_ray.analysis import caveats, shortcut
from sassy_ray.analysis.advice import Advice, more_seeds
from sassy_ray.analysis.comparisons import Ranking, rank
from sassy_ray.analysis.formats import TERMINAL_WIDTH
from sassy_ray.analysis.groups import confusion, usual_worst
from sassy_ray.analysis.judging_notes import small_classes_note, small_groups_note
from sassy_ray.analysis.remedies import Effect, effects
from sassy_ray.analysis.sections import Finding, ordered_sections
from sassy_ray.analysis.statistics import ALPHA, FEWEST_SEEDS, has_spread, t_interval
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.trial_results import MOST_CONFUSED, TEST_ACCURACY, TEST_WORST_GROUP
from sassy_ray.analysis.wording import in_words, interval_text, lead_text, listed, number_text, spaced
from sassy_ray.common.terminal import count
from sassy_ray.metrics import ACCURACY, SMALLEST_GROUP, WORST_GROUP

FEWEST_FINDINGS = 3  # with fewer, the change from validation to test is added
VISIBLE = 0.005  # a smaller change in accuracy prints as 0.00
STRONG = 0.95  # a class with this accuracy is no weak spot
AVOID_LEAKS = "A new run's splits do not, unless it has --keep-leaks or one of the paper's presets."
INTERVAL = "95% interval "  # opens the brackets after a lead in the ranking


def findings(study: Study) -> list[Finding]:
    """Return a study's findings, the most important first."""
    if not study.results:
        return [Finding("No trial has finished yet.")]
    complication = _closely_examined(study)
    headlines = [_leaks(study), _best_methods(study)]
    details = [_weakness(study, complication), _costliest_complication(study)]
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

    found = [finding for finding in (_standing(study), *headlines, *details) if finding]
    if len(found) < FEWEST_FINDINGS:
        found.append(_validation_gap(study, complication))
    return found


def findings_text(found: Sequence[Finding]) -> str:
    """Write findings for a terminal."""
    lines = ["Findings"]
    for finding in found:
        text = f"- {finding.point} {finding.detail}"
        lines += textwrap.wrap(text, TERMINAL_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        if finding.command:
            lines.append(f"    {finding.command}")  # on one line, to be copied
    return "\n".join(lines)


def _closely_examined(study: Study) -> str:
    """Choose the one complication to look at closely: the base condition, unless another has more models."""
    return max(study.complications, key=lambda name: (len(study.finished_models(name)), name == study.base))


def _standing(study: Study) -> Finding:
    """Say which model is best, or why none can be called so."""
    ranking = rank(study, list(study.complications))
    if ranking is None:
        return Finding(
            "The models cannot be ranked:", "they have finished no complication and seed in common."
        )
    leader = study.models[ranking.leader]
    score = _leaders_score(study, ranking)
    unranked = _unranked_note(study, ranking)
    if ranking.leader_failures:
        reason = f"{leader} scores highest, at {score}, but is no better than chance"
        if ranking.leader_failures != ranking.complications:
            titles = [study.complications[name] for name in ranking.leader_failures]
            reason += f" under {in_words(titles, 3)}"
        return Finding("These trials recommend no model.", spaced(f"{reason}.", unranked))
    if not ranking.rivals:
        detail = spaced("There is no other model to compare it with.", unranked)
        return Finding(f"{leader} scores {score}.", detail)
    if ranking.other_leader:
        detail = (
            f"Classes of under {SMALLEST_GROUP} test images decide the order: with them {leader} comes "
            f"first, at {score}. Without them {study.models[ranking.other_leader]} does."
        )
        return Finding("No model is shown to be best.", spaced(detail, unranked))
    if ranking.p < ALPHA:
        runner_up, lead = next(iter(ranking.rivals.items()))
        margin = (
            f"It is {lead_text(lead.differences, INTERVAL)} ahead of the next, {study.models[runner_up]}."
        )
        verdict = "holds up best" if len(ranking.complications) > 1 else "is best"
        return Finding(f"{leader} {verdict},", spaced(f"at {score}.", margin, unranked))
    return _undecided_standing(study, ranking)


def _undecided_standing(study: Study, ranking: Ranking) -> Finding:
    """Say which of the leader's leads fails its test, and what would decide it."""
    leader = study.models[ranking.leader]
    rival = next(model for model, lead in ranking.rivals.items() if not lead.holds)
    differences = ranking.rivals[rival].differences
    its_lead = f"Its lead over {study.models[rival]}, {lead_text(differences, INTERVAL)},"
    advice = more_seeds(study, ranking.seeds_for_leader(), ranking.seeds)
    is_tied = np.isclose(differences.mean(), 0)
    if is_tied:
        doubt = f"{study.models[rival]} scores the same."
    elif len(ranking.seeds) >= FEWEST_SEEDS and not has_spread(differences):
        doubt = f"{its_lead} is the same for every seed, which a t-test cannot judge."
        advice = Advice()
    else:
        doubt = f"{its_lead} may be luck."

    sentences = [f"at {_leaders_score(study, ranking)}.", doubt]
    beaten = [
        study.models[model] for model in ranking.rivals if ranking.is_established(ranking.leader, model)
    ]
    if beaten:
        subject = leader if is_tied else "It"
        sentences.append(f"{subject} is ahead of {in_words(beaten)}.")
    sentences += [_unranked_note(study, ranking), advice.text]
    return Finding(
        f"No model is shown to be best. {leader} scores highest,", spaced(*sentences), advice.command
    )


def _leaders_score(study: Study, ranking: Ranking) -> str:
    """Write the leader's score with its interval, what it covers, and what guessing would score."""
    used = len(ranking.complications)
    planned = len(study.complications)
    if used == 1:
        scope = _where(study, ranking.complications[0])
    elif used < planned:
        scope = f"over {used} of the {planned} complications"
    elif used == 2:
        scope = "over both complications"
    else:
        scope = f"over all {used} complications"

    scores = ranking.scores[ranking.leader]
    interval = f"({interval_text(scores, '.2f')})" if t_interval(scores) else ""
    text = spaced(f"{scores.mean():.2f} {study.score_title}", interval, scope)
    if study.guessing is not None:
        text += f", where guessing gives {study.guessing:.2f}"
    return text


def _why_this_metric(study: Study) -> Finding | None:
    """Say why the models are not ranked by accuracy, and what is too small to measure."""
    if study.metric == ACCURACY or not study.metric_reason:
        return None
    small = small_groups_note(study) if study.metric == WORST_GROUP else small_classes_note(study)
    point = f"The ranking is by {study.metric.title},"
    return Finding(point, spaced(f"because {study.metric_reason}.", small))


def _leaks(study: Study) -> Finding | None:
    """Warn of splits that are known to leak."""
    leaks = study.manifest.data.leaks
    if not leaks:
        return None
    return Finding("These scores may be too high.", spaced(leaks, AVOID_LEAKS if study.is_users_data else ""))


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


def _unranked_note(study: Study, ranking: Ranking) -> str:
    unranked = [title for model, title in study.models.items() if model not in ranking.scores]
    if not unranked:
        return ""
    return f"Not ranked, with trials missing or at chance: {listed(unranked, 4)}."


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
    point = f"{failed:,} of {count(len(study.results), study.trial_noun)} did no better than chance on test."
    return Finding(point, detail)


def _worst_group_gap(study: Study, complication: str) -> Finding:
    """Say how far the worst group falls below the mean.

    Models at chance count too, since a shortcut alone can bring one down to that.
    """
    models = study.finished_models(complication)
    worst = _mean_scores(study, models, complication, TEST_WORST_GROUP)
    overall = _mean_scores(study, models, complication, TEST_ACCURACY)
    gaps = {model: overall[model] - worst[model] for model in models}

    lowest = min(models, key=lambda model: worst[model])
    group = usual_worst(study, (lowest, complication))
    if group.seeds == len(study.finished((lowest, complication))):
        in_group = f"on {group.name}"
    else:
        in_group = f"in its worst group, usually {group.name}"
    extent = spaced(f"by {_span(study, gaps)}", _where(study, complication))
    images = count(group.images, "test image")
    example = (
        f"{study.models[lowest]} scores {worst[lowest]:.2f} {in_group} ({images}), "
        f"and {overall[lowest]:.2f} overall."
    )
    return Finding("The worst group falls below the mean", f"{extent}. {example}")


def _weakness(study: Study, complication: str) -> Finding | None:
    """Say where the models fail: in their worst group, where a confounder is broken, or else in a class."""
    goes_by_groups = study.has_groups or (study.metric == WORST_GROUP and study.knows_confounders)
    if goes_by_groups and study.is_defined(WORST_GROUP):
        return _worst_group_gap(study, complication)
    finished = study.finished_models(complication)
    learned = [model for model in finished if not study.has_failed((model, complication))]
    models = learned or finished
    if not shortcut.can_compare(study):
        return _weakest_class(study, models, complication)
    where = _where(study, complication)
    changes = {model: shortcut.change_when_broken(study, (model, complication)).mean() for model in models}
    detail = spaced("accuracy", _change(study, changes), where) + "."
    covers_several_and_all = len(models) > 1 and len(models) == len(study.models)
    if covers_several_and_all and max(changes.values()) < -VISIBLE:
        return Finding("Every model does worse where the shortcut is broken:", detail)
    return Finding("Where the shortcut is broken,", detail)


def _weakest_class(study: Study, models: list[str], complication: str) -> Finding | None:
    """Name the class that the leading model gets wrong most. None if fewer than two can be measured."""
    sizes = study.test_class_sizes
    measured = np.flatnonzero(sizes >= SMALLEST_GROUP)
    if len(measured) < 2:
        return None
    ranking = rank(study, list(study.complications))
    if ranking and ranking.leader in models:
        model = ranking.leader
    else:
        model = max(models, key=lambda model: study.scores((model, complication)).mean())
    cell = (model, complication)
    right = np.mean([result.classes.right[measured] for result in study.finished(cell).values()], axis=0)
    accuracies = right / sizes[measured]
    where = _where(study, complication)
    is_every_class = len(measured) == np.count_nonzero(sizes)
    if accuracies.min() >= STRONG:
        which = "class" if is_every_class else "class that is large enough to measure"
        detail = spaced(f"it scores {accuracies.min():.2f} or more on each {which}", where)
        return Finding(f"{study.models[model]} has no weak spot:", f"{detail}.")

    label = int(measured[accuracies.argmin()])
    data = study.manifest.data
    detail = spaced(f"it gets {_share_text(accuracies.min())} right", where)
    if 2 < data.classes <= MOST_CONFUSED:
        mistakes = confusion(study, cell)[label]
        mistakes[label] = 0
        detail += f", and takes {_share_text(mistakes.max())} for {data.class_title(int(mistakes.argmax()))}"
    point = f"The weak spot of {study.models[model]} is {data.class_title(label)}:"
    images = count(int(sizes[label]), "test image")
    if not is_every_class:
        images += f"; classes with under {SMALLEST_GROUP} are left out"
    return Finding(point, f"{detail} ({images}).")


def _share_text(share: float) -> str:
    """Write a share as one would say it: `4 in 10`, or `3 in 100` near either end."""
    if share == 0:
        return "none"
    if 0.15 <= share <= 0.85:
        return f"{share * 10:.0f} in 10"
    return f"{max(1, round(share * 100))} in 100"


def _costliest_complication(study: Study) -> Finding | None:
    """Say which complication lowered the score most, if any can be compared with the base condition."""
    changes = _changes_from_base(study)
    if not changes:
        return None
    # On the same models, or a complication that only a fragile one has finished would seem the worst.
    common = [model for model in study.models if all(model in by_model for by_model in changes.values())]
    mean_changes = {}
    for name, by_model in changes.items():
        mean_changes[name] = np.mean([by_model[model] for model in common or by_model])
    costliest = min(sorted(changes), key=lambda name: mean_changes[name])
    title = study.complications[costliest]
    detail = f"{study.score_title} {_change(study, changes[costliest])}."
    if len(changes) > 1 and common and mean_changes[costliest] < -VISIBLE:
        return Finding(f"{title} cost the most in these trials:", detail)
    return Finding(f"Under {title},", detail)


def _changes_from_base(study: Study) -> dict[str, dict[str, float]]:
    """Return the mean change from the base condition, by complication and by model that learned there."""
    learned = [model for model in study.models if not study.has_failed((model, study.base))]
    changes: dict[str, dict[str, float]] = defaultdict(dict)
    for name in study.complications:
        if name == study.base:
            continue
        for model in learned:
            differences = study.differences((model, name), (model, study.base))
            if len(differences):
                changes[name][model] = differences.mean()
    return changes


def _best_methods(study: Study) -> Finding | None:
    """For each complication, name the method that gained most among those that are shown to help."""
    found = effects(study)
    if not found:
        return None
    largest_first = sorted(found.items(), key=lambda item: -item[1].gain.differences.mean())
    helped: dict[str, str] = {}
    for cell, effect in largest_first:
        complication = cell[1]
        if effect.gain.sign > 0 and complication not in helped:
            helped[complication] = _effect_text(study, cell, effect)
    if not helped:
        cell, effect = largest_first[0]
        return Finding("No method is shown to help.", f"At best, {_effect_text(study, cell, effect)}.")

    texts = [helped[name] for name in study.complications if name in helped]
    detail = f"{listed(texts, 4, '; ')}."
    tested = dict.fromkeys(complication for _, complication in found)
    if unhelped := [study.complications[name] for name in tested if name not in helped]:
        detail += f" None is shown to help under {in_words(unhelped)}."
    return Finding("What helped:", detail)


def _effect_text(study: Study, cell: Cell, effect: Effect) -> str:
    """Say what a method was given and what it changed, as a clause."""
    row, complication = cell
    subject = study.models[row]
    if told := study.manifest.models[row].told.partition(":")[0]:
        subject += f", given {told},"
    gain = effect.gain.differences
    verb = "raised" if gain.mean() > 0 else "changed"
    text = f"{subject} {verb} {study.score_title} by {lead_text(gain)}"
    if study.metric != ACCURACY:
        change = effect.accuracy_change.mean()
        direction = "rose" if change >= 0 else "fell"
        text += f", and accuracy {direction} by {abs(change):.2f}"
    if where := _where(study, complication):
        text = f"{where}, {text}"
    return text


def _validation_gap(study: Study, complication: str) -> Finding:
    """Say how accuracy changes from the validation set to the test set."""
    gaps = {}
    for model in study.finished_models(complication):
        cell = (model, complication)
        gaps[model] = (study.scores(cell, TEST_ACCURACY) - study.scores(cell, ACCURACY.column("val"))).mean()
    detail = spaced("accuracy", _change(study, gaps), _where(study, complication))
    return Finding("From validation to test,", f"{detail}.")


def _mean_scores(study: Study, models: list[str], complication: str, column: str) -> dict[str, float]:
    return {model: study.scores((model, complication), column).mean() for model in models}


def _where(study: Study, complication: str) -> str:
    """Name the condition that a sentence is about. Empty for a base condition that is the only one."""
    if complication != study.base:
        return f"under {study.complications[complication]}"
    if len(study.complications) == 1:
        return ""
    return "on the data as it is" if study.manifest.data.class_names else "in the base condition"


def _change(study: Study, changes: Mapping[str, float]) -> str:
    """Say how far a score falls, if it does for every model, and otherwise how it changes."""
    if max(changes.values()) < -VISIBLE:
        falls = {model: -change for model, change in changes.items()}
        return f"falls by {_span(study, falls)}"
    return f"changes by {_span(study, changes, '+z.2f')}"


def _span(study: Study, values: Mapping[str, float], spec: str = ".2f") -> str:
    """Write the lowest and highest of the models' values, each with its model."""
    lowest = min(values, key=lambda model: values[model])
    highest = max(values, key=lambda model: values[model])
    low = number_text(values[lowest], spec)
    high = number_text(values[highest], spec)
    if low != high:
        return f"between {low} ({study.models[lowest]}) and {high} ({study.models[highest]})"
    if len(study.models) == 1:
        return low
    if len(values) == len(study.models):
        return f"{low} for each model"
    return f"{low} for {in_words([study.models[model] for model in values], 3)}"
