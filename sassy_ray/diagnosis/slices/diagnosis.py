"""The diagnosis behind `sassy slices`: which model it examines, and how its result is told."""

from collections.abc import Mapping, Sequence
from typing import Any

from sassy_ray.analysis.coverage import unit_noun
from sassy_ray.analysis.formats import records_as_csv
from sassy_ray.analysis.sections import Finding
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.templating import render
from sassy_ray.analysis.wording import in_words, seeds_text, spaced
from sassy_ray.common.cache import digest
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import count, say
from sassy_ray.config.presets import OWN
from sassy_ray.diagnosis.audit import ROUTINE_PIXELS
from sassy_ray.diagnosis.base import Diagnosis, register
from sassy_ray.diagnosis.finished import FinishedSweep, FinishedTrial
from sassy_ray.diagnosis.output import Output
from sassy_ray.diagnosis.slices.content import FEWEST_TO_CONFIRM, WeakSlice, WeakSlices
from sassy_ray.diagnosis.slices.image_facts import FILE
from sassy_ray.diagnosis.slices.mends import mend
from sassy_ray.runs.checksums import checksum
from sassy_ray.runs.diagnoses import StoredDiagnosis
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import listed_trials, read_table
from sassy_ray.study.trial import Trial

COLUMNS = ("model", "complication", "slice", "class", "description", "accuracy", "low", "high", "images")
JSON_KEYS = ("class", "description", "accuracy", "images")
CONFIRM_ANEW = "A mend prompted by this test split is best confirmed on new images."
NO_FACTS = (
    "The run does not keep its table's other columns or its images' sizes, so those were not searched. "
    "Run the sweep's command again, with --data, to add them."
)


class Slices(Diagnosis[WeakSlices]):
    """Examines a model under one complication, in all its seeds and folds. The first trial stands for all."""

    name = "slices"
    noun = "weak slices"
    heading = "Weak slices"
    order = 20

    def routine_trials(self, sweep: FinishedSweep, examined: Sequence[Trial]) -> list[Trial]:
        """Choose the recommended row, except with the paper's presets or a tiny test."""
        if sweep.manifest.preset != OWN.name or sweep.manifest.data.tested < 2 * FEWEST_TO_CONFIRM:
            return []
        best = sweep.recommended_trial
        if best is None or best in examined or not _is_quick(sweep, best):
            return []
        return [best]

    def is_outdated(self, sweep: FinishedSweep, result: StoredDiagnosis[WeakSlices]) -> bool:
        """Tell whether another row is recommended by now, or it has more seeds, or the table has changed."""
        if result.trial not in self.routine_trials(sweep, examined=[]):
            return True
        return result.content["made_from"] != _made_from(sweep.storage, result.trial)

    def compute(self, finished: FinishedTrial) -> StoredDiagnosis[WeakSlices]:
        if not finished.has_complication_code:
            raise InputError(
                f"the run does not keep the code of {finished.trial.complication}, so nothing can tell "
                "which images its models were shown. Name another with --complication."
            )
        from sassy_ray.diagnosis.slices.describing import examine  # which a report need not load

        content, pictures = examine(finished, _made_from(finished.storage, finished.trial))
        return StoredDiagnosis(finished.trial, self.name, content, pictures)

    def headline(self, manifest: Manifest, result: StoredDiagnosis[WeakSlices]) -> str:
        """Say whose slices were looked for, where, and how many were confirmed."""
        text = f"{result.trial.model} under {result.trial.complication}: {summary(result.content)}"
        return f"{text} {NO_FACTS}" if lacks_facts(manifest, result.content) else text

    def show(self, finished: FinishedTrial, result: StoredDiagnosis[WeakSlices], output: Output) -> None:
        data = finished.manifest.data
        unit = "subject" if data.subject_count else "distinct picture"
        lines = [self.headline(finished.manifest, result)]
        for weak in result.content["slices"]:
            lines.append(f"  {data.class_title(weak['label'])}: {weak['description']}")
            lines.append(f"    {figures(weak, unit)}")
        if output.as_json:
            say(lines[0])
        records = slice_records(finished.manifest, result)
        output.answer(lines, [{key: record[key] for key in JSON_KEYS} for record in records])

    def findings(self, study: Study) -> list[Finding]:
        found = []
        for result in self.results_in(study):
            if not result.content["slices"] or result.content["selection"] != study.selection:
                continue
            worst, *others = result.content["slices"]
            model = spaced(study.models[result.trial.model], study.where(result.trial.complication))
            advice = mend(study, result.trial, worst, result.content["data_path"])
            sentences = [f"{worst['description']}.", figures(worst, unit_noun(study))]
            if others:
                sentences.append(f"The report shows {count(len(others), 'more slice')}.")
            point = f"{model} is weak on part of {study.manifest.data.class_title(worst['label'])}:"
            found.append(Finding(point, spaced(*sentences, advice.text, CONFIRM_ANEW), advice.command))
        return found

    def html(self, study: Study) -> str:
        pages = []
        for result in self.results_in(study):
            content = result.content
            page = render(
                "sassy_ray.diagnosis",
                "slices.html",
                study=study,
                trial=result.trial,
                content=content,
                summary=summary(content),
                slices=_as_shown(study, result),
                warning=NO_FACTS if lacks_facts(study.manifest, content) else "",
                confirm_anew=CONFIRM_ANEW,
            )
            pages.append(page)
        return "".join(pages)

    def files(self, study: Study) -> Mapping[str, bytes]:
        rows = []
        for result in self.results_in(study):
            for record in slice_records(study.manifest, result):
                images = record.pop("images")
                rows += [record | {"image": image} for image in images]
        return {"slices.csv": records_as_csv(rows).encode()} if rows else {}


def slice_records(manifest: Manifest, result: StoredDiagnosis[WeakSlices]) -> list[dict[str, Any]]:
    """Return the `COLUMNS` of each slice, worst first."""
    return [
        {
            "model": result.trial.model,
            "complication": result.trial.complication,
            "slice": number,
            "class": manifest.data.class_name(weak["label"]),
            "description": weak["description"],
            "accuracy": weak["accuracy"],
            "low": weak["low"],
            "high": weak["high"],
            "images": weak["images"],
        }
        for number, weak in enumerate(result.content["slices"], 1)
    ]


def _is_quick(sweep: FinishedSweep, trial: Trial) -> bool:
    """Tell whether a search is quick beside the training. It may have to run a backbone on the CPU."""
    model = sweep.manifest.models[trial.model]
    is_fine_tuned = model.backbone is not None and model.trainable_parameters == model.parameters
    pixels = sum(sweep.manifest.data.counts.values()) * model.training.image_size**2
    if not is_fine_tuned or pixels <= ROUTINE_PIXELS:
        return True
    return set(read_table(sweep.storage, "results")["device"].to_pylist()) == {"cpu"}


def _made_from(storage: Storage, trial: Trial) -> str:
    alike = sorted(each for each in listed_trials(storage) if each[:2] == trial[:2])
    return digest(alike, checksum(storage.read(FILE) or b""))


def lacks_facts(manifest: Manifest, content: WeakSlices) -> bool:
    """Tell whether a search went without facts that a sweep could store."""
    return not content["has_facts"] and has_own_files(manifest)


def has_own_files(manifest: Manifest) -> bool:
    """Tell whether a run's data is a user's table or class folders, as opposed to the paper's scenes."""
    return manifest.preset == OWN.name or manifest.data.columns is not None


def summary(content: WeakSlices) -> str:
    """Say how many slices were confirmed, and where they were looked for."""
    if content["is_guesswork"]:
        return "No slice was looked for, since nothing better than chance was learned."
    places = ["plain properties of the images", "clusters of look-alikes"]
    if content["columns"]:
        places.insert(0, f"unused columns ({in_words(content['columns'])})")
    searched = f"The search covered {in_words(places)}, by the answers of {seeds_text(content['seeds'])}."
    if not content["tested"]:
        return f"No slice was both suspect and large enough to test. {searched}"
    tested = count(content["tested"], "candidate")
    if not content["slices"]:
        return f"No weak slice was confirmed among {tested}. A small test set can miss one. {searched}"
    confirmed = count(len(content["slices"]), "distinct weak slice")
    return f"Of {tested}, the test images confirm {confirmed}. {searched}"


def figures(weak: WeakSlice, unit: str) -> str:
    """Give a slice's size and accuracy, beside the accuracy of the rest of its class."""
    interval = f"{weak['low']:.2f} to {weak['high']:.2f}"
    if weak["units"] < len(weak["images"]):
        interval += f", over {count(weak['units'], unit)}"
    size = count(len(weak["images"]), "test image")
    return (
        f"Accuracy is {weak['accuracy']:.2f} ({interval}) on those {size}, "
        f"and {weak['other_accuracy']:.2f} on the other {weak['other_images']:,} of the class."
    )


def _as_shown(study: Study, result: StoredDiagnosis[WeakSlices]) -> list[dict[str, object]]:
    """Give each slice its sentences and its pictures, for the template."""
    data = study.manifest.data
    pictures = iter(result.pictures)
    shown: list[dict[str, object]] = []
    for weak in result.content["slices"]:
        text = figures(weak, unit_noun(study))
        if data.classes > 2:
            text += f" The commonest wrong answer is {data.class_title(weak['taken_for'])}."
        shown.append(
            {
                "title": data.class_title(weak["label"]),
                "description": weak["description"],
                "text": text,
                "advice": mend(study, result.trial, weak, result.content["data_path"]),
                "examples": [(each, next(pictures)) for each in weak["examples"]],
                "ordinary": [(each, next(pictures)) for each in weak["ordinary"]],
            }
        )
    return shown


SLICES = Slices()
register(SLICES)
