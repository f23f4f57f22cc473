"""Runs a run's trials on an outside set, through the same inputs that fed them their own test split."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import count, progress
from sassy_ray.data.dataset import UNKNOWN, Dataset
from sassy_ray.evaluation.prepared_set import PreparedSet
from sassy_ray.inputs.base import Input, input_of
from sassy_ray.runs import backbones
from sassy_ray.runs.checksums import checksum
from sassy_ray.runs.evaluations import SCHEMA
from sassy_ray.runs.health import require_weights
from sassy_ray.runs.opening import Run
from sassy_ray.runs.results import probabilities_column
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.complications import NONE, as_condition
from sassy_ray.study.trial import Trial
from sassy_ray.training.classifier import Classifier
from sassy_ray.training.spec import TrialSpec, spec_of

CPU = torch.device("cpu")


class Scorer:
    """Scores trials on the CPU, one at a time. What they share, such as features, is computed first."""

    def __init__(self, run: Run, outside: PreparedSet, architectures: Mapping[str, Architecture]) -> None:
        self.storage, self.manifest = run
        self.outside = outside
        self.architectures = architectures  # by row
        self.datasets = {fold: outside.as_test_split(fold) for fold in outside.scored_rows}

    def why_unable(self, row: str) -> str:
        """Say why a row cannot be scored on this set, or give "" once its weights are in the cache."""
        architecture = self.architectures[row]
        model_input = input_of(architecture)
        info = self.manifest.models[row]
        if architecture.frozen and info.backbone:
            backbones.recover(self.storage, info.backbone)
        try:
            for dataset in self.datasets.values():
                model_input.check(dataset, row)
        except InputError:
            return f"it perceives from {model_input.title.lower()}, which the set lacks"
        self._fetch_perception(model_input)
        return ""

    def rows_of(self, weights: Mapping[Trial, str]) -> Iterator[pa.Table]:
        """Yield each of these trials' rows. Each comes with the checksum that its weights must have."""
        specs = [self._spec(trial) for trial in weights]
        _precompute(specs)
        total = sum(_images(spec.dataset) for spec in specs)
        with progress(f"Scoring {count(len(specs), 'trial')}", total) as advance:
            for spec in specs:
                parts = [torch.zeros(0, spec.dataset.classes)]
                for logits in self._logits(spec, weights[spec.trial]):
                    parts.append(logits)
                    advance(len(logits))
                yield self._rows(spec, torch.cat(parts))

    def _fetch_perception(self, model_input: Input) -> None:
        """Bring the weights of an input's own perception back into a cache that has lost them."""
        if not (pretrained := model_input.pretrained):
            return
        weights = self.manifest.weights[pretrained.setting]
        if weights.is_cached:
            return
        if weights.name not in pretrained.named or pretrained.fetch(weights.name).digest != weights.digest:
            raise InputError(
                f"the run's {pretrained.title} weights, {weights.name}, are not in the cache. "
                f"Run the sweep's command again, with its {pretrained.option}, to put them there."
            )

    def _spec(self, trial: Trial) -> TrialSpec:
        """Return the trial's spec with the set as its test split, and with no complication to edit it."""
        plain = as_condition(NONE)
        spec = spec_of(self.manifest, trial, self.architectures[trial.model], plain, None)
        return replace(spec, dataset=self.datasets[trial.fold], splits=("val", "test"))

    def _logits(self, spec: TrialSpec, expected_checksum: str) -> Iterator[torch.Tensor]:
        """Yield a trial's logits for one batch after another."""
        if not _images(spec.dataset):
            return
        trial = spec.trial
        weights = require_weights(self.storage, self.manifest, trial)
        if checksum(weights) != expected_checksum:
            raise InputError(f"{trial} was trained again meanwhile. Run the command again.")
        size = spec.training.image_size
        model = Classifier(
            spec.architecture,
            spec.dataset.classes,
            trial.seed,
            None,
            size,
            spec.features,
            spec.combined_draws,
        )
        try:
            model.load_state_dict(safetensors.torch.load(weights))
        except RuntimeError as error:
            raise InputError(f"the weights of {trial} do not fit its model: {error}") from error

        network = model.trained_part().eval()
        feed = spec.input.feed(spec, "test", CPU)
        for indices in torch.arange(len(feed)).split(feed.scoring_batch):
            with torch.no_grad():
                logits = network(feed.inputs(indices)).float()
            if logits.softmax(1).isnan().any():
                raise InputError(f"{trial} gives no numbers for some images of {self.outside.source}.")
            yield logits

    def _rows(self, spec: TrialSpec, logits: torch.Tensor) -> pa.Table:
        """Return a row for each of the set's images, in the order listed, with the trial's answer if any."""
        outside = self.outside
        images = len(outside.rows)
        scored = outside.scored_rows[spec.trial.fold]
        chosen = spec.chosen("test")
        answers = {
            "group": pa.array(np.array(chosen.group_names, object)[chosen.groups], pa.string()),
            "prediction": pa.array(logits.argmax(1).numpy()),
            "probabilities": probabilities_column(logits.softmax(1).numpy()),
        }
        position = np.full(images, -1)
        position[scored] = np.arange(len(scored))
        in_listed_order = pa.array(position, mask=position < 0)
        columns = {
            **{name: [value] * images for name, value in spec.trial._asdict().items()},
            "image": outside.rows.names,
            "class": [outside.classes.names[label] for label in outside.rows.labels],
            "label": pa.array(outside.labels, mask=outside.labels == UNKNOWN),
            "subject": [subject or None for subject in outside.rows.subjects],
            "unit": outside.overlap.units,
            "left_out": [reason or None for reason in outside.left_out[spec.trial.fold].tolist()],
            **{name: column.take(in_listed_order) for name, column in answers.items()},
        }
        return pa.table(columns, schema=SCHEMA)


def _images(dataset: Dataset) -> int:
    return dataset.counts["test"]


def _precompute(specs: Sequence[TrialSpec]) -> None:
    """Put into the cache what it lacks of these trials' inputs, one backbone after another."""
    by_preparer = defaultdict(list)
    for spec in sorted(specs, key=lambda spec: spec.backbone_key):
        by_preparer[spec.input.preparer].append(spec)
    for preparer, its_specs in by_preparer.items():
        missing = preparer.precomputations([*its_specs])
        if not missing:
            continue
        with progress(preparer.preparing, sum(each.size for each in missing)) as advance:
            for precomputation in missing:
                precomputation.store(precomputation.compute(CPU))
                advance(precomputation.size)
