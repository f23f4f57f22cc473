"""The two models of rules as rows of a sweep, on a few rendered scenes."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from fake_runs import Page
from small_study import colours

import sassy_ray
from sassy_ray import Architecture, Grid, InputError, SetTransformer
from sassy_ray.clevr.fitters import RuleSearch
from sassy_ray.clevr.models.slot_attention import binarise
from sassy_ray.clevr.scenes.dataset import render_dataset
from sassy_ray.clevr.scenes.rule_file import load_rules
from sassy_ray.clevr.scenes.rules import Rules
from sassy_ray.cli import main as sassy
from sassy_ray.config.options import Options
from sassy_ray.config.request import resolve
from sassy_ray.inputs.pixels import network_input
from sassy_ray.runs.comparison import differences
from sassy_ray.runs.gathering import write_manifest

RULES = Rules.of_tables([{"objects": ["large (red) cube"]}, {"objects": ["2 blue objects"]}])


@pytest.fixture(scope="module")
def swept(local_ray, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    render_dataset(folder / "data", 60, 10, 20, rules=replace(RULES, min_objects=4, max_objects=5))
    grid = Grid(["rule_learner", "logic_reasoner"], ["confounder", "small@0.9"], [0, 1])
    assert not sassy_ray.run(grid, preset="smoke", data=folder / "data", out=folder / "run").failed
    return folder / "run"


@pytest.mark.slow
def test_the_learner_is_right_on_test_and_prints_a_rule_file(swept, tmp_path, capsys):
    results = pd.read_parquet(swept / "results.parquet")
    assert len(results) == 8 and results.test_acc.min() >= 0.9
    assert sassy(["rules", str(swept), "--model", "rule_learner", "--seed", "1"]) == 0
    text = capsys.readouterr().out
    (tmp_path / "rules.toml").write_text(text)
    assert load_rules(str(tmp_path / "rules.toml")) == RULES
    assert "Suspected confounder: 'red' in 'large red cube'" in text
    assert sassy(["rules", str(swept), "--model", "logic_reasoner"]) == 2


@pytest.mark.slow
def test_the_report_sets_them_beside_the_true_ones_and_says_who_was_given_them(swept):
    text = " ".join(Page(swept).text.split())
    assert "finds the true rule in 8 of 8" in text
    assert "combines 16 draws" in text
    assert "True: large (red) cube" in text and "2 of 2 seeds" in text
    assert "is given no rules" in text and "is given the rules: large (red) cube; 2 blue objects" in text


@pytest.mark.slow
@pytest.mark.parametrize("model", ["rule_learner", "logic_reasoner"])
def test_a_prediction_names_the_objects_that_met_the_rule(swept, model, capsys):
    image = str(swept.parent / "data/test/images/CLEVR_Hans_classid_1_000000.png")
    (answer,) = sassy_ray.load_model(swept, model).predict(image)
    assert (answer["label"], answer["rule"]) == (1, "2 blue objects") and answer["rule_probability"] > 0.5
    witnesses = [(each["color"], each["meets"]) for each in answer["objects"] if each["meets"]]
    assert witnesses == [("blue", "blue object")] * 2
    assert sassy(["explain", str(swept), "--model", model, "--json"]) == 0
    assert set(json.loads(capsys.readouterr().out)[0]["relies_on"]) == {"large", "cube"}


@pytest.mark.slow
def test_predict_gives_each_test_image_the_trials_own_answer(swept):
    stored = pd.read_parquet(swept / "predictions.parquet").query(
        "model == 'rule_learner' and complication == 'confounder' and seed == 1 and split == 'test'"
        " and selection == 'best-val-loss'"
    )
    answers = sassy_ray.load_model(swept, "rule_learner", seed=1).predict(
        [swept.parent / "data/test/images" / image for image in stored.image]
    )
    assert len(answers) == 20
    assert np.allclose([each["probabilities"] for each in answers], list(stored.probabilities), atol=1e-3)


@pytest.mark.slow
def test_an_explanation_of_one_image_names_the_objects_that_the_rule_needs(swept, capsys):
    image = str(swept.parent / "data/test/images/CLEVR_Hans_classid_1_000000.png")
    assert sassy(["explain", str(swept), image, "--model", "rule_learner", "--json"]) == 0
    (answer,) = json.loads(capsys.readouterr().out)
    by_fall = sorted(zip(answer["attribution"], answer["objects"], strict=True), key=lambda pair: -pair[0])
    assert [thing["meets"] for _, thing in by_fall[:2]] == ["blue object"] * 2


def test_the_learner_is_told_no_rules_even_where_they_are_known(planned, monkeypatch):
    plan = planned(models=["rule_learner"], rules="clevr-hans3")
    fit = RuleSearch.fit
    told = []

    def watched_fit(self, reasoner, task):
        told.append(task.rules)
        fit(self, reasoner, task)

    monkeypatch.setattr(RuleSearch, "fit", watched_fit)
    assert plan.job(plan.spec.trial).advance(float("inf"))
    assert plan.manifest.known_rules and told == [[]]


def test_a_users_model_on_soft_slots_sees_the_concept_learners_first_draw(planned):
    own = Architecture("own", perception="soft_slots", reasoner=SetTransformer)
    plan = planned(models=[own, "concept_learner"])
    soft, hard = (plan.trainer(trial).feeds["train"].tables for trial in plan.specs)
    torch.testing.assert_close(binarise(soft), hard)
    assert not torch.equal(soft, hard)


@pytest.mark.parametrize("model", ["rule_learner", "logic_reasoner"])
def test_a_model_reads_a_new_image_by_the_draws_that_its_trial_read(planned, model):
    plan = planned(models=[model], seeds=[5])
    trainer = plan.trainer(plan.spec.trial)
    images = torch.from_numpy(np.array(plan.spec.dataset.images("test", 128)))
    seen = trainer.model.perception(network_input(images))
    assert seen.shape == (len(images), 16, 10, 19) and not torch.equal(seen[:, 0], seen[:, 1])
    torch.testing.assert_close(seen, trainer.feeds["test"].tables, atol=1e-3, rtol=0)


def test_a_run_keeps_the_number_of_draws_that_it_began_with(planned, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(RuleSearch, "combined_draws", 1)
        then = planned(models=["rule_learner"], seeds=[0])
    write_manifest(then.storage, then.manifest)
    now = planned(models=["rule_learner", "logic_reasoner"], rules="clevr-hans3", seeds=[0, 5])
    assert [spec.combined_draws for spec in now.specs.values()] == [1] * 4

    new_run = planned("new", models=["rule_learner"], seeds=[5])
    assert differences(now.manifest, new_run.manifest) == ["the draws that rule_learner combines: 1 -> 16"]


def test_what_cannot_work_is_refused(planned, photos):
    with pytest.raises(InputError, match="rules are not known"):
        planned(models=["logic_reasoner"], data=photos)
    with pytest.raises(InputError, match="takes no gradient step"):
        planned(models=["rule_learner+gce"])


def test_only_the_demo_gains_it_and_methods_pass_it_by():
    def rows(**options):
        return list(resolve(Grid(), Options(**options)).rows)

    assert rows() == [*Grid.models, "rule_learner"] and rows(preset="paper") == list(Grid.models)
    assert rows(methods=["erm", "gce"])[-2:] == ["concept_learner+gce", "rule_learner"]


def test_a_demo_from_before_it_stays_as_it_was(planned):
    then = planned(preset="demo", models=list(Grid.models), imagenet_weights="none", seeds=[0])
    write_manifest(then.storage, replace(then.manifest, default_models=tuple(Grid.models)))
    now = planned(preset="demo", imagenet_weights="none", seeds=[0])
    assert list(now.manifest.models) == list(Grid.models)


def test_a_users_model_of_that_name_is_still_theirs(planned):
    plan = planned(models=[replace(colours, name="rule_learner")])
    assert plan.spec.architecture.reasoner is colours.reasoner
