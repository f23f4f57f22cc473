"""Every stored run continues with the splits and the settings that it started with, and mixes no results.

All of this is tried as a later release would be: with another way to make splits, and other presets.
"""

import shutil
from dataclasses import replace

import pandas as pd
import pytest
from fake_runs import Page
from planning import plan_of, without_tune
from small_study import assert_curves_match_parquet, numbers, stamps, with_quick_reports

import sassy_ray
from sassy_ray import InputError, load_model
from sassy_ray.cli import main as sassy
from sassy_ray.config.presets import PRESETS
from sassy_ray.data import splits
from sassy_ray.data.listing import ListedRows
from sassy_ray.data.preparation import identify
from sassy_ray.data.stored_splits import stored_splits
from sassy_ray.runs.migrations.old_data import split_as_format_2
from sassy_ray.runs.migrations.upgrade import ORIGINAL
from sassy_ray.runs.opening import open_run
from sassy_ray.runs.splits import read_splits
from sassy_ray.study.settings import Settings


@pytest.fixture(autouse=True)
def later_release(monkeypatch):
    """Change how splits are made, and every preset's settings and hyperparameters."""
    make_splits = splits.make_splits

    def other_splits(rows, *more):
        return make_splits(replace(rows, checksums=[checksum[::-1] for checksum in rows.checksums]), *more)

    monkeypatch.setattr(splits, "make_splits", other_splits)
    monkeypatch.setattr(splits, "VERSION", splits.VERSION + 1)
    for name, preset in list(PRESETS.items()):
        training = {kind: replace(each, lr=0.5, optimizer="sgd") for kind, each in preset.training.items()}
        changed = replace(preset, settings=Settings(select="last", precision="tf32"), training=training)
        monkeypatch.setitem(PRESETS._things, name, changed)


@pytest.fixture
def sweep(local_ray, monkeypatch):
    """Runs the command that made a stored run again, with any further options."""
    without_tune(monkeypatch)
    with_quick_reports(monkeypatch)

    def run(stored, **more):
        grid, options = stored.command()
        assert not sassy_ray.run(grid, **options | more).failed

    return run


def trainable_part(stored):
    """Return the command that made a stored run, without any row of `dfr`, which has been replaced."""
    grid, options = stored.command()
    if "dfr" in (grid.methods or ()):
        options["methods"] = ["erm"]
    return grid, options


def images_tested(run):
    """Return the sets of images that a run's trials were tested on. There should be one."""
    predictions = numbers(run)["predictions"]
    by_trial = predictions[predictions.split == "test"].groupby(["model", "complication", "seed"])
    return {frozenset(rows.image) for _, rows in by_trial}


def assert_keeps_its_trials(stored):
    """Check that the rows that a run had are still in its tables, bit for bit."""
    now = numbers(stored.folder)
    for name, then in numbers(stored.original).items():
        kept = now[name].merge(then[["model", "complication", "seed"]].drop_duplicates())
        pd.testing.assert_frame_equal(kept[then.columns], then, check_exact=True, obj=name)


def test_it_plans_with_the_data_and_the_settings_that_it_started_with(stored):
    then = open_run(stored.folder).manifest
    grid, options = trainable_part(stored)
    plan = plan_of(grid, **options)
    assert plan.manifest.trials == then.trials and plan.manifest.selections == then.selections
    for trial, spec in plan.specs.items():
        assert spec.dataset.digest == then.data.digest
        assert (spec.settings, spec.training) == (then.settings, then.training_of(trial))
        assert not spec.settings.even_batches and not spec.training.standardise


@pytest.mark.parametrize("stored", ["search", "own_method"], indirect=True)
def test_a_new_run_would_get_other_splits(stored):
    assert identify(stored.data).digest != open_run(stored.folder).manifest.data.digest


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["train"], "tttxttvtttxttvtttxttvttttttxtt"),
        (["train", "val"], "tvtxtvtvtxtvtxtvtxtxtvtxtvtxtv"),
        (["train", "test"], "txtxtxtxtxvxtxtxtxtxvxtxtxtxtx"),
        (["train", "val", "test"], "tvxtvxtvxtvxtvxtvxtvxtvxtvxtvx"),
    ],
)
def test_missing_splits_are_made_as_format_2_made_them(given, expected):
    """The expected letters are the release's splits: t for train, v for val and x for test."""
    images = range(30)
    rows = ListedRows(
        names=[f"{number}.png" for number in images],
        labels=[number // 20 for number in images],
        groups=[number // 29 for number in images],  # the last image is alone in its group
        source_splits=[given[number % len(given)] for number in images],
        checksums=[bytes([number * 7 % 24]) for number in images],  # the last six are copies
    )
    letters = {"train": "t", "val": "v", "test": "x"}
    assert "".join(letters[split] for split in split_as_format_2(rows)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("stored", ["own_code", "search", "rules"], indirect=True)
def test_a_finished_run_gains_a_seed(stored, sweep):
    weights = {file: time for file, time in stamps(stored.folder).items() if file.suffix == ".safetensors"}
    _, options = trainable_part(stored)
    sweep(stored, seeds=[0, 1], **options)

    results = numbers(stored.folder)["results"]
    before = numbers(stored.original)["results"]
    assert len(results) == len(before) + (before.model != "tiny+dfr").sum()
    settings = results[["model", "selection", "precision", "lr", "data_digest"]]
    assert settings.drop_duplicates().model.is_unique
    assert images_tested(stored.folder) == images_tested(stored.original)
    assert weights.items() <= stamps(stored.folder).items()
    assert_keeps_its_trials(stored)
    new_trial = results[results.seed == 1].iloc[-1]
    assert not load_model(stored.folder, *new_trial[["model", "complication", "seed"]]).training


@pytest.mark.slow
@pytest.mark.parametrize(("name", "saved"), [("interrupted", 1), ("own_method", 10)])
def test_a_killed_trial_goes_on_from_its_checkpoint(copy_of, sweep, name, saved):
    stored = copy_of(name)
    sweep(stored)
    now = numbers(stored.folder)["epochs"].query("seed == 1").val_loss.tolist()
    undisturbed = pd.read_parquet(stored.original.parent / "undisturbed.parquet")
    then = undisturbed.query("seed == 1").val_loss.tolist()
    assert len(now) == len(then) and now[:saved] == then[:saved]
    # Another kind of processor rounds differently, and drifts from there.
    assert now[saved : saved + 2] == pytest.approx(then[saved : saved + 2], rel=0.01)
    assert images_tested(stored.folder) == images_tested(stored.original)
    assert_keeps_its_trials(stored)
    assert_curves_match_parquet(stored.folder)


def test_a_trial_of_many_epochs_keeps_those_in_its_checkpoint(copy_of):
    stored = copy_of("format1")
    grid, options = stored.command()
    plan = plan_of(grid, **options)
    job = plan.job(plan.manifest.trials[1])
    before = list(job.trainer.history)
    assert len(before) == 11 and job.advance(float("inf"))

    history = job.trainer.history
    assert history[:11] == before and len(history) == 200
    assert history[11]["train_loss"] < history[0]["train_loss"]


@pytest.mark.slow
def test_a_search_that_was_killed_before_any_trial_ends_like_one_that_was_not(copy_of, sweep):
    stored = copy_of("killed_search")
    finished = copy_of("search").folder
    sweep(stored)

    now = open_run(stored.folder).manifest
    then = open_run(finished).manifest
    assert now.data.digest == then.data.digest and images_tested(stored.folder) == images_tested(finished)
    assert now.searches_by_scope.keys() == then.searches_by_scope.keys()
    # `dfr` has been replaced, so its search began again.
    assert "l2" in now.searches_by_scope["tiny+dfr",].hyperparameters
    assert now.searches_by_scope["tiny",].hyperparameters == then.searches_by_scope["tiny",].hyperparameters
    ours, theirs = (numbers(run)["results"].query("model == 'tiny'") for run in (stored.folder, finished))
    assert ours.val_loss.tolist() == pytest.approx(theirs.val_loss.tolist(), rel=0.01)
    assert not list(stored.folder.glob("search/**/*.*"))


def test_a_killed_search_keeps_its_scores_and_checkpoints(copy_of, local_ray, monkeypatch):
    class Stopped(BaseException): ...

    def stop(executor):
        raise Stopped

    stored = copy_of("killed_search")
    before = sorted(file.name for file in stored.folder.glob("search/**/*.*"))
    (old_folder,) = {file.parents[3] for file in stored.folder.glob("search/*/*/trials/tiny/none")}
    monkeypatch.setattr("sassy_ray.sweep.tune_runner.run_with_tune", stop)
    grid, options = stored.command()
    with pytest.raises(Stopped):
        sassy_ray.run(grid, **options)
    files = list(stored.folder.glob("search/**/*.*"))
    assert sorted(file.name for file in files) == before
    assert not [file for file in files if old_folder in file.parents]


def test_once_its_splits_are_stored_a_run_needs_no_old_way_of_making_them(copy_of, sweep):
    stored = copy_of("search")
    sweep(stored)
    storage, manifest = open_run(stored.folder)
    assert pd.Series(read_splits(storage).splits).value_counts().to_dict() == manifest.data.counts

    storage.delete(ORIGINAL)
    grid, options = trainable_part(stored)
    assert plan_of(grid, **options).spec.dataset.digest == manifest.data.digest


@pytest.mark.parametrize("stored", ["search", "killed_search"], indirect=True)
def test_data_that_only_an_earlier_releases_cache_holds_is_recovered(stored, empty_cache):
    grid, options = trainable_part(stored)
    data = options.pop("data")
    with pytest.raises(InputError, match="is not in the cache"):
        plan_of(grid, **options)

    shutil.copytree(data.with_name("cache"), empty_cache, dirs_exist_ok=True)
    recovered = plan_of(grid, **options).spec.dataset
    then = stored_splits(recovered)
    pixels = recovered.images("test", 8)[:]

    shutil.rmtree(empty_cache)
    prepared = plan_of(grid, data=data, **options).spec.dataset
    now = stored_splits(prepared)
    assert (now.names, now.source_splits, now.splits) == (then.names, then.source_splits, then.splits)
    assert (pixels == prepared.images("test", 8)[:]).all()


def test_other_settings_are_refused_and_leave_the_run_as_it_was(copy_of):
    stored = copy_of("own_method")
    before = stored.contents()
    grid, options = stored.command()
    with pytest.raises(InputError, match="--select: best-val-loss -> last"):
        sassy_ray.run(grid, select="last", **options)
    assert stored.contents() == before


class TestAReplacedAlgorithm:
    """`dfr` has been replaced, and no copy of the old one is kept."""

    @pytest.fixture
    def stored(self, copy_of):
        return copy_of("search")

    def test_its_finished_trials_report_and_predict(self, stored, sweep):
        sweep(stored)  # which has nothing to train, and writes the report
        assert "tiny+dfr" in pd.read_csv(stored.folder / "tables/table3.csv").model.tolist()
        assert open_run(stored.folder).manifest.models["tiny+dfr"].algorithm_version == 1
        assert_keeps_its_trials(stored)
        assert not load_model(stored.folder, "tiny+dfr", "none", trust_code=True).training

    def test_adding_to_its_row_is_refused_and_the_way_forward_works(self, stored, sweep):
        before = stored.contents()
        with pytest.raises(InputError, match=r"Leave tiny\+dfr out of the command, or choose another --out"):
            sweep(stored, seeds=[0, 1])
        assert stored.contents() == before

        sweep(stored, seeds=[0, 1], methods=["erm"])
        assert numbers(stored.folder)["results"].model.value_counts().to_dict() == {"tiny": 4, "tiny+dfr": 2}

    def test_its_row_is_not_pooled_with_the_new_ones(self, stored, sweep, tmp_path, capsys):
        # A run with the same splits and settings, in which that row has not begun.
        newer = shutil.copytree(stored.original.with_name("killed"), tmp_path / "newer")
        shutil.rmtree(newer / "leases")
        sweep(stored, out=newer, seeds=[1], complications=["none"])
        version = open_run(newer).manifest.models["tiny+dfr"].algorithm_version
        capsys.readouterr()

        assert sassy(["report", str(stored.folder), str(newer), "--out", str(tmp_path / "report")]) == 0
        assert "Study 2" in capsys.readouterr().out
        page = Page(tmp_path / "report").text
        assert f"the algorithm of tiny+dfr: version 1 -> version {version}" in page
        assert "run the older one's sweep again with another --out" in page
