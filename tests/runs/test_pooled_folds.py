"""A report takes the folds of one seed as one trial, scored on all their answers together."""

import shutil

import numpy as np
import pandas as pd
import pytest
from fake_runs import plan, simulate, write_run

from sassy_ray.analysis.pooling import studies_of
from sassy_ray.runs.gathering import write_results
from sassy_ray.runs.records import write_record
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import Trial

MODEL = "concept_learner"
FIRST = Trial(MODEL, "noise", 0)
SECOND = Trial(MODEL, "noise", 1)
ACCURACIES = {1: 0.9, 2: 0.6, 3: 0.3}  # by fold


def in_three_folds(seeds=(0, 1)):
    """Plan a run whose folds test 10, 20 and 30 images."""
    manifest = plan([MODEL], ["noise"], seeds, counts=(60, 20, 10), folds=3)
    manifest.data.fold_counts[:] = [{"train": 70 - test, "val": 20, "test": test} for test in (10, 20, 30)]
    return manifest


def by_fold(trial):
    return ACCURACIES[trial.fold]


def test_a_seed_is_scored_on_all_its_answers_and_not_by_the_mean_of_its_folds(tmp_path):
    (study,) = studies_of([write_run(tmp_path, in_three_folds(), by_fold)])
    assert list(study.results) == study.manifest.trials == [FIRST, SECOND]
    result = study.results[FIRST]
    assert result.score("test_acc") == pytest.approx((9 + 12 + 9) / 60)
    assert result.confusion.sum() == sum(group.images for group in result.groups.values()) == 60

    folds = pd.read_parquet(tmp_path / "results.parquet").query("seed == 0")
    assert result.score("val_loss") == pytest.approx(folds.val_loss.mean())
    assert [fold.train_images for fold in result.folds] == [60, 50, 40]


@pytest.mark.parametrize("gathered", [True, False])
def test_a_seed_has_no_result_until_its_last_fold_has_finished(tmp_path, gathered):
    def all_but_one(trial):
        return None if trial == SECOND._replace(fold=2) else by_fold(trial)

    (study,) = studies_of([write_run(tmp_path, in_three_folds(), all_but_one, gathered=gathered)])
    assert list(study.results) == [FIRST] and study.missing == [SECOND]


def test_folds_that_stop_apart_each_count_at_their_own_epoch(tmp_path):
    manifest = in_three_folds(seeds=[0])
    storage = Storage(write_run(tmp_path, manifest, by_fold))
    short = simulate(manifest, FIRST._replace(fold=2), 0.6)
    del short.history[2:]
    write_record(storage, FIRST._replace(fold=2), short)
    write_results(storage, manifest)

    (study,) = studies_of([tmp_path], "last")
    epochs = pd.read_parquet(tmp_path / "epochs.parquet")
    result = study.results[FIRST]
    assert result.score("val_loss") == pytest.approx(epochs.groupby("fold").val_loss.last().mean())
    assert np.allclose(result.history["val_loss"], epochs.groupby("epoch").val_loss.mean()[:2])


def test_the_parquet_files_alone_give_the_same_scores(tmp_path):
    (whole,) = studies_of([write_run(tmp_path, in_three_folds(), by_fold)])
    shutil.rmtree(tmp_path / "trials")
    (shared,) = studies_of([tmp_path])
    for trial, result in whole.results.items():
        assert shared.results[trial].test_scores == result.test_scores


def test_runs_with_the_same_folds_pool_their_seeds(tmp_path):
    runs = [write_run(tmp_path / str(seed), in_three_folds([seed]), by_fold) for seed in (0, 1)]
    (study,) = studies_of(runs)
    assert study.results.keys() == {FIRST, SECOND} and not study.missing
