"""An export replaces only an earlier export, and its description is true of each file beside it."""

import hashlib
import json
from pathlib import Path

import pytest

from sassy_ray import InputError
from sassy_ray.exporting.destination import Destination
from sassy_ray.runs.checksums import json_with_checksum

INTERFACE = {"image_size": 8, "classes": ["a", "é"], "preprocessing": []}
NAMES = ["model.onnx", "model.json", "model.onnx.md"]


def write(path, run="first", **changes):
    Destination(path).write(run.encode(), f"card of {run}", INTERFACE | changes, {"run": run})


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def runs_described(folder):
    files = json.loads((folder / "model.json").read_text())["files"]
    for name, entry in files.items():
        assert entry["sha256"] == hashlib.sha256((folder / name).read_bytes()).hexdigest()
    return {name: entry["run"] for name, entry in files.items()}


def assert_refused(folder, name, reason, **changes):
    before = contents(folder)
    with pytest.raises(InputError, match=reason):
        write(folder / name, "second", **changes)
    assert contents(folder) == before


def test_an_earlier_export_is_replaced_though_its_folder_has_moved(tmp_path):
    write(tmp_path / "old" / "model.onnx")
    folder = (tmp_path / "old").rename(tmp_path / "new")
    write(folder / "model.onnx", "second", image_size=9)
    assert runs_described(folder) == {"model.onnx": "second"} and set(contents(folder)) == set(NAMES)


@pytest.mark.parametrize("content", [b"", b"{}", b"[]", b"\xff", json_with_checksum({"files": 3})])
@pytest.mark.parametrize("name", NAMES)
def test_a_file_of_the_users_is_never_replaced(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert_refused(tmp_path, "model.onnx", f"{name} is not from an earlier export")


@pytest.mark.parametrize("name", NAMES)
def test_an_edited_file_is_never_replaced(tmp_path, name):
    write(tmp_path / "model.onnx")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(b"first", b"mine"))
    assert_refused(tmp_path, "model.onnx", f"{name} .* has been changed since")


def test_the_two_formats_share_a_description_that_is_true_of_both(tmp_path):
    write(tmp_path / "model.onnx")
    assert_refused(tmp_path, "model.pt2", "another image size", image_size=9)
    assert_refused(tmp_path, "model.pt2", "other classes", classes=["é", "a"])
    write(tmp_path / "model.pt2", "second")
    write(tmp_path / "model.onnx", "third")
    assert runs_described(tmp_path) == {"model.onnx": "third", "model.pt2": "second"}


@pytest.mark.parametrize("fills_at", range(len(NAMES)))
def test_a_full_disk_leaves_the_earlier_export_whole(tmp_path, monkeypatch, fills_at):
    write(tmp_path / "model.onnx")
    before = contents(tmp_path)
    write_bytes, calls = Path.write_bytes, iter(range(len(NAMES)))

    def filling(path, content):
        return write_bytes(Path("/dev/full") if next(calls) == fills_at else path, content)

    monkeypatch.setattr(Path, "write_bytes", filling)
    with pytest.raises(OSError, match="No space"):
        write(tmp_path / "model.onnx", "second")
    assert contents(tmp_path) == before
