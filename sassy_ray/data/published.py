"""A published dataset, which is downloaded as one archive."""

from dataclasses import dataclass, replace
from pathlib import Path

from sassy_ray.common.errors import InputError
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.download import download, downloaded_sha256, is_downloaded, location
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.sources import Remote, Source


@dataclass(frozen=True)
class PublishedDataset(Source):
    """An archive on the web, with the number of images that its authors give for each split."""

    name: str
    remote: Remote
    published_counts: tuple[int, int, int]  # of the images in train, val and test

    @property
    def counts(self) -> dict[str, int]:
        return dict(zip(SPLITS, self.published_counts, strict=True))

    def downloads(self) -> dict[str, int]:
        if is_downloaded(self.remote):
            return {}
        return {self.remote.url: self.remote.size}

    def fetch(self) -> Path:
        return download(self.remote)

    def claim(self, dataset: Dataset) -> Dataset:
        """Record the archive's checksum, and refuse an archive that has other counts than were published."""
        found = tuple(dataset.source_counts.get(split, 0) for split in SPLITS)
        if found != self.published_counts:
            raise InputError(
                f"{location(self.remote)} holds {found} train, val and test images, "
                f"and {self.name} has {self.published_counts}. "
                "Delete it to download it again, or pass its path to --data to use it as it is."
            )
        return replace(dataset, name=self.name, archive_sha256=downloaded_sha256(self.remote))
