"""Train Slot Attention from class labels alone, through a logic program that knows the rules.

    python sweeps/through_logic.py --out runs/through_logic

It starts once from random weights and once from the bundled ones, and says what became of object accuracy.
"""

import argparse

from torch import nn

from sassy_ray import Architecture, Grid, LogicReasoner, load_model, run
from sassy_ray.clevr.models.slot_attention import SlotAttention, load_slot_attention
from sassy_ray.clevr.pretraining.scoring import mean_score, perceive
from sassy_ray.clevr.weights import SLOT_WEIGHTS
from sassy_ray.runs.opening import open_run


def bundled() -> SlotAttention:
    return load_slot_attention(SLOT_WEIGHTS.fetch("bundled")).requires_grad_(True)


def program(classes: int) -> nn.Module:
    return LogicReasoner("clevr-hans3")


STARTS = {"from_random": SlotAttention, "from_bundled": bundled}
models = [
    Architecture(name, perception=start, reasoner=program, image_size=128, lr=1e-4, batch_size=12)
    for name, start in STARTS.items()
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", default="runs/through_logic")
    parser.add_argument("--data", help="scenes that keep CLEVR-Hans3's rules (default: the demo's)")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 5])
    options = parser.parse_args()
    outcome = run(Grid(models, ["confounder"]), preset="demo", **vars(options))
    data = open_run(options.out).manifest.data

    def object_accuracy(slots: nn.Module) -> float:
        true = data.split("test").tables
        assert isinstance(slots, SlotAttention) and true is not None
        return mean_score(perceive(slots, data.images("test", 128)[:].copy(), 1, 0), true)["object_accuracy"]

    print(f"{outcome.table}\n\nObject accuracy on test, at the start -> for each seed")
    for model in models:
        trained = (load_model(options.out, model, seed=seed).perception for seed in options.seeds)
        after = ", ".join(f"{object_accuracy(each):.3f}" for each in trained)
        print(f"{model.name}: {object_accuracy(STARTS[model.name]()):.3f} -> {after}")


if __name__ == "__main__":
    main()
