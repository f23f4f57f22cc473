"""How a plug-in makes sense of the scene graphs that may come with a dataset's images."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sassy_ray.common.registry import Registry

SceneGraph = dict[str, Any]
RuleTables = list[dict[str, Any]]  # a table for each class, as in a rule file


class AnnotatedImage(NamedTuple):
    """What an annotator is told of one image."""

    name: str
    label: int
    scene: SceneGraph | None
    table: np.ndarray | None


class KnownRules(NamedTuple):
    """The rules that a dataset's classes are known to keep, and the benchmark that has those rules."""

    rules: RuleTables
    benchmark: str


class Annotator(ABC):
    """Turns one kind of scene graph into object tables, confounder flags and class rules."""

    table_shape: tuple[int, ...]

    @abstractmethod
    def understands(self, scene: SceneGraph) -> bool:
        """Tell whether a scene describes its objects in this annotator's terms."""

    @abstractmethod
    def table(self, scene: SceneGraph, where: str) -> np.ndarray:
        """Return a scene's object table as float32, or refuse the scene, which `where` names."""

    @abstractmethod
    def is_rendered(self, start: bytes) -> bool:
        """Tell from the start of a file of scenes whether `sassy render` wrote it."""

    @abstractmethod
    def confounder_flags(self, split: str, images: Iterable[AnnotatedImage], classes: int) -> np.ndarray:
        """Return for each image of a split whether its class's confounder holds: 1, 0 or UNKNOWN."""

    @abstractmethod
    def known_rules(
        self, train: Iterable[AnnotatedImage], count: int, classes: int, rendered_at: Path | None
    ) -> KnownRules:
        """Find the rules that the `count` training images keep. A rendered dataset also gives its path."""

    @abstractmethod
    def read_rules(self, source: str) -> RuleTables:
        """Read class rules from a file, or by their name."""


ANNOTATORS: Registry[Annotator] = Registry("annotator")


def annotator_of(scene: SceneGraph) -> Annotator | None:
    """Return the annotator that understands a scene, or None if the scene describes no objects."""
    return next((annotator for annotator in ANNOTATORS.values() if annotator.understands(scene)), None)


def read_rules(source: str) -> RuleTables:
    """Read the rules that --rules names, in the language of the first annotator."""
    return next(iter(ANNOTATORS.values())).read_rules(source)
