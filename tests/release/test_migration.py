"""A migration changes nothing that a reader sees, wherever it is killed, and mends no damage by accident."""

import json
import shutil

import pytest

from sassy_ray import InputError
from sassy_ray.runs import stored_code
from sassy_ray.runs.manifest import FILE, FORMAT
from sassy_ray.runs.migrations import migrate, splits_for
from sassy_ray.runs.opening import open_run
from sassy_ray.runs.records import read_records
from sassy_ray.runs.schemas import REQUIRED
from sassy_ray.runs.status import trial_statuses
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import read_table


class Killed(BaseException): ...


class KilledStorage(Storage):
    """Is killed in the middle of a write, after a given number of whole ones."""

    def __init__(self, location, writes):
        super().__init__(location)
        self.writes_left = writes

    def write(self, name, *parts):
        if self.writes_left == 0:
            parent, slash, file = name.rpartition("/")
            super().write(f"{parent}{slash}.0123456789ab.partial.{file}", b"".join(parts)[:9])
            raise Killed
        self.writes_left -= 1
        super().write(name, *parts)


def seen_by_a_reader(folder):
    storage, manifest = open_run(folder)
    records = read_records(storage, manifest.trials)
    return {
        "manifest": manifest,
        "statuses": trial_statuses(storage, manifest),
        "tables": {name: read_table(storage, name).to_pylist() for name in REQUIRED},
        "records": {
            trial: (each.facts, each.history, each.predictions.to_pylist()) for trial, each in records
        },
        "code": {row: stored_code.read(storage, row) for row in manifest.models},
        "splits": splits_for(storage, manifest),
    }


def stored_format(folder):
    return json.loads((folder / FILE).read_bytes())["format"]


def test_a_migration_that_is_killed_at_any_write_loses_nothing(stored, tmp_path):
    before = seen_by_a_reader(stored.folder)
    untouched = shutil.copytree(stored.folder, tmp_path / "untouched")
    counter = KilledStorage(stored.folder, writes=-1)
    migrate(counter)
    writes = -1 - counter.writes_left
    assert writes >= 4 and stored_format(stored.folder) == FORMAT
    assert seen_by_a_reader(stored.folder) == before
    migrated = stored.contents()

    for whole_writes in range(writes):
        folder = shutil.copytree(untouched, tmp_path / str(whole_writes))
        with pytest.raises(Killed):
            migrate(KilledStorage(folder, whole_writes))
        assert stored_format(folder) < FORMAT
        assert seen_by_a_reader(folder) == before

        storage = migrate(Storage(folder))
        assert {name: storage.read(name) for name in migrated} == migrated


@pytest.mark.parametrize("stored", ["format1", "search"], indirect=True)
def test_a_run_that_has_lost_its_manifest_is_migrated_from_the_copy(stored):
    before = seen_by_a_reader(stored.folder)
    (stored.folder / FILE).unlink()
    while True:  # killed after each write
        try:
            migrate(KilledStorage(stored.folder, writes=1))
            break
        except Killed:
            assert seen_by_a_reader(stored.folder) == before
    assert seen_by_a_reader(stored.folder) == before


def test_the_predictions_of_format_1_are_grouped_by_class_and_confounder(copy_of):
    rows = read_table(open_run(copy_of("format1").folder).storage, "predictions").to_pylist()
    states = {True: ", holds", False: ", broken", None: ""}
    assert {row["confounder_holds"] for row in rows} == states.keys()
    for row in rows:
        assert row["group"] == f"Class {row['label']}{states[row['confounder_holds']]}"


def test_a_migrated_run_is_not_written_again(stored):
    migrate(Storage(stored.folder))
    migrated = stored.contents()
    migrate(KilledStorage(stored.folder, writes=0))
    assert stored.contents() == migrated


@pytest.mark.parametrize("stored", ["format1", "own_method"], indirect=True)
@pytest.mark.parametrize("file", ["weights.safetensors", "record.parquet"])
def test_a_damaged_trial_stays_damaged(stored, file):
    (damaged,) = stored.folder.rglob(file)
    damaged.write_bytes(damaged.read_bytes()[:-4])
    before = trial_statuses(*open_run(stored.folder))
    assert [status.state for status in before.values()] == ["damaged", "waiting"]
    migrate(Storage(stored.folder))
    assert trial_statuses(*open_run(stored.folder)) == before


def test_an_edited_manifest_never_gains_a_checksum(copy_of):
    stored = copy_of("search")
    manifest = stored.folder / FILE
    manifest.write_bytes(manifest.read_bytes().replace(b'"epochs": 20', b'"epochs": 21'))
    (stored.folder / "results.parquet").unlink()
    before = stored.contents()
    migrate(Storage(stored.folder))
    assert stored.contents() == before
    with pytest.raises(InputError, match=r"manifest\.json is damaged"):
        open_run(stored.folder)
