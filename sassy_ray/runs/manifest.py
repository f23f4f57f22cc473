"""The manifest: the one description of what made a run.

It is stored as `manifest.json`. A copy travels in `results.parquet`, so that tables need nothing else.
"""

import json
import math
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Self

import pydantic

from sassy_ray.common.errors import InputError, unknown
from sassy_ray.common.terminal import one_line
from sassy_ray.config.presets import PAPER_COMPLICATIONS, PAPER_MODELS
from sassy_ray.config.search import applied
from sassy_ray.data.dataset import Dataset
from sassy_ray.models.weights import Weights
from sassy_ray.runs.checksums import json_with_checksum, verified_json
from sassy_ray.runs.launches import Launch
from sassy_ray.runs.searches import SearchResult
from sassy_ray.study.complications import BASE, NONE, Identity, identity_of, parse
from sassy_ray.study.judging import Judging
from sassy_ray.study.selection import SELECTIONS
from sassy_ray.study.settings import Settings, Training
from sassy_ray.study.trial import Trial

FORMAT = 3  # the version of the run folder's format. Raising it takes a new step in `migrations/`.
FILE = "manifest.json"


class DamagedManifest(InputError):
    """A stored manifest cannot be read, or fails its checksum."""


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """What a run records about one row: a model, and the method or the fitter that trains it."""

    title: str
    perception: str  # in words, for the report
    reasoner: str  # in words, for the report
    parameters: int  # counted on the built model
    trainable_parameters: int
    training: Training  # before any search
    cosine: bool  # whether the learning rate is annealed
    pretrained: list[str] = field(default_factory=list)  # the keys of `Manifest.weights` that it uses
    code: str | None = None  # the fingerprint of a user's model; None if it is built in
    backbone: Weights | None = None  # that a timm model starts from, or that a frozen module has
    features: list[int] = field(default_factory=list)  # the shape that a backbone gives for an image
    behaviour: list[float] = field(default_factory=list)  # of a user's frozen module; empty if unknown
    architecture: str = ""  # the model's name without the method's; empty under plain training
    method: str = ""  # its name with any settings; empty under plain training
    method_code: str | None = None  # the fingerprint of a user's method; None if it is built in
    fitter: str = ""  # its name, if the model is fitted with no gradient step
    algorithm_version: int = 1  # of the method or the fitter
    combined_draws: int = 1  # of a perception with random noise, that the reasoner gets for each image
    told: str = ""  # what the method or the fitter was given besides the training labels
    is_searched: bool = False  # a row with nothing to tune is not, even under --search


@dataclass(frozen=True)
class PartInfo:
    """What a run records about one complication, alone or as part of a combination."""

    name: str  # without the strength
    strength: float
    meaning: str  # what the strength measures
    code: str | None = None  # the fingerprint of a user's complication; None if it is built in
    algorithm_version: int = 1


@dataclass(frozen=True)
class ComplicationInfo:
    """What a run records about one condition."""

    title: str
    parts: list[PartInfo]  # several for a combination

    @property
    def identity(self) -> Identity:
        """What is the same for every spelling of this condition."""
        return identity_of((part.name, part.strength) for part in self.parts)


@pydantic.with_config(pydantic.ConfigDict(extra="forbid"))
@dataclass(frozen=True, kw_only=True)
class Manifest:
    """All that a run's trials were made from, and which trials it has planned."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # stays the same when the folder moves
    preset: str
    settings: Settings = field(default_factory=Settings)
    data: Dataset
    recipe: str = ""  # what the data was generated from, which is the same on every processor
    weights: dict[str, Weights] = field(default_factory=dict)  # by option, from when a model needs them
    rules: list[dict[str, Any]] = field(default_factory=list)  # the classes' rules, by the last --rules
    training: dict[str, Training]  # by kind of model, also for models that a later sweep may add
    # The preset's grid when the run began.
    default_models: tuple[str, ...] = PAPER_MODELS
    default_complications: tuple[str, ...] = PAPER_COMPLICATIONS
    models: dict[str, ModelInfo]  # by row
    complications: dict[str, ComplicationInfo]
    trials: list[Trial]  # every trial that any sweep on this run has planned
    # The rules of selection that trials keep their answers under, the run's own first. By default, all.
    selections: tuple[str, ...] = SELECTIONS
    judging: Judging = field(default_factory=Judging)
    launches: list[Launch] = field(default_factory=list)
    searches: list[SearchResult] = field(default_factory=list)  # those that have ended

    def __post_init__(self) -> None:
        own_first = tuple(dict.fromkeys([self.settings.select, *self.selections]))
        object.__setattr__(self, "selections", own_first)

    @property
    def known_rules(self) -> list[dict[str, Any]]:
        """The classes' rules: the user's, or else those that the data is known to keep. Empty if unknown."""
        return self.rules or self.data.rules

    @property
    def parts(self) -> dict[str, PartInfo]:
        """Each complication that is in any of the run's conditions, by name."""
        return {part.name: part for info in self.complications.values() for part in info.parts}

    @cached_property
    def names(self) -> dict[Identity, str]:
        """What this run calls each of its conditions."""
        return {info.identity: name for name, info in self.complications.items()}

    @property
    def base(self) -> str:
        """The run's name for the data as it is. Empty if that condition is not in the run."""
        return self.names.get(((BASE, 1),), "")

    @cached_property
    def searches_by_scope(self) -> dict[tuple[str, ...], SearchResult]:
        """Each search by the trials that it serves: a row, any complication (--search-each) and any fold."""
        return {self._scope(search): search for search in self.searches}

    def data_of(self, trial: Trial) -> Dataset:
        """Return the data that a trial trains and is tested on: its fold, or else the whole dataset."""
        return self.data if trial.fold is None else self.data.fold(trial.fold)

    def search_of(self, trial: Trial) -> SearchResult | None:
        """Return the finished search that chose a trial's hyperparameters, if there is one."""
        return self.searches_by_scope.get(self._scope(trial))

    def training_of(self, trial: Trial) -> Training:
        """Return the hyperparameters that a trial trains with: its row's, and any that a search chose."""
        training = self.models[trial.model].training
        if search := self.search_of(trial):
            training, _ = applied(search.hyperparameters, training, None)
        return training

    def complication(self, text: str) -> str:
        """Return the run's name for a condition in any spelling: `noise@0.5+small` or `small+noise@0.50`."""
        if text in self.complications:
            return text
        if text in (BASE, NONE) and self.base:
            return self.base
        for name, info in self.complications.items():
            with suppress(InputError):
                if identity_of(parse(text, _default_strengths(name, info))) == info.identity:
                    return name
        raise unknown("complication", text, self.complications)

    def extended(self, other: "Manifest") -> Self:
        """Return this run with the trials of a later sweep, which must have no differences from it."""
        searches = other.searches_by_scope | self.searches_by_scope
        return replace(
            self,
            data=_updated(self.data, other.data),
            recipe=self.recipe or other.recipe,
            weights=other.weights | self.weights,
            rules=other.rules or self.rules,
            training=other.training | self.training,
            models=self.models | other.models,
            complications=self.complications | other.complications,
            trials=list(dict.fromkeys(self.trials + other.trials)),
            launches=self.launches + other.launches,
            searches=list(searches.values()),
        )

    def printable(self) -> "Manifest":
        """Return a copy in which every title and label is one line of visible text."""
        values = json.loads(json.dumps(asdict(self)), object_hook=_with_printable_values)
        return _validator().validate_python(values)

    def to_json(self) -> bytes:
        """Return the content of `manifest.json`."""
        return json_with_checksum({"format": FORMAT, **asdict(self)})

    @classmethod
    def from_json(cls, content: bytes, where: str) -> "Manifest":
        """Read and validate what `to_json` wrote. `where` names the file in an error message."""
        _refuse_newer_format(content, where)
        try:
            values = verified_json(content)
            if values.pop("format", None) != FORMAT:
                raise ValueError("it is not in this format")
        except (ValueError, RecursionError) as error:
            raise DamagedManifest(f"{where} is damaged") from error
        try:
            return _validator().validate_python(values)
        except (ValueError, InputError) as error:  # the checksum is right, so it was written this way
            raise InputError(
                f"{where} has a setting or a value that this sassy-ray does not know. Upgrade sassy-ray."
            ) from error

    def _scope(self, served: Trial | SearchResult) -> tuple[str, ...]:
        scope = [served.model]
        if self.settings.search_each:
            scope.append(served.complication)
        if served.fold is not None:
            scope.append(f"fold-{served.fold}")
        return tuple(scope)


@cache
def _validator() -> pydantic.TypeAdapter[Manifest]:
    return pydantic.TypeAdapter(Manifest)


def _refuse_newer_format(content: bytes, where: str) -> None:
    """Refuse a later release's manifest. This comes first, as that release may have another checksum."""
    try:
        version = json.loads(content)["format"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{where} has format version {version}, and this sassy-ray reads up to {FORMAT}. "
            "Upgrade sassy-ray."
        )


def _default_strengths(name: str, info: ComplicationInfo) -> dict[str, float]:
    """Return each part's default strength, which shows only where the name gives none. The others are NaN."""
    bare_names = name.split("+")
    return {part.name: part.strength if part.name in bare_names else math.nan for part in info.parts}


def _updated(stored: Dataset, prepared: Dataset) -> Dataset:
    """Describe a run's data after a later sweep has prepared the same images, perhaps from another source.

    The run keeps its name for the data, and gains whatever the later source knows of it.
    """
    if prepared.rows_key:  # it was read anew, which may have found subjects and leaks
        stored = replace(
            stored,
            rows_key=prepared.rows_key,
            columns=prepared.columns,
            source_counts=prepared.source_counts,
            subject_count=prepared.subject_count,
            copy_count=prepared.copy_count,
            leaks=prepared.leaks,
        )
    return replace(
        stored,
        rendered=prepared.rendered,
        notes=stored.notes or prepared.notes,
        class_names=prepared.class_names or stored.class_names,
        rules=prepared.rules or stored.rules,
        benchmark=prepared.benchmark or stored.benchmark,
    )


def _with_printable_values(values: dict[str, Any]) -> dict[str, Any]:
    return {key: _printable(value) for key, value in values.items()}


def _printable(value: Any) -> Any:
    if isinstance(value, str):
        return one_line(value)
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return [one_line(item) for item in value]
    return value
