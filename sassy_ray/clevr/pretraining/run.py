"""Run a recipe's stages in a folder: checkpoints, TensorBoard logs, and at the end the weights."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from filelock import FileLock, Timeout
from safetensors.torch import save_file
from torch.utils.tensorboard import SummaryWriter

from sassy_ray.clevr.models.slot_attention import SlotAttention
from sassy_ray.clevr.pretraining.encoder_stage import EncoderStage
from sassy_ray.clevr.pretraining.examples import Examples, load_examples
from sassy_ray.clevr.pretraining.paper_stage import PaperStage
from sassy_ray.clevr.pretraining.recipes import MaskRecipe, Recipe
from sassy_ray.clevr.pretraining.scoring import mean_score, perceive
from sassy_ray.clevr.pretraining.slot_stage import SlotStage
from sassy_ray.clevr.pretraining.stage import Stage, load_checkpoint, save_checkpoint, saved_step
from sassy_ray.common.cache import atomic
from sassy_ray.common.errors import InputError
from sassy_ray.common.seeding import derive, stream
from sassy_ray.common.terminal import progress, say, warn
from sassy_ray.training.device import configure, limit_threads

WEIGHTS = "slot_attention.safetensors"
MARKER = ".pretraining"  # the lock, which also marks a folder as ours
SAVE_EVERY = 30.0  # seconds
VALIDATE_EVERY = 600.0  # seconds
LOG_EVERY = 50  # steps
VALIDATION_IMAGES = 300

AnyStage = TypeVar("AnyStage", bound=Stage)


def pretrain(data: str, out: Path, recipe: Recipe, seed: int = 0, device: str = "auto") -> Path:
    """Train on the data's train split, continuing from what `out` holds. Returns the weights file."""
    chosen = _device(device)
    try:
        if out.exists() and not (out / MARKER).exists() and (not out.is_dir() or any(out.iterdir())):
            raise InputError(f"--out {out} is neither empty nor a pre-training folder. Name a new one.")
        say(f"Reading {data}")
        examples = load_examples(data, "train", masks=isinstance(recipe, MaskRecipe))
        (out / MARKER).mkdir(parents=True, exist_ok=True)
        with FileLock(out / MARKER / "lock", timeout=0):
            model = _Run(out, seed, _validation(data)).follow(recipe, examples, chosen)
            with atomic(out / WEIGHTS) as scratch:
                save_file({name: t.cpu().contiguous() for name, t in model.state_dict().items()}, scratch)
    except Timeout as error:
        raise InputError(f"another `sassy pretrain` is using {out}. Wait for it, or name another.") from error
    except OSError as error:
        raise InputError(f"cannot write to --out {out}: {error.strerror or error}.") from error
    return out / WEIGHTS


@dataclass(frozen=True)
class _Run:
    out: Path
    seed: int
    validation: Examples | None

    def follow(self, recipe: Recipe, examples: Examples, device: torch.device) -> SlotAttention:
        shared = {"seed": self.seed, "data": examples.digest()[:16]}
        settings = shared | asdict(recipe)
        ours = ("encoder", "slots") if isinstance(recipe, MaskRecipe) else ("paper",)
        for path in self.out.glob("*.checkpoint"):
            if path.stem not in ours:
                raise InputError(f"{self.out} holds a run of another recipe. Use another --out.")
        saved_step(self._checkpoint(ours[-1]), settings)  # a mismatch should not wait for the stages before
        if not isinstance(recipe, MaskRecipe):
            return self._train(lambda: PaperStage(examples, recipe, self.seed, device), settings).result()
        # The encoder does not depend on the slots' settings, so a finished one serves several.
        first = shared | {"encoder_steps": recipe.encoder_steps}
        encoder = self._train(lambda: EncoderStage(examples, recipe.encoder_steps, device), first)
        return self._train(lambda: SlotStage(encoder, recipe.slot_steps, self.seed), settings).result()

    def _checkpoint(self, stage: str) -> Path:
        return self.out / f"{stage}.checkpoint"

    def _train(self, build: Callable[[], AnyStage], settings: dict[str, Any]) -> AnyStage:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(derive(self.seed, "pretraining"))
            stage = build()
        path = self._checkpoint(stage.name)
        if start := saved_step(path, settings):
            load_checkpoint(path, stage)
            say(f"{path} has {start} of {stage.steps} steps done")
        if start == stage.steps:
            return stage
        saved = validated = time.monotonic()
        recent: list[dict[str, float]] = []
        with (
            SummaryWriter(self.out / "tensorboard" / stage.name, purge_step=start + 1) as log,
            progress(f"Training: {stage.name}", stage.steps, start) as advance,
        ):
            for step in range(start, stage.steps):
                recent.append(stage.take_step(step, stream(self.seed, stage.name, step)))
                done, now = step + 1, time.monotonic()
                if not math.isfinite(sum(recent[-1].values())):
                    raise InputError(
                        f"the loss is not finite at step {done}. Use another --out, with another --seed or, "
                        "for --recipe paper, a lower --lr."
                    )
                last = done == stage.steps
                if last or done % LOG_EVERY == 0:
                    for name in recent[0]:
                        log.add_scalar(f"loss/{name}", np.mean([losses[name] for losses in recent]), done)
                    log.add_scalar("rate", stage.rate(step), done)
                    recent.clear()
                if last or now - saved > SAVE_EVERY:
                    save_checkpoint(path, stage, done, settings)
                    saved = now
                if last or now - validated > VALIDATE_EVERY:
                    self._validate(stage, done, log)
                    validated = now
                advance(1)
        return stage

    def _validate(self, stage: Stage, step: int, log: SummaryWriter) -> None:
        if self.validation is None or isinstance(stage, EncoderStage):  # whose slots are still untrained
            return
        tables = perceive(stage.result(), self.validation.images, 1, self.seed)
        scores = mean_score(tables, self.validation.tables)
        for name, value in scores.items():
            log.add_scalar(f"val/{name}", value, step)
        say(f"Step {step}: val object_accuracy {scores['object_accuracy']:.3f}")


def _validation(data: str) -> Examples | None:
    try:
        return load_examples(data, "val", limit=VALIDATION_IMAGES)
    except InputError as error:
        warn(f"training goes on without validation scores, as {error}")
        return None


def _device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: torch finds no GPU. Pass --device cpu.")
    return configure(limit_threads(), gpu_fraction=name != "cpu" and torch.cuda.is_available())
