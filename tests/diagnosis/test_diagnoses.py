"""Audits and explanations, where the truth is known."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from fake_runs import Page, plan, write_run
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from small_study import colours
from torch import nn

import sassy_ray
from sassy_ray import Grid
from sassy_ray.analysis.findings import findings
from sassy_ray.analysis.outcomes import WORST
from sassy_ray.analysis.study import studies_of
from sassy_ray.clevr.diagnoses.reliance import reliance
from sassy_ray.clevr.scenes import sampler
from sassy_ray.clevr.scenes.objects import describe, scene_table
from sassy_ray.clevr.scenes.rules import CLEVR_HANS3
from sassy_ray.cli import main as sassy
from sassy_ray.common.seeding import stream
from sassy_ray.diagnosis.attribution import pixel_weights
from sassy_ray.diagnosis.audit import LEAST_SKILL
from sassy_ray.diagnosis.labels import suspect
from sassy_ray.runs.diagnoses import audit_sentence
from sassy_ray.runs.results import write_results


@settings(max_examples=10)
@given(st.integers(2, 6), st.floats(0.05, 0.3), st.integers(0, 99))
def test_wrong_labels_are_ranked_first_counted_and_corrected(classes, share, seed):
    rng, true = np.random.default_rng(seed), np.arange(900) % classes
    features = 4 * np.eye(classes, 12)[true] + rng.standard_normal((900, 12))
    is_wrong = rng.random(900) < share
    wrong, suggested, _ = suspect(features, (true + is_wrong) % classes, classes)
    assert roc_auc_score(is_wrong, wrong) > 0.97 and (suggested == true).mean() > 0.93
    assert wrong.mean() == pytest.approx(is_wrong.mean(), abs=0.04)


@pytest.mark.parametrize("signal", [0, 0.2, 4])
def test_a_count_of_wrong_labels_needs_features_that_tell_the_classes_apart(signal):
    labels = np.arange(900) % 3
    features = signal * np.eye(3, 12)[labels] + np.random.default_rng(0).standard_normal((900, 12))
    assert (suspect(features, labels, 3).skill >= LEAST_SKILL) == (signal == 4)
    assert "too weak to say" in audit_sentence({"images": [], "estimate": None})


@pytest.mark.parametrize("confounded", [True, False])
def test_a_model_that_is_a_rule_is_found_to_rely_on_its_words(confounded):
    labels, directions = np.arange(120) % 3, {"right": sampler.RIGHT, "front": sampler.FRONT}
    scenes = [sampler.draw_objects(CLEVR_HANS3, int(k), 6, True, stream(0, n)) for n, k in enumerate(labels)]
    tables = torch.from_numpy(
        np.array([scene_table({"objects": each, "directions": directions}) for each in scenes])
    )

    def logits(tables):
        met = [
            [
                rule.met_by(things) and not (confounded and rule.confounder_holds(things) is False)
                for rule in CLEVR_HANS3.classes
            ]
            for things in map(describe, tables.numpy())
        ]
        return 20.0 * torch.tensor(met)

    feed = SimpleNamespace(labels=torch.from_numpy(labels), inputs=tables.__getitem__)
    run = SimpleNamespace(known_rules=CLEVR_HANS3, data=SimpleNamespace(classes=3, class_names=[]))
    found = reliance(
        SimpleNamespace(feed=lambda split: feed, run=run, chances=lambda t: logits(t).softmax(1), trial=None)
    ).content
    assert [each["not_in_rule"] for each in found] == (
        [["gray cube"], ["metal sphere"], []] if confounded else [[]] * 3
    )
    assert set(found[0]["relies_on"]) == {"large", "cube", "cylinder", *["gray"] * confounded}
    assert set(found[2]["relies_on"]) == {"large", "small", "blue", "yellow", "sphere"}


def test_attributions_fall_where_the_model_looks():
    class Corner(nn.Module):
        def forward(self, images):
            return images[:, :2, :8, 24:].mean((2, 3))

    weights = pixel_weights(Corner(), np.tile(np.float32([0.9, 0.1, 0.5]), (32, 32, 1)), 0)
    assert weights[:8, 24:].sum() > 0.9 * weights.sum() and weights.max() == 1


@pytest.fixture(scope="module")
def swept(local_ray, toy, slot_file, tmp_path_factory):
    grid, out = (
        Grid([colours, "concept_learner"], ["confounder", "mislabel@1/6"], [0]),
        tmp_path_factory.mktemp("run"),
    )
    assert not sassy_ray.run(
        grid, preset="smoke", data=toy, slot_weights=slot_file, out=out, epochs=20, lr=0.03
    ).failed
    return out


def printed(capsys, *words):
    assert sassy([*map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_audit_lists_every_image_and_scores_itself(swept, capsys, empty_cache):
    rows = printed(capsys, "audit", swept, "--complication", "mislabel@1/6")
    assert len(rows) == 18 and [row["score"] for row in rows] == sorted(
        (row["score"] for row in rows), reverse=True
    )
    assert all(
        f"classid_{row['suggested']}" in row["image"] and row["label"] != row["suggested"] for row in rows[:3]
    )
    assert pd.read_csv(swept / "tables/audit.csv").query("complication != 'confounder'").image.tolist() == [
        row["image"] for row in rows
    ]
    assert "By the true labels, 3 of 18 are" in Page(swept).text


def test_any_trial_is_audited_or_explained_on_request(swept, toy, tmp_path, capsys):
    assert len(printed(capsys, "audit", swept, "--model", "concept_learner")) == 18
    for complication in "confounder", "mislabel@1/6":
        found = printed(
            capsys, "explain", swept, "--model", "concept_learner", "--complication", complication
        )
        assert [each["class"] for each in found] == [0, 1, 2] and all("relies_on" in each for each in found)
    image = min(toy.glob("test/images/*"))
    (objects,) = printed(capsys, "explain", swept, "--model", "concept_learner", image)
    assert len(objects["attribution"]) == len(objects["objects"]) > 0
    (pixels,) = printed(capsys, "explain", swept, "--model", "colours", "--out", tmp_path, image)
    assert np.shape(pixels["attribution"]) == (16, 16) and pixels["picture"].startswith(str(tmp_path))
    assert "What the models lean on" in Page(swept).text


@pytest.mark.parametrize("command", ["explain", "audit", "rules"])
@pytest.mark.parametrize("model", ["pure_resnet18", "rule_learner"])
def test_an_unfinished_trial_is_refused(planned, command, model, capsys):
    plan = planned(models=[model])
    write_results(plan.storage, plan.manifest)
    assert sassy([command, str(plan.storage), "--model", model]) == 2
    assert "finished" in capsys.readouterr().err


def test_a_worst_group_is_named_and_compared_only_where_it_is_the_same(tmp_path):
    (study,) = studies_of([write_run(tmp_path, plan(["a"], ["confounder", "small"]), lambda trial: 0.7)])
    study = replace(study, metric=WORST)
    for trial, outcome in study.outcomes.items():
        outcome.groups.clear()
        outcome.groups.update({f"{trial.complication} {trial.seed % 2}": (1, 2)})
    assert "in its worst group, usually confounder 0" in " ".join(map(str, findings(study)))
    assert not len(study.differences(("a", "small"), ("a", "confounder")))


def test_the_findings_say_which_method_helped_where(tmp_path):
    rows, manifest = (
        {"a": "", "a+gce": "gce", "a+jtt": "jtt"},
        plan(["a", "a+gce", "a+jtt"], ["confounder", "mislabel"]),
    )
    for name, method in rows.items():
        vars(manifest.models[name]).update(architecture="a" * bool(method), method=method)

    def accuracy(trial):
        return (
            0.6 + 0.2 * (trial[:2] == ("a+gce", "mislabel")) + stream(trial.seed, str(trial)).normal(0, 0.01)
        )

    (study,) = studies_of([write_run(tmp_path, manifest, accuracy)])
    (said,) = [str(each) for each in findings(study) if each.point == "What helped:"]
    assert (
        "under Mislabel (1/3), a+gce raised test accuracy by 0.19" in said
        and "None is shown to help under Confounder" in said
    )
