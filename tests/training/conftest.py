import pytest
import torch

from sassy_ray import Grid
from sassy_ray.runs.storage import Storage
from sassy_ray.sweep.options import Options, make_request
from sassy_ray.sweep.planning import make_plan


@pytest.fixture
def planned(toy, slot_file, tmp_path):
    """Makes a plan and fills its bank, all without Ray."""

    def plan(out="run", **options):
        defaults = {
            "preset": "smoke",
            "data": toy,
            "slot_weights": slot_file,
            "complications": ["confounder"],
        }
        request = make_request(Grid(), Options(out=tmp_path / out, **defaults | options))
        made = make_plan(request, Storage(request.out), None)
        if made.bank:
            for order in made.bank.orders(
                (t.seed, made.chosen(t), made.edits(t)) for t in made.manifest.trials
            ):
                made.bank.store(order, made.bank.compute(order, torch.device("cpu")))
        return made

    return plan
