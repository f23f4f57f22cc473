"""Run folders with simulated trials, written through the code that real sweeps use."""

import io
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from html.parser import HTMLParser
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from sassy_ray.clevr import paper
from sassy_ray.clevr.weights import PAPERS_SLOTS
from sassy_ray.common.seeding import stream
from sassy_ray.data.dataset import CONFOUNDER_STATES, Dataset
from sassy_ray.models.imagenet import PAPERS_RESNET
from sassy_ray.models.weights import Weights
from sassy_ray.runs.gathering import write_results
from sassy_ray.runs.launches import Launch
from sassy_ray.runs.manifest import FILE, ComplicationInfo, Manifest, ModelInfo, PartInfo
from sassy_ray.runs.parquet import write_parquet
from sassy_ray.runs.records import Record, write_record
from sassy_ray.runs.results import probabilities_column
from sassy_ray.runs.schemas import EXAMPLES, TRIAL_PREDICTIONS
from sassy_ray.runs.storage import Storage
from sassy_ray.study.architectures import MODELS
from sassy_ray.study.complications import Complication, as_condition
from sassy_ray.study.selection import selected_epoch
from sassy_ray.study.settings import Settings, Training
from sassy_ray.study.trial import Trial, fold_numbers

SELECTIONS = ("best-val-loss", "best-val-acc", "last")  # the rules that simulated trials keep answers under
# A model's perception, its reasoner, its parameters and its trainable parameters.
PARTS = {
    paper.PURE: ("ResNet18", "linear head", 11_178_051, 11_178_051),
    paper.PERCEPTUAL: ("ResNet18", "Set Transformer", 11_432_321, 11_432_321),
    paper.REASONING: ("Slot Attention", "ResNet18", 11_558_998, 11_178_051),
    paper.CONCEPT: ("Slot Attention", "Set Transformer", 539_286, 158_339),
}
OWN_MODELS_PARTS = ("Slot Attention", "DeepSets", 420_000, 39_053)
WEIGHTS_OPTIONS = {"Slot Attention": "slot_weights", "ResNet18": "imagenet_weights"}
PAPERS_WEIGHTS = {
    "slot_weights": Weights("published", PAPERS_SLOTS),
    "imagenet_weights": Weights("torchvision", PAPERS_RESNET),
}
LAUNCH = Launch(
    started="2026-01-05T09:30:00+00:00",
    versions={"torch": "2.11.0", "ray": "2.61.0"},
    git_commit=None,
    hardware={"cpu": "simulated", "cores": 2},
)


class Page(HTMLParser):
    """The text, tags and links of a folder's report."""

    def __init__(self, folder):
        super().__init__()
        self.text = ""
        self.tags = set()
        self.links = []
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def plan(
    models: Sequence[str] = paper.MODELS,
    complications: Sequence[str | Complication] = paper.COMPLICATIONS,
    seeds: Sequence[int] = (0, 5, 25, 42, 88),
    epochs: int = 4,
    counts: Sequence[int] = (900, 60, 300),
    classes: int = 3,
    data_name: str = "simulated-clevr-hans3",
    **changes: object,
) -> Manifest:
    """Return the manifest of a full grid.

    Each of `changes` names a setting such as `precision`, a weights option, or a field of the manifest.
    Weights of None are left out. With `folds`, each fold has these `counts`.
    """
    settings = {name: changes.pop(name) for name in asdict(Settings()) if name in changes}
    weights = {option: changes.pop(option, usual) for option, usual in PAPERS_WEIGHTS.items()}
    training = Training(epochs=epochs)
    conditions = {}
    for given in complications:
        condition = as_condition(given)
        parts = [PartInfo(part.name, strength, part.meaning) for part, strength in condition.parts]
        conditions[condition.name] = ComplicationInfo(condition.title, parts)
    by_split = dict(zip(paper.COUNTS, counts, strict=True))
    folds = settings.get("folds") or 0
    manifest = Manifest(
        preset="paper",
        settings=Settings(**settings),
        data=Dataset(data_name, "d" * 64, classes, by_split, rendered=False, fold_counts=[by_split] * folds),
        weights={option: given for option, given in weights.items() if given},
        training=dict.fromkeys(paper.MODELS, training),
        models={name: _model_info(name, training) for name in models},
        complications=conditions,
        trials=[Trial(*trial) for trial in product(models, conditions, seeds, fold_numbers(folds))],
        selections=SELECTIONS,
        launches=[LAUNCH],
    )
    return replace(manifest, **changes)


def _model_info(name: str, training: Training) -> ModelInfo:
    """Describe one of the paper's models, or under any other name, a user's."""
    perception, reasoner, parameters, trainable = PARTS.get(name, OWN_MODELS_PARTS)
    return ModelInfo(
        title=MODELS[name].title if name in PARTS else name,
        perception=perception,
        reasoner=reasoner,
        parameters=parameters,
        trainable_parameters=trainable,
        training=training,
        cosine=name != paper.PURE,
        pretrained=[option for part, option in WEIGHTS_OPTIONS.items() if part in (perception, reasoner)],
        code=None if name in PARTS else "c0de" * 16,
    )


def like_the_paper(trial: Trial) -> float:
    """Sample a test accuracy from the paper's mean and spread for the trial's cell."""
    mean, spread = paper.TABLE3.get(trial[:2], {}).get("test_acc", (0.7, 0.02))
    return float(stream(trial.seed, "accuracy", str(trial)).normal(mean, spread))


def simulate(manifest: Manifest, trial: Trial, accuracy: float, scene_graphs: bool = True) -> Record:
    """Simulate a trial that has this test accuracy, to the nearest image, at its lowest validation loss.

    With four epochs or more, each rule selects a different one, and test accuracy peaks at none of them.
    It stores no probabilities.
    """
    rng = stream(trial.seed, "record", str(trial))
    data = manifest.data_of(trial)
    history = _history(rng, data, manifest.models[trial.model].training.epochs, accuracy)
    tables = [
        _predictions(rng, data, history, selection, split, scene_graphs)
        for selection, split in product(SELECTIONS, ("val", "test"))
    ]
    facts = {"train_images": data.counts["train"], "device": "cpu", "threads": 1, "node": "simulated"}
    return Record(facts, history, pa.concat_tables(tables))


def _history(rng: np.random.Generator, data: Dataset, epochs: int, accuracy: float) -> list[dict]:
    def to_nearest_image(share: float, split: str) -> float:
        return round(np.clip(share, 0, 1) * data.counts[split]) / data.counts[split]

    best_loss_epoch = max(1, epochs // 2)
    best_accuracy_epoch = max(1, epochs - 1)
    return [
        {
            "epoch": epoch,
            "train_acc": 1 - rng.uniform(0.4, 0.6) / epoch,
            "val_acc": to_nearest_image(0.95 - 0.3 * abs(epoch - best_accuracy_epoch) / epochs, "val"),
            "test_acc": to_nearest_image(accuracy - 0.1 * (epoch - best_loss_epoch) / epochs, "test"),
            "train_loss": 1 / epoch,
            "val_loss": 0.2 + 0.1 * (1 - accuracy) + abs(epoch - best_loss_epoch) / epochs,
            "test_loss": rng.uniform(0.5, 1),
            "lr": 1e-4,
            "seconds": 1.0,
        }
        for epoch in range(1, epochs + 1)
    ]


def _predictions(
    rng: np.random.Generator,
    data: Dataset,
    history: list[dict],
    selection: str,
    split: str,
    scene_graphs: bool,
) -> pa.Table:
    """Simulate answers with the accuracy that the history has. The last class has no confounder."""
    size = data.counts[split]
    epoch = selected_epoch(history, selection)
    labels = np.arange(size) % data.classes
    holds = (np.arange(size) // data.classes % 4 == 0) | (split == "val")
    is_unknown = (labels == data.classes - 1) | (not scene_graphs)
    states = np.where(holds, CONFOUNDER_STATES.index("holds"), CONFOUNDER_STATES.index("broken"))
    states[is_unknown] = CONFOUNDER_STATES.index("")

    # Errors fall mostly where the confounder is broken.
    easiest_first = np.argsort(rng.random(size) + 0.7 * (~holds & ~is_unknown))
    wrong = easiest_first[round(history[epoch - 1][f"{split}_acc"] * size) :]
    predictions = labels.copy()
    predictions[wrong] = (labels[wrong] + rng.integers(1, data.classes, len(wrong))) % data.classes

    columns = {
        "selection": _categories(np.zeros(size), [selection]),
        "epoch": np.full(size, epoch),
        "split": _categories(np.zeros(size), [split]),
        "image": _categories(np.arange(size), [f"image_{index:06}.png" for index in range(size)]),
        "label": labels,
        "prediction": predictions,
        "confidence": rng.uniform(0.5, 1, size).astype(np.float32),
        "confounder_holds": pa.array(holds, mask=is_unknown),
        "group": _categories(labels * len(CONFOUNDER_STATES) + states, data.group_names(CONFOUNDER_STATES)),
        "probabilities": pa.nulls(size, TRIAL_PREDICTIONS.field("probabilities").type),
        "subject": pa.nulls(size, TRIAL_PREDICTIONS.field("subject").type),
        "unit": np.arange(size),
    }
    return pa.table(columns, schema=TRIAL_PREDICTIONS)


def _categories(indices: np.ndarray, names: list[str]) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(indices.astype(np.int32), names)


def write_run(
    folder: Path,
    manifest: Manifest,
    accuracy: Callable[[Trial], float | None] = like_the_paper,
    scene_graphs: bool = True,
    gathered: bool = True,
) -> Path:
    """Write a run. Trials whose accuracy is None stay unfinished. Unless `gathered`, it is under way."""
    storage = Storage(folder)
    storage.write(FILE, manifest.to_json())
    for trial in manifest.trials:
        wanted = accuracy(trial)
        if wanted is not None:
            write_record(storage, trial, simulate(manifest, trial, wanted, scene_graphs))
    write_parquet(storage, "examples.parquet", _examples(manifest))
    if gathered:
        write_results(storage, manifest)
    return folder


class Images(NamedTuple):
    """The images of a test set, each with its class, its index in the data's group values and its subject."""

    labels: np.ndarray
    places: np.ndarray | None = None
    subjects: np.ndarray | None = None


def plan_on(
    images: Images,
    rows: Sequence[str],
    complications: Sequence[str] = ("none",),
    told: dict[str, str] | None = None,
    data: dict[str, object] | None = None,
    **changes: object,
) -> Manifest:
    """Return the manifest of three seeds on a user's data. A row such as `a+gce` is a model with a method."""
    counts = (5 * len(images.labels), 6, len(images.labels))
    manifest = plan(rows, complications, range(3), 2, counts, int(images.labels.max()) + 1, "mine", **changes)
    for row, info in manifest.models.items():
        architecture, _, method = row.partition("+")
        if method:
            info = replace(info, architecture=architecture, method=method)
        manifest.models[row] = replace(info, told=(told or {}).get(row, ""))
    return replace(manifest, data=replace(manifest.data, **{"leaks": "", **(data or {})}))


def write_answers(
    folder: Path,
    manifest: Manifest,
    images: Images,
    is_right: Callable[[Trial], np.ndarray],
    facts: Callable[[Trial], dict] = lambda trial: {},
) -> Path:
    """Write a run whose trials get just these test images right, and take the others for the next class."""
    write_run(folder, manifest, lambda trial: None, gathered=False)
    storage = Storage(folder)
    for trial in manifest.trials:
        right = is_right(trial)
        history = _history(np.random.default_rng(0), manifest.data, 2, right.mean())
        usual = {"train_images": manifest.data.counts["train"], "device": "cpu", "threads": 1, "node": "x"}
        answers = _answers(manifest.data, images, right)
        write_record(storage, trial, Record(usual | facts(trial), history, answers))
    write_results(storage, manifest)
    return folder


def _answers(data: Dataset, images: Images, is_right: np.ndarray) -> pa.Table:
    labels, places, subjects = images
    size = len(labels)
    predictions = np.where(is_right, labels, (labels + 1) % data.classes)
    probabilities = 0.4 / data.classes + 0.6 * np.eye(data.classes)[predictions]
    attributes = data.group_values or [""]
    groups = labels * len(attributes) + (0 if places is None else places)
    columns = {
        "selection": _categories(np.zeros(size), ["best-val-loss"]),
        "epoch": np.ones(size, int),
        "split": _categories(np.zeros(size), ["test"]),
        "image": _categories(np.arange(size), [f"image_{index:06}.png" for index in range(size)]),
        "label": labels,
        "prediction": predictions,
        "confidence": probabilities.max(axis=1).astype(np.float32),
        "confounder_holds": pa.nulls(size, pa.bool_()),
        "group": _categories(groups, data.group_names(attributes)),
        "probabilities": probabilities_column(probabilities),
        "subject": pa.nulls(size, TRIAL_PREDICTIONS.field("subject").type),
        "unit": np.arange(size),
    }
    if subjects is not None:
        columns["subject"] = _categories(subjects, [f"s{number}" for number in range(subjects.max() + 1)])
        columns["unit"] = subjects
    return pa.table(columns, schema=TRIAL_PREDICTIONS)


def _examples(manifest: Manifest) -> pa.Table:
    png = io.BytesIO()
    Image.linear_gradient("L").resize((32, 32)).save(png, "PNG")
    data = manifest.data
    rows = [
        {
            "complication": name,
            "image": f"image_{label}.png",
            "label": 1 - label if name == "mislabel" else label,
            "true_label": label,
            "png": png.getvalue(),
            "class_counts": [data.counts["train"] // data.classes] * data.classes,
        }
        for name, label in product(manifest.complications, range(2))
    ]
    return pa.Table.from_pylist(rows, EXAMPLES)
