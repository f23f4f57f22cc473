"""What made a run. A copy travels in `results.parquet`, so that tables need nothing else."""

import json
import math
import operator
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from types import UnionType
from typing import Any, Self, get_args, get_origin

from sassy_ray.clevr.scenes.rules import CLEVR_HANS3, Rules
from sassy_ray.common.errors import InputError, unknown
from sassy_ray.common.terminal import one_line, visible
from sassy_ray.data.dataset import Dataset
from sassy_ray.models.weights import Weights
from sassy_ray.runs.checksums import sealed_json, verify_json
from sassy_ray.runs.searches import Tuning, settings_text
from sassy_ray.study.complications import BASE, NONE, Identity, identity_of, parse
from sassy_ray.study.settings import Training
from sassy_ray.study.spaces import applied
from sassy_ray.study.trial import DEFAULT_SELECTION, FIRST_SELECTIONS, SELECTIONS, Trial

FORMAT = 2  # the newest. A run that sets none of these is written as format 1.
ADDED = {
    "Manifest": "selection rules search search_each tunings",
    "Training": "patience optimizer weight_decay augment",
    "ModelInfo": "backbone features architecture method method_code told is_searched",
    "Dataset": "class_names group_values columns notes pixels test_digest",
}
FILE = "manifest.json"
Facts = Iterator[tuple[str, Any, str]]  # what shapes a result: its name, the value to compare, that in words


class DamagedManifest(InputError): ...


def same_code(one: str | None, other: str | None) -> bool:
    """A code is `the first release's fingerprint:today's`, or the first alone. The newest shared decides."""
    return one == other or bool(one and other and operator.eq(*_shared(one, other)))


def _shared(one: str, other: str) -> tuple[str, str]:
    return list(zip(one.split(":"), other.split(":"), strict=False))[-1]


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
    backbone: Weights | None = None  # that a timm model starts from, or that a frozen module has
    features: list[int] = field(default_factory=list)  # the shape that a backbone gives for an image
    architecture: str = ""  # these are empty under plain training
    method: str = ""  # with any settings
    method_code: str | None = None
    told: str = ""  # what the method was given besides the training labels
    is_searched: bool = False  # a row with nothing to tune is not, even under --search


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

    @property
    def identity(self) -> Identity:
        return identity_of((part.name, part.strength) for part in self.parts)


@dataclass(frozen=True)
class Manifest:
    preset: str
    data: Dataset
    slot_weights: Weights | None  # None until a model needs them
    imagenet_weights: Weights | None
    precision: str
    training: dict[str, Training]  # for the paper's four architectures, in the grid or not
    models: dict[str, ModelInfo]
    complications: dict[str, ComplicationInfo]
    trials: list[Trial]  # every trial that any sweep on this run has planned
    # One entry for each sweep that trained here: started, versions, git_commit, hardware, hans3_scenes,
    # and changed_code if it was told to accept any.
    launches: list[dict[str, Any]] = field(default_factory=list)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # stays the same when the folder moves
    selection: str = DEFAULT_SELECTION
    rules: list[dict[str, Any]] = field(default_factory=list)  # the classes, by the last --rules or the data
    search: int = 0  # draws
    search_each: bool = False
    tunings: list[Tuning] = field(default_factory=list)  # the searches that have ended

    @cached_property
    def _tunings(self) -> dict[tuple[str, str], Tuning]:
        return {(each.model, each.complication * self.search_each): each for each in self.tunings}

    def tuning_of(self, trial: Trial) -> Tuning | None:
        return self._tunings.get((trial.model, trial.complication * self.search_each))

    def training_of(self, trial: Trial) -> Training:
        """A model's own is the untuned one."""
        training, tuning = self.models[trial.model].training, self.tuning_of(trial)
        return applied(tuning.settings, training, None)[0] if tuning else training

    @property
    def known_rules(self) -> Rules | None:
        if self.rules:
            return Rules.of_tables(self.rules)
        return CLEVR_HANS3 if any(launch.get("hans3_scenes") for launch in self.launches) else None

    @property
    def selections(self) -> tuple[str, ...]:
        """The rules that trials keep their answers under, the run's own first. Format 1 has three."""
        is_new = self.data.columns or self.preset == "own" or self.selection != DEFAULT_SELECTION
        return tuple(dict.fromkeys([self.selection, *(SELECTIONS if is_new else FIRST_SELECTIONS)]))

    def to_json(self) -> bytes:
        added: list[str] = []
        stored = _plain(self, added)
        if added == ["class_names"] and self.launches:  # format 1 has room for them only there
            stored["launches"][-1]["class_names"] = stored["data"].pop(added.pop())
        stored = {"format": 2 if added or self.selections != FIRST_SELECTIONS else 1} | stored
        return sealed_json(json.dumps(stored, indent=1).encode())

    @classmethod
    def from_json(cls, content: bytes, where: str) -> Self:
        try:
            stored = json.loads(content)
            if (version := stored.pop("format")) > FORMAT:
                raise InputError(
                    f"{where} has format version {version}, and this sassy-ray reads up to {FORMAT}. "
                    "Upgrade sassy-ray."
                )
            verify_json(content)
            for launch in stored.get("launches", ()):
                stored["data"] |= (
                    {"class_names": launch.pop("class_names")} if "class_names" in launch else {}
                )
            return _typed(cls, stored)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise DamagedManifest(f"{where} is damaged") from error

    def printable(self) -> Self:
        """With every title and label as one line of visible text."""

        def label(value: Any) -> Any:
            if isinstance(value, list) and all(isinstance(item, str) for item in value):
                return list(map(label, value))
            return one_line(value) if isinstance(value, str) else value

        stored = json.loads(self.to_json(), object_hook=lambda each: {k: label(v) for k, v in each.items()})
        return self.from_json(json.dumps(stored).encode(), "")

    @cached_property
    def names(self) -> dict[Identity, str]:
        """What this run calls each of its conditions."""
        return {info.identity: name for name, info in self.complications.items()}

    @property
    def base(self) -> str:
        """Its name for the data as it is. Empty if that is not in the run."""
        return self.names.get(((BASE, 1),), "")

    def complication(self, text: str) -> str:
        """The run's name for any spelling of a condition, as `noise@0.5+small` is for `small+noise@0.50`."""
        if text in self.complications:
            return text
        if text in (BASE, NONE) and self.base:
            return self.base
        for name, info in self.complications.items():
            # Only a part that the run names without a strength shows what its usual one is.
            usual = {p.name: p.strength if f"+{p.name}+" in f"+{name}+" else math.nan for p in info.parts}
            with suppress(InputError):
                if identity_of(parse(text, usual)) == info.identity:
                    return name
        raise unknown("complication", text, self.complications)

    def differences(self, other: "Manifest") -> list[str]:
        """Each reason why the two runs' trials may not share a table, as `what: ours -> theirs`."""
        found = _unlike(self._science(), other._science()) + self.changed_code(other)
        # A model that is added later takes these. They go without saying if the runs' own models differ.
        later = [
            line for m, t in self.training.items() for line in _unlike(_of(t), _of(other.training.get(m, t)))
        ]
        return found + [
            line for line in dict.fromkeys(later) if not any(f.startswith(line.split(":")[0]) for f in found)
        ]

    def changed_code(self, other: "Manifest") -> list[str]:
        found = []
        for what, ours in self._codes.items():
            if not same_code(ours, theirs := other._codes.get(what, ours)):
                before, after = _shared(ours or "built in", theirs or "built in")
                found.append(f"the code of {what}: {before[:12]} -> {after[:12]}")
        return found

    def extended(self, other: "Manifest") -> Self:
        """This run with the trials of a later sweep that has no differences from it."""
        return replace(
            self,
            # The first release could be wrong on the one, and did not keep the other.
            data=replace(
                self.data,
                rendered=other.data.rendered,
                class_names=other.data.class_names or self.data.class_names,
            ),
            training=other.training | self.training,
            rules=other.rules or self.rules,
            tunings=list((other._tunings | self._tunings).values()),
            slot_weights=self.slot_weights or other.slot_weights,
            imagenet_weights=self.imagenet_weights or other.imagenet_weights,
            models=self.models | other.models,
            complications=self.complications | other.complications,
            trials=list(dict.fromkeys(self.trials + other.trials)),
            launches=self.launches + other.launches,
        )

    @cached_property
    def _codes(self) -> dict[str, str | None]:
        parts = [part for condition in self.complications.values() for part in condition.parts]
        codes = {f"model {name}": info.code for name, info in self.models.items()}
        codes |= {f"the method of {name}": info.method_code for name, info in self.models.items()}
        return codes | {f"complication {part.name}": part.code for part in parts}

    def _science(self) -> Facts:
        for setting in ("data", "slot_weights", "imagenet_weights"):
            if given := getattr(self, setting):
                shown = f"{visible(given.name)} ({given.digest[:12]})"
                shown += f", {given.columns}" if getattr(given, "columns", None) else ""
                yield f"--{setting.replace('_', '-')}", given.digest, shown
        yield "--precision", self.precision, self.precision
        yield "--select", self.selection, self.selection
        yield "--search", self.search, str(self.search or "off")
        yield "--search-each", self.search_each, "on" if self.search_each else "off"
        for cell, tuning in self._tunings.items():
            yield (
                f"the settings chosen for {'/'.join(cell).rstrip('/')}",
                tuning.settings,
                settings_text(tuning.settings),
            )
        for name, info in self.models.items():
            if self.search:
                yield f"--search of {name}", info.is_searched, "on" if info.is_searched else "nothing to tune"
            if info.told.startswith("the rules"):
                yield f"what {name} is told", info.told, info.told
            if info.backbone:
                yield f"the backbone of {name}", info.backbone.digest, info.backbone.digest[:12]
            yield from _of(info.training, f" of {name}")
            yield f"the parameters of model {name}", info.parameters, f"{info.parameters:,}"
        for name, condition in self.complications.items():
            for part in condition.parts:
                yield f"the strength of {part.name} in {name}", part.strength, f"{part.strength:g}"


def _of(training: Training, whose: str = "") -> Facts:
    for setting, value in asdict(training).items():
        yield setting.replace("_", " ") + whose, value, "off" if value is None else str(value)


def _unlike(ours: Facts, theirs: Facts) -> list[str]:
    other = {what: rest for what, *rest in theirs}
    return [f"{w}: {shown} -> {other[w][1]}" for w, value, shown in ours if other.get(w, [value])[0] != value]


def _plain(value: Any, added: list[str]) -> Any:
    """For JSON. A field that format 1 lacks is left out at its default, and else noted in `added`."""
    if is_dataclass(value):
        later, found = ADDED.get(type(value).__name__, "").split(), {}
        for each in fields(value):
            default = (
                each.default_factory()
                if callable(each.default_factory) and each.name in later
                else each.default
            )
            if each.name not in later or getattr(value, each.name) != default:
                added += [each.name] * (each.name in later)
                found[each.name] = _plain(getattr(value, each.name), added)
        return found
    if isinstance(value, dict):
        return {name: _plain(item, added) for name, item in value.items()}
    return [_plain(item, added) for item in value] if isinstance(value, list) else value


def _typed(kind: Any, value: Any) -> Any:
    """JSON as the annotated type. A field that the JSON predates takes its default."""
    inner = get_args(kind)
    if isinstance(kind, UnionType):
        return None if value is None else _typed(inner[0], value)
    if is_dataclass(kind) and isinstance(kind, type):
        return kind(**{name: _typed(kind.__annotations__[name], item) for name, item in value.items()})
    if get_origin(kind) is dict:
        return {name: _typed(inner[1], item) for name, item in value.items()}
    return [_typed(inner[0], item) for item in value] if inner else Trial(*value) if kind is Trial else value
