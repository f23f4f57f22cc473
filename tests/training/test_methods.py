"""Each method against its definition, against plain training, and across a stop."""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from planning import CPU, plan_of
from small_study import colours, outcome
from torch import nn

import sassy_ray
from sassy_ray import Architecture, Grid, InputError, Method, load_model
from sassy_ray.clevr.scenes.objects import ATTRIBUTES, describe, scene_table
from sassy_ray.clevr.scenes.rules import CLEVR_HANS3, Rules
from sassy_ray.config.options import Options
from sassy_ray.config.request import resolve
from sassy_ray.inputs.base import Batch
from sassy_ray.runs.gathering import gather
from sassy_ray.training.loop import Trainer

# The label's probabilities are 1/2, 1/4, 1/8 and 3/4. The first three images are one group.
PROBABILITIES = torch.tensor([[1 / 2, 1 / 2], [1 / 4, 3 / 4], [1 / 8, 7 / 8], [1 / 4, 3 / 4]])
BATCH = Batch(None, torch.tensor([0, 0, 0, 1]), torch.tensor([0, 0, 0, 3]), torch.arange(4))
LN2 = math.log(2)
LAST = math.log(4 / 3)  # the last image's loss

FROZEN = Architecture("frozen", perception=lambda: nn.AdaptiveAvgPool2d(1), frozen=True)


class Feed(SimpleNamespace):
    def __len__(self):
        return len(self.labels)


def begun(method):
    """Return a stand-in for a trainer on BATCH, once the method has begun on it."""
    data = SimpleNamespace(classes=2, counts={"train": 4})
    feeds = {"train": Feed(**BATCH._asdict())}
    trainer = SimpleNamespace(
        memory={},
        stage=0,
        feeds=feeds,
        spec=SimpleNamespace(dataset=data),
        score=lambda _: PROBABILITIES - torch.tensor([0, 0.01]),
    )
    method.begin(trainer)
    return trainer


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (Method.named("erm"), (6 * LN2 + LAST) / 4),
        (Method.named("reweight"), (6 * LN2 / 3 + LAST) / 2),
        (Method.named("gce", q=0.5), sum(2 * (1 - p**0.5) for p in (1 / 2, 1 / 4, 1 / 8, 3 / 4)) / 4),
        (Method.named("logit_adjust"), -math.log(3 / 4 * 1 / 2 * 3 / 10 * 1 / 2) / 4),
        # The groups' losses are 2 ln 2 and ln 4/3, so their weights become 4 : 4/3.
        (Method.named("group_dro", eta=1), 3 / 4 * 2 * LN2 + 1 / 4 * LAST),
    ],
)
def test_a_loss_worked_by_hand(method, expected):
    assert method.loss(PROBABILITIES.log(), BATCH, begun(method)).item() == pytest.approx(expected)


def test_jtt_weighs_the_first_stages_mistakes_up():
    method = Method.named("jtt", weight=4)
    trainer = begun(method)
    method.hand_over(trainer)
    trainer.stage = 1
    assert method.loss(PROBABILITIES.log(), BATCH, trainer).item() == pytest.approx(
        (LN2 + 4 * 5 * LN2 + LAST) / 10
    )


@pytest.mark.parametrize(("options", "any_mistake"), [({}, False), ({"complications": ["symmetric"]}, True)])
def test_jtt_needs_no_groups_and_records_how_many_images_it_weighed_up(plan, options, any_mistake):
    planned = plan(models=[FROZEN], methods=["jtt"], group=["none"], epochs=8, lr=1e-3, **options)
    assert planned.job(planned.spec.trial).advance(1e9)
    (upweighted,) = gather(planned.storage, planned.manifest, len).results["upweighted_images"].to_pylist()
    assert upweighted is not None and (upweighted > 0) == any_mistake


def test_group_dro_visits_groups_evenly():
    method = Method.named("group_dro")
    assert sorted(BATCH.groups[method.order(np.random.default_rng(0), begun(method))]) == [0, 0, 3, 3]


@pytest.mark.parametrize(
    ("settings", "rules", "varies"),
    [
        ({}, CLEVR_HANS3, [{"color"}, set(), set()]),
        (
            {},
            Rules.of_tables([{"objects": ["large cube"]}, {"objects": ["red sphere"]}]),
            [{"color", "material"}, set(), set()],
        ),
        ({"ignore": "material"}, None, [{"material"}] * 3),
    ],
)
def test_xil_redraws_just_what_must_not_matter(settings, rules, varies):
    things = ["large gray metal cube", "large gray metal cylinder", "small gray metal cube"]
    objects = [
        dict(zip(("size", "color", "material", "shape"), t.split(), strict=True)) | {"3d_coords": [0, 0, 0]}
        for t in things
    ]
    table = torch.from_numpy(
        scene_table({"objects": objects, "directions": {"right": [1, 0, 0], "front": [0, 1, 0]}})
    )
    batch = Batch(table.repeat(200, 1, 1), torch.zeros(200, dtype=torch.long), None, None)
    counterexamples = Method.named("xil", **settings).counterexamples(batch, rules)
    scenes = [describe(each.numpy()) for each in counterexamples]

    def values(index, attribute):
        return {scene[index][attribute] for scene in scenes}

    for index, expected in enumerate(varies):
        assert {attribute for attribute in ATTRIBUTES if len(values(index, attribute)) > 1} == expected
    assert len(values(0, "color")) in (1, 8)
    assert torch.equal(batch.inputs[0], table)


@pytest.fixture
def plan(photos, tmp_path):
    """Plans trials on the photos, which have groups."""
    usual = {
        "data": photos,
        "models": [colours],
        "complications": ["none"],
        "seeds": [0],
        "epochs": 3,
        "lr": 0.05,
        "image_size": 8,
        "batch_size": 16,
    }
    return lambda out="run", **options: plan_of(out=tmp_path / out, **usual | options)


def trained(trainer):
    """Train to the end, and return the last weights."""
    while not trainer.finished:
        trainer.run_epoch()
    return trainer.network.state_dict()


@pytest.mark.parametrize(
    "neutral", ["reweight@0", "group_dro@0", "jtt@1", "dfr@share=0", "logit_adjust@0", "gce@0"]
)
def test_at_a_neutral_setting_it_is_plain_training(plan, neutral):
    specs = plan(methods=["erm", neutral], optimizer="sgd").specs.values()
    torch.testing.assert_close(*(trained(Trainer(spec, CPU)) for spec in specs))


def test_so_is_xil(planned):
    specs = planned(models=["oracle_concept_learner"], methods=["erm", "xil@share=0", "xil"]).specs
    plain, neutral, full = (trained(Trainer(spec, CPU)) for spec in specs.values())
    torch.testing.assert_close(plain, neutral, rtol=0, atol=0)
    assert not all(map(torch.equal, plain.values(), full.values()))


@pytest.mark.parametrize(
    "method", ["reweight", "group_dro", "jtt", "xrm", "dfr", "logit_adjust", "gce", "xil"]
)
def test_a_stop_after_any_epoch_changes_no_bit(plan, planned, method):
    options = {"methods": [method], "complications": ["skew@0.75"], "batch_size": 6}
    if method == "xil":  # it needs object tables
        plan = planned
        options["models"] = ["concept_learner"]
    calm = plan("calm", **options)
    resumed = plan("resumed", **options)
    trial = calm.spec.trial
    assert calm.job(trial).advance(1e9)
    while not resumed.job(trial, 0).advance(0):
        pass
    assert outcome(resumed, trial) == outcome(calm, trial)


def test_dfr_refits_only_the_last_layer_on_images_that_it_does_not_report(plan):
    alone = plan("alone", methods=["dfr@share=0.5"])
    trial = alone.spec.trial
    job = alone.job(trial)
    assert job.advance(1e9)
    val = alone.spec.chosen("val")
    fitted = val.names[val.is_fitted]
    reported = set(outcome(alone, trial)[1].to_pandas().query("split == 'val'").image)
    assert len(fitted) == len(reported) == 4
    assert reported.isdisjoint(fitted)
    assert job.trainer.history[0]["test_acc"] == 1

    both = plan("both", methods=["erm", "dfr@share=0.5"])
    assert both.job(both.spec.trial).advance(1e9)
    job = both.job(trial)
    assert job.trainer.epochs_done == 3  # taken from the plain trial
    assert job.advance(1e9)
    assert outcome(both, trial) == outcome(alone, trial)
    plain = trained(both.trainer(both.spec.trial))
    changed = [
        name
        for name, value in job.trainer.network.state_dict().items()
        if not torch.equal(value, plain[name])
    ]
    assert changed == ["0.layers.3.weight", "0.layers.3.bias"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        *(({"methods": [name]}, "no minority group") for name in ("group_dro", "dfr")),
        ({"methods": ["xil"]}, "no object tables"),
        ({"methods": ["gce@q=2"]}, "q of gce must be from 0 to 1"),
        ({"methods": ["gce@r=2"]}, "unknown setting of gce 'r'"),
        ({"methods": ["gce@q=x"]}, "must be of type float"),
        ({"methods": ["jjt"]}, "Did you mean jtt"),
        ({"methods": [Method]}, "an instance of a Method"),
    ],
)
def test_what_cannot_work_is_refused_before_training(planned, options, reason):
    with pytest.raises(InputError, match=reason):
        planned(models=[colours], **options)


def test_without_groups_or_rules_too(plan, planned):
    with pytest.raises(InputError, match="the data has no groups"):
        plan(methods=["group_dro"], group=["none"])
    with pytest.raises(InputError, match="neither --rules nor"):
        plan(models=["concept_learner+xil"], slot_weights="bundled")
    assert planned(models=[colours], methods=["group_dro"], complications=["shortcut@0.5"]).specs


def test_rows_are_crossed_unless_they_name_a_method_and_have_one_spelling():
    options = Options(methods=["erm", "gce@0.50", "gce@q=.7"])
    rows = resolve(Grid(["pure_resnet18", "concept_learner+xil"]), options).rows
    assert list(rows) == [
        "pure_resnet18",
        "pure_resnet18+gce@q=0.5",
        "pure_resnet18+gce",
        "concept_learner+xil",
    ]


@pytest.mark.slow
def test_a_users_method_runs_on_workers_is_fingerprinted_and_is_compared(local_ray, photos, tmp_path):
    def grid(sign):
        @dataclass(frozen=True)
        class Flipped(Method):
            size: float = 1.0

            def loss(self, logits, batch, trainer):
                return super().loss(sign * self.size * logits, batch, trainer)

        return Grid([colours], ["none"], [0, 1, 2], methods=["erm", Flipped(), "dfr"])

    options = {"data": photos, "out": tmp_path, "epochs": 12, "lr": 0.1, "image_size": 8, "select": "last"}
    result = sassy_ray.run(grid(-1), **options)
    scores = result.results.groupby(["architecture", "method"]).test_acc.mean().to_dict()
    assert scores == {("colours", "erm"): 1, ("colours", "flipped"): 0, ("colours", "dfr"): 1}
    table = (tmp_path / "tables/methods.md").read_text()
    assert "| colours + flipped |" in table
    assert "| −1.00 |" in table
    assert "DFR was given 75% of val, with its groups" in table
    (answer,) = load_model(tmp_path, colours, method="flipped").predict(photos / "images/000.png")
    assert answer["class"] == "dog"
    with pytest.raises(InputError, match=r"the code of the method of colours\+flipped"):
        sassy_ray.run(grid(-2), **options)
