"""The release and the working tree, run on this machine, must store the same bits."""

import json
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file
from small_study import assert_same_numbers, numbers
from torchvision.models import resnet18
from toy_data import write_table
from tracing import assert_stayed_at_home, run_traced

from sassy_ray.runs.diagnoses import read_diagnoses
from sassy_ray.runs.opening import open_run

CHECKOUT = Path(__file__).parents[2]
STUDY = Path(__file__).with_name("bits_study.py")
TRIALS = {"smoke": 20, "scenes": 6, "methods": 14, "complications": 4, "search": 4}  # by study
CONTINUED = ("class_folders", "made_splits")
REPLACED_DIAGNOSES = ("audit", "mistakes", "reliance")
ADDED_DIAGNOSES = ("slices",)

pytestmark = [pytest.mark.slow, pytest.mark.early]
every_study = pytest.mark.parametrize("study", TRIALS)


def write_inputs(folder):
    """Write weights for ResNet18, and a table in which the place hints at the class.

    Its splits are given, as the release made others. Every group is large enough to measure, as the release
    took all to be.
    """
    for label in ("cat", "dog"):
        (folder / "photos/images" / label).mkdir(parents=True)
    torch.manual_seed(0)
    torch.save(resnet18().state_dict(), folder / "resnet.pth")

    rng = np.random.default_rng(0)
    rows = []
    sizes = {("cat", "indoors"): 30, ("cat", "outdoors"): 14, ("dog", "indoors"): 14, ("dog", "outdoors"): 24}
    for (label, place), size in sizes.items():
        for split in ["train"] * size + ["val"] * 40 + ["test"] * 30:
            colour = rng.integers(0, 50, 3)
            if label == "cat":
                colour[0] += 20
            if place == "indoors":
                colour[1] += 40
            pixels = colour + rng.integers(0, 150, (16, 16, 3))
            name = f"images/{label}/{len(rows):03}.png"
            Image.fromarray(pixels.astype(np.uint8)).save(folder / "photos" / name)
            rows.append({"filename": name, "label": label, "place": place, "split": split})
    write_table(folder / "photos/labels.csv", rows)
    write_table(folder / "photos/unsplit.csv", pd.DataFrame(rows[::3]).drop(columns="split"))


@pytest.fixture(scope="module")
def run_studies(tmp_path_factory):
    """Runs studies with the package in a given folder, and with a cache of their own."""
    inputs = tmp_path_factory.mktemp("inputs")
    write_inputs(inputs)

    def run(source, studies, folder=None):
        folder = folder or tmp_path_factory.mktemp("studies")
        apart = {"PYTHONPATH": str(source), "SASSY_CACHE_DIR": str(folder / "cache")}
        # Ray's workers import from the working folder first.
        run_traced([sys.executable, STUDY, inputs, folder, *studies], folder, cwd=source, **apart)
        return folder

    return run


@pytest.fixture(scope="module")
def now(run_studies):
    return run_studies(CHECKOUT, TRIALS)


@pytest.fixture(scope="module")
def then(run_studies, release):
    return run_studies(release, [*TRIALS, *CONTINUED])


def test_a_local_sweep_connects_to_loopback_only_and_leaves_the_home_alone(now):
    assert_stayed_at_home(now)


@every_study
def test_every_score_and_prediction_is_the_releases(now, then, study):
    ours = numbers(now / study)
    theirs = numbers(then / study)
    assert len(theirs["results"]) == TRIALS[study]

    # The release kept the answers of fewer rules of selection.
    is_kept = ours["predictions"].selection.isin(theirs["predictions"].selection)
    ours["predictions"] = ours["predictions"][is_kept].reset_index(drop=True)
    # Of epochs whose worst groups tie, it took the earliest, and today the balanced loss decides.
    is_tied = tied_on_worst_group(theirs["predictions"], theirs["epochs"])
    for tables in (ours, theirs):
        tables["predictions"] = tables["predictions"][~is_tied]
    for name, table in theirs.items():
        shared = ours[name].iloc[:, : table.shape[1]]
        pd.testing.assert_frame_equal(shared, table, check_exact=True, obj=name)


@every_study
def test_every_weight_is_the_releases(now, then, study):
    files = [file.relative_to(then) for file in (then / study).rglob("*.safetensors")]
    assert len(files) >= TRIALS[study]
    assert [file for file in files if weights_in(now / file) != weights_in(then / file)] == []


@every_study
def test_the_examples_diagnoses_and_searches_are_the_releases(now, then, study):
    for name in ("examples", "insights", "search"):
        file = Path(study, f"{name}.parquet")
        assert (now / file).exists() == (then / file).exists(), name
        if (then / file).exists():
            ours = stored(now / file).drop(columns="fold", errors="ignore")
            pd.testing.assert_frame_equal(ours, stored(then / file), check_exact=True, obj=name)


@every_study
def test_the_pictured_mistakes_are_ones_that_the_release_made(now, then, study):
    """The maps have another method, and a method's row may stand for its architecture. The answers stay."""
    ours, theirs = mistakes_in(now / study), mistakes_in(then / study)
    assert sorted(map(architecture, ours)) == sorted(map(architecture, theirs))

    manifest = open_run(then / study).manifest
    answers = pd.read_parquet(then / study / "predictions.parquet")
    answers = answers[(answers.split == "test") & (answers.selection == manifest.settings.select)]
    answers = answers.set_index(["model", "complication", "seed", "image"])
    their_images = {
        (trial.complication, each["image"]): png for trial in theirs for each, png in theirs[trial]
    }
    for trial, mistakes in ours.items():
        for mistake, png in mistakes:
            answer = answers.loc[*trial[:3], mistake["image"]]
            assert answer.prediction != answer.label
            assert mistake["said"] == manifest.data.class_title(answer.prediction)
            assert mistake["confidence"] == answer.confidence
            if their_png := their_images.get((trial.complication, mistake["image"])):
                assert png == their_png


@every_study
def test_the_main_tables_numbers_are_the_releases(now, then, study):
    cell = ["model", "complication"]  # rows that were given groups now stand apart, in another order
    theirs = pd.read_csv(then / study / "tables/table3.csv", index_col=cell).sort_index()
    theirs = theirs.select_dtypes("number")
    ours = pd.read_csv(now / study / "tables/table3.csv", index_col=cell).sort_index()
    pd.testing.assert_frame_equal(ours[theirs.columns], theirs, check_exact=True)


@every_study
def test_the_releases_manifest_is_upgraded_to_the_one_that_is_written_today(now, then, study):
    assert description(now / study) == description(then / study)


def test_the_command_that_began_a_run_under_the_releases_defaults_finishes_it_alike(
    run_studies, then, tmp_path
):
    for study in CONTINUED:
        shutil.copytree(then / study, tmp_path / study)
        (last_seed,) = (tmp_path / study).glob("trials/*/*/1")
        shutil.rmtree(last_seed)
    run_studies(CHECKOUT, CONTINUED, tmp_path)

    for study in CONTINUED:
        assert_same_numbers(tmp_path / study, then / study)
        weights = Path(study, "trials/frozen/none/1/weights.safetensors")
        assert (tmp_path / weights).read_bytes() == (then / weights).read_bytes()
    assert open_run(tmp_path / "class_folders").manifest.preset == "paper"


def tied_on_worst_group(predictions, epochs):
    """Mark the rows kept under best-val-worst-group, of trials that had their best score more than once."""
    names = ["model", "complication", "seed"]
    ties = epochs.groupby(names).val_worst_group_acc.agg(lambda scores: (scores == scores.max()).sum() > 1)
    is_tied = predictions.join(ties.astype(bool), on=names).val_worst_group_acc
    return is_tied & (predictions.selection == "best-val-worst-group")


def weights_in(file):
    """Return the bytes of each of a file's tensors, but the Rule Learner's evidence as `parsed` gives it."""
    tensors = {name: (value.shape, value.tobytes()) for name, value in load_file(file).items()}
    if "rule_learner" in file.parts:
        _, evidence = tensors["reasoner._extra_state"]
        return tensors | {"reasoner._extra_state": parsed(evidence)}
    return tensors


def parsed(content):
    """Read JSON without the Bayes factors of undecided words, which the release gave too low."""

    def without_factor(entry):
        for word in entry.get("undecided", []):
            word.pop("is_limited", None)
            del word["log_bayes_factor"]
        return entry

    return json.loads(content, object_hook=without_factor)


def stored(file):
    """Read a Parquet file. A diagnosis is compared by its values, in any order of diagnoses."""
    table = pd.read_parquet(file)
    if "content" in table:
        table = table[~table.kind.isin(REPLACED_DIAGNOSES + ADDED_DIAGNOSES)]
        table = table.assign(content=table["content"].map(parsed))
        return table.sort_values(["model", "complication", "seed", "kind"], ignore_index=True)
    return table


def mistakes_in(run):
    """Return for each examined trial the mistakes that have a map, each with its plain picture."""
    return {
        result.trial: list(zip(result.content["images"], result.pictures[::2], strict=False))
        for result in read_diagnoses(open_run(run).storage)
        if result.kind == "mistakes"
    }


def architecture(trial):
    return trial.model.partition("+")[0]


def description(run):
    """Return a run's manifest, with the digests of its data and weights, but nothing that cannot repeat."""
    manifest = asdict(open_run(run).manifest)
    del manifest["id"], manifest["launches"], manifest["selections"]
    # The release did not record these.
    del manifest["recipe"], manifest["judging"], manifest["settings"]["metric"]
    for name in ("rows_key", "source_counts", "copy_count", "leaks", "account"):
        del manifest["data"][name]
    if columns := manifest["data"]["columns"]:
        del columns["subject"], columns["cells"], columns["split_column"]
    else:
        del manifest["data"]["test_digest"]
    for info in manifest["models"].values():
        del info["behaviour"]
    # Code that holds this package's own objects has another fingerprint now.
    parts = [part for condition in manifest["complications"].values() for part in condition["parts"]]
    for info in [*manifest["models"].values(), *parts]:
        info["code"] = bool(info["code"])
        info["method_code"] = bool(info.get("method_code"))
    return manifest
