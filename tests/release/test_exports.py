"""Runs of earlier releases are exported, or refused with the reason."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from sassy_ray import InputError, export
from sassy_ray.exporting.load_image import load_image


@pytest.mark.parametrize("stored", ["own_code", "search", "own_method"], indirect=True)
def test_the_file_predicts_what_the_release_did(stored, tmp_path, empty_cache):
    stored.needs_its_python()
    before = stored.contents()
    shutil.unpack_archive(stored.data, tmp_path / "data")
    predicted = pd.DataFrame(json.loads((stored.original.parent / "predicted.json").read_text()))
    (model, complication), then = next(iter(predicted.groupby(["model", "complication"])))
    if "image" in then:
        paths = [tmp_path / "data" / name for name in then.image]
    else:
        paths = sorted(tmp_path.glob("data/**/test/images/*"))

    file = export(
        stored.folder, tmp_path / "old.pt2", model=model, complication=complication, trust_code=True
    )
    size = json.loads(file.with_suffix(".json").read_text())["image_size"]
    images = torch.from_numpy(np.stack([load_image(path, size) for path in paths]))
    now = torch.export.load(file).module()(images).detach().numpy()
    assert now == pytest.approx(np.stack(then.probabilities), abs=1e-4)
    assert stored.contents() == before


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("format1", "perceives from true scene graphs"),
        ("interrupted", "the best row on validation, cannot be exported: Slot Attention .* random noise"),
        ("rules", "random noise.* no other finished row"),
        ("killed_search", "no finished trial"),
    ],
)
def test_the_others_are_refused(copy_of, tmp_path, name, reason):
    with pytest.raises(InputError, match=reason):
        export(copy_of(name).folder, tmp_path / "out" / "old.onnx")
    assert not (tmp_path / "out").exists()
