"""Explains a model on images by its main mistake: pictures of it, and maps of what led to it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sassy_ray.analysis.main_mistake import MainMistake, main_mistake
from sassy_ray.analysis.names import GroupTitles
from sassy_ray.analysis.sections import Picture
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.templating import render
from sassy_ray.common.errors import InputError
from sassy_ray.common.seeding import stream
from sassy_ray.diagnosis.base import register
from sassy_ray.diagnosis.explanation import ExplainedImage, Explanation, show_images
from sassy_ray.diagnosis.finished import FinishedSweep, FinishedTrial
from sassy_ray.diagnosis.output import Output
from sassy_ray.diagnosis.pictures import enlarged, thumbnail, with_map
from sassy_ray.runs.diagnoses import StoredDiagnosis
from sassy_ray.runs.records import read_record
from sassy_ray.runs.schemas import TRIAL_PREDICTIONS
from sassy_ray.study.trial import Trial

MAPPED = 3  # mistakes
PICTURED = 6  # images of the main mistake, with a map or without
AVERAGED = 32  # training images, in the cover that stands for a class
PRINTED_SIZE = 16  # cells along a side, of a map in JSON
LEGEND = (
    "What stays lit, inside the outline, led to the answer: covering it turned the model most towards the "
    "other class."
)
GRADIENTS_LEGEND = "Red marks the pixels that counted most, by integrated gradients."


class Mistake(TypedDict):
    """A test image that the model got wrong."""

    image: str
    said: str  # the predicted class's title
    confidence: float  # the probability that the model gave it


class GroupMistakes(TypedDict):
    """The mistakes in a model's weakest group. Runs that have no `more` hold maps of integrated gradients."""

    group: str  # its title. Empty if the model made no mistake there.
    images: list[Mistake]  # each has two pictures: the image, and then its map
    more: NotRequired[list[Mistake]]  # of any seed or fold. Each has one picture, after those of `images`.


class WrongAnswer(NamedTuple):
    """What one trial said of a test image that it got wrong."""

    finished: FinishedTrial
    row: int  # in the test split
    unit: int  # shared by the images of one subject, and by copies
    name: str
    prediction: int
    confidence: float

    def image(self) -> np.ndarray:
        return self.finished.images("test", np.array([self.row]))[0]

    def stored(self) -> Mistake:
        said = self.finished.study.manifest.data.class_title(self.prediction)
        return Mistake(image=self.name, said=said, confidence=self.confidence)


class Mistakes(Explanation[GroupMistakes]):
    """Shows the mistake that the report names, and which parts of the images led to it."""

    name = "mistakes"
    order = 30

    def applies_to(self, finished: FinishedTrial) -> bool:
        return finished.input.reads_images and not finished.input.gives_tables

    def routine_trials(self, sweep: FinishedSweep, examined: Sequence[Trial]) -> list[Trial]:
        """Choose the recommended row, and one trial of each other architecture."""
        chosen = super().routine_trials(sweep, examined)
        best = sweep.recommended_trial
        if best is None:
            return chosen

        def architecture(trial: Trial) -> str:
            return sweep.manifest.models[trial.model].architecture or trial.model

        others = [trial for trial in chosen if architecture(trial) != architecture(best)]
        is_examined = any(trial[:2] == best[:2] for trial in examined)
        return others if is_examined else [best, *others]

    def is_outdated(self, sweep: FinishedSweep, result: StoredDiagnosis[GroupMistakes]) -> bool:
        """Tell whether the report names another group by now. With more rows, its test is stricter."""
        cell = result.trial.model, result.trial.complication
        best = sweep.recommended_trial
        if best is None or best[:2] != cell or "more" not in result.content:
            return False
        main = main_mistake(sweep.study, cell)
        return main is not None and main.group != result.content["group"]

    def compute(self, finished: FinishedTrial) -> StoredDiagnosis[GroupMistakes]:
        from sassy_ray.diagnosis.attribution import occlusion_map

        model = finished.model  # first, since it refuses an unfinished trial
        finished.require_data()
        cell = finished.trial.model, finished.trial.complication
        if not finished.study.finished(cell):
            raise InputError(
                f"the run's results have no finished seed of {cell[0]} yet. Run the sweep's command again."
            )
        main = main_mistake(finished.study, cell)
        if main is None:
            return StoredDiagnosis(finished.trial, self.name, GroupMistakes(group="", images=[], more=[]), [])

        mapped = list(islice(_of_new_units(_wrong_answers(finished, main)), MAPPED))
        cover = class_average(finished, main.label)
        pictures = []
        for answer in mapped:
            image = answer.image()
            weights = occlusion_map(model, image, answer.prediction, main.label, cover)
            pictures += [thumbnail(image), with_map(image, weights)]

        shown = [answer for answer in mapped if answer.prediction == main.taken_for]
        more = list(islice(_of_new_units(_in_all_trials(finished, main), shown), PICTURED - len(shown)))
        pictures += [thumbnail(answer.image()) for answer in more]
        content = GroupMistakes(
            group=main.group,
            images=[answer.stored() for answer in mapped],
            more=[answer.stored() for answer in more],
        )
        return StoredDiagnosis(finished.trial, self.name, content, pictures)

    def explain_image(
        self, finished: FinishedTrial, image: np.ndarray, answer: dict[str, Any]
    ) -> ExplainedImage:
        from sassy_ray.diagnosis.attribution import occlusion_map

        label = answer["label"]
        rival = next(int(each) for each in np.argsort(answer["probabilities"])[::-1] if each != label)
        rival_name = finished.manifest.data.class_name(rival)
        cover = class_average(finished, rival) if finished.has_data else None
        weights = occlusion_map(finished.model, image, label, rival, cover)
        added = {
            "attribution": enlarged(weights, PRINTED_SIZE).round(3).tolist(),
            "rival": rival_name,
            "cover": "own colour" if cover is None else "rival",
        }
        details = []
        if cover is None:
            details.append(f"  Covered in its own colour, as no training image of {rival_name} is cached.")
        prediction = f"class {answer['class']}, and not {rival_name}"
        return ExplainedImage(answer | added, prediction, with_map(image, weights), details, LEGEND)

    def show(self, finished: FinishedTrial, result: StoredDiagnosis[GroupMistakes], output: Output) -> None:
        images = [
            ExplainedImage(dict(mistake), f"taken for {mistake['said']}", mapped, legend=_legend(result))
            for mistake, _, mapped in _with_maps(result)
        ]
        group = result.content["group"]
        if images:
            heading = f"Confident mistakes of {result.trial} where it is weakest, in {group}:"
        else:
            heading = f"{result.trial} made no mistake on the test images of {group or 'its weakest group'}."
        show_images(images, output, heading)

    def pictures_of(self, study: Study, cell: Cell, mistake: MainMistake) -> list[Picture]:
        if study.selection != study.manifest.settings.select:  # the pictures are of other epochs' mistakes
            return []
        said = study.manifest.data.class_title(mistake.taken_for)
        for result in self.results_among(study.pooled_diagnoses):
            if result.trial[:2] == cell and result.content["group"] == mistake.group:
                return [Picture(each["image"], png) for each, png in _plain(result) if each["said"] == said]
        return []

    def html(self, study: Study) -> str:
        by_legend: dict[str, list[StoredDiagnosis[GroupMistakes]]] = {}
        for result in self.results_in(study):
            if result.content["images"]:
                by_legend.setdefault(_legend(result), []).append(result)
        if not by_legend:
            return ""
        return render(
            "sassy_ray.diagnosis", "mistakes.html", study=study, by_legend=by_legend, with_maps=_with_maps
        )


def class_average(finished: FinishedTrial, label: int) -> np.ndarray | None:
    """Return the mean of some of a class's training images, as the trial saw them. None if it saw none.

    As a cover, it asks what the model would say if that spot looked as it does in this class. A plain colour
    would miss a mark that the model notices only by the absence of another.
    """
    train = finished.spec.chosen("train")
    rows = stream(0, "cover").permutation(train.rows[train.labels == label])[:AVERAGED]
    return finished.images("train", rows).mean(0) if len(rows) else None


def answers_on_test(finished: FinishedTrial) -> pa.Table:
    """Return a trial's stored predictions on test, at its selected epoch. It has none if it is unfinished."""
    record = read_record(finished.storage, finished.trial)
    predictions = record.predictions if record else TRIAL_PREDICTIONS.empty_table()
    is_selected = pc.field("selection") == finished.manifest.settings.select
    return predictions.filter(is_selected & (pc.field("split") == "test"))


def _wrong_answers(finished: FinishedTrial, main: MainMistake) -> list[WrongAnswer]:
    """Return a trial's wrong answers in the weakest group: the main mistake first, by their confidence."""
    table = answers_on_test(finished)
    is_wrong = (table["label"].to_numpy() == main.label) & (table["prediction"].to_numpy() != main.label)
    if not is_wrong.any():
        return []
    in_split = finished.spec.chosen("test").rows[is_wrong].tolist()
    units = finished.data.split("test").units
    wrong = table.select(["image", "group", "prediction", "confidence"]).filter(is_wrong).to_pylist()

    titles = GroupTitles(finished.manifest.data)
    is_whole_class = main.group == finished.study.manifest.data.class_title(main.label)
    answers = [
        WrongAnswer(finished, row, int(units[row]), each["image"], each["prediction"], each["confidence"])
        for row, each in zip(in_split, wrong, strict=True)
        if is_whole_class or titles[each["group"]] == main.group
    ]
    return sorted(answers, key=lambda answer: (answer.prediction != main.taken_for, -answer.confidence))


def _in_all_trials(finished: FinishedTrial, main: MainMistake) -> Iterator[WrongAnswer]:
    """Yield the main mistake wherever this trial made it, and then wherever its other seeds and folds did."""
    alike = [each for each in finished.manifest.trials if each[:2] == finished.trial[:2]]
    for trial in sorted(alike, key=lambda trial: trial != finished.trial):
        other = replace(
            finished, trial=trial, given_architecture=finished.architecture, given_study=finished.study
        )
        yield from (answer for answer in _wrong_answers(other, main) if answer.prediction == main.taken_for)


def _of_new_units(answers: Iterable[WrongAnswer], shown: Iterable[WrongAnswer] = ()) -> Iterator[WrongAnswer]:
    """Yield one answer for each subject or picture that is not shown yet, so that the pictures all differ."""
    seen = {answer.unit for answer in shown}
    for answer in answers:
        if answer.unit not in seen:
            seen.add(answer.unit)
            yield answer


def _with_maps(result: StoredDiagnosis[GroupMistakes]) -> list[tuple[Mistake, bytes, bytes]]:
    """Return each mistake that has a map, with its image and that map."""
    mistakes = result.content["images"]
    pairs = result.pictures[: 2 * len(mistakes)]
    return list(zip(mistakes, pairs[0::2], pairs[1::2], strict=True))


def _plain(result: StoredDiagnosis[GroupMistakes]) -> list[tuple[Mistake, bytes]]:
    """Return every mistake with its image."""
    mapped = [(mistake, image) for mistake, image, _ in _with_maps(result)]
    return [*mapped, *zip(result.content.get("more", []), result.pictures[2 * len(mapped) :], strict=True)]


def _legend(result: StoredDiagnosis[GroupMistakes]) -> str:
    return LEGEND if "more" in result.content else GRADIENTS_LEGEND


register(Mistakes())
