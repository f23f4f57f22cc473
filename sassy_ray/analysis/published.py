"""Published studies, whose figures a report quotes beside those of a run that repeats them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sassy_ray.common.registry import REPORT_PLUGINS, Registry
from sassy_ray.data.dataset import Dataset


class Quoted(NamedTuple):
    """A published score, over seeds."""

    mean: float
    spread: float

    def __str__(self) -> str:
        return f"{self.mean:.3f} ± {self.spread:.3f}"


@dataclass(frozen=True, kw_only=True, eq=False)
class PublishedStudy:
    """What a report's own tables and figures take from a paper. A `Section` adds anything more."""

    title: str  # in the middle of a sentence
    is_its_data: Callable[[Dataset], bool]
    models: tuple[str, ...]  # which keep their colours in every report
    seeds: tuple[int, ...]  # which are advised first when a question needs more
    parameters: Mapping[str, tuple[str, str]]  # all and trainable, by model, as printed
    scores: Mapping[tuple[str, str], Mapping[str, Quoted]]  # by (model, complication), and then by column
    weights_names: Mapping[str, str]  # what it calls its pre-trained weights, by their digest
    figure_numbers: Mapping[str, str]  # its number for a figure of the report, by the figure's name


PUBLISHED = Registry[PublishedStudy]("published study", loaders=REPORT_PLUGINS)
