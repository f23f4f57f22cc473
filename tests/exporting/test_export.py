"""An exported file gives the run's own answers without this package, or nothing is written."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from markdown_it import MarkdownIt
from planning import undisturbed
from torch import nn
from torch.nn import functional as F
from torchvision.ops import ps_roi_pool
from toy_data import write_people, write_table

import sassy_ray
from sassy_ray import Architecture, Grid, InputError, export
from sassy_ray.analysis.recommendation import recommended_in
from sassy_ray.cli import main as sassy
from sassy_ray.runs import backbones, stored_code
from sassy_ray.runs.opening import open_run
from sassy_ray.study.trial import Trial

CLASSES = {"ill": "<b>ill</b> | `é`", "well": "*well* [x](y)"}
# Makes the packages that a colleague lacks fail to import, runs the card's script, and prints its answers.
COLLEAGUE = """
import json, runpy, sys
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split()))
card = runpy.run_path("predict.py", run_name="__main__")
print(json.dumps(card["predict"](sys.argv[1:]).tolist()))
"""
NEAR_THE_RUN = r"within 0\.0000\d+ of those that the run stored"
LACKS = {".onnx": "sassy_ray timm torch onnx", ".pt2": "sassy_ray timm torchvision"}


class Small(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.Tanh(), nn.Dropout(0.2))
        self.head = nn.Linear(4, classes)

    def features(self, images):
        return self.layers(images).mean((2, 3))

    def forward(self, images):
        return self.head(self.features(images))


class Moody(Small):
    """Trains like `Small`, and then misbehaves as a test asks."""

    def forward(self, images):
        features = self.features(images)
        match os.environ.get("MOOD"):
            case "random":
                features = F.dropout(features, 0.5, training=True)
            case "branches" if images.mean() > 0:
                features = -features
            case "fixed batch":
                features = torch.stack([each for each in features])  # noqa: C416
            case "large batch" if len(images) > 64:
                features = -features
            case "lone image":
                features = features - features.mean(0)
            case "other answers":
                features = features + 0.01
            case "far other answers":
                features = features + 0.3
            case "torchvision":
                features = features + 0 * ps_roi_pool(images, torch.zeros(1, 5), 1).sum()
            case "len":
                features = features.view(len(images), -1)
            case "no number":
                features = features / 0
        return self.head(features)


small = Architecture("small", reasoner=Small, image_size=12, lr=0.03)
moody = Architecture("moody", reasoner=Moody, image_size=8, lr=0.03)


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secret-home") / "people"
    rows = write_people(folder, people=20, each=2)
    write_table(folder / "labels.csv", rows.replace({"label": CLASSES}))
    return folder


def trained(grid, folder, **options):
    """Train a grid as a sweep would, with the code of its own models stored."""
    storage, manifest = open_run(undisturbed(grid, out=folder, **{"epochs": 2} | options))
    own = {model.name: model for model in grid.models if not isinstance(model, str)}
    for row, info in manifest.models.items():
        if info.code:
            stored_code.store(storage, row, own[info.architecture or row])
        if info.backbone:
            backbones.keep(storage, info.backbone)
    return folder


@pytest.fixture(scope="module")
def run(people):
    return trained(Grid([small, moody], ["none"], [3, 1]), people.with_name("run"), data=people, cells="text")


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    return export(run, tmp_path_factory.mktemp("out") / "it's *ours*.pt2", model="small")


def description(file):
    return json.loads(file.with_suffix(".json").read_text())


def origin(file):
    return description(file)["files"][file.name]


def card(file):
    return Path(f"{file}.md").read_text(encoding="utf-8")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def stored_answers(run, file):
    about = origin(file)
    rows = pd.read_parquet(run / "predictions.parquet")
    rows = rows[
        (rows.split == "test") & (rows.selection == pd.read_parquet(run / "results.parquet").selection[0])
    ]
    for column in Trial._fields:
        if about[column] is not None:
            rows = rows[rows[column] == about[column]]
    assert len(rows) > 1
    return rows


def assert_a_colleague_gets_the_runs_answers(run, file, images, folder):
    """Hand over only the file and its description, and run the card's script as it is written."""
    folder.mkdir()
    shutil.copy(file, folder)
    shutil.copy(file.with_suffix(".json"), folder)
    (script,) = [token.content for token in MarkdownIt().parse(card(file)) if token.type == "fence"]
    (folder / "predict.py").write_text(script)
    rows = stored_answers(run, file)
    paths = [str(images / name) for name in rows.image]
    command = [sys.executable, "-c", COLLEAGUE, LACKS[file.suffix], *paths]
    *lines, answers = subprocess.check_output(command, cwd=folder, text=True).splitlines()

    assert np.abs(json.loads(answers) - np.stack(rows.probabilities)).max() < 1e-4
    for line, path, label in zip(lines, paths, rows.prediction, strict=True):
        assert line.startswith(f"{path} {description(file)['classes'][label]} ")


def assert_nothing_private(file, people):
    private = [people.parent.name, Path(__file__).name, "site-packages", str(Path(sassy_ray.__file__).parent)]
    private.append("images/0")
    for name, content in contents(file.parent).items():
        if name.endswith(".pt2"):
            content = b"".join(map(zipfile.ZipFile(file).read, zipfile.ZipFile(file).namelist()))
        assert not [text for text in private if text.encode() in content], name


def test_by_default_onnx_holds_the_reports_row_and_runs_alone(run, people, tmp_path, capfd):
    file = tmp_path / "new" / "model.onnx"
    assert sassy(["export", str(run), "--out", str(file)]) == 0
    said = capfd.readouterr()
    best = recommended_in(run).model
    _, _, _, warning = said.err.splitlines()  # the labels are random
    assert said.out == "" and "no better than chance" in warning and "no better than chance" in card(file)
    assert said.err.startswith(f"Exporting {best}, seed 3, trained with no complication. Of 2 models")
    assert re.search(NEAR_THE_RUN, said.err)

    assert set(contents(file.parent)) == {"model.onnx", "model.json", "model.onnx.md"}
    assert (origin(file)["model"], origin(file)["seed"]) == (best, 3)
    assert_a_colleague_gets_the_runs_answers(run, file, people, tmp_path / "colleague")
    assert_nothing_private(file, people)


def test_pt2_takes_any_batch_in_any_layout_and_holds_nothing_private(run, exported, people):
    assert description(exported)["image_size"] == 12
    assert description(exported)["classes"] == sorted(CLASSES.values())
    program = torch.export.load(exported)
    assert not program.example_inputs[0][0].any()
    assert_nothing_private(exported, people)

    images = torch.rand(70, 12, 12, 3, generator=torch.manual_seed(0)).permute(0, 3, 1, 2)
    expected = sassy_ray.load_model(run, "small", seed=3)(images * 2 - 1).softmax(1)
    for batch in (images, images.contiguous(), images[:1], images[:2], images[:37]):
        torch.testing.assert_close(program.module()(batch), expected[: len(batch)])


def test_the_card_shows_users_text_as_text_and_keeps_the_trial_apart_from_its_row(run, exported):
    tokens = MarkdownIt().enable("table").parse(card(exported))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "code_inline"}
    texts = [child.content for child in inline if child.type == "text"]
    assert {*CLASSES.values(), f"Model card: {exported.name}"} <= set(texts)

    results = pd.read_parquet(run / "results.parquet").query("model == 'small'").set_index("seed")
    own = texts[texts.index("This file") + 2]
    score, low, high = map(float, re.findall(r"\d\.\d+", own))
    assert score == round(results.test_acc[3], 2) and low <= score <= high and low < high
    of_row = texts.index("The mean over seeds, as in the report")
    assert texts[of_row + 1].startswith("2 seeds")
    assert texts[of_row + 2] == f"{results.test_acc.mean():.2f}"
    assert "over its 2 seeds, and not of this file alone" in card(exported)
    assert "has not been tested on other data" in card(exported)

    rows = stored_answers(run, exported)
    for label, name in enumerate(description(exported)["classes"]):
        is_right = rows.prediction[rows.label == label] == label
        assert [name, str(len(is_right)), f"{is_right.mean():.2f}"] in [
            [cells[0], *cells[2:]] for cells in table_rows(tokens)
        ]


def table_rows(tokens):
    rows = []
    for before, token in pairwise(tokens):
        if token.type == "tr_open":
            rows.append([])
        elif before.type == "td_open":
            rows[-1].append("".join(child.content for child in token.children))
    return [row for row in rows if row]


@pytest.mark.parametrize(
    ("mood", "reason"),
    [
        ("random", "other answers each time"),
        ("branches", "depends on the values in an image"),
        ("fixed batch", "fixes the batch size"),
        ("large batch", "fixes the batch size"),
        ("lone image", "differ from the model's"),
        ("other answers", "differ from those that the run stored"),
        ("torchvision", "ps_roi_pool.*PyTorch alone does not have"),
        ("no number", "not numbers"),
    ],
)
def test_what_no_file_can_stand_for_is_refused_quietly(run, exported, monkeypatch, capfd, mood, reason):
    monkeypatch.setenv("MOOD", mood)
    before = contents(exported.parent)
    assert sassy(["export", str(run), "--model", "moody", "--out", str(exported)]) == 2
    said = capfd.readouterr()
    _, error = said.err.splitlines()
    assert re.match(f"error: moody cannot be exported: .*{reason}.* the best first: small.$", error)
    assert said.out == "" and contents(exported.parent) == before


def test_taking_the_length_of_a_batch_does_not_fix_it(run, people, tmp_path, monkeypatch):
    monkeypatch.setenv("MOOD", "len")
    file = export(run, tmp_path / "model.pt2", model="moody")
    assert torch.export.load(file).module()(torch.rand(5, 3, 8, 8)).shape == (5, 2)
    assert_nothing_private(file, people)


def test_a_lower_precision_excuses_only_what_its_rounding_explains(people, tmp_path, monkeypatch):
    options = {"data": people, "cells": "text", "precision": "bfloat16"}
    run = trained(Grid([moody], ["none"], [0]), tmp_path / "run", **options)
    assert "in bfloat16 on cpu, which rounds differently" in card(export(run, tmp_path / "model.pt2"))
    monkeypatch.setenv("MOOD", "far other answers")
    with pytest.raises(InputError, match=r"that the run stored by 0\.0\d"):
        export(run, tmp_path / "model.pt2")


def test_a_model_too_large_for_onnx_is_refused(run, tmp_path, monkeypatch):
    monkeypatch.setattr("sassy_ray.exporting.conversion.MAX_ONNX_BYTES", 100)
    with pytest.raises(InputError, match=r"the best row on validation, cannot be exported: .* a \.pt2 file"):
        export(run, tmp_path / "new" / "model.onnx")
    assert not contents(tmp_path)


def test_the_run_alone_is_enough_and_its_code_needs_trust(run, tmp_path, empty_cache):
    file = tmp_path / "model.pt2"
    with pytest.raises(InputError, match="--trust-code"):
        export(run, file, model="small")
    assert export(run, file, model=small, seed=1) == file
    assert origin(file)["seed"] == 1 and "its images are not in the cache" in card(file)


def test_exporting_again_says_that_it_replaced_the_file(run, exported, tmp_path, capfd):
    file = shutil.copytree(exported.parent, tmp_path / "copy") / exported.name
    assert description(export(run, file, model="moody"))["image_size"] == 8
    assert f"Replaced {file}," in capfd.readouterr().err


@pytest.mark.slow
def test_mistakes_are_refused_before_torch_loads(run, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "folder.onnx").mkdir()
    mistakes = {
        "--out model.pt": "must end in .onnx or .pt2",
        "--out file/model.onnx": "cannot write in",
        "--out folder.onnx": "not from an earlier export",
        "--out s3://bucket/model.onnx": "on this machine",
        f"--out {'x' * 300}.onnx": "too long",
        "--out model.onnx --model smal": "Did you mean small?",
        "--out model.onnx --seed 9": "no such finished trial",
        "--out model.onnx --fold 2": "without --folds",
        "--out model.onnx --complication noise": "unknown complication",
    }
    code = f"""
import sys
from sassy_ray.cli import main
for options in {list(mistakes)}:
    assert main(["export", {str(run)!r}, *options.split()]) == 2
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line, message in zip(done.stderr.splitlines(), mistakes.values(), strict=True):
        assert message in line
    assert sorted(each.name for each in tmp_path.iterdir()) == ["file", "folder.onnx"]


@pytest.mark.parametrize("metric", ["accuracy", "worst-group"])
def test_a_fold_and_a_complication_can_be_chosen(people, tmp_path, metric):
    options = {"data": people, "cells": "text", "folds": 2, "metric": metric}
    run = trained(Grid([small], ["shortcut"], [0]), tmp_path / "run", **options)
    file = export(run, tmp_path / "model.pt2", fold=2)
    rows = stored_answers(run, file)
    assert set(rows.fold) == {2}
    assert "seed 0, fold 2 of 2, trained under Planted shortcut" in card(file)
    assert "That changed the test images too" in card(file)
    score = f"{(rows.label == rows.prediction).mean():.2f}" if metric == "accuracy" else "too few images"
    assert f"| This file | its fold's {len(rows)} test images | {score} |" in card(file)
    assert "| Its seed's 2 folds together | 20 patients |" in card(file)
    assert "over its 2 folds" in card(file)
    assert "not searched for weak slices" not in card(file)  # though the run has stored none


@pytest.mark.slow
def test_frozen_and_fine_tuned_backbones_give_the_runs_answers(people, tiny_timm, tmp_path):
    resnet, vit = tiny_timm
    grid = Grid([f"frozen:{vit}", resnet], ["none"], [0], methods=["logit_adjust"])
    run = trained(grid, tmp_path / "run", data=people, cells="text", image_size=32)
    for model, name in zip(grid.models, ["frozen.pt2", "tuned.onnx"], strict=True):
        file = export(run, tmp_path / name, model=f"{model}+logit_adjust")
        assert_a_colleague_gets_the_runs_answers(run, file, people, tmp_path / file.stem)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_papers_image_resnets_are_exported(toy, tmp_path):
    grid = Grid(["pure_resnet18", "perceptual_resnet18"], ["confounder"], [0])
    run = trained(grid, tmp_path / "run", preset="smoke", data=toy, epochs=1, image_size=32)
    for model in grid.models:
        assert re.search(NEAR_THE_RUN, card(export(run, tmp_path / f"{model}.onnx", model=model)))
