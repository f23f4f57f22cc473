"""Labels the images in a catalogue by the folders that they lie in."""

from sassy_ray.common.errors import InputError
from sassy_ray.data.catalogue import Catalogue, class_number, folder_number


def number_class_folders(catalogue: Catalogue, split: str) -> dict[str, int]:
    """Return the class of each named folder in a split, or nothing if the folders are not names of classes.

    A folder's class is the label that its images have from elsewhere, or else its position in sorted order.
    """
    folders = catalogue.folders(split)
    labelled = {folder: label for folder, label in folders.items() if label is not None}
    numbers = {folder: number for folder in folders if (number := folder_number(folder)) is not None}
    if len(numbers) == len(folders):
        distinct = set(numbers.values())
        if labelled or distinct == set(range(len(distinct))):
            return {}
        # Numbers such as 1 2 3, or 0 90 180, are names.
        return {folder: label for label, folder in enumerate(sorted(numbers, key=numbers.__getitem__))}
    if not labelled:
        return {folder: label for label, folder in enumerate(sorted(folders))}
    if len(folders) == 1:  # just an extra level
        return {}
    if len(set(labelled.values())) < len(folders):
        raise InputError(
            f"the folders in {catalogue.file(catalogue.layout.images_folder(split))} disagree with the "
            "labels in the images' names or scenes. Keep one folder for each class, or none."
        )
    return labelled


def label_by_folder(catalogue: Catalogue, split: str, classes: dict[str, int], numbered_in: str) -> None:
    """Label a split's images by their folders' `classes`, or else by the numbers that the folders have.

    `numbered_in` is the split whose folders gave the classes.
    """
    for folder in catalogue.folders(split):
        if classes and folder not in classes:
            raise InputError(
                f"{catalogue.file(catalogue.layout.images_folder(split))} has a class folder {folder}, and "
                f"{numbered_in} has none of that name. "
                f"Add the class to {numbered_in}, or rename or remove the folder."
            )
    in_folders = "SELECT id, folder FROM images WHERE split = ? AND folder NOT NULL"
    for image_id, folder in catalogue.query(in_folders, split):
        number = classes[folder] if classes else folder_number(folder)
        if number is not None:
            label = class_number(number, f"the folder {folder}")
            catalogue.set_label(image_id, label, f"its folder, {folder},")
