"""The `sassy rules` command, which prints the rules that a Rule Learner found."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("folder", metavar="RUN", help="the run's folder or URI")
    add("--model", default="rule_learner", help="default: rule_learner")
    add("--complication", help="default: confounder or none, or else the first")
    add("--seed", type=int, help="default: the first")
    add("--fold", type=int, metavar="K", help="in a run with --folds (default: the first)")
    add("--json", action="store_true", help="print the classes and their evidence as a JSON list")


def run(options: argparse.Namespace) -> int:
    """Print a trial's rules as a rule file, or as JSON."""
    from sassy_ray.clevr.diagnoses.learned_rules import LEARNED_RULES
    from sassy_ray.diagnosis.finished import FinishedTrial
    from sassy_ray.diagnosis.output import Output
    from sassy_ray.diagnosis.trial_choice import choose_trial
    from sassy_ray.runs.folds import say_which_fold
    from sassy_ray.runs.opening import open_run
    from sassy_ray.runs.records import recorded

    storage, manifest = open_run(options.folder)
    candidates = recorded(storage, manifest.trials)
    trial = choose_trial(
        manifest, candidates, options.model, options.complication, options.seed, options.fold
    )
    say_which_fold(manifest, trial)
    finished = FinishedTrial(storage, manifest, trial)
    LEARNED_RULES.show(finished, LEARNED_RULES.compute(finished), Output(options.json, storage))
    return 0
