"""Tests the maps of what led to an answer, and the pictures of the main mistake, on made data."""

import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from planning import undisturbed
from torch import nn
from toy_data import write_table

from sassy_ray import Architecture, Grid
from sassy_ray.analysis.main_mistake import main_mistake
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.recommendation import recommended
from sassy_ray.cli import main as sassy
from sassy_ray.common.cache import cache_dir
from sassy_ray.config.options import Options
from sassy_ray.diagnosis.attribution import SPOTS, occlusion_map
from sassy_ray.diagnosis.base import DIAGNOSES
from sassy_ray.diagnosis.mistakes import PICTURED, class_average
from sassy_ray.diagnosis.on_request import find_trial
from sassy_ray.diagnosis.pictures import THUMBNAIL_SIZE, enlarged, thumbnail, with_map
from sassy_ray.runs.diagnoses import read_diagnoses, write_diagnoses
from sassy_ray.runs.storage import Storage
from sassy_ray.sweep import diagnose
from sassy_ray.sweep.opening import open_request

MISTAKES = DIAGNOSES["mistakes"]
SIZE = 32
MARK = np.s_[2:10, 2:10]  # where `shortcut` paints
SPOT = np.s_[16:28, 16:28]
COMPLICATIONS = ["none", "shortcut@1"]
OPTIONS = {"image_size": SIZE, "epochs": 8, "lr": 0.03, "batch_size": 32}


def patient(number):
    """Each patient has one image, but for three images of each class in test, which share one."""
    return f"p{number % 2}" if number in (128, 129, 138, 139, 148, 149) else f"q{number}"


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    """Gray noise with a spot, which is dark in most moles and light in most scars."""
    folder = tmp_path_factory.mktemp("data") / "spots"
    folder.mkdir()
    rng = np.random.default_rng(0)
    rows = []
    for number in range(200):
        label = number % 2
        is_light = label ^ (number % 10 >= 8)
        image = rng.integers(100, 156, (SIZE, SIZE, 3), np.uint8)
        image[SPOT] = image[SPOT] + 90 if is_light else image[SPOT] - 90
        Image.fromarray(image).save(folder / f"{number}.png")
        split = ["train", "train", "val", "test", "test"][number // 40]
        name = ["mole", "<i>scar"][label]
        rows.append({"filename": f"{number}.png", "label": name, "split": split, "patient": patient(number)})
    write_table(folder / "labels.csv", rows)
    return folder


def sweep(backbone, complications, spots, out):
    """Train and diagnose as a sweep does that adds the last of these complications."""
    grid = Grid([f"frozen:{backbone}"], complications, [0])
    options = {"data": spots, "out": out, **OPTIONS}
    undisturbed(grid, **options)
    request, (storage, manifest) = open_request(grid, Options(**options))
    new = [trial for trial in request.trials if trial.complication == complications[-1]]
    diagnose.update(storage, manifest, request, request.trials, new)
    return out


@pytest.fixture(scope="module")
def run(spots, tiny_timm, tmp_path_factory):
    """A run that was widened, so that it recommends another cell than at first."""
    out = sweep(tiny_timm[1], ["shortcut@1"], spots, tmp_path_factory.mktemp("run"))
    return sweep(tiny_timm[1], ["shortcut@1", "none"], spots, out)


def convolutions():
    return nn.Sequential(nn.Conv2d(3, 8, 4, stride=4), nn.Tanh(), nn.AdaptiveAvgPool2d(1))


@pytest.fixture(params=["frozen transformer", "user's convolutions"])
def with_and_without_shortcut(request, spots, tmp_path):
    """One model's trials: with no complication, and then with the shortcut."""
    if request.param == "frozen transformer":
        return [find_trial(request.getfixturevalue("run"), None, name) for name in COMPLICATIONS]
    model = Architecture("convolutions", perception=convolutions)
    undisturbed(Grid([model], COMPLICATIONS, [0]), data=spots, out=tmp_path, **OPTIONS)
    return [replace(find_trial(tmp_path, None, name), given_architecture=model) for name in COMPLICATIONS]


class Watcher(nn.Module):
    """Answers by the brightness of one square, and has no gradients."""

    def __init__(self, square):
        super().__init__()
        self.square = square

    def forward(self, images):
        brightness = images.permute(2, 3, 0, 1).numpy()[self.square].mean((0, 1, 3))
        return torch.from_numpy(np.stack([brightness, -brightness], 1))


@pytest.mark.parametrize("size", [8, 36, 64])
@pytest.mark.parametrize(("down", "across"), [(0, 3), (3, 0), (1, 2)])
def test_a_map_peaks_where_the_model_looks(size, down, across):
    side = size // 4
    square = np.s_[down * side : (down + 1) * side, across * side : (across + 1) * side]
    image = np.ones((size, size, 3), np.float32)
    weights = occlusion_map(Watcher(square), image, 0, 1, cover=0 * image)
    assert enlarged(weights, size)[square].max() == 1
    # The same square speaks against the other class, so nothing speaks for that.
    assert not occlusion_map(Watcher(square), image, 1, 0, cover=0 * image).any()


@pytest.mark.parametrize("logit", [0.0, float("nan"), float("inf")])
def test_a_model_that_ignores_the_image_has_an_empty_map(logit):
    def model(images):
        return torch.tensor([logit, 0]) + 1e-5 * torch.rand(len(images), 2)

    assert not occlusion_map(model, np.ones((16, 16, 3), np.float32), 0, 1, cover=None).any()


def test_a_picture_keeps_the_images_colours_only_where_the_map_is_high():
    weights = np.zeros((SPOTS, SPOTS))
    weights[1, 4] = 1
    picture = np.asarray(Image.open(io.BytesIO(with_map(np.tile([1.0, 0, 0], (20, 20, 1)), weights))))
    cell = THUMBNAIL_SIZE / SPOTS
    assert picture[int(1.5 * cell), int(4.5 * cell)].tolist() == [255, 0, 0]
    assert np.ptp(picture[int(4.5 * cell), int(1.5 * cell)]) == 0


def test_a_planted_shortcut_lights_up_only_in_the_model_that_learned_it(with_and_without_shortcut):
    control, misled = with_and_without_shortcut
    test = misled.spec.chosen("test")
    has_other_mark = np.flatnonzero(test.groups % 2 == 1)[:6]

    def shares_and_peaks(finished):
        on_mark = []
        images = misled.images("test", has_other_mark)
        for image, label in zip(images, test.labels[has_other_mark], strict=True):
            weights = occlusion_map(finished.model, image, 1 - label, label, class_average(misled, label))
            fine = enlarged(weights, SIZE)
            on_mark.append((fine[MARK].sum() / max(fine.sum(), 1), fine[MARK].max() == 1))
        return np.mean(on_mark, 0)

    area = 1 / 16
    share, peaks = shares_and_peaks(misled)
    control_share, control_peaks = shares_and_peaks(control)
    assert share > 4 * area and peaks > 0.8
    assert control_share < 2 * area and control_peaks < 0.2


def test_the_pictures_are_of_the_recommended_rows_main_mistake(run, spots):
    (study,) = studies_of([run])
    cell = recommended(study).cell
    mistake = main_mistake(study, cell)
    pictures = MISTAKES.pictures_of(study, cell, mistake)

    answers = pd.read_parquet(run / "predictions.parquet").query(
        "selection == @study.selection and split == 'test' and model == @cell[0] and complication == @cell[1]"
    )
    mistaken = set(answers.image[answers.label.eq(mistake.label) & answers.prediction.eq(mistake.taken_for)])
    assert len({picture.name for picture in pictures} & mistaken) == len(pictures) == PICTURED
    assert len({patient(int(Path(name).stem)) for name, _ in pictures}) == PICTURED
    for name, png in pictures:
        assert png == thumbnail(np.asarray(Image.open(spots / name)) / 255)
    assert MISTAKES.pictures_of(study, cell, mistake._replace(taken_for=mistake.label)) == []
    assert MISTAKES.pictures_of(study, (cell[0], "shortcut@1"), mistake) == []
    assert MISTAKES.pictures_of(replace(study, selection="last"), cell, mistake) == []
    assert "<i>" not in MISTAKES.html(study)


def test_pictures_of_a_group_that_the_report_no_longer_names_are_made_anew(run, spots, tiny_timm, tmp_path):
    storage = Storage(shutil.copytree(run, tmp_path / "run"))
    stored = read_diagnoses(storage)
    for result in MISTAKES.results_among(stored):
        result.content["group"] = "another"
    write_diagnoses(storage, stored)

    (study,) = studies_of([sweep(tiny_timm[1], COMPLICATIONS, spots, tmp_path / "run")])
    cell = recommended(study).cell
    assert len(MISTAKES.pictures_of(study, cell, main_mistake(study, cell))) == PICTURED


def test_a_released_runs_maps_keep_their_own_legend(tmp_path, empty_cache):
    released = Path(__file__).parents[1] / "fixtures/format2/search/run"
    (study,) = studies_of([shutil.copytree(released, tmp_path / "run")])
    (result, *_) = MISTAKES.results_in(study)
    assert "integrated gradients" in MISTAKES.html(study)
    assert MISTAKES.html(study).count("<img") >= len(result.pictures) > 0


@pytest.mark.parametrize("cover", ["rival", "own colour"])
def test_a_new_image_is_explained_with_or_without_the_data(run, spots, cover, tmp_path, capsys, request):
    if cover == "own colour":
        weights = cache_dir() / "weights"
        shutil.copytree(weights, request.getfixturevalue("empty_cache") / "weights")
    assert sassy(["explain", str(run), str(spots / "0.png"), "--out", str(tmp_path / "maps"), "--json"]) == 0
    (answer,) = json.loads(capsys.readouterr().out)
    assert (answer["class"], answer["rival"], answer["cover"]) == ("mole", "<i>scar", cover)
    weights = np.array(answer["attribution"])
    assert weights.shape == (16, 16) and weights[8:14, 8:14].max() == 1
    assert Image.open(answer["picture"]).size == (THUMBNAIL_SIZE, THUMBNAIL_SIZE)
