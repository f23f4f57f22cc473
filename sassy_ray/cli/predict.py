"""`sassy predict`: classifies new images with a finished trial's model."""

import argparse
import json
from typing import Any

from sassy_ray.common.terminal import visible

OBJECT_WORDS = ("size", "color", "material", "shape")  # in the order that they are spoken


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("folder", metavar="RUN", help="the run's folder or URI")
    add("images", nargs="+", metavar="IMAGE", help="files, or folders of them")
    add("--model", required=True)
    add("--complication", default="confounder", help="default: confounder, or none")
    add("--seed", type=int, default=0, help="default: 0")
    add("--fold", type=int, metavar="K", help="in a run with --folds (default: the first)")
    add(
        "--json",
        action="store_true",
        help="print image, label, class, probabilities and objects as a JSON list",
    )
    add("--trust-code", action="store_true", help="run the code that someone else's run holds for its model")


def run(options: argparse.Namespace) -> int:
    """Print the model's answer on each image, and return the exit status."""
    from sassy_ray.training.device import limit_threads
    from sassy_ray.training.trained import load_model

    limit_threads()
    model = load_model(
        options.folder,
        options.model,
        options.complication,
        options.seed,
        fold=options.fold,
        trust_code=options.trust_code,
    )
    answers = model.predict(options.images)
    if options.json:
        print(json.dumps(answers, indent=1))
    else:
        for answer in answers:
            print("\n".join(_lines(answer)))
    return 0


def _lines(answer: dict[str, Any]) -> list[str]:
    """Put one answer in words: its class, then any rule, and then any objects."""
    probability = max(answer["probabilities"])
    lines = [f"{visible(answer['image'])}: class {visible(answer['class'])} (probability {probability:.3f})"]
    if "rule" in answer:
        rule = answer["rule"] or "none"
        lines.append(f"  its rule, {rule}, holds with probability {answer['rule_probability']:.3f}")
    for thing in answer.get("objects", ()):
        words = " ".join(thing[attribute] for attribute in OBJECT_WORDS)
        if thing.get("meets"):
            lines.append(f"  {words:28}  <- {thing['meets']}")
        else:
            lines.append(f"  {words}")
    return lines
