"""What a reader must know before trusting a study's numbers, such as which trials are missing."""

from collections import defaultdict

from sassy_ray.analysis.sections import ordered_sections
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.wording import listed, seeds_text
from sassy_ray.common.terminal import count
from sassy_ray.models.imagenet import IMAGENET_WEIGHTS


def warnings(study: Study) -> list[str]:
    """Return all the caveats, for a table that stands alone."""
    notes = [missing_note(study)]
    for section in ordered_sections():
        notes += section.warnings(study)
    notes += [last_batch_note(study), *study.manifest.data.notes]
    return [note for note in notes if note]


def missing_note(study: Study, most: int = 8) -> str:
    """Say which planned trials have not finished, naming at most `most` sets of them. Empty if all have."""
    if not study.missing:
        return ""
    share = f"{len(study.missing):,} of {count(len(study.manifest.trials), 'planned trial')}"
    if not study.results:
        return f"Unfinished: no results yet; missing {share}."
    sets = _missing_sets(study)
    clauses = [text for text, _ in sets[:most]]
    if unnamed := sum(trials for _, trials in sets[most:]):
        clauses.append(f"and {count(unnamed, 'other trial')}")
    return f"Unfinished: missing {share}. {'; '.join(clauses)}."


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
    """Name the cells in which a ResNet18 had a last batch too small for batch norm. Empty if none had."""
    run = study.manifest
    cells = {}
    for trial, result in study.results.items():
        has_resnet = IMAGENET_WEIGHTS.setting in run.models[trial.model].pretrained
        if has_resnet and run.training_of(trial).stunted_batch(result.train_images):
            title = f"{study.models[trial.model]} under {study.complications[trial.complication]}"
            cells[trial.model, trial.complication] = title
    if not cells:
        return ""
    where = listed(cells.values(), 8, "; ")
    return f"A last batch of a few images may have upset batch norm and lowered accuracy: {where}."
