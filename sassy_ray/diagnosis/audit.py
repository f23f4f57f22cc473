"""Audits a trial's training labels, and ranks its images from the most suspect label to the least."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from sassy_ray.analysis.study import Study
from sassy_ray.analysis.templating import render
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import say
from sassy_ray.data.disk_array import LargeArray
from sassy_ray.data.fixing import has_repeated_names
from sassy_ray.diagnosis.audit_table import Record, audit_csv, audit_records, fixes_csv
from sassy_ray.diagnosis.base import Diagnosis, register
from sassy_ray.diagnosis.finished import FinishedSweep, FinishedTrial
from sassy_ray.diagnosis.output import Output
from sassy_ray.diagnosis.pictures import thumbnail
from sassy_ray.methods.base import PLAIN
from sassy_ray.metrics import ACCURACY, Answers, macro_auroc
from sassy_ray.runs.diagnoses import StoredDiagnosis
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import read_table
from sassy_ray.study.trial import Trial

MAX_PROBABILITIES = 100_000_000  # training images times classes, or classes squared
VERSION = 2  # of the algorithm. The first took rare classes and minorities for wrong labels.
SUSPECT = 0.5  # a label that is likelier than this to be wrong is a suspect
PICTURES_STORED = 12  # of the most suspect images, for the report
LINES_SHOWN = 20  # images listed in the terminal
ROUTINE_AUDITS = 4  # complications whose labels a sweep audits unasked
ROUTINE_PIXELS = 10**8  # in the training split. With more, a model on pixels is audited only on request.


class AuditedImage(TypedDict):
    """One training image, with the name of its label."""

    image: str
    label: str
    suggested: str | None  # the likeliest other class, only if the label is a suspect
    score: float  # the probability that its label is wrong
    source_split: NotRequired[str]  # only if the names of training images repeat


class AuditCheck(TypedDict):
    """How well an audit did, by the true labels."""

    known: int  # images that have a true label
    wrong: int  # those of them whose label differs from it
    suspects: int  # those of the known that are suspects
    found: int  # those of the suspects that are wrong
    auc: float  # the area under the ROC curve


class AuditedLabels(TypedDict):
    """What an audit found."""

    images: list[AuditedImage]  # the likeliest to be wrong first
    version: NotRequired[int]  # of the algorithm. The first stored none.
    is_weak: bool  # whether the model cannot tell wrong labels from hard images
    has_seen: bool  # whether the model that judges the labels was trained on them
    checked: NotRequired[AuditCheck]  # only if true labels show some labels to be right and some wrong


class AuditInputs(NamedTuple):
    """All that a trial's training labels are judged by, with an entry for each image."""

    features: LargeArray
    labels: np.ndarray
    units: np.ndarray  # a number that copies, and images of one subject, share
    groups: np.ndarray  # a number for what divides the classes, such as the background


class Audit(Diagnosis[AuditedLabels]):
    """Judges the training labels by a frozen backbone's features, or else by the trained model's logits."""

    name = "audit"
    noun = "audit"
    heading = "Suspect labels"
    order = 40

    def routine_trials(self, sweep: FinishedSweep, examined: Sequence[Trial]) -> list[Trial]:
        """Choose the best auditor of each complication, where that is cheap and labels may be wrong.

        The data's own labels are audited in every fold, since a suggestion may mend only its own fold.
        """

        def scope(trial: Trial) -> tuple[str, int | None]:
            return trial.complication, trial.fold if trial.complication == sweep.manifest.base else None

        audited = {trial.complication for trial in examined}
        considered = set(map(scope, examined))
        requested = set(sweep.requested_trials)
        chosen = []
        for trial in ranked_auditors(sweep.storage, sweep.manifest):
            if trial not in requested or scope(trial) in considered:
                continue
            if trial.complication != sweep.manifest.base and len(audited) >= ROUTINE_AUDITS:
                continue
            considered.add(scope(trial))
            if _is_worth_auditing(sweep.open(trial)):
                audited.add(trial.complication)
                chosen.append(trial)
        return chosen

    def compute(self, finished: FinishedTrial) -> StoredDiagnosis[AuditedLabels]:
        from sassy_ray.diagnosis.labels import estimate_label_errors  # which a report need not load

        if not finished.has_complication_code:
            raise InputError(
                f"the run does not keep the code of {finished.trial.complication}, "
                "so it has only the audit that its sweep made. Leave out --model, --seed and --fold."
            )
        data = finished.data
        features, labels, units, groups = audit_inputs(finished)
        errors, alternatives, is_weak = estimate_label_errors(features, labels, data.classes, units, groups)
        ranking = np.argsort(-errors, kind="stable")

        training_set = finished.spec.chosen("train")
        names = training_set.names.tolist()
        images = [
            AuditedImage(
                image=names[index],
                label=data.class_name(labels[index]),
                suggested=data.class_name(alternatives[index]) if errors[index] > SUSPECT else None,
                score=float(errors[index]),
            )
            for index in ranking
        ]
        if has_repeated_names(finished.manifest.data):
            source_splits = data.split("train").source_splits[training_set.rows[ranking]]
            for image, source_split in zip(images, source_splits.tolist(), strict=True):
                image["source_split"] = source_split
        content = AuditedLabels(
            images=images,
            version=VERSION,
            is_weak=is_weak,
            has_seen=not finished.architecture.frozen and not finished.architecture.fitter,
        )
        # Only from here on are true labels read, to score the ranking.
        stated = data.split("train").truths
        true_labels = training_set.true_labels if stated is None else stated[training_set.rows]
        if check := check_against(true_labels, labels, errors):
            content["checked"] = check

        suspects = ranking[errors[ranking] > SUSPECT]
        most_suspect = finished.images("train", training_set.rows[suspects[:PICTURES_STORED]])
        return StoredDiagnosis(finished.trial, self.name, content, [thumbnail(each) for each in most_suspect])

    def headline(self, result: StoredDiagnosis[AuditedLabels]) -> str:
        """Say what an audit found, and which trial judged the labels."""
        return f"{summary(result.content)} The judge is {result.trial}."

    def show(self, finished: FinishedTrial, result: StoredDiagnosis[AuditedLabels], output: Output) -> None:
        images = listed_images(result.content)
        lines = [self.headline(result)]
        suspects = [image for image in images if image["suggested"] is not None]
        for image in suspects[:LINES_SHOWN]:
            doubt = f"labelled {image['label']}, looks like {image['suggested']}"
            lines.append(f"  {image['score']:.3f}  {image['image']}: {doubt}")
        if output.as_json:
            say(self.headline(result))
        output.answer(lines, images)
        if not output.as_json:
            say(f"--json lists all {len(images):,}.")

    def html(self, study: Study) -> str:
        first_folds: dict[str, StoredDiagnosis[AuditedLabels]] = {}
        for result in self.results_in(study):
            first_folds.setdefault(result.trial.complication, result)
        if not first_folds:
            return ""
        return render(
            "sassy_ray.diagnosis",
            "audit.html",
            study=study,
            results=list(first_folds.values()),
            summary=summary,
            is_current=is_current,
        )

    def files(self, study: Study) -> Mapping[str, bytes]:
        files = {}
        if results := self.results_in(study):
            files["audit.csv"] = table_of(study.manifest, results)
        data = study.manifest.data
        if data.fixes and data.fixes.entries:
            files["fixes.csv"] = fixes_csv(data).encode()
        return files


def records_of(manifest: Manifest, results: Sequence[StoredDiagnosis[AuditedLabels]]) -> list[Record]:
    """Return the rows of the table in which some of a run's audits are reviewed."""
    return audit_records(manifest, {result.trial: listed_images(result.content) for result in results})


def table_of(manifest: Manifest, results: Sequence[StoredDiagnosis[AuditedLabels]]) -> bytes:
    """Return some of a run's audits as the CSV file that --fixes reads."""
    return audit_csv(records_of(manifest, results)).encode()


def ranked_auditors(storage: Storage, manifest: Manifest) -> list[Trial]:
    """Return the finished trials, from the best judge of labels to the worst.

    Frozen backbones come first, and models that train nothing last. Then an architecture ranks by the best
    validation accuracy that it reached when trained plainly. Each fold is ranked by itself, the first first,
    since one fold's val holds another's test images.
    """

    def architecture_of(row: str) -> str:
        return manifest.models[row].architecture or row

    finished = set()
    best_accuracy = defaultdict[tuple[str, int | None], float](float)
    for result in read_table(storage, "results").to_pylist():
        finished.add(Trial(result["model"], result["complication"], result["seed"], result["fold"]))
        if manifest.models[result["model"]].method in ("", PLAIN):
            judge = architecture_of(result["model"]), result["fold"]
            best_accuracy[judge] = max(best_accuracy[judge], result[ACCURACY.column("val")])

    def rank(trial: Trial) -> tuple[int, bool, bool, float]:
        model = manifest.models[trial.model]
        is_frozen = model.backbone is not None and model.trainable_parameters < model.parameters
        trains_nothing = model.trainable_parameters == 0
        accuracy = best_accuracy[architecture_of(trial.model), trial.fold]
        return trial.fold or 0, not is_frozen, trains_nothing, -accuracy

    return sorted((trial for trial in manifest.trials if trial in finished), key=rank)


def is_current(audit: AuditedLabels) -> bool:
    """Tell whether today's algorithm made an audit."""
    return audit.get("version") == VERSION


def listed_images(audit: AuditedLabels) -> list[AuditedImage]:
    """Return an audit's images. Of an outdated audit only the ranking stands, and no suggestion."""
    if is_current(audit):
        return audit["images"]
    return [{**image, "suggested": None} for image in audit["images"]]


def summary(audit: AuditedLabels) -> str:
    """Say how many labels are suspects, and how well the audit did if true labels can tell."""
    total = len(audit["images"])
    if not is_current(audit):
        return (
            f"An earlier release ranked the {total:,} training labels, and was apt to take rare images for "
            "wrong ones, so its suspects are left out. Where the run's data and model are at hand, "
            "`sassy audit` judges them anew."
        )

    suspects = sum(image["suggested"] is not None for image in audit["images"])
    if audit["is_weak"]:
        sentences = [
            f"The audit only ranks the {total:,} training labels: it cannot tell wrong from hard here."
        ]
    elif suspects:
        sentences = [f"The audit doubts {suspects:,} of {total:,} training labels ({suspects / total:.1%})."]
    else:
        sentences = [
            f"The audit doubts none of {total:,} training labels, which does not show all to be right."
        ]
    if audit["has_seen"]:
        sentences.append(
            "It judges by a model that trained on them, and so misses any that the model learned."
        )
    if check := audit.get("checked"):
        sentences.append(f"By the true labels, {check['wrong']:,} of {check['known']:,} are wrong.")
        if check["suspects"]:
            right = check["suspects"] - check["found"]
            sentences.append(f"It doubts {check['found']:,} of those, and {right:,} of the right ones.")
        sentences.append(f"The area under its ranking's ROC curve is {check['auc']:.3f}.")
    return " ".join(sentences)


def _is_worth_auditing(finished: FinishedTrial) -> bool:
    """Tell whether a trial's labels may be wrong, and its model is quick to run on all its images."""
    manifest = finished.manifest
    training_set = finished.spec.chosen("train")
    pixels = len(training_set) * manifest.models[finished.trial.model].training.image_size ** 2
    is_cheap = not finished.input.augments or pixels <= ROUTINE_PIXELS
    has_changed_labels = bool((training_set.labels != training_set.true_labels).any())
    has_real_labels = finished.trial.complication == manifest.base and not manifest.data.rendered
    return is_cheap and (has_changed_labels or has_real_labels)


def audit_inputs(finished: FinishedTrial) -> AuditInputs:
    """Gather what a trial's training labels are judged by. It holds nothing of val, test or true labels."""
    training_set = finished.spec.chosen("train")
    classes = finished.manifest.data.classes
    if max(len(training_set), classes) * classes > MAX_PROBABILITIES:
        raise InputError(f"an audit takes up to {MAX_PROBABILITIES:,} training images times classes.")
    if finished.architecture.frozen:
        features = finished.features("train", np.arange(len(training_set)))
    else:
        features = _training_logits(finished)

    groups_in_a_class = len(training_set.group_names) // classes
    return AuditInputs(
        features=features,
        labels=training_set.labels,
        units=finished.data.split("train").units[training_set.rows],
        groups=training_set.told_groups() % groups_in_a_class,
    )


def _training_logits(finished: FinishedTrial) -> np.ndarray:
    import torch

    feed = finished.feed("train")
    batches = torch.arange(len(feed)).split(feed.scoring_batch)
    return torch.cat([finished.logits(feed.inputs(indices)) for indices in batches]).numpy()


def check_against(true_labels: np.ndarray, labels: np.ndarray, errors: np.ndarray) -> AuditCheck | None:
    """Score an audit on the images whose true label is known, unless those are all right or all wrong."""
    is_known = true_labels >= 0
    is_wrong = true_labels[is_known] != labels[is_known]
    if is_wrong.all() or not is_wrong.any():
        return None
    is_suspect = errors[is_known] > SUSPECT
    return AuditCheck(
        known=int(is_known.sum()),
        wrong=int(is_wrong.sum()),
        suspects=int(is_suspect.sum()),
        found=int((is_suspect & is_wrong).sum()),
        auc=_area_under_roc(errors[is_known], is_wrong),
    )


def _area_under_roc(errors: np.ndarray, is_wrong: np.ndarray) -> float:
    labels = is_wrong.astype(int)
    area = macro_auroc(Answers(labels, labels, np.column_stack([1 - errors, errors]), groups=labels))
    assert area is not None
    return area


AUDIT = Audit()
register(AUDIT)
