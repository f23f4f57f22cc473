"""Explains a model on images by the pixels behind its most confident mistakes in its worst group."""

from typing import Any, TypedDict

import numpy as np
import pyarrow.compute as pc

from sassy_ray.analysis.study import Study
from sassy_ray.analysis.templating import render
from sassy_ray.diagnosis.base import register
from sassy_ray.diagnosis.explanation import ExplainedImage, Explanation, show_images
from sassy_ray.diagnosis.finished import FinishedTrial
from sassy_ray.diagnosis.output import Output
from sassy_ray.diagnosis.pictures import heat_map, thumbnail
from sassy_ray.metrics import Answers, worst_group
from sassy_ray.runs.diagnoses import StoredDiagnosis
from sassy_ray.runs.records import read_record

MISTAKES_SHOWN = 3


class Mistake(TypedDict):
    """A test image that the model got wrong."""

    image: str
    said: str  # the predicted class's title
    confidence: float  # the probability that the model gave it


class GroupMistakes(TypedDict):
    """A group's most confident mistakes. Each has two pictures: the image, and then its heat map."""

    group: str
    images: list[Mistake]


class Mistakes(Explanation[GroupMistakes]):
    """Shows where a model looked when it was most wrong, by integrated gradients."""

    name = "mistakes"
    order = 30

    def applies_to(self, finished: FinishedTrial) -> bool:
        return not finished.input.gives_tables

    def compute(self, finished: FinishedTrial) -> StoredDiagnosis[GroupMistakes]:
        from sassy_ray.diagnosis.attribution import pixel_attributions

        model = finished.model  # first, since it refuses an unfinished trial
        finished.require_data()
        test_set = finished.spec.chosen("test")
        answers, confidences = _test_answers(finished, test_set.groups)
        group = worst_group(answers)
        wrong = np.flatnonzero((answers.groups == group) & ~answers.is_right)
        most_confident = wrong[np.argsort(-confidences[wrong], kind="stable")[:MISTAKES_SHOWN]]

        mistakes = []
        pictures = []
        for index, image in zip(most_confident, finished.images("test", most_confident), strict=True):
            prediction = int(answers.predictions[index])
            title = finished.manifest.data.class_title(prediction)
            name = str(test_set.names[index])
            mistakes.append(Mistake(image=name, said=title, confidence=float(confidences[index])))
            pictures.append(thumbnail(image))
            pictures.append(heat_map(image, pixel_attributions(model, image, prediction)))
        content = GroupMistakes(group=test_set.group_names[group], images=mistakes)
        return StoredDiagnosis(finished.trial, self.name, content, pictures)

    def explain_image(
        self, finished: FinishedTrial, image: np.ndarray, answer: dict[str, Any]
    ) -> ExplainedImage:
        from sassy_ray.diagnosis.attribution import on_grid, pixel_attributions

        attributions = pixel_attributions(finished.model, image, answer["label"])
        return ExplainedImage(
            answer=answer | {"attribution": on_grid(attributions)},
            prediction=f"class {answer['class']}",
            picture=heat_map(image, attributions),
        )

    def show(self, finished: FinishedTrial, result: StoredDiagnosis[GroupMistakes], output: Output) -> None:
        heat_maps = result.pictures[1::2]
        images = [
            ExplainedImage(dict(mistake), mistake["said"], picture)
            for mistake, picture in zip(result.content["images"], heat_maps, strict=True)
        ]
        group = result.content["group"]
        if images:
            heading = f"The most confident mistakes of {result.trial} where it scored lowest, in {group}:"
        else:
            heading = f"{result.trial} made no mistake on the test images of {group}."
        show_images(images, output, heading)

    def html(self, study: Study) -> str:
        results = [result for result in self.results_in(study) if result.pictures]
        if not results:
            return ""
        return render("sassy_ray.diagnosis", "mistakes.html", study=study, results=results)


def _test_answers(finished: FinishedTrial, groups: np.ndarray) -> tuple[Answers, np.ndarray]:
    """Return the trial's stored answers on test at its selected epoch, and its confidence in each."""
    record = read_record(finished.storage, finished.trial)
    assert record
    is_selected = pc.field("selection") == finished.manifest.settings.select
    rows = record.predictions.filter(is_selected & (pc.field("split") == "test"))
    answers = Answers(rows["label"].to_numpy(), rows["prediction"].to_numpy(), None, groups)
    return answers, rows["confidence"].to_numpy()


register(Mistakes())
