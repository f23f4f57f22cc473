"""The slot bank: what it holds, and what that may and may not depend on."""

import os

import numpy as np
import torch
from planning import CPU

from sassy_ray import Complication, Grid
from sassy_ray.clevr.inputs.bank import BankTables, slot_noise
from sassy_ray.clevr.inputs.packing import unpack
from sassy_ray.clevr.models.slot_attention import SlotAttention, binarise, load_slot_attention
from sassy_ray.clevr.weights import SLOT_WEIGHTS
from sassy_ray.inputs.pixels import network_input
from sassy_ray.study.trial import Trial

NOISY = Trial("concept_learner", "noise", 5)
SLOT_MODELS = ["concept_learner", "reasoning_resnet18"]


def tables(plan, trial, split="train"):
    """Return a trial's packed tables, (draws, images, 10, 5)."""
    return BankTables(plan.specs[trial], split, CPU).draws.numpy()


def test_the_encoder_runs_once_for_each_distinct_image(planned, empty_cache, monkeypatch):
    encoded = []
    encode = SlotAttention.encode

    def counting_encode(model, images):
        encoded.append(len(images))
        return encode(model, images)

    monkeypatch.setattr(SlotAttention, "encode", counting_encode)
    everything = {"models": SLOT_MODELS, "complications": list(Grid.complications), "seeds": [0, 5]}
    planned(**everything)
    assert sum(encoded) == 36 + 2 * 6  # every image, and each seed's six noised ones
    planned(**everything)
    assert sum(encoded) == 36 + 2 * 6


def test_the_bank_holds_what_the_plain_model_gives_for_each_draw(planned):
    plan = planned(models=["concept_learner"], complications=["noise"], seeds=[5])
    chosen = plan.specs[NOISY].chosen("train")
    images = plan.spec.dataset.images("train", 128)
    inputs = network_input(torch.from_numpy(np.stack([chosen.image(images, row) for row in chosen.rows])))
    noise = torch.from_numpy(slot_noise(5, "train", chosen.rows.tolist(), 2))
    model = load_slot_attention(plan.spec.weights[SLOT_WEIGHTS.setting])
    banked = unpack(torch.from_numpy(tables(plan, NOISY)))
    for epoch in range(2):
        torch.testing.assert_close(banked[epoch], binarise(model(inputs, noise[:, epoch])), atol=1e-5, rtol=0)
    assert 0.05 < (banked[..., 0] > 0).float().mean() < 0.95


def test_draws_differ_by_seed_and_epoch_and_complications_share_them(planned):
    plan = planned(models=["concept_learner"], complications=list(Grid.complications), seeds=[0, 5])
    base = Trial("concept_learner", "confounder", 5)
    clean = tables(plan, base)
    assert (clean[0] != clean[1]).any((1, 2)).all()
    assert (clean != tables(plan, base._replace(seed=0))).any((2, 3)).all()
    assert ((tables(plan, NOISY) != clean).any((0, 2, 3)) == plan.specs[NOISY].chosen("train").edited()).all()
    small = base._replace(complication="small")
    assert (tables(plan, small) == clean[:, plan.specs[small].chosen("train").rows]).all()
    assert len(tables(plan, base, "val")) == 1


def test_tables_do_not_depend_on_the_rest_of_the_grid(planned, tmp_path, monkeypatch):
    monkeypatch.setenv("SASSY_CACHE_DIR", str(tmp_path / "alone"))
    alone = tables(planned(models=["concept_learner"], complications=["noise"], seeds=[5]), NOISY)
    monkeypatch.setenv("SASSY_CACHE_DIR", str(tmp_path / "together"))
    together = planned(models=SLOT_MODELS, complications=["noise@0.5", "small", "noise"], seeds=[1, 5, 0])
    assert (tables(together, NOISY) == alone).all()


def test_a_new_run_never_gets_the_tables_of_a_users_earlier_edit(planned, monkeypatch):
    def dim(train, strength, rng):  # the fingerprint cannot see the variable
        return train.edit(train.pick(1, rng), lambda image, rng: image * float(os.environ["GAIN"]), rng)

    found = []
    for gain in "10":
        monkeypatch.setenv("GAIN", gain)
        plan = planned(gain, models=["concept_learner"], complications=[Complication("dim", dim)])
        found.append(tables(plan, Trial("concept_learner", "dim", 0)))
    assert (found[0] != found[1]).any((0, 2, 3)).all()
