"""Tests training on a real GPU, without Ray. Every test here skips where there is none."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from planning import CPU, plan_of
from toy_data import write_dataset

from sassy_ray import LogicReasoner
from sassy_ray.clevr.inputs import bank
from sassy_ray.clevr.models.slot_attention import load_slot_attention
from sassy_ray.clevr.weights import SLOT_WEIGHTS
from sassy_ray.runs.records import read_record
from sassy_ray.runs.storage import Storage
from sassy_ray.study.architectures import MODELS
from sassy_ray.study.trial import Trial
from sassy_ray.training import checkpoints
from sassy_ray.training.device import configure, has_tf32
from sassy_ray.training.gpu import is_out_of_memory

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
TRAINED_MODELS = [name for name, model in MODELS.items() if not model.fitter]
every_model = pytest.mark.parametrize("model", TRAINED_MODELS)


@pytest.fixture
def gpu():
    return configure(1, 1.0)


@pytest.fixture(scope="module")
def shared_plan(tmp_path_factory):
    """Plan a trial of each model. The CPU fills its bank, so that both devices get the same tables."""
    folder = tmp_path_factory.mktemp("gpu")
    data = write_dataset(folder / "data", per_class=(12, 4, 4))
    grid = {"models": TRAINED_MODELS, "complications": ["noise"]}
    return plan_of(preset="smoke", data=data, out=folder / "run", lr=1e-4, batch_size=18, **grid)


@pytest.fixture
def plan(shared_plan, tmp_path):
    return shared_plan._replace(storage=Storage(tmp_path))


def trial_of(model):
    return Trial(model, "noise", 0)


def changed(plan, **changes):
    return plan._replace(specs={trial: replace(spec, **changes) for trial, spec in plan.specs.items()})


def with_precision(plan, precision):
    return changed(plan, settings=replace(plan.spec.settings, precision=precision))


def without_dropout(trainer):
    """Turn dropout off. Each device has a generator of its own, so their masks could never agree."""
    for module in trainer.network.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    return trainer


@every_model
def test_a_trial_runs_to_its_record(plan, gpu, model):
    job = plan.job(trial_of(model), 0, gpu)
    assert job.advance(float("inf"))
    assert {parameter.device for parameter in job.trainer.network.parameters()} == {gpu}
    record = read_record(plan.storage, trial_of(model))
    assert [row["epoch"] for row in record.history] == [1, 2]
    assert (record.facts["device"] == "cpu") == (gpu == CPU)


@every_model
def test_the_gpu_agrees_with_the_cpu(plan, gpu, model):
    cpu = without_dropout(plan.trainer(trial_of(model), CPU))
    cuda = without_dropout(plan.trainer(trial_of(model), gpu))
    for split in ("train", "val"):  # train has edited images, which a GPU holds in another way
        wanted = cpu.score(cpu.feeds[split])
        torch.testing.assert_close(cuda.score(cuda.feeds[split]).cpu(), wanted, rtol=1e-3, atol=1e-3)
    # Adam turns a rounding error in a gradient near zero into a whole step, so training drifts further.
    got = cuda.run_epoch()
    wanted = cpu.run_epoch()
    for column in ("train_loss", "val_loss", "test_loss"):
        assert got[column] == pytest.approx(wanted[column], rel=0.02)


@every_model
def test_a_checkpoint_moves_between_devices(plan, gpu, model):
    trial = trial_of(model)
    first = plan.trainer(trial, gpu)
    first.run_epoch()
    checkpoints.save(plan.storage, first)
    wanted = first.score(first.feeds["val"]).cpu()
    for device in (gpu, CPU):
        later = plan.trainer(trial, device)
        checkpoints.restore(plan.storage, later, pytest.fail)
        torch.testing.assert_close(later.score(later.feeds["val"]).cpu(), wanted, rtol=1e-3, atol=1e-3)
        assert later.run_epoch()["epoch"] == 2


def test_the_bank_agrees_with_the_cpus(plan, gpu):
    spec = plan.specs[trial_of("concept_learner")]
    images = np.array(spec.dataset.images("val", 128)[:])
    noise = bank.slot_noise(0, "val", range(12), 2)

    def tables(device):
        model = load_slot_attention(spec.weights[SLOT_WEIGHTS.setting]).to(device)
        return next(bank.perceive(model, images, [noise])).cpu()

    assert torch.isclose(tables(gpu), tables(CPU), atol=1e-2).float().mean() > 0.99

    work = spec.input.precomputations([replace(spec, prepared_on_gpu=True)])
    assert len(work) == 4  # three splits and the edited images: none is taken from the CPU's files
    for precomputation, cpu_file in zip(work, spec.input.files(spec), strict=True):
        wanted = np.load(cpu_file)
        (got,) = precomputation.compute(gpu)
        assert np.isclose(got, wanted, atol=1e-2).mean() > 0.95  # a near tie may be binarised either way


def test_a_trial_cannot_outgrow_its_share(gpu):
    total = torch.cuda.get_device_properties(gpu).total_memory
    torch.cuda.empty_cache()
    try:
        configure(1, 0.125)
        torch.empty(total // 32, dtype=torch.uint8, device=gpu)
        with pytest.raises(torch.OutOfMemoryError) as raised:
            torch.empty(total // 4, dtype=torch.uint8, device=gpu)
        configure(1, 0.5)
        assert torch.empty(total // 4, dtype=torch.uint8, device=gpu).is_cuda
    finally:
        configure(1, 1.0)
        torch.cuda.empty_cache()
    assert is_out_of_memory(raised.value)  # which is what a sweep retries with a larger share


@every_model
def test_bfloat16_is_used_and_stays_near_float32(plan, gpu, model):
    full = without_dropout(plan.trainer(trial_of(model), gpu))
    half = without_dropout(with_precision(plan, "bfloat16").trainer(trial_of(model), gpu))
    assert not torch.equal(half.score(half.feeds["val"]), full.score(full.feeds["val"]))
    assert half.run_epoch()["train_loss"] == pytest.approx(full.run_epoch()["train_loss"], rel=0.1)
    assert {parameter.dtype for parameter in half.network.parameters()} == {torch.float32}


@every_model
def test_no_training_step_waits_for_the_gpu(plan, gpu, model):
    """An epoch waits a few times, to send its order and read its scores, however many steps it has."""

    def waits(batch_size):
        training = replace(plan.specs[trial_of(model)].training, batch_size=batch_size)
        trainer = changed(plan, training=training).trainer(trial_of(model), gpu)
        trainer.run_epoch()  # the first makes the optimiser's state and the constants
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                trainer.run_epoch()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(warning.message) for warning in caught)

    assert 0 < waits(batch_size=4) == waits(batch_size=36)


def test_the_logic_reasoner_gives_the_cpus_logits_and_gradients(gpu):
    reasoner = LogicReasoner("clevr-hans7")
    tables = torch.rand(64, 10, 19)

    def logits_and_gradients(device):
        given = tables.to(device).requires_grad_()
        logits = reasoner(given)
        (gradients,) = torch.autograd.grad(logits.sum(), given)
        return logits.cpu(), gradients.cpu()

    torch.testing.assert_close(logits_and_gradients(CPU), logits_and_gradients(gpu), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("model", ["reasoning_resnet18", "concept_learner", "oracle_concept_learner"])
def test_steps_from_a_cuda_graph_give_the_eager_bits(plan, gpu, model):
    training = replace(plan.specs[trial_of(model)].training, batch_size=8)
    eager = changed(plan, training=training, uses_cuda_graphs=False).trainer(trial_of(model), gpu)
    replayed = changed(plan, training=training, uses_cuda_graphs=True).trainer(trial_of(model), gpu)
    for _ in range(2):
        assert eager.run_epoch()["train_loss"] == replayed.run_epoch()["train_loss"]
    assert replayed.replay.graph
    torch.testing.assert_close(replayed.state(), eager.state(), rtol=0, atol=0)


def test_tf32_is_used_only_where_it_is_recorded(plan, gpu):
    if not has_tf32(gpu):
        pytest.skip("this GPU has no TF32")
    logits = []
    for precision in "float32", "tf32", "float32":
        trainer = with_precision(plan, precision).trainer(trial_of("concept_learner"), gpu)
        logits.append(trainer.score(trainer.feeds["val"]))
    before, tf32, after = logits
    assert torch.equal(before, after)
    assert not torch.equal(before, tf32)
    torch.testing.assert_close(tf32, before, rtol=0.02, atol=0.02)
