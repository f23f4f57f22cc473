"""A run's folder on a disk, and the files with checksums that it holds."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sassy_ray.data.stored_splits import StoredSplits
from sassy_ray.runs import parquet
from sassy_ray.runs import storage as storage_module
from sassy_ray.runs.checksums import read_json, write_json
from sassy_ray.runs.parquet import DAMAGE, open_parquet, parquet_bytes, parquet_sink
from sassy_ray.runs.splits import read_splits, write_splits
from sassy_ray.runs.storage import Storage

TABLE = pa.table({"number": range(50)}, metadata={"sassy": "kept"})


@pytest.mark.parametrize("folder", ["", "leases"])
def test_a_listing_is_whole_while_a_sweep_makes_and_removes_folders(tmp_path, folder):
    storage = Storage(tmp_path)
    storage.write("trials/record", b"")

    def come_and_go():
        for _ in range(1500):
            (tmp_path / "leases").mkdir()
            (tmp_path / "leases").rmdir()

    with ThreadPoolExecutor(1) as pool:
        changing = pool.submit(come_and_go)
        while not changing.done():
            assert storage.files(folder) == ([] if folder else ["trials/record"])
        changing.result()


def test_a_large_file_is_streamed_and_checked_in_any_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(storage_module, "LARGE_FILE", 0)
    monkeypatch.setattr(parquet, "BLOCK_SIZE", 64)
    storage = Storage(tmp_path / os.fsdecode(b"caf\xe9"))
    assert storage.open("table.parquet") is None
    storage.write("table.parquet", parquet_bytes(TABLE))

    file = open_parquet(storage.open("table.parquet"))
    storage.write("table.parquet", parquet_bytes(TABLE).replace(b"kept", b"lost"))
    assert file.read().equals(TABLE)
    with pytest.raises(ValueError, match="checksum"):
        open_parquet(storage.open("table.parquet"))


def test_a_table_written_in_pieces_is_the_same_file(tmp_path):
    storage = Storage(tmp_path)
    with parquet_sink(TABLE.schema) as sink:
        sink.writer.write_table(TABLE)
        sink.store(storage, "table.parquet")
    assert storage.read("table.parquet") == parquet_bytes(TABLE)


def test_other_programs_can_read_and_rewrite_a_table(tmp_path):
    pq.write_table(pq.read_table(pa.BufferReader(parquet_bytes(TABLE))), tmp_path / "copy.parquet")
    assert open_parquet((tmp_path / "copy.parquet").read_bytes()).read().equals(TABLE)


def test_a_table_cut_at_any_byte_is_damaged():
    content = parquet_bytes(TABLE)
    for length in range(len(content)):
        with pytest.raises(DAMAGE):
            open_parquet(content[:length])


def test_json_survives_reformatting_but_not_an_edit(tmp_path):
    storage = Storage(tmp_path)
    assert read_json(storage, "score.json") is None
    write_json(storage, "score.json", {"score": 0.1, "epochs": 3})
    stored = json.loads(storage.read("score.json"))

    storage.write("score.json", json.dumps(stored, indent=4, sort_keys=True).encode())
    assert read_json(storage, "score.json") == {"score": 0.1, "epochs": 3}
    storage.write("score.json", json.dumps(stored | {"epochs": 4}).encode())
    assert read_json(storage, "score.json") is None


def test_splits_come_back_as_they_were_stored(tmp_path):
    storage = Storage(tmp_path)
    assert read_splits(storage) is None
    splits = StoredSplits(
        names=["a.png", "é.png", "a.png"],
        source_splits=["train", "train", "test"],
        splits=["train", "val", "test"],
        subjects=["p", "", "p"],
        units=[0, 1, 0],
        reasons=["", "", ""],
    )
    write_splits(storage, splits)
    assert read_splits(storage) == splits
    storage.write("splits.parquet", storage.read("splits.parquet")[1:])
    assert read_splits(storage) is None
