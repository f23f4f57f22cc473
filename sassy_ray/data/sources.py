"""Datasets that are known by a name, because they are downloaded or generated."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from sassy_ray.common.registry import Registry
from sassy_ray.data.dataset import Dataset


@dataclass(frozen=True)
class Remote:
    """A file that is downloaded on first use."""

    url: str
    sha256: str | None  # the hash, or its first digits where only those are published; None if unknown
    size: int  # in bytes, roughly, for plans
    option: str  # the option that takes a local copy instead


class Source(ABC):
    """A named dataset that is downloaded or generated on first use."""

    name: str
    image_sizes: tuple[int, ...] = ()  # at which its images are cached, whatever the models need
    is_generated = False

    @property
    @abstractmethod
    def counts(self) -> dict[str, int]:
        """The number of images in each split, which is known before it is fetched."""

    @property
    def recipe(self) -> str:
        """All that a generated dataset is made from. Empty for any other."""
        return ""

    def downloads(self) -> dict[str, int]:
        """Return what `fetch` would download, with the size of each in bytes."""
        return {}

    @abstractmethod
    def fetch(self) -> Path:
        """Download or generate it unless that is done, and return its folder or zip file."""

    def claim(self, dataset: Dataset) -> Dataset:
        """Mark the dataset that was read from its files as coming from this source."""
        return replace(dataset, name=self.name)


# The names that --data takes.
SOURCES: Registry[Source] = Registry("dataset")
# Sources that come in any size. Each is called with the number of images in each split, as keywords.
GENERATORS: Registry[Callable[..., Source]] = Registry("generator")


def named_source(source: str | Path | Source) -> Source | None:
    """Return the Source that is given or named, or None for a path."""
    if isinstance(source, Source):
        return source
    if isinstance(source, str):
        return SOURCES.get(source)
    return None


def source_of(dataset: Dataset) -> Source | None:
    """Return the source that gives a run's data again, or None if the data came from a user's path."""
    if dataset.name in GENERATORS:
        return GENERATORS[dataset.name](**(dataset.source_counts or dataset.counts))
    if dataset.archive_sha256:
        return SOURCES.get(dataset.name)
    return None
