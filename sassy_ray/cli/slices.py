"""The `sassy slices` command, which names the parts of a class in which a model is weak."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("folder", metavar="RUN", help="the run's folder or URI")
    add("--model", help="default: the one that leads on validation")
    add("--complication", help="default: confounder or none, or else the first")
    add("--json", action="store_true", help="print class, description, accuracy and images for each slice")
    add("--trust-code", action="store_true", help="run the code that someone else's run holds for its model")


def run(options: argparse.Namespace) -> int:
    """Print the slices that the sweep stored if they are of this model, and else look for them."""
    from sassy_ray.diagnosis.finished import FinishedTrial
    from sassy_ray.diagnosis.output import Output
    from sassy_ray.diagnosis.slices.diagnosis import SLICES, ranked_on_validation
    from sassy_ray.diagnosis.trial_choice import choose_trial
    from sassy_ray.runs.diagnoses import read_diagnoses
    from sassy_ray.runs.opening import open_run

    storage, manifest = open_run(options.folder)
    ranked = ranked_on_validation(storage, manifest)
    trial = choose_trial(manifest, ranked, options.model, options.complication, seed=None)
    finished = FinishedTrial(storage, manifest, trial, options.trust_code)
    stored = {result.trial: result for result in SLICES.results_among(read_diagnoses(storage))}
    result = stored.get(trial) or SLICES.compute(finished)
    SLICES.show(finished, result, Output(options.json, storage))
    return 0
