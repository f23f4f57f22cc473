"""A trial's training images, the most suspect label first."""

from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from sassy_ray.common.errors import InputError
from sassy_ray.diagnosis.labels import suspect
from sassy_ray.diagnosis.subject import Subject, png
from sassy_ray.runs.diagnoses import AUDIT, Insight

MAX_CHANCES = 100_000_000  # training images times classes, or classes squared
PICTURES = 12
LEAST_SKILL = 0.25  # below it, wrong labels cannot be told from hard images


def audit(subject: Subject) -> Insight:
    """From a frozen backbone's features, or else from the trained model's logits."""
    data, feed = subject.run.data, subject.feed("train")
    if max(len(feed), data.classes) * data.classes > MAX_CHANCES:
        raise InputError(f"an audit takes up to {MAX_CHANCES:,} training images times classes.")
    batches = map(feed.inputs, torch.arange(len(feed)).split(feed.scoring_batch))
    seen = torch.cat(
        [each.flatten(1) if subject.architecture.frozen else subject.logits(each) for each in batches]
    )
    chosen = feed.chosen
    wrong, suggested, skill = suspect(seen.numpy(), chosen.labels, data.classes)
    order, names = np.argsort(-wrong, kind="stable"), chosen.names.tolist()
    rows = [
        {
            "image": names[n],
            "label": data.class_name(chosen.labels[n]),
            "suggested": data.class_name(suggested[n]),
            "score": float(wrong[n]),
        }
        for n in order
    ]
    content: dict[str, Any] = {
        "images": rows,
        "estimate": round(wrong.sum()) if skill >= LEAST_SKILL else None,
    }
    content["has_seen"] = not subject.architecture.frozen and not subject.architecture.goes_by_rules

    # Only from here on are true labels read, to score the ranking.
    stated = data.split("train").truths
    truths = chosen.true_labels if stated is None else stated[chosen.rows]
    known = order[truths[order] >= 0]
    if 0 < (is_wrong := truths[known] != chosen.labels[known]).sum() < len(known):
        top = max(1, round(wrong[known].sum()))
        content["checked"] = {"known": len(known), "wrong": int(is_wrong.sum()), "top": top}
        content["checked"] |= {
            "precision": is_wrong[:top].mean(),
            "auc": roc_auc_score(is_wrong, wrong[known]),
        }
    return Insight(
        subject.trial, AUDIT, content, list(map(png, subject.images("train", chosen.rows[order[:PICTURES]])))
    )
