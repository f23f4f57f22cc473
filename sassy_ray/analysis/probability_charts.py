"""The page's charts of the recommended row's probabilities: its ROC curves and its calibration."""

import math
from typing import NamedTuple

import numpy as np

from sassy_ray.analysis.calibration import confidence_bins
from sassy_ray.analysis.canvas import COLOURS
from sassy_ray.analysis.charts import Chart, Panels, Series, share_axis
from sassy_ray.analysis.coverage import covered
from sassy_ray.analysis.estimation import score
from sassy_ray.analysis.roc import FALSE_POSITIVE_RATES, mean_curves
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.wording import estimate_text, mean_text, spaced
from sassy_ray.common.terminal import count
from sassy_ray.metrics import ACCURACY, AUROC, SMALLEST_GROUP

SIDE = 240  # of each chart, in pixels
DIAGONAL = Series([0, 1], [0, 1], "#999", line="dotted")


class Captioned(NamedTuple):
    """A chart and what it shows."""

    panels: Panels
    caption: str


def roc(study: Study, cell: Cell) -> Captioned | None:
    """Chart each class's curve, or those of the classes with the least area. None if a trial has none."""
    of_seeds = [result.roc for result in study.finished(cell).values() if result.roc]
    auroc = score(study, cell, AUROC)
    if auroc is None:
        return None
    curves = mean_curves(of_seeds)
    sizes = study.test_class_sizes[curves.labels]
    is_rough = np.minimum(sizes, study.test_class_sizes.sum() - sizes) < SMALLEST_GROUP
    shown = np.sort(np.lexsort([curves.areas, is_rough])[: len(COLOURS)])

    series = [DIAGONAL]
    legend = {}
    for index, colour in zip(shown, COLOURS, strict=False):
        rates = [0, *curves.true_positive_rates[index]]
        line = "dotted" if is_rough[index] else "solid"
        series.append(Series([0, *FALSE_POSITIVE_RATES], rates, colour, line=line))
        fact = count(sizes[index], "image") if is_rough[index] else f"{curves.areas[index]:.2f}"
        title = study.manifest.data.class_title(curves.labels[index])
        legend[f"{title} ({fact})" if len(shown) > 1 else title] = {"color": colour, "marker": "s"}

    sentences = [
        f"AUROC is {estimate_text(auroc, covered(study, auroc))}.",
        "Each curve sets one class against the rest, as the mean over seeds.",
        "Brackets give its area." if len(shown) > 1 and not is_rough[shown].all() else "",
    ]
    if len(shown) < len(curves.labels):
        sentences.append(f"Of {len(curves.labels):,} classes, these have the least, partly by luck.")
    if is_rough[shown].any():
        sentences.append(f"A dotted curve has under {SMALLEST_GROUP} images on one side, so it says little.")
    if study.folds:
        sentences.append("The probabilities of a seed's folds are pooled.")
    axes = share_axis("False positive rate"), share_axis("True positive rate")
    return Captioned(Panels([Chart("", *axes, series, SIDE, SIDE)], legend), spaced(*sentences))


def calibration(study: Study, cell: Cell) -> Captioned:
    """Chart how often a cell's answers are right, against the probability that it gave them."""
    bins = confidence_bins(study, cell)
    confidences = [each.confidence for each in bins]
    accuracies = [each.accuracy.mean for each in bins]
    intervals = [each.accuracy.interval or (math.nan, math.nan) for each in bins]
    points = Series(confidences, accuracies, "#0072B2", "o", "solid", intervals)
    chart = Chart("", share_axis("Confidence"), share_axis("Share right"), [DIAGONAL, points], SIDE, SIDE)

    accuracy = score(study, cell, ACCURACY)
    assert accuracy is not None
    size = count(study.manifest.data.tested // len(bins), "test image")
    caption = spaced(
        f"Its mean confidence is {np.mean(confidences):.2f}, and its accuracy is {mean_text(accuracy)}.",
        f"Each dot holds about {size} of like confidence.",
        "A dot under the diagonal means that it is too sure.",
        "Bars are 95% intervals." if accuracy.interval else "",
    )
    return Captioned(Panels([chart]), caption)
