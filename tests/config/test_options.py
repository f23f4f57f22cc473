"""What the command line does before any training."""

import json
import shutil

import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from small_study import Colours, colours
from torch import nn

from sassy_ray import Architecture, Complication, Grid, InputError, main
from sassy_ray.cluster import connection, resources
from sassy_ray.config.options import Execution, Options
from sassy_ray.config.request import resolve


@pytest.fixture(autouse=True)
def no_ray(monkeypatch, tmp_path):
    monkeypatch.setattr(
        connection, "connected", lambda address: pytest.fail("it went as far as starting Ray")
    )
    monkeypatch.chdir(tmp_path)


def refusal(capsys, *arguments, grid=None):
    assert main(grid or Grid(), ["--preset", "smoke", *map(str, arguments)]) == 2
    printed = capsys.readouterr()
    assert not printed.out and "Traceback" not in printed.err
    return printed.err


def test_the_papers_dry_run_lists_its_trials_and_touches_nothing(capsys, empty_cache, tmp_path):
    assert main(Grid(), ["--preset", "paper", "--dry-run"]) == 0
    plan = capsys.readouterr().out
    assert plan.count("  to do\n") == 100 and "0, 5, 25, 42, 88" in plan
    assert plan.count("50 epochs, batch 128, Adam at lr 0.0001") == 4 and plan.count("(constant)") == 1
    assert "CLEVR-Hans3.zip (2.4 GB)" in plan and "resnet18-f37072fd.pth" in plan
    assert not list(tmp_path.iterdir())


def test_weights_that_the_grid_does_not_need_are_not_planned(capsys, empty_cache, toy):
    assert main(Grid(), ["--data", str(toy), "--models", "oracle_concept_learner", "--dry-run"]) == 0
    assert "Downloads: none" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--models concept_lerner", "Did you mean concept_learner?"),
        ("--complications mislabels", "Did you mean mislabel?"),
        ("--complications noise+small small+noise", "are the same complication"),
        ("--preset papr", "Did you mean paper?"),
        ("--precision float16", "unknown --precision"),
        ("--epochs 0", "--epochs"),
        ("--patience 0", "--patience"),
        ("--lr nan", "--lr"),
        ("--batch-size 1", "--batch-size"),
        ("--seeds -1", "--seeds"),
        ("--gpus-per-trial 1.5", "--gpus-per-trial"),
        ("--cpus-per-trial 0", "--cpus-per-trial"),
        ("--address ray://localhost:10001", "--address"),
        ("--slot-weights publishd", "--slot-weights: there is no file publishd"),
        ("--seeds " + " ".join(map(str, range(501))), "limit is 10,000"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_options_exit_2_and_leave_no_run(capsys, tmp_path, arguments, message):
    assert message in refusal(capsys, *arguments.split())
    assert not (tmp_path / "runs" / "smoke").exists()


def truncate(path):
    path.write_bytes(path.read_bytes()[:200])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: shutil.rmtree(data / "train"), "train"),
        (lambda data: (data / "val/images/CLEVR_Hans_classid_1_000002.png").unlink(), "classid_1_000002.png"),
        (lambda data: truncate(data / "val/images/CLEVR_Hans_classid_1_000002.png"), "classid_1_000002.png"),
        (lambda data: truncate(data / "test/CLEVR_HANS_scenes_test.json"), "CLEVR_HANS_scenes_test.json"),
    ],
)
def test_bad_data_exits_2(capsys, toy, tmp_path, spoil, message):
    spoil(data := shutil.copytree(toy, tmp_path / "data"))
    assert message in refusal(capsys, "--data", data, grid=Grid([colours]))


def test_the_oracle_needs_scene_graphs(capsys, tmp_path):
    for split in ("train", "val", "test"):
        for label in "ab":
            (tmp_path / "data" / split / label).mkdir(parents=True)
            Image.new("RGB", (8, 8), (ord(label), len(split), 0)).save(
                tmp_path / "data" / split / label / "0.png"
            )
    assert "scene graphs" in refusal(capsys, "--data", "data", "--models", "oracle_concept_learner")


def test_weights_of_the_wrong_shape_exit_2(capsys, toy):
    save_file({"conv1.weight": torch.zeros(3)}, "wrong.safetensors")
    error = refusal(
        capsys, "--data", toy, "--models", "pure_resnet18", "--imagenet-weights", "wrong.safetensors"
    )
    assert "--imagenet-weights wrong.safetensors does not fit ResNet18" in error


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("manifest.json", json.dumps({"format": 4}), "format version 4"),
        ("manifest.json", '{"format": 1, "pre', "damaged"),
        ("results.parquet", "someone's results", "will not write over it"),
        ("tables/table1.md", "someone's table", "will not write over it"),
        ("", "a file", "--out"),
    ],
)
def test_a_folder_that_is_not_ours_to_write_is_left_alone(capsys, tmp_path, file, content, message):
    (path := tmp_path / "out" / file).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    assert message in refusal(capsys, "--out", "out")
    assert [found for found in tmp_path.rglob("*") if found.is_file()] == [
        path
    ] and path.read_text() == content


def test_faults_in_a_users_code_name_their_line(capsys, toy):
    broken = Architecture("broken", reasoner=lambda classes: nn.Linear(3))
    assert "test_options.py:" in refusal(capsys, "--data", toy, grid=Grid([broken]))
    for apply in (lambda train, s, rng: train.keep([1]), lambda t, s, rng: t.edit(t.pick(1, rng), len, rng)):
        error = refusal(capsys, "--data", toy, grid=Grid([colours], [Complication("bad", apply)]))
        assert "the complication bad failed at" in error


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Grid([Architecture("Concept_Learner", reasoner=Colours)]), "two different models"),
        (lambda: Grid([Architecture("a\nb", reasoner=Colours)]), "printable"),
        (lambda: Grid([Architecture("a", reasoner=Colours(3))]), "not an instance"),
        (lambda: Grid([Architecture("a", reasoner=Colours, perception="slot")]), "Did you mean slots"),
        (lambda: Grid([Colours]), "a name or an Architecture"),
        (lambda: Grid(complications=[len]), "a name or a Complication"),
        (lambda: Grid("concept_learner"), "must be a list"),
    ],
)
def test_mistakes_in_a_grid(make, message):
    with pytest.raises(InputError, match=message):
        resolve(make(), Options())


@pytest.mark.parametrize("shared", [nn.Linear(3, 3), nn.BatchNorm1d(3, affine=False)])
def test_a_module_that_would_carry_training_between_trials_is_refused(capsys, toy, shared):
    leaky = Architecture("leaky", reasoner=lambda classes: nn.Sequential(Colours(classes), shared))
    assert "two builds of the model leaky share weights" in refusal(capsys, "--data", toy, grid=Grid([leaky]))


def test_a_listed_worker_that_never_joins_is_given_up(monkeypatch, capsys):
    monkeypatch.setattr(resources, "autoscaler_config", lambda: {"provider": {"worker_ips": ["off"]}})
    monkeypatch.setattr(resources, "live_nodes", lambda: [resources.Resources(2, 0)])
    monkeypatch.setattr(resources, "JOIN_SECONDS", 0)
    rows = resolve(Grid([colours]), Options()).rows
    assert resources.trial_resources(rows, Execution()) == {"colours": (1, 0, 0)}
    assert "1 listed worker did not join" in capsys.readouterr().err
    with pytest.raises(InputError, match="no node can give that"):
        resources.trial_resources(rows, Execution(cpus_per_trial=3))
