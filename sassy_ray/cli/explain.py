"""The `sassy explain` command, which shows what a trained model relies on."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("folder", metavar="RUN", help="the run's folder or URI")
    add("images", nargs="*", metavar="IMAGE", help="to explain one by one, in place of the model as a whole")
    add("--model", help="default: the one that the report recommends")
    add("--complication", help="default: confounder or none, or else the first")
    add("--seed", type=int, help="default: the first")
    add("--fold", type=int, metavar="K", help="in a run with --folds (default: the first)")
    add("--json", action="store_true")
    add("--out", metavar="DIR", help="for the pictures of the maps (default: RUN/explanations)")
    add("--trust-code", action="store_true", help="run the code that someone else's run holds for its model")


def run(options: argparse.Namespace) -> int:
    """Explain a trial's answers on the given images, or with no images, its model as a whole."""
    from sassy_ray.diagnosis.explanation import explain_images, explain_model
    from sassy_ray.diagnosis.on_request import find_trial
    from sassy_ray.diagnosis.output import Output
    from sassy_ray.runs.folds import say_which_fold
    from sassy_ray.runs.storage import Storage

    finished = find_trial(
        options.folder, options.model, options.complication, options.seed, options.fold, options.trust_code
    )
    say_which_fold(finished.manifest, finished.trial)
    if options.out:
        output = Output(options.json, Storage(options.out))
    else:
        output = Output(options.json, finished.storage, f"explanations/{finished.trial.path}/")

    if options.images:
        explain_images(finished, options.images, output)
    else:
        explain_model(finished, output)
    return 0
