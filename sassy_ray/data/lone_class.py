"""Lists a dataset that is a single class folder with subfolders, such as `melanoma/patient_7/left.png`.

Alone, those subfolders look like class folders. Only the names of a run's classes tell that they are not.
"""

import posixpath
from collections import defaultdict
from collections.abc import Callable

from sassy_ray.common.errors import InputError
from sassy_ray.data.catalogue import canonical
from sassy_ray.data.columns import NO_GROUP, NO_SUBJECT, Columns
from sassy_ray.data.folder_levels import FolderLevels
from sassy_ray.data.listing import ListedImage, Listing

CLASS_LEVEL = "folder1"
SUBJECT_LEVEL = "folder2"


def lone_class(levels: FolderLevels, given: Columns, is_class: Callable[[str], bool]) -> str | None:
    """Return the class whose folder encloses every image, unless the folders within it are the classes."""
    if not levels.levels:
        return None
    folders = {canonical(posixpath.dirname(image.path)) for image in levels.images}
    enclosing = set.intersection(*(set(folder.split("/")) for folder in folders))
    name = next(filter(is_class, sorted(enclosing)), None)
    if name is None:
        return None
    inner = {folder for image in levels.images for folder in image.folders}
    if not any(map(is_class, inner)):
        return name
    if given.subject == [SUBJECT_LEVEL] and SUBJECT_LEVEL not in levels.levels:
        return name
    if given.label:
        return None
    raise InputError(
        f"{levels.tree.path}: the class could be {name}, which holds every image, or "
        f"{levels.describe('folder1')}. If those are subjects, pass --label {CLASS_LEVEL} --subject "
        f"{SUBJECT_LEVEL}. If they are the classes, pass --label {CLASS_LEVEL} alone."
    )


def list_lone_class(levels: FolderLevels, name: str, given: Columns) -> Listing:
    """List every image as of that class. Its subfolders are the subjects, unless there are to be none."""
    has_subjects = given.subject != [NO_SUBJECT]
    shared = posixpath.commonpath(posixpath.dirname(image.path) for image in levels.images)
    by_split = defaultdict(list)
    for image in levels.images:
        listed = ListedImage(
            name=canonical(image.path.removeprefix(shared).lstrip("/")),
            label=0,
            scene=None,
            file=levels.tree.file(image.path),
            subject=image.folders[0] if has_subjects and image.folders else "",
        )
        by_split[image.split].append(listed)
    subject = SUBJECT_LEVEL if has_subjects else NO_SUBJECT
    columns = Columns(label=CLASS_LEVEL, group=[NO_GROUP], subject=[subject])
    return Listing(by_split=dict(by_split), class_names=[name], columns=columns)
