"""The ImageNet weights that every ResNet18 starts from: the option --imagenet-weights."""

import re
from collections.abc import Callable
from typing import Any

from sassy_ray.data.sources import Remote
from sassy_ray.models.weights import PRETRAINED, Mirror, Pretrained, StateDict, Weights

TORCHVISION_RESNET = Remote(
    "https://download.pytorch.org/models/resnet18-f37072fd.pth", "f37072fd", 47_000_000, "--imagenet-weights"
)
TORCHVISION_COPY = "timm/resnet18.tv_in1k"  # the same tensors, on Hugging Face
# The SHA-256 of torchvision's IMAGENET1K_V1 tensors, which the paper used, whatever file they come in.
PAPERS_RESNET = "de620ffcedf6c2818d8b6575ad3b3fc89a41351a1588ef8c0d904defc28ebf8e"
ATTACKED = Weights(TORCHVISION_COPY, PAPERS_RESNET)  # what adversarial noise is made against

# From the names of the Transformers library's ResNet to torchvision's, applied in order.
TRANSFORMERS_NAMES: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"^classifier\.1\.": "fc.",
    r"^(resnet\.)?embedder\.embedder\.": "layer.0.",
    r"^(resnet\.)?encoder\.stages\.(\d)\.layers\.": lambda found: f"layer{int(found[2]) + 1}.",
    r"layer\.(\d)\.convolution\.": lambda found: f"conv{int(found[1]) + 1}.",
    r"layer\.(\d)\.normalization\.": lambda found: f"bn{int(found[1]) + 1}.",
    r"shortcut\.convolution\.": "downsample.0.",
    r"shortcut\.normalization\.": "downsample.1.",
}


def _as_resnet18(tensors: StateDict) -> tuple[StateDict, StateDict]:
    """Return a file's tensors under torchvision's names, and a ResNet18's own, both without the head."""
    import torch

    from sassy_ray.models.resnet import ResNet18

    for pattern, replacement in TRANSFORMERS_NAMES.items():
        tensors = {re.sub(pattern, replacement, name): tensor for name, tensor in tensors.items()}
    tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("fc.")}
    # Some files lack the batch counters, which nothing reads.
    for name in list(tensors):
        if name.endswith("running_mean"):
            tensors[name.replace("running_mean", "num_batches_tracked")] = torch.tensor(0)

    with torch.device("meta"):
        body = ResNet18(1)
    del body.fc
    return tensors, body.state_dict()


class PretrainedResNets(Pretrained):
    """The weights that every ResNet18 starts from, in a user's model too."""

    def networks_in(self, model: Any) -> list[Any]:
        from sassy_ray.models.resnet import ResNet18

        return [module for module in model.modules() if isinstance(module, ResNet18)]


IMAGENET_WEIGHTS = PretrainedResNets(
    network="ResNet18",
    setting="imagenet_weights",
    title="ImageNet",
    label="ImageNet weights",
    named={"torchvision": TORCHVISION_RESNET, "none": None},
    converter=_as_resnet18,
    hub_bytes=TORCHVISION_RESNET.size,
    way_out="To do without them, pass --imagenet-weights none.",
    mirrors={"torchvision": Mirror(TORCHVISION_COPY, PAPERS_RESNET)},
    known_by_hash="torchvision",
)
PRETRAINED.register(IMAGENET_WEIGHTS.setting, IMAGENET_WEIGHTS)
