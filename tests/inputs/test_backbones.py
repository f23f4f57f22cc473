"""timm models and users' modules, frozen or fine-tuned, and the settings that came with them."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from planning import CPU, plan_of, undisturbed
from small_study import colours, outcome
from torch import nn
from toy_data import write_photos, write_table

import sassy_ray
from sassy_ray import Architecture, Grid, InputError, load_model
from sassy_ray.cli import main as sassy
from sassy_ray.config.options import Options
from sassy_ray.config.request import resolve
from sassy_ray.inputs import features
from sassy_ray.inputs.pixels import ResidentImages, StoredImages
from sassy_ray.models import timm_hub
from sassy_ray.models.backbones import frozen


def encoder():
    return nn.Sequential(nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.Dropout(0.5), nn.AdaptiveAvgPool2d(1))


MINE = Architecture("mine", perception=encoder, frozen=True, image_size=16)


@pytest.fixture
def plan(photos, tmp_path):
    usual = {"data": photos, "complications": ["none"], "seeds": [0]}
    return lambda out="run", **options: plan_of(out=tmp_path / out, **usual | options)


@pytest.mark.parametrize("which", [0, 1])
def test_a_timm_model_gets_its_own_size_and_normalisation(tiny_timm, which):
    name = tiny_timm[which]
    pixels = torch.rand(2, 3, 160, 160)
    size, weights = timm_hub.card(name)
    theirs = timm.create_model(name.removeprefix("timm/")).eval()
    theirs.load_state_dict(weights.load())
    theirs.reset_classifier(0)
    mean = torch.tensor(theirs.pretrained_cfg["mean"]).view(3, 1, 1)
    std = torch.tensor(theirs.pretrained_cfg["std"]).view(3, 1, 1)
    assert size == 160
    assert timm_hub.card("timm/vit_small_patch14_dinov2.lvd142m").size == 224
    torch.testing.assert_close(frozen(name, size, weights)(2 * pixels - 1), theirs((pixels - mean) / std))


@pytest.mark.parametrize("complication", ["none", "gaussian+small@0.75", "noise", "shortcut"])
@pytest.mark.parametrize("split", ["train", "test"])
def test_stored_features_are_what_the_backbone_gives_the_images(plan, monkeypatch, complication, split):
    monkeypatch.setattr(features, "SHARD", 5)
    monkeypatch.setattr(features, "VERSION", "five to a file")
    spec = plan(models=[MINE], complications=[complication]).spec
    stored = features.StoredFeatures(spec, split, CPU)
    images = StoredImages(spec, split, CPU)
    backbone = frozen(encoder, 16, spec.backbone)
    indices = torch.randperm(len(stored))
    torch.testing.assert_close(stored.inputs(indices), backbone(images.inputs(indices)))


def test_features_are_computed_once_for_each_image_and_edit(plan, empty_cache):
    spec = plan(models=[MINE]).spec

    def images_computed(complication, seed):
        other = plan("other", models=[colours], complications=[complication], seeds=[seed]).spec
        changed = replace(spec, condition=other.condition, trial=other.trial, edits=other.edits)
        work = spec.input.precomputations([changed])
        for each in work:
            each.store(each.compute(CPU))
        return round(sum(each.size for each in work) / spec.backbone_cost)

    assert images_computed("none", seed=1) == 0
    assert images_computed("symmetric+small", seed=2) == 0
    assert images_computed("noise@0.5", seed=0) == 8
    assert images_computed("noise@0.5", seed=1) == 8
    assert images_computed("blur", seed=0) == 16
    assert images_computed("blur", seed=1) == 0  # a blur is the same for every seed


@pytest.mark.parametrize(
    ("which", "settings"),
    [
        (0, {"optimizer": "sgd", "augment": "crop", "weight_decay": 0.1}),
        (1, {"optimizer": "adamw", "augment": "flip"}),
    ],
)
def test_a_fine_tuned_model_resumes_exactly_and_predicts(plan, tiny_timm, photos, which, settings):
    options = {"models": [tiny_timm[which]], "epochs": 3, "image_size": 32, "batch_size": 6}
    calm = plan("calm", **options, **settings)
    stormy = plan("stormy", **options, **settings)
    trial = calm.spec.trial
    assert calm.job(trial).advance(1e9)
    while not stormy.job(trial, 0).advance(0):
        pass
    assert outcome(stormy, trial) == outcome(calm, trial)

    defaults = {"optimizer": "adam", "augment": "none", "weight_decay": 0}
    for name in settings:  # each must make a difference
        other = plan(name, **options, **settings | {name: defaults[name]})
        assert other.job(trial).advance(1e9)
        assert outcome(other, trial)[0] != outcome(calm, trial)[0]

    calm.storage.write("manifest.json", calm.manifest.to_json())
    rows = outcome(calm, trial)[1].to_pandas().query("selection == 'best-val-loss' and split == 'test'")
    predicted = load_model(str(calm.storage), trial.model).predict(photos / name for name in rows.image)
    assert [max(each["probabilities"]) for each in predicted] == pytest.approx(
        rows.confidence.tolist(), abs=1e-4
    )


@pytest.mark.parametrize("augment", ["flip", "crop and flip"])
def test_augmentation_depends_on_the_image_and_the_epoch_alone(plan, augment):
    spec = plan(models=[colours], augment=augment, image_size=16).spec
    feed = StoredImages(spec, "train", CPU)
    resident = ResidentImages(spec, "train", CPU)
    every = torch.arange(16)
    first = feed[every].inputs
    plain = feed.inputs(every)
    assert torch.equal(first[5:7], resident[every[5:7]].inputs)
    assert not torch.equal(first, plain)
    is_a_flip = [torch.equal(a, b) or torch.equal(a, b.flip(2)) for a, b in zip(first, plain, strict=True)]
    assert is_a_flip == [augment == "flip"] * 16
    feed.start_epoch(1)
    assert not torch.equal(feed[every].inputs, first)
    assert torch.equal(feed.inputs(every), plain)


def test_an_architectures_own_settings_hold(plan):
    own = replace(colours, name="own", epochs=7, lr=0.5, optimizer="sgd")
    models = plan(models=[colours, own, MINE], epochs=3, augment="flip").manifest.models
    trainings = [(m.training.epochs, m.training.optimizer, m.training.augment) for m in models.values()]
    assert trainings == [(3, "adam", "flip"), (7, "sgd", "flip"), (3, "adam", "none")]


def test_a_misspelt_model_is_refused_with_the_nearest(photos, empty_cache):
    with pytest.raises(InputError, match=r"The nearest are timm/resnet18\.tv_in1k"):
        resolve(Grid(), Options(data=photos, models=["frozen:timm/resnet18.tv_in1"]))
    assert not empty_cache.exists()


def test_the_own_preset_compares_frozen_backbones_unless_the_grid_names_models(photos):
    named = resolve(Grid(list(Grid.models)), Options(data=photos))
    assert list(named.rows) == list(Grid.models)

    request = resolve(Grid(), Options(data=photos))
    assert len(request.rows) >= 2
    assert all(row.architecture.frozen for row in request.rows.values())
    assert len({trial.seed for trial in request.trials}) == 3


@pytest.fixture(scope="module")
def more_photos(tmp_path_factory):
    """A folder with a table in which every group of val and test is large enough to measure."""
    folder = tmp_path_factory.mktemp("data") / "photos"
    write_table(folder / "labels.csv", write_photos(folder, per_group=(4, 10, 10)))
    return folder


@pytest.fixture(scope="module")
def swept(local_ray, more_photos, tiny_timm, tmp_path_factory):
    grid = Grid([f"frozen:{tiny_timm[1]}", MINE], ["none", "shortcut@0.5"], [0, 1, 2])
    out = tmp_path_factory.mktemp("runs") / "photos"
    options = {"data": more_photos, "out": out, "epochs": 6, "lr": 0.05, "batch_size": 4, "image_size": 32}
    return sassy_ray.run(grid, select="best-val-worst-group", **options), out, grid


@pytest.mark.slow
def test_the_worst_group_is_recorded_selects_the_epoch_and_leads(swept):
    result, out, _ = swept
    key = ["model", "complication", "seed"]
    rows = result.predictions
    rows = rows.assign(right=rows.label == rows.prediction).query("selection == 'best-val-worst-group'")
    worst = rows.groupby([*key, "split", "group"], observed=True).right.mean().groupby([*key, "split"]).min()
    results = result.results.set_index(key)
    for trial, row in results.iterrows():
        assert row.val_worst_group_acc == worst[*trial, "val"]
        assert row.test_worst_group_acc == worst[*trial, "test"]
    best_first = result.epochs.sort_values(
        ["val_worst_group_acc", "val_balanced_loss"], ascending=[False, True]
    )
    best = best_first.groupby(key).first()
    assert (best.epoch == results.selected_epoch.loc[best.index]).all()
    assert {"cat, place indoors", "dog, another's mark"} <= set(rows.group)
    assert result.table.index("Worst group") < result.table.index("Test acc")
    assert "worst-group accuracy" in result.findings

    table = pd.read_csv(out / "tables/worst_group.csv").set_index(key[:2])
    means = results.test_worst_group_acc.groupby(key[:2]).mean()
    assert table.test_worst_group_acc_mean.to_dict() == pytest.approx(means.to_dict())
    assert "place indoors" in (out / "report.html").read_text()
    assert (out / "tables/worst_group.tex").exists()


@pytest.mark.slow
def test_a_frozen_backbone_is_stored_once_and_predicts_from_the_run_alone(
    swept, more_photos, empty_cache, capsys
):
    result, out, grid = swept
    photos = more_photos
    assert len(list(out.glob("backbones/*"))) == 2
    assert all(file.stat().st_size < 2000 for file in out.rglob("weights*"))
    for model in grid.models:
        rows = result.predictions[result.predictions.model == getattr(model, "name", model)].query(
            "complication == 'none' and seed == 0 and split == 'test'"
        )
        rows = rows[rows.selection == "best-val-worst-group"]
        found = load_model(out, model).predict(Image.open(photos / image) for image in rows.image)
        assert [max(each["probabilities"]) for each in found] == pytest.approx(
            rows.confidence.tolist(), abs=1e-4
        )
    assert sassy(["predict", str(out), "--model", grid.models[0], "--json", str(photos)]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert len(printed) == 96
    assert all(each["class"] == ["cat", "dog"][each["label"]] for each in printed)


@pytest.mark.slow
def test_the_run_continues_by_its_name_alone(swept, capsys):
    result, out, grid = swept
    assert sassy_ray.run(grid, out=out).table == result.table
    assert "0 to do" in capsys.readouterr().err


@pytest.mark.slow
def test_two_label_columns_are_compared_on_their_common_test_images(photos, tmp_path, capsys):
    table = pd.read_csv(photos / "labels.csv")
    wrong = table.label.where(table.split != "train", table.label.map({"cat": "dog", "dog": "cat"}))
    (tmp_path / "images").symlink_to(photos / "images")
    table.assign(crowd=wrong).to_csv(tmp_path / "t.csv")
    options = {"data": tmp_path / "t.csv", "epochs": 8, "lr": 0.3, "select": "last"}
    runs = [
        undisturbed(Grid([MINE], ["none"]), out=tmp_path / n, label=n, **options) for n in ("label", "crowd")
    ]
    assert sassy(["report", *map(str, runs), "--out", str(tmp_path / "both")]) == 0
    clean, crowd = (pd.read_parquet(run / "results.parquet").test_acc for run in runs)
    change = pd.read_csv(tmp_path / "both/tables/side_by_side.csv").change
    assert np.isnan(change[0])
    assert change[1] == pytest.approx((crowd - clean).mean())
    assert change[1] < -0.5
    assert "labels from crowd" in " ".join(capsys.readouterr().out.split())
