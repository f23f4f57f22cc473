"""Gives a sweep's data its fixes: those of --fixes, or else those that its run began with."""

from dataclasses import replace
from pathlib import Path

from sassy_ray.common.errors import first_few
from sassy_ray.common.terminal import count, say, warn
from sassy_ray.config.request import Request
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.fixes_file import FixesFile, read_fixes_file
from sassy_ray.runs.opening import Run


def fixed_dataset(request: Request, dataset: Dataset, run: Run | None) -> Dataset:
    """Return the dataset with its fixes, and say what they do. `joined` refuses others than the run's."""
    stored = run.manifest.data.fixes if run else None
    path = request.options.scope.fixes
    file = request.fixes_file
    if path and file is None and not (stored and stored.file == Path(path).name):
        file = read_fixes_file(path)  # which says that it is missing

    if file is None:
        if not run or not stored or _shape(dataset) != _shape(run.manifest.data):
            return dataset  # if it is other data than the run's, that is refused later
        say(f"The run keeps its fixes: {stored}.")
        return replace(dataset, fixes=stored)

    from sassy_ray.data.fixing import with_fixes  # this imports pandas

    dataset = with_fixes(dataset, file)
    say(f"Fixes: {dataset.fixes}.")
    _say_what_is_left_out(file, dataset)
    return dataset


def _shape(dataset: Dataset) -> tuple[object, ...]:
    return dataset.classes, dataset.counts, dataset.fold_counts


def _say_what_is_left_out(file: FixesFile, dataset: Dataset) -> None:
    if file.spoiled_rows:
        rows = count(file.spoiled_rows, "row")
        say(f"Left out: {rows} from audits of labels that a complication spoiled on purpose.")
    if file.added_columns:
        say(f"Columns of {file.path.name} that are not read: {first_few(file.added_columns)}.")

    audited = set(file.rows.fold)
    unaudited = [str(fold) for fold in range(1, dataset.folds + 1) if str(fold) not in audited]
    if unaudited and file.rows.suggested.ne("").any():
        warn(
            f"{file.path.name} has no row for fold {first_few(unaudited)}, which therefore gets only the "
            "decisions. A suggestion holds in the fold that was audited."
        )
