"""Count how often each kind of statement in a report is made, on simulated studies of the paper's grid.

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
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.trial_results import TrialResult
from sassy_ray.clevr import paper
from sassy_ray.clevr.claims import claims
from sassy_ray.data.dataset import Dataset
from sassy_ray.metrics import ACCURACY
from sassy_ray.runs.manifest import ComplicationInfo, Manifest, ModelInfo
from sassy_ray.study.settings import Training
from sassy_ray.study.trial import Trial

# Given a number of seeds, a world draws a study's test accuracies: (models, complications, seeds).
World = Callable[[np.random.Generator, int], np.ndarray]
SHAPE = len(paper.MODELS), len(paper.COMPLICATIONS)
SPREAD = 0.02  # the standard deviation of test accuracy between seeds


def independent(rng: np.random.Generator, seeds: int) -> np.ndarray:
    """Draw equal models, which seeds and complications affect alike."""
    return rng.uniform(0.6, 0.8, (SHAPE[1], seeds)) + rng.normal(0, SPREAD, (*SHAPE, seeds))


def lucky_seeds(rng: np.random.Generator, seeds: int) -> np.ndarray:
    """Draw equal models, each of which a seed lifts or lowers under every complication alike."""
    return 0.7 + rng.normal(0, SPREAD, (SHAPE[0], 1, seeds)) + rng.normal(0, SPREAD / 10, (*SHAPE, seeds))


def unequal_spreads(rng: np.random.Generator, seeds: int) -> np.ndarray:
    """Draw equal models with lucky seeds, of which some vary far more than others."""
    return 0.7 + (lucky_seeds(rng, seeds) - 0.7) * np.array([0.1, 0.3, 1, 3])[:, None, None]


def few_images(rng: np.random.Generator, seeds: int) -> np.ndarray:
    """Draw equal models on 12 test images, where ties are common."""
    return rng.binomial(12, 0.7, (*SHAPE, seeds)) / 12


def ahead_by(lead: float) -> World:
    """Return a world in which the Concept Learner leads the three others under every complication."""
    return lambda rng, seeds: independent(rng, seeds) + np.array([0, 0, 0, lead])[:, None, None]


NOTHING_DIFFERS: dict[str, World] = {
    "Equal models": independent,
    "Equal, with lucky seeds": lucky_seeds,
    "Equal, with unequal spreads": unequal_spreads,
    "Equal, on 12 images": few_images,
}
WORLDS = NOTHING_DIFFERS | {f"One leads by {lead}": ahead_by(lead) for lead in (0.05, 0.1)}


def study_of(accuracy: np.ndarray) -> Study:
    """Make a study of the paper's grid from its test accuracies, (models, complications, seeds)."""
    seeds = range(accuracy.shape[2])
    trials = [Trial(*cell) for cell in product(paper.MODELS, paper.COMPLICATIONS, seeds)]
    manifest = Manifest(
        preset="paper",
        data=Dataset("CLEVR-Hans3", "", paper.CLASSES, paper.COUNTS, rendered=False),
        training={},
        models={name: _model_info(name) for name in paper.MODELS},
        complications={name: ComplicationInfo(name, []) for name in paper.COMPLICATIONS},
        trials=trials,
    )
    results = {
        trial: TrialResult(history={}, epoch=1, test_scores={ACCURACY.column("test"): score})
        for trial, score in zip(trials, accuracy.ravel().tolist(), strict=True)
    }
    return Study([], manifest, "last", results)


def _model_info(name: str) -> ModelInfo:
    return ModelInfo(
        title=name,
        perception="",
        reasoner="",
        parameters=0,
        trainable_parameters=0,
        training=Training(),
        cosine=True,
    )


def statements(study: Study) -> dict[str, bool]:
    """Tell, for each kind of statement, whether the study's report makes at least one."""
    ranking = rank(study, paper.COMPLICATIONS)
    assert ranking
    verdicts = {claim.verdict for claim in claims(study)}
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
    """Return the share of simulated studies whose report makes each kind of statement."""
    rng = np.random.default_rng(0)
    made = Counter[str]()
    for _ in range(studies):
        study = study_of(world(rng, seeds))
        for kind, is_made in statements(study).items():
            made[kind] += int(is_made)
    return {kind: times / studies for kind, times in made.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000, help="for each row (default: %(default)s)")
    studies = parser.parse_args().studies
    rows = {(name, seeds): rates(WORLDS[name], seeds, studies) for name in WORLDS for seeds in (3, 5)}
    print(pd.DataFrame(rows).T.to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
