"""Each metric against a case worked by hand, and against scikit-learn."""

import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from sassy_ray import InputError, metrics
from sassy_ray.config.options import Options
from sassy_ray.metrics import (
    ACCURACY,
    AUROC,
    BALANCED_ACCURACY,
    ECE,
    F1,
    METRICS,
    WORST_GROUP,
    Answers,
    Metric,
    measure,
    worst_group,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")  # of absent classes


@st.composite
def some_answers(draw):
    """Answers with many ties, and often with a class that is never a label or never a prediction."""
    classes = draw(st.integers(2, 5))
    image = st.tuples(st.integers(0, classes - 1), *[st.integers(1, 4)] * classes)
    rows = np.array(draw(st.lists(image, min_size=1, max_size=40)))
    labels = rows[:, 0]
    probabilities = (rows[:, 1:] / rows[:, 1:].sum(1, keepdims=True)).astype(np.float32)
    return Answers(labels, probabilities.argmax(1), probabilities, groups=labels)


def in_groups(*groups):
    """Answers from the class, the right answers and the size of each group."""
    rows = [
        (label, label if image < right else label + 1, number)
        for number, (label, right, size) in enumerate(groups)
        for image in range(size)
    ]
    labels, predictions, numbers = np.array(rows).T
    return Answers(labels, predictions, None, numbers)


def test_a_case_worked_by_hand():
    first_class = np.array([0.9, 0.9, 0.3, 0.3, 0.9])
    probabilities = np.stack([first_class, 1 - first_class], axis=1)
    labels = np.array([0, 0, 0, 1, 1])
    answers = Answers(labels, probabilities.argmax(1), probabilities, labels, smallest_group=1)
    assert measure(answers, "val") == pytest.approx(
        {
            "val_acc": 3 / 5,
            "val_worst_group_acc": 1 / 2,
            "val_balanced_acc": (2 / 3 + 1 / 2) / 2,
            "val_f1": (2 / 3 + 1 / 2) / 2,
            "val_auroc": 3.5 / 6,
            "val_ece": 3 / 5 * (0.9 - 2 / 3) + 2 / 5 * (0.7 - 1 / 2),
        }
    )


@settings(max_examples=100)
@given(some_answers())
def test_the_metrics_of_predictions_are_scikit_learns(answers):
    truth = answers.labels, answers.predictions
    assert ACCURACY(answers) == pytest.approx(sk.accuracy_score(*truth))
    assert BALANCED_ACCURACY(answers) == pytest.approx(sk.balanced_accuracy_score(*truth))
    assert F1(answers) == pytest.approx(sk.f1_score(*truth, average="macro", zero_division=0))


@settings(max_examples=100)
@given(some_answers())
def test_auroc_is_scikit_learns(answers):
    labels, probabilities = answers.labels, answers.probabilities
    present = np.unique(labels)
    if len(present) == 1:
        expected = None
    elif probabilities.shape[1] == 2:
        expected = sk.roc_auc_score(labels, probabilities[:, 1])
    elif len(present) == probabilities.shape[1]:
        expected = sk.roc_auc_score(labels, probabilities, multi_class="ovr", average="macro")
    else:  # scikit-learn has no mean over only the classes that are there
        expected = np.mean([sk.roc_auc_score(labels == label, probabilities[:, label]) for label in present])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metrics, "SORTED_AT_ONCE", 50)
        assert AUROC(answers) == pytest.approx(expected)


@given(some_answers())
def test_calibration_error_is_the_mean_gap_over_fifteen_bins(answers):
    confidences = answers.probabilities.max(1)
    expected = 0
    for number in range(15):
        scaled = confidences.astype(float) * 15
        in_bin = (number < scaled) & (scaled <= number + 1)
        if in_bin.any():
            expected += in_bin.mean() * abs(answers.is_right[in_bin].mean() - confidences[in_bin].mean())
    assert ECE(answers) == pytest.approx(expected, abs=1e-6)
    only_confidences = Answers(answers.labels, answers.predictions, None, answers.groups, confidences)
    assert ECE(only_confidences) == ECE(answers)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([(0, 9, 10), (0, 3, 10), (1, 8, 10)], 0.3),
        ([(0, 9, 10), (0, 0, 9), (1, 8, 10)], 0.8),  # a small group is left out
        ([(0, 9, 10), (1, 1, 5), (1, 3, 5)], 0.4),  # a class of small groups counts whole
        ([(0, 9, 10), (1, 8, 10), (2, 0, 2)], 0.8),  # a small class is left out
        ([(0, 10, 10), (0, 10, 10), (1, 0, 9)], None),  # always answering 0 would score 1
        ([(0, 5, 5), (0, 1, 5), (1, 5, 5), (1, 1, 5)], None),
        ([(0, 7, 10)], 0.7),
    ],
)
def test_a_group_under_ten_images_is_never_the_worst(groups, expected):
    assert WORST_GROUP(in_groups(*groups)) == expected


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 14), st.integers(1, 14)), min_size=1, max_size=6))
def test_one_answer_for_all_never_has_a_good_worst_group(groups):
    answers = in_groups(*groups)
    for label in range(3):
        constant = Answers(answers.labels, np.full(len(answers.labels), label), None, answers.groups)
        assert not WORST_GROUP(constant) or np.ptp(answers.labels) == 0


def test_the_group_that_is_explained_is_small_only_if_all_are():
    assert worst_group(in_groups((0, 0, 2), (0, 9, 10), (1, 8, 10))) == 2
    assert worst_group(in_groups((0, 2, 2), (1, 1, 2))) == 1


def test_a_metric_of_probabilities_has_no_score_without_them():
    top = Metric("top", "top probability", "top", lambda a: a.probabilities.max(), needs_probabilities=True)
    zeros = np.zeros(1, int)
    assert top(Answers(zeros, zeros, None, zeros)) is None
    assert top(Answers(zeros, zeros, np.array([[0.75, 0.25]]), zeros)) == 0.75
    assert set(measure(Answers(zeros, zeros, None, zeros), "val")) == {
        "val_acc",
        "val_balanced_acc",
        "val_f1",
    }


@pytest.mark.parametrize(
    "metric", [ACCURACY, BALANCED_ACCURACY, WORST_GROUP, F1, AUROC], ids=lambda m: m.name
)
def test_guessing_scores_what_the_best_of_three_blind_guesses_does(metric):
    rng = np.random.default_rng(0)
    sizes = np.array([14_000, 4_000, 2_000])
    labels = np.repeat(np.arange(3), sizes)
    scores = []
    for shares in ([1, 0, 0], [1 / 3] * 3, sizes / sizes.sum()):
        predictions = rng.choice(3, len(labels), p=shares)
        scores.append(metric(Answers(labels, predictions, np.eye(3)[predictions], labels)))
    assert max(scores) == pytest.approx(metric.guessing(sizes), abs=0.02)


def test_ten_thousand_classes_take_moments():
    rng = np.random.default_rng(0)
    labels = rng.permutation(10_000)[:2_000]
    probabilities = rng.random((len(labels), 10_000), np.float32)
    started = time.process_time()
    scores = measure(Answers(labels, probabilities.argmax(1), probabilities, labels), "val")
    assert time.process_time() - started < 5
    assert scores["val_auroc"] == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("name", "message"),
    [("balanced_accuracy", "Did you mean balanced-accuracy"), ("ece", "ranks no models"), ("", "is empty")],
)
def test_a_name_that_ranks_no_models_is_refused_at_once(name, message):
    with pytest.raises(InputError, match=message):
        Options(metric=name)


def test_the_names_and_columns_are_the_documented_ones():
    assert {name: metric.column("test") for name, metric in METRICS.items()} == {
        "accuracy": "test_acc",
        "worst-group": "test_worst_group_acc",
        "balanced-accuracy": "test_balanced_acc",
        "f1": "test_f1",
        "auroc": "test_auroc",
        "ece": "test_ece",
    }
