"""The diagnoses behind `sassy explain`, which say what a model leans on. One applies to each model."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import say
from sassy_ray.data.images import load_images
from sassy_ray.diagnosis.base import DIAGNOSES, Diagnosis
from sassy_ray.diagnosis.finished import FinishedSweep, FinishedTrial
from sassy_ray.diagnosis.output import Output
from sassy_ray.diagnosis.trial_choice import default_complication
from sassy_ray.runs.diagnoses import Content, read_diagnoses
from sassy_ray.study.trial import Trial


class ExplainedImage(NamedTuple):
    """One image's prediction, and what the model went by."""

    answer: dict[str, Any]  # as --json prints it. Its `image` is the image's name.
    prediction: str  # the predicted class, in words
    picture: bytes | None = None  # PNG
    details: Sequence[str] = ()  # lines for the terminal
    legend: str = ""  # how to read the picture


class Explanation(Diagnosis[Content]):
    """A diagnosis that explains a model as a whole, and also its answer on any one image."""

    noun = "explanation"
    heading = "What the models lean on"

    @abstractmethod
    def explain_image(
        self, finished: FinishedTrial, image: np.ndarray, answer: dict[str, Any]
    ) -> ExplainedImage:
        """Add an `attribution` to what `predict` said of a (size, size, 3) image in [0, 1]."""

    def routine_trials(self, sweep: FinishedSweep, examined: Sequence[Trial]) -> list[Trial]:
        """Choose one trial of each model, under the base condition if it has that."""
        explained = {trial.model for trial in examined}
        chosen = []
        for name in _rows_to_explain(sweep):
            if name in explained or sweep.rows[name].architecture.fitter:
                continue
            own = [trial for trial in sweep.requested_trials if trial.model == name]
            complication = default_complication(sweep.manifest, own)
            under_it = [trial for trial in own if trial.complication == complication]
            chosen += under_it[:1]
        return chosen


def _rows_to_explain(sweep: FinishedSweep) -> list[str]:
    """Return the rows that train plainly, or else the first row.

    A row with a method is added if it is on tables, where an explanation is cheap and says what changed.
    """
    names = []
    for name, row in sweep.rows.items():
        is_plain = name == row.architecture.name
        if is_plain or row.input.gives_tables:
            names.append(name)
    return names or list(sweep.rows)[:1]


def explanation_for(finished: FinishedTrial) -> Explanation:
    """Return the explanation that applies to a trial's model."""
    for diagnosis in DIAGNOSES.values():
        if isinstance(diagnosis, Explanation) and diagnosis.applies_to(finished):
            return diagnosis
    raise InputError(f"there is no way to explain {finished.trial.model}. Name another with --model.")


def explain_model(finished: FinishedTrial, output: Output) -> None:
    """Print what a trial's model leans on. A result that its sweep stored needs neither code nor data."""
    for result in read_diagnoses(finished.storage):
        diagnosis = DIAGNOSES.get(result.kind)
        if result.trial == finished.trial and isinstance(diagnosis, Explanation):
            diagnosis.show(finished, result, output)
            return
    explanation = explanation_for(finished)
    explanation.show(finished, explanation.compute(finished), output)


def explain_images(finished: FinishedTrial, paths: Sequence[str], output: Output) -> None:
    """Print a model's answer on each of these files, or of the images in these folders, and its grounds."""
    from sassy_ray.training.trained import named_images

    explanation = explanation_for(finished)
    model = finished.model
    explained = []
    for path in paths:
        for name, picture in named_images(path):
            (answer,) = model.predict(name or "")
            image = load_images([picture], model.image_size)[0] / np.float32(255)
            explained.append(explanation.explain_image(finished, image, answer))
    show_images(explained, output)


def show_images(images: Sequence[ExplainedImage], output: Output, heading: str = "") -> None:
    """Save the images' pictures, and print each one's prediction with where its picture is."""
    by_file = {
        f"{number}-{Path(image.answer['image']).stem}.png": image for number, image in enumerate(images, 1)
    }
    saved = output.save_pictures({file: image.picture for file, image in by_file.items() if image.picture})

    lines = [heading] if heading else []
    answers = []
    for file, image in by_file.items():
        answer = dict(image.answer)
        name = answer["image"]
        if file in saved:
            answer["picture"] = saved[file]
        answers.append(answer)
        lines.append(f"{name}: {image.prediction}  {answer.get('picture', '')}")
        lines += image.details
    if saved:
        say(images[0].legend)
    output.answer(lines, answers)
