"""Count how often the Rule Learner recovers randomly drawn rules from true scene graphs."""

import argparse
import time
from collections import Counter
from typing import Any

import numpy as np

from sassy_ray.clevr.logic.bits import Scenes
from sassy_ray.clevr.logic.learning import learn
from sassy_ray.clevr.scenes import sampler
from sassy_ray.clevr.scenes.dataset import planned_confounder
from sassy_ray.clevr.scenes.objects import FRONT, RIGHT, scene_table
from sassy_ray.clevr.scenes.patterns import WORDS, Pattern
from sassy_ray.clevr.scenes.rules import ClassRule, Rules
from sassy_ray.common.errors import InputError

FRESH_SCENES = 200  # test scenes of each class, on which equivalent rules must all agree


def random_rules(rng: np.random.Generator) -> Rules:
    """Draw two to five classes' rules, again and again until scenes can be made for them."""
    while True:
        try:
            classes = tuple(_random_rule(rng) for _ in range(rng.integers(2, 6)))
            rules = Rules(classes, max_objects=8)
            sampler.check(rules)
        except InputError:
            continue
        return rules


def _random_rule(rng: np.random.Generator) -> ClassRule:
    """Draw one to three descriptions of objects. Sometimes the first must stand in front of the second."""
    size = rng.integers(1, 4)
    is_ordered = size > 1 and rng.random() < 0.25
    rows = [1, -1, 0] if is_ordered else [0, 0, 0]
    patterns = []
    for row in rows[:size]:
        patterns += _random_description(rng, row)
    return ClassRule(tuple(patterns))


def _random_description(rng: np.random.Generator, row: int) -> list[Pattern]:
    """Draw a pattern of one to three words, perhaps with a confounder, and repeat it for each object."""
    attributes = rng.choice(list(WORDS), len(WORDS), replace=False, p=[0.23, 0.23, 0.23, 0.23, 0.08])
    traits = [(str(attribute), str(rng.choice(WORDS[attribute]))) for attribute in attributes]
    required = rng.choice([1, 2, 3], p=[0.2, 0.5, 0.3])
    confounder = traits[required : required + 1] if rng.random() < 0.4 else []
    pattern = Pattern(tuple(sorted(traits[:required])), tuple(confounder), row)
    objects = rng.choice([1, 2, 3], p=[0.8, 0.15, 0.05])
    return [pattern] * objects


def true_tables(
    rules: Rules, each: int, rng: np.random.Generator, split: str = "train", most: int = 10
) -> tuple[np.ndarray, np.ndarray]:
    """Draw `each` scenes for each class, of up to `most` objects, and return their tables and labels."""
    classes = len(rules.classes)
    labels = np.arange(each * classes) % classes
    tables = []
    for number, label in enumerate(labels.tolist()):
        with_also = rng.random() < rules.classes[label].also_share
        drawn_count = sampler.draw_count(rules, label, rng, with_also)
        count = max(min(most, drawn_count), len(rules.wanted(label, with_also)))
        holds = planned_confounder(rules, split, label, number // classes)
        things = sampler.draw_objects(rules, label, count, holds, rng, with_also)
        tables.append(scene_table({"objects": things, "directions": {"right": RIGHT, "front": FRONT}}))
    return np.array(tables), labels


def verdict(rules: Rules, learned: list[dict[str, Any]], rng: np.random.Generator) -> str:
    """Judge the learned rules to be "true", "equivalent", "undecided" or "wrong".

    Two rules are equivalent if no scene tells them apart. That happens where other classes' rules force a
    word on an object.
    """
    truths = rules.classes
    ours = Rules.of_tables(learned).classes
    different = [label for label in range(len(truths)) if truths[label].essence != ours[label].essence]
    if not different:
        return "true"

    tables, _ = true_tables(rules, FRESH_SCENES, rng, "test")
    scenes = Scenes.of(tables)
    missed = []
    for label in different:
        if (scenes.meet(truths[label].patterns) != scenes.meet(ours[label].patterns)).any():
            missed.append(label)
    if not missed:
        return "equivalent"
    if all(learned[label]["undecided"] for label in missed):
        return "undecided"
    return "wrong"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--scenes", type=int, default=3000, help="of each class, as in CLEVR-Hans")
    parser.add_argument(
        "--wrong", type=float, default=0, help="the share of labels that move on by one class"
    )
    options = parser.parse_args()

    tally = Counter[str]()
    for seed in range(options.first_seed, options.first_seed + options.sets):
        rng = np.random.default_rng(seed)
        rules = random_rules(rng)
        classes = len(rules.classes)
        tables, labels = true_tables(rules, options.scenes, rng)
        is_wrong = rng.random(len(labels)) < options.wrong
        labels = np.where(is_wrong, (labels + 1) % classes, labels)

        started = time.process_time()
        learned = learn(tables, labels, classes, 0)
        seconds = time.process_time() - started

        outcome = verdict(rules, learned, rng)
        tally[outcome] += 1
        print(f"{seed}: {classes} classes, {seconds:.1f} s, {outcome}", flush=True)
        if outcome != "true":
            print(f"  true: {rules}\n  ours: {Rules.of_tables(learned)}")
    print(", ".join(f"{number} {outcome}" for outcome, number in tally.most_common()))


if __name__ == "__main__":
    main()
