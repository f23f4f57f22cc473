"""Advises how many more seeds would decide an open question, and gives the command that adds them."""

import itertools
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from sassy_ray.analysis.published import PUBLISHED
from sassy_ray.analysis.statistics import FEWEST_SEEDS, MOST_SEEDS
from sassy_ray.analysis.study import Study
from sassy_ray.common.terminal import count
from sassy_ray.methods.base import PLAIN
from sassy_ray.study.trial import Trial


class Advice(NamedTuple):
    """A sentence, and the command that it leads up to."""

    text: str = ""
    command: str = ""


def more_seeds(study: Study, needed: int | None, finished: Sequence[int]) -> Advice:
    """Advise on a question that the `finished` seeds leave open. `needed` is None if too many would be."""
    if study.missing:
        return Advice("Finish the run first.")
    if needed is None:
        return Advice(f"If the gap is as small as measured, even {MOST_SEEDS} seeds would not decide it.")
    if len(finished) < FEWEST_SEEDS:
        needed = FEWEST_SEEDS
        text = f"A test needs {FEWEST_SEEDS} seeds"
    else:
        text = f"About {needed} seeds would decide it"

    seeds = _choose_seeds(study, finished, needed)
    grid = itertools.product(study.models, study.complications, seeds)
    added = sum(Trial(*cell) not in study.results for cell in grid) * (study.folds or 1)
    text += f" ({count(added, 'more trial')})."
    seed_words = _option("--seeds", [str(seed) for seed in seeds])
    if study.has_own_code or not study.can_continue:
        return Advice(f"{text} Run the study's own command again with these seeds.", shlex.join(seed_words))
    return Advice(text, shlex.join(_sweep_command(study) + seed_words))


def _choose_seeds(study: Study, finished: Sequence[int], needed: int) -> list[int]:
    """Choose the finished seeds first, then the study's others, the published ones, and the lowest unused."""
    preferred = [*finished, *study.seeds]
    for published in PUBLISHED.values():
        preferred += published.seeds
    return list(dict.fromkeys([*preferred, *range(needed)]))[:needed]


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
