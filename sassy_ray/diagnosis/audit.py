"""Audits a trial's training labels, and ranks its images from the most suspect label to the least."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

import numpy as np

from sassy_ray.analysis.formats import records_as_csv
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.templating import render
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import say
from sassy_ray.diagnosis.base import Diagnosis, register
from sassy_ray.diagnosis.finished import FinishedSweep, FinishedTrial
from sassy_ray.diagnosis.labels import estimate_label_errors
from sassy_ray.diagnosis.output import Output
from sassy_ray.diagnosis.pictures import thumbnail
from sassy_ray.methods.base import PLAIN
from sassy_ray.metrics import ACCURACY
from sassy_ray.runs.diagnoses import StoredDiagnosis
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import read_table
from sassy_ray.study.training_set import TrainingSet
from sassy_ray.study.trial import Trial

MAX_PROBABILITIES = 100_000_000  # training images times classes, or classes squared
LOWEST_KAPPA = 0.25  # below it, wrong labels cannot be told from hard images
PICTURES_STORED = 12  # of the most suspect images, for the report
LINES_SHOWN = 20  # images listed in the terminal
ROUTINE_AUDITS = 4  # complications whose labels a sweep audits unasked
ROUTINE_PIXELS = 10**8  # in the training split. With more, a model on pixels is audited only on request.


class AuditedImage(TypedDict):
    """One training image, with the names of its label and of its likeliest class."""

    image: str
    label: str
    suggested: str
    score: float  # the probability that its label is wrong


class AuditCheck(TypedDict):
    """How well an audit did, by the true labels."""

    known: int  # images that have a true label
    wrong: int  # those of them whose label differs from it
    top: int  # how many of them the audit expects to be wrong
    precision: float  # the share that is wrong, among that many of the most suspect
    auc: float  # the area under the ROC curve


class AuditedLabels(TypedDict):
    """What an audit found."""

    images: list[AuditedImage]  # the most suspect first
    estimate: int | None  # of the number of wrong labels, or None if the model is too weak to tell
    has_seen: bool  # whether the model that judges the labels was trained on them
    checked: NotRequired[AuditCheck]  # only if true labels show some labels to be right and some wrong


class Audit(Diagnosis[AuditedLabels]):
    """Judges the training labels by a frozen backbone's features, or else by the trained model's logits."""

    name = "audit"
    noun = "audit"
    heading = "Suspect labels"
    order = 40
    file_names = ("audit.csv",)

    def routine_trials(self, sweep: FinishedSweep, examined: Sequence[Trial]) -> list[Trial]:
        """Choose the best auditor of each complication, where that is cheap and labels may be wrong."""
        audited = {trial.complication for trial in examined}
        considered = set(audited)
        requested = set(sweep.requested_trials)
        chosen = []
        for trial in ranked_auditors(sweep.storage, sweep.manifest):
            if len(audited) >= ROUTINE_AUDITS:
                break
            if trial not in requested or trial.complication in considered:
                continue
            considered.add(trial.complication)
            if _is_worth_auditing(sweep.open(trial)):
                audited.add(trial.complication)
                chosen.append(trial)
        return chosen

    def compute(self, finished: FinishedTrial) -> StoredDiagnosis[AuditedLabels]:
        if not finished.has_complication_code:
            raise InputError(
                f"the run does not keep the code of {finished.trial.complication}, "
                "so it has only the audit that its sweep made. Leave out --model, --seed and --fold."
            )
        data = finished.data
        features, training_set = _training_features(finished)
        errors, suggestions, kappa = estimate_label_errors(features, training_set.labels, data.classes)
        ranking = np.argsort(-errors, kind="stable")

        names = training_set.names.tolist()
        images = [
            AuditedImage(
                image=names[index],
                label=data.class_name(training_set.labels[index]),
                suggested=data.class_name(suggestions[index]),
                score=float(errors[index]),
            )
            for index in ranking
        ]
        content = AuditedLabels(
            images=images,
            estimate=round(errors.sum()) if kappa >= LOWEST_KAPPA else None,
            has_seen=not finished.architecture.frozen and not finished.architecture.fitter,
        )
        # Only from here on are true labels read, to score the ranking.
        stated = data.split("train").truths
        true_labels = training_set.true_labels if stated is None else stated[training_set.rows]
        if check := _check(errors, ranking, training_set.labels, true_labels):
            content["checked"] = check

        most_suspect = finished.images("train", training_set.rows[ranking[:PICTURES_STORED]])
        return StoredDiagnosis(finished.trial, self.name, content, [thumbnail(each) for each in most_suspect])

    def show(self, finished: FinishedTrial, result: StoredDiagnosis[AuditedLabels], output: Output) -> None:
        images = result.content["images"]
        heading = f"{summary(result.content)} That is as {result.trial} sees them."
        lines = [heading]
        for image in images[:LINES_SHOWN]:
            lines.append(
                f"  {image['score']:.3f}  {image['image']}: labelled {image['label']}, {suggestion(image)}"
            )
        if output.as_json:
            say(heading)
        output.answer(lines, images)
        if not output.as_json:
            say(f"--json lists all {len(images):,}.")

    def html(self, study: Study) -> str:
        results = self.results_in(study)
        if not results:
            return ""
        return render(
            "sassy_ray.diagnosis",
            "audit.html",
            study=study,
            results=results,
            summary=summary,
            suggestion=suggestion,
        )

    def files(self, study: Study) -> Mapping[str, bytes]:
        records = []
        for result in self.results_in(study):
            records += [{**result.trial.as_dict(), **image} for image in result.content["images"]]
        if not records:
            return {}
        return {"audit.csv": records_as_csv(records).encode()}


def ranked_auditors(storage: Storage, manifest: Manifest) -> list[Trial]:
    """Return the finished trials, from the best judge of labels to the worst.

    Frozen backbones come first, and models that train nothing last. Then an architecture ranks by the best
    validation accuracy that it reached when trained plainly.
    """

    def architecture_of(row: str) -> str:
        return manifest.models[row].architecture or row

    finished = set()
    best_accuracy = defaultdict[str, float](float)
    for result in read_table(storage, "results").to_pylist():
        finished.add(Trial(result["model"], result["complication"], result["seed"], result["fold"]))
        if manifest.models[result["model"]].method in ("", PLAIN):
            architecture = architecture_of(result["model"])
            best_accuracy[architecture] = max(best_accuracy[architecture], result[ACCURACY.column("val")])

    def rank(trial: Trial) -> tuple[bool, bool, float]:
        model = manifest.models[trial.model]
        is_frozen = model.backbone is not None and model.trainable_parameters < model.parameters
        trains_nothing = model.trainable_parameters == 0
        return not is_frozen, trains_nothing, -best_accuracy[architecture_of(trial.model)]

    return sorted((trial for trial in manifest.trials if trial in finished), key=rank)


def summary(audit: AuditedLabels) -> str:
    """Say how many labels seem wrong, and how well the audit did if true labels can tell."""
    total = len(audit["images"])
    estimate = audit["estimate"]
    if estimate is None:
        sentences = [f"The model is too weak to say how many of {total:,} training labels are wrong."]
    else:
        sentences = [
            f"Roughly {estimate:,} of {total:,} training labels ({estimate / total:.0%}) seem wrong."
        ]
        if audit["has_seen"]:
            sentences.append("A model that trained on them has learned some, so there may be more.")
    if check := audit.get("checked"):
        sentences.append(f"By the true labels, {check['wrong']:,} of {check['known']:,} are.")
        sentences.append(
            f"Of the {check['top']:,} most suspect, {check['precision']:.0%} are wrong, "
            f"and the area under the ROC curve is {check['auc']:.3f}."
        )
    return " ".join(sentences)


def suggestion(image: AuditedImage) -> str:
    """Say what the audit makes of an image's label."""
    if image["suggested"] == image["label"]:
        return "may be right"
    return f"looks like {image['suggested']}"


def _is_worth_auditing(finished: FinishedTrial) -> bool:
    """Tell whether a trial's labels may be wrong, and its model is quick to run on all its images."""
    manifest = finished.manifest
    training_set = finished.spec.chosen("train")
    pixels = len(training_set) * manifest.models[finished.trial.model].training.image_size ** 2
    is_cheap = not finished.input.augments or pixels <= ROUTINE_PIXELS
    has_changed_labels = bool((training_set.labels != training_set.true_labels).any())
    has_real_labels = finished.trial.complication == manifest.base and not manifest.data.rendered
    return is_cheap and (has_changed_labels or has_real_labels)


def _training_features(finished: FinishedTrial) -> tuple[np.ndarray, TrainingSet]:
    """Return the (images, features) that the labels are judged by, and the training set that they are of."""
    import torch

    feed = finished.feed("train")
    classes = finished.manifest.data.classes
    if max(len(feed), classes) * classes > MAX_PROBABILITIES:
        raise InputError(f"an audit takes up to {MAX_PROBABILITIES:,} training images times classes.")
    batches = []
    for indices in torch.arange(len(feed)).split(feed.scoring_batch):
        inputs = feed.inputs(indices)
        batches.append(inputs.flatten(1) if finished.architecture.frozen else finished.logits(inputs))
    return torch.cat(batches).numpy(), feed.chosen


def _check(
    errors: np.ndarray, ranking: np.ndarray, labels: np.ndarray, true_labels: np.ndarray
) -> AuditCheck | None:
    """Score the ranking on the images whose true label is known, unless those are all right or all wrong."""
    from sklearn.metrics import roc_auc_score

    known = ranking[true_labels[ranking] >= 0]
    is_wrong = true_labels[known] != labels[known]
    if is_wrong.all() or not is_wrong.any():
        return None
    top = max(1, round(errors[known].sum()))
    return AuditCheck(
        known=len(known),
        wrong=int(is_wrong.sum()),
        top=top,
        precision=float(is_wrong[:top].mean()),
        auc=float(roc_auc_score(is_wrong, errors[known])),
    )


AUDIT = Audit()
register(AUDIT)
