"""The script that a user would write instead of a sweep: tuned logistic regressions on cached features.

Usage: python sklearn_sweep.py FOLDER SCORES.csv

FOLDER has an .npz file for each complication, seed and fold, with the features and labels of each split.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import StandardScaler

METHODS = ["erm", "reweight", "logit_adjust", "gce"]
PENALTIES = np.logspace(-4, 1, 6)  # scikit-learn's C. Each fit starts from the one before.
GCE_Q = 0.7


def tuned_fit(file: Path, method: str) -> dict:
    """Fit one method under each penalty, and return the scores of the fit that is best on validation."""
    data = dict(np.load(file))
    scaler = StandardScaler().fit(data["x_train"])
    x = {split: scaler.transform(data[f"x_{split}"]) for split in ("train", "val", "test")}
    y = data["y_train"]
    classes, class_of_image, counts = np.unique(y, return_inverse=True, return_counts=True)
    log_prior = np.log(counts) if method == "logit_adjust" else 0

    class_weight = "balanced" if method == "reweight" else None
    model = LogisticRegression(class_weight=class_weight, warm_start=True, max_iter=1000)

    def score(split: str) -> float:
        predicted = classes[(model.decision_function(x[split]) - log_prior).argmax(1)]
        return balanced_accuracy_score(data[f"y_{split}"], predicted)

    best = {"val": -1.0}
    weights = None
    for penalty in PENALTIES:
        model.set_params(C=penalty).fit(x["train"], y, sample_weight=weights)
        if (val := score("val")) > best["val"]:
            best = {"val": val, "test": score("test")}
        if method == "gce":  # its gradient is cross-entropy's, times the label's probability to the power q
            weights = model.predict_proba(x["train"])[np.arange(len(y)), class_of_image] ** GCE_Q
    return {"data": file.stem, "method": method, **best}


if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).glob("*.npz"))
    fits = Parallel(n_jobs=-1)(delayed(tuned_fit)(file, method) for file in files for method in METHODS)
    scores = pd.DataFrame(fits)
    scores.to_csv(sys.argv[2], index=False)
    print(scores.groupby("method").test.agg(["mean", "std"]))
