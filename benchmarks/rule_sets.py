"""How often the Rule Learner recovers randomly drawn rules from true scene graphs."""

import argparse
import time
from collections import Counter
from contextlib import suppress

import numpy as np

from sassy_ray.clevr.logic.bits import Scenes
from sassy_ray.clevr.logic.learning import learn
from sassy_ray.clevr.scenes import sampler
from sassy_ray.clevr.scenes.dataset import planned_confounder
from sassy_ray.clevr.scenes.objects import FRONT, RIGHT, scene_table
from sassy_ray.clevr.scenes.patterns import WORDS, Pattern
from sassy_ray.clevr.scenes.rules import ClassRule, Rules
from sassy_ray.common.errors import InputError

CHECKED = 200  # fresh test scenes of each class, on which equivalent rules must all agree


def random_rules(rng: np.random.Generator) -> Rules:
    """Two to five classes of one to three descriptions, with confounders, counts, sides and rows."""

    def description(row: int) -> list[Pattern]:
        names = rng.choice(list(WORDS), len(WORDS), replace=False, p=[0.23, 0.23, 0.23, 0.23, 0.08])
        traits, asked = (
            [(str(name), str(rng.choice(WORDS[name]))) for name in names],
            rng.choice([1, 2, 3], p=[0.2, 0.5, 0.3]),
        )
        pattern = Pattern(
            tuple(sorted(traits[:asked])), tuple(traits[asked : asked + (rng.random() < 0.4)]), row
        )
        return [pattern] * rng.choice([1, 2, 3], p=[0.8, 0.15, 0.05])

    def rule() -> ClassRule:
        rows = [1, -1, 0] if (size := rng.integers(1, 4)) > 1 and rng.random() < 0.25 else [0, 0, 0]
        return ClassRule(tuple(each for row in rows[:size] for each in description(row)))

    while True:
        with suppress(InputError):
            sampler.check(rules := Rules(tuple(rule() for _ in range(rng.integers(2, 6))), max_objects=8))
            return rules


def true_tables(
    rules: Rules, each: int, rng: np.random.Generator, split: str = "train", most: int = 10
) -> tuple[np.ndarray, np.ndarray]:
    """Tables and labels of that many scenes for each class."""
    tables, labels = [], np.arange(each * len(rules.classes)) % len(rules.classes)
    for number, label in enumerate(labels.tolist()):
        with_also = rng.random() < rules.classes[label].also_share
        count = max(
            min(most, sampler.draw_count(rules, label, rng, with_also)), len(rules.wanted(label, with_also))
        )
        holds = planned_confounder(rules, split, label, number // len(rules.classes))
        things = sampler.draw_objects(rules, label, count, holds, rng, with_also)
        tables.append(scene_table({"objects": things, "directions": {"right": RIGHT, "front": FRONT}}))
    return np.array(tables), labels


def verdict(rules: Rules, found: list[dict], rng: np.random.Generator) -> str:
    """Other classes' rules can force a word on an object, so that no scene tells two rules apart."""
    pairs = zip(rules.classes, Rules.of_tables(found).classes, found, strict=True)
    if not (misses := [(true, ours, notes) for true, ours, notes in pairs if true.essence != ours.essence]):
        return "true"
    fresh = Scenes.of(true_tables(rules, CHECKED, rng, "test")[0])
    misses = [each for each in misses if (fresh.meet(each[0].patterns) != fresh.meet(each[1].patterns)).any()]
    return "equivalent" if not misses else "undecided" if all(n["undecided"] for *_, n in misses) else "wrong"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--scenes", type=int, default=3000, help="of each class, as in CLEVR-Hans")
    parser.add_argument(
        "--wrong", type=float, default=0, help="the share of labels that move on by one class"
    )
    options, tally = parser.parse_args(), Counter[str]()
    for seed in range(options.first_seed, options.first_seed + options.sets):
        rules = random_rules(rng := np.random.default_rng(seed))
        tables, labels = true_tables(rules, options.scenes, rng)
        labels = (labels + (rng.random(len(labels)) < options.wrong)) % len(rules.classes)
        started, found = time.process_time(), learn(tables, labels, len(rules.classes), 0)
        seconds = time.process_time() - started
        tally[said := verdict(rules, found, rng)] += 1
        print(f"{seed}: {len(rules.classes)} classes, {seconds:.1f} s, {said}", flush=True)
        if said != "true":
            print(f"  true: {rules}\n  ours: {Rules.of_tables(found)}")
    print(", ".join(f"{number} {said}" for said, number in tally.most_common()))


if __name__ == "__main__":
    main()
