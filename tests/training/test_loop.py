"""The training loop: that it learns, repeats itself, and agrees with a textbook one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from small_study import colours
from torch.nn import functional as F

from sassy_ray import Architecture
from sassy_ray.common.errors import Diverged
from sassy_ray.common.seeding import derive, stream
from sassy_ray.config.presets import PAPER_COMPLICATIONS
from sassy_ray.study.architectures import MODELS
from sassy_ray.study.fitter import Fitter
from sassy_ray.study.selection import selected_epoch
from sassy_ray.study.trial import Trial
from sassy_ray.training.classifier import Classifier
from sassy_ray.training.loop import batches

TRAINED_MODELS = [name for name, model in MODELS.items() if not model.fitter]


def train(trainer):
    """Train to the end, and return the history without its timings."""
    while not trainer.finished:
        trainer.run_epoch()
    return [{name: row[name] for name in row if name not in ("seconds", "time")} for row in trainer.history]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pure_resnet18", "perceptual_resnet18", "oracle_concept_learner"])
def test_learns_from_images_or_scene_graphs(planned, name):
    plan = planned(models=[name], epochs=30 if name.startswith("oracle") else 12, lr=3e-4, batch_size=9)
    history = train(plan.trainer(Trial(name, "confounder", 0)))
    assert history[-1]["train_loss"] < history[0]["train_loss"] / 2
    assert max(row["val_acc"] for row in history) > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("name", ["reasoning_resnet18", "concept_learner"])
def test_learns_from_a_perfect_perception(planned, name):
    perfect = replace(MODELS[name], name="perfect", perception="scene_graphs")
    history = train(planned(models=[perfect], epochs=60).trainer(Trial("perfect", "confounder", 0)))
    assert np.mean([row["train_acc"] for row in history[-10:]]) > 0.7


@pytest.mark.parametrize("name", ["reasoning_resnet18", "concept_learner"])
def test_frozen_weights_stay_frozen_and_the_rest_moves(planned, slot_file, name):
    trainer = planned(models=[name]).trainer(Trial(name, "confounder", 0))
    before = {key: value.clone() for key, value in trainer.model.reasoner.state_dict().items()}
    train(trainer)
    after = trainer.selected_weights()
    for key, value in load_file(slot_file).items():
        assert torch.equal(after[f"perception.slot_attention.{key}"], value)
    moved = [key for key, value in before.items() if not torch.equal(after[f"reasoner.{key}"], value)]
    assert len(moved) > 0.8 * len(before)


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINED_MODELS)
def test_the_same_seed_gives_the_same_numbers(planned, name):
    plan = planned(models=[name], complications=["noise"], seeds=[0, 5])
    first, other, again = (train(plan.trainer(Trial(name, "noise", seed))) for seed in (0, 5, 0))
    assert first == again != other


def test_complications_leave_val_and_test_untouched(planned):
    plan = planned(models=[colours, "concept_learner"], complications=list(PAPER_COMPLICATIONS))
    for model in ("colours", "concept_learner"):
        base, *others = (plan.trainer(Trial(model, name, 0)).feeds for name in PAPER_COMPLICATIONS)
        for feeds in others:
            for split in ("val", "test"):
                assert torch.equal(feeds[split].inputs(torch.arange(9)), base[split].inputs(torch.arange(9)))
                assert feeds[split].labels.tolist() == plan.spec.dataset.split(split).labels.tolist()


def test_the_loop_against_a_textbook_one(planned):
    plan = planned(models=[colours], complications=["mislabel"], epochs=4, batch_size=8, lr=0.01)
    trial = Trial("colours", "mislabel", 0)
    history = train(plan.trainer(trial))

    def pixels(split):
        return torch.tensor(plan.spec.dataset.images(split, 32)[:]).permute(0, 3, 1, 2) / 127.5 - 1

    model, labels = Classifier(colours, 3, seed=0), torch.tensor(plan.spec.chosen("train").labels)
    adam = torch.optim.Adam(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 4, 1e-6)
    for epoch, row in enumerate(history):
        torch.manual_seed(derive(0, "dropout", epoch))
        loss_sum = right = 0
        for batch in torch.tensor(stream(0, "order", epoch).permutation(18)).split(8):
            logits = model.train()(pixels("train")[batch])
            loss = F.cross_entropy(logits, labels[batch])
            adam.zero_grad()
            loss.backward()
            adam.step()
            loss_sum += loss.item() * len(batch)
            right += (logits.argmax(1) == labels[batch]).sum().item()
        assert row["lr"] == pytest.approx(schedule.get_last_lr()[0])
        schedule.step()
        assert (row["train_loss"], row["train_acc"]) == pytest.approx((loss_sum / 18, right / 18), rel=1e-4)
        # Loosely: a bias before batch norm has a gradient of pure rounding error, which Adam amplifies.
        test_loss = F.cross_entropy(
            model.eval()(pixels("test")), torch.tensor(plan.spec.dataset.split("test").labels)
        )
        assert row["test_loss"] == pytest.approx(test_loss.item(), rel=0.03)


def test_only_pure_resnet_keeps_its_rate_constant(planned):
    assert [name for name in TRAINED_MODELS if not MODELS[name].cosine] == ["pure_resnet18"]
    constant = planned(models=[replace(colours, cosine=False)], epochs=3, lr=1e-4)
    assert [row["lr"] for row in train(constant.trainer(constant.spec.trial))] == [1e-4] * 3


@given(st.integers(2, 300), st.integers(2, 130))
def test_batches_hold_every_image_and_never_just_one(images, size):
    parts = batches(torch.arange(images), size)
    assert torch.cat(parts).tolist() == list(range(images))
    assert all(2 <= len(part) <= size + 1 for part in parts)


@given(st.integers(2, 300), st.integers(2, 130))
def test_even_batches_hold_every_image_and_none_is_small(images, size):
    parts = batches(torch.arange(images), size, even=True)
    assert torch.cat(parts).tolist() == list(range(images))
    smallest = min(images, size, max(8, size // 2))
    assert all(smallest <= len(part) <= max(size, 15) for part in parts)
    assert all(len(part) == size for part in parts[:-2])


@pytest.mark.parametrize(("preset", "sizes"), [("own", [9, 9]), ("smoke", [16, 2])])
def test_only_the_papers_presets_keep_a_tiny_last_batch(planned, preset, sizes):
    plan = planned(preset=preset, models=[colours], seeds=[0], batch_size=16, image_size=32)
    assert plan.manifest.settings.even_batches == (preset == "own")
    trainer = plan.trainer(plan.spec.trial)
    seen = []
    trainer.network.register_forward_hook(lambda _, inputs, logits: seen.append(len(logits)))
    trainer.run_epoch()
    assert seen[:2] == sizes


def test_a_last_batch_of_one_does_not_crash_batch_norm(planned):
    plan = planned(models=["reasoning_resnet18"], batch_size=17)
    assert len(train(plan.trainer(Trial("reasoning_resnet18", "confounder", 0)))) == 2


def test_selection_rules_take_the_earliest_best_and_ignore_test():
    columns = {"val_loss": [3, 1, 1, 2], "val_acc": [0, 0.5, 0.9, 0.9], "test_acc": [1, 0, 0, 0]}
    history = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    assert [selected_epoch(history, rule) for rule in ("best-val-loss", "best-val-acc", "last")] == [2, 3, 4]


def test_a_loss_that_is_not_a_number_stops_the_trial(planned):
    trainer = planned(models=[colours]).trainer(Trial("colours", "confounder", 0))
    trainer.run_epoch()
    torch.nn.init.constant_(next(trainer.network.parameters()), float("inf"))
    with pytest.raises(Diverged, match="the train loss is nan in epoch 2"):
        trainer.run_epoch()


def test_a_fitter_gets_the_whole_splits_once_and_no_gradient_step_follows(planned):
    class Majority(Fitter):
        name = "majority"

        def fit(self, reasoner, task):
            assert (task.train.inputs.shape, task.val.inputs.shape) == ((18, 10, 19), (9, 10, 19))
            assert (task.classes, task.seed, task.rules) == (3, 0, [])
            counts = np.bincount(task.train.labels, minlength=task.classes)
            reasoner.load_state_dict({"1.weight": torch.zeros(3, 190), "1.bias": torch.tensor(counts)})

    def linear(classes):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(190, classes))

    model = Architecture("majority", perception="scene_graphs", reasoner=linear, fitter=Majority())
    plan = planned(models=[model], epochs=5, rules="clevr-hans3")
    trainer = plan.trainer(plan.spec.trial)
    (row,) = train(trainer)
    assert row["val_loss"] == pytest.approx(np.log(3))
    assert trainer.selected_weights()["reasoner.1.bias"].tolist() == [6, 6, 6]


def test_bfloat16_is_used_only_on_request(planned):
    trial = Trial("oracle_concept_learner", "confounder", 0)
    exact = planned(models=[trial.model]).trainer(trial).run_epoch()["val_loss"]
    rounded = planned(models=[trial.model], precision="bfloat16").trainer(trial).run_epoch()["val_loss"]
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=0.1)
