"""The `sassy audit` command, which ranks the training images by how likely their labels are to be wrong."""

import argparse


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
    add("--trust-code", action="store_true", help="run the code that someone else's run holds for its model")


def run(options: argparse.Namespace) -> int:
    """Print an audit that the sweep stored if one fits the options and is current, and else compute one."""
    from sassy_ray.common.errors import InputError
    from sassy_ray.common.terminal import say
    from sassy_ray.diagnosis.audit import AUDIT, is_current, ranked_auditors
    from sassy_ray.diagnosis.finished import FinishedTrial
    from sassy_ray.diagnosis.output import Output
    from sassy_ray.diagnosis.trial_choice import choose_trial
    from sassy_ray.runs.diagnoses import read_diagnoses
    from sassy_ray.runs.folds import say_which_fold
    from sassy_ray.runs.opening import open_run

    storage, manifest = open_run(options.folder)
    stored = {result.trial: result for result in AUDIT.results_among(read_diagnoses(storage))}
    candidates = [*stored, *ranked_auditors(storage, manifest)]
    trial = choose_trial(
        manifest,
        candidates,
        options.model,
        options.complication,
        options.seed,
        options.fold,
        preferred=list(stored),
    )
    say_which_fold(manifest, trial)
    finished = FinishedTrial(storage, manifest, trial, options.trust_code)
    result = stored.get(trial)
    if result is None or not is_current(result.content):
        try:
            result = AUDIT.compute(finished)
        except InputError as error:
            if result is None:
                raise
            say(f"The stored audit is outdated, and cannot be made anew: {error}")
    AUDIT.show(finished, result, Output(options.json, storage))
    return 0
