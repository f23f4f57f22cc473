"""A trial's spec: all that decides its numbers, from the run's manifest and the code that it only names."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sassy_ray.common.cache import digest
from sassy_ray.config.search import applied
from sassy_ray.inputs.base import Input, input_of
from sassy_ray.methods.base import Method
from sassy_ray.models.weights import BACKBONE
from sassy_ray.runs.manifest import Manifest, ModelInfo
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.complications import Condition
from sassy_ray.study.selection import BY_FOUND_GROUPS, Criterion
from sassy_ray.study.setup import TrialSetup
from sassy_ray.study.training_set import TrainingSet
from sassy_ray.study.trial import Trial


@dataclass(frozen=True, kw_only=True)
class TrialSpec(TrialSetup):
    """A trial's setup, with the input that feeds it and the method that trains it."""

    input: Input
    method: Method | None  # None if the architecture has a fitter
    keeps_last_weights: bool = False  # because another row's trial can start from them
    uses_cuda_graphs: bool = False  # on a GPU, to replay its training steps

    @property
    def stages(self) -> list[int]:
        """Each stage's epochs. A fitter's work counts as one epoch."""
        if self.method is None:
            return [1]
        return self.method.stages(self.training)

    @property
    def finds_groups(self) -> bool:
        """Whether its method goes by groups of its own, and never by the data's."""
        return self.method is not None and self.method.finds_groups

    @property
    def search_criterion(self) -> Criterion:
        return BY_FOUND_GROUPS if self.finds_groups else super().search_criterion

    def chosen(self, split: str) -> TrainingSet:
        """Return a split after the complication, which also spoils any part of val that the method fits."""
        images = super().chosen(split)
        if split != "val" or self.method is None:
            return images
        is_fitted = self.method.trains_on_val(images, self.trial.seed)
        if not is_fitted.any():
            return images
        return self.condition.with_fitted_part(images, is_fitted, self.trial.seed)

    def edits_key(self, split: str) -> str:
        if split == "val" and self._fitted_rows:
            return digest(super().edits_key("train"), self._fitted_rows)
        return super().edits_key(split)

    @cached_property
    def _fitted_rows(self) -> list[int]:
        return sorted(self.chosen("val").fitted_rows)

    def files(self) -> list[Path]:
        """List the cache files that the trial reads, besides `dataset.files(None)`."""
        return self.input.files(self) + self.weight_files()


def spec_of(
    manifest: Manifest, trial: Trial, architecture: Architecture, condition: Condition, method: Method | None
) -> TrialSpec:
    """Build a trial's spec. If the row's search has ended, its chosen hyperparameters are put in."""
    info = manifest.models[trial.model]
    model_input = input_of(architecture)

    training = info.training
    if search := manifest.search_of(trial):
        training, method = applied(search.hyperparameters, training, method)

    weights = {option: manifest.weights[option] for option in info.pretrained}
    if info.backbone:
        weights[BACKBONE] = info.backbone

    return TrialSpec(
        trial=trial,
        architecture=architecture,
        condition=condition,
        training=training,
        settings=manifest.settings,
        dataset=manifest.data_of(trial),
        weights=weights,
        edits=_edits_key(manifest, trial, condition),
        draws=model_input.draws(architecture, manifest.training),
        combined_draws=info.combined_draws,
        selections=tuple(manifest.selections),
        judging=manifest.judging,
        rules=manifest.known_rules,
        features=tuple(info.features),
        backbone_key=_backbone_key(manifest, info, architecture),
        backbone_behaviour=tuple(info.behaviour),
        backbone_cost=info.parameters * info.training.image_size**2 / 1e12 + 0.01,
        input=model_input,
        method=method,
    )


def _backbone_key(manifest: Manifest, info: ModelInfo, architecture: Architecture) -> str:
    """Return a cache key for a backbone. A user's module of unknown behaviour serves one run only."""
    weights = info.backbone.digest if info.backbone else None
    if architecture.timm:
        return digest(architecture.timm, weights)
    return digest(info.code, weights, info.behaviour or manifest.id)


def _edits_key(manifest: Manifest, trial: Trial, condition: Condition) -> str:
    """Return a cache key for what a condition does to images in this trial."""
    recorded = manifest.complications.get(trial.complication)
    codes = [part.code for part in recorded.parts if part.code] if recorded else []
    # A user's code may read files that its fingerprint cannot see, so what it edits serves one run only.
    users_code = [manifest.id, *codes] if codes else None
    key = digest(condition.identity, users_code, None if condition.ignores_seed else trial.seed)
    versions = [part.complication.algorithm_version for part in condition.parts]
    return key if set(versions) <= {1} else digest(key, versions)
