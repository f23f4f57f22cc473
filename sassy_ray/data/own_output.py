"""Recognises what this program has written, so that a run, a report or the cache is never read as data."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Protocol

MANIFEST_BYTES = 400  # at the start of a manifest, which show whose it is
MANIFEST_START = re.compile(rb'\s*\{.*"format":\s*\d+,.*"preset":', re.DOTALL)
LEASE = re.compile(r"[0-9a-f]{32}\.json")
# Reports and pictures may share a folder with the user's files, so only they are passed over. Each ledger
# is a JSON object whose keys are the files that a command wrote.
LEDGERS = (".sassy-report.json", ".sassy-pictures.json", ".sassy-weights.json")
LEDGER_BYTES = 10**8
REPLACED = "replaced/"  # beside a ledger, with earlier copies of its files
# A report is also known without a ledger, which a copy of its folder may lack.
REPORT_ENTRY = re.compile(r"report\.html|(ranking|figure5)\.(png|pdf)|tables/|study-\d+/")
REPORT_TABLES = ("tables/table3.md", "study-1/tables/table3.md")
CACHE_FOLDERS = ("datasets-1/", "datasets-2/")
LOG_SUFFIXES = (".log", ".out", ".err")
DEEPEST = 12  # the level of folders down to which runs are looked for


class RawTree(Protocol):
    """A folder or an archive, with nothing hidden but system files. A folder's name ends in `/`."""

    def names(self, folder: str) -> Iterator[str]: ...

    def has(self, path: str) -> bool: ...

    def start_of(self, path: str, size: int) -> bytes: ...

    def is_the_cache(self, folder: str) -> bool: ...


class OwnOutput:
    """Tells which entries of one tree are this program's. It looks at each folder once."""

    def __init__(self, tree: RawTree) -> None:
        self._tree = tree
        self._is_own_folder: dict[str, bool] = {}
        self._written: dict[str, set[str]] = {}

    def includes(self, folder: str, name: str) -> bool:
        """Tell whether a file or subfolder of `folder` is this program's, or holds only what is."""
        if name in self._written_in(folder):
            return True
        if REPORT_ENTRY.fullmatch(name) and any(self._tree.has(folder + table) for table in REPORT_TABLES):
            return True
        if not name.endswith("/"):
            return False
        path = folder + name
        if path not in self._is_own_folder:
            self._is_own_folder[path] = (
                is_run(self._tree, path) or self._is_a_cache(path) or self._holds_nothing_else(path)
            )
        return self._is_own_folder[path]

    def _written_in(self, folder: str) -> set[str]:
        """Return the paths below a folder that its own ledgers, or those of a folder around it, list."""
        if folder not in self._written:
            written = {name for ledger in LEDGERS for name in self._listed_by(folder + ledger)}
            if written:
                written.add(REPLACED)
            if folder:
                name = folder.rstrip("/").rpartition("/")[2] + "/"
                outer = self._written_in(folder.removesuffix(name))
                written.update(path.removeprefix(name) for path in outer if path.startswith(name))
            self._written[folder] = written
        return self._written[folder]

    def _listed_by(self, ledger: str) -> list[str]:
        if self._tree.has(ledger):
            with suppress(ValueError, TypeError):
                return list(map(str, json.loads(self._tree.start_of(ledger, LEDGER_BYTES))))
        return []

    def _is_a_cache(self, folder: str) -> bool:
        return self._tree.is_the_cache(folder) or any(self._tree.has(folder + name) for name in CACHE_FOLDERS)

    def _holds_nothing_else(self, folder: str) -> bool:
        """Tell whether a folder is such as `runs`: it has a run or a report, and besides those only logs."""
        if folder.count("/") > DEEPEST:
            return False
        has_any = False
        for name in self._tree.names(folder):
            if name.endswith(LOG_SUFFIXES):
                continue
            if not self.includes(folder, name):
                return False
            has_any = True
        return has_any


def is_run(tree: RawTree, folder: str) -> bool:
    """Tell whether a folder is a run: a sound one, one whose manifest is lost, or one that has just begun."""
    manifest = f"{folder}manifest.json"
    if tree.has(manifest) and MANIFEST_START.match(tree.start_of(manifest, MANIFEST_BYTES)):
        return True
    if tree.has(f"{folder}results.parquet") and tree.has(f"{folder}epochs.parquet"):
        return True
    leases = f"{folder}leases/"
    return tree.has(leases) and any(map(LEASE.fullmatch, tree.names(leases)))
