"""The weights of frozen Slot Attention: the option --slot-weights."""

from pathlib import Path

from sassy_ray.data.dataset import Dataset
from sassy_ray.data.sources import Remote
from sassy_ray.models.weights import PRETRAINED, Pretrained, StateDict

PUBLISHED_SLOTS = Remote(
    "https://raw.githubusercontent.com/ml-research/NeSyConceptLearner/"
    "66dddba1e879359dcefd6685ca3e405c17369c8d/src/logs/slot-attention-clevr-state-3_final",
    "cb465e0f165179a3744a017fd434b13be5d3b2324ddbd36818988349358d29ef",
    1_532_464,
    "--slot-weights",
)
# The SHA-256 of the published tensors, which the paper used, whatever file they come in.
PAPERS_SLOTS = "31a6d56bf4c0784df8d847471c848b7a207ccbf52429bb0a676f2a7acc50afcb"
BUNDLED_SLOTS = Path(__file__).parent / "models" / "slot_attention.safetensors"
# The bundled weights' object_accuracy, from `sassy perceive` on 60 real CLEVR-Hans3 test images.
BUNDLED_REAL_SCORE = 0.924

# From the prefixes of the published file's names to ours. The first that fits counts.
PUBLISHED_NAMES = {
    "encoder_cnn.network.": "convolutions.",
    "encoder_pos.dense.": "position.",
    "layer_norm.": "norm_cells.",
    "mlp.network.": "cell_mlp.",
    "mlp_classifier.network.": "head.",
    "slot_attention.slots_mu": "mu",
    "slot_attention.slots_log_sigma": "sigma",
    "slot_attention.project_q.": "query.",
    "slot_attention.project_k.": "key.",
    "slot_attention.project_v.": "value.",
    "slot_attention.mlp.": "slot_mlp.",
    "slot_attention.": "",
}


def _our_name(published: str) -> str:
    for prefix, ours in PUBLISHED_NAMES.items():
        if published.startswith(prefix):
            return ours + published.removeprefix(prefix)
    return published


def _as_slot_attention(tensors: StateDict) -> tuple[StateDict, StateDict]:
    """Return a file's tensors under our names, and a SlotAttention's own."""
    import torch

    from sassy_ray.clevr.models.slot_attention import SlotAttention

    is_published_form = "slot_attention.slots_mu" in tensors
    if is_published_form:
        tensors = {_our_name(name): tensor for name, tensor in tensors.items()}
        tensors["reinterpret_positions"] = torch.tensor(True)
    return tensors, SlotAttention().state_dict()


class PretrainedSlots(Pretrained):
    """Slot Attention's weights, of which the bundled ones suit only rendered scenes."""

    def notices(self, source: str, dataset: Dataset) -> list[str]:
        if source != "bundled" or dataset.rendered:
            return []
        return [
            "the bundled Slot Attention weights were trained on rendered scenes. On real CLEVR-Hans3 images "
            f"their object_accuracy is {BUNDLED_REAL_SCORE:.2f}; --slot-weights published, "
            "with another --out, was made for those."
        ]


SLOT_WEIGHTS = PretrainedSlots(
    network="Slot Attention",
    setting="slot_weights",
    title="Slot Attention",
    label="Slot weights",
    named={"published": PUBLISHED_SLOTS, "bundled": BUNDLED_SLOTS},
    converter=_as_slot_attention,
)
PRETRAINED.register(SLOT_WEIGHTS.setting, SLOT_WEIGHTS)
