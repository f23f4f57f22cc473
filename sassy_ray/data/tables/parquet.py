"""Reads a Parquet file's cells, and the images that it holds itself, as Hugging Face's files do."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sassy_ray.common.errors import InputError
from sassy_ray.data.files import File, open_file
from sassy_ray.data.spool import Spool
from sassy_ray.data.tables import limits
from sassy_ray.data.tables.formats import as_text

IMAGES_AT_A_TIME = 16
BARE_IMAGES = ("image", "img", "image_bytes", "img_bytes", "bytes", "jpg", "jpeg", "png")  # columns of bytes
LISTS_OF_LABELS = ("label", "labels", "tags", "findings")  # other lists, such as embeddings, are not read
UNLABELLED = "-1"  # as a class's number, in a test split whose labels are withheld


def read_parquet(file: File) -> tuple[pd.DataFrame, list[str], list[str]]:
    """Return the cells as text, the columns that hold images, and the columns that are not read.

    The cell of an image is the path that it was stored with, which may be empty.
    """
    with _opened(file) as parquet:
        schema = parquet.schema_arrow
        limits.refuse_large(file, rows=parquet.metadata.num_rows, columns=len(schema))
        images = [field.name for field in schema if _holds_images(field)]
        texts = [field.name for field in schema if _holds_text(field)]
        paths = [f"{name}.path" for name in images if pa.types.is_struct(schema.field(name).type)]
        limits.refuse_large(file, characters=sum(_row_group_bytes(parquet, [*texts, *paths])))

    strings = [field.name for field in schema if "string" in str(field.type) and not field.type.num_fields]
    with _opened(file, read_dictionary=strings) as parquet:  # a repeated text stays small until it is counted
        table = parquet.read([*texts, *paths])
        limits.refuse_large(file, characters=sum(map(_repeated_characters, table.columns)))
        cells = pd.DataFrame(index=pd.RangeIndex(parquet.metadata.num_rows))
        named = zip(table.column_names, table.columns, strict=True)
        cells = pd.concat([cells, *(_text(column).rename(name) for name, column in named)], axis=1)

    for name in images:
        if name not in cells:
            cells[name] = ""
    if images:
        for name, classes in _class_names(schema).items():
            if name in cells:
                cells[name] = cells[name].map(lambda cell, classes=classes: _named(cell, classes))
    unread = [name for name in schema.names if name not in cells]
    return cells.set_axis(cells.index + 1), images, unread


def holds_bytes(file: File, column: str) -> bool:
    """Tell whether a column of images has their bytes, and not only their paths."""
    with _opened(file) as parquet:
        if max(_row_group_bytes(parquet, [column]), default=0) > limits.MAX_ROW_GROUP_BYTES:
            raise InputError(
                f"{file} has a row group over the limit of {limits.MAX_ROW_GROUP_BYTES // 10**6:,} MB. "
                "Write it again with a smaller row_group_size."
            )
        metadata = parquet.metadata
        chunks = _chunks(parquet, 0, [f"{column}.bytes"]) if metadata.num_row_groups else []
    return not any(chunk.is_stats_set and chunk.statistics.null_count == chunk.num_values for chunk in chunks)


def packed_images(file: File, column: str) -> Spool:
    """Return the images of a column. None is read until one is asked for."""

    def images() -> Iterator[bytes]:
        with _opened(file) as parquet:
            for group in range(parquet.num_row_groups):
                for batch in parquet.iter_batches(IMAGES_AT_A_TIME, [group], [column], use_threads=False):
                    for image in batch.column(0).to_pylist():
                        content = image["bytes"] if isinstance(image, dict) else image
                        yield content or b""

    return Spool(file, images)


@contextmanager
def _opened(file: File, read_dictionary: list[str] | None = None) -> Iterator[pq.ParquetFile]:
    with open_file(file) as stream:
        try:
            yield pq.ParquetFile(stream, read_dictionary=read_dictionary, buffer_size=2**20, pre_buffer=False)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise InputError(
                f"{file} cannot be read as Parquet ({error}). Fetch or write it again."
            ) from error


def _holds_images(field: pa.Field) -> bool:
    if pa.types.is_struct(field.type):
        return {part.name for part in field.type} == {"bytes", "path"}
    return not field.type.num_fields and "binary" in str(field.type) and field.name.lower() in BARE_IMAGES


def _holds_text(field: pa.Field) -> bool:
    if pa.types.is_list(field.type) or pa.types.is_large_list(field.type):
        return field.name.lower() in LISTS_OF_LABELS and not pa.types.is_nested(field.type.value_type)
    return not pa.types.is_nested(field.type) and "binary" not in str(field.type)


def _chunks(parquet: pq.ParquetFile, group: int, columns: list[str]) -> list[pq.ColumnChunkMetaData]:
    """Return the parts of a row group that hold these columns."""
    metadata = parquet.metadata.row_group(group)
    chunks = map(metadata.column, range(metadata.num_columns))
    wanted = set(columns)
    return [chunk for chunk in chunks if wanted & {chunk.path_in_schema, chunk.path_in_schema.split(".")[0]}]


def _row_group_bytes(parquet: pq.ParquetFile, columns: list[str]) -> Iterator[int]:
    for group in range(parquet.num_row_groups):
        yield sum(chunk.total_uncompressed_size for chunk in _chunks(parquet, group, columns))


def _repeated_characters(column: pa.ChunkedArray) -> int:
    """Return the length of a column of text whose cells are numbers in a dictionary."""
    if not pa.types.is_dictionary(column.type) or "string" not in str(column.type):
        return 0
    lengths = (pc.binary_length(chunk.dictionary).take(chunk.indices) for chunk in column.chunks)
    return sum(pc.sum(some).as_py() or 0 for some in lengths)


def _text(column: pa.ChunkedArray) -> pd.Series:
    if pa.types.is_struct(column.type):
        (column,) = column.flatten()
    if pa.types.is_nested(column.type):
        return pd.Series(map(as_text, column.to_pylist()), dtype=str)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    cells = column.to_pandas(integer_object_nulls=True)
    return cells.astype(object).where(cells.notna(), "").astype(str).str.strip()


def _class_names(schema: pa.Schema) -> dict[str, dict[str, str]]:
    """Return the name of each class's number, for the columns that Hugging Face's metadata describes."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        described = {column: feature for column, feature in features.items() if isinstance(feature, dict)}
        # A list of classes has them in its inner feature.
        listed = {
            column: feature.get("feature", feature).get("names") for column, feature in described.items()
        }
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}
    return {column: _numbered(list(map(str, names))) for column, names in listed.items() if names}


def _numbered(names: list[str]) -> dict[str, str]:
    """Classes that share a name, as ImageNet's two cranes do, keep their numbers too."""
    uses = Counter(names)
    classes = {UNLABELLED: ""}
    for number, name in enumerate(names):
        classes[str(number)] = name if uses[name] == 1 else f"{name} ({number})"
    return classes


def _named(cell: str, classes: dict[str, str]) -> str:
    return "|".join(classes.get(number, number) for number in cell.split("|"))
