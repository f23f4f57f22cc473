"""Compare `xrm` with plain training that sees no group, and with `reweight` that sees the true ones.

It takes the options of `sassy sweep`, trains in this process, and prints means over the seeds and folds. The
true groups are those that a complication plants, or those of --true-groups, or else the classes.
"""

import argparse
import csv
import tempfile
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import ours
import torch

from sassy_ray import Complication
from sassy_ray.cli.sweep import add_arguments
from sassy_ray.data.layout import SPLITS
from sassy_ray.methods.base import METHODS, PLAIN
from sassy_ray.metrics import Answers, accuracy, balanced_accuracy, group_counts
from sassy_ray.study.judging import NAMED
from sassy_ray.study.training_set import Grouping, TrainingSet
from sassy_ray.training.device import configure
from sassy_ray.training.loop import Trainer
from sassy_ray.training.spec import TrialSpec

Table = dict[str, dict[str, str]]  # the rows of a table in Waterbirds' form, by their image
TEST = "2"  # in its column `split`


def read_table(path: str) -> Table:
    with Path(path).open(newline="") as file:
        return {row["img_filename"]: row for row in csv.DictReader(file)}


def by_place(table: Table, images: TrainingSet, strength: float, rng: np.random.Generator) -> TrainingSet:
    """Give the images their true groups back."""
    places = np.zeros(images.rows.max() + 1, np.int64)
    places[images.rows] = [int(table[name]["place"]) for name in images.names]
    return images.regrouped(Grouping(places, ("place 0", "place 1"), tells_true_class=False))


def scores(spec: TrialSpec, method: str, table: Table, device: torch.device) -> list[float]:
    """Train a trial. Return its worst group, accuracy, balanced accuracy, and whether it weighted any up."""
    spec = replace(spec, method=METHODS[method])
    if table:
        true_groups = Complication("true_groups", partial(by_place, table), splits=SPLITS)
        spec = replace(spec, condition=spec.condition + true_groups)
    if method == PLAIN:  # a metric that is named stays, so planted groups do not pick the epoch
        spec = replace(spec, judging=replace(spec.judging, reason=NAMED))
    trainer = Trainer(spec, device)
    while not trainer.finished:
        trainer.run_epoch()

    test = spec.chosen("test")
    predictions = trainer.logits[f"{spec.settings.select}/test"].argmax(1).numpy()
    answers = Answers(test.labels, predictions, None, test.groups)
    if table:
        answers = answers.take(np.array([table[name]["split"] == TEST for name in test.names]))
    worst = min(right / images for right, images in group_counts(answers).values())
    is_mended = bool(METHODS[method].recorded_facts(trainer).get("upweighted_images"))
    return [worst, accuracy(answers), balanced_accuracy(answers), is_mended]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument(
        "--true-groups", help="a table with img_filename, place and split. Only its test images are scored."
    )
    arguments = parser.parse_args()
    table = read_table(arguments.true_groups) if arguments.true_groups else {}
    methods = arguments.methods or [PLAIN, "reweight", "xrm"]
    arguments.methods = None
    arguments.complications = arguments.complications or ["none"]
    device = configure(1, 0)

    with tempfile.TemporaryDirectory() as scratch:
        arguments.out = f"{scratch}/run"
        cells = defaultdict(list)
        for spec in ours.specs_of(arguments):
            ours.precompute(spec, device)
            cells[spec.trial.model, spec.trial.complication].append(spec)
        for (model, complication), specs in cells.items():
            for method in methods:
                trials = np.array([scores(spec, method, table, device) for spec in specs])
                worst, overall, balanced, _ = trials.mean(0)
                line = f"worst group {worst:.3f}, accuracy {overall:.3f}, balanced accuracy {balanced:.3f}"
                if method == "xrm":
                    line += f", groups used in {trials[:, -1].sum():.0f} of {len(specs)} trials"
                print(f"{model}+{method} under {complication}: {line}", flush=True)


if __name__ == "__main__":
    main()
