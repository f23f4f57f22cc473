"""`sassy sweep`, and the same options for a study's own script."""

import argparse
import time
from collections.abc import Sequence
from typing import Any, get_args, get_origin

import psutil
from pydantic.fields import FieldInfo

from sassy_ray.cli.running import Parser, exit_status
from sassy_ray.common.options import choices_of, flag, options_of, usage_of
from sassy_ray.common.terminal import count, say, shell_word, show
from sassy_ray.config.grid import Grid
from sassy_ray.config.options import GROUPS, Options
from sassy_ray.config.presets import PRESETS
from sassy_ray.methods.base import METHODS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add a flag for every option, under its group's heading."""
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="print how the data is read, and the trials, downloads and disk needed, and stop",
    )
    for group in GROUPS:
        section = parser.add_argument_group(str(group.__doc__).rstrip("."))
        for name, field in options_of(group).items():
            section.add_argument(flag(name), **flag_keywords(field))
    parser.epilog = f"The presets are {', '.join(PRESETS)}. The methods are {', '.join(METHODS)}."


def run(arguments: argparse.Namespace, grid: Grid | None = None) -> int:
    """Train or describe a grid, print the outcome, and return the exit status."""
    options = Options(**{name: getattr(arguments, name) for group in GROUPS for name in options_of(group)})
    if grid is None:
        grid = Grid()

    if arguments.dry_run:
        _dry_run(grid, options)
        return 0

    from sassy_ray.runs.storage import Storage
    from sassy_ray.sweep.driver import sweep

    waited = time.time() - psutil.Process().create_time() if arguments.is_whole_process else 0
    result = sweep(grid, options, waited)
    storage = Storage(result.out)  # which prints without a URI's credentials
    show(f"{result.table}\n\n{result.findings}")
    show(f"\nThe report is {storage}/report.html, beside the tables, figures and Parquet files.")
    show(f"For the curves: tensorboard --logdir {storage.quoted('tensorboard')}")
    if not result.failed:
        return 0

    location = storage.quoted()
    if storage.is_remote and "?" in result.out:  # the query may name its endpoint
        location = shell_word(f"{storage}?{result.out.partition('?')[2]}")
    say(
        f"{count(len(result.failed), 'trial')} failed. `sassy status {location}` "
        "tells why, and the same command tries again."
    )
    return 1


def main(grid: Grid, argv: Sequence[str] | None = None) -> int:
    """Run a grid as a command with the options of `sassy sweep`, and return its exit status.

    Parameters
    ----------
    grid
        What to train.
    argv
        The command's arguments. By default those of this process.

    Example
    -------
    >>> raise SystemExit(main(Grid(["concept_learner"], ["confounder", "noise"])))  # doctest: +SKIP
    """
    parser = Parser(description="Train or continue this study's grid.", allow_abbrev=False)
    add_arguments(parser)
    arguments = parser.parse_args(argv)
    arguments.is_whole_process = argv is None
    return exit_status(lambda: run(arguments, grid))


def _dry_run(grid: Grid, options: Options) -> None:
    """Print the data first, since looking up a model may take much longer, and then the plan."""
    from sassy_ray.config.request import resolve_data, run_location
    from sassy_ray.runs.opening import find_run
    from sassy_ray.runs.resume_checks import as_preset
    from sassy_ray.sweep.fetching import preview_dataset
    from sassy_ray.sweep.notices import describe

    stored = find_run(run_location(options), quiet=True)
    request = resolve_data(options, as_preset(stored.manifest) if stored else None)
    summary = preview_dataset(request, stored)
    if summary:
        summary.say()
    show(describe(grid, options, summary))


def flag_keywords(field: FieldInfo) -> dict[str, Any]:
    """Tell argparse how to read an option. A flag that is not given is None, whatever the field's default."""
    usage = usage_of(field)
    keywords: dict[str, Any] = {"help": usage.help.replace("%", "%%"), "default": None}
    if field.annotation is bool:
        return keywords | {"action": argparse.BooleanOptionalAction}

    types = {field.annotation, *get_args(field.annotation)}
    if get_origin(field.annotation) in (list, Sequence):
        keywords["nargs"] = "+"
    if int in types:
        keywords |= {"type": int, "metavar": "N"}
    elif float in types:
        keywords |= {"type": float, "metavar": "X"}
    elif choices := choices_of(field):
        keywords["metavar"] = "|".join(choices)
    if usage.metavar:
        keywords["metavar"] = usage.metavar
    return keywords
