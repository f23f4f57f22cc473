"""Weights files in every form that the options take, and those that they refuse."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torchvision.models import resnet18

from sassy_ray import InputError
from sassy_ray.clevr.weights import SLOT_WEIGHTS
from sassy_ray.models.imagenet import IMAGENET_WEIGHTS
from sassy_ray.study.architectures import MODELS
from sassy_ray.training.classifier import Classifier

imagenet_weights = IMAGENET_WEIGHTS.fetch
slot_weights = SLOT_WEIGHTS.fetch


def test_the_same_tensors_have_one_digest_however_they_were_saved(slot_file, tmp_path):
    state = load_file(slot_file)
    torch.save(state, tmp_path / "plain")
    torch.save(
        {"weights": {f"module.{name}": value for name, value in state.items()}}, tmp_path / "wrapped.pt"
    )
    assert len({slot_weights(str(path)).digest for path in (slot_file, *tmp_path.iterdir())}) == 1
    save_file(state | {"mu": state["mu"] + 1e-3}, tmp_path / "other")
    assert slot_weights(str(tmp_path / "other")).digest != slot_weights(str(slot_file)).digest


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mu": torch.zeros(1, 1, 32)}, r"mu has shape \(1, 1, 32\), not \(1, 1, 64\)"),
        ({"mu": torch.full((1, 1, 64), torch.nan)}, "mu holds NaN"),
        ({"extra": torch.zeros(1)}, "extra is unexpected"),
        ({"mu": None}, "mu is missing"),
    ],
)
def test_weights_that_do_not_fit_are_refused(slot_file, tmp_path, change, message):
    state = {name: value for name, value in (load_file(slot_file) | change).items() if value is not None}
    save_file(state, tmp_path / "bad")
    with pytest.raises(InputError, match=f"--slot-weights .*bad does not fit Slot Attention: {message}"):
        slot_weights(str(tmp_path / "bad"))


@pytest.mark.parametrize("length", [0, 5, 1000, 1_000_000])
def test_a_truncated_file_is_refused(slot_file, tmp_path, length):
    (tmp_path / "cut").write_bytes(slot_file.read_bytes()[:length])
    with pytest.raises(InputError, match="cut is damaged"):
        slot_weights(str(tmp_path / "cut"))


def test_a_files_name_does_not_make_it_the_papers_weights(tmp_path):
    torch.save(resnet18().state_dict(), tmp_path / "torchvision")
    assert imagenet_weights(str(tmp_path / "torchvision")).name == "from a file named torchvision"


def test_pickled_code_does_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"weights": Touch()}, tmp_path / "pickled.pt")
    for load in (slot_weights, imagenet_weights):
        with pytest.raises(InputError, match="more than plain tensors"):
            load(str(tmp_path / "pickled.pt"))
    assert not (tmp_path / "ran").exists()


def test_every_resnet_starts_from_the_imagenet_weights_but_for_its_head(tmp_path):
    stock = resnet18()
    torch.save(stock.state_dict(), tmp_path / "resnet.pth")
    weights = imagenet_weights(str(tmp_path / "resnet.pth"))
    for name in ("pure_resnet18", "perceptual_resnet18", "reasoning_resnet18"):
        model = Classifier(MODELS[name], 3, 0, {IMAGENET_WEIGHTS.setting: weights})
        (resnet,) = IMAGENET_WEIGHTS.networks_in(model)
        assert torch.equal(resnet.layer4[1].conv2.weight, stock.layer4[1].conv2.weight)
        assert resnet.fc.out_features in (3, 190)


@pytest.mark.parametrize("prefix", ["resnet.", ""], ids=["classifier", "bare model"])
def test_a_resnet_saved_by_transformers_is_the_same_resnet(tmp_path, prefix):
    stock = resnet18()
    for tensor in stock.state_dict().values():
        if tensor.is_floating_point():
            tensor.normal_()  # so that no two batch norms are alike
    units = {"embedder.embedder": (stock.conv1, stock.bn1)}
    for stage, blocks in enumerate([stock.layer1, stock.layer2, stock.layer3, stock.layer4]):
        for index, block in enumerate(blocks):
            home = f"encoder.stages.{stage}.layers.{index}"
            units[f"{home}.layer.0"] = block.conv1, block.bn1
            units[f"{home}.layer.1"] = block.conv2, block.bn2
            if block.downsample:
                units[f"{home}.shortcut"] = block.downsample
    theirs = stock.fc.state_dict(prefix="classifier.1.") if prefix else {}
    for name, (convolution, norm) in units.items():
        theirs |= convolution.state_dict(prefix=f"{prefix}{name}.convolution.")
        theirs |= norm.state_dict(prefix=f"{prefix}{name}.normalization.")
    save_file(theirs, tmp_path / "theirs")
    save_file(stock.state_dict(), tmp_path / "stock")
    assert len({imagenet_weights(str(tmp_path / name)).digest for name in ("theirs", "stock")}) == 1


def test_a_mistyped_file_is_not_taken_for_a_hub_model():
    assert IMAGENET_WEIGHTS.origin("timm/resnet18.a1_in1k") == "timm/resnet18.a1_in1k"
    for source in ("weights/resnet.pth", "./resnet", "../a", "/a/b", "a/b/c"):
        with pytest.raises(InputError, match="--imagenet-weights: there is no file"):
            imagenet_weights(source)
    assert imagenet_weights("none").load() == {}


def test_a_file_known_as_one_networks_weights_does_not_pass_as_anothers(slot_file):
    slot_weights(str(slot_file))
    with pytest.raises(InputError, match="does not fit ResNet18"):
        imagenet_weights(str(slot_file))


@pytest.mark.parametrize("lost", ["*.safetensors", "*.holds"])
def test_weights_are_converted_again_if_the_cache_has_lost_a_part(slot_file, empty_cache, lost):
    first = slot_weights(str(slot_file))
    next(empty_cache.glob(f"weights/{lost}")).unlink()
    assert slot_weights(str(slot_file)) == first
    assert first.load().keys() == load_file(slot_file).keys()
