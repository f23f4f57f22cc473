"""Shows the groups that a method such as `xrm` found, and says where it trained plainly instead."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from sassy_ray.analysis.judging_notes import rows_that_find_groups
from sassy_ray.analysis.sections import Finding
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.templating import render
from sassy_ray.analysis.wording import listed, spaced
from sassy_ray.common.errors import InputError
from sassy_ray.common.seeding import stream
from sassy_ray.diagnosis.base import Diagnosis, register
from sassy_ray.diagnosis.finished import FinishedSweep, FinishedTrial
from sassy_ray.diagnosis.output import Output
from sassy_ray.diagnosis.pictures import thumbnail
from sassy_ray.runs.diagnoses import StoredDiagnosis
from sassy_ray.runs.records import read_record
from sassy_ray.study.trial import Trial

CLASSES_SHOWN = 10  # those with the largest minorities
PICTURED_CLASSES = 3
PICTURES = 4  # of each group
MOST_NAMED = 3  # cells in a sentence


class Group(TypedDict):
    """The majority or the minority of a class."""

    images: int
    pictured: dict[str, int]  # the number of each picture, by its image's name


class ClassGroups(TypedDict):
    """How one class's training images were divided."""

    title: str
    majority: Group
    minority: Group


class Division(TypedDict):
    """What one trial found, and what came of it."""

    classes: list[ClassGroups]
    is_used: bool
    by_class: float  # the check's accuracy with each class weighing the same
    by_group: float  # and with each found group


class FoundGroups(Diagnosis[Division]):
    """Draws the groups from the record of one trial in each cell."""

    name = "found_groups"
    noun = "pictures of the found groups"
    heading = "Groups that were found"
    order = 25
    is_headline = True
    runs_the_model = False

    def routine_trials(self, sweep: FinishedSweep, examined: Sequence[Trial]) -> list[Trial]:
        examined_cells = {(trial.model, trial.complication) for trial in examined}
        first_trials: dict[tuple[str, str], Trial] = {}
        for trial in sweep.requested_trials:
            method = sweep.rows[trial.model].method
            if method is not None and method.finds_groups:
                first_trials.setdefault((trial.model, trial.complication), trial)
        return [trial for cell, trial in first_trials.items() if cell not in examined_cells]

    def compute(self, finished: FinishedTrial) -> StoredDiagnosis[Division]:
        record = read_record(finished.storage, finished.trial)
        if record is None or "found_groups" not in record.facts:
            raise InputError("it recorded no groups.")
        found = record.facts["found_groups"]
        finished.require_data()
        train = finished.spec.chosen("train")
        is_minority = np.isin(train.rows, found["minority"])
        rng = stream(finished.trial.seed, "found groups")
        names = train.names
        pictures: list[bytes] = []

        def group(is_member: np.ndarray, wanted: int) -> Group:
            pictured = {}
            members = rng.permutation(np.flatnonzero(is_member))[:wanted]
            for name, image in zip(
                names[members], finished.images("train", train.rows[members]), strict=True
            ):
                pictured[str(name)] = len(pictures)
                pictures.append(thumbnail(image))
            return Group(images=int(is_member.sum()), pictured=pictured)

        classes = []
        minority_sizes = np.bincount(train.labels[is_minority], minlength=train.classes)
        for rank, label in enumerate(np.argsort(-minority_sizes, kind="stable")[:CLASSES_SHOWN].tolist()):
            wanted = PICTURES if rank < PICTURED_CLASSES and minority_sizes[label] else 0
            in_class = train.labels == label
            classes.append(
                ClassGroups(
                    title=finished.manifest.data.class_title(label),
                    majority=group(in_class & ~is_minority, wanted),
                    minority=group(in_class & is_minority, wanted),
                )
            )
        is_used = record.facts["upweighted_images"] > 0
        content = Division(
            classes=classes, is_used=is_used, by_class=found["by_class"], by_group=found["by_group"]
        )
        return StoredDiagnosis(finished.trial, self.name, content, pictures)

    def show(self, finished: FinishedTrial, result: StoredDiagnosis[Division], output: Output) -> None:
        lines = [
            f"{each['title']}: {each['minority']['images']} in the minority, {each['majority']['images']} not"
            for each in result.content["classes"]
        ]
        output.answer(lines, result.content)

    def findings(self, study: Study) -> list[Finding]:
        mended = []
        plain = []
        rows = rows_that_find_groups(study)
        for row, complication in study.finished_cells():
            results = study.finished((row, complication)).values()
            counts = [count for result in results for count in result.upweighted]
            if row not in rows or not counts:
                continue
            title = spaced(study.models[row], study.where(complication))
            if used := [count for count in counts if count]:
                mended.append(f"{title} (about {np.mean(used):,.0f} training images)")
            if 0 in counts:
                plain.append(f"{title}, in {counts.count(0)} of {len(counts)} trials")

        found = []
        if mended:
            detail = f"with no group labels, by {listed(mended, MOST_NAMED, '; ')}."
            found.append(Finding("A minority was found and weighted up,", detail))
        if plain:
            detail = (
                f"for {listed(plain, MOST_NAMED, '; ')}. Either most images break the easiest rule, or "
                "weighting up those that do was not shown to pay on held-out training images. They may have "
                "wrong labels, or be merely hard, or be too few to learn from."
            )
            found.append(Finding("XRM was plain training", detail))
        return found

    def html(self, study: Study) -> str:
        results = self.results_in(study)
        if not results:
            return ""
        return render("sassy_ray.diagnosis", "found_groups.html", study=study, results=results)


register(FoundGroups())
