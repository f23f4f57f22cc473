"""Says in words what made a study's numbers: its data, weights, protocol, selection rule and metric."""

from collections import defaultdict
from dataclasses import asdict

from sassy_ray.analysis.judging_notes import SELECTED_EPOCHS, guessing_sentence, metric_text, selection_text
from sassy_ray.analysis.names import short_backbone_names
from sassy_ray.analysis.published import PUBLISHED
from sassy_ray.analysis.study import Study, once_per_study
from sassy_ray.analysis.wording import in_words, listed, seeds_text, sentence_case, spaced
from sassy_ray.common.terminal import count
from sassy_ray.data.layout import SPLITS
from sassy_ray.models.weights import PRETRAINED, Weights
from sassy_ray.runs.manifest import Manifest
from sassy_ray.study.selection import BALANCED_SELECTION, DEFAULT_SELECTION
from sassy_ray.study.settings import OPTIMIZERS, Settings, Training

# What captions call a hyperparameter, where that is not its own name.
_HYPERPARAMETER_TITLES = {
    "lr": "rate",
    "batch_size": "batch",
    "optimizer": "optimiser",
    "augment": "augmentation",
}
_ALWAYS_STATED = ("epochs", "lr", "schedule", "batch_size", "image_size")  # even at their defaults
_SETTINGS_WITH_OWN_WORDS = (
    *("precision", "select", "search", "search_each"),
    *("metric", "folds", "keep_leaks", "even_batches"),
)


@once_per_study
def provenance(study: Study) -> str:
    """Describe a study's data, weights, protocol, selection rule and metric, for a caption."""
    sentences = [
        f"Data: {_data_text(study)}.",
        _splits_text(study),
        _fixes_text(study),
        full_names(study),
        f"Weights: {_weights_text(study)}.",
        f"Protocol: {_protocol_text(study)}.",
        f"Selection: {selection_text(study)}",
        f"Metric: {metric_text(study)}.",
        guessing_sentence(study),
    ]
    if len(study.runs) > 1:
        sentences.append(f"Pooled from {listed(study.runs)}.")
    if study.repeats:
        sentences.append(f"A trial in several runs counts once, from the first ({study.repeats} left out).")
    if any(launch.changed_code for launch in study.manifest.launches):
        sentences.append(
            "The study's own code changed between sweeps, in a way that its author declared harmless."
        )
    return spaced(*sentences)


def figure_caption(study: Study, opening: str) -> str:
    """Follow a figure's own sentence with what it was scored on, so that the figure can stand alone."""
    data = study.manifest.data
    scored = f"Scored on {count(data.tested, 'test image')} of {data.name}"
    if data.rendered:
        scored += " (rendered)"
    if study.folds:
        scored += f", by {study.folds}-fold cross-validation"
    if study.selection not in (DEFAULT_SELECTION, BALANCED_SELECTION):
        scored += f" at {SELECTED_EPOCHS[study.selection]}"
    unfinished = f"{count(len(study.missing), study.trial_noun)} unfinished." if study.missing else ""
    leaks = "The splits leak." if data.leaks else ""
    fixes = "Trained with --fixes." if data.fixes else ""
    return spaced(
        opening, f"{scored}.", guessing_sentence(study), leaks, fixes, training_differences(study), unfinished
    )


def full_names(study: Study) -> str:
    """Give the full name of each model that goes by a short one. Empty if none does."""
    names = short_backbone_names({name: study.manifest.models[name] for name in study.models})
    clauses = [f"{short} is {full}" for full, short in names.items()]
    return f"{'; '.join(clauses)}." if clauses else ""


def ranked_score(study: Study) -> str:
    """Name the score that the ranking goes by."""
    if len(study.complications) == 1:
        return spaced(study.score_title, study.where(next(iter(study.complications))))
    return f"{study.score_title}, averaged over the complications"


def given_sentence(study: Study) -> str:
    """Name the rows that were given more than the others, where all are shown together. Empty if none was."""
    sentences = []
    for given, models in study.tiers.items():
        if given:
            sentences.append(f"Given {given}: {in_words([study.models[model] for model in models], 4)}.")
    return spaced(*sentences)


def training_differences(study: Study) -> str:
    """Say what differs between the models' training, briefly enough for any caption. Empty if nothing."""
    differing = {name: values for name, values in _models_by_hyperparameter(study).items() if len(values) > 1}
    if not differing:
        return ""
    if len(differing) > 1:
        return f"The models differ in {in_words([_title(name) for name in differing])}."
    (models_by_value,) = differing.values()
    rarest_first = sorted(models_by_value.items(), key=lambda item: len(item[1]))
    clauses = [f"{value} for {in_words(models, 4)}" for value, models in rarest_first]
    return sentence_case("; ".join(clauses)) + "."


def planned_seeds(study: Study) -> str:
    """Name the study's seeds, and say if some cells have fewer."""
    text = seeds_text(study.seeds)
    if fewer := sum(seeds != study.seeds for seeds in study.planned.values()):
        text += f" (fewer in {fewer} of {len(study.planned)} cells)"
    return text


def search_size(study: Study) -> str:
    """Say how many samples a study's searches took, and for what."""
    settings = study.manifest.settings
    text = f"{settings.search} samples for each {'cell' if settings.search_each else 'row'}"
    return f"{text} in each fold" if study.folds else text


def split_sizes(counts: dict[str, int]) -> str:
    """Write the images of each split, as in `9,000 / 2,250 / 2,250`."""
    return " / ".join(f"{counts[split]:,}" for split in SPLITS)


def pretrained_used(study: Study) -> dict[str, Weights]:
    """Return the weights that an option names and some planned model starts from, by the option's name."""
    run = study.manifest
    return {
        option: run.weights[option]
        for option in reversed(list(PRETRAINED))  # a plugin's come first
        if option in run.weights and any(option in run.models[name].pretrained for name in study.models)
    }


def weights_used(study: Study) -> dict[str, Weights]:
    """Return all the pre-trained weights that a planned model starts from, by what a caption calls them."""
    used = {PRETRAINED[option].title: weights for option, weights in pretrained_used(study).items()}
    backbones = {}
    for name in study.models:
        if backbone := study.manifest.models[name].backbone:
            backbones[backbone.name] = backbone
    for number, backbone in enumerate(backbones.values(), 1):
        title = f"backbone {number}" if len(backbones) > 1 else "backbone"
        used[title] = backbone
    return used


def _data_text(study: Study) -> str:
    data = study.manifest.data
    sizes = f"{split_sizes(data.counts)} train / val / test images"
    facts = [f"{data.classes} classes", f"{sizes} in the first fold" if study.folds else sizes]
    if data.rendered:
        facts.insert(0, "rendered scenes")
    if data.columns:
        facts.append(str(data.columns))
    return f"{data.name} ({', '.join(facts)})"


def _splits_text(study: Study) -> str:
    """Say that a study is cross-validated, or that it keeps splits that leak. Empty for any other."""
    data = study.manifest.data
    if study.folds:
        return (
            f"By {study.folds}-fold cross-validation, each of {data.tested:,} images is tested once. "
            "A seed is scored on all of them together. Train and val scores are means over the folds."
        )
    if study.manifest.settings.keep_leaks and data.leaks:
        return "Its splits are kept exactly, though they leak (--keep-leaks)."
    if study.manifest.settings.keep_leaks and data.leaks == "" and study.is_users_data:
        return "Its splits are kept exactly (--keep-leaks), and no leak was found in them."
    return ""


def _fixes_text(study: Study) -> str:
    fixes = study.manifest.data.fixes
    return f"Fixes: {fixes}. Val and test are unchanged." if fixes else ""


def _weights_text(study: Study) -> str:
    published_names: dict[str, str] = {}
    for published in PUBLISHED.values():
        published_names.update(published.weights_names)
    texts = [
        f"{title} {published_names.get(weights.digest, weights.name)}"
        for title, weights in weights_used(study).items()
    ]
    if any(study.manifest.models[name].code for name in study.models):
        texts.append("any that the study's own models load")
    return ", ".join(texts) or "none pre-trained"


def _protocol_text(study: Study) -> str:
    settings = study.manifest.settings
    clauses = _training_clauses(study) or ["no gradient steps"]
    if settings.search:
        clauses.append(f"a search of {search_size(study)}")
    for name, title in study.models.items():
        if (draws := study.manifest.models[name].combined_draws) > 1:
            clauses.append(f"{title} combines {draws} draws of its perception")
    clauses.append(settings.precision)
    if settings.even_batches and study.published:  # elsewhere it is the default
        clauses.append("even batches")
    clauses += other_settings(settings)
    clauses.append(planned_seeds(study))
    return "; ".join(clauses)


def other_settings(settings: Settings) -> list[str]:
    """Name each setting that captions have no words of their own for, unless it is at its default."""
    defaults = asdict(Settings())
    return [
        f"{_title(name)} {value}"
        for name, value in asdict(settings).items()
        if name not in _SETTINGS_WITH_OWN_WORDS and value != defaults[name]
    ]


def _training_clauses(study: Study) -> list[str]:
    """Describe the hyperparameters that all models share, and then those of each set of like models."""
    shared = []
    own_values: dict[str, list[str]] = {title: [] for title in study.models.values()}
    for models_by_value in _models_by_hyperparameter(study).values():
        if len(models_by_value) == 1:
            shared += list(models_by_value)
            continue
        for value, titles in models_by_value.items():
            for title in titles:
                own_values[title].append(value)

    like_models = defaultdict(list)
    for title, values in own_values.items():
        if values:
            like_models[", ".join(values)].append(title)
    clauses = [f"{values} ({listed(titles, 4)})" for values, titles in like_models.items()]
    if shared:
        clauses.insert(0, ", ".join(shared))
    return clauses


def _models_by_hyperparameter(study: Study) -> dict[str, dict[str, list[str]]]:
    """Return each hyperparameter's values in words, with the titles of the models that have each value.

    Most are left out if every model has the default. So are models that take no gradient step.
    """
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for model, title in study.models.items():
        if study.manifest.models[model].trainable_parameters:
            for name, value in _row_in_words(study.manifest, model).items():
                found[name][value].append(title)
    defaults = _training_in_words(Training(), cosine=True)
    return {
        name: models_by_value
        for name, models_by_value in found.items()
        if name in _ALWAYS_STATED or list(models_by_value) != [defaults[name]]
    }


def _row_in_words(run: Manifest, model: str) -> dict[str, str]:
    """Put each of a row's hyperparameters in words, or say that a search tuned it."""
    info = run.models[model]
    words = _training_in_words(info.training, info.cosine)
    for search in run.searches:
        if search.model == model:
            for name in search.space.keys() & asdict(info.training).keys():
                words[name] = f"{_title(name)} tuned"
    return words


def _training_in_words(training: Training, cosine: bool) -> dict[str, str]:
    """Put each hyperparameter in words, by its name. One with no wording here gets its name and value."""
    words = {
        "epochs": count(training.epochs, "epoch"),
        "patience": f"patience {training.patience}" if training.patience else "no early stop",
        "lr": f"rate {training.lr:g}",
        "schedule": "cosine schedule" if cosine else "constant schedule",
        "batch_size": f"batch {training.batch_size}",
        "image_size": f"{training.image_size} pixels",
        "optimizer": OPTIMIZERS[training.optimizer],
        "standardise": "standardised features" if training.standardise else "inputs as they are",
    }
    for name, value in asdict(training).items():
        shown = f"{value:g}" if isinstance(value, float) else value
        words.setdefault(name, f"{_title(name)} {shown}")
    return words


def _title(name: str) -> str:
    return _HYPERPARAMETER_TITLES.get(name, name.replace("_", " "))
