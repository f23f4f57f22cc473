"""Compare the heads on frozen backbones with scikit-learn's logistic regression, tuned on the same val.

It takes the options of `sassy sweep`, and scores the data as it is, by the run's metric.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import ours
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from sassy_ray.cli.sweep import add_arguments
from sassy_ray.inputs.base import Feed
from sassy_ray.metrics import Answers, Metric
from sassy_ray.training.device import configure
from sassy_ray.training.loop import Trainer
from sassy_ray.training.spec import TrialSpec

PENALTIES = np.logspace(-4, 1, 11)  # scikit-learn's C


class Fit(NamedTuple):
    """One fitted head."""

    score: float  # on test
    seconds: float  # of the processor


def score(metric: Metric, probabilities: np.ndarray, feed: Feed) -> float:
    """Score the answers for a split."""
    answers = Answers(feed.labels.numpy(), probabilities.argmax(1), probabilities, feed.groups.numpy())
    result = metric(answers)
    assert result is not None, f"the data is too small for {metric.title}"
    return result


def our_head(trainer: Trainer, metric: Metric) -> Fit:
    """Train to the end, and score the selected epoch."""
    started = time.process_time()
    while not trainer.finished:
        trainer.run_epoch()
    probabilities = trainer.logits[f"{trainer.spec.settings.select}/test"].softmax(1).numpy()
    return Fit(score(metric, probabilities, trainer.feeds["test"]), time.process_time() - started)


def tuned_regression(feeds: dict[str, Feed], metric: Metric) -> Fit:
    """Fit standardised features under each penalty, and score the one that is best on val by the metric."""
    started = time.process_time()
    raw = {split: feed.inputs(torch.arange(len(feed))).flatten(1).numpy() for split, feed in feeds.items()}
    scaler = StandardScaler().fit(raw["train"])
    features = {split: scaler.transform(values) for split, values in raw.items()}

    regression = LogisticRegression(max_iter=5000, warm_start=True)
    scores: dict[str, list[float]] = {"val": [], "test": []}
    for penalty in PENALTIES:
        regression.set_params(C=penalty).fit(features["train"], feeds["train"].labels.numpy())
        for split in scores:
            scores[split].append(score(metric, regression.predict_proba(features[split]), feeds[split]))
    return Fit(scores["test"][np.argmax(scores["val"])], time.process_time() - started)


def compare(specs: list[TrialSpec]) -> str:
    """Say how both sides do on one row's trials."""
    device = configure(1, 0)
    heads = []
    regressions: dict[int | None, Fit] = {}
    for spec in specs:
        ours.precompute(spec, device)
        trainer = Trainer(spec, device)
        metric = spec.judging.metric_for(spec.chosen("val"))
        heads.append(our_head(trainer, metric))
        if spec.trial.fold not in regressions:  # the seeds share it
            regressions[spec.trial.fold] = tuned_regression(trainer.feeds, metric)

    head = Fit(*np.mean(heads, axis=0))
    regression = Fit(*np.mean(list(regressions.values()), axis=0))
    return (
        f"{metric.title} {head.score:.3f} in {head.seconds:.1f} s; scikit-learn {regression.score:.3f} in "
        f"{regression.seconds:.1f} s; difference {head.score - regression.score:+.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        arguments.out = f"{scratch}/run"
        arguments.complications = ["none"]
        rows = defaultdict(list)
        for spec in ours.specs_of(arguments):
            rows[spec.trial.model].append(spec)
        for model, specs in rows.items():
            print(f"{model}: {compare(specs)}", flush=True)


if __name__ == "__main__":
    main()
