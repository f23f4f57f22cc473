"""`sassy export`: writes a trial's model as a file that runs without this package."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("folder", metavar="RUN", help="the run's folder or URI")
    add(
        "--out",
        required=True,
        metavar="FILE",
        help="NAME.onnx or NAME.pt2; NAME.json and a card go beside it",
    )
    add("--model", help="default: the best row on validation, which the report recommends")
    add("--complication", help="default: confounder or none, or else the first")
    add("--seed", type=int, help="default: the row's first")
    add("--fold", type=int, metavar="K", help="in a run with --folds (default: the first)")
    add("--trust-code", action="store_true", help="run the code that someone else's run holds for its model")


def run(options: argparse.Namespace) -> int:
    """Export the model, and return the exit status."""
    from sassy_ray.exporting.driver import export

    export(
        options.folder,
        options.out,
        model=options.model,
        complication=options.complication,
        seed=options.seed,
        fold=options.fold,
        trust_code=options.trust_code,
    )
    return 0
