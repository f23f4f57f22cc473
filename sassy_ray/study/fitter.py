"""The interface for a reasoner that is fitted in one go, with no gradient steps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from torch import nn

# Opens what a row is `told` if it is given the classes' rules. Runs that differ in those are never mixed.
TOLD_RULES = "the rules: "


class Examples(NamedTuple):
    """A whole split, as the reasoner takes it."""

    inputs: np.ndarray
    labels: np.ndarray  # as the complication left them


class FitTask(NamedTuple):
    """All that a fitter is given."""

    train: Examples
    val: Examples
    classes: int
    seed: int
    rules: list[dict[str, Any]]  # the classes' known rules. Empty unless the fitter `takes_rules`.


class Fitter(ABC):
    """Fits an architecture's reasoner without an optimizer, as a search for logic rules does.

    A row whose architecture has one takes no method and has nothing to tune. Its trials have one epoch.
    """

    name: str  # in the manifest
    algorithm_version = 1  # raise it when the same task would give another result
    takes_rules = False  # it is given the classes' rules, and is refused where none are known
    combined_draws = 1  # of a perception with random noise, that its reasoner gets for each image

    @abstractmethod
    def fit(self, reasoner: nn.Module, task: FitTask) -> None:
        """Fit the reasoner in place. All that it learns must be in the reasoner's state dict."""

    def told(self, rules: list[dict[str, Any]]) -> str:
        """Say what it is given besides the training labels, for the report."""
        return ""

    def seconds(self, classes: int) -> float:
        """Estimate how long one core takes to fit, for the display of the time left."""
        return 0.0
