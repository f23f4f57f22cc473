"""Write the tables, figures and report.html for one run or several."""

import errno
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from sassy_ray.analysis import findings, formats, groups, remedies, searches, tables
from sassy_ray.analysis.formats import Table
from sassy_ray.analysis.study import Study, studies_of
from sassy_ray.common.errors import InputError, unknown
from sassy_ray.common.terminal import visible, warn
from sassy_ray.runs.checksums import seal
from sassy_ray.runs.diagnoses import AUDIT
from sassy_ray.runs.manifest import FILE
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import SELECTIONS, folder_name

Location = str | PathLike[str]
REPORT = "report.html"
FIGURES, FIGURE_KINDS = ("ranking", "figure5"), ("png", "pdf")
OWN_FILE = re.compile(
    r"(study-\d+/)?(tables/(table[123]|worst_group|methods|audit|search|tuning|side_by_side)\.(md|tex|csv)|(figure5|ranking)\.(png|pdf))"
)


class Written(NamedTuple):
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
) -> Written:
    """Report on runs. Unless `out` says otherwise, only a run's own default report goes at its top level."""
    if selection and selection not in SELECTIONS:
        raise unknown("selection rule", selection, SELECTIONS)
    distinct = list({_identity(Storage(location)): location for location in locations}.values())
    runs = [Storage(location) for location in distinct]
    found = studies_of(distinct, selection)
    studies = {f"Study {number}": study for number, study in enumerate(found, 1)}

    variant = _variant(runs, selection if selection != found[0].manifest.selection else None)
    storage, folder = (runs[0], variant) if out is None else (Storage(out), "")
    try:
        if out is not None and (variant or _identity(storage) != _identity(runs[0])) and storage.read(FILE):
            warn(
                f"{storage} is a run, and this report replaces its own. "
                f"`sassy report {storage.quoted()}` restores it."
            )
        _write(storage, folder, studies, keep_current)
    except OSError as error:
        if error.errno == errno.ENOSPC:  # a failure of the disk, and not of the command
            raise
        raise InputError(
            f"cannot write the report to {storage}: {error}. Name another folder with `sassy report --out`."
        ) from error

    texts = list(map(formats.as_text, main := [tables.table3(study) for study in found]))
    said = [findings.as_text(findings.findings(study)) for study in found]
    if len(studies) > 1:
        said = [f"{label}: {text}" for label, text in zip(studies, said, strict=True)]
        texts = [
            f"{label}: {', '.join(s.runs)}\n\n{t}"
            for (label, s), t in zip(studies.items(), texts, strict=True)
        ]
        texts.append(formats.as_text(tables.side_by_side(studies)))
        said += [formats.as_text(table) for table in [searches.survival(studies)] if table]
    return Written("\n\n".join(texts), "\n\n".join(said), f"{storage}/{folder}{REPORT}", main[0])


def tables_of(study: Study) -> dict[str, Table]:
    """By file name. Table 2 sets the study beside published ones, so only the paper's own has it."""
    builders = tables.table1, *[tables.table2] * study.is_the_papers, tables.table3, groups.worst_group
    built = {build.__name__: build(study) for build in builders}
    more = {"methods": remedies.methods(study), "search": searches.chosen(study)}
    return built | {name: table for name, table in more.items() if table.rows}


def _identity(storage: Storage) -> str:
    """The same for every spelling of one folder."""
    return str(storage) if storage.is_remote else str(Path(storage.location).resolve())


def _variant(runs: list[Storage], selection: str | None) -> str:
    """The folder, within the first run, for a report that is not that run's own."""
    others = "+".join(folder_name(visible(Path(_identity(run)).name)) for run in runs[1:])[:150]
    words = [f"with-{others}"] * bool(runs[1:]) + ([selection] if selection else [])
    return f"reports/{'-'.join(words)}/" if words else ""


def _write(storage: Storage, folder: str, studies: Mapping[str, Study], keep_current: bool) -> None:
    homes = {label: folder + f"study-{n}/" * (len(studies) > 1) for n, label in enumerate(studies, 1)}
    files: dict[str, bytes] = {}
    built = {label: tables_of(study) for label, study in studies.items()}
    for label in studies:
        for name, table in built[label].items():
            files |= _table_files(homes[label], name, table)
        audits = [each for each in studies[label].insights if each.kind == AUDIT]
        if rows := [each.trial._asdict() | row for each in audits for row in each.content["images"]]:
            files[f"{homes[label]}tables/audit.csv"] = formats.records_as_csv(rows).encode()
    if len(studies) > 1:
        files |= _table_files(folder, "side_by_side", tables.side_by_side(studies))
    if survival := searches.survival(studies):
        files |= _table_files(folder, "tuning", survival)

    # The page ends in a checksum of itself, the figures, and all that they were made from.
    fingerprint = _fingerprint(studies).encode()
    pictures = {
        f"{homes[label]}{name}.{kind}": b"" for label, name, kind in product(studies, FIGURES, FIGURE_KINDS)
    }
    earlier = storage.read(folder + REPORT)
    if keep_current and earlier and all(storage.read(name) == content for name, content in files.items()):
        page = earlier.rpartition(b"<!--")[0]
        if earlier == _vouching(page, fingerprint, [storage.read(name) or b"" for name in pictures]):
            return

    from sassy_ray.analysis import canvas, figures, report  # matplotlib takes a second to import

    for (label, study), name in product(studies.items(), FIGURES):
        with canvas.style(study):
            figure = getattr(figures, name)(study)
            canvas.add_caption(figure, figures.caption(study, name))
            pictures |= {f"{homes[label]}{name}.{kind}": canvas.saved(figure, kind) for kind in FIGURE_KINDS}
    files |= pictures | {
        folder + REPORT: _vouching(report.page(studies, built).encode(), fingerprint, pictures.values())
    }
    for name, content in files.items():
        storage.write(name, content)
    for name in storage.files(folder) if earlier is not None else ():  # of more or fewer studies, perhaps
        if OWN_FILE.fullmatch(name.removeprefix(folder)) and name not in files:
            storage.delete(name)


def _vouching(page: bytes, fingerprint: bytes, pictures: Iterable[bytes]) -> bytes:
    return page + b"<!-- %s %s -->\n" % (fingerprint, seal(page, *pictures))


def _table_files(home: str, name: str, table: Table) -> dict[str, bytes]:
    texts = {
        "md": formats.as_markdown(table),
        "tex": formats.as_latex(table, name),
        "csv": formats.as_csv(table),
    }
    return {f"{home}tables/{name}.{kind}": text.encode() for kind, text in texts.items()}


def _fingerprint(studies: Mapping[str, Study]) -> str:
    """A hash of all that the figures and the page depend on, this package's code included."""
    hasher, package = hashlib.sha256(), Path(__file__).parent
    for source in sorted([*package.glob("*.py"), *package.glob("templates/*.*")]):
        hasher.update(source.read_bytes())
    for study in studies.values():
        hasher.update(study.manifest.to_json())
        hasher.update(
            repr(
                (
                    study.runs,
                    study.can_continue,
                    study.selection,
                    study.insights,
                    study.examples.to_dict("list"),
                )
            ).encode()
        )
        for trial, outcome in study.outcomes.items():
            hasher.update(repr((trial, outcome.groups)).encode())
            for values in (*outcome.history.values(), outcome.answers, outcome.confusion):
                hasher.update(values.tobytes())
    return hasher.hexdigest()
