"""What a later release may change, made here in a copy, must leave stored runs as they are."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sassy_ray
from sassy_ray import InputError
from sassy_ray.runs import results
from sassy_ray.runs.opening import read_manifest
from sassy_ray.runs.storage import Storage

STORED = Path(__file__).parents[1] / "fixtures" / "format1" / "run"
STUDY = """
import numpy as np
from sassy_ray import Architecture, Complication, Grid, TrainingSet, objects
from sassy_ray.usercode.definitions import model_code

base = Architecture("base", reasoner=len)
held = base, Complication("dark", len), Grid(), TrainingSet.whole(np.arange(3), 3)
print(model_code(Architecture("own", reasoner=lambda classes: (held, objects.FEATURES), **{settings})))
"""


def fingerprint(folder, **settings):
    (folder / "study.py").write_text(STUDY.format(settings=settings))
    return subprocess.check_output([sys.executable, folder / "study.py"], env=os.environ | {"PYTHONPATH": ""})


def change(file, pattern, replacement):
    text, count = re.subn(pattern, replacement, file.read_text(), count=1)
    assert count, f"{file} has no {pattern}"
    file.write_text(text)


@pytest.fixture
def package(tmp_path):
    unneeded = shutil.ignore_patterns("*.safetensors", "__pycache__")
    return shutil.copytree(Path(sassy_ray.__file__).parent, tmp_path / "sassy_ray", ignore=unneeded)


def test_a_new_field_enters_a_fingerprint_only_when_it_is_set(package):
    before = fingerprint(package.parent)
    last = {"architectures": "cpus: int", "complications": "removes_images: bool", "grid": "seeds: Seq"}
    for module, field in (last | {"training_set": "edits: tuple"}).items():
        change(package / "study" / f"{module}.py", rf"\n    {field}.*\n", r"\g<0>    decay: float = 0.0\n")
    assert fingerprint(package.parent) == fingerprint(package.parent, decay=0.0) == before
    assert len({before, fingerprint(package.parent, decay=0.1), fingerprint(package.parent, decay=0.2)}) == 3


def test_a_moved_module_changes_no_fingerprint(package):
    before = fingerprint(package.parent)
    (package / "scenes" / "objects.py").rename(package / "data" / "objects.py")
    for file in package.rglob("*.py"):
        file.write_text(file.read_text().replace("sassy_ray.clevr.scenes.objects", "sassy_ray.data.objects"))
    change(package / "common" / "released.py", '"scenes": "objects"', '"data": "objects"')
    assert fingerprint(package.parent) == before


@pytest.fixture
def run(tmp_path):
    return Storage(shutil.copytree(STORED, tmp_path / "run"))


@pytest.mark.parametrize("source", ["Parquet", "the records"])
def test_a_new_column_is_null_in_old_runs(run, monkeypatch, source):
    before = {name: results.read_table(run, name) for name in results._SCHEMAS if name != "insights"}
    for name in ("RESULTS", "EPOCHS", "TRIAL_PREDICTIONS", "PREDICTIONS", "EXAMPLES"):
        monkeypatch.setattr(results, name, getattr(results, name).append(pa.field("later", pa.float64())))
    for name in results._SCHEMAS:
        monkeypatch.setitem(results._SCHEMAS, name, getattr(results, name.upper()))
    if source == "Parquet":
        shutil.rmtree(Path(run.location, "trials"))
    results.write_results(run, read_manifest(run))
    for name, then in before.items():
        now = results.read_table(run, name)
        assert now["later"].null_count == len(now) > 0
        released = then.column_names[: then.column_names.index(results._LAST[name]) + 1]
        assert now.select(released).to_pylist() == then.select(released).to_pylist()


@pytest.mark.parametrize("column", ["test_acc", "node"])
def test_a_file_that_lacks_a_released_column_is_not_believed_and_not_written_over(run, column):
    file = Path(run.location, "results.parquet")
    pq.write_table(pq.read_table(file).drop_columns(column), file)
    shutil.rmtree(Path(run.location, "trials"))
    with pytest.raises(InputError, match="lists 1 trial"):
        results.write_results(run, read_manifest(run))
