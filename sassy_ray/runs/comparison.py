"""Compares two manifests, to find out whether their trials may share a table."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from sassy_ray.common.options import flag
from sassy_ray.common.terminal import visible
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.searches import hyperparameters_text
from sassy_ray.study.behaviour import behaves_alike
from sassy_ray.study.fitter import TOLD_RULES
from sassy_ray.study.selection import WORST_GROUP_SELECTION
from sassy_ray.study.settings import Training

DIGITS = 12  # shown of a digest or a fingerprint


class _Factor(NamedTuple):
    """One thing that shapes a run's results."""

    name: str
    value: Any  # which is compared
    shown: str  # the value in words


def differences(run: Manifest, other: Manifest) -> list[str]:
    """List each reason why two runs' trials may not share a table, as `what: the run's -> the other's`.

    These include the lines of `changed_code` and of `replaced_algorithms`. A row or a complication that
    only one of the runs has is no reason.
    """
    if run.recipe and run.recipe == other.recipe:  # their pixels differ at most by a processor's rounding
        other = replace(other, data=replace(other.data, digest=run.data.digest))
    found = _unlike(_factors(run), _factors(other))
    found += changed_code(run, other)
    found += replaced_algorithms(run, other)
    return found + _unlike_for_later_models(run, other, found)


def changed_code(run: Manifest, other: Manifest) -> list[str]:
    """List the users' models, methods and complications whose code or behaviour differs between runs."""
    lines = _unlike(_fingerprints(run), _fingerprints(other))
    for name, info in run.models.items():
        theirs = other.models.get(name)
        if theirs and theirs.code == info.code and not behaves_alike(info.behaviour, theirs.behaviour):
            lines.append(f"the frozen module of {name}: it gives other features, though its code is the same")
    return lines


def replaced_algorithms(run: Manifest, other: Manifest) -> list[str]:
    """List the rows and complications that two runs made with different versions of an algorithm."""
    return _unlike(_algorithm_versions(run), _algorithm_versions(other))


def _unlike(ours: Iterable[_Factor], theirs: Iterable[_Factor]) -> list[str]:
    """Describe each factor that both sides have, with different values."""
    theirs_by_name = {factor.name: factor for factor in theirs}
    lines = []
    for factor in ours:
        other = theirs_by_name.get(factor.name)
        if other is not None and other.value != factor.value:
            lines.append(f"{factor.name}: {factor.shown} -> {other.shown}")
    return lines


def _unlike_for_later_models(run: Manifest, other: Manifest, found: list[str]) -> list[str]:
    """Compare the hyperparameters that a model would take if it were added to each run.

    One is left out if `found` already names it for a model that the runs have.
    """
    lines = []
    for kind, training in run.training.items():
        if kind in other.training:
            lines += _unlike(_hyperparameters(training), _hyperparameters(other.training[kind]))

    def is_named(line: str) -> bool:
        hyperparameter = line.partition(":")[0]
        return any(each.startswith(hyperparameter) for each in found)

    return [line for line in dict.fromkeys(lines) if not is_named(line)]


def _factors(run: Manifest) -> Iterator[_Factor]:
    """Yield all that shapes a run's results, besides code."""
    yield from _data_and_weights(run)
    for name, value in asdict(run.settings).items():
        yield _Factor(flag(name), value, _in_words(value))
    if run.settings.select == WORST_GROUP_SELECTION:
        smallest = run.judging.smallest_group
        yield _Factor("the smallest group that picks an epoch", smallest, str(smallest))
    for scope, search in run.searches_by_scope.items():
        chosen = search.hyperparameters
        yield _Factor(f"the settings chosen for {'/'.join(scope)}", chosen, hyperparameters_text(chosen))
    for name in run.models:
        yield from _row_factors(run, name)
    for name, condition in run.complications.items():
        for part in condition.parts:
            yield _Factor(f"the strength of {part.name} in {name}", part.strength, f"{part.strength:g}")


def _data_and_weights(run: Manifest) -> Iterator[_Factor]:
    shown = f"{visible(run.data.name)} ({run.data.digest[:DIGITS]})"
    if run.data.columns:
        shown += f", {run.data.columns}"
    yield _Factor("--data", run.data.digest, shown)
    if fixes := run.data.fixes:
        yield _Factor("--fixes", fixes.digest, f"{fixes} ({fixes.digest[:DIGITS] or 'no effect'})")
    else:
        yield _Factor("--fixes", "", "none")
    if run.data.columns and run.data.columns.subject:  # which the digest does not cover
        subject = run.data.columns.subject
        yield _Factor("--subject", sorted(subject), visible(" ".join(subject)))
    for option, weights in run.weights.items():
        yield _Factor(flag(option), weights.digest, f"{visible(weights.name)} ({weights.digest[:DIGITS]})")


def _row_factors(run: Manifest, name: str) -> Iterator[_Factor]:
    info = run.models[name]
    if run.settings.search:
        yield _Factor(
            f"--search of {name}", info.is_searched, "on" if info.is_searched else "nothing to tune"
        )
    # Anything else that a row is told follows from its method and from the conditions in the grid.
    if info.told.startswith(TOLD_RULES):
        yield _Factor(f"what {name} is told", info.told, info.told)
    yield _Factor(f"the draws that {name} combines", info.combined_draws, str(info.combined_draws))
    if info.backbone:
        yield _Factor(f"the backbone of {name}", info.backbone.digest, info.backbone.digest[:DIGITS])
    for factor in _hyperparameters(info.training):
        yield factor._replace(name=f"{factor.name} of {name}")
    yield _Factor(f"the parameters of model {name}", info.parameters, f"{info.parameters:,}")


def _hyperparameters(training: Training) -> Iterator[_Factor]:
    for name, value in asdict(training).items():
        yield _Factor(name.replace("_", " "), value, _in_words(value))


def _fingerprints(run: Manifest) -> Iterator[_Factor]:
    codes = {f"model {name}": info.code for name, info in run.models.items()}
    codes |= {f"the method of {name}": info.method_code for name, info in run.models.items()}
    codes |= {f"complication {name}": part.code for name, part in run.parts.items()}
    for owner, code in codes.items():
        yield _Factor(f"the code of {owner}", code, code[:DIGITS] if code else "built in")


def _algorithm_versions(run: Manifest) -> Iterator[_Factor]:
    versions = {name: info.algorithm_version for name, info in run.models.items()}
    versions |= {f"complication {name}": part.algorithm_version for name, part in run.parts.items()}
    for owner, version in versions.items():
        yield _Factor(f"the algorithm of {owner}", version, f"version {version}")


def _in_words(value: Any) -> str:
    if value is None or value is False:
        return "off"
    return "on" if value is True else str(value)
