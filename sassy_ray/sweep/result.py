"""What `run` returns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from sassy_ray.common.errors import InputError
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import open_table
from sassy_ray.study.trial import Trial

if TYPE_CHECKING:
    import pandas as pd

    from sassy_ray.analysis.formats import Table


class TrialWithoutFold(NamedTuple):
    """Names a trial of a run that has no folds, and equals the tuple `(model, complication, seed)`."""

    model: str
    complication: str
    seed: int

    def __str__(self) -> str:
        return str(Trial(*self))


def as_key(trial: Trial) -> Trial | TrialWithoutFold:
    """Return a trial as `SweepResult.failed` names it."""
    if trial.fold is None:
        return TrialWithoutFold(trial.model, trial.complication, trial.seed)
    return trial


@dataclass(frozen=True)
class SweepResult:
    """How a sweep ended, with its run's results. A notebook shows it as the main table and the findings.

    The Parquet files are read on first use.

    Example
    -------
    >>> result = run(Grid(["concept_learner"], ["noise"]), preset="smoke")  # doctest: +SKIP
    >>> result.results.groupby("model").test_acc.mean()  # doctest: +SKIP
    """

    out: str  # the run's folder or URI, as it was given
    table: str  # the main table, as text
    failed: dict[Trial | TrialWithoutFold, str]  # the cause, by (model, complication, seed) and any fold
    findings: str = ""  # what the terminal shows under the table
    _table: "Table | None" = field(default=None, repr=False, compare=False)

    @cached_property
    def results(self) -> "pd.DataFrame":
        """`results.parquet`: a row for each trial."""
        return self._read("results")

    @cached_property
    def epochs(self) -> "pd.DataFrame":
        """`epochs.parquet`: a row for each epoch of each trial."""
        return self._read("epochs")

    @cached_property
    def predictions(self) -> "pd.DataFrame":
        """`predictions.parquet`: each trial's answer for each val and test image."""
        return self._read("predictions")

    @property
    def summary(self) -> "pd.DataFrame":
        """The main table's rows, with unrounded means and spreads."""
        import pandas as pd

        return pd.DataFrame(self._table.records if self._table else [])

    def _read(self, name: str) -> "pd.DataFrame":
        storage = Storage(self.out)
        file = open_table(storage, name)
        if file is None:
            raise InputError(
                f"{storage}/{name}.parquet is missing or damaged. Run the sweep again to write it."
            )
        return file.read().to_pandas()

    def _repr_html_(self) -> str | None:
        from sassy_ray.analysis.report import fragment

        return fragment(self._table, self.findings) if self._table else None

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(f"{self.table}\n\n{self.findings}")
