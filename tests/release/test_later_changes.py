"""What a later release may change, made here in a copy, must leave stored runs as they are."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import sassy_ray
from sassy_ray import InputError
from sassy_ray.runs import schemas
from sassy_ray.runs.gathering import write_results
from sassy_ray.runs.migrations import migrate
from sassy_ray.runs.opening import open_run
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import read_table

STUDY = """
import numpy as np
from sassy_ray import Architecture, Complication, Grid, TrainingSet
from sassy_ray.{package} import objects
from sassy_ray.usercode.definitions import model_code

base = Architecture("base", reasoner=len)
held = base, Complication("dark", len), Grid(), TrainingSet.whole(np.arange(3), 3)
print(model_code(Architecture("own", reasoner=lambda classes: (held, objects.FEATURES), **{settings})))
"""
# By file, a field with a default of each public class that a user's code may hold.
FIELDS = {
    "study/architectures.py": "space",
    "study/complications.py": "algorithm_version",
    "config/grid.py": "searcher",
    "study/training_set.py": "edits",
}


def fingerprint(folder, package="clevr.scenes", **settings):
    (folder / "study.py").write_text(STUDY.format(package=package, settings=settings))
    return subprocess.check_output([sys.executable, folder / "study.py"], env=os.environ | {"PYTHONPATH": ""})


@pytest.fixture
def package(tmp_path):
    unneeded = shutil.ignore_patterns("*.safetensors", "__pycache__")
    return shutil.copytree(Path(sassy_ray.__file__).parent, tmp_path / "sassy_ray", ignore=unneeded)


def test_a_new_field_enters_a_fingerprint_only_when_it_is_set(package):
    before = fingerprint(package.parent)
    for name, field in FIELDS.items():
        file = package / name
        text, found = re.subn(
            rf"\n    {field}: ", r"\n    decay: float = 0.0\g<0>", file.read_text(), count=1
        )
        assert found, f"{name} has no field {field}"
        file.write_text(text)
    assert fingerprint(package.parent) == fingerprint(package.parent, decay=0.0) == before
    assert len({before, fingerprint(package.parent, decay=0.1), fingerprint(package.parent, decay=0.2)}) == 3


def test_a_moved_module_changes_no_fingerprint(package):
    before = fingerprint(package.parent)
    shutil.copy(package / "clevr/scenes/objects.py", package / "data/objects.py")
    assert fingerprint(package.parent, package="data") == before


@pytest.fixture
def run(copy_of):
    return migrate(Storage(copy_of("format1").folder))


@pytest.mark.parametrize("source", ["Parquet", "the records"])
def test_a_new_column_is_null_in_old_runs(run, monkeypatch, source):
    before = {name: read_table(run, name) for name in ("results", "epochs")}
    score_columns = schemas.score_columns()
    monkeypatch.setattr(schemas, "score_columns", lambda: [*score_columns, "later"])
    if source == "Parquet":
        shutil.rmtree(Path(run.location, "trials"))
    write_results(*open_run(run))

    for name, then in before.items():
        now = read_table(run, name)
        assert now["later"].null_count == len(now) > 0
        had_values = [column for column in then.column_names if then[column].null_count == 0]
        assert now.select(had_values).to_pylist() == then.select(had_values).to_pylist()


@pytest.mark.parametrize("column", ["test_acc", "node"])
def test_a_file_that_lacks_a_released_column_is_not_believed_and_not_written_over(run, column):
    file = Path(run.location, "results.parquet")
    pq.write_table(pq.read_table(file).drop_columns(column), file)
    shutil.rmtree(Path(run.location, "trials"))
    with pytest.raises(InputError, match="lists 1 trial"):
        write_results(*open_run(run))
