"""In words: what made a study's numbers, how that departs from the paper, and what is missing."""

import re
from collections import defaultdict
from collections.abc import Iterable

from sassy_ray.analysis import paper
from sassy_ray.analysis.study import Study
from sassy_ray.common.terminal import count
from sassy_ray.models.weights import Weights
from sassy_ray.study.settings import PRESETS, Training
from sassy_ray.study.trial import DEFAULT_SELECTION

RULES = {
    "best-val-loss": "the epoch of lowest validation loss",
    "best-val-acc": "the epoch of highest validation accuracy",
    "last": "the last epoch",
}


def listed(items: Iterable[object], most: int = 12, separator: str = ", ") -> str:
    words = [str(item) for item in items]
    return separator.join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def seeds_text(seeds: list[int]) -> str:
    return f"seed{'s' * (len(seeds) != 1)} {listed(seeds)}"


def planned_seeds(study: Study) -> str:
    fewer = sum(seeds != study.seeds for seeds in study.planned.values())
    return seeds_text(study.seeds) + (f" (fewer in {fewer} of {len(study.planned)} cells)" if fewer else "")


def data_text(study: Study) -> str:
    data = study.manifest.data
    kind = "rendered scenes, " * data.rendered
    return f"{data.name} ({kind}{data.classes} classes, {_sizes(data.counts)} train / val / test images)"


def _sizes(counts: dict[str, int]) -> str:
    return " / ".join(f"{counts[split]:,}" for split in paper.COUNTS)


def weights_used(study: Study) -> dict[str, Weights]:
    """The pre-trained weights that some model in the plan starts from."""
    run, used = study.manifest, {}
    models = [run.models[name] for name in study.models]
    if run.slot_weights and any(model.uses_slot_weights for model in models):
        used["Slot Attention"] = run.slot_weights
    if run.imagenet_weights and any(model.uses_imagenet_weights for model in models):
        used["ImageNet"] = run.imagenet_weights
    return used


def provenance(study: Study) -> str:
    """Data, weights, protocol and selection rule, for a caption."""
    weights = ", ".join(f"{kind} {info.name}" for kind, info in weights_used(study).items())
    alike = defaultdict(list)
    for name, title in study.models.items():
        training = study.manifest.models[name].training
        text = f"{count(training.epochs, 'epoch')}, rate {training.lr:g}, batch {training.batch_size}"
        alike[text].append(title)
    protocol = "; ".join(text + f" ({listed(of, 4)})" * (len(alike) > 1) for text, of in alike.items())
    pooled = f" Pooled from {listed(study.runs)}." if len(study.runs) > 1 else ""
    if study.repeats:
        pooled += f" A trial in several runs counts once, from the first ({study.repeats} left out)."
    if any(study.manifest.models[name].code for name in study.models):
        weights = ", ".join(filter(None, [weights, "any that the study's own models load"]))
    return (
        f"Data: {data_text(study)}. Weights: {weights or 'none pre-trained'}. "
        f"Protocol: {protocol}; {study.manifest.precision}; {planned_seeds(study)}. "
        f"Selection: {RULES[study.selection]} ({study.selection}).{pooled}"
    )


def departures(study: Study) -> list[str]:
    """Each way in which the study differs from the paper's, judged by the facts and not the preset's name."""
    run, found = study.manifest, []
    if run.data.rendered:
        found.append("rendered scenes, not CLEVR-Hans3's images")
    elif not re.search("clevr.?hans.?3", run.data.name, re.IGNORECASE):  # no hash of it is published
        found.append(f"data {run.data.name}, which is not known to be CLEVR-Hans3")
    if run.data.classes != paper.CLASSES:
        found.append(f"{run.data.classes} classes, not {paper.CLASSES}")
    if run.data.counts != paper.COUNTS:
        found.append(f"{_sizes(run.data.counts)} images, not {_sizes(paper.COUNTS)}")

    usual = Training()
    trainings = [run.models[name].training for name in study.models]
    for setting in usual.given:
        words = "learning rate" if setting == "lr" else setting.replace("_", " ")
        expected = getattr(usual, setting)
        if others := sorted({getattr(training, setting) for training in trainings} - {expected}):
            values = " or ".join(f"{value:g}" for value in others)
            shortened = setting == "epochs" and others[-1] < expected
            text = f"shortened to {values} epoch{'s' * (others != [1])}" if shortened else f"{words} {values}"
            found.append(f"{text}, not {expected:g}")

    weights = weights_used(study)
    if (slots := weights.get("Slot Attention")) and slots.digest != paper.SLOT_DIGEST:
        found.append(f"Slot Attention weights {slots.name}, not the published ones")
    if (imagenet := weights.get("ImageNet")) and imagenet.digest == "none":
        found.append("ResNet18 from a random start, not ImageNet weights")
    elif imagenet and imagenet.name != "torchvision":
        found.append(f"ImageNet weights {imagenet.name}, where the paper used torchvision's")
    if run.precision != PRESETS["paper"].precision:
        found.append(f"{run.precision} arithmetic, not {PRESETS['paper'].precision}")
    if any(seeds != sorted(PRESETS["paper"].seeds) for seeds in study.planned.values()):
        found.append(f"{planned_seeds(study)}, not {listed(PRESETS['paper'].seeds)}")
    if study.selection != DEFAULT_SELECTION:
        found.append(f"{RULES[study.selection]}, not {RULES[DEFAULT_SELECTION]}")
    return found


def departure_note(study: Study) -> str:
    found = departures(study)
    return f"Not the paper's protocol: {'; '.join(found)}." if found else ""


def missing_note(study: Study, most: int = 8) -> str:
    """Which planned trials have not finished, naming at most `most` groups of them."""
    if not (missing := study.missing):
        return ""
    total = count(len(study.manifest.trials), "planned trial")
    if not study.outcomes:
        return f"Unfinished: no results yet; missing {len(missing):,} of {total}."
    seeds: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for trial in missing:
        seeds[trial.model][trial.complication].append(trial.seed)
    groups = []
    for model, cells in seeds.items():
        alike = defaultdict(list)
        for complication, unfinished in cells.items():
            alike[tuple(sorted(unfinished))].append(study.complications[complication])
        for absent, titles in alike.items():
            where = "every complication" if len(titles) == len(study.complications) > 1 else listed(titles)
            text = f"{study.models[model]} under {where}: {seeds_text(list(absent))}"
            groups.append((text, len(titles) * len(absent)))
    named = "; ".join(text for text, _ in groups[:most])
    rest = sum(trials for _, trials in groups[most:])
    others = f"; and {count(rest, 'other trial')}" if rest else ""
    return f"Unfinished: missing {len(missing):,} of {total}. {named}{others}."


def last_batch_note(study: Study) -> str:
    cells = {}
    for (model, complication, _), outcome in study.outcomes.items():
        info = study.manifest.models[model]
        if info.uses_imagenet_weights and info.training.stunted_batch(outcome.train_images):  # a ResNet18
            cells[model, complication] = f"{study.models[model]} under {study.complications[complication]}"
    where = listed(cells.values(), 8, "; ")
    return where and f"A last batch of a few images may have upset batch norm and lowered accuracy: {where}."


def warnings(study: Study) -> list[str]:
    return [note for note in (missing_note(study), departure_note(study), last_batch_note(study)) if note]
