"""Run folders with simulated trials, written through the code that real sweeps use."""

import io
from collections.abc import Callable, Sequence
from dataclasses import replace
from html.parser import HTMLParser
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from sassy_ray.clevr import paper
from sassy_ray.common.seeding import stream
from sassy_ray.data.dataset import Dataset
from sassy_ray.models.weights import PAPERS_RESNET, PAPERS_SLOTS, Weights
from sassy_ray.runs.manifest import (
    FILE,
    ComplicationInfo,
    Manifest,
    ModelInfo,
    PartInfo,
)
from sassy_ray.runs.parquet import write_parquet
from sassy_ray.runs.records import Record, write_record
from sassy_ray.runs.results import EXAMPLES, TRIAL_PREDICTIONS, write_results
from sassy_ray.runs.storage import Storage
from sassy_ray.study.architectures import BUILT_IN_MODELS
from sassy_ray.study.complications import Complication, as_condition
from sassy_ray.study.settings import Training
from sassy_ray.study.trial import FIRST_SELECTIONS, Trial, selected_epoch

PARTS = {
    paper.PURE: ("ResNet18", "linear head", 11_178_051, 11_178_051),
    paper.PERCEPTUAL: ("ResNet18", "Set Transformer", 11_432_321, 11_432_321),
    paper.REASONING: ("Slot Attention", "ResNet18", 11_558_998, 11_178_051),
    paper.CONCEPT: ("Slot Attention", "Set Transformer", 539_286, 158_339),
}


class Page(HTMLParser):
    """A folder's report."""

    def __init__(self, folder):
        super().__init__()
        self.text, self.tags, self.links = "", set(), []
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
    """The manifest of a full grid. `changes` replace its fields."""
    training = Training(epochs=epochs)
    conditions = [as_condition(given) for given in complications]

    def model(name: str) -> ModelInfo:
        parts = PARTS.get(name, ("Slot Attention", "DeepSets", 420_000, 39_053))
        title, code = (BUILT_IN_MODELS[name].title, None) if name in PARTS else (name, "c0de" * 16)
        uses = "Slot Attention" in parts, "ResNet18" in parts
        return ModelInfo(title, *parts, training, name != paper.PURE, *uses, code)

    launch = {"started": "2026-01-05T09:30:00+00:00", "versions": {"torch": "2.11.0", "ray": "2.61.0"}}
    manifest = Manifest(
        preset="paper",
        data=Dataset(data_name, "d" * 64, classes, dict(zip(paper.COUNTS, counts, strict=True)), False, None),
        slot_weights=Weights("published", PAPERS_SLOTS),
        imagenet_weights=Weights("torchvision", PAPERS_RESNET),
        precision="float32",
        training=dict.fromkeys(paper.MODELS, training),
        models={name: model(name) for name in models},
        complications={
            c.name: ComplicationInfo(c.title, [PartInfo(p.name, s, p.meaning) for p, s in c.parts])
            for c in conditions
        },
        trials=[Trial(*trial) for trial in product(models, [c.name for c in conditions], seeds)],
        launches=[launch | {"git_commit": None, "hardware": {"cpu": "simulated", "cores": 2}}],
    )
    return replace(manifest, **changes)


def like_the_paper(trial: Trial) -> float:
    mean, spread = paper.TABLE3.get(trial[:2], {}).get("test_acc", (0.7, 0.02))
    return float(stream(trial.seed, "accuracy", str(trial)).normal(mean, spread))


def simulate(manifest: Manifest, trial: Trial, accuracy: float, scene_graphs: bool = True) -> Record:
    """A trial whose test accuracy is `accuracy`, to the nearest image, at its lowest validation loss.

    With four epochs or more, each rule selects a different one, and test accuracy peaks at none of them.
    """
    rng, data = stream(trial.seed, "record", str(trial)), manifest.data
    epochs = manifest.models[trial.model].training.epochs
    lowest, highest = max(1, epochs // 2), max(1, epochs - 1)
    history = []
    for epoch in range(1, epochs + 1):
        wanted = {
            "val": 0.95 - 0.3 * abs(epoch - highest) / epochs,
            "test": accuracy - 0.1 * (epoch - lowest) / epochs,
        }
        row = {
            f"{s}_acc": round(np.clip(a, 0, 1) * data.counts[s]) / data.counts[s] for s, a in wanted.items()
        }
        row |= {
            "train_acc": 1 - rng.uniform(0.4, 0.6) / epoch,
            "train_loss": 1 / epoch,
            "test_loss": rng.uniform(0.5, 1),
        }
        row |= {"val_loss": 0.2 + 0.1 * (1 - accuracy) + abs(epoch - lowest) / epochs}
        history.append(row | {"epoch": epoch, "lr": 1e-4, "seconds": 1.0})

    tables = []
    for selection, split in product(FIRST_SELECTIONS, ("val", "test")):
        size, epoch = data.counts[split], selected_epoch(history, selection)
        labels = np.arange(size) % data.classes
        holds = (np.arange(size) // data.classes % 4 == 0) | (split == "val")
        unknown = (labels == data.classes - 1) | (not scene_graphs)
        # Errors fall mostly where the confounder is broken.
        easiest_first = np.argsort(rng.random(size) + 0.7 * (~holds & ~unknown))
        wrong = easiest_first[round(history[epoch - 1][f"{split}_acc"] * size) :]
        predictions = labels.copy()
        predictions[wrong] = (labels[wrong] + rng.integers(1, data.classes, len(wrong))) % data.classes
        constant = [pa.DictionaryArray.from_arrays(np.zeros(size, np.int32), [v]) for v in (selection, split)]
        images = pa.array([f"image_{index:06}.png" for index in range(size)]).dictionary_encode()
        columns = [constant[0], np.full(size, epoch), constant[1], images, labels, predictions]
        columns += [rng.uniform(0.5, 1, size).astype(np.float32), pa.array(holds, mask=unknown)]
        columns.append(pa.nulls(size, TRIAL_PREDICTIONS.field("group").type))  # as the first release left it
        tables.append(pa.table(columns, schema=TRIAL_PREDICTIONS))
    facts = {"train_images": data.counts["train"], "device": "cpu", "threads": 1, "node": "simulated"}
    return Record(facts, history, pa.concat_tables(tables))


def write_run(
    folder: Path,
    manifest: Manifest,
    accuracy: Callable[[Trial], float | None] = like_the_paper,
    scene_graphs: bool = True,
    gathered: bool = True,
) -> Path:
    """Trials whose accuracy is None stay unfinished. Unless `gathered`, the sweep is still under way."""
    storage = Storage(folder)
    storage.write(FILE, manifest.to_json())
    for trial in manifest.trials:
        if (wanted := accuracy(trial)) is not None:
            write_record(storage, trial, simulate(manifest, trial, wanted, scene_graphs))
    png = io.BytesIO()
    Image.linear_gradient("L").resize((32, 32)).save(png, "PNG")
    counts = [manifest.data.counts["train"] // manifest.data.classes] * manifest.data.classes
    examples = [
        {"complication": name, "image": f"image_{label}.png", "png": png.getvalue(), "class_counts": counts}
        | {"true_label": label, "label": (label + (name == "mislabel")) % 2}
        for name, label in product(manifest.complications, range(2))
    ]
    write_parquet(storage, "examples.parquet", pa.Table.from_pylist(examples, EXAMPLES))
    if gathered:
        write_results(storage, manifest)
    return folder
