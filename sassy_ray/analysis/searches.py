"""What a study's searches chose, and which findings of an untuned study survive them."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product

import numpy as np

from sassy_ray.analysis import captions
from sassy_ray.analysis.comparisons import rank
from sassy_ray.analysis.formats import Entry, Table
from sassy_ray.analysis.remedies import effects
from sassy_ray.analysis.statistics import ALPHA
from sassy_ray.analysis.study import Study
from sassy_ray.clevr.claims import claims
from sassy_ray.common.terminal import count
from sassy_ray.runs.searches import Tuning, settings_text
from sassy_ray.study.trial import Trial

METRICS = {"val_loss": "Val loss", "val_acc": "Val accuracy", "val_worst_group_acc": "Val worst group"}


def title(study: Study, tuning: Tuning) -> str:
    under = study.complications.get(tuning.complication, tuning.complication)
    return study.models[tuning.model] + f", {under}" * study.manifest.search_each


def chosen(study: Study) -> Table:
    run, rows, records = study.manifest, [], []
    for tuning in run.tunings:
        score, edges = tuning.draws[tuning.chosen].scores[-1], ", ".join(tuning.edges)
        texts = settings_text(tuning.settings) + " (as untuned)" * (not tuning.chosen), edges
        lost = sum(None in draw.scores for draw in tuning.draws)
        rows.append([Entry(text) for text in (title(study, tuning), *texts, f"{score:.3f}", str(lost))])
        names = {"model": tuning.model, "complication": tuning.complication, "settings": texts[0]}
        records.append(
            names | {"at_edge": edges, "metric": tuning.metric, "val_score": score, "diverged": lost}
        )
    metric = METRICS[run.tunings[0].metric] if run.tunings else ""
    return Table(
        "Chosen settings",
        f"The best of {run.search} draws for each {'cell' if run.search_each else 'row'}, "
        "judged on validation alone, with a seed that the grid does not use. "
        "As the best of several, its score is flattered.",
        ["Model", "Settings", "At the edge of its range", metric, "Diverged"],
        rows,
        labels=3,
        records=records,
        protocol=captions.provenance(study),
    )


def edge_note(study: Study) -> str:
    cases = [
        f"{title(study, each)} ({', '.join(each.edges)})" for each in study.manifest.tunings if each.edges
    ]
    where = captions.listed(cases, 6, "; ")
    return (
        where and f"A chosen setting lies at the edge of its range, so a better one may lie beyond: {where}."
    )


def survival(studies: Mapping[str, Study]) -> Table | None:
    """For each untuned study and each tuned one that differs in nothing else."""
    rows, records = [], []
    for (first, before), (second, after) in product(studies.items(), repeat=2):
        if before.manifest.search or not after.manifest.search:
            continue
        if any(not each.startswith("--search") for each in before.manifest.differences(after.manifest)):
            continue
        shared = [trial for trial in before.outcomes if trial in after.outcomes]
        then, now = (_statements(_only(each, shared)) for each in (before, after))
        verdicts = {text: "survives" if text in now else "does not survive" for text in then}
        verdicts |= {text: "appears only when tuned" for text in now if text not in then}
        for text, verdict in (verdicts or {"Neither establishes any": ""}).items():
            rows.append(
                [
                    Entry(f"From {first} to {second}, on {count(len(shared), 'shared trial')}"),
                    Entry(text),
                    Entry(verdict),
                ]
            )
            records.append({"untuned": first, "tuned": second, "finding": text, "verdict": verdict})
    caption = (
        "Findings that pass their test, before and after tuning. "
        "One that does not survive is no longer shown, which is not to say that it is false."
    )
    return (
        Table(
            "Tuning",
            caption,
            ["Studies", "Finding", "Under tuning"],
            rows,
            labels=3,
            grouped=True,
            records=records,
        )
        if rows
        else None
    )


def _only(study: Study, trials: list[Trial]) -> Study:
    outcomes = {trial: study.outcomes[trial] for trial in trials}
    return replace(study, manifest=replace(study.manifest, trials=trials), outcomes=outcomes)


def _statements(study: Study) -> list[str]:
    found, names = [], study.models
    if ranking := rank(study, list(study.complications)):
        is_best = np.less(ranking.p, ALPHA)
        found += [f"{names[ranking.leader]} is best"] * bool(is_best)
        found += [
            f"{names[a]} is ahead of {names[b]}" for a, b in ranking.leads if ranking.is_established(a, b)
        ]
    for (row, complication), effect in effects(study).items():
        verb = {1: "helps", -1: "hurts"}.get(effect.gain.sign)
        found += [f"{names[row]} {verb} under {study.complications[complication]}"] * bool(verb)
    return found + [f"“{c.text}” is {c.verdict}" for c in claims(study) if c.verdict != "undecided"]
