"""The rules that a study's trials learned: beside the true ones, and how often seeds agree."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from sassy_ray.analysis.captions import in_words
from sassy_ray.analysis.formats import Entry, Table
from sassy_ray.analysis.study import Study
from sassy_ray.clevr.logic import rule_text as telling
from sassy_ray.clevr.scenes.rules import ClassRule
from sassy_ray.runs.diagnoses import RULES, usual_complication


class Usual(NamedTuple):
    """What most seeds learned for one class under one complication."""

    found: dict[str, Any]  # by the first of them
    seed: int
    agreeing: int
    right: int | None  # seeds that found the true rule; None if that is unknown
    seeds: int

    @property
    def text(self) -> str:
        return " and ".join(self.found["objects"]) if telling.fits(self.found) else telling.NO_FIT


def usual_rules(study: Study) -> dict[str, list[Usual]]:
    """By complication, the data as it is first. Rules agree if they do outside their brackets."""
    learned, known = defaultdict[str, dict](dict), study.manifest.known_rules
    trials = sorted((each for each in study.insights if each.kind == RULES), key=lambda each: each.trial.seed)
    for trial, _, classes, _ in trials:
        learned[trial.complication][trial.seed] = classes
    first, usual = usual_complication(study.manifest, (each.trial for each in trials)), defaultdict(list)
    for name in sorted(filter(learned.__contains__, study.complications), key=lambda name: name != first):
        for label in range(study.manifest.data.classes):
            found = {seed: classes[label] for seed, classes in learned[name].items()}
            essences = {
                seed: tuple(ClassRule.parse(*each["objects"]).essence) * telling.fits(each)
                for seed, each in found.items()
            }
            times = Counter(essences.values())
            seed = max(essences, key=lambda seed: times[essences[seed]])
            right = times[tuple(known.classes[label].essence)] if known else None
            usual[name].append(Usual(found[seed], seed, times[essences[seed]], right, len(found)))
    return dict(usual)


def table(study: Study, usual: dict[str, list[Usual]]) -> Table:
    known, rows = study.manifest.known_rules, []
    for name, classes in usual.items():
        for label, each in enumerate(classes):
            words = [study.complications[name], study.manifest.data.class_title(label), each.text]
            words += [str(known.classes[label])] if known else []
            counts = (f"{n} of {each.seeds}" for n in (each.agreeing, each.right) if n is not None)
            rows.append([Entry(text) for text in (*words, *counts)])
    header = ["Complication", "Class", "Learned", *["True"] * bool(known)]
    return Table(
        "",
        "",
        [*header, "Seeds agree", *["Seeds right"] * bool(known)],
        rows,
        labels=len(header),
        grouped=True,
    )


def summary(study: Study) -> tuple[str, str] | None:
    """A finding's point and detail."""
    if not (usual := usual_rules(study)):
        return None
    (name, classes), title = next(iter(usual.items())), study.manifest.data.class_title
    if (unfit := sum(not telling.fits(each.found) for each in classes)) == len(classes):
        return "The Rule Learner finds no short rule", f"for any class under {study.complications[name]}."
    words = [
        f"“{entry['word']}” for {title(label)}"
        for label, each in enumerate(classes)
        for entry in each.found["dropped"]
        if entry["word"] and telling.fits(each.found)
    ]
    detail = f" It sets aside {in_words(words, 4)} as suspected confounders." * bool(words)
    detail += f" No short rule fits {unfit} of the {len(classes)} classes." * bool(unfit)
    if unsure := sum(len(each.found["undecided"]) for each in classes if telling.fits(each.found)):
        detail += f" On {unsure} of the words that it kept, the data cannot decide."
    every = [each for classes in usual.values() for each in classes]
    total, over = sum(each.seeds for each in every), "cases, over classes, complications and seeds."
    if study.manifest.known_rules:
        return (
            "The Rule Learner finds the true rule",
            f"in {sum(each.right or 0 for each in every)} of {total} {over}{detail}",
        )
    return (
        "The Rule Learner's seeds agree",
        f"in {sum(each.agreeing for each in every)} of {total} {over}{detail}",
    )
