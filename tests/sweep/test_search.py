"""Searches on a real Ray, and their rounds without one."""

import shutil
from dataclasses import dataclass, replace

import pandas as pd
import pytest
from fake_runs import Page
from hypothesis import given
from hypothesis import strategies as st
from planning import without_tune
from ray import tune
from small_study import colours, logged
from toy_data import write_photos, write_table

import sassy_ray
from sassy_ray import Grid, InputError, Method
from sassy_ray.cli import main as sassy
from sassy_ray.config.options import Options
from sassy_ray.config.request import resolve
from sassy_ray.config.search import rounds
from sassy_ray.runs.gathering import write_results
from sassy_ray.runs.searches import Sample, SearchResult, search_table
from sassy_ray.runs.storage import Storage
from sassy_ray.sweep.halving import HalvingSearch
from sassy_ray.sweep.notices import describe
from sassy_ray.sweep.opening import open_request
from sassy_ray.sweep.planning import make_plan


@dataclass(frozen=True)
class Fragile(Method):
    breaks: bool = True
    space = {"breaks": tune.choice([True, False])}  # noqa: RUF012

    def loss(self, logits, batch, trainer):
        return super().loss(logits, batch, trainer) * (float("nan") if self.breaks else 1)


GRID = Grid([colours], ["none", "small@0.5"], [0, 1], ["erm", Fragile()], {"lr": tune.loguniform(1e-3, 0.3)})
OPTIONS = {"preset": "smoke", "epochs": 6, "lr": 1e-5}


@pytest.fixture(scope="module")
def tuned(local_ray, photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("search") / "run"
    assert not sassy_ray.run(GRID, data=photos, out=out, search=6, **OPTIONS).failed
    return out


@pytest.mark.slow
def test_the_winner_by_validation_runs_on_the_grids_seeds(tuned):
    samples, results = (pd.read_parquet(tuned / f"{name}.parquet") for name in ("search", "results"))
    assert not any("test" in column for column in samples) and len(results) == 8
    for model, own in samples.groupby("model"):
        (winner,) = own[own.chosen].itertuples()
        assert len(own) == 6 and own.lr.iloc[0] == 1e-5 and set(own.epochs) == {1, 6}
        assert winner.val_score == own.query("epochs == 6").val_score.min()
        assert set(results[results.model == model].lr) == {winner.lr}
        curve = logged(tuned / f"tensorboard/(search)/{model}/none/draw {winner.draw}, 6 epochs")
        assert min(loss for _, loss in curve) == pytest.approx(winner.val_score)
    fragile = samples[samples.model == "colours+fragile"]
    assert fragile.val_score.isna().tolist() == fragile.breaks.tolist() and fragile.breaks.iloc[0]
    assert "What the search chose" in Page(tuned).text and "rate tuned" in Page(tuned).text
    assert not Storage(tuned).files("search")


@pytest.mark.slow
def test_more_seeds_never_search_again_and_another_search_is_refused(tuned, tmp_path, capsys, monkeypatch):
    out = shutil.copytree(tuned, tmp_path / "run")
    options = Options(out=out, search=6, seeds=[7], complications=["noise"], **OPTIONS)
    assert "(0 of 1 to do)" in describe(GRID, options)
    (out / "search.parquet").write_bytes(b"damaged")
    assert not sassy_ray.run(GRID, out=out, seeds=[7], complications=["noise"]).failed
    assert "Searching" not in capsys.readouterr().err
    assert (out / "search.parquet").read_bytes() == (tuned / "search.parquet").read_bytes()
    assert pd.read_parquet(out / "results.parquet").groupby("model").lr.nunique().tolist() == [1, 1]
    with pytest.raises(InputError, match="--search: 6 -> 4"):
        sassy_ray.run(GRID, out=out, search=4)
    assert sassy(["status", str(out)]) == 0 and "6 samples: 2 finished" in capsys.readouterr().out


@pytest.mark.slow
def test_the_test_splits_labels_change_no_choice(tuned, tmp_path):
    rows = write_photos(tmp_path / "photos")
    labels = sorted({row["label"] for row in rows})
    for row in (each for each in rows if each["split"] == "test"):
        row["label"] = labels[1 - labels.index(row["label"])]
    write_table(tmp_path / "photos/labels.csv", rows)
    grid = replace(GRID, complications=["none"], seeds=[0])
    other = sassy_ray.run(grid, data=tmp_path / "photos", out=tmp_path / "run", search=6, **OPTIONS).results
    assert (tmp_path / "run/search.parquet").read_bytes() == (tuned / "search.parquet").read_bytes()
    usual = pd.read_parquet(tuned / "results.parquet").query("seed == 0 and complication == 'none'")
    assert other.test_acc.tolist() == pytest.approx((1 - usual.test_acc).tolist())


@pytest.mark.slow
def test_a_row_whose_samples_all_diverge_fails_alone(local_ray, photos, tmp_path):
    grid = replace(GRID, complications=["none"], seeds=[0], space={"breaks": tune.choice([True])})
    result = sassy_ray.run(grid, data=photos, out=tmp_path, search=2, **OPTIONS)
    assert list(result.failed.values()) == ["in its search, every sample that was left diverged."]
    assert result.results.model.tolist() == ["colours"]


@given(st.integers(10, 10_000))
def test_sixteen_samples_take_at_most_a_third_of_the_epochs(epochs):
    plan = rounds(16, epochs)
    assert plan[0][0] == 16 and plan[-1][1] == epochs and sum(n * each for n, each in plan) <= 16 * epochs / 3


def searches(photos, out, grid=GRID, **options):
    """Return the searches that a sweep would run."""
    request, run = open_request(grid, Options(data=photos, out=out, **OPTIONS | options))
    plan = make_plan(request, run, request.trials)
    return [
        HalvingSearch(spec, request.rows[trial.model].space, plan.manifest, grid.searcher, Storage(out))
        for trial, spec in plan.searches.items()
    ]


def spec_of_sample(search, number, round_):
    return search.task(number, round_).spec({search.spec.trial: search.spec})


def play(search, score, stop=None):
    """Score each sample by a function of its Training. Return the result, or None after `stop` heats."""
    heats = search.heats()
    scores = None
    try:
        for _ in range(stop or 99):
            heat = heats.send(scores)
            scores = [score(spec_of_sample(search, number, heat.round).training) for number in heat.samples]
    except StopIteration as end:
        return end.value


def test_a_sample_has_no_test_split_and_each_cell_can_have_its_own(photos, tmp_path):
    found = searches(photos, tmp_path, search=4, search_each=True)
    assert [each.spec.trial.complication for each in found] == ["none", "small@0.5"] * 2
    for search in found:
        assert spec_of_sample(search, 1, 0).splits == ("train", "val") and search.spec.trial.seed >= 2**63


def test_unfinished_samples_are_kept_for_the_same_search_and_no_other(photos, tmp_path, monkeypatch):
    def folder(model=colours, **changes):
        grid = replace(GRID, **{"models": [model], "methods": ["gce"]} | changes)
        return searches(photos, tmp_path, grid, search=4)[0].folder

    first = folder()
    assert folder(replace(colours, title="Renamed"), seeds=[9]) == first
    others = [folder(replace(colours, epochs=3)), folder(space={"lr": tune.loguniform(1e-3, 0.2)})]
    monkeypatch.setattr(type(Method.named("gce")), "algorithm_version", 99)
    assert len({first, *others, folder()}) == 4


@pytest.mark.slow
def test_an_interrupted_search_trains_no_finished_sample_again(tuned, photos, tmp_path, monkeypatch):
    trained = []  # the learning rate, method and epochs of each sample that has begun

    def note(job):
        spec = job.trainer.spec
        if "test" not in spec.splits and job.trainer.epochs_done == 0:
            trained.append((spec.training.lr, spec.trial.model, spec.training.epochs))
            if len(trained) == 8:
                raise KeyboardInterrupt

    without_tune(monkeypatch, note)
    grid = replace(GRID, complications=["none"], seeds=[0])
    with pytest.raises(KeyboardInterrupt):
        sassy_ray.run(grid, data=photos, out=tmp_path, search=6, **OPTIONS)
    assert not sassy_ray.run(grid, data=photos, out=tmp_path, search=6, **OPTIONS).failed
    assert len(set(trained)) == len(trained) - 1  # only the one that was interrupted began twice
    assert (tmp_path / "search.parquet").read_bytes() == (tuned / "search.parquet").read_bytes()


def test_the_next_best_stands_in_for_a_sample_that_diverges_late(photos, tmp_path):
    search = searches(photos, tmp_path, search=16)[0]
    rates = sorted(sample["lr"] for sample in search.samples)
    result = play(
        search, lambda training: None if training.epochs == 6 and training.lr > rates[-3] else -training.lr
    )
    assert result.hyperparameters["lr"] == rates[-3]


def test_a_searcher_of_tunes_gives_the_samples_and_an_interruption_changes_none(photos, tmp_path):
    from ray.tune.search.optuna import OptunaSearch

    grid = replace(GRID, methods=["erm"], searcher=OptunaSearch(seed=0))
    (first,) = searches(photos, tmp_path, grid, search=12)
    assert play(first, lambda training: abs(training.lr - 0.05), stop=2) is None
    (second,) = searches(photos, tmp_path, grid, search=12)
    result = play(second, lambda training: abs(training.lr - 0.05))
    (calm,) = searches(photos, tmp_path / "calm", grid, search=12)
    assert play(calm, lambda training: abs(training.lr - 0.05)) == result
    assert len(first.samples) == 8 and len(second.samples) == 12
    assert [sample.hyperparameters for sample in result.samples[:8]] == first.samples
    assert result.hyperparameters == min(second.samples, key=lambda sample: abs(sample["lr"] - 0.05))


@pytest.mark.parametrize(
    ("lr", "size", "edges"), [(1e-3, 8, []), (9e-3, 8, ["lr"]), (1.1e-4, 16, ["lr", "batch_size"])]
)
def test_a_winner_at_the_edge_is_known(lr, size, edges):
    space = {"lr": {"low": 1e-4, "high": 1e-2, "log": True}, "batch_size": {"choices": [4, 8, 16]}}
    samples = [
        Sample({"lr": 1, "batch_size": "all"}, [None], [1]),
        Sample({"lr": lr, "batch_size": size}, [0.5], [1]),
    ]
    result = SearchResult("a", "none", space, "val_loss", [1], samples, 1)
    assert result.edges == edges and search_table([result])["chosen"].to_pylist() == [False, True]


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({}, {"search": 1}, "from 2 to"),
        ({}, {"search_each": True}, "goes with --search"),
        ({"space": {"epochs": tune.choice([1, 2])}}, {"search": 4}, "unknown setting to search 'epochs'"),
        ({"space": {"lr": [0.1, 0.2]}}, {"search": 4}, "range or a choice of Tune's"),
        ({"space": {"lr": tune.uniform(-2, -1)}}, {"search": 4}, "--lr must be a positive"),
        ({"space": {"lr": tune.randn()}}, {"search": 4}, "a finite range"),
        ({"searcher": "optuna"}, {"search": 4}, "a searcher is one of Tune's"),
    ],
)
def test_a_bad_search_is_refused(photos, tmp_path, changes, options, cause):
    with pytest.raises(InputError, match=cause):
        searches(photos, tmp_path, replace(GRID, **changes), **options)


def test_a_method_that_needs_a_complications_groups_is_tuned_under_it(toy, tmp_path):
    grid = Grid([colours], ["shortcut@0.5"], [0], ["group_dro"])
    with pytest.raises(InputError, match="Pass --search-each"):
        searches(toy, tmp_path, grid, search=4)
    assert len(searches(toy, tmp_path, grid, search=4, search_each=True)) == 1


def test_a_row_that_trained_untuned_cannot_be_tuned_later(planned):
    plan = planned(models=[replace(colours, space={})], search=4)
    write_results(plan.storage, plan.manifest)
    assert plan.job(plan.spec.trial).advance(float("inf"))
    with pytest.raises(InputError, match="nothing to tune -> on"):
        planned(models=[colours], search=4, seeds=[1])


def test_what_a_row_fixes_is_not_searched():
    grid = Grid([replace(colours, lr=0.1), "rule_learner"], methods=["gce", "gce@q=0.5"])
    rows = resolve(grid, Options(search=4)).rows
    assert {name: set(row.space) for name, row in rows.items() if row.space} == {
        "colours+gce": {"weight_decay", "q"},
        "colours+gce@q=0.5": {"weight_decay"},
    }


def test_a_report_says_which_findings_survive(tmp_path, capsys):
    from fake_runs import plan, write_run

    from sassy_ray.common.seeding import stream

    def run(name, means, **more):
        manifest = plan(list(means), ["confounder"], **more)
        return write_run(
            tmp_path / name, manifest, lambda t: means[t.model] + stream(t.seed, t.model).normal(0, 0.01)
        )

    runs = (
        run("before", {"a": 0.8, "b": 0.7, "c": 0.5}),
        run("after", {"a": 0.8, "b": 0.9, "c": 0.5}, search=16),
    )
    assert sassy(["report", *map(str, runs), "--out", str(tmp_path / "both")]) == 0
    verdicts = pd.read_csv(tmp_path / "both/tables/tuning.csv").set_index("finding").verdict
    assert verdicts[["a is best", "a is ahead of c", "b is best"]].tolist() == [
        "does not survive",
        "survives",
        "appears only when tuned",
    ]
    assert (
        "does not survive" in capsys.readouterr().out and "does not survive" in Page(tmp_path / "both").text
    )
