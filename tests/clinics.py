"""Small data sets with patients, and runs on them that are trained without Ray."""

import colorsys
import shutil

import numpy as np
import pandas as pd
from PIL import Image
from planning import undisturbed
from torch import nn
from toy_data import blotches

from sassy_ray import Architecture
from sassy_ray.config.options import Options
from sassy_ray.evaluation.driver import evaluate_run
from sassy_ray.runs.evaluations import file_of
from sassy_ray.runs.opening import open_run
from sassy_ray.runs.splits import read_splits
from sassy_ray.sweep.examples import example_images
from sassy_ray.sweep.opening import open_request
from sassy_ray.sweep.repair import store_shared_files

CLASSES = ("bcc", "mel", "nv")
HUES = {"bcc": 0, "mel": 1 / 3, "nv": 2 / 3, "df": 1 / 6}


def backbone():
    return nn.Sequential(nn.Conv2d(3, 6, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(2), nn.Flatten())


def network(classes):
    return nn.Sequential(backbone(), nn.BatchNorm1d(24), nn.Dropout(0.3), nn.Linear(24, classes))


FROZEN = Architecture("frozen", perception=backbone, frozen=True, image_size=8)
PIXELS = Architecture("pixels", reasoner=network, image_size=12)


def write_clinic(folder, prefix, patients=6, classes=CLASSES, seed=0):
    """Write two pictures of each patient, faintly tinted by the class, and their table. Return its rows."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(seed)
    rows = []
    for number in range(2 * patients):
        patient = number // 2
        label = classes[patient % len(classes)]
        tint = Image.new("RGB", (64, 64), tuple(map(int, colorsys.hsv_to_rgb(HUES[label], 1, 255))))
        name = f"{prefix}_{number:02}.png"
        Image.blend(blotches(rng, 64), tint, 0.1).save(folder / name)
        rows.append({"filename": name, "dx": label, "owner": f"{prefix}{patient}", "site": number % 2})
    table = pd.DataFrame(rows)
    table.to_csv(folder / "metadata.csv", index=False)
    return table


def as_folders(source, table, folder):
    """Copy a table's images into class folders."""
    for row in table.itertuples():
        (folder / row.dx).mkdir(parents=True, exist_ok=True)
        shutil.copy(source / row.filename, folder / row.dx)
    return folder


def trained(grid, **options):
    """Train a run, with all that a sweep stores beside the trials but for its report."""
    out = undisturbed(grid, **options)
    request, (storage, manifest) = open_request(grid, Options(**options))
    examples = example_images(storage, manifest, request.conditions)
    store_shared_files(storage, manifest, request, examples, all_code=True)
    return out


def splits_of(run):
    return pd.DataFrame(read_splits(open_run(run).storage).to_columns())


def scored(
    run, data, name="set", classes=None, new_subjects=False, run_data=None, unchecked=False, **columns
):
    """Evaluate without drawing the report. Return the trials' scores, and the rows that were stored."""
    evaluated = evaluate_run(run, data, name, classes or {}, new_subjects, run_data, unchecked, True, columns)
    return pd.DataFrame(evaluated.scores), pd.read_parquet(run / file_of(evaluated.name))
