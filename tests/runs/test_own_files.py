"""A command replaces or removes only the files that it wrote, whatever else its --out holds."""

import json
import os
import re
import shutil
from contextlib import suppress

import pandas as pd
import pytest
from fake_runs import plan, write_run
from hypothesis import given
from hypothesis import strategies as st
from small_study import with_quick_reports

from sassy_ray import Grid, InputError
from sassy_ray.analysis.outputs import write_outputs, write_report
from sassy_ray.cli import main as sassy
from sassy_ray.config.options import Options
from sassy_ray.runs.ledger import Ledger
from sassy_ray.runs.storage import Storage
from sassy_ray.sweep import repair
from sassy_ray.sweep.opening import open_request
from sassy_ray.training.curves import _blank_files

NAMES = st.sampled_from(["a.png", "b.png", "tables/c.tex"])
CONTENTS = st.sampled_from([b"", b"1", b"2"])
WRITES = st.tuples(st.dictionaries(NAMES, CONTENTS), st.integers(0, 9))  # the files, and when it is killed
EDITS = st.tuples(NAMES, st.sampled_from([b"mine", b"mine too"]))


class Killed(BaseException): ...


class MortalStorage(Storage):
    """Is killed after so many writes."""

    writes_left = 0

    def write(self, name, *parts):
        self.writes_left -= 1
        if self.writes_left < 0:
            raise Killed
        super().write(name, *parts)


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def put(folder, name, content=b"mine"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run with its report. Tests must not change it."""
    with pytest.MonkeyPatch.context() as patch:
        with_quick_reports(patch)
        patch.setattr("sassy_ray.analysis.report.page", lambda *_: "<html></html>")
        folder = write_run(tmp_path_factory.mktemp("run"), plan(["a"], ["noise"], [0]), lambda trial: None)
        write_outputs(folder)
        yield folder


@given(st.lists(WRITES | EDITS, max_size=6))
def test_no_order_of_writes_edits_and_kills_loses_a_users_file_or_disowns_ours(tmp_path_factory, steps):
    folder = tmp_path_factory.mktemp("out")
    storage = MortalStorage(folder)
    ledger = Ledger(storage, "", "test")
    theirs = {}
    for what, how in steps:
        if isinstance(what, str):
            put(folder, what, how)
            theirs[what] = how
            continue
        storage.writes_left = how
        before = contents(folder)
        if theirs.keys() & what.keys():
            with pytest.raises(InputError, match="Nothing was written"):
                ledger.write(what, outdated=ledger.names())
            assert contents(folder) == before
            continue
        with suppress(Killed):
            ledger.write(what, outdated=ledger.names())
            assert contents(folder) == what | theirs | {".sassy-test.json": storage.read(".sassy-test.json")}
        assert theirs.items() <= contents(folder).items()


@pytest.mark.parametrize("name", ["report.html", "tables/table1.tex", "ranking.pdf"])
def test_a_report_refuses_a_users_file_of_one_of_its_names(run, tmp_path, capsys, name):
    put(tmp_path, name)
    assert sassy(["report", str(run), "--out", str(tmp_path)]) == 2
    assert f"has {name}, which" in capsys.readouterr().err
    assert contents(tmp_path) == {name: b"mine"}
    (tmp_path / name).rename(tmp_path / "moved")
    assert sassy(["report", str(run), "--out", str(tmp_path)]) == 0


def test_a_report_leaves_other_files_and_refuses_one_of_its_own_once_edited(run, tmp_path):
    theirs = dict.fromkeys(["tables/tuning.csv", "study-2/ranking.png", "paper.tex"], b"mine")
    for name in theirs:
        put(tmp_path, name)
    for _ in range(2):
        write_report([run], out=tmp_path)
        assert theirs.items() <= contents(tmp_path).items()
    put(tmp_path, "tables/table3.tex")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"tables/table3\.tex"):
        write_report([run], out=tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("nowhere")])
def test_a_pipe_a_folder_or_a_link_is_never_ours(tmp_path, make):
    make(tmp_path / "a.png")
    with pytest.raises(InputError, match=r"has a\.png"):
        Ledger(Storage(tmp_path), "", "test").write({"a.png": b""}, adopts=lambda name: True)


def test_a_ledger_cannot_name_files_outside_its_folder(tmp_path):
    Ledger(Storage(tmp_path), "", "test").write({"a": b"1"})
    (checksums,) = json.loads((tmp_path / ".sassy-test.json").read_text()).values()
    put(
        tmp_path, "out/.sassy-test.json", json.dumps({"../a": checksums, f"{tmp_path}/a": checksums}).encode()
    )
    ledger = Ledger(Storage(tmp_path / "out"), "", "test")
    ledger.write({}, outdated=ledger.names())
    assert (tmp_path / "a").exists()


@pytest.mark.parametrize(
    "page",
    [b"<html></html><!-- %s sassy-crc32:0badf00d -->\n" % (b"0" * 64), b'<meta name="sassy-fingerprint">'],
)
def test_a_releases_report_is_refreshed_and_a_copy_of_it_kept(run, tmp_path, page):
    tables = [f"tables/{name}.{kind}" for name in ("table3", "search") for kind in ("md", "tex", "csv")]
    earlier = dict.fromkeys([*tables, "figure5.png"], b"old, and perhaps edited") | {"report.html": page}
    for name, content in (earlier | {"tables/tuning.csv": b"mine"}).items():
        put(tmp_path, name, content)
    for _ in range(2):
        write_report([run], out=tmp_path)
    (kept,) = (tmp_path / "replaced").iterdir()
    assert contents(kept) == earlier
    assert (tmp_path / "tables/tuning.csv").read_bytes() == b"mine"
    assert (tmp_path / "tables/table3.md").read_bytes() == (run / "tables/table3.md").read_bytes()
    assert not (tmp_path / "tables/search.md").exists()


def test_a_sweep_mends_its_own_folder_and_keeps_what_it_found(run, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "run")
    put(copy, "tables/table3.tex")
    pd.read_parquet(copy / "results.parquet").assign(note="mine").to_parquet(copy / "epochs.parquet")
    edited = {name: (copy / name).read_bytes() for name in ("epochs.parquet", "tables/table3.tex")}
    repair.keep_edited_tables(Storage(copy))
    shutil.copy(run / "epochs.parquet", copy)
    write_outputs(copy)
    assert contents(copy / "tables") == contents(run / "tables")
    first, second = re.findall(r"so (\S+) keeps what was there", capsys.readouterr().err)
    assert contents(copy / first) | contents(copy / second) == edited


@pytest.mark.parametrize(
    "name", ["ranking.png", "figure5.pdf", "splits.parquet", "examples.parquet", "search.parquet"]
)
def test_a_new_sweep_refuses_a_folder_with_a_users_file_of_one_of_its_names(tmp_path, name):
    put(tmp_path, name)
    with pytest.raises(InputError, match=f"has {name} but no manifest"):
        open_request(Grid(), Options(preset="smoke", out=tmp_path))


def test_a_new_sweep_takes_up_what_a_killed_one_left_before_its_manifest(run, tmp_path):
    shutil.copy(run / "examples.parquet", tmp_path)
    _, earlier = open_request(Grid(), Options(preset="smoke", out=tmp_path))
    assert earlier is None


def test_a_users_file_among_a_trials_curves_is_not_blanked(tmp_path):
    for name in ("events.out.tfevents.1.sassy", "events.out.tfevents.1.laptop"):
        put(tmp_path, f"curves/{name}")
    _blank_files(Storage(tmp_path), "curves", 0)
    assert [name for name, content in contents(tmp_path).items() if content == b"mine"] == [
        "curves/events.out.tfevents.1.laptop"
    ]
