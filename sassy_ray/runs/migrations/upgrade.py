"""Applies the steps to a run: in memory for a reader, or for good for a sweep."""

import json
import re
from copy import deepcopy
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import phase
from sassy_ray.runs.checksums import checksum, json_with_checksum, verified_json
from sassy_ray.runs.manifest import FILE, FORMAT, Manifest
from sassy_ray.runs.migrations.step import Json, Step, has_checksum
from sassy_ray.runs.migrations.step_1_to_2 import Format1To2
from sassy_ray.runs.migrations.step_2_to_3 import Format2To3
from sassy_ray.runs.parquet import DAMAGE, METADATA_KEY, open_parquet, parquet_bytes, parquet_sink
from sassy_ray.runs.storage import Storage

STEPS: dict[int, Step] = {1: Format1To2(), 2: Format2To3()}  # by the format that each starts from

ORIGINAL = "migrated-from.json"  # a migrated run's manifest as it was before
RESULTS = "results.parquet"
TABLES = ("insights.parquet", "predictions.parquet", "epochs.parquet", RESULTS)
RECORD = re.compile(r"trials/(?P<trial>.+)/record\.parquet")
STORED_CODE = re.compile(r"code/.+/[^./][^/]*\.pickle")
ROWS_AT_ONCE = 2**18  # all the predictions of a large run would not fit in memory
MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError, InputError)  # of a manifest


class OldManifest(NamedTuple):
    """A sound manifest of an older format, and what the steps make of it."""

    original: bytes
    after_step: dict[int, Json]  # keyed like `STEPS`
    upgraded: bytes


def as_current(storage: Storage) -> Storage:
    """Return a storage that shows the run in today's format, without changing any of its files.

    That is the given one, unless it holds a sound manifest of an older format.
    """
    if isinstance(storage, UpgradingStorage):
        storage = storage.stored
    manifest = _find_old_manifest(storage)
    return UpgradingStorage(storage, manifest) if manifest else storage


def migrate(storage: Storage) -> Storage:
    """Rewrite an older run in today's format, and return its plain storage. The caller must hold the lease.

    Each write is atomic and the manifest's comes last. So after a kill the run still counts as old, reads
    the same, and is finished by the next call.
    """
    view = as_current(storage)
    if not isinstance(view, UpgradingStorage):
        return view
    stored = view.stored
    # Where the manifest is lost, its copy in the results stands in. So that is last but one.
    names = [ORIGINAL, *stored.files("code"), *stored.files("trials"), *TABLES, FILE]
    with phase(f"Upgrading the run to format {FORMAT}"):
        for name in filter(_may_change, names):
            content = stored.read(name)
            upgraded = view.upgraded(name, content)
            if upgraded is not None and upgraded != content:
                stored.write(name, upgraded)
    return stored


def original_manifest(storage: Storage) -> Json | None:
    """Return the manifest that an older release left in a run, or None if the run began in today's format."""
    try:
        return _parse(storage.read(ORIGINAL) or b"")
    except MALFORMED:
        return None


class UpgradingStorage(Storage):
    """Shows an older run in today's format, by upgrading each file as it is read. Writes go through."""

    def __init__(self, stored: Storage, manifest: OldManifest) -> None:
        vars(self).update(vars(stored))
        self.stored = stored
        self._manifest = manifest
        # The large tables are read often. By name: the stored file's checksum, and its upgrade.
        self._tables: dict[str, tuple[str, bytes]] = {}

    def __reduce__(self) -> Any:
        return UpgradingStorage, (self.stored, self._manifest)

    def read(self, name: str) -> bytes | None:
        return self.upgraded(name, self.stored.read(name))

    def open(self, name: str) -> pa.NativeFile | None:
        content = self.read(name)
        return None if content is None else pa.BufferReader(content)

    def upgraded(self, name: str, content: bytes | None) -> bytes | None:
        """Return a file's content in today's format. A damaged file stays as it is, and so stays damaged."""
        if name == ORIGINAL:
            return self._manifest.original
        if content is None:
            return None
        try:
            if name == FILE:
                return content if _has_lost_checksum(content, self.stored) else _upgraded_manifest(content)
            if name in TABLES:
                return self._remembered_table(name, content)
            if match := RECORD.fullmatch(name):
                return self._record(content, match["trial"])
        except DAMAGE as error:
            if isinstance(error, OSError) and error.errno:  # the disk's fault, and not the file's
                raise
            return content
        if STORED_CODE.fullmatch(name):
            for step in STEPS.values():
                content = step.stored_code(content)
        return content

    def _remembered_table(self, name: str, content: bytes) -> bytes:
        stored_checksum = checksum(content)
        if name not in self._tables or self._tables[name][0] != stored_checksum:
            self._tables[name] = stored_checksum, self._table(name.removesuffix(".parquet"), content)
        return self._tables[name][1]

    def _table(self, name: str, content: bytes) -> bytes:
        file = open_parquet(content)
        metadata = dict(file.schema_arrow.metadata or {})
        if METADATA_KEY in metadata:
            metadata[METADATA_KEY] = _upgraded_manifest(metadata[METADATA_KEY])
        schema = self._rows(name, file.schema_arrow.empty_table()).schema.with_metadata(metadata)
        if schema.equals(file.schema_arrow, check_metadata=True):
            return content
        return self._rewritten(name, file, schema)

    def _rewritten(self, name: str, file: pq.ParquetFile, schema: pa.Schema) -> bytes:
        with parquet_sink(schema) as sink:
            for batch in file.iter_batches(ROWS_AT_ONCE):
                sink.writer.write_table(self._rows(name, pa.table(batch)).cast(schema))
            return b"".join(sink.parts())

    def _record(self, content: bytes, trial_path: str) -> bytes:
        stored = open_parquet(content).read(use_threads=False)
        stored_metadata = json.loads(stored.schema.metadata[METADATA_KEY])
        predictions = self._rows("predictions", stored)
        metadata = stored_metadata
        for step in STEPS.values():
            metadata = step.record_metadata(metadata, self.stored, trial_path)
        if predictions is stored and metadata is stored_metadata:
            return content
        return parquet_bytes(predictions.replace_schema_metadata({METADATA_KEY: json.dumps(metadata)}))

    def _rows(self, name: str, rows: pa.Table) -> pa.Table:
        for version, step in STEPS.items():
            rows = step.table(name, rows, self._manifest.after_step[version])
        return rows


def _may_change(name: str) -> bool:
    return name in (ORIGINAL, FILE, *TABLES) or bool(RECORD.fullmatch(name) or STORED_CODE.fullmatch(name))


def _find_old_manifest(storage: Storage) -> OldManifest | None:
    """Find an older run's manifest: its own file, or if that is lost or damaged, the copy in the results."""
    content = storage.read(FILE) or b""
    if _needs_no_step(content):
        return None
    if not _has_lost_checksum(content, storage) and (manifest := _old_manifest(content)):
        return manifest
    return _old_manifest(_manifest_copy(storage))


def _has_lost_checksum(content: bytes, storage: Storage) -> bool:
    """Tell whether a manifest lacks the checksum that its copy has, as after an editor has saved it."""
    return not has_checksum(content) and has_checksum(_manifest_copy(storage))


def _manifest_copy(storage: Storage) -> bytes:
    """Return the manifest that the results hold, or nothing if they are missing or damaged."""
    try:
        return open_parquet(storage.read(RESULTS) or b"").schema_arrow.metadata[METADATA_KEY]
    except DAMAGE:
        return b""


def _needs_no_step(content: bytes) -> bool:
    """Tell whether a manifest is a sound one of today's format, or claims a later format."""
    try:
        return json.loads(content)["format"] > FORMAT or verified_json(content)["format"] == FORMAT
    except MALFORMED:
        return False


def _upgraded_manifest(content: bytes) -> bytes:
    manifest = _old_manifest(content)
    return manifest.upgraded if manifest else content


def _old_manifest(content: bytes) -> OldManifest | None:
    """Take a manifest through the steps. Return None if it is not of an older format, or is damaged."""
    try:
        run = _parse(content)
        stored_format = run.pop("format")
        after_step = {}
        for version, step in STEPS.items():
            if version >= stored_format:
                run = step.manifest(deepcopy(run))
            after_step[version] = run
        upgraded = json_with_checksum({"format": FORMAT, **run})
        Manifest.from_json(upgraded, FILE)  # so that damage never gains a checksum
    except MALFORMED:
        return None
    return OldManifest(content, after_step, upgraded)


def _parse(content: bytes) -> Json:
    return STEPS[json.loads(content)["format"]].parse_manifest(content)
