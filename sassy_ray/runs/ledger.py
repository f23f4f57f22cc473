"""Writes into a folder that may hold a user's files, and replaces or removes only what we wrote there.

A hidden file in the folder, the ledger, lists each file that we wrote with its checksum. So a file that the
user has edited since counts as theirs.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath

from sassy_ray.common.errors import InputError, first_few
from sassy_ray.common.terminal import warn
from sassy_ray.runs.checksums import checksum
from sassy_ray.runs.storage import Storage

KEPT = "replaced"  # the folder for copies of files that were replaced though they may have been the user's


def _never(name: str) -> bool:
    return False


class Ledger:
    """The files of one kind, such as a report's, that we have written into one folder."""

    def __init__(self, storage: Storage, folder: str, kind: str) -> None:
        """`folder` lies within the storage, and is empty or ends in a slash. Names count from there."""
        self._storage = storage
        self._folder = folder
        self._file = f"{folder}.sassy-{kind}.json"

    def exists(self) -> bool:
        """Tell whether the folder has a ledger that lists anything."""
        return bool(self._entries())

    def refuse_foreign(self, names: Iterable[str]) -> None:
        """Refuse if any of these files is there and is not as we wrote it."""
        entries = self._entries()
        self._refuse([name for name in names if self._is_foreign(name, entries.get(name, []))])

    def write(
        self,
        files: Mapping[str, bytes],
        adopts: Callable[[str], bool] = _never,
        outdated: Iterable[str] = (),
    ) -> None:
        """Write files, or refuse before touching any if one would replace a file that is not ours.

        Parameters
        ----------
        files
            The content of each, by name.
        adopts
            Tells whether a file may be replaced or removed though the ledger does not vouch for it, as when
            an earlier release wrote it. A copy of such a file is kept.
        outdated
            Files to remove. One that is neither ours nor adopted stays.
        """
        entries = self._entries()
        new = {name: [checksum(content)] for name, content in files.items()}
        both = entries | {name: entries.get(name, []) + new[name] for name in new}
        outdated = sorted(set(outdated) - files.keys())

        foreign = [name for name in [*files, *outdated] if self._is_foreign(name, both.get(name, []))]
        adopted = [name for name in foreign if adopts(name) and not self._is_special(name)]
        self._refuse([name for name in foreign if name in files and name not in adopted])
        for name, content in keep_copies(self._storage, self._folder, adopted).items():
            both[name] = [*both.get(name, []), checksum(content)]

        # Until all are written the ledger vouches for old and new alike, so a kill leaves none foreign.
        self._store(both)
        for name, content in files.items():
            self._storage.write(self._folder + name, content)
        for name in outdated:
            if name in adopted or name not in foreign:
                self._storage.delete(self._folder + name)
        self._store({name: sums for name, sums in (entries | new).items() if name not in outdated})

    def names(self) -> list[str]:
        """List the files that we have written."""
        return list(self._entries())

    def _entries(self) -> dict[str, list[str]]:
        """Read the checksums that each file may have. A damaged ledger vouches for nothing."""
        try:
            stored = json.loads(self._storage.read(self._file) or b"{}")
            return {name: list(map(str, sums)) for name, sums in stored.items() if _stays_inside(name)}
        except (ValueError, TypeError, AttributeError):
            return {}

    def _store(self, entries: Mapping[str, list[str]]) -> None:
        self._storage.write(self._file, json.dumps(entries, indent=1, sort_keys=True).encode())

    def _is_foreign(self, name: str, checksums: list[str]) -> bool:
        if self._is_special(name):
            return True
        content = self._storage.read(self._folder + name)
        return content is not None and checksum(content) not in checksums

    def _is_special(self, name: str) -> bool:
        """Tell whether a name stands for a link, a folder or anything else that we never write."""
        if self._storage.is_remote:
            return False
        path = Path(self._storage.location, self._folder, name)
        return path.is_symlink() or (path.exists() and not path.is_file())

    def _refuse(self, foreign: list[str]) -> None:
        if foreign:
            where = f"{self._storage}/{self._folder}".rstrip("/")
            raise InputError(
                f"{where} has {first_few(foreign, 3)}, which sassy-ray did not write, or which has been "
                "changed since. Nothing was written. Move that away, or choose another --out."
            )


def keep_copies(storage: Storage, folder: str, names: list[str]) -> dict[str, bytes]:
    """Copy a folder's files before they are replaced, say where to, and return their content.

    The place is named by that content, so no copy replaces another.
    """
    contents = {name: storage.read(folder + name) or b"" for name in names}
    if not contents:
        return {}
    kept = f"{folder}{KEPT}/{checksum(b''.join(contents.values()))[:12]}"
    for name, content in contents.items():
        storage.write(f"{kept}/{name}", content)
    warn(f"{first_few(names, 3)} may have been edited or damaged, so {storage}/{kept} keeps what was there.")
    return contents


def _stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts
