"""In words: what made a study's numbers, how that departs from the paper, and what is missing."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sassy_ray.analysis.study import Study
from sassy_ray.clevr import paper
from sassy_ray.common.terminal import count
from sassy_ray.models.weights import PAPERS_RESNET, PAPERS_SLOTS, Weights
from sassy_ray.study.settings import OPTIMIZERS, PRESETS, Training
from sassy_ray.study.trial import DEFAULT_SELECTION

RULES = {
    "best-val-loss": "the epoch of lowest validation loss",
    "best-val-acc": "the epoch of highest validation accuracy",
    "last": "the last epoch",
    "best-val-worst-group": "the epoch of highest worst-group accuracy on validation",
}
SEARCHED = {"lr": "rate", "batch_size": "batch", "optimizer": "optimiser"}  # as `settings` calls them
SEARCHED |= {"weight_decay": "weight decay", "augment": "augmentation"}


def listed(items: Iterable[object], most: int = 12, separator: str = ", ") -> str:
    words = [str(item) for item in items]
    return separator.join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def in_words(items: Sequence[str], most: int = 6) -> str:
    """`a, b and c`"""
    return f"{', '.join(items[:-1])} and {items[-1]}" if 1 < len(items) <= most else listed(items, most)


def seeds_text(seeds: list[int]) -> str:
    return f"seed{'s' * (len(seeds) != 1)} {listed(seeds)}"


def planned_seeds(study: Study) -> str:
    fewer = sum(seeds != study.seeds for seeds in study.planned.values())
    return seeds_text(study.seeds) + (f" (fewer in {fewer} of {len(study.planned)} cells)" if fewer else "")


def settings(study: Study) -> dict[str, dict[str, list[str]]]:
    """For each training setting, each of its values in words with the titles of the models that have it."""
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, title in study.models.items():
        model = study.manifest.models[name]
        training = model.training
        if not model.trainable_parameters:  # it goes by rules
            continue
        tuned = {
            SEARCHED.get(each)
            for tuning in study.manifest.tunings
            if tuning.model == name
            for each in tuning.space
        }
        for setting, text in {
            "epochs": count(training.epochs, "epoch"),
            "patience": f"patience {training.patience}" if training.patience else "no early stop",
            "rate": f"rate {training.lr:g}",
            "schedule": "cosine schedule" if model.cosine else "constant schedule",
            "batch": f"batch {training.batch_size}",
            "image size": f"{training.image_size} pixels",
            "optimiser": OPTIMIZERS[training.optimizer],
            "weight decay": f"weight decay {training.weight_decay:g}",
            "augmentation": f"augmentation {training.augment}",
        }.items():
            found[setting][f"{setting} tuned" if setting in tuned else text].append(title)
    unsaid = ["no early stop"], ["Adam"], ["weight decay 0"], ["augmentation none"]
    return {setting: values for setting, values in found.items() if list(values) not in unsaid}


def unlike(study: Study) -> str:
    """What differs between the models' training, short enough for any caption."""
    differing = {setting: values for setting, values in settings(study).items() if len(values) > 1}
    if len(differing) != 1:
        return f"The models differ in {in_words(list(differing))}." * bool(differing)
    (values,) = differing.values()
    *rare, usual = sorted(values, key=lambda text: len(values[text]))
    exceptions = "; ".join(f"{text} for {in_words(values[text], 4)}" for text in rare)
    return f"{exceptions[0].upper()}{exceptions[1:]}; {usual} for {in_words(values[usual], 4)}."


def rule_notes(study: Study) -> list[str]:
    return [
        f"{title.partition(' (')[0]} is sassy-ray's own, and not one of the paper's models. "
        + "It takes no gradient step"
        + (f", and is given {info.told}." if info.told else ", and is given no rules.")
        for name, title in study.models.items()
        if not (info := study.manifest.models[name]).trainable_parameters
    ]


def figure_caption(study: Study, what: str) -> str:
    data, missing = study.manifest.data, len(study.missing)
    source = f"{count(data.counts['test'], 'test image')} of {data.name}" + " (rendered)" * data.rendered
    selection = f" at {RULES[study.selection]}" * (study.selection != DEFAULT_SELECTION)
    unfinished = f"{count(missing, 'trial')} unfinished." * bool(missing)
    return " ".join(filter(None, [what, f"Scored on {source}{selection}.", unlike(study), unfinished]))


def data_text(study: Study) -> str:
    data = study.manifest.data
    kind = "rendered scenes, " * data.rendered
    columns = f", {data.columns}" if data.columns else ""
    images = f"{_sizes(data.counts)} train / val / test images"
    return f"{data.name} ({kind}{data.classes} classes, {images}{columns})"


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
    backbones = {model.backbone.name: model.backbone for model in models if model.backbone}
    return used | {
        "backbone" + f" {n}" * (len(backbones) > 1): b for n, b in enumerate(backbones.values(), 1)
    }


def weights_name(weights: Weights) -> str:
    return {PAPERS_SLOTS: "published", PAPERS_RESNET: "torchvision"}.get(weights.digest, weights.name)


def provenance(study: Study) -> str:
    """Data, weights, protocol and selection rule, for a caption."""
    weights = ", ".join(f"{kind} {weights_name(info)}" for kind, info in weights_used(study).items())
    every, alike = settings(study).values(), defaultdict(list)
    shared = [text for values in every if len(values) == 1 for text in values]
    for title in study.models.values():
        own = [text for values in every for text in values if title in values[text] and text not in shared]
        alike[", ".join(own)].append(title)
    groups = [f"{text} ({listed(titles, 4)})" for text, titles in alike.items() if text]
    protocol = "; ".join(filter(None, [", ".join(shared), *groups])) or "no gradient steps"
    protocol += f"; {search_text(study)}" * bool(study.manifest.search)
    pooled = f" Pooled from {listed(study.runs)}." if len(study.runs) > 1 else ""
    if study.repeats:
        pooled += f" A trial in several runs counts once, from the first ({study.repeats} left out)."
    if any("changed_code" in launch for launch in study.manifest.launches):
        pooled += " The study's own code changed between sweeps, in a way that its author declared harmless."
    if any(study.manifest.models[name].code for name in study.models):
        weights = ", ".join(filter(None, [weights, "any that the study's own models load"]))
    return (
        f"Data: {data_text(study)}. Weights: {weights or 'none pre-trained'}. "
        f"Protocol: {protocol}; {study.manifest.precision}; {planned_seeds(study)}. "
        f"Selection: {RULES[study.selection]} ({study.selection}).{pooled}"
    )


def search_text(study: Study) -> str:
    run = study.manifest
    return f"a search of {run.search} draws for each {'cell' if run.search_each else 'row'}"


def departures(study: Study) -> list[str]:
    """Each way in which the study differs from the paper's, judged by the facts and not the preset's name."""
    run, found = study.manifest, list[str]()
    if not study.is_the_papers:
        return found
    if run.data.rendered:
        found.append("rendered scenes, not CLEVR-Hans3's images")
    elif not paper.DATA_NAME.search(run.data.name):
        found.append(f"data {run.data.name}, which is not known to be CLEVR-Hans3")
    if run.data.counts != paper.COUNTS:
        found.append(f"{_sizes(run.data.counts)} images, not {_sizes(paper.COUNTS)}")

    usual = Training()
    trainings = {run.training_of(t) for t in run.trials if run.models[t.model].trainable_parameters}
    tuned = {setting for tuning in run.tunings for setting in tuning.space}
    for setting in (each for each in usual.given if each not in tuned):
        words = "learning rate" if setting == "lr" else setting.replace("_", " ")
        expected = getattr(usual, setting)
        if others := sorted({getattr(training, setting) for training in trainings} - {expected}):
            values = (
                ", ".join(f"{value:g}" for value in others[:-1])
                + " or " * bool(others[1:])
                + f"{others[-1]:g}"
            )
            shortened = setting == "epochs" and others[-1] < expected
            text = f"shortened to {values} epoch{'s' * (others != [1])}" if shortened else f"{words} {values}"
            found.append(f"{text}, not {expected:g}")
    if patience := sorted({training.patience for training in trainings if training.patience}):
        found.append(f"early stopping with patience {' or '.join(map(str, patience))}")
    for setting in (each for each in ("optimizer", "weight_decay", "augment") if each not in tuned):
        if changed := sorted(
            {str(training.given[setting]) for training in trainings if setting in training.given}
        ):
            found.append(f"{setting.replace('_', ' ')} {' or '.join(changed)}")

    found += [f"settings tuned by {search_text(study)}"] * bool(run.search)
    weights = weights_used(study)
    if (slots := weights.get("Slot Attention")) and not slots.are_the_papers:
        found.append(f"Slot Attention weights {slots.name}, not the published ones")
    if (imagenet := weights.get("ImageNet")) and imagenet.digest == "none":
        found.append("ResNet18 from a random start, not ImageNet weights")
    elif imagenet and not imagenet.are_the_papers:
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
    for trial, outcome in study.outcomes.items():
        (model, complication, _), run = trial, study.manifest
        is_stunted = run.training_of(trial).stunted_batch(outcome.train_images)
        if run.models[model].uses_imagenet_weights and is_stunted:  # a ResNet18
            cells[model, complication] = f"{study.models[model]} under {study.complications[complication]}"
    where = listed(cells.values(), 8, "; ")
    return where and f"A last batch of a few images may have upset batch norm and lowered accuracy: {where}."


def warnings(study: Study) -> list[str]:
    notes = missing_note(study), departure_note(study), last_batch_note(study), *study.manifest.data.notes
    return list(filter(None, notes))
