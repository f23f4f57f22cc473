"""What a diagnosis is given: a finished trial with its model and inputs, or a sweep to choose trials from."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.recommendation import recommended
from sassy_ray.analysis.study import Study
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import progress
from sassy_ray.config.rows import Row
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.disk_array import LargeArray, scratch_array
from sassy_ray.inputs.base import Feed, Input, input_of
from sassy_ray.inputs.features import read_features
from sassy_ray.runs.manifest import Manifest, PartInfo
from sassy_ray.runs.migrations import recover_data
from sassy_ray.runs.storage import Storage
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.complications import COMPLICATIONS, NONE, Condition, as_condition
from sassy_ray.study.trial import Trial

if TYPE_CHECKING:
    from torch import Tensor

    from sassy_ray.training.spec import TrialSpec
    from sassy_ray.training.trained import TrainedModel


@dataclass
class FinishedTrial:
    """A trial of a stored run, whose model and inputs are loaded on the CPU when first asked for.

    A sweep gives the architecture, condition and study that it has in hand. Otherwise they come from the run.
    """

    storage: Storage
    manifest: Manifest
    trial: Trial
    trust_code: bool = False  # whether to run the code that someone else's run holds for its model
    given_architecture: Architecture | None = None
    given_condition: Condition | None = None
    given_study: Study | None = None

    @cached_property
    def study(self) -> Study:
        """The results of its whole run, as the report has them."""
        return self.given_study or studies_of([self.storage.location])[0]

    @cached_property
    def architecture(self) -> Architecture:
        """The model's description. For a user's own model, this may run the code that the run holds."""
        if self.given_architecture:
            return self.given_architecture
        from sassy_ray.training.trained import architecture_of

        row = self.trial.model
        return architecture_of(self.storage, self.manifest, row, row, self.trust_code)

    @cached_property
    def data(self) -> Dataset:
        """What it was trained and tested on. In a run with folds, that is its own fold."""
        return self.manifest.data_of(self.trial)

    @property
    def input(self) -> Input:
        """The kind of input that the model was trained on."""
        return input_of(self.architecture)

    @property
    def has_complication_code(self) -> bool:
        """Whether its training set can be made again.

        A run keeps no code of a user's complication, and a built-in one may have changed since.
        """
        parts = self.manifest.complications[self.trial.complication].parts
        return self.given_condition is not None or all(_is_built_in_today(part) for part in parts)

    @cached_property
    def spec(self) -> TrialSpec:
        """The trial's spec, with no method. Without the complication's code it describes the plain data."""
        from sassy_ray.training.spec import spec_of

        if self.given_condition is not None:
            condition = self.given_condition
        elif self.has_complication_code:
            condition = as_condition(self.trial.complication)
        else:
            condition = as_condition(NONE)
        return spec_of(self.manifest, self.trial, self.architecture, condition, None)

    @cached_property
    def model(self) -> TrainedModel:
        """The trained model, at its selected epoch."""
        from sassy_ray.training.trained import load_trial

        return load_trial(self.storage, self.manifest, self.trial, lambda: self.architecture)

    def feed(self, split: str) -> Feed:
        """Return a split as the trial was fed it, after computing whatever the cache lacks."""
        import torch

        return self.input.feed(self._precomputed_spec(), split, torch.device("cpu"))

    def features(self, split: str, indices: np.ndarray) -> LargeArray:
        """Return a frozen backbone's flat features for some indices of a split's feed.

        This loads PyTorch only if the cache lacks them.
        """
        spec = self._precomputed_spec()
        chosen = spec.chosen(split)
        in_store = self.data.index().splits[split][chosen.rows[indices]]
        features = scratch_array((len(indices), math.prod(spec.features)), np.float32)
        read_features(spec, split, chosen, in_store, into=features)
        return features

    def _precomputed_spec(self) -> TrialSpec:
        """Return a spec whose inputs are all in the cache, after computing any that it lacks."""
        self.require_data()
        # If the sweep had a GPU, the cache may hold all that is needed under the GPU's name.
        on_gpu = replace(self.spec, prepared_on_gpu=True)
        if not self.input.precomputations([on_gpu]):
            return on_gpu

        if missing := self.input.precomputations([self.spec]):
            import torch

            with progress(self.input.preparing, len(missing)) as advance:
                for precomputation in missing:
                    precomputation.store(precomputation.compute(torch.device("cpu")))
                    advance(1)
        return self.spec

    def logits(self, inputs: Tensor) -> Tensor:
        """Return the model's logits for a batch of what its feeds give."""
        import torch

        perception_trains = self.architecture.has_backbone and not self.architecture.frozen
        network = self.model if perception_trains else self.model.reasoner
        with torch.no_grad():
            return network(inputs)

    def images(self, split: str, rows: np.ndarray) -> np.ndarray:
        """Return some rows of a split as the complication left them: (rows, size, size, 3) in [0, 1]."""
        self.require_data()
        stored = self.data.images(split, self.spec.training.image_size)
        chosen = self.spec.chosen(split)
        images = np.array([chosen.image(stored, row) for row in rows], np.float32)
        return images.reshape(-1, *stored.shape[1:])  # which gives an empty array its shape

    @property
    def has_data(self) -> bool:
        """Whether the cache holds the run's images."""
        recover_data(self.manifest)
        return not self.data.absent([self.spec.training.image_size])

    def require_data(self) -> None:
        """Refuse if the cache does not hold the run's images."""
        if not self.has_data:
            raise InputError(
                f"this needs the images of {self.data.name}, which are not in the cache. "
                "Run the sweep's command again to prepare them."
            )


def _is_built_in_today(part: PartInfo) -> bool:
    if part.code:
        return False
    today = COMPLICATIONS.get(part.name)
    return today is not None and today.algorithm_version == part.algorithm_version


@dataclass(frozen=True)
class FinishedSweep:
    """A sweep whose training has ended."""

    storage: Storage
    manifest: Manifest
    rows: dict[str, Row]  # that this sweep asked for. The run may have more.
    conditions: dict[str, Condition]  # likewise
    trials: list[Trial]  # all the run's sound, finished trials, in the order planned

    @cached_property
    def requested_trials(self) -> list[Trial]:
        """The finished trials, with any seed, of the rows and conditions that this sweep asked for."""
        return [
            trial
            for trial in self.trials
            if trial.model in self.rows and trial.complication in self.conditions
        ]

    @cached_property
    def study(self) -> Study:
        """The run's results, as the report has them."""
        return studies_of([self.storage.location])[0]

    @cached_property
    def recommended_trial(self) -> Trial | None:
        """The first trial of the row that the report recommends. None if no seed has finished."""
        best = recommended(self.study)
        return best.trial if best else None

    def open(self, trial: Trial) -> FinishedTrial:
        """Return one of its trials, ready to be examined."""
        row = self.rows.get(trial.model)
        return FinishedTrial(
            self.storage,
            self.manifest,
            trial,
            given_architecture=row.architecture if row else None,
            given_condition=self.conditions.get(trial.complication),
            given_study=self.study,
        )
