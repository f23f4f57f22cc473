"""The `sassy audit` command, which ranks the training images by how likely their labels are to be wrong."""

import argparse
from pathlib import Path

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import say, shell_word


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("folder", metavar="RUN", help="the run's folder or URI")
    add("--complication", help="whose labels (default: the data's own, unless only others were audited)")
    add("--model", help="whose view of the images (default: the one that did best on validation)")
    add("--seed", type=int)
    add("--fold", type=int, metavar="K", help="in a run with --folds (default: the first)")
    add(
        "--json", action="store_true", help="print image, label, suggested and score for every training image"
    )
    add("--out", metavar="FILE", help="write this audit as a new CSV file, to review for `sweep --fixes`")
    add("--trust-code", action="store_true", help="run the code that someone else's run holds for its model")


def run(options: argparse.Namespace) -> int:
    """Print an audit that the sweep stored if one fits the options and is current, and else compute one."""
    from sassy_ray.diagnosis.audit import AUDIT, table_of
    from sassy_ray.diagnosis.audit_table import HOW_TO_REVIEW
    from sassy_ray.diagnosis.on_request import find_audit
    from sassy_ray.diagnosis.output import Output

    if options.out:
        _check_new_file(Path(options.out))
    finished, result, is_stored = find_audit(
        options.folder, options.model, options.complication, options.seed, options.fold, options.trust_code
    )
    storage, manifest = finished.storage, finished.manifest
    AUDIT.show(finished, result, Output(options.json, storage))
    if options.out:
        _write_new_file(Path(options.out), table_of(manifest, [result]))

    if result.trial.complication != manifest.base:
        say("--fixes takes only an audit of the data's own labels, and this one is under a complication.")
    elif options.out:
        say(f"To mend the labels, open {options.out} in a spreadsheet. {HOW_TO_REVIEW}")
        say(_how_to_sweep(options.out))
    elif is_stored:
        say(f"To mend the labels, save a copy of {storage}/tables/audit.csv as reviewed.csv. {HOW_TO_REVIEW}")
        say(_how_to_sweep("reviewed.csv"))
    else:
        say("The run's tables/audit.csv lacks this audit. For a table to mend the labels by, add --out FILE.")
    return 0


def _how_to_sweep(file: str) -> str:
    return (
        f"Then run the sweep's command with `--fixes {shell_word(file)}` and another --out. "
        "`sassy report RUN FIXED_RUN` gives the change."
    )


def _check_new_file(file: Path) -> None:
    if file.suffix.lower() != ".csv":
        raise InputError(f"--out: {file} would be a CSV file. End its name in .csv.")
    if file.exists():
        raise InputError(f"--out: {file} is there already, and may hold a review. Choose another name.")


def _write_new_file(file: Path, content: bytes) -> None:
    from sassy_ray.common.cache import atomic

    try:
        with atomic(file) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        raise InputError(f"--out: cannot write {file}: {error}") from error
