"""A study whose code changes between sweeps, on a real Ray."""

import json
import sys

import pytest
from torch import nn

import sassy_ray
from sassy_ray import Architecture, Grid, InputError, load_model

pytestmark = pytest.mark.usefixtures("local_ray")


class Link:
    def __init__(self, to):
        self.to, self.peers = to, {self}


@pytest.mark.slow
def test_a_late_import_is_watched_and_a_harmless_change_can_be_accepted(toy, tmp_path, monkeypatch):
    chain, folder = None, str(tmp_path)
    for _ in range(400):
        chain = Link(chain)

    def reasoner(classes):
        sys.path.append(folder)  # for the workers of a Ray that has long been running
        from late_parts import layers

        return nn.Sequential(*layers.pooling(bool(chain)), nn.Linear(3, classes))

    (helper := tmp_path / "late_parts" / "layers.py").parent.mkdir()
    source = "from torch import nn\ndef pooling(_): return nn.AdaptiveAvgPool2d(1), nn.Flatten()\n"
    helper.write_text(source)
    monkeypatch.setattr(sys, "path", [*sys.path, folder])
    grid, out = Grid([Architecture("own", reasoner=reasoner)], ["confounder"]), tmp_path / "run"
    options = {"preset": "smoke", "data": toy, "out": out}
    assert not sassy_ray.run(grid, **options).failed

    helper.write_text(source + "UNUSED = 1\n")
    with pytest.raises(InputError, match=r"(?s)code of model own.*--accept-changed-code"):
        sassy_ray.run(grid, seeds=[0, 1], **options)
    with pytest.raises(InputError, match=r"late_parts\.layers .* has changed since it trained own"):
        load_model(out, "own")
    sassy_ray.run(grid, accept_changed_code=True, **options)
    (change,) = json.loads((out / "manifest.json").read_text())["launches"][-1]["changed_code"]
    assert change.startswith("the code of model own") and change[:-16] in (out / "report.html").read_text()
    assert "declared harmless" in sassy_ray.run(grid, **options).table.replace("\n", " ")
    assert load_model(out, "own").image_size == 32

    helper.write_text(source.replace("nn.Flatten()", "nn.Flatten(), nn.Linear(3, 3)"))
    monkeypatch.delitem(sys.modules, "late_parts.layers")
    monkeypatch.delitem(sys.modules, "late_parts")
    with pytest.raises(InputError, match="the parameters of model own"):
        sassy_ray.run(grid, accept_changed_code=True, **options)
