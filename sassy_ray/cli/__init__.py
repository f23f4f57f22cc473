"""The `sassy` command. Each subcommand is a module here, with `add_arguments(parser)` and `run(options)`.

Those modules import heavy libraries only inside `run`, so that help and mistakes come at once.
"""

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module

from sassy_ray.cli.running import Parser, exit_status

COMMANDS = {
    "sweep": "train a grid of models, complications and seeds, or continue one",
    "status": "show each trial of a run: done, running, failed or waiting",
    "report": "write tables, figures and report.html from a run's Parquet files",
    "aws": "after a sweep on AWS: its report, and the removal of what `ray up` made",
    "evaluate": "score a run's models on other labelled data, such as another clinic's",
    "predict": "classify images with a trial's trained model",
    "export": "write a trained model as an ONNX or .pt2 file, with a model card",
    "explain": "show what a trained model relies on, as a whole or in given images",
    "slices": "find the parts of a class in which a model is weak, though nobody labelled them",
    "rules": "print the rules that a Rule Learner found, as a rule file",
    "audit": "rank the training images by how likely their labels are to be wrong",
    "render": "write a dataset of rendered scenes in the CLEVR-Hans layout",
    "pretrain": "train Slot Attention on scene graphs",
    "perceive": "score Slot Attention weights against scene graphs",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand that `argv` or the command line names, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = Parser(prog="sassy", description="Measure how robust an architecture is to bad training data.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    commands = {
        name: subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for name, summary in COMMANDS.items()
    }
    if not words or words[0] not in commands:
        parser.parse_args(words)  # which prints the help, or what is wrong
        return 2

    command = commands[words[0]]
    module = import_module(f"sassy_ray.cli.{words[0]}")
    module.add_arguments(command)
    # Intermixed, so that a list of images may follow the options.
    options = command.parse_intermixed_args(words[1:], argparse.Namespace(is_whole_process=argv is None))
    return exit_status(partial(module.run, options))
