"""Writes the tables, the figures and report.html, for one run or several."""

import errno
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import NamedTuple

from sassy_ray.analysis import costs, groups, recall, remedies, searches, splits_table, summary, tables
from sassy_ray.analysis.formats import Table, as_csv, as_markdown, as_text
from sassy_ray.analysis.latex import as_latex
from sassy_ray.analysis.metric_choice import with_metric
from sassy_ray.analysis.pooling import Location, studies_of
from sassy_ray.analysis.report_folder import REPORT, report_ledger, store_report
from sassy_ray.analysis.sections import SECTIONS, ordered_sections
from sassy_ray.analysis.side_by_side import algorithm_note, side_by_side
from sassy_ray.analysis.study import Study
from sassy_ray.common.errors import InputError, unknown
from sassy_ray.common.terminal import visible, warn
from sassy_ray.metrics import ranking_metric
from sassy_ray.runs.checksums import embedded_checksum
from sassy_ray.runs.manifest import FILE
from sassy_ray.runs.storage import Storage
from sassy_ray.study.selection import SELECTIONS
from sassy_ray.study.trial import folder_name

FIGURES = ("ranking", "figure5")  # the functions of figures.py whose figures are also written as files
FIGURE_FORMATS = ("png", "pdf")
LONGEST_RUN_NAMES = 150  # characters, in the name of the folder for a report on several runs

# Each study's tables, by the name of their files. One that has no rows is left out.
STUDY_TABLES = {
    "table1": tables.table1,
    "table3": tables.table3,
    "ranking": tables.ranking,
    "metrics": tables.all_metrics,
    "recall": recall.table,
    "worst_group": groups.worst_group,
    "methods": remedies.methods,
    "costs": costs.table,
    "search": searches.chosen,
}
SIDE_BY_SIDE = "side_by_side"  # the names of the tables that compare studies
TUNING = "tuning"


class Written(NamedTuple):
    """What a command shows once its report is written."""

    table: str  # Table 3 of each study, for a terminal
    findings: str  # likewise
    report: str  # where report.html is
    main_table: Table  # of the first study


def write_outputs(location: Location) -> Written:
    """Bring a run's own tables, figures and report up to date."""
    return write_report([location], keep_current=True)


def write_report(
    locations: Sequence[Location],
    selection: str | None = None,
    out: Location | None = None,
    keep_current: bool = False,
    metric: str | None = None,
) -> Written:
    """Write the report on one run or several. Like runs are pooled, and others are set side by side.

    Parameters
    ----------
    locations
        The runs' folders or URIs. They may be read-only if `out` is given.
    selection
        The rule that picks each trial's epoch. By default, each run's own.
    out
        The folder to write to. By default, the run for its own report, and its `reports/` for any other.
    keep_current
        Draw nothing if the report there is whole, and was made from the same results. Otherwise also
        replace any of its files that have changed, after keeping a copy. Without this they are refused.
    metric
        The name of the metric that ranks the models. By default, each run's own.

    Example
    -------
    >>> written = write_report(["runs/first", "runs/second"], out="report")
    >>> print(written.findings)
    """
    if selection and selection not in SELECTIONS:
        raise unknown("selection rule", selection, SELECTIONS)
    if metric is not None:
        ranking_metric(metric)
    distinct = list({_identity(Storage(location)): location for location in locations}.values())
    by_own_metric = studies_of(distinct, selection)
    found = [with_metric(study, metric) for study in by_own_metric]
    studies = {f"Study {number}": study for number, study in enumerate(found, 1)}
    for label in studies:
        if note := algorithm_note(studies, label):
            warn(note)

    runs = [Storage(location) for location in distinct]
    other_selection = None if selection == found[0].manifest.settings.select else selection
    other_metric = None if metric == by_own_metric[0].metric.name else metric
    storage = runs[0] if out is None else Storage(out)
    folder = _default_folder(runs, other_selection, other_metric)
    try:
        if out is not None:
            is_its_own_report = not folder and _identity(storage) == _identity(runs[0])
            if not is_its_own_report:
                _warn_if_a_run(storage)
            folder = ""
        _write(storage, folder, studies, keep_current)
    except OSError as error:
        if error.errno == errno.ENOSPC:  # a failure of the disk, and not of the command
            raise
        raise InputError(
            f"cannot write the report to {storage}: {error}. Name another folder with `sassy report --out`."
        ) from error
    return _for_the_terminal(studies, f"{storage}/{folder}{REPORT}")


def tables_of(study: Study) -> dict[str, Table]:
    """Return a study's tables and those that sections add, by the name of their files."""
    built = {name: build(study) for name, build in STUDY_TABLES.items()}
    for section in ordered_sections():
        built.update(section.tables(study))
    return {name: table for name, table in built.items() if table.rows}


def _identity(storage: Storage) -> str:
    """Return what is the same for every spelling of one folder."""
    return str(storage) if storage.is_remote else str(Path(storage.location).resolve())


def _default_folder(runs: list[Storage], other_selection: str | None, other_metric: str | None) -> str:
    """Name a report's folder within the first run. It is empty only for that run's own report."""
    words = []
    if len(runs) > 1:
        others = "+".join(folder_name(visible(Path(_identity(run)).name)) for run in runs[1:])
        words.append(f"with-{others[:LONGEST_RUN_NAMES]}")
    if other_selection:
        words.append(other_selection)
    if other_metric:
        words.append(other_metric)
    return f"reports/{'-'.join(words)}/" if words else ""


def _warn_if_a_run(storage: Storage) -> None:
    if storage.read(FILE):
        warn(
            f"{storage} is a run, and this report replaces its own. "
            f"`sassy report {storage.quoted()}` restores it."
        )


def _for_the_terminal(studies: Mapping[str, Study], report: str) -> Written:
    main_tables = [tables.table3(study) for study in studies.values()]
    table_texts = []
    findings_texts = []
    for (label, study), table in zip(studies.items(), main_tables, strict=True):
        table_text = as_text(table)
        found = summary.terminal_text(study)
        if len(studies) > 1:
            table_text = f"{label}: {', '.join(study.runs)}\n\n{table_text}"
            found = f"{label}: {found}"
        table_texts.append(table_text)
        findings_texts.append(found)
    if len(studies) > 1:
        table_texts.append(as_text(side_by_side(studies)))
    if survival := searches.survival(studies):
        findings_texts.append(as_text(survival))
    return Written("\n\n".join(table_texts), "\n\n".join(findings_texts), report, main_tables[0])


def _write(storage: Storage, folder: str, studies: Mapping[str, Study], keep_current: bool) -> None:
    """Write all of a report's files, and delete those of an earlier one that it does not have."""
    study_folders = dict.fromkeys(studies, folder)
    if len(studies) > 1:
        study_folders = {label: f"{folder}study-{number}/" for number, label in enumerate(studies, 1)}
    built = {label: tables_of(study) for label, study in studies.items()}
    files: dict[str, bytes] = {}
    for label, study in studies.items():
        files |= _table_files(study_folders[label], built[label])
        files |= _section_files(study_folders[label], study)
        files |= splits_table.files(study_folders[label], study)
    files |= _table_files(folder, _tables_between(studies))

    fingerprint = _fingerprint(studies)
    if keep_current and _is_current(storage, folder, files, study_folders.values(), fingerprint):
        return

    from sassy_ray.analysis import report  # matplotlib takes a second to import

    figure_files = {}
    for label, study in studies.items():
        for name in FIGURES:
            for suffix, content in report.figure_files(study, name, FIGURE_FORMATS).items():
                figure_files[f"{study_folders[label]}{name}.{suffix}"] = content
    files |= figure_files
    files[folder + REPORT] = _stamped(
        report.page(studies, built).encode(), fingerprint, figure_files.values()
    )
    within_folder = {name.removeprefix(folder): content for name, content in files.items()}
    store_report(storage, folder, within_folder, mends=keep_current)


def _tables_between(studies: Mapping[str, Study]) -> dict[str, Table]:
    between = {}
    if len(studies) > 1:
        between[SIDE_BY_SIDE] = side_by_side(studies)
    if survival := searches.survival(studies):
        between[TUNING] = survival
    return between


def _table_files(folder: str, built: Mapping[str, Table]) -> dict[str, bytes]:
    files = {}
    for name, table in built.items():
        files[f"{folder}tables/{name}.md"] = as_markdown(table).encode()
        files[f"{folder}tables/{name}.tex"] = as_latex(table, name).encode()
        files[f"{folder}tables/{name}.csv"] = as_csv(table).encode()
    return files


def _section_files(folder: str, study: Study) -> dict[str, bytes]:
    files = {}
    for section in ordered_sections():
        for name, content in section.files(study).items():
            files[f"{folder}tables/{name}"] = content
    return files


def _figure_names(folders: Iterable[str]) -> list[str]:
    return [f"{folder}{name}.{suffix}" for folder, name, suffix in product(folders, FIGURES, FIGURE_FORMATS)]


def _is_current(
    storage: Storage, folder: str, tables: Mapping[str, bytes], study_folders: Iterable[str], fingerprint: str
) -> bool:
    """Tell whether a folder holds these tables, and the page and the figures of this fingerprint."""
    figure_names = _figure_names(study_folders)
    names = [name.removeprefix(folder) for name in [*tables, *figure_names]]
    if set(report_ledger(storage, folder).names()) != {*names, REPORT}:
        return False
    if any(storage.read(name) != content for name, content in tables.items()):
        return False
    page = storage.read(folder + REPORT) or b""
    figures = [storage.read(name) or b"" for name in figure_names]
    return page == _stamped(page.rpartition(b"<!--")[0], fingerprint, figures)


def _stamped(page: bytes, fingerprint: str, figure_files: Iterable[bytes]) -> bytes:
    """End a page with a comment that holds the fingerprint, and a checksum of the page and the figures."""
    return page + b"<!-- %s %s -->\n" % (fingerprint.encode(), embedded_checksum([page, *figure_files]))


def _fingerprint(studies: Mapping[str, Study]) -> str:
    """Hash what the page and the figures are made from: the results, the sections and this release."""
    hasher = hashlib.sha256(repr([version("sassy-ray"), sorted(SECTIONS)]).encode())
    for study in studies.values():
        hasher.update(study.manifest.to_json())
        facts = [
            study.runs,
            study.can_continue,
            study.selection,
            study.metric.name,
            study.pooled_diagnoses,
            study.examples,
            [each.evaluation for each in study.outside_sets],
        ]
        hasher.update(repr(facts).encode())
        if study.splits:
            hasher.update(repr(study.splits.units).encode())
        for trial, result in study.results.items():
            hasher.update(repr([trial, result.test_scores, result.groups]).encode())
            for values in (*result.history.values(), *result.by_confounder, result.confusion):
                hasher.update(values.tobytes())
    return hasher.hexdigest()
