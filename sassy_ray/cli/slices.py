"""The `sassy slices` command, which names the parts of a class in which a model is weak."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("folder", metavar="RUN", help="the run's folder or URI")
    add("--model", help="default: the one that the report recommends")
    add("--complication", help="default: confounder or none, or else the first")
    add("--json", action="store_true", help="print class, description, accuracy and images for each slice")
    add("--trust-code", action="store_true", help="run the code that someone else's run holds for its model")


def run(options: argparse.Namespace) -> int:
    """Print the slices that the sweep stored if they are of this model, and else look for them."""
    from sassy_ray.diagnosis.on_request import find_slices
    from sassy_ray.diagnosis.output import Output
    from sassy_ray.diagnosis.slices.diagnosis import SLICES

    finished, result, _ = find_slices(options.folder, options.model, options.complication, options.trust_code)
    SLICES.show(finished, result, Output(options.json, finished.storage))
    return 0
