"""Each metric against a case worked by hand, and against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score

from sassy_ray.metrics import ACCURACY, WORST_GROUP, Answers, Metric, measure, worst_group


def test_a_case_worked_by_hand():
    labels, predictions = np.array([0, 0, 0, 1, 1]), np.array([0, 0, 1, 1, 0])
    answers = Answers(labels, predictions, None, groups=np.array([0, 0, 0, 3, 3]))
    assert measure(answers, "val").items() >= {"val_acc": 3 / 5, "val_worst_group_acc": 1 / 2}.items()
    assert worst_group(answers) == 3


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(0, 9)), min_size=1))
def test_accuracies_are_scikit_learns(images):
    labels, predictions, groups = np.array(images).T
    answers = Answers(labels, predictions, None, groups)
    by_group = [accuracy_score(labels[groups == each], predictions[groups == each]) for each in set(groups)]
    assert ACCURACY(answers) == pytest.approx(accuracy_score(labels, predictions))
    assert WORST_GROUP(answers) == pytest.approx(min(by_group))


def test_a_metric_of_probabilities_has_no_score_without_them():
    top = Metric("top", "top probability", "top", lambda a: a.probabilities.max(), needs_probabilities=True)
    zeros = np.zeros(1, int)
    assert top(Answers(zeros, zeros, None, zeros)) is None
    assert top(Answers(zeros, zeros, np.array([[0.75, 0.25]]), zeros)) == 0.75
