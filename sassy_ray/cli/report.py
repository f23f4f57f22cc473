"""`sassy report`: tables, figures and report.html from the Parquet files of one run or several."""

import argparse

from sassy_ray.runs.trial import DEFAULT_SELECTION, SELECTIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="+",
        metavar="RUN",
        help="a run's folder or URI; like runs are pooled, and unlike ones are shown side by side",
    )
    parser.add_argument(
        "--select",
        choices=SELECTIONS,
        default=DEFAULT_SELECTION,
        help="which epoch of each trial is reported (default: %(default)s)",
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        help="where to write (default: the run; for another rule or several runs, a folder in RUN/reports)",
    )


def run(options: argparse.Namespace) -> int:
    from sassy_ray.analysis.outputs import write_report
    from sassy_ray.terminal import say

    written = write_report(options.runs, options.select, options.out)
    print(written.text, flush=True)
    say(f"\nWrote {written.report}, with the tables and Figure 5 beside it.")
    return 0
