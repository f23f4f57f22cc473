"""Each class's recall: the share of its test images that a model gets right."""

from typing import Any, NamedTuple

import numpy as np

from sassy_ray.analysis import captions, caveats
from sassy_ray.analysis.coverage import unit_noun
from sassy_ray.analysis.estimates import Estimate, estimate
from sassy_ray.analysis.estimation import joined_sample
from sassy_ray.analysis.formats import Table, entries
from sassy_ray.analysis.readings import weighted_accuracy
from sassy_ray.analysis.recommendation import recommended
from sassy_ray.analysis.sample import Sample
from sassy_ray.analysis.study import Cell, Study, once_per_study
from sassy_ray.analysis.wording import interval_fields, interval_text, mean_text, share_text, spaced


class ClassRecall(NamedTuple):
    """How a cell did on one class, over all its seeds."""

    label: int
    images: int  # of test
    recall: Estimate
    taken_for: int | None  # the commonest wrong answer. None if there was none.
    share: float  # of the class's images that get that answer


@once_per_study
def recalls(study: Study, cell: Cell) -> list[ClassRecall]:
    """Return the recall of each class that has a test image, in a cell that has a finished trial."""
    results = study.finished(cell).values()
    sample = joined_sample(results)
    answers = [result.answers.unpacked() for result in results]
    labels = answers[0].labels
    predictions = np.array([each.predictions for each in answers])

    found = []
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    for label, images in enumerate(members):
        if len(images) == 0:
            continue
        of_class = Sample.of(sample.units[images], sample.has_subjects, sample.has_folds)
        whole = of_class.strata(labels[images])
        said = predictions[:, images]
        readings = [[weighted_accuracy(of_seed == label, whole, np.ones(1))] for of_seed in said]
        wrong = np.bincount(said[said != label], minlength=1)
        taken_for = int(wrong.argmax()) if wrong.any() else None
        found.append(
            ClassRecall(label, len(images), estimate(of_class, readings), taken_for, wrong.max() / said.size)
        )
    return found


def lowest_first(study: Study, cell: Cell) -> list[ClassRecall]:
    """Return a cell's recalls from the lowest. A tie goes to the larger class."""
    return sorted(recalls(study, cell), key=lambda each: (each.recall.mean, -each.images))


def mistake_text(study: Study, each: ClassRecall) -> str:
    """Name a class's commonest wrong answer, as in `nevus, 4 in 10`. Empty if it has none."""
    if each.taken_for is None:
        return ""
    return f"{study.manifest.data.class_title(each.taken_for)}, {share_text(each.share)}"


def table(study: Study) -> Table:
    """Tabulate the recalls of every row, under the complication that the recommended one has."""
    best = recommended(study)
    if best is None:
        return Table("Recall", "", [], [])
    complication = best.trial.complication
    rows = []
    records = []
    for model in study.finished_models(complication):
        for each in recalls(study, (model, complication)):
            title = study.manifest.data.class_title(each.label)
            labels = entries(study.models[model], title, mistake_text(study, each))
            numbers = entries(mean_text(each.recall), interval_text(each.recall), f"{each.images:,}")
            rows.append([*labels, *numbers, *entries(str(each.recall.seeds))])
            records.append({"model": model, "complication": complication} | _fields(study, each))
    subject = spaced("The share of each class's test images that a row gets right", study.where(complication))
    return Table(
        "Recall",
        f"{subject}. Intervals are over the n seeds and that class's {unit_noun(study)}s.",
        ["Model", "Class", "Main mistake", "Recall", "95% interval", "Images", "n"],
        rows,
        labels=3,
        grouped=True,
        records=records,
        protocol=captions.provenance(study),
        warnings=caveats.warnings(study),
    )


def _fields(study: Study, each: ClassRecall) -> dict[str, Any]:
    data = study.manifest.data
    return {
        "class": data.class_name(each.label),
        "recall": each.recall.mean,
        **interval_fields(each.recall),
        "images": each.images,
        "units": each.recall.units,
        "n": each.recall.seeds,
        "taken_for": None if each.taken_for is None else data.class_name(each.taken_for),
        "taken_for_share": each.share,
    }
