"""The release and the working tree, run on this machine, must store the same bits."""

import json
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import torch
from small_study import assert_same_numbers, numbers, start
from torchvision.models import resnet18

RELEASE = "c0a2ffc"
CHECKOUT = Path(__file__).parents[2]
STUDY = Path(__file__).with_name("bits_study.py")
EPOCHS = 3


def manifest(run):
    stored = json.loads((run / "manifest.json").read_text())
    return {key: value for key, value in stored.items() if key not in ("id", "launches")}


@pytest.mark.slow
def test_every_epoch_of_every_model_and_complication_is_the_releases(toy, tmp_path):
    archive = ["git", "-C", CHECKOUT, "archive", "-o", tmp_path / "release.tar", RELEASE, "sassy_ray"]
    if not shutil.which("git") or subprocess.run(archive).returncode:
        pytest.skip(f"this copy has no history, so no commit {RELEASE}")
    shutil.unpack_archive(tmp_path / "release.tar", tmp_path / "release")
    torch.manual_seed(0)
    torch.save(resnet18().state_dict(), tmp_path / "resnet.pth")
    options = ["--preset=smoke", f"--data={toy}", f"--imagenet-weights={tmp_path / 'resnet.pth'}"]
    options += [f"--epochs={EPOCHS}", "--batch-size=8", "--gpus-per-trial=0"]
    then, now = tmp_path / "then", tmp_path / "now"
    for run, source in (then, tmp_path / "release"), (now, CHECKOUT):
        apart = {"PYTHONPATH": str(source), "SASSY_CACHE_DIR": f"{run}-cache"}
        # Ray's workers import from the working folder first.
        sweep = start(*options, f"--out={run}", script=STUDY, cwd=source, **apart)
        output = sweep.communicate()[0]
        assert sweep.returncode == 0, output

    assert len(numbers(then)["epochs"]) == 6 * 6 * EPOCHS
    assert_same_numbers(now, then)
    assert manifest(now) == manifest(then)  # with the digests of data and weights, and users' fingerprints
    assert pd.read_parquet(now / "examples.parquet").equals(pd.read_parquet(then / "examples.parquet"))
    weights = [file.relative_to(then) for file in then.glob("trials/*/*/*/weights.safetensors")]
    assert len(weights) == 6 * 6
    assert not [file for file in weights if (now / file).read_bytes() != (then / file).read_bytes()]
