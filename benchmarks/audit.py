"""Compare `sassy audit` with cleanlab, which you must install, on the features of a run with --true-label."""

import argparse

import numpy as np
import torch
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler

from sassy_ray.diagnosis.audit import AUDIT, ranked_auditors
from sassy_ray.diagnosis.finished import FinishedTrial
from sassy_ray.runs.opening import open_run

INVERSE_PENALTIES = (0.0003, 0.001, 0.003, 0.01)  # the logistic regression's C


def cleanlab_auc(features: np.ndarray, labels: np.ndarray, is_wrong: np.ndarray, c: float) -> float:
    """Return the area under the ROC curve of the better of cleanlab's two scores."""
    model = LogisticRegression(C=c, max_iter=300)
    probabilities = cross_val_predict(model, features, labels, method="predict_proba")
    areas = []
    for method in ("self_confidence", "normalized_margin"):
        quality = get_label_quality_scores(labels, probabilities, method=method)
        areas.append(roc_auc_score(is_wrong, -quality))
    return max(areas)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="of a frozen backbone on a table")
    storage, manifest = open_run(parser.parse_args().run)
    finished = FinishedTrial(storage, manifest, ranked_auditors(storage, manifest)[0])
    print(f"sassy audit: {AUDIT.compute(finished).content['checked']['auc']:.3f}")

    feed = finished.feed("train")
    train = manifest.data.split("train")
    raw = feed.inputs(torch.arange(len(feed))).numpy()
    for name, features in {"raw": raw, "standardised": StandardScaler().fit_transform(raw)}.items():
        for c in INVERSE_PENALTIES:
            auc = cleanlab_auc(features, train.labels, train.labels != train.truths, c)
            print(f"cleanlab, {name} features, C {c}, the better of two scores: {auc:.3f}")


if __name__ == "__main__":
    main()
