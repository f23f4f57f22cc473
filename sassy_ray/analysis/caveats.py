"""What a reader must know before trusting a study's numbers, such as which trials are missing."""

from collections import defaultdict

from sassy_ray.analysis.judging_notes import small_val_groups_note
from sassy_ray.analysis.sections import ordered_sections
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.wording import listed, seeds_text, spaced
from sassy_ray.common.terminal import count
from sassy_ray.models.imagenet import IMAGENET_WEIGHTS

UNCHECKED = "The splits may leak: this run was never checked for subjects or near copies that they share."
HOW_TO_CHECK = (
    "To check, run its sweep's command again, which keeps the splits and the finished trials. "
    "Subjects can be checked only if every table names them."
)
# What was wrong with the first version of an algorithm, by its name. Its trials still report.
FIRST_VERSIONS = {
    "dfr": "dfr refitted on images that no complication reached, so its gains under one are too high",
    "long_tail": "long_tail thinned the classes in the order of their names, which may have evened them",
}


def warnings(study: Study) -> list[str]:
    """Return all the caveats, for a table that stands alone."""
    notes = [missing_note(study)]
    for section in ordered_sections():
        notes += section.warnings(study)
    notes += [last_batch_note(study), outdated_note(study), leak_note(study), *data_notes(study)]
    return [note for note in notes if note]


def data_notes(study: Study) -> list[str]:
    """Return what was noted of the data as it was read and split, and of val's groups, but not its leaks."""
    data = study.manifest.data
    notes = [*data.notes, small_val_groups_note(study)]
    return [note for note in notes if note and note != data.leaks]


def leak_note(study: Study) -> str:
    """Say how a study's splits leak, or that they may because nobody looked. Empty if they are clean."""
    leaks = study.manifest.data.leaks
    if leaks is None and study.is_users_data:
        return f"{UNCHECKED} {HOW_TO_CHECK}"
    return leaks or ""


def outdated_note(study: Study) -> str:
    """Say which numbers come from an earlier release's faulty algorithm or default. Empty if none do."""
    run = study.manifest
    versions = {name: part.algorithm_version for name, part in run.parts.items() if not part.code}
    for info in run.models.values():
        if not info.method_code:
            versions[info.method.partition("@")[0]] = info.algorithm_version
    faults = [fault for name, fault in FIRST_VERSIONS.items() if versions.get(name) == 1]
    if heads := [title for model, title in study.models.items() if _has_unconverged_head(study, model)]:
        faults.append(
            f"{listed(heads, 3)} had features that were not standardised and a validation loss that was "
            "still falling at the last epoch, so those scores may be too low, and comparisons unfair"
        )
    if not faults:
        return ""
    return f"In this run, {'; and '.join(faults)}. For today's defaults, sweep again with another --out."


def _has_unconverged_head(study: Study, model: str) -> bool:
    """Tell whether a linear head on raw frozen features was still learning in half its trials or more."""
    info = study.manifest.models[model]
    is_frozen = info.backbone is not None and info.trainable_parameters < info.parameters
    if not is_frozen or info.reasoner != "Linear head" or info.training.standardise:
        return False
    losses = [result.history["val_loss"] for trial, result in study.results.items() if trial.model == model]
    was_falling = [len(loss) > 1 and loss[-1] < loss[:-1].min() for loss in losses]
    return any(was_falling) and 2 * sum(was_falling) >= len(was_falling)


def missing_note(study: Study, most: int = 8) -> str:
    """Say which planned trials have not finished, naming at most `most` sets of them. Empty if all have."""
    if not study.missing:
        return ""
    share = f"{len(study.missing):,} of {count(len(study.manifest.trials), f'planned {study.trial_noun}')}"
    of_folds = f"One counts only once all its {study.folds} folds have finished." if study.folds else ""
    if not study.results:
        return spaced(f"Unfinished: no results yet; missing {share}.", of_folds)
    sets = _missing_sets(study)
    clauses = [text for text, _ in sets[:most]]
    if unnamed := sum(trials for _, trials in sets[most:]):
        clauses.append(f"and {count(unnamed, f'other {study.trial_noun}')}")
    return spaced(f"Unfinished: missing {share}. {'; '.join(clauses)}.", of_folds)


def _missing_sets(study: Study) -> list[tuple[str, int]]:
    """Describe and count the missing trials, with one set for each model and list of missing seeds."""
    missing_seeds: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for trial in study.missing:
        missing_seeds[trial.model][trial.complication].append(trial.seed)
    sets = []
    for model, seeds_by_complication in missing_seeds.items():
        titles_by_seeds = defaultdict(list)
        for complication, missing in seeds_by_complication.items():
            titles_by_seeds[tuple(sorted(missing))].append(study.complications[complication])
        for seeds, titles in titles_by_seeds.items():
            is_everywhere = len(titles) > 1 and len(titles) == len(study.complications)
            where = "every complication" if is_everywhere else listed(titles)
            sets.append(
                (f"{study.models[model]} under {where}: {seeds_text(seeds)}", len(titles) * len(seeds))
            )
    return sets


def last_batch_note(study: Study) -> str:
    """Name the cells in which a ResNet18 had a last batch too small for batch norm. Empty if none had.

    Only a run whose batches are not even can have one, such as under the paper's presets.
    """
    run = study.manifest
    if run.settings.even_batches:
        return ""
    cells = {}
    for trial, result in study.results.items():
        has_resnet = IMAGENET_WEIGHTS.setting in run.models[trial.model].pretrained
        images_by_fold = {fold.fold: fold.train_images for fold in result.folds} or {
            None: result.train_images
        }
        is_stunted = any(
            run.training_of(trial._replace(fold=fold)).stunted_batch(images)
            for fold, images in images_by_fold.items()
        )
        if has_resnet and is_stunted:
            title = f"{study.models[trial.model]} under {study.complications[trial.complication]}"
            cells[trial.model, trial.complication] = title
    if not cells:
        return ""
    where = listed(cells.values(), 8, "; ")
    return f"A last batch of a few images may have upset batch norm and lowered accuracy: {where}."
