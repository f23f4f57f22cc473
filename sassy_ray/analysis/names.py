"""Titles for users' names, which keep apart those that differ only in what a reader cannot see."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sassy_ray.common.terminal import one_line
from sassy_ray.data.dataset import Dataset


def distinct_names(names: Sequence[str]) -> list[str]:
    """Put each name on one line. One that would then look like another is quoted, with escapes."""
    uses = Counter(_as_it_looks(name) for name in names)
    titles = []
    for name in names:
        looks = _as_it_looks(name)
        if uses[looks] > 1 and name != looks:
            titles.append(ascii(name).replace("  ", r" \x20"))  # a page shows two spaces as one
        else:
            titles.append(one_line(name))
    return titles


def distinct_titles(titles: Mapping[str, str]) -> dict[str, str]:
    """Put the titles of models or complications on one line, and add the name where two look the same."""
    names = dict(zip(titles, distinct_names(list(titles)), strict=True))
    titles = {name: " ".join(title.split()) or names[name] for name, title in titles.items()}
    uses = Counter(_as_it_looks(title) for title in titles.values())
    return {
        name: title if uses[_as_it_looks(title)] == 1 else f"{title} [{names[name]}]"
        for name, title in titles.items()
    }


def with_distinct_names(stored: Dataset) -> Dataset:
    """Return a dataset whose classes and groups have the names that a report shows."""
    return replace(
        stored,
        class_names=distinct_names(stored.class_names),
        group_values=distinct_names(stored.group_values),
    )


class GroupTitles:
    """Gives the title of a group from the name that its predictions store."""

    def __init__(self, stored: Dataset) -> None:
        shown = with_distinct_names(stored)
        self._classes = {
            stored.class_title(label): shown.class_title(label) for label in range(stored.classes)
        }
        self._groups = dict(
            zip(stored.group_names(stored.attributes), shown.group_names(shown.attributes), strict=True)
        )

    def __getitem__(self, name: str) -> str:
        if name in self._groups:
            return self._groups[name]
        of_class, comma, attribute = name.rpartition(", ")  # as a complication names the groups it plants
        return one_line(self._classes.get(of_class, of_class) + comma + attribute)


def _as_it_looks(name: str) -> str:
    """Return what a reader sees of a name: its printable characters, in words that one space divides."""
    spaced = " ".join(unicodedata.normalize("NFC", name).split())
    return " ".join("".join(char for char in spaced if char.isprintable()).split())
