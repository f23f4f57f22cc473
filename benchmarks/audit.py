"""`sassy audit` beside cleanlab, which you must install, on the features of a run with --true-label."""

import argparse

import torch
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler

from sassy_ray.diagnosis.audit import audit
from sassy_ray.diagnosis.requests import subject_of
from sassy_ray.runs.diagnoses import auditors
from sassy_ray.runs.opening import require_manifest
from sassy_ray.runs.storage import Storage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="of a frozen backbone on a table")
    run = require_manifest(storage := Storage(parser.parse_args().run))
    subject = subject_of(storage, run, auditors(storage, run)[0], False, True)
    print(f"sassy audit: {audit(subject).content['checked']['auc']:.3f}")
    feed, train = subject.feed("train"), run.data.split("train")
    raw = feed.inputs(torch.arange(len(feed))).numpy()
    for name, features in ("raw", raw), ("standardised", StandardScaler().fit_transform(raw)):
        for strength in 0.0003, 0.001, 0.003, 0.01:
            model = LogisticRegression(C=strength, max_iter=300)
            chances = cross_val_predict(model, features, train.labels, method="predict_proba")
            kinds = "self_confidence", "normalized_margin"
            scores = (get_label_quality_scores(train.labels, chances, method=kind) for kind in kinds)
            best = max(roc_auc_score(train.labels != train.truths, -each) for each in scores)
            print(f"cleanlab, {name} features, C {strength}, the better of two scores: {best:.3f}")


if __name__ == "__main__":
    main()
