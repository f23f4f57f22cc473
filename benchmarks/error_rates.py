"""How often each kind of statement in a report is made, on simulated studies of the paper's grid.

Where nothing differs that is its error rate, and where something does, its power.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from itertools import pairwise, product

import numpy as np
import pandas as pd

from sassy_ray.analysis.comparisons import compare, pairs, rank, winners
from sassy_ray.analysis.statistics import ALPHA
from sassy_ray.analysis.study import Outcome, Study
from sassy_ray.clevr import paper
from sassy_ray.clevr.claims import claims
from sassy_ray.data.dataset import Dataset
from sassy_ray.runs.manifest import ComplicationInfo, Manifest, ModelInfo
from sassy_ray.study.settings import Training
from sassy_ray.study.trial import Trial

World = Callable[[np.random.Generator, int], np.ndarray]  # test accuracy, (models, complications, seeds)
SHAPE = len(paper.MODELS), len(paper.COMPLICATIONS)
SPREAD = 0.02  # between seeds


def independent(rng: np.random.Generator, seeds: int) -> np.ndarray:
    """Equal models. Seeds and complications affect them all alike."""
    return rng.uniform(0.6, 0.8, (SHAPE[1], seeds)) + rng.normal(0, SPREAD, (*SHAPE, seeds))


def lucky_seeds(rng: np.random.Generator, seeds: int) -> np.ndarray:
    """Equal models, each of which a seed lifts or lowers under every complication alike."""
    return 0.7 + rng.normal(0, SPREAD, (SHAPE[0], 1, seeds)) + rng.normal(0, SPREAD / 10, (*SHAPE, seeds))


def unequal_spreads(rng: np.random.Generator, seeds: int) -> np.ndarray:
    return 0.7 + (lucky_seeds(rng, seeds) - 0.7) * np.array([0.1, 0.3, 1, 3])[:, None, None]


def few_images(rng: np.random.Generator, seeds: int) -> np.ndarray:
    """Equal models on 12 test images, where ties are common."""
    return rng.binomial(12, 0.7, (*SHAPE, seeds)) / 12


def ahead_by(lead: float) -> World:
    """The Concept Learner leads the three others under every complication."""
    return lambda rng, seeds: independent(rng, seeds) + np.array([0, 0, 0, lead])[:, None, None]


NOTHING_DIFFERS: dict[str, World] = {
    "Equal models": independent,
    "Equal, with lucky seeds": lucky_seeds,
    "Equal, with unequal spreads": unequal_spreads,
    "Equal, on 12 images": few_images,
}
WORLDS = NOTHING_DIFFERS | {f"One leads by {lead}": ahead_by(lead) for lead in (0.05, 0.1)}


def study_of(accuracy: np.ndarray) -> Study:
    trials = [Trial(*t) for t in product(paper.MODELS, paper.COMPLICATIONS, range(accuracy.shape[2]))]
    models = {m: ModelInfo(m, "", "", 0, 0, Training(), True, False, False, None) for m in paper.MODELS}
    conditions = {name: ComplicationInfo(name, []) for name in paper.COMPLICATIONS}
    data = Dataset("CLEVR-Hans3", "", paper.CLASSES, paper.COUNTS, False)
    manifest = Manifest("paper", data, None, None, "float32", {}, models, conditions, trials, id="")
    outcomes = {
        trial: Outcome({"test_acc": score}, 1, np.empty(0), np.empty(0), 0)
        for trial, score in zip(trials, accuracy.reshape(-1, 1), strict=True)
    }
    return Study([], manifest, "last", outcomes, 0, pd.DataFrame())


def statements(study: Study) -> dict[str, bool]:
    """Whether the report makes at least one statement of each kind."""
    ranking, verdicts = rank(study, paper.COMPLICATIONS), {claim.verdict for claim in claims(study)}
    assert ranking
    return {
        "Best model": ranking.p < ALPHA,
        "Any lead": any(lead.sign for lead in ranking.leads.values()),
        "In the figure": any(ranking.is_established(*pair) for pair in pairwise(ranking.scores)),
        "Best under a complication": any(is_best for _, is_best in winners(study).values()),
        "Any pair under one": any(each.sign for each in compare(study, pairs(study)).values()),
        "Claim supported": "supported" in verdicts,
        "Claim contradicted": "contradicted" in verdicts,
    }


def rates(world: World, seeds: int, studies: int) -> dict[str, float]:
    rng, made = np.random.default_rng(0), Counter[str]()
    for _ in range(studies):
        made.update({kind: int(is_made) for kind, is_made in statements(study_of(world(rng, seeds))).items()})
    return {kind: times / studies for kind, times in made.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000, help="for each row (default: %(default)s)")
    studies = parser.parse_args().studies
    rows = {(name, seeds): rates(WORLDS[name], seeds, studies) for name in WORLDS for seeds in (3, 5)}
    print(pd.DataFrame(rows).T.to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
