"""`sassy report`: tables, figures and report.html from the Parquet files of one run or several."""

import argparse

from sassy_ray.common.terminal import say, show
from sassy_ray.metrics import ranking_metrics
from sassy_ray.study.selection import SELECTIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a folder or URI; like runs are pooled, others side by side")
    add("--select", choices=SELECTIONS, help="the epoch (default: as the sweep chose)")
    add(
        "--metric",
        metavar="NAME",
        help=f"what ranks models: {', '.join(ranking_metrics())} (default: the run's)",
    )
    add("--out", metavar="DIR", help="default: the run, or in RUN/reports with other options or several runs")


def run(options: argparse.Namespace) -> int:
    write_and_show(options.runs, options.select, options.out, options.metric)
    return 0


def write_and_show(
    runs: list[str], selection: str | None, out: str | None, metric: str | None = None
) -> None:
    """Write the report, and print its main table and its findings."""
    from sassy_ray.analysis.outputs import write_report

    written = write_report(runs, selection, out, metric=metric)
    show(f"{written.table}\n\n{written.findings}")
    say(f"\nWrote {written.report}, with the tables and figures beside it.")
