"""Count how often a report's statements are false and its intervals miss, on studies with a known truth.

Each study draws its own test set and seeds, and is judged by the code that writes reports.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from worlds import Draw, RealAnswers, Resampled, Simulated, Trained, World

from sassy_ray.analysis.comparisons import Comparison, costs, method_gains, rank, winners
from sassy_ray.analysis.estimates import Estimate
from sassy_ray.analysis.estimation import of_results
from sassy_ray.analysis.gaps import gaps
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.trial_results import scored
from sassy_ray.clevr.claims import claims
from sassy_ray.clevr.paper import COMPLICATIONS, MODELS
from sassy_ray.data.dataset import Dataset
from sassy_ray.metrics import ACCURACY, AUROC, BALANCED_ACCURACY, ECE, F1, WORST_GROUP, Metric
from sassy_ray.runs.manifest import ComplicationInfo, Manifest, ModelInfo, PartInfo
from sassy_ray.study.settings import Training
from sassy_ray.study.trial import Trial

Truth = dict[str, float]  # each model's true score

FIRST, SECOND = MODELS[:2]
TIE = 0.01  # some truths are measured, so a smaller lead counts as none
UNEQUAL = (120, 33, 30, 22, 14, 4, 2)
BY_CLASS = (BALANCED_ACCURACY, F1, AUROC)
WORST = (WORST_GROUP,)
LEAD_IN_WORST = ([0.9, 0.9, 0.5, 0.7], [0.85, 0.85, 0.7, 0.8])

CASES: dict[str, World] = {
    "300 images": Simulated([150, 150], (ACCURACY, F1, AUROC, ECE)),
    "30 images": Simulated([15, 15], (ACCURACY, AUROC, ECE), overconfidence=2),
    "Seeds that all agree": Simulated([150, 150], seed_noise=0),
    "Ten seeds": Simulated([150, 150], seeds=10, complications=1),
    "Lucky seeds, unequally so": Simulated([500, 500], accuracies=(0.7, 0.7), luck=(0.01, 0.1)),
    "Four models, two tied first": Simulated([150, 150], accuracies=(0.6, 0.6, 0.8, 0.8), luck=[0.03] * 4),
    "The paper's grid": Simulated([100] * 3, accuracies=[0.8] * 4, complications=5, luck=[0.03] * 4),
    "Nearly perfect": Simulated([50, 50], (ACCURACY, AUROC), (0.97, 0.97), seed_noise=0),
    "10 subjects of about 20 images": Simulated([5, 5], images_per_unit=20, units_span_groups=True),
    "40 subjects of about 8 images": Simulated([20, 20], (ACCURACY, F1, AUROC, ECE), images_per_unit=8),
    "Classes of 120 to 2": Simulated(UNEQUAL, BY_CLASS, seed_noise=0),
    "Classes of 120 to 2, the rare ones neglected": Simulated(
        UNEQUAL, BY_CLASS, (0.6, (0.95, 0.85, 0.8, 0.7, 0.5, 0.25, 0.15)), seed_noise=0, complications=1
    ),
    "5 classes of 3": Simulated([3] * 5, (BALANCED_ACCURACY,), (0.85, 0.85), seed_noise=0, complications=1),
    "40 classes of 3": Simulated([3] * 40, (BALANCED_ACCURACY, F1), complications=1),
    "40 classes of 1": Simulated([1] * 40, (BALANCED_ACCURACY,), (0.5, 0.5), seed_noise=0, complications=1),
    "4 groups of 10": Simulated([10] * 4, WORST, classes=2),
    "20 groups of 25": Simulated([25] * 20, WORST, (0.9, 0.9), 2, seed_noise=0, complications=1),
    "20 groups of 25, against one low": Simulated([25] * 20, WORST, (0.7, [0.7] + [0.95] * 19), 2),
    "20 groups of 25, with five noisy seeds": Simulated(
        [25] * 20, WORST, (0.7, [0.7] + [0.95] * 19), 2, seeds=5, seed_noise=0.9
    ),
    "A small group just below a large": Simulated(
        [400, 400, 12, 12], WORST, ([0.65, 0.9, 0.9, 0.9], [0.7, 0.9, 0.65, 0.9]), 2, seed_noise=0
    ),
    "Groups of 60 to 10 subjects": Simulated([60, 60, 15, 10], WORST, classes=2, images_per_unit=3),
    "Each seed has its own worst group": Simulated([100] * 4, WORST, classes=2, group_luck=0.3),
    "A lead of 0.2 in the worst of 4 groups of 25": Simulated(
        [25] * 4, WORST, LEAD_IN_WORST, 2, complications=1, has_a_leader=True
    ),
    "A lead of 0.2 in the worst of 4 groups of 100": Simulated(
        [100] * 4, WORST, LEAD_IN_WORST, 2, complications=1, has_a_leader=True
    ),
    "5 folds, with nothing to learn": Trained(200, signal=0),
    "5 folds, weak models": Trained(200, signal=0.3),
    "5 folds, like models": Trained(200, signal=0.7, shared_features=16),
    "5 folds, over training sets": Trained(200, signal=0.5, over_training_sets=True),
}
# An interval makes no promise here. It shows what one split leaves out.
BEYOND_THE_PROMISE: dict[str, World] = {
    "One split, over training sets": Trained(2000, signal=0.5, folds=0, over_training_sets=True)
}


def real_cases(run: str) -> dict[str, World]:
    real = RealAnswers.of(run)
    return {
        f"{run}, 100 images": Resampled(real, 100),
        f"{run}, 1,000 images": Resampled(real, 1000),
        f"{run}, a lead of 0.05": Resampled(real, 1000, lead=0.05),
    }


def study_of(draw: Draw) -> Study:
    """Make a study under the paper's names, in which every model but the first is a method of the first."""
    counts = {"train": 0, "val": 0, "test": draw.sample.images}
    classes = 1 + max(int(max(each.labels.max(), each.predictions.max())) for each in draw.answers.values())
    data = Dataset("CLEVR-Hans3", "", classes, counts, rendered=False)
    group_names = [f"group {number}" for number in range(draw.answers[0, 0, 0].groups.max() + 1)]
    results = {}
    for (model, complication, seed), answers in draw.answers.items():
        trial = Trial(MODELS[model], COMPLICATIONS[complication], seed)
        results[trial] = scored(answers, draw.sample, data, group_names)
    manifest = Manifest(
        preset="paper",
        data=data,
        training={},
        models={name: _model_info(name) for name in MODELS},
        complications={name: ComplicationInfo(name, [PartInfo(name, 1, "")]) for name in COMPLICATIONS},
        trials=list(results),
    )
    return Study([], manifest, "last", results)


def _model_info(name: str) -> ModelInfo:
    plain = ModelInfo(
        title=name,
        perception="",
        reasoner="",
        parameters=0,
        trainable_parameters=0,
        training=Training(),
        cosine=True,
    )
    return plain if name == FIRST else replace(plain, architecture=FIRST, method=name)


def statements(study: Study, draw: Draw, truth: Truth) -> dict[str, bool]:
    """Tell, for each kind of statement that the study can test, whether its report makes a false one."""

    def is_false(comparison: Comparison, first: str, second: str) -> bool:
        return comparison.sign != 0 and comparison.sign * (truth[first] - truth[second]) < TIE

    def is_truly_best(model: str) -> bool:
        return all(truth[model] >= truth[other] + TIE for other in truth if other != model)

    ranking = rank(study, list(study.complications))
    assert ranking
    under_each = winners(study).values()
    made = {
        "Best": ranking.is_best and not is_truly_best(ranking.leader),
        "Best under one": any(each.is_best and not is_truly_best(each.leader) for each in under_each),
        "Lead": any(is_false(lead, *pair) for pair, lead in ranking.leads.items()),
        "Helps": any(is_false(gain, model, FIRST) for (model, _), gain in method_gains(study).items()),
    }
    if changes := costs(study):
        made["Cost"] = any(change.sign for change in changes.values())
    is_first_metric = study.metric == next(iter(draw.truth))  # a gap is the same under every metric
    if draw.has_equal_groups and is_first_metric and (found := gaps(study, study.base)):
        made["Gap"] = any(gap.is_shown for gap in found.values())
    if len(study.complications) == len(COMPLICATIONS):  # the paper's grid, whose models are equal here
        made["Claim"] = any(claim.verdict != "undecided" for claim in claims(study))
    if draw.has_a_leader:
        made["Power"] = ranking.is_best and is_truly_best(ranking.leader)
    return made


def coverage(study: Study, metric: Metric, truth: Truth) -> dict[str, bool]:
    """Tell whether each kind of interval holds the truth: under one complication, and over them all."""
    covers: dict[str, bool] = {}
    for complications in ([study.base], list(study.complications)):
        firsts, seconds = (
            [[study.finished((model, name))[seed] for name in complications] for seed in study.seeds]
            for model in (FIRST, SECOND)
        )
        lead = truth[FIRST] - truth[SECOND]
        covers |= {
            f"first, {complications}": _covers(of_results(study, firsts, metric=metric), truth[FIRST]),
            f"second, {complications}": _covers(of_results(study, seconds, metric=metric), truth[SECOND]),
            f"lead, {complications}": _covers(of_results(study, firsts, seconds, metric), lead),
        }
    return covers


def _covers(estimate: Estimate | None, truth: float) -> bool:
    assert estimate and estimate.interval
    return estimate.interval.low <= truth <= estimate.interval.high


def rates(world: World, studies: int) -> dict[str, dict[str, float]]:
    """Return, by metric, the share of studies with each false statement, and the lowest coverage.

    Where one model is truly best, `Power` is the share that say so.
    """
    rng = np.random.default_rng(0)
    made: dict[Metric, list[dict[str, bool]]] = defaultdict(list)
    covered: dict[Metric, list[dict[str, bool]]] = defaultdict(list)
    for _ in range(studies):
        draw = world.draw(rng)
        drawn = study_of(draw)
        for metric, scores in draw.truth.items():
            truth = dict(zip(drawn.models, scores.tolist(), strict=True))
            covered[metric].append(coverage(drawn, metric, truth))
            if metric.higher_is_better:
                made[metric].append(statements(replace(drawn, metric=metric), draw, truth))
    return {
        metric.name: _shares(made[metric]) | {"Coverage": min(_shares(covered[metric]).values())}
        for metric in covered
    }


def _shares(studies: Iterable[dict[str, bool]]) -> dict[str, float]:
    return {str(kind): share for kind, share in pd.DataFrame(studies).astype(float).mean().items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "runs", nargs="*", help="finished runs with two models, whose answers make more cases"
    )
    parser.add_argument("--studies", type=int, default=400, help="for each case (default: %(default)s)")
    parser.add_argument("--only", default="", help="run only the cases whose names contain this")
    arguments = parser.parse_args()
    cases = CASES | BEYOND_THE_PROMISE
    for run in arguments.runs:
        cases |= real_cases(run)
    rows: dict[tuple[str, str], dict[str, float]] = {}
    for name, world in cases.items():
        if arguments.only in name:
            rows |= {(name, metric): row for metric, row in rates(world, arguments.studies).items()}
    print(pd.DataFrame(rows).T.to_string(float_format="{:.1%}".format, na_rep=""))


if __name__ == "__main__":
    main()
