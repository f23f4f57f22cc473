"""Parquet files as a run stores them: sealed, since page checksums leave the footer and its metadata out."""

import pyarrow as pa
import pyarrow.parquet as pq

from sassy_ray.runs import checksums as seals
from sassy_ray.runs.storage import Storage

DAMAGE = (pa.ArrowException, OSError, ValueError, KeyError, TypeError)  # what reading a damaged one raises


class ParquetSink:
    """Takes a table in pieces, and holds only the compressed file."""

    def __init__(self, schema: pa.Schema) -> None:
        self._content = pa.BufferOutputStream()
        self.writer = pq.ParquetWriter(self._content, schema, compression="zstd", write_page_checksum=True)

    def store(self, storage: Storage, name: str) -> None:
        self.writer.close()
        content = memoryview(self._content.getvalue()).cast("B")
        storage.write(name, *seals.sealed(content, _footer(content)))


def write_parquet(storage: Storage, name: str, table: pa.Table) -> None:
    sink = ParquetSink(table.schema)
    sink.writer.write_table(table)
    sink.store(storage, name)


def open_parquet(content: bytes) -> pq.ParquetFile:
    """Checked from end to end, so that damage cannot show only halfway through reading."""
    is_sealed = seals.verify(content, _footer(content))
    file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=not is_sealed)
    if not is_sealed and sum(map(len, file.iter_batches())) != file.metadata.num_rows:
        raise ValueError("it has lost rows")
    return file


def _footer(content: seals.Bytes) -> int:
    """Where it starts. Readers find it from the file's end, and the data by offsets from the start."""
    return len(content) - 8 - int.from_bytes(content[-8:-4], "little")
