"""`sassy pretrain`: its stages and losses, and runs that are interrupted or misused."""

import json
import os
import shutil
from itertools import permutations

import numpy as np
import pytest
import torch
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn import functional as F

from sassy_ray.clevr.models.slot_attention import SlotAttention, load_slot_attention
from sassy_ray.clevr.pretraining import run
from sassy_ray.clevr.pretraining.cell_sampling import attend_to_sample, cell_probabilities, sample_cells
from sassy_ray.clevr.pretraining.cells import cell_shares
from sassy_ray.clevr.pretraining.encoder_stage import EncoderStage
from sassy_ray.clevr.pretraining.examples import load_examples
from sassy_ray.clevr.pretraining.losses import hungarian_loss
from sassy_ray.clevr.pretraining.muon import Muon
from sassy_ray.clevr.pretraining.paper_stage import PaperStage
from sassy_ray.clevr.pretraining.recipes import PaperRecipe
from sassy_ray.clevr.pretraining.slot_stage import SlotStage
from sassy_ray.clevr.pretraining.stage import Stage
from sassy_ray.clevr.scenes.dataset import builtin
from sassy_ray.clevr.weights import SLOT_WEIGHTS
from sassy_ray.cli import main
from sassy_ray.inputs.pixels import network_input

CPU = torch.device("cpu")
MASKS = ["--encoder-steps", "3", "--slot-steps", "4"]
PAPER = ["--recipe", "paper", "--epochs", "2", "--batch-size", "2"]


@pytest.fixture(scope="module")
def data():
    return builtin(3, 1, 0)


@pytest.fixture(scope="module")
def examples(data):
    return load_examples(str(data), "train", masks=True)


def pretrain(data, out, *words):
    return main(["pretrain", str(data), "--out", str(out), "--device", "cpu", *words])


def test_on_a_cpu_it_sees_no_gpu_and_it_never_replaces_a_users_weights(data, tmp_path, monkeypatch, capsys):
    visible = []

    def follow(self, recipe):
        visible.append(os.environ.get("CUDA_VISIBLE_DEVICES"))
        return torch.nn.Linear(1, 1)

    monkeypatch.setattr(run._Pretraining, "follow", follow)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert [pretrain(data, tmp_path), pretrain(data, tmp_path)] == [0, 0]
    (tmp_path / run.WEIGHTS).write_bytes(b"mine")
    assert pretrain(data, tmp_path) == 2 and "Move that away" in capsys.readouterr().err
    assert (tmp_path / run.WEIGHTS).read_bytes() == b"mine"
    assert visible == ["", ""] and os.environ["CUDA_VISIBLE_DEVICES"] == "0"


@pytest.mark.parametrize(("recipe", "stage", "stops"), [(MASKS, "slots", {2, 6}), (PAPER, "paper", {1})])
def test_an_interrupted_run_ends_with_the_same_weights(data, tmp_path, monkeypatch, recipe, stage, stops):
    assert pretrain(data, tmp_path / "straight", *recipe) == 0
    real = Stage.take_step
    calls = []

    def interrupted(self, step, rng):
        calls.append(step)
        if len(calls) - 1 in stops:
            raise KeyboardInterrupt
        return real(self, step, rng)

    monkeypatch.setattr(Stage, "take_step", interrupted)
    monkeypatch.setattr(run, "SAVE_EVERY", -1)
    statuses = [pretrain(data, tmp_path / "broken", *recipe) for _ in range(len(stops) + 1)]
    assert statuses == [130] * len(stops) + [0]
    assert calls == ([0, 1, 2, 2, 0, 1, 2, 2, 3] if recipe is MASKS else [0, 1, 1, 2, 3])
    straight, broken = (
        SLOT_WEIGHTS.fetch(str(tmp_path / name / run.WEIGHTS)) for name in ("straight", "broken")
    )
    assert straight.digest == broken.digest
    assert sum(weight.numel() for weight in load_slot_attention(broken).parameters()) == 380_947
    log = EventAccumulator(str(tmp_path / "broken/tensorboard" / stage)).Reload()
    assert [event.step for event in log.Scalars("val/object_accuracy")] == [4]


def test_a_run_is_never_mixed_with_another(data, tmp_path, capsys):
    def refused(*words, source=data):
        assert pretrain(source, tmp_path, *words) == 2
        return capsys.readouterr().err

    short = [*PAPER, "--epochs", "1"]
    assert pretrain(data, tmp_path, *short) == 0
    weights = (tmp_path / run.WEIGHTS).read_bytes()
    assert "epochs 1, not 2" in refused(*PAPER)
    assert "seed 0, not 1" in refused(*short, "--seed", "1")
    assert "trained with data" in refused(*short, source=builtin(2, 0, 0))
    assert "another recipe" in refused(*MASKS)
    with FileLock(tmp_path / run.MARKER / "lock"):
        assert "is using" in refused(*short)
    save_file({}, tmp_path / "paper.checkpoint", {"sassy": '{"format": 99}'})
    assert "format 99" in refused(*short)
    (tmp_path / "paper.checkpoint").write_bytes(b"cut short")
    assert "damaged" in refused(*short)
    assert (tmp_path / run.WEIGHTS).read_bytes() == weights


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--epochs", "5"], "belongs to --recipe paper"),
        (["--slot-steps", "0"], "above 0"),
        (["--recipe", "paper", "--lr", "nan"], "above 0"),
        ([], "neither empty nor"),
    ],
)
def test_bad_input_is_refused(data, tmp_path, capsys, words, cause):
    (tmp_path / "notes.txt").write_text("mine")
    assert pretrain(data, tmp_path, *words) == 2
    assert cause in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_original_clevr_suits_the_papers_recipe_only(data, tmp_path, capsys):
    scenes = json.loads((data / "train/CLEVR_HANS_scenes_train.json").read_text())["scenes"]
    for folder in ("scenes", "images/train"):
        (tmp_path / "clevr" / folder).mkdir(parents=True)
    for index, scene in enumerate(scenes):
        name = f"CLEVR_train_{index:06d}.png"
        shutil.copy(data / "train/images" / scene["image_filename"], tmp_path / "clevr/images/train" / name)
        scene["image_filename"] = name
        del scene["class_id"]
        for thing in scene["objects"]:
            del thing["mask"], thing["bbox"]
    (tmp_path / "clevr/scenes/CLEVR_train_scenes.json").write_text(json.dumps({"scenes": scenes}))
    assert pretrain(tmp_path / "clevr", tmp_path / "out") == 2
    assert "has no masks" in capsys.readouterr().err
    assert pretrain(tmp_path / "clevr", tmp_path / "out", *PAPER, "--epochs", "1") == 0
    assert capsys.readouterr().out.strip() == str(tmp_path / "out" / run.WEIGHTS)


def test_every_stage_lowers_its_loss(examples):
    torch.manual_seed(0)

    def falls(stage, steps):
        losses = [sum(stage.take_step(step, np.random.default_rng(0)).values()) for step in range(steps)]
        return losses[-1] < 0.97 * losses[0]

    encoder = EncoderStage(examples, 1000, CPU)
    assert falls(encoder, 6)
    assert falls(SlotStage(encoder, 1000, 0), 15)
    assert falls(PaperStage(examples, PaperRecipe(), 0, CPU), 4)


def test_the_papers_schedule(examples):
    stage = PaperStage(examples, PaperRecipe(batch_size=2), 0, CPU)
    assert stage.steps == 4000
    rates = [stage.learning_rate(step) for step in (0, 1, 2000, 3999)]
    assert rates == pytest.approx([4e-4, 4e-4, 2.05e-4, 1e-5], rel=1e-4)


def test_chunks_give_the_whole_batchs_gradient(examples):
    stage = PaperStage(examples, PaperRecipe(), 0, CPU)
    gradients = []
    for chunk in (2, 512):
        stage.chunk = chunk
        stage.zero_grad()
        stage.compute_gradients(0, np.random.default_rng(0))
        gradients.append([weight.grad for weight in stage.parameters()])
    torch.testing.assert_close(*gradients, atol=1e-6, rtol=1e-3)


@given(st.integers(0, 2**32))
def test_the_hungarian_loss_is_the_least_over_all_orders(seed):
    predicted, true = torch.rand(2, 1, 4, 19, generator=torch.Generator().manual_seed(seed))
    least = min(F.smooth_l1_loss(predicted[:, order], true) for order in permutations(range(4)))
    torch.testing.assert_close(hungarian_loss(predicted, true)[0], least)


def test_the_full_width_model_computes_what_was_trained(examples):
    stage = EncoderStage(examples, 10, CPU)
    stage.take_step(0, np.random.default_rng(0))
    images = network_input(torch.from_numpy(examples.images))
    torch.testing.assert_close(stage.result().convolutions(images), stage.convolutions.eval()(images))


def test_a_counted_cell_acts_like_that_many_copies():
    torch.manual_seed(0)
    model = SlotAttention()
    keys, values = torch.randn(2, 1, 30, 64)
    noise = torch.randn(1, 2, 10, 64)
    counts = torch.randint(1, 5, (30,))
    plain, _ = model.attend(keys.repeat_interleave(counts, 1), values.repeat_interleave(counts, 1), noise)
    torch.testing.assert_close(attend_to_sample(model, keys, values, counts[None].float(), noise)[0], plain)


def test_sampled_cells_estimate_each_masks_area(examples):
    shares = cell_shares(examples.owners[:1])
    cells, counts = sample_cells(cell_probabilities(shares).expand(2000, -1), 96, np.random.default_rng(0))
    torch.testing.assert_close(
        (shares[0][:, cells] * counts).sum(2).mean(1), shares[0].sum(1), rtol=0.03, atol=0
    )


def test_muon_agrees_with_torchs():
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.ones(48, 32)) for _ in range(2))
    optimizers = Muon([ours], 0.1, 0.1), torch.optim.Muon([theirs], 0.1, 0.1, adjust_lr_fn="match_rms_adamw")
    for gradient in torch.randn(3, 48, 32):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert ours.std() > 0.02
    torch.testing.assert_close(ours, theirs, atol=3e-3, rtol=0)  # torch's rounds to bfloat16
