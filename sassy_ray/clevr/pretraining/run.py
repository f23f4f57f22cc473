"""Runs a recipe's stages in a folder, which gets checkpoints, TensorBoard logs, and at last the weights."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch.utils.tensorboard import SummaryWriter

from sassy_ray.clevr.models.slot_attention import SlotAttention
from sassy_ray.clevr.pretraining.checkpoints import load_checkpoint, save_checkpoint, saved_step, tensors_file
from sassy_ray.clevr.pretraining.encoder_stage import EncoderStage
from sassy_ray.clevr.pretraining.examples import SceneImages, load_examples
from sassy_ray.clevr.pretraining.paper_stage import PaperStage
from sassy_ray.clevr.pretraining.recipes import MaskRecipe, PaperRecipe, Recipe
from sassy_ray.clevr.pretraining.scoring import mean_score, perceive
from sassy_ray.clevr.pretraining.slot_stage import SlotStage
from sassy_ray.clevr.pretraining.stage import Stage
from sassy_ray.common.environment import NO_GPUS, environment
from sassy_ray.common.errors import InputError
from sassy_ray.common.seeding import derive, stream
from sassy_ray.common.terminal import progress, say, warn
from sassy_ray.runs.ledger import Ledger
from sassy_ray.runs.storage import Storage
from sassy_ray.training.device import configure, limit_threads

WEIGHTS = "slot_attention.safetensors"
MARKER = ".pretraining"  # the folder of the lock, which also marks its parent as ours
SAVE_EVERY = 30.0  # seconds
VALIDATE_EVERY = 600.0  # seconds
LOG_EVERY = 50  # steps
VALIDATION_IMAGES = 300


def pretrain(data: str, out: Path, recipe: Recipe, seed: int = 0, device: str = "auto") -> Path:
    """Train Slot Attention on a dataset's train split, and return the file of its weights.

    Parameters:
        data: a folder, zip file or named dataset that has scene graphs.
        out: a new or empty folder, or one that holds a run to continue.
        recipe: a `MaskRecipe` or a `PaperRecipe`.
        seed: of the initial weights and of every batch.
        device: `auto`, `cpu` or `cuda`.

    Example:
        weights = pretrain("scenes", Path("runs/pretrain"), MaskRecipe())
    """
    # Adam asks for the current GPU's stream even on a CPU, which takes memory there.
    with environment(NO_GPUS if device == "cpu" else {}):
        return _pretrain_on(_device(device), data, out, recipe, seed)


def _pretrain_on(device: torch.device, data: str, out: Path, recipe: Recipe, seed: int) -> Path:
    ledger = Ledger(Storage(out), "", "weights")
    try:
        _require_own_folder(out)
        if ledger.exists():
            ledger.refuse_foreign([WEIGHTS])
        say(f"Reading {data}")
        examples = load_examples(data, "train", masks=isinstance(recipe, MaskRecipe))
        (out / MARKER).mkdir(parents=True, exist_ok=True)
        with FileLock(out / MARKER / "lock", timeout=0):
            run = _Pretraining(out, examples, _validation_set(data), seed, device)
            model = run.follow(recipe)
            # An earlier release kept no ledger, so weights without one may be its own.
            ledger.write({WEIGHTS: tensors_file(model.state_dict())}, adopts=lambda name: not ledger.exists())
    except Timeout as error:
        raise InputError(f"another `sassy pretrain` is using {out}. Wait for it, or name another.") from error
    except OSError as error:
        raise InputError(f"cannot write to --out {out}: {error.strerror or error}.") from error
    return out / WEIGHTS


@dataclass(frozen=True)
class _Pretraining:
    """A run in a locked folder."""

    out: Path
    examples: SceneImages
    validation: SceneImages | None
    seed: int
    device: torch.device

    def follow(self, recipe: Recipe) -> SlotAttention:
        """Train what is left of a recipe's stages, and return the model."""
        if isinstance(recipe, MaskRecipe):
            return self._with_masks(recipe)
        return self._as_in_the_paper(recipe)

    def _as_in_the_paper(self, recipe: PaperRecipe) -> SlotAttention:
        settings = self._common_settings() | asdict(recipe)
        self._require_same_run([PaperStage.name], settings)
        with self._seeded():
            stage = PaperStage(self.examples, recipe, self.seed, self.device)
        self._train(stage, settings)
        return stage.result()

    def _with_masks(self, recipe: MaskRecipe) -> SlotAttention:
        common = self._common_settings()
        settings = common | asdict(recipe)
        self._require_same_run([EncoderStage.name, SlotStage.name], settings)

        with self._seeded():
            encoder = EncoderStage(self.examples, recipe.encoder_steps, self.device)
        # The encoder does not depend on the slots' settings, so a finished one serves several.
        self._train(encoder, common | {"encoder_steps": recipe.encoder_steps})

        with self._seeded():
            slots = SlotStage(encoder, recipe.slot_steps, self.seed)
        self._train(slots, settings)
        return slots.result()

    def _common_settings(self) -> dict[str, Any]:
        return {"seed": self.seed, "data": self.examples.digest()[:16]}

    def _require_same_run(self, stages: list[str], settings: dict[str, Any]) -> None:
        """Refuse another recipe's checkpoints, or a last stage with other settings, before any training."""
        for path in self.out.glob("*.checkpoint"):
            if path.stem not in stages:
                raise InputError(f"{self.out} holds a run of another recipe. Use another --out.")
        saved_step(self._checkpoint(stages[-1]), settings)

    def _checkpoint(self, stage: str) -> Path:
        return self.out / f"{stage}.checkpoint"

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        """Seed the initial weights, and leave the caller's random numbers as they were."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(derive(self.seed, "pretraining"))
            yield

    def _train(self, stage: Stage, settings: dict[str, Any]) -> None:
        """Take the steps that the stage's checkpoint lacks."""
        path = self._checkpoint(stage.name)
        start = saved_step(path, settings)
        if start > 0:
            load_checkpoint(path, stage)
            say(f"{path} has {start} of {stage.steps} steps done")
        if start == stage.steps:
            return

        saved_at = validated_at = time.monotonic()
        unlogged: list[dict[str, float]] = []
        with (
            SummaryWriter(self.out / "tensorboard" / stage.name, purge_step=start + 1) as log,
            progress(f"Training: {stage.name}", stage.steps, start) as advance,
        ):
            for step in range(start, stage.steps):
                losses = stage.take_step(step, stream(self.seed, stage.name, step))
                done = step + 1
                _require_finite(losses, done)
                unlogged.append(losses)

                is_last = done == stage.steps
                now = time.monotonic()
                if is_last or done % LOG_EVERY == 0:
                    for name in losses:
                        log.add_scalar(f"loss/{name}", np.mean([each[name] for each in unlogged]), done)
                    log.add_scalar("rate", stage.learning_rate(step), done)
                    unlogged.clear()
                if is_last or now - saved_at > SAVE_EVERY:
                    save_checkpoint(path, stage, done, settings)
                    saved_at = now
                if is_last or now - validated_at > VALIDATE_EVERY:
                    self._validate(stage, done, log)
                    validated_at = now
                advance(1)

    def _validate(self, stage: Stage, step: int, log: SummaryWriter) -> None:
        """Score the model on the validation set, unless there is none or its slots are still untrained."""
        if self.validation is None or isinstance(stage, EncoderStage):
            return
        tables = perceive(stage.result(), self.validation.images, draws=1, seed=self.seed)
        scores = mean_score(tables, self.validation.tables)
        for name, value in scores.items():
            log.add_scalar(f"val/{name}", value, step)
        say(f"Step {step}: val object_accuracy {scores['object_accuracy']:.3f}")


def _require_own_folder(out: Path) -> None:
    if not out.exists() or (out / MARKER).exists():
        return
    if not out.is_dir() or any(out.iterdir()):
        raise InputError(f"--out {out} is neither empty nor a pre-training folder. Name a new one.")


def _require_finite(losses: dict[str, float], step: int) -> None:
    if not math.isfinite(sum(losses.values())):
        raise InputError(
            f"the loss is not finite at step {step}. Use another --out, with another --seed or, "
            "for --recipe paper, a lower --lr."
        )


def _validation_set(data: str) -> SceneImages | None:
    try:
        return load_examples(data, "val", limit=VALIDATION_IMAGES)
    except InputError as error:
        warn(f"training goes on without validation scores, as {error}")
        return None


def _device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: torch finds no GPU. Pass --device cpu.")
    uses_gpu = name != "cpu" and torch.cuda.is_available()
    return configure(limit_threads(), 1.0 if uses_gpu else 0.0)
