"""Reads a dataset that is laid out in folders: each image with its label and scene graph, checked."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sassy_ray.data.annotations import ANNOTATORS
from sassy_ray.data.catalogue import Catalogue, CataloguedSplit, open_catalogue
from sassy_ray.data.class_folders import label_by_folder, number_class_folders
from sassy_ray.data.files import open_file
from sassy_ray.data.layout import Layout, find_layout, local_path
from sassy_ray.data.listing import ListedImage, Listing
from sassy_ray.data.scene_matching import add_scenes
from sassy_ray.data.sources import Source, named_source

SIGNATURE_BYTES = 200  # at the start of a scenes file, where `sassy render` signs it


def fetch(source: str | Path | Source) -> Path:
    """Return the path of a dataset, after downloading or generating it if it is a named one."""
    if named := named_source(source):
        return named.fetch()
    return local_path(str(source))


def read_split(source: str | Path | Source, split: str, *, labelled: bool = True) -> list[ListedImage]:
    """List one split of a folder, a zip file or a named source. It needs labels only if `labelled`."""
    with open_catalogue(find_layout(fetch(source))) as catalogue:
        _FolderReader(catalogue, labelled).add(split)
        return list(catalogue.images(split))


@contextmanager
def list_folders(layout: Layout) -> Iterator[Listing]:
    """Yield all of a layout's labelled splits. They can be read until the block ends."""
    with open_catalogue(layout) as catalogue:
        reader = _FolderReader(catalogue, labelled=True)
        for split in layout.labelled_splits:
            reader.add(split)
        yield Listing(
            by_split={split: CataloguedSplit(catalogue, split) for split in layout.labelled_splits},
            class_names=reader.class_names(),
            is_rendered=all(reader.is_rendered(split) for split in layout.labelled_splits),
            annotator=catalogue.annotator,
        )


class _FolderReader:
    """Fills a catalogue, a split at a time."""

    def __init__(self, catalogue: Catalogue, labelled: bool) -> None:
        self.catalogue = catalogue
        self.labelled = labelled
        self.folder_classes: dict[str, int] = {}  # the label of each class folder that has a name

    def add(self, split: str) -> None:
        """Add a split's images, and label them by their names, their scenes and their folders."""
        self.catalogue.add_images(split)
        add_scenes(self.catalogue, split)
        if not self.labelled:
            return
        if self.catalogue.folders(split):
            self._label_by_folder(split)
        self.catalogue.require_labels(split)

    def _label_by_folder(self, split: str) -> None:
        """Train's folders number the classes, so train is read also when only another split is asked for."""
        numbered_in = "train" if "train" in self.catalogue.layout.splits else split
        if numbered_in not in self.catalogue.counts:
            self.add(numbered_in)
        if not self.folder_classes:
            self.folder_classes = number_class_folders(self.catalogue, numbered_in)
        label_by_folder(self.catalogue, split, self.folder_classes, numbered_in)

    def class_names(self) -> list[str]:
        """Return the name of each class, or nothing if the classes are only numbered."""
        names = {label: folder for folder, label in self.folder_classes.items()}
        return [names.get(label, str(label)) for label in range(max(names, default=-1) + 1)]

    def is_rendered(self, split: str) -> bool:
        """Tell whether `sassy render` has signed the split's merged scenes file."""
        for kind, path in self.catalogue.layout.files(split):
            if kind == "merged":
                with open_file(self.catalogue.file(path)) as stream:
                    start = stream.read(SIGNATURE_BYTES)
                return any(annotator.is_rendered(start) for annotator in ANNOTATORS.values())
        return False
