"""Puts a report's files into a folder, in place of an earlier report's and of nothing else."""

import re
from collections.abc import Mapping

from sassy_ray.runs.ledger import Ledger
from sassy_ray.runs.manifest import FILE
from sassy_ray.runs.storage import Storage

REPORT = "report.html"

# Earlier releases kept no ledger. They marked the page, and wrote these files beside it.
MARK_OF_A_PAGE = re.compile(rb'<!-- [0-9a-f]{64} sassy-crc32:[0-9a-f]{8} -->|<meta name="sassy-fingerprint"')
EARLIER_TABLE = re.compile(
    r"(?P<stem>(study-\d+/)?tables/(table[123]|worst_group|methods|search|tuning|side_by_side))\.(md|tex|csv)"
)
EARLIER_FILE = re.compile(r"report\.html|(study-\d+/)?((figure5|ranking)\.(png|pdf)|tables/audit\.csv)")


def report_ledger(storage: Storage, folder: str) -> Ledger:
    """Return the list of the files that reports have written into a folder."""
    return Ledger(storage, folder, "report")


def store_report(storage: Storage, folder: str, files: Mapping[str, bytes], mends: bool) -> None:
    """Write a report's files, and remove those of the last report that it does not have.

    A file that is not as we wrote it is refused. If this `mends` the folder, as a sweep does with its run,
    a copy of the file is kept instead, since damage cannot be told from an edit.
    """
    ledger = report_ledger(storage, folder)
    unlisted = set() if ledger.exists() else _unlisted_report(storage, folder, files)
    adopted = unlisted.union(files) if mends else unlisted
    ledger.write(files, adopts=adopted.__contains__, outdated=[*ledger.names(), *unlisted])


def _unlisted_report(storage: Storage, folder: str, files: Mapping[str, bytes]) -> set[str]:
    """Name the files that seem to be an earlier report's, in a folder that has no ledger."""
    is_run = storage.read(folder + FILE) is not None and storage.read(f"{folder}results.parquet") is not None
    page = storage.read(folder + REPORT)
    if page is None:
        return set(files) if is_run else set()
    if not MARK_OF_A_PAGE.search(page):
        return set()

    present = {name.removeprefix(folder) for name in storage.files(folder)}
    earlier = {name for name in present if EARLIER_FILE.fullmatch(name) or _is_earlier_table(name, present)}
    return earlier.union(files) if is_run else earlier


def _is_earlier_table(name: str, present: set[str]) -> bool:
    """Tell whether a file has the name of a table, and is there in each format, as a report wrote them."""
    match = EARLIER_TABLE.fullmatch(name)
    return match is not None and all(f"{match['stem']}.{kind}" in present for kind in ("md", "tex", "csv"))
