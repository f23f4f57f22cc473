"""What `dfr` refits on, and the solver that it refits with."""

import numpy as np
import pandas as pd
import pytest
import torch
from planning import CPU, plan_of
from sklearn.linear_model import LogisticRegression
from torch import nn
from toy_data import write_table
from uneven_data import write_uneven

from sassy_ray import Architecture, Grid, InputError
from sassy_ray.common.errors import Diverged
from sassy_ray.inputs.pixels import StoredImages
from sassy_ray.models.last_layer import logistic_regression

FROZEN = Architecture("frozen", perception=nn.Flatten, frozen=True, image_size=8)
# Class 0 is the smaller in train, and the larger in val. 60 and 48 images of val are fitted.
SIZES = {(0, 0): (8, 40, 8), (0, 1): (8, 40, 8), (1, 0): (12, 32, 8), (1, 1): (12, 32, 8)}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_uneven(tmp_path_factory.mktemp("data") / "uneven", SIZES, class_gap=60)


@pytest.fixture
def plan(table, tmp_path):
    def of_both_methods(*complications):
        grid = Grid([FROZEN], complications, [0], methods=["erm", "dfr"])
        return plan_of(grid, data=table, group=["place"], epochs=1, out=tmp_path)

    return of_both_methods


def test_complications_spoil_the_fitted_images_and_spare_the_reported_ones(plan):
    specs = plan("none", "small", "long_tail", "symmetric@0.25", "noise@0.5").specs
    vals = {trial.complication: spec.chosen("val") for trial, spec in specs.items() if "dfr" in trial.model}
    clean = vals["none"]
    for val in vals.values():
        reported = val.keep(~val.is_fitted)
        assert reported.rows.tolist() == clean.rows[~clean.is_fitted].tolist()
        assert (reported.labels == reported.true_labels).all() and not reported.edited().any()

    fitted = {name: val.keep(val.is_fitted) for name, val in vals.items()}
    assert np.bincount(fitted["none"].labels).tolist() == [60, 48]
    assert np.bincount(fitted["small"].labels).tolist() == [20, 16]
    assert np.bincount(fitted["long_tail"].labels).tolist() == [6, 48]
    assert (fitted["symmetric@0.25"].labels != fitted["symmetric@0.25"].true_labels).sum() == 27
    assert fitted["noise@0.5"].edited().sum() == 54


def test_with_every_label_wrong_it_learns_the_wrong_classes(plan):
    planned = plan("none", "mislabel@1")
    accuracies = {}
    for trial in planned.specs:
        trainer = planned.trainer(trial)
        while not trainer.finished:
            accuracies[trial.model, trial.complication] = trainer.run_epoch()["test_acc"]
    assert accuracies["frozen+dfr", "none"] > 0.8 and accuracies["frozen+dfr", "mislabel@1"] < 0.2


def test_its_spoiled_features_are_cached_apart_from_other_rows(plan):
    for spec in plan("shortcut@0.6+gaussian").specs.values():
        stored = spec.input.feed(spec, "val", CPU)
        every = torch.arange(len(stored))
        images = StoredImages(spec, "val", CPU).inputs(every)
        torch.testing.assert_close(stored.inputs(every), images.flatten(1))


def test_it_needs_groups_in_val_alone(table, tmp_path):
    rows = pd.read_csv(table, dtype=str)
    rows.loc[rows.split == "train", "place"] = ""
    partial = write_table(table.with_name("partial.csv"), rows)
    options = {"data": partial, "group": ["place"], "epochs": 1, "out": tmp_path}
    planned = plan_of(Grid([FROZEN], ["none"], [0], methods=["dfr"]), **options)
    job = planned.job(planned.spec.trial)
    assert job.advance(1e9) and job.trainer.history[0]["test_acc"] > 0.8
    with pytest.raises(InputError, match="only val and test have groups"):
        plan_of(Grid([FROZEN], ["none"], [0], methods=["group_dro"]), **options | {"out": tmp_path / "other"})


@pytest.mark.parametrize("l2", [0.01, 10])
def test_the_solver_reaches_scikit_learns_optimum(l2):
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 4
    features = rng.normal(size=(60, 5)) @ rng.normal(size=(5, 80)) + rng.normal(size=(4, 80))[labels] / 10
    weights = rng.uniform(0.2, 2, 60)
    theirs = LogisticRegression(C=1 / l2, solver="newton-cg", tol=1e-10).fit(features, labels, weights)
    slopes, biases = logistic_regression(*map(torch.from_numpy, (features, labels, weights)), 4, l2)
    ours = (torch.from_numpy(features) @ slopes.T + biases).softmax(1)
    np.testing.assert_allclose(ours, theirs.predict_proba(features), atol=1e-3)


def test_a_refit_that_does_not_converge_fails_and_a_larger_penalty_helps(monkeypatch):
    monkeypatch.setattr("sassy_ray.models.last_layer.MOST_ITERATIONS", 14)
    features = torch.randn(40, 30, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    images = (features, torch.arange(40) % 2, torch.ones(40).double())
    with pytest.raises(Diverged, match="A larger l2"):
        logistic_regression(*images, 2, l2=0.001)
    slopes, _ = logistic_regression(*images, 2, l2=10_000)
    assert 0 < slopes.abs().max() < 0.01


def test_a_class_that_a_complication_removed_is_never_predicted():
    features = torch.randn(40, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    slopes, biases = logistic_regression(features, 2 * (torch.arange(40) % 2), torch.ones(40).double(), 3, 1)
    assert (features @ slopes.T + biases).softmax(1)[:, 1].max() < 1e-3
