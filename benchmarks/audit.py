"""Measure how many wrong labels `sassy audit` finds in a run's data, and how many right ones it doubts.

It audits the labels as they are, with and without the data's groups. Unless true labels show some of them to
be wrong, it then makes some wrong itself.
"""

import argparse
import time
from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler

from sassy_ray.diagnosis.audit import SUSPECT, AuditInputs, audit_inputs, check_against, ranked_auditors
from sassy_ray.diagnosis.finished import FinishedTrial
from sassy_ray.diagnosis.labels import estimate_label_errors
from sassy_ray.runs.opening import open_run

SHARE_MADE_WRONG = 0.1
DRAWS = 3  # of the labels that are made wrong
MINORITY = 0.2  # images are a minority if their group holds less than this share of their class
TOP = 20  # of the ranking, as many as the terminal shows
GENERATED_FEATURES = 128
INVERSE_PENALTIES = (0.0003, 0.001, 0.003, 0.01)  # the C of the logistic regression that cleanlab is given


def corrupted(labels: np.ndarray, classes: int) -> Iterator[np.ndarray]:
    """Yield copies of the labels, in each of which some have become another class at random."""
    for seed in range(DRAWS):
        rng = np.random.default_rng(seed)
        chosen = rng.permutation(len(labels))[: round(SHARE_MADE_WRONG * len(labels))]
        changed = labels.copy()
        changed[chosen] = (labels[chosen] + rng.integers(1, classes, len(chosen))) % classes
        yield changed


def minority(true_labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Mark the images whose group is rare in their class."""
    cells = true_labels * (groups.max() + 1) + groups
    return np.bincount(cells)[cells] < MINORITY * np.bincount(true_labels)[true_labels]


def figures(inputs: AuditInputs, classes: int, true_labels: np.ndarray, is_minority: np.ndarray) -> str:
    """Audit some labels, and say how that went."""
    labels = inputs.labels
    started = time.process_time()
    estimate = estimate_label_errors(inputs.features, labels, classes, inputs.units, inputs.groups)
    seconds = time.process_time() - started
    errors = estimate.error_probabilities
    is_suspect = errors > SUSPECT
    is_right = labels == true_labels

    parts = [f"{is_suspect.sum()} suspects of {len(labels)} in {seconds:.1f} core-seconds"]
    if check := check_against(true_labels, labels, errors):
        mended = np.where(is_suspect, estimate.alternatives, labels)
        parts += [
            f"area {check['auc']:.3f}",
            f"recall {check['found'] / check['wrong']:.1%}",
            f"precision {check['found'] / max(1, check['suspects']):.1%}",
            f"wrong labels {check['wrong']}, and {(mended != true_labels).sum()} with every suggestion taken",
        ]
    doubted = np.bincount(labels[is_right], is_suspect[is_right]) / np.bincount(labels[is_right]).clip(1)
    parts.append(f"doubts up to {doubted.max():.1%} of a class's right labels")
    if (is_right_minority := is_minority & is_right).any():
        parts.append(f"and {is_suspect[is_right_minority].mean():.1%} of the minority's")
        parts.append(f"who are {is_right_minority[np.argsort(-errors)[:TOP]].sum()} of the top {TOP}")
    return ", ".join(parts)


def cleanlab_area(features: np.ndarray, labels: np.ndarray, is_wrong: np.ndarray) -> float:
    """Return cleanlab's best area under the ROC curve, over its scores, the penalties and two scalings."""
    from cleanlab.rank import get_label_quality_scores

    areas = []
    for scaled in (features, StandardScaler().fit_transform(features)):
        for c in INVERSE_PENALTIES:
            model = LogisticRegression(C=c, max_iter=300)
            probabilities = cross_val_predict(model, scaled, labels, method="predict_proba")
            for method in ("self_confidence", "normalized_margin"):
                quality = get_label_quality_scores(labels, probabilities, method=method)
                areas.append(roc_auc_score(is_wrong, -quality))
    return max(areas)


def measure(run: str, model: str | None, with_cleanlab: bool) -> None:
    """Print the figures for one run, as its best auditor or the named model sees the images."""
    storage, manifest = open_run(run)
    trial = next(trial for trial in ranked_auditors(storage, manifest) if model in (None, trial.model))
    finished = FinishedTrial(storage, manifest, trial)
    print(f"{run}: {trial}")

    inputs = audit_inputs(finished)
    classes = manifest.data.classes
    training_set = finished.spec.chosen("train")
    true_labels = training_set.true_labels
    if (stated := finished.data.split("train").truths) is not None:
        true_labels = np.where(stated[training_set.rows] >= 0, stated[training_set.rows], true_labels)
    is_minority = minority(true_labels, inputs.groups)

    cases = [("as given", inputs.labels)]
    if (inputs.labels == true_labels).all():
        cases += [
            (f"{SHARE_MADE_WRONG:.0%} made wrong", labels) for labels in corrupted(true_labels, classes)
        ]
    groupings = {"": inputs.groups}
    if is_minority.any():
        groupings[", groups withheld"] = np.zeros_like(inputs.groups)
    for grouping, groups in groupings.items():
        for case, labels in cases:
            changed = inputs._replace(labels=labels, groups=groups)
            print(f"  {case}{grouping}: {figures(changed, classes, true_labels, is_minority)}", flush=True)
    if with_cleanlab and (is_wrong := inputs.labels != true_labels).any():
        print(f"  cleanlab's best area: {cleanlab_area(inputs.features[:], inputs.labels, is_wrong):.3f}")


def measure_generated(images: int, classes: int) -> None:
    """Print the figures for features that scatter around a point for each class."""
    rng = np.random.default_rng(0)
    true_labels = np.arange(images) % classes
    centres = rng.standard_normal((classes, GENERATED_FEATURES), np.float32)
    features = centres[true_labels] + rng.standard_normal((images, GENERATED_FEATURES), np.float32)
    labels = next(corrupted(true_labels, classes))
    inputs = AuditInputs(features, labels, units=np.arange(images), groups=np.zeros(images, int))
    print(f"{classes} classes: {figures(inputs, classes, true_labels, np.zeros(images, bool))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="RUN", help="of frozen backbones")
    parser.add_argument("--model", help="default: the one that `sassy audit` takes")
    parser.add_argument(
        "--cleanlab", action="store_true", help="compare with cleanlab, which you must install"
    )
    parser.add_argument(
        "--generated", nargs=2, type=int, metavar=("IMAGES", "CLASSES"), help="audit generated features"
    )
    options = parser.parse_args()
    if options.generated:
        measure_generated(*options.generated)
    for run in options.runs:
        measure(run, options.model, options.cleanlab)


if __name__ == "__main__":
    main()
