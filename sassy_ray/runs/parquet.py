"""Reads and writes Parquet files that carry a checksum of the whole file.

Parquet's own checksums cover the pages, and leave out the footer and its metadata. Ours lies between the last
page and the footer, where other readers pass over it. Another program that rewrites a file drops it, and such
a file is checked by reading it through.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sassy_ray.runs.checksums import EMBEDDED_SIZE, MARK, embedded_checksum
from sassy_ray.runs.storage import Storage

DAMAGE = (pa.ArrowException, OSError, ValueError, KeyError, TypeError)  # what reading a damaged file raises
METADATA_KEY = b"sassy"  # under which a file's schema holds our JSON
ENDING_SIZE = 8  # bytes after the footer: its length, and `PAR1`
BLOCK_SIZE = 2**22  # bytes read at a time


def write_parquet(storage: Storage, name: str, table: pa.Table) -> None:
    """Store a table as one of a run's files."""
    storage.write(name, parquet_bytes(table))


def parquet_bytes(table: pa.Table) -> bytes:
    """Return the content of the file that holds a table."""
    content = pa.BufferOutputStream()
    with _writer(content, table.schema) as writer:
        writer.write_table(table)
    return b"".join(_with_checksum(pa.BufferReader(content.getvalue())))


class ParquetSink:
    """Takes a table in pieces, and keeps them in a temporary file until it is told to store them."""

    def __init__(self, file: Any, schema: pa.Schema) -> None:
        self._file = file
        self.writer = _writer(file, schema)

    def store(self, storage: Storage, name: str) -> None:
        """End the table, and store it as one of a run's files."""
        storage.write_parts(name, self.parts())

    def parts(self) -> Iterator[bytes]:
        """End the table, and return the parts of its file, which are read one at a time."""
        self.writer.close()
        self._file.flush()
        return _with_checksum(pa.PythonFile(self._file, "r"))


@contextmanager
def parquet_sink(schema: pa.Schema) -> Iterator[ParquetSink]:
    """Provide a sink for a table that may not fit in memory."""
    with tempfile.TemporaryFile() as file:
        sink = ParquetSink(file, schema)
        with sink.writer:
            yield sink


def open_parquet(source: bytes | pa.NativeFile) -> pq.ParquetFile:
    """Open a file's content or a stream of it, and raise one of `DAMAGE` unless it is sound.

    It is checked from end to end, so that damage cannot show only halfway through reading.
    """
    stream = pa.BufferReader(source) if isinstance(source, bytes) else source
    if _passes_checksum(stream):
        return pq.ParquetFile(stream, buffer_size=BLOCK_SIZE, pre_buffer=False)
    file = pq.ParquetFile(stream, page_checksum_verification=True)
    if sum(len(batch) for batch in file.iter_batches()) != file.metadata.num_rows:
        raise ValueError("it has lost rows")
    return file


def is_foreign(storage: Storage, name: str) -> bool:
    """Tell whether a file is there without our checksum, as when another program has written it."""
    stream = storage.open(name)
    try:
        return stream is not None and not _passes_checksum(stream)
    except ValueError:  # it is ours, and damaged
        return False


def _writer(target: Any, schema: pa.Schema) -> pq.ParquetWriter:
    # Floats seldom repeat, so a dictionary of them would only cost time and space.
    repeating = [each.name for each in schema if not pa.types.is_floating(each.type)]
    return pq.ParquetWriter(
        target, schema, compression="zstd", use_dictionary=repeating, write_page_checksum=True
    )


def _footer_start(stream: pa.NativeFile) -> int:
    """Find a file's footer from its last bytes."""
    ending_start = stream.size() - ENDING_SIZE
    footer_size = int.from_bytes(stream.read_at(4, ending_start), "little")
    return ending_start - footer_size


def _with_checksum(stream: pa.NativeFile) -> Iterator[bytes]:
    """Yield a file's parts, with the checksum put in before the footer.

    That disturbs no reader: they find the footer from the file's end, and the pages from its start.
    """
    footer_start = _footer_start(stream)
    yield from _blocks(stream, 0, footer_start)
    yield embedded_checksum(_blocks(stream, 0, stream.size()))
    yield from _blocks(stream, footer_start, stream.size())


def _passes_checksum(stream: pa.NativeFile) -> bool:
    """Return True if a file's checksum is right and False if it has none. Raise ValueError if it is wrong."""
    size = stream.size()
    if size < ENDING_SIZE:
        return False
    footer_start = _footer_start(stream)
    pages_end = footer_start - EMBEDDED_SIZE
    if pages_end < 0:
        return False
    stored = stream.read_at(EMBEDDED_SIZE, pages_end)
    if not stored.startswith(MARK):
        return False
    if stored != embedded_checksum(chain(_blocks(stream, 0, pages_end), _blocks(stream, footer_start, size))):
        raise ValueError("it fails its checksum")
    return True


def _blocks(stream: pa.NativeFile, start: int, stop: int) -> Iterator[bytes]:
    for offset in range(start, stop, BLOCK_SIZE):
        yield stream.read_at(min(BLOCK_SIZE, stop - offset), offset)
