"""`sassy rules`"""

import argparse
import json

from sassy_ray.common.terminal import one_line, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="RUN", help="the run's folder or URI")
    add("--model", default="rule_learner", help="default: rule_learner")
    add("--complication", help="default: confounder or none, or else the first")
    add("--seed", type=int, help="default: the first")
    add("--json", action="store_true", help="print the classes and their evidence as a JSON list")


def run(options: argparse.Namespace) -> int:
    from sassy_ray.clevr.logic.rule_text import NO_FIT, as_file, fits
    from sassy_ray.runs.diagnoses import learned_rules, matching
    from sassy_ray.runs.opening import require_manifest
    from sassy_ray.runs.records import recorded
    from sassy_ray.runs.storage import Storage

    run = require_manifest(storage := Storage(options.folder))
    trial = matching(run, recorded(storage, run.trials), options.model, options.complication, options.seed)
    classes = learned_rules(storage, run, trial).content
    titles = [one_line(run.data.class_title(label)) for label in range(len(classes))]
    heading = f"Learned by {one_line(str(trial))}. Brackets mark suspected confounders."
    print(json.dumps(classes, indent=1) if options.json else as_file(heading, classes, titles))
    if unfit := sum(not fits(each) for each in classes):
        warn(f"{NO_FIT} {unfit} of the {len(classes)} classes.")
    return 0
