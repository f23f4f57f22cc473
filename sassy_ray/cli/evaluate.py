"""`sassy evaluate`: scores a run's trials on other labelled data, such as another clinic's."""

import argparse
import json
import sys
from contextlib import redirect_stdout

from sassy_ray.cli.sweep import flag_keywords
from sassy_ray.common.errors import InputError
from sassy_ray.common.options import flag, options_of
from sassy_ray.common.terminal import say, show
from sassy_ray.data.columns import READING_OPTIONS, Columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("folder", metavar="RUN", help="the run's folder or URI")
    add("data", metavar="DATA", help="a folder, zip file or table; all of its splits are scored together")
    add("--name", help="what the report calls it; replaces a set of that name (default: after DATA)")
    add("--json", action="store_true", help="print each trial's scores as a JSON list")
    add("--classes", nargs="+", default=[], metavar="ITS=RUNS", help="for classes that it names otherwise")
    add("--new-subjects", action="store_true", help="its ids stand for other subjects than the run's")
    add("--run-data", metavar="PATH", help="where the run's own data now is, if the cache lacks its images")
    add("--unchecked", action="store_true", help="if the run's images are gone, go on though copies may leak")
    add("--trust-code", action="store_true", help="run the code that someone else's run holds for its models")
    table = parser.add_argument_group(
        "Columns of a table", "--label, --group and --subject default to the run's, where DATA has them."
    )
    for name in READING_OPTIONS:
        table.add_argument(flag(name), **flag_keywords(options_of(Columns)[name]))


def run(options: argparse.Namespace) -> int:
    """Score the trials, and print their scores or the comparison with the run's own test split."""
    from sassy_ray.evaluation.driver import evaluate_run, update_report

    with redirect_stdout(sys.stderr):  # a user's model may print
        evaluated = evaluate_run(
            options.folder,
            options.data,
            options.name,
            classes=dict(map(_rename, options.classes)),
            new_subjects=options.new_subjects,
            run_data=options.run_data,
            unchecked=options.unchecked,
            trust_code=options.trust_code,
            columns={name: getattr(options, name) for name in READING_OPTIONS},
        )
    if options.json:
        print(json.dumps(evaluated.scores, indent=1), flush=True)
    else:
        _show(options.folder, evaluated.name)
    say(f"\nEach trial's answer on each image is in {evaluated.file}.")
    update_report(options.folder)
    return 0


def _rename(pair: str) -> tuple[str, str]:
    theirs, equals, ours = pair.partition("=")
    if not equals:
        raise InputError(
            f"--classes takes the data's name, = and the run's, as in melanoma=mel, not {pair!r}."
        )
    return theirs, ours


def _show(location: str, name: str) -> None:
    from sassy_ray.analysis.findings import findings_text
    from sassy_ray.analysis.formats import as_text
    from sassy_ray.analysis.outside_section import text_on
    from sassy_ray.analysis.pooling import studies_of

    (study,) = studies_of([location])
    if not (shown := text_on(study, name)):
        say("There is nothing to compare with the run's own test split. --json prints each trial's scores.")
        return
    table, found = shown
    show(f"\n{as_text(table)}")
    if found:
        show(f"\n{findings_text(found)}")
