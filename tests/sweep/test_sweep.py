"""Whole sweeps on a real local Ray, which this module's tests share."""

import io
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import redirect_stderr
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import ray
import torch
from IPython.core.formatters import DisplayFormatter
from planning import plan_of
from small_study import Colours, assert_curves_match_parquet, colours, numbers, stamps, write_slot_weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata
from toy_data import write_dataset

import sassy_ray
from sassy_ray import Architecture, Complication, Grid, InputError, load_model, main
from sassy_ray.cli import main as sassy
from sassy_ray.cluster import connection
from sassy_ray.runs.checksums import json_with_checksum, verified_json
from sassy_ray.study.selection import SELECTIONS
from sassy_ray.study.settings import Training

ODD = "a_b & <c> 100%"
pytestmark = pytest.mark.usefixtures("local_ray")


def swap(train, share, rng):
    return train.relabel(train.pick(share, rng), 0)


GRID = Grid(
    models=["concept_learner", "pure_resnet18", Architecture(ODD, reasoner=Colours)],
    complications=["noise", Complication("=1+1", swap) + "small@2/3"],
    seeds=[0],
)


@pytest.fixture(scope="module")
def options(toy, slot_file):
    return {"preset": "smoke", "data": toy, "slot_weights": slot_file}


@pytest.fixture(scope="module")
def finished(local_ray, options, tmp_path_factory):
    result = sassy_ray.run(GRID, out=tmp_path_factory.mktemp("runs") / "first run é", **options)
    assert not result.failed
    return Path(result.out)


@pytest.fixture
def moved(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "moved")


def words(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def statuses(run, capsys):
    capsys.readouterr()
    assert sassy(["status", str(run), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_sweep_writes_every_output(finished):
    tables = [f"tables/table{number}.{kind}" for number in "13" for kind in ("md", "tex", "csv")]
    for name in (*tables, "figure5.png", "figure5.pdf", "ranking.pdf", "report.html", "manifest.json"):
        assert (finished / name).stat().st_size
    results, epochs, predictions = numbers(finished).values()
    assert (len(results), len(epochs), len(predictions)) == (6, 6 * 2, 6 * 18 * len(SELECTIONS))
    assert set(results.complication) == {"noise", "=1+1+small@2/3"} and ODD in set(results.model)
    assert sorted(set(results.train_images)) == [12, 18]
    best = epochs.loc[epochs.groupby(["model", "complication", "seed"]).val_loss.idxmin()]
    assert results.test_acc.tolist() == best.test_acc.tolist()
    assert results.selected_epoch.tolist() == best.epoch.tolist()
    (launch,) = json.loads((finished / "manifest.json").read_text())["launches"]
    assert launch["versions"]["ray"] == ray.__version__
    manifest = json.loads((finished / "manifest.json").read_text())
    assert manifest["format"] == 3 and manifest["data"]["benchmark"] == "clevr-hans3"
    assert not (finished / "leases").exists() and not list(finished.rglob("checkpoint-*"))


def test_tensorboard_has_each_trials_settings(finished):
    events = EventAccumulator(str(finished / "tensorboard/concept_learner/noise/0")).Reload()
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (settings["complication"].string_value, settings["epochs"].number_value) == ("noise", 2)
    assert {"acc/train", "acc/val", "acc/test", "selected/test_acc"} <= set(events.Tags()["scalars"])


def test_a_moved_run_with_moved_data_is_still_finished(moved, options, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(connection, "connected", lambda address: pytest.fail("nothing is left to train"))
    before = stamps(moved)
    data = shutil.copytree(options["data"], tmp_path / "other name")
    for lost in ("results.parquet", "tables/table3.md"):
        (moved / lost).unlink()
    assert main(GRID, words(options | {"out": moved, "data": data})) == 0
    printed = capsys.readouterr()
    assert (
        printed.out.startswith("Table 3") and str(moved) in printed.out and "6 done, 0 to do" in printed.err
    )
    assert "\nFindings\n- " in printed.out
    assert stamps(moved) == before and (moved / "tables/table3.md").exists()


def test_the_result_names_the_run_as_it_was_given(moved, options):
    assert sassy_ray.run(GRID, out=moved.as_uri(), **options).out == moved.as_uri()


def test_a_run_stores_its_splits_and_stores_them_again_if_they_are_lost(finished, moved, options):
    splits = pd.read_parquet(finished / "splits.parquet")
    assert splits.split.value_counts().to_dict() == {"train": 18, "val": 9, "test": 9}
    (moved / "splits.parquet").write_bytes(b"damaged")
    sassy_ray.run(GRID, out=moved, **options)
    pd.testing.assert_frame_equal(pd.read_parquet(moved / "splits.parquet"), splits)


@pytest.mark.slow
def test_planning_never_imports_ray(options, tmp_path):
    given = {name: str(value) for name, value in options.items()} | {"out": str(tmp_path)}
    code = f"""
import sys
from sassy_ray import Grid
from sassy_ray.config.options import Options
from sassy_ray.sweep import driver

grid = Grid(["concept_learner"], methods=["erm", "gce"])
request, run = driver.open_request(grid, Options(search=2, **{given}))
plan = driver.make_plan(request, run, request.trials)
assert plan.specs and plan.searches and "ray" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_finished_sweep_answers_without_torch_or_ray(moved, options):
    part = ["sweep", *words(options | {"out": moved}), "--complications=noise", "--models", "concept_learner"]
    code = f"""
import sys, sassy_ray.cli
assert sassy_ray.cli.main({[*part, "pure_resnet18"]}) == 0 and not {{"torch", "ray"}} & set(sys.modules)
"""
    assert b"Table 3" in subprocess.check_output([sys.executable, "-c", code])


@pytest.fixture(scope="module")
def extended(finished, options, tmp_path_factory):
    """A copy with a damaged record and other software, after a sweep of a larger grid."""
    run = shutil.copytree(finished, tmp_path_factory.mktemp("runs") / "extended")
    redone = run / "trials/concept_learner/noise/0/record.parquet"
    redone.write_bytes(redone.read_bytes()[:-20])
    manifest = verified_json((run / "manifest.json").read_bytes())
    manifest["launches"][0]["versions"]["torch"] = "0.1"
    (run / "manifest.json").write_bytes(json_with_checksum(manifest))
    kept = {path: stamp for path, stamp in stamps(run).items() if path.parent != redone.parent}
    more = Grid(["oracle_concept_learner", "concept_learner"], ["skew", "noise"], [3, 0])
    plan_of(more, out=run.with_name("unused"), **options)  # which spares a worker the bank
    with redirect_stderr(io.StringIO()) as said:
        assert not sassy_ray.run(more, out=run, **options).failed
    return run, kept, said.getvalue()


def test_a_larger_grid_runs_only_what_is_new_and_no_trial_depends_on_the_others(finished, extended):
    run, kept, _ = extended
    assert kept.items() <= stamps(run).items()
    old, new = numbers(finished)["epochs"], numbers(run)["epochs"]
    assert len(new) == 2 * (6 + 8 - 1) and len(old.merge(new)) == len(old)


def test_other_software_gets_a_warning_and_is_recorded(extended):
    run, _, said = extended
    assert "other software (torch 0.1 -> " in said
    assert len(json.loads((run / "manifest.json").read_text())["launches"]) == 2


class Changed(Colours):
    pass


def write_resnet_weights(path):
    torch.save(sassy_ray.ResNet18(1000).state_dict(), path)
    return path


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (lambda folder: {"epochs": 3}, "epochs of concept_learner: 2 -> 3"),
        (lambda folder: {"patience": 1}, "patience of concept_learner: off -> 1"),
        (
            lambda folder: {"lr": 0.5, "models": ["oracle_concept_learner"]},
            "\n  lr: 0.001 -> 0.5\nUse",
        ),
        (lambda folder: {"precision": "bfloat16"}, "--precision: float32 -> bfloat16"),
        (lambda folder: {"data": write_dataset(folder / "toy", seed=1)}, r"--data: toy \(\w+\) -> toy"),
        (
            lambda folder: {"slot_weights": write_slot_weights(folder / "new", 1)},
            "--slot-weights: slots.* -> new",
        ),
        (lambda folder: {"models": [Architecture(ODD, reasoner=lambda n: Changed(n))]}, "code of model a_b"),
        (
            lambda folder: {"complications": [Complication("=1+1", lambda t, s, r: t) + "small@2/3"]},
            "code of complication =1",
        ),
        (
            lambda folder: {"complications": [Complication("=1+1", lambda t, s, r: t) @ 0.9]},
            "code of complication =1",
        ),
        (
            lambda folder: {"imagenet_weights": write_resnet_weights(folder / "resnet.pth")},
            "--imagenet-weights: none.* -> .*resnet",
        ),
    ],
)
@pytest.mark.parametrize("seed", [0, 1], ids=["finished", "new"])
def test_unlike_trials_are_refused_with_the_difference(finished, options, tmp_path, change, shown, seed):
    before = (finished / "manifest.json").read_bytes()
    changed = options | change(tmp_path)
    grid = Grid(changed.pop("models", GRID.models), changed.pop("complications", GRID.complications), [seed])
    with pytest.raises(InputError, match=shown):
        sassy_ray.run(grid, out=finished, **changed)
    assert (finished / "manifest.json").read_bytes() == before


@pytest.mark.parametrize("lost", ["trials", "trials/pure_resnet18/noise"])
def test_results_whose_records_are_gone_are_not_written_over(moved, options, lost):
    shutil.rmtree(moved / lost)
    before = (moved / "results.parquet").read_bytes()
    with pytest.raises(InputError, match="whose record is gone"):
        sassy_ray.run(GRID, out=moved, seeds=[1], **options)
    assert (moved / "results.parquet").read_bytes() == before


def test_a_damaged_record_outside_the_grid_does_not_cost_its_results(moved, options):
    (moved / "trials/pure_resnet18/noise/0/record.parquet").write_bytes(b"")
    before = numbers(moved)
    sassy_ray.run(GRID, out=moved, models=["concept_learner"], **options)
    for name, table in numbers(moved).items():
        pd.testing.assert_frame_equal(table, before[name])


def test_a_refusal_names_only_the_runs_models_and_the_variable_that_chose_it(finished, options, monkeypatch):
    monkeypatch.setenv("SASSY_OUT", str(finished))
    with pytest.raises(InputError, match="SASSY_OUT") as refusal:
        sassy_ray.run(GRID, epochs=3, **options)
    assert str(refusal.value).splitlines()[1:-1] == [
        f"  epochs of {name}: 2 -> 3" for name in ("concept_learner", "pure_resnet18", ODD)
    ]


def test_the_result_gives_data_frames_and_shows_as_a_table(moved, options):
    result = sassy_ray.run(GRID, out=moved, **options)
    assert isinstance(result.table, str) and len(result.results) == len(result.summary) == 6
    assert result.summary.test_acc_mean.sum() == pytest.approx(result.results.test_acc.sum())
    assert (len(result.epochs), len(result.predictions)) == (12, 6 * 18 * len(SELECTIONS))
    shown = DisplayFormatter().format(result)[0]
    assert "<table>" in shown["text/html"] and "a_b &amp; &lt;c&gt;" in shown["text/html"]
    assert shown["text/plain"].startswith("Table 3")


@pytest.mark.parametrize("trained", [True, False])
@pytest.mark.parametrize("code", [swap, lambda train, share, rng: train])
def test_a_combination_is_not_trained_again_in_another_order(moved, options, trained, code):
    if not trained:
        shutil.rmtree(moved / "trials")
        (moved / "results.parquet").unlink()
    before = (moved / "manifest.json").read_bytes()
    swapped = "small@2/3" + Complication("=1+1", code)
    with pytest.raises(InputError, match=r"already has small@2/3\+=1\+1, as =1\+1\+small@2/3"):
        sassy_ray.run(Grid(GRID.models, [swapped], [0]), out=moved, **options)
    assert (moved / "manifest.json").read_bytes() == before


def test_numbers_from_the_results_can_be_passed_back(moved, options):
    row = pd.read_parquet(moved / "results.parquet").set_index("model").loc["concept_learner"]
    seed, epochs, batch_size, lr = (row[name].iloc[0] for name in ("seed", "epochs", "batch_size", "lr"))
    assert not load_model(moved, "concept_learner", "noise", seed).training
    training = Training(epochs, np.float32(lr), batch_size)
    assert json.loads(json.dumps(asdict(training)))["batch_size"] == batch_size


@pytest.mark.slow
@pytest.mark.parametrize(("script", "trials"), [("custom_model", 10), ("severity", 32), ("own_method", 6)])
def test_the_example_studies_run(script, trials, toy, tmp_path, monkeypatch):
    file = Path(__file__).parents[2] / "sweeps" / f"{script}.py"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(file), "--preset=smoke", f"--data={toy}", "--epochs=1"])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path(str(file), run_name="__main__")
    assert len(pd.read_parquet(tmp_path / "runs/smoke/results.parquet")) == trials


@pytest.mark.slow
def test_perception_trains_through_the_logic_program(toy, tmp_path, monkeypatch, capsys):
    file = Path(__file__).parents[2] / "sweeps" / "through_logic.py"
    monkeypatch.setattr(
        sys, "argv", [str(file), f"--out={tmp_path}", f"--data={toy}", "--epochs=1", "--seeds=0"]
    )
    start = runpy.run_path(str(file), run_name="__main__")["bundled"]()
    assert re.search(r"from_random: 0\.\d+ -> .*\nfrom_bundled: ", capsys.readouterr().out)
    trained = load_model(tmp_path, "from_bundled").perception
    assert not torch.equal(trained.convolutions[0].weight, start.convolutions[0].weight)


@pytest.mark.slow
def test_failures_are_reported_and_retried_and_a_lost_worker_costs_nothing(options, tmp_path, capsys):
    def troubled(trouble):
        class Troubled(Colours):
            steps = 0

            def forward(self, images):
                self.steps += self.training
                if self.steps == 3 and not (tmp_path / "mended").exists():
                    with (tmp_path / trouble).open("a") as attempts:
                        attempts.write("x")
                    if trouble == "memory":
                        raise torch.OutOfMemoryError("CUDA out of memory")
                    if trouble == "nan":
                        return super().forward(images) * torch.nan
                    if (tmp_path / trouble).read_text() == "x":
                        os._exit(1)
                return super().forward(images)

        return Architecture(trouble, reasoner=Troubled)

    typo = Architecture("typo", reasoner=lambda classes: Colours(classes + 1))
    grid = Grid([*map(troubled, ("nan", "memory", "killed")), typo, colours], ["noise"], [0])
    run = tmp_path / "run"
    arguments = words(options | {"out": run, "epochs": 4, "checkpoint_seconds": 0})
    assert main(grid, arguments) == 1
    printed = capsys.readouterr()
    assert "failed: nan/noise/0: the train loss is nan in epoch 3" in printed.err
    assert "out of GPU memory" in printed.err and (tmp_path / "memory").read_text() == "x"
    assert "killed/noise/0 lost its worker" in printed.err and "Traceback" not in printed.err
    assert "Table 3" in printed.out and "done: colours/noise/0: val " in printed.err
    assert printed.err.index("failed: nan") < printed.err.index("2 of 5 trials done")  # and not at the end
    assert sassy(["status", str(run)]) == 0 and "the train loss is nan" in capsys.readouterr().out
    states = {row["model"]: (row["state"], row["epoch"]) for row in statuses(run, capsys)}
    assert states == dict.fromkeys(["nan", "memory"], ("failed", 2)) | {
        "typo": ("failed", 0)
    } | dict.fromkeys(["killed", "colours"], ("done", 4))

    (tmp_path / "mended").touch()
    corrected = Architecture("typo", reasoner=Colours)  # allowed, as nothing came of the old code
    assert main(Grid([*grid.models[:3], corrected, colours], ["noise"], [0]), arguments) == 0
    assert {row["state"] for row in statuses(run, capsys)} == {"done"} and not list(run.rglob("failure.txt"))
    assert numbers(run)["epochs"].drop(columns="model").value_counts(dropna=False).tolist() == [5] * 4
    assert_curves_match_parquet(run)


@pytest.mark.parametrize("model", ["pure_resnet18", ODD])
def test_a_loaded_model_repeats_the_runs_predictions(finished, toy, model):
    rows = pd.read_parquet(finished / "predictions.parquet").query(
        "model == @model and complication == 'noise' and selection == 'best-val-loss' and split == 'test'"
    )
    predictions = load_model(finished, model, "noise@1/3").predict(
        toy / "test/images" / i for i in rows.image
    )
    assert [p["label"] for p in predictions] == rows.prediction.tolist()
    assert [max(p["probabilities"]) for p in predictions] == pytest.approx(rows.confidence.tolist(), abs=1e-4)


def test_predict_needs_only_the_run_folder(moved, toy, empty_cache, capsys):
    images = [str(path) for path in sorted((toy / "val/images").iterdir())[::4]]
    command = ["predict", str(moved), "--model=concept_learner", "--complication=noise", "--json"]
    assert sassy([*command, *images]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert [p["image"] for p in printed] == images and {"shape", "color"} <= set(printed[0]["objects"][0])
    assert sum(printed[0]["probabilities"]) == pytest.approx(1)
    (alone,) = load_model(moved, "concept_learner", "noise").predict(images[1])
    assert alone["probabilities"] == pytest.approx(printed[1]["probabilities"], abs=1e-5)


def test_someone_elses_code_runs_only_when_trusted(moved, empty_cache):
    with pytest.raises(InputError, match="--trust-code"):
        load_model(moved, ODD, "noise")
    assert load_model(moved, ODD, "noise", trust_code=True).image_size == 32
    assert isinstance(load_model(moved, GRID.models[2], "noise").reasoner, Colours)
    with pytest.raises(InputError, match="not what trained it"):
        load_model(moved, Architecture(ODD, reasoner=Changed), "noise")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model pure_resnet --complication noise", "Did you mean pure_resnet18"),
        ("--model pure_resnet18", "unknown complication 'confounder'"),
        ("--model pure_resnet18 --complication noise --seed 9", "Seeds for that pair: 0"),
        ("--model pure_resnet18 --complication noise", "absent.png"),
    ],
)
def test_predict_says_what_is_wrong(finished, capsys, arguments, message):
    assert sassy(["predict", str(finished), "absent.png", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
