"""Says which model is best among those that were given the same, or why none can be called so."""

import numpy as np

from sassy_ray.analysis.advice import advice_on
from sassy_ray.analysis.comparisons import Ranking, rankings
from sassy_ray.analysis.coverage import covered
from sassy_ray.analysis.sections import Finding
from sassy_ray.analysis.statistics import ALPHA
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.verdicts import may_be_luck
from sassy_ray.analysis.wording import (
    estimate_text,
    in_words,
    interval_text,
    listed,
    mean_text,
    score_text,
    sentence_case,
    spaced,
)


def findings(study: Study) -> list[Finding]:
    """Return a finding for each set of rows that were given the same, with those given nothing first."""
    ranked = rankings(study)
    if not ranked:
        reason = "they have finished no complication and seed in common."
        return [Finding("The models cannot be ranked:", reason)]
    contests = sum(bool(ranking.rivals) for ranking in ranked.values())
    return [_standing(study, given, ranking, contests) for given, ranking in ranked.items()]


def _standing(study: Study, given: str, ranking: Ranking, contests: int) -> Finding:
    """Say how one ranking ends. `contests` counts the study's rankings that have several rows."""
    leader = study.models[ranking.leader]
    score = _leaders_score(study, ranking)
    unranked = _unranked_note(study, given, ranking)
    among = _among(study, given)

    highest = "highest of the models that have enough trials" if ranking.untested else "highest"
    if ranking.leader_failures:
        reason = f"{leader} scores {highest}, at {score}, but chance could do as well"
        if ranking.leader_failures != ranking.complications:
            titles = [study.complications[name] for name in ranking.leader_failures]
            reason += f" under {in_words(titles, 3)}"
        point = sentence_case(spaced(among, "these trials recommend no model."))
        return Finding(point, spaced(f"{reason}.", unranked))

    if not ranking.rivals:
        opening = f"Given {given}," if given else ""
        return Finding(spaced(opening, f"{leader} scores {score}."), unranked or _alone_note(study, given))

    if ranking.beats_all_ranked:
        runner_up, lead = next(iter(ranking.rivals.items()))
        margin = f"It is {estimate_text(lead.difference)} ahead of the next, {study.models[runner_up]}."
        if ranking.untested:
            verdict = "leads the models that have enough trials,"
        elif len(ranking.complications) > 1:
            verdict = "holds up best,"
        else:
            verdict = "is best,"
        return Finding(spaced(among, leader, verdict), spaced(f"at {score}.", margin, unranked))

    leads = [lead.difference for lead in ranking.rivals.values()]
    advice = advice_on(study, leads, ALPHA / contests, ranking.seeds)
    point = sentence_case(spaced(among, f"no model is shown to be best. {leader} scores {highest},"))
    detail = spaced(f"at {score}.", _doubt(study, ranking), unranked, advice.text)
    return Finding(point, detail, advice.command)


def _among(study: Study, given: str) -> str:
    """Name the rows that a sentence is about. Empty if no row was given anything."""
    if list(study.tiers) == [""]:
        return ""
    return f"Among the models given {given or 'nothing extra'},"


def _alone_note(study: Study, given: str) -> str:
    """Say why a model has no rival."""
    if len(study.tiers) == 1:
        return "There is no other model to compare it with."
    if given:
        return "No other model was given that, so it stands apart."
    return "Every other model was given more, so it is ranked against none."


def _doubt(study: Study, ranking: Ranking) -> str:
    """Say which of the leader's leads is not shown, and which are."""
    beaten = [model for model in ranking.rivals if ranking.is_established(ranking.leader, model)]
    open_leads = [model for model in ranking.rivals if model not in beaten] or list(ranking.rivals)
    rival = next((model for model in open_leads if not ranking.rivals[model].holds), open_leads[0])
    lead = ranking.rivals[rival]
    if np.isclose(lead.difference.mean, 0):
        doubt = f"{study.models[rival]} scores the same."
        subject = study.models[ranking.leader]
    else:
        doubt = f"Its lead over {study.models[rival]}, {estimate_text(lead.difference)}, {may_be_luck(lead)}."
        subject = "It"
    ahead_of = [study.models[model] for model in beaten if model != rival]
    if ahead_of:
        doubt += f" {subject} is ahead of {in_words(ahead_of)}."
    return doubt


def _leaders_score(study: Study, ranking: Ranking) -> str:
    """Write the leader's score with what it covers, its interval, and what guessing would score."""
    used = len(ranking.complications)
    planned = len(study.complications)
    if used == 1:
        scope = study.where(ranking.complications[0])
    elif used < planned:
        scope = f"across {used} of the {planned} complications"
    elif used == 2:
        scope = "across both complications"
    else:
        scope = f"across all {used} complications"

    score = ranking.scores[ranking.leader]
    text = spaced(f"{mean_text(score)} {study.score_title}", scope)
    if score.interval:
        text += f" (95% interval {interval_text(score)}, {covered(study, score)})"
    if study.guessing is not None:
        text += f", where guessing gives {score_text(study.guessing)}"
    return text


def _unranked_note(study: Study, given: str, ranking: Ranking) -> str:
    unranked = [study.models[model] for model in study.tiers[given] if model not in ranking.scores]
    if not unranked:
        return ""
    return f"Not ranked, with trials missing or at chance: {listed(unranked, 4)}."
