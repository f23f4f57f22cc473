"""What made a run. A copy travels in `results.parquet`, so that tables need nothing else."""

import json
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from sassy_ray.errors import InputError
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.trial import Trial
from sassy_ray.settings import Training

FORMAT = 1
FILE = "manifest.json"


@dataclass(frozen=True)
class DataInfo:
    name: str
    digest: str  # of the images, labels and scene graphs
    classes: int
    counts: dict[str, int]  # images in each split
    rendered: bool  # made by `sassy render`
    archive_sha256: str | None  # of the download, if it was one


@dataclass(frozen=True)
class WeightsInfo:
    name: str
    digest: str  # of the tensors; "none" for a random start


@dataclass(frozen=True)
class ModelInfo:
    title: str
    perception: str  # in words, for Table 1
    reasoner: str
    parameters: int  # counted on the built model
    trainable_parameters: int
    training: Training
    cosine: bool
    uses_slot_weights: bool
    uses_imagenet_weights: bool
    code: str | None  # a fingerprint of the user's code; None if built in


@dataclass(frozen=True)
class PartInfo:
    name: str  # without the strength
    strength: float
    meaning: str  # what the strength measures
    code: str | None = None  # a fingerprint of the user's code; None if built in


@dataclass(frozen=True)
class ComplicationInfo:
    title: str
    parts: list[PartInfo]  # several for a combination


@dataclass(frozen=True)
class Manifest:
    preset: str
    data: DataInfo
    slot_weights: WeightsInfo | None  # None until a model needs them
    imagenet_weights: WeightsInfo | None
    precision: str
    training: dict[str, Training]  # for the paper's four architectures, in the grid or not
    models: dict[str, ModelInfo]
    complications: dict[str, ComplicationInfo]
    trials: list[Trial]  # every trial that any sweep on this run has planned
    # One entry for each sweep that trained here: started, versions, git_commit, hardware.
    launches: list[dict[str, Any]] = field(default_factory=list)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # stays the same when the folder moves

    def to_json(self) -> bytes:
        return json.dumps({"format": FORMAT} | asdict(self), indent=1).encode()

    @classmethod
    def from_json(cls, content: bytes, where: str) -> Self:
        try:
            stored = json.loads(content)
            if (version := stored.pop("format")) > FORMAT:
                raise InputError(
                    f"{where} has format version {version}, and this sassy-ray reads up to {FORMAT}. "
                    "Upgrade sassy-ray."
                )
            run = cls(**stored)
            return replace(
                run,
                data=DataInfo(**stored["data"]),
                slot_weights=stored["slot_weights"] and WeightsInfo(**stored["slot_weights"]),
                imagenet_weights=stored["imagenet_weights"] and WeightsInfo(**stored["imagenet_weights"]),
                training={name: Training(**values) for name, values in stored["training"].items()},
                models={
                    name: ModelInfo(**values | {"training": Training(**values["training"])})
                    for name, values in stored["models"].items()
                },
                complications={
                    name: ComplicationInfo(
                        **values | {"parts": [PartInfo(**part) for part in values["parts"]]}
                    )
                    for name, values in stored["complications"].items()
                },
                trials=[Trial(*trial) for trial in stored["trials"]],
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{where} is damaged, or is not a sassy-ray manifest ({error!r}).") from error

    def differences(self, other: "Manifest") -> list[str]:
        """Each reason why the two runs' trials may not share a table, as `what: ours -> theirs`."""
        ours, theirs = dict(self._science()), dict(other._science())
        return [
            f"{what}: {shown} -> {theirs[what][1]}"
            for what, (value, shown) in ours.items()
            if what in theirs and theirs[what][0] != value
        ]

    def extended(self, other: "Manifest") -> Self:
        """This run with the trials of a later sweep that has no differences from it."""
        return replace(
            self,
            slot_weights=self.slot_weights or other.slot_weights,
            imagenet_weights=self.imagenet_weights or other.imagenet_weights,
            models=self.models | other.models,
            complications=self.complications | other.complications,
            trials=list(dict.fromkeys(self.trials + other.trials)),
            launches=self.launches + other.launches,
        )

    def _science(self) -> Iterator[tuple[str, tuple[object, str]]]:
        """(what, (the value to compare, the value in words)) for all that shapes a result."""
        inputs = {
            "--data": self.data,
            "--slot-weights": self.slot_weights,
            "--imagenet-weights": self.imagenet_weights,
        }
        for option, given in inputs.items():
            if given:
                yield option, (given.digest, f"{given.name} ({given.digest[:12]})")
        yield "--precision", (self.precision, self.precision)
        for model, training in self.training.items():
            for setting, value in asdict(training).items():
                yield f"{setting.replace('_', ' ')} of {model}", (value, str(value))
        for name, info in self.models.items():
            yield f"the code of model {name}", (info.code, (info.code or "built in")[:12])
            yield f"the parameters of model {name}", (info.parameters, f"{info.parameters:,}")
        for name, condition in self.complications.items():
            for part in condition.parts:
                yield f"the code of complication {part.name}", (part.code, (part.code or "built in")[:12])
                yield f"the strength of {part.name} in {name}", (part.strength, f"{part.strength:g}")


def read_manifest(storage: Storage) -> Manifest | None:
    try:
        content = storage.read(FILE)
    except OSError as error:
        raise InputError(f"cannot read {storage}: {error}") from error
    return None if content is None else Manifest.from_json(content, f"{storage}/{FILE}")


def require_manifest(storage: Storage) -> Manifest:
    if (manifest := read_manifest(storage)) is None:
        raise InputError(f"{storage} is not a run: it has no {FILE}. Pass the folder that --out named.")
    return manifest
