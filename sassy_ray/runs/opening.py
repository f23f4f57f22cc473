"""Opens a run: finds its manifest, in its own file or else in the copy that `results.parquet` holds."""

from os import PathLike
from typing import NamedTuple

from sassy_ray.common.errors import InputError
from sassy_ray.common.machine import refuse_windows
from sassy_ray.common.terminal import warn
from sassy_ray.runs.manifest import FILE, DamagedManifest, Manifest
from sassy_ray.runs.migrations import as_current
from sassy_ray.runs.parquet import METADATA_KEY
from sassy_ray.runs.records import folders_with_files, trial_folder
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import open_table

START_AGAIN = "Restore it, or move the folder away and run the sweep again to train from the start."

Location = str | PathLike[str] | Storage


class Run(NamedTuple):
    """An opened run. Read its files through this `storage`, which shows them in today's format."""

    storage: Storage
    manifest: Manifest


def open_run(location: Location) -> Run:
    """Open the run in a folder or at a URI, and refuse a place that holds none."""
    storage = _as_storage(location)
    run = find_run(storage)
    if run is None:
        raise InputError(
            f"{storage} is not a run: it has no {FILE}, and no sound results.parquet. "
            "Pass the folder that --out named."
        )
    return run


def find_run(location: Location, quiet: bool = False) -> Run | None:
    """Open the run in a folder or at a URI, or return None if there is none.

    Unless `quiet`, this warns when the manifest has to be taken from its copy.
    """
    refuse_windows()
    storage = _as_storage(location)
    try:
        storage = as_current(storage)
        content = storage.read(FILE)
    except OSError as error:
        raise InputError(f"cannot read {storage}: {error}") from error

    if content is not None:
        try:
            return Run(storage, Manifest.from_json(content, f"{storage}/{FILE}"))
        except DamagedManifest as error:
            return _restored(storage, str(error), quiet)
    if storage.files("trials"):
        return _restored(storage, f"{storage} has no {FILE}", quiet)
    # The Parquet files alone are a usual thing to share, so they earn no warning.
    copy = _manifest_copy(storage)
    return Run(storage, copy) if copy else None


def _as_storage(location: Location) -> Storage:
    return location if isinstance(location, Storage) else Storage(location)


def _restored(storage: Storage, fault: str, quiet: bool) -> Run:
    """Open a run whose manifest has a `fault`, from the copy. Refuse a copy that lacks some of its trials."""
    copy = _manifest_copy(storage)
    if copy is None:
        raise InputError(f"{fault}, and no results.parquet there holds a copy. {START_AGAIN}")
    unplanned = folders_with_files(storage.files("trials")) - {trial_folder(trial) for trial in copy.trials}
    if unplanned:
        raise InputError(
            f"{fault}, and the copy in results.parquet is older than {min(unplanned)}. {START_AGAIN}"
        )
    if not quiet:
        warn(f"{fault}, so it is restored from the copy in results.parquet.")
    return Run(storage, copy)


def _manifest_copy(storage: Storage) -> Manifest | None:
    """Return the manifest that `results.parquet` holds, or None if that is missing or damaged."""
    file = open_table(storage, "results")
    if file is None:
        return None
    metadata = file.schema_arrow.metadata or {}
    try:
        return Manifest.from_json(
            metadata.get(METADATA_KEY, b""), f"the manifest in {storage}/results.parquet"
        )
    except DamagedManifest:
        return None
