"""Says what would decide an open question: more seeds, a larger test set, or folds."""

import itertools
import shlex
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sassy_ray.analysis.comparisons import Comparison
from sassy_ray.analysis.coverage import unit_noun
from sassy_ray.analysis.estimates import Estimate
from sassy_ray.analysis.power import Needed, needed
from sassy_ray.analysis.published import PUBLISHED
from sassy_ray.analysis.statistics import ALPHA, FEWEST_SEEDS
from sassy_ray.analysis.study import Study
from sassy_ray.common.terminal import count
from sassy_ray.data.split_notes import FROM_A_FILE
from sassy_ray.methods.base import PLAIN
from sassy_ray.study.trial import Trial

FOLDS = 5  # as advised
FOLDS_OPTION = f"--folds {FOLDS}"


class Advice(NamedTuple):
    """A sentence, and the command that it leads up to."""

    text: str = ""
    command: str = ""


def advice_on(
    study: Study, differences: Sequence[Estimate], alpha: float, finished: Sequence[int] = ()
) -> Advice:
    """Say what would show all these differences at level `alpha`.

    Given the seeds that have `finished`, advice to add seeds comes with the command that does so.
    """
    if study.missing:
        return Advice("Finish the run first.")
    need = needed(study, differences, alpha)
    if need is None:
        return Advice(
            f"If the gap is as small as measured, no practical number of seeds or {unit_noun(study)}s "
            "would decide it."
        )
    if need.units:
        return Advice(_more_units(study, need))

    assert need.seeds is not None
    text = f"If the gap is as measured, about {need.seeds} seeds would decide it"
    if min(difference.seeds for difference in differences) < FEWEST_SEEDS:
        text = f"A test needs {FEWEST_SEEDS} seeds"
    if not finished:
        return Advice(f"{text}.")
    return _with_command(study, text, _choose_seeds(study, finished, need.seeds))


def brief_advice(study: Study, comparison: Comparison, tests: int) -> str:
    """Say in a table's few words what would decide one of so many comparisons. Empty if it is decided."""
    if comparison.sign != 0:
        return ""
    return brief_need(study, needed(study, [comparison.difference], ALPHA / tests))


def brief_need(study: Study, need: Needed | None) -> str:
    """Put what a question needs in a table's few words, as in `4,000 lesions and 5 seeds`."""
    if need is None:
        return "more than is practical"
    needs = []
    if need.units:
        needs.append(
            FOLDS_OPTION if need.folds and can_use_folds(study) else count(need.units, unit_noun(study))
        )
    if need.seeds:
        needs.append(count(need.seeds, "seed"))
    return " and ".join(needs)


def can_use_folds(study: Study) -> bool:
    """Tell whether --folds would run, and would still ask the study's question.

    It would pool splits that the user gave, whose test set may differ from train on purpose.
    """
    data = study.manifest.data
    own_splits = [split for split, images in data.source_counts.items() if images]
    if study.folds or len(own_splits) != 1 or any(note.startswith(FROM_A_FILE) for note in data.notes):
        return False
    if 0 < data.subject_count < FOLDS:
        return False
    # A class that is in train and in test has the two subjects or pictures that folds need.
    return np.count_nonzero(study.test_class_sizes) == data.classes


def _more_units(study: Study, need: Needed) -> str:
    assert need.units is not None
    units = count(need.units, unit_noun(study).removeprefix("test "))
    text = (
        "More seeds alone are unlikely to decide it. "
        f"If the gap is as measured, that takes a test set of about {units}"
    )
    if need.seeds:
        text += f", and {need.seeds} seeds"
    if need.folds and can_use_folds(study):
        return f"{text}. To test that many, sweep again with {FOLDS_OPTION} and another --out."
    return f"{text}."


def _with_command(study: Study, text: str, seeds: list[int]) -> Advice:
    """End a sentence with the trials that these seeds add, and give the command that runs them."""
    grid = itertools.product(study.models, study.complications, seeds)
    added = sum(Trial(*cell) not in study.results for cell in grid) * (study.folds or 1)
    text += f" ({count(added, 'more trial')})."
    seed_words = _option("--seeds", [str(seed) for seed in seeds])
    if study.has_own_code or not study.can_continue:
        return Advice(f"{text} Run the study's own command again with these seeds.", shlex.join(seed_words))
    return Advice(text, shlex.join(_sweep_command(study) + seed_words))


def _choose_seeds(study: Study, finished: Sequence[int], wanted: int) -> list[int]:
    """Choose the finished seeds first, then the study's others, the published ones, and the lowest unused."""
    preferred = [*finished, *study.seeds]
    for published in PUBLISHED.values():
        preferred += published.seeds
    return list(dict.fromkeys([*preferred, *range(wanted)]))[:wanted]


def _sweep_command(study: Study) -> list[str]:
    """Return the words of a command that names the study's run and its grid, but no seeds."""
    run = study.manifest
    architectures = list(dict.fromkeys(info.architecture or name for name, info in run.models.items()))
    methods = list(dict.fromkeys(info.method or PLAIN for info in run.models.values()))
    if len(run.models) < len(architectures) * len(methods):  # not every pair is a row, so name the rows
        architectures = list(study.models)
        methods = [PLAIN]

    words = ["sassy", "sweep", *_option("--out", study.runs[:1])]
    if set(architectures) != set(run.default_models):
        words += _option("--models", architectures)
    if methods != [PLAIN]:
        words += _option("--methods", methods)
    if set(study.complications) != set(run.default_complications):
        words += _option("--complications", list(study.complications))
    return words


def _option(flag: str, values: list[str]) -> list[str]:
    """Return a flag and its values. Only a folder can start with a dash, which would read as another flag."""
    return [flag, *(f"./{value}" if value.startswith("-") else value for value in values)]
