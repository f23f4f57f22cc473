"""The command that may mend a weak slice."""

from collections.abc import Sequence

from sassy_ray.analysis.advice import Advice
from sassy_ray.analysis.study import Study
from sassy_ray.common.options import flag, options_of
from sassy_ray.common.terminal import shell_word
from sassy_ray.data.columns import Columns
from sassy_ray.diagnosis.slices.content import WeakSlice
from sassy_ray.methods.base import PLAIN
from sassy_ray.study.trial import Trial

WITHOUT_GROUPS = "xrm"  # the method for a slice that no column marks
WITH_GROUPS = "reweight"


def mend(study: Study, trial: Trial, weak: WeakSlice, data_path: str) -> Advice:
    """Say what to train next: with the slice's column as groups, or else by a method that finds some."""
    architecture = study.manifest.models[trial.model].architecture or trial.model
    columns = study.manifest.data.columns or Columns()
    column = weak["group_column"]
    if trial.complication in study.planting_groups:  # which would take the place of the column's
        column = ""
    if not column and study.finished((f"{architecture}+{WITHOUT_GROUPS}", trial.complication)):
        return Advice(
            f"The run has tried {WITHOUT_GROUPS}, so more training images like these may help most."
        )

    if column:
        text = f"Making groups by {column}, and weighing them equally, may mend it."
        groups = columns.group if columns.has_groups else []
        words = _option("--group", [*groups, column])
        words += ["--methods", PLAIN, WITH_GROUPS]
    else:
        text = f"The method {WITHOUT_GROUPS}, which finds groups itself, may mend it."
        words = ["--methods", PLAIN, WITHOUT_GROUPS]
    if study.has_own_code or not study.can_continue:
        where = ", and another --out" if column else ""
        return Advice(f"{text} Run the study's own command with these options{where}.", _command(words))

    run = study.runs[0]
    words += _option("--models", [architecture]) + _option("--complications", [trial.complication])
    if column:  # other groups make another study
        words = _option("--data", [data_path]) + _reading_options(columns) + words
        if study.splits:
            words += _option("--splits", [f"{run}/tables/splits.csv"])
        if study.manifest.settings.keep_leaks:
            words.append("--keep-leaks")
        words += ["--image-size", str(study.manifest.models[trial.model].training.image_size)]
        fixes = study.manifest.data.fixes
        if fixes and fixes.entries:
            words += _option("--fixes", [f"{run}/tables/fixes.csv"])
        run += "-groups"
    return Advice(text, _command(["sassy", "sweep", *words, *_option("--out", [run])]))


def _reading_options(columns: Columns) -> list[str]:
    """Return the options that read the table as the run did, but for its groups."""
    words = []
    for name in options_of(Columns):
        value = getattr(columns, name)
        if name == "group" or value == getattr(Columns(), name):
            continue
        if value is True:
            words.append(flag(name))
        else:
            words += _option(flag(name), value if isinstance(value, list) else [value])
    return words


def _option(name: str, values: Sequence[str]) -> list[str]:
    """Return a flag and its values. One that starts with a dash would read as another flag unless joined."""
    if len(values) == 1 and values[0].startswith("-"):
        return [f"{name}={values[0]}"]
    return [name, *values]


def _command(words: Sequence[str]) -> str:
    return " ".join(map(shell_word, words))
