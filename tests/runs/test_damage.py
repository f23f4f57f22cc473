"""Whatever happens to any one file of a run, each command is right or exits 2, and the remedy works."""

import json
import re
import shutil
from contextlib import redirect_stderr, redirect_stdout, suppress
from io import StringIO
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planning import without_tune
from small_study import assert_curves_match_parquet, assert_same_numbers, colours, numbers, with_quick_reports

from sassy_ray import Grid, InputError, main
from sassy_ray.cli import main as sassy
from sassy_ray.runs.manifest import DamagedManifest, Manifest
from sassy_ray.runs.records import read_record
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import open_table
from sassy_ray.study.trial import Trial

pytestmark = pytest.mark.usefixtures("local_ray", "quickly")
GRID = Grid([colours], ["noise"], [0, 1])
FIRST = "trials/colours/noise/0"
DAMAGE = {
    "deleted": None,
    "emptied": lambda old: b"",
    "truncated": lambda old: old[: len(old) // 2],
    "zeroed": lambda old: old[: len(old) // 2] + bytes(16) + old[len(old) // 2 + 16 :],
    "one bit": lambda old: old[: len(old) // 2] + bytes([old[len(old) // 2] ^ 1]) + old[len(old) // 2 + 1 :],
}


class Killed(BaseException): ...


def stop_sweeps(patch, error, seed):
    """Make sweeps raise `error` once the trial with this seed has trained for two epochs."""

    def stop(job):
        if job.trainer.spec.trial.seed == seed and job.trainer.epochs_done == 2:
            raise error

    without_tune(patch, stop)


@pytest.fixture(scope="module")
def quickly():
    """Train in this process and draw no figures, since these tests run hundreds of sweeps."""
    with pytest.MonkeyPatch.context() as patch:
        without_tune(patch)
        with_quick_reports(patch)
        yield


class User:
    """Types commands about one run, and gets back each one's exit status, output and messages."""

    def __init__(self, run, toy):
        self.run, self.toy = run, toy

    def command(self, name, *more):
        image = str(min(self.toy.glob("test/images/*")))
        with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
            if name == "sweep":
                options = ["--preset=smoke", f"--data={self.toy}", f"--out={self.run}", "--epochs=4"]
                options.append("--checkpoint-seconds=0")
                status = main(GRID, [*options, *more])
            else:
                own = {
                    "predict": ["--model=colours", "--complication=noise", "--json", image],
                    "status": ["--json"],
                }
                status = sassy([name, str(self.run), *own.get(name, ())])
        return status, out.getvalue().replace(str(self.run), "RUN"), err.getvalue()

    def follow(self, message):
        """Every remedy for damage is the sweep's command, with what the message adds to it."""
        assert re.search("(sweep's|study's) command again", message), message
        assert self.command("sweep", *re.findall("--repair", message))[0] == 0


@pytest.fixture(scope="module")
def runs(local_ray, quickly, toy, tmp_path_factory):
    finished, half = (User(tmp_path_factory.mktemp("runs") / name, toy) for name in ("finished", "half"))
    assert finished.command("sweep")[0] == 0
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        stop_sweeps(patch, Killed, seed=1)
        half.command("sweep")
    return {"finished": finished, "half": half}


def contents(run, *patterns):
    return {f.relative_to(run): f.read_bytes() for pattern in patterns for f in run.glob(pattern)}


def assert_whole(user, like):
    assert_same_numbers(user.run, like.run)
    assert_curves_match_parquet(user.run)
    same = (
        "trials/*/*/*/weights*",
        "tables/*",
        "*.png",
        "*.pdf",
        "examples.parquet",
        "insights.parquet",
        "splits.parquet",
    )
    assert contents(user.run, *same) == contents(like.run, *same)
    page = (user.run / "report.html").read_bytes()
    assert re.search(rb"</html>\s*<!-- [\w :-]+ -->\n$", page) and b"\0" not in page
    assert not list(user.run.rglob("checkpoint-*"))
    assert len(json.loads((user.run / "manifest.json").read_text())["trials"]) == 2
    for name in ("predict", "status"):
        assert user.command(name) == like.command(name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("state", "damage"),
    [
        ("half", "deleted"),
        ("finished", "one bit"),
        pytest.param("finished", "deleted", marks=pytest.mark.exhaustive),
        *(pytest.param("half", kind, marks=pytest.mark.exhaustive) for kind in DAMAGE if kind != "deleted"),
    ],
)
def test_any_file(runs, toy, tmp_path, state, damage):
    before, finished = runs[state], runs["finished"]
    right = {name: before.command(name)[1] for name in ("status", "predict")}
    copy = User(shutil.copytree(before.run, tmp_path / "undamaged"), toy)
    right["report"] = copy.command("report")[1]
    files = Storage(before.run).files()
    assert len(files) >= {"finished": 23, "half": 12}[state]
    for number, name in enumerate(files):
        user = User(shutil.copytree(before.run, tmp_path / str(number)), toy)
        file = user.run / name
        if damage == "deleted":
            file.unlink()
        else:
            file.write_bytes(DAMAGE[damage](file.read_bytes()))
        commands = ["status", "predict"]
        if file.suffix in (".parquet", ".json"):
            commands.append("report")
        remedies = []
        for command in commands:
            status, out, err = user.command(command)
            if status == 2:
                remedies.append(err)
            elif command == "status" and name.startswith("trials/"):
                changed = [row for row in json.loads(out) if row not in json.loads(right[command])]
                assert all(f"/{row['seed']}/" in name and row["state"] != "done" for row in changed), name
                assert "weights" not in name or changed[0]["state"] == "damaged"
            elif state == "half" and file.name == "record.parquet":  # nothing else held its results yet
                assert status == 0 and "missing 2 of 2" in out
            else:
                assert (status, out) == (0, right[command]), (name, command, err)
        status, _, said = user.command("sweep")
        assert status == 0 and ("restored from the copy" in said) == (name == "manifest.json")
        if "--repair" in said:
            user.follow(said)
        elif remedies:
            user.follow(remedies[0])
        assert_whole(user, finished)


@settings(max_examples=300)
@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7))
def test_no_flipped_bit_in_a_record_a_table_or_the_manifest_is_believed(runs, tmp_path_factory, place, bit):
    sound, trial = Storage(runs["finished"].run), Trial("colours", "noise", 0)

    class Flipped(Storage):
        def read(self, name):
            content = bytearray(sound.read(name))
            content[int(place * len(content))] ^= 1 << bit
            return bytes(content)

    assert read_record(Flipped("."), trial) in (None, read_record(sound, trial))
    if file := open_table(Flipped("."), "results"):
        assert file.read().equals(open_table(sound, "results").read(), check_metadata=True)
    with suppress(DamagedManifest, InputError):
        assert Manifest.from_json(Flipped(".").read("manifest.json"), "").to_json() == sound.read(
            "manifest.json"
        )


@pytest.mark.parametrize("lost", ["record.parquet", "weights.safetensors", ""])
def test_an_interrupted_repair_loses_nothing(runs, toy, tmp_path, monkeypatch, lost):
    user = User(shutil.copytree(runs["finished"].run, tmp_path / "run"), toy)
    if lost:
        (user.run / FIRST / lost).write_bytes(b"PAR1")
    else:
        shutil.rmtree(user.run / FIRST)
    intact = contents(user.run, f"{FIRST}/*")
    with monkeypatch.context() as patch:
        stop_sweeps(patch, KeyboardInterrupt, seed=0)
        assert user.command("sweep", "--repair")[0] == 130
    assert_same_numbers(user.run, runs["finished"].run)
    assert intact.items() <= contents(user.run, f"{FIRST}/*").items()
    user.follow("The sweep's command again, with --repair")
    assert_whole(user, runs["finished"])


def test_epochs_that_nothing_else_holds_outlast_an_interrupted_repair(runs, toy, tmp_path, monkeypatch):
    user = User(shutil.copytree(runs["finished"].run, tmp_path / "run"), toy)
    for name in f"{FIRST}/record.parquet", "results.parquet":
        (user.run / name).write_bytes(b"")
    intact = contents(user.run, "epochs.parquet", "predictions.parquet")
    stop_sweeps(monkeypatch, KeyboardInterrupt, seed=0)
    assert user.command("sweep")[0] == 130 and contents(user.run, *map(str, intact)) == intact


def test_sound_results_are_trained_again_only_on_request(runs, toy, tmp_path):
    user = User(shutil.copytree(runs["finished"].run, tmp_path / "run"), toy)
    (user.run / FIRST / "weights.safetensors").unlink()
    status, _, said = user.command("sweep")
    assert status == 0 and "0 to do" in said and "colours/noise/0 is damaged" in said and "--repair" in said


@pytest.mark.parametrize("copy", ["gone", "stale"])
def test_without_a_whole_copy_of_the_manifest_the_run_is_refused_and_kept(runs, toy, tmp_path, copy):
    user = User(shutil.copytree(runs["finished"].run, tmp_path / "run"), toy)
    (user.run / "manifest.json").write_text("{")
    if copy == "gone":
        (user.run / "results.parquet").unlink()
    else:
        shutil.copytree(user.run / FIRST, user.run / "trials/colours/noise/7")
    before = contents(user.run, "**/*.*")
    for command in ("status", "report", "predict", "sweep"):
        status, _, said = user.command(command)
        assert status == 2 and "move the folder away" in said
    assert contents(user.run, "**/*.*") == before
    user.run.rename(tmp_path / "away")
    assert user.command("sweep")[0] == 0 and len(numbers(user.run)["results"]) == 2


def test_weights_that_the_release_stored_are_checked_for_their_form(tmp_path, capsys):
    run = shutil.copytree(Path(__file__).parents[1] / "fixtures/format1/run", tmp_path / "run")
    (weights,) = run.rglob("weights.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4])
    assert sassy(["status", str(run)]) == 0 and "1 damaged" in capsys.readouterr().out
