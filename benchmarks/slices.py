"""Measure how often `sassy slices` names a slice where none is weak, and how often it finds a planted one.

A run gives the real features, columns, properties, classes and splits. Only whether each image is answered
rightly is drawn anew, at its class's real accuracy. A unit's images are all right or all wrong together, and
seeds never differ, which is the hardest case for the test.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
from sklearn.neighbors import NearestNeighbors

from sassy_ray.diagnosis.on_request import find_trial
from sassy_ray.diagnosis.slices.candidates import Candidate
from sassy_ray.diagnosis.slices.image_facts import read_facts
from sassy_ray.diagnosis.slices.pool import Pool, gather
from sassy_ray.diagnosis.slices.search import Outcomes, weak_slices

SUBJECT_SIZE = 5  # images in a made subject
PLANTED_GAP = 0.4  # in accuracy
PLANTED_SHARE = (0.2, 0.4)  # of its class's test images


def with_look_alike_subjects(pool: Pool) -> np.ndarray:
    """Return units that join images with their nearest neighbours in the class, in or outside test."""
    units = np.full(len(pool.labels), -1)
    for image in range(len(units)):
        if units[image] >= 0:
            continue
        is_alike = (pool.labels == pool.labels[image]) & (pool.is_test == pool.is_test[image])
        free = np.flatnonzero(is_alike & (units < 0))
        nearest = NearestNeighbors(n_neighbors=min(SUBJECT_SIZE, len(free))).fit(pool.components[free])
        units[free[nearest.kneighbors(pool.components[[image]], return_distance=False)[0]]] = image
    return units


def drawn(outcomes: Outcomes, chances: np.ndarray, rng: np.random.Generator) -> Outcomes:
    """Draw each image as right with its chance. The images of a unit share their luck."""
    luck = rng.random(outcomes.units.max() + 1)[outcomes.units]
    return outcomes._replace(right=(luck < chances).astype(float))


def class_accuracies(outcomes: Outcomes) -> np.ndarray:
    """Return for each image the accuracy of its class."""
    sizes = np.bincount(outcomes.labels).clip(1)
    return (np.bincount(outcomes.labels, outcomes.right) / sizes)[outcomes.labels]


def names_a_false_slice(candidates: list[Candidate], outcomes: Outcomes, rng: np.random.Generator) -> bool:
    return bool(weak_slices(candidates, drawn(outcomes, class_accuracies(outcomes), rng)).slices)


def finds_a_planted_slice(candidates: list[Candidate], outcomes: Outcomes, rng: np.random.Generator) -> bool:
    """Weaken one candidate in the largest class, and tell whether a slice that is mostly it is named."""
    in_class = outcomes.labels == np.bincount(outcomes.labels).argmax()
    fewest, most = PLANTED_SHARE
    shares = [each.is_member[in_class & outcomes.is_test].mean() for each in candidates]
    fitting = [each for each, share in zip(candidates, shares, strict=True) if fewest <= share <= most]
    is_weak = fitting[rng.integers(len(fitting))].is_member & in_class
    chances = class_accuracies(outcomes) - PLANTED_GAP * is_weak
    found = weak_slices(candidates, drawn(outcomes, chances, rng)).slices
    return any(is_weak[each.members].mean() > 0.5 for each in found)


def rate(happens: Callable[..., bool], candidates: list[Candidate], outcomes: Outcomes, studies: int) -> str:
    times = sum(happens(candidates, outcomes, np.random.default_rng(seed)) for seed in range(studies))
    return f"{times} of {studies} ({times / studies:.1%})"


def measure(run: str, model: str | None, studies: int) -> None:
    """Print the rates for one run, with its own units and with made subjects."""
    finished = find_trial(run, model, complication=None)
    started = time.process_time()
    pool = gather(finished, read_facts(finished.storage))
    candidates = pool.candidates()
    own = pool.outcomes
    print(f"{run}: {finished.trial}, {len(candidates)} candidates in {time.process_time() - started:.1f} s")

    made = own._replace(units=with_look_alike_subjects(pool))
    for case, outcomes in {"its own units": own, f"subjects of {SUBJECT_SIZE} look-alikes": made}.items():
        false = rate(names_a_false_slice, candidates, outcomes, studies)
        found = rate(finds_a_planted_slice, candidates, outcomes, studies // 5)
        print(f"  {case}: a false slice in {false}, a planted one found in {found}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN")
    parser.add_argument("--model", help="default: the one that leads on validation")
    parser.add_argument(
        "--studies", type=int, default=200, help="with no weak slice, and a fifth as many with one"
    )
    options = parser.parse_args()
    for run in options.runs:
        measure(run, options.model, options.studies)


if __name__ == "__main__":
    main()
