"""A DataFrame, arrays or a Dataset give what the same images give in folders."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from planning import plan_of, undisturbed
from small_study import colours
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from toy_data import write_tree

from sassy_ray import Grid, InputError
from sassy_ray.config.options import Options
from sassy_ray.data.columns import Columns
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.preparation import prepare


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Class folders for each format. A table would put the classes in another order."""
    top = tmp_path_factory.mktemp("python")
    return {kind: write_tree(top / kind, f"{{n10,n2}}/#.{kind}", each=7) for kind in ("png", "jpg")}


def files_in(folder):
    return sorted(folder.glob("*/*"))


def frame(folder):
    rows = [{"path": file, "label": file.parent.name} for file in files_in(folder)]
    return pd.DataFrame(rows).sample(frac=1, random_state=0)


def arrays(folder):
    files = files_in(folder)
    return np.stack([Image.open(file) for file in files]), np.array([file.parent.name for file in files])


def tensors(folder):
    images, names = arrays(folder)
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255, torch.from_numpy(names == "n2").long()


def hugging_face(folder, cell=str):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["n2", "n10"]))
    files = files_in(folder)[::-1]
    columns = {"image": list(map(cell, files)), "label": [file.parent.name for file in files]}
    return datasets.Dataset.from_dict(columns, features)


def with_bytes(file):
    return {"bytes": file.read_bytes(), "path": file.name}


WITH_THEIR_FILES = {
    "DataFrame": frame,
    "categories": lambda folder: frame(folder).astype({"label": "category", "path": str}),
    "paths and labels": lambda folder: [files_in(folder), arrays(folder)[1]],
    "PIL images": lambda folder: ([Image.open(file) for file in files_in(folder)], arrays(folder)[1]),
    "ImageFolder": ImageFolder,
    "ToTensor": lambda folder: Subset(ImageFolder(folder, transforms.ToTensor()), range(13, -1, -1)),
    "Hugging Face paths": hugging_face,
    "Hugging Face bytes": lambda folder: hugging_face(folder, with_bytes),
}
PIXELS_ALONE = {
    "arrays": arrays,
    "channels first": lambda folder: (arrays(folder)[0].transpose(0, 3, 1, 2), tensors(folder)[1][:, None]),
    "tensors": tensors,
    "TensorDataset": lambda folder: TensorDataset(*tensors(folder)),
    "dicts": lambda folder: [{"x": x, "label": y} for x, y in zip(*arrays(folder), strict=True)],
}


def prepared(data, **columns):
    return prepare(Options(data=data, **columns).scope.data, [8], Columns(**columns))


def assert_same_rows(one, other):
    for split in SPLITS:
        assert np.array_equal(one.split(split).labels, other.split(split).labels)
        assert np.array_equal(one.images(split, 8), other.images(split, 8))


@pytest.mark.parametrize(
    ("form", "kind"), [(form, "jpg") for form in WITH_THEIR_FILES] + [(form, "png") for form in PIXELS_ALONE]
)
def test_the_same_splits_and_order_as_in_folders(folders, form, kind):
    dataset = prepared((WITH_THEIR_FILES | PIXELS_ALONE)[form](folders[kind]))
    assert_same_rows(dataset, prepare(folders[kind], [8]))
    assert dataset.class_names in (["n10", "n2"], ["0", "1"])


def test_a_dict_gives_the_splits(tmp_path):
    folder = write_tree(tmp_path / "data", "{train,val,test}/{a,b}/#.jpg", each=2)
    data = {
        "train": arrays(folder / "train"),
        "validation": arrays(folder / "val"),
        "test": arrays(folder / "test"),
    }
    assert_same_rows(prepared(data), prepare(folder, [8]))


def test_a_frame_has_the_columns_of_a_table(folders, monkeypatch):
    monkeypatch.chdir(folders["png"])
    rows = frame(folders["png"].relative_to(folders["png"])).rename(columns={"label": "kind"})
    dataset = prepared(rows.assign(site=rows.index % 2, age=30.5), label="kind", group=["site"])
    assert dataset.group_values == ["site 0", "site 1"] and "age" in dataset.account[0]
    assert set(dataset.split("train").names) <= set(map(str, rows.path))


def test_the_same_numbers_and_a_run_that_continues(folders, tmp_path, empty_cache):
    grid = Grid([colours], ["none"], [0])
    options = {"preset": "smoke", "image_size": 8, "epochs": 2}
    results = []
    for name, data in {"folders": folders["png"], "arrays": arrays(folders["png"])}.items():
        run = undisturbed(grid, data=data, out=tmp_path / name, **options)
        results.append(pd.read_parquet(run / "predictions.parquet").probabilities.map(list).tolist())
    assert results[0] == results[1]

    shutil.rmtree(empty_cache)
    more = plan_of(grid, data=arrays(folders["png"]), out=run, seeds=[1], **options)
    assert len(more.manifest.trials) == 2 and more.manifest.data.name == "arrays"
    images, labels = arrays(folders["png"])
    with pytest.raises(InputError, match="--data"):
        plan_of(grid, data=(images // 2, labels), out=run, **options)


IMAGES = np.zeros((4, 8, 8, 3), np.uint8)
BAD = {
    "one length": lambda folder: (IMAGES, [0, 1]),
    "argmax": lambda folder: (IMAGES, np.eye(4)),
    "do not normalise": lambda folder: (IMAGES - 0.5, [0, 1, 0, 1]),
    r"shape \(192,\) is no image": lambda folder: (IMAGES.reshape(4, -1), [0, 1, 0, 1]),
    r"a pair \(images, labels\)": lambda folder: IMAGES,
    "data=loader.dataset": lambda folder: DataLoader(TensorDataset(*tensors(folder))),
    "random transforms": lambda folder: ImageFolder(folder, transforms.RandomCrop(4)),
    "the key extra": lambda folder: {"train": frame(folder), "extra": frame(folder)},
    "no image file at .*gone.png": lambda folder: frame(folder).assign(path="gone.png"),
    "path, mask. Choose with image_column": lambda folder: frame(folder).assign(mask="a.png"),
    "no images": lambda folder: frame(folder)[:0],
    "past the limit": lambda folder: (np.broadcast_to(IMAGES[0], (10**7, 8, 8, 3)), range(10**7)),
    "earlier row": lambda folder: pd.concat([frame(folder)] * 2),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_data_is_refused(folders, message):
    with pytest.raises(InputError, match=message):
        prepared(BAD[message](folders["png"]))


def test_a_long_stream_is_refused(monkeypatch):
    monkeypatch.setattr("sassy_ray.data.from_python.table.MAX_IMAGES", 5)
    with pytest.raises(InputError, match="past the limit of 5 images"):
        prepared((IMAGES[0], 0) for _ in range(1000))
