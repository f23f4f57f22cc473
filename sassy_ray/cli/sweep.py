"""`sassy sweep`, and the same options for a study's own script."""

import argparse
import time
from collections.abc import Sequence
from dataclasses import fields

import psutil

from sassy_ray.cli import Parser, exit_status
from sassy_ray.common.terminal import count, say, shell_word, show
from sassy_ray.config.grid import Grid
from sassy_ray.config.request import Options, make_request
from sassy_ray.study.methods import METHODS
from sassy_ray.study.settings import AUGMENTS, OPTIMIZERS, PRECISIONS, PRESETS
from sassy_ray.study.trial import SELECTIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what to run").add_argument
    add(
        "--preset",
        metavar="|".join(PRESETS),
        help="default: $SASSY_PRESET, or demo; with --data, own for a table, else paper",
    )
    add(
        "--data",
        metavar="SOURCE",
        help="a folder, a zip file, a table, or clevr-hans3 or clevr-hans7 to download",
    )
    add("--out", metavar="PATH", help="the run's folder or s3:// URI (default: $SASSY_OUT, or runs/PRESET)")
    add(
        "--models", nargs="+", metavar="NAME", help="in place of the grid's; also timm/NAME, frozen:timm/NAME"
    )
    add("--complications", nargs="+", metavar="NAME", help="in place of the grid's, such as noise@0.5+small")
    add("--methods", nargs="+", metavar="NAME", help=f"{', '.join(METHODS)}; settings as in gce@q=0.5")
    add("--rules", metavar="FILE", help="the classes' rules, for logic_reasoner, xil and the report")
    add("--seeds", nargs="+", type=int, metavar="N", help="in place of the grid's or the preset's")
    add("--dry-run", action="store_true", help="print the trials, downloads and disk needed, and stop")
    add("--repair", action="store_true", help="also train again each trial whose stored files are damaged")
    add("--accept-changed-code", action="store_true", help="go on though your code changed, and record that")

    add = parser.add_argument_group("columns of a table, where their names do not tell").add_argument
    add("--label", metavar="COLUMN")
    add(
        "--group",
        nargs="+",
        metavar="COLUMN",
        help="a group is a class crossed with these; none for no groups",
    )
    add("--true-label", metavar="COLUMN", help="to score an audit by, never to train on")
    add("--image-column", metavar="COLUMN")

    add = parser.add_argument_group("settings, which a run cannot change once it has begun").add_argument
    add("--epochs", type=int, metavar="N", help="for every architecture")
    add("--lr", type=float, metavar="RATE", help="the starting rate, for every architecture")
    add("--batch-size", type=int, metavar="N", help="for every architecture")
    add(
        "--patience",
        type=int,
        metavar="N",
        help="stop a trial after N epochs with no better validation score",
    )
    add("--image-size", type=int, metavar="N", help="the side that images are resized to")
    add("--optimizer", metavar="|".join(OPTIMIZERS))
    add("--weight-decay", type=float, metavar="X")
    add("--augment", metavar="|".join(AUGMENTS), help="for models that train on pixels")
    add(
        "--select", metavar="RULE", help=f"of the epoch to keep: {', '.join(SELECTIONS)} (default: the first)"
    )
    add("--search", type=int, metavar="N", help="tune each row on N draws of settings, before its seeds run")
    add("--search-each", action="store_true", help="tune under each complication, and not only the base")
    add("--precision", metavar="|".join(PRECISIONS), help="of training and scoring (default: float32)")
    add("--slot-weights", metavar="published|bundled|FILE", help="the frozen Slot Attention")
    add("--imagenet-weights", metavar="torchvision|HF_MODEL|FILE|none", help="ResNet18's starting weights")

    add = parser.add_argument_group("where and how trials run").add_argument
    add("--address", help="a Ray cluster: auto, HOST:PORT or local (default: $RAY_ADDRESS, or local)")
    add("--gpus-per-trial", type=float, metavar="SHARE", help="0 to 1 (default: by the card's memory)")
    add(
        "--cuda-graphs", action="store_true", help="replay the steps of built-in models on tables or features"
    )
    add("--cpus-per-trial", type=int, metavar="N", help="cores and threads (default: the model's own)")
    cost = "work a kill may cost (default: %(default)s)"
    add("--checkpoint-seconds", type=float, default=Options.checkpoint_seconds, metavar="S", help=cost)


def run(arguments: argparse.Namespace, grid: Grid | None = None) -> int:
    options = Options(**{field.name: getattr(arguments, field.name) for field in fields(Options)})
    asked = make_request(grid or Grid(), options)

    from sassy_ray.runs.storage import Storage
    from sassy_ray.sweep.driver import sweep
    from sassy_ray.sweep.notices import describe

    if arguments.dry_run:
        show(describe(asked))
        return 0
    outcome = sweep(asked, time.time() - psutil.Process().create_time() if arguments.is_whole_process else 0)
    storage = Storage(outcome.out)
    shown = str(storage)  # without a URI's credentials
    show(f"{outcome.table}\n\n{outcome.findings}")
    show(f"\nThe report is {shown}/report.html, beside the tables, figures and Parquet files.")
    show(f"For the curves: tensorboard --logdir {storage.quoted('tensorboard')}")
    if outcome.failed:
        query = "".join(outcome.out.partition("?")[1:]) * storage.is_remote  # such as its endpoint
        where = shell_word(shown + query) if query else storage.quoted()
        say(
            f"{count(len(outcome.failed), 'trial')} failed. `sassy status {where}` "
            "tells why, and the same command tries again."
        )
    return 1 if outcome.failed else 0


def main(grid: Grid, argv: Sequence[str] | None = None) -> int:
    """Run a grid with the options of `sassy sweep`, from `argv` or the command line, to an exit status."""
    parser = Parser(description="Train or continue this study's grid.", allow_abbrev=False)
    add_arguments(parser)
    arguments = parser.parse_args(argv)
    arguments.is_whole_process = argv is None
    return exit_status(lambda: run(arguments, grid))
