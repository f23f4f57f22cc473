"""What a report calls rows, classes and groups. No two of a kind ever read the same."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sassy_ray.common.terminal import one_line
from sassy_ray.data.dataset import Dataset
from sassy_ray.runs.manifest import ModelInfo
from sassy_ray.study.architectures import FROZEN_PREFIX, TIMM_PREFIX

# How their authors write some of timm's families. Those of PRETRAININGS name a model, whatever its network.
PRETRAININGS = ("DINOv2", "DINOv3", "CLIP", "SigLIP")
NETWORKS = (
    *("ResNet", "ResNeXt", "DenseNet", "EfficientNet", "MobileNet", "RegNet", "ConvNeXt", "VGG"),
    *("ViT", "DeiT", "BEiT", "Swin", "EVA"),
)
REWEIGHTED = (" + reweighting", ", reweighted")  # the end of a row's title, and of its short name


def short_names(rows: Mapping[str, ModelInfo]) -> dict[str, str]:
    """Name each row as briefly as keeps it apart from the others, as in `DINOv2, reweighted`."""
    backbones = short_backbone_names(rows)
    titles = {}
    for name, info in rows.items():
        title = info.title
        if backbone := backbones.get(info.architecture or name):
            _, plus, method = title.partition(" + ")
            title = backbone + plus + method
        if info.method and title.endswith(REWEIGHTED[0]):
            title = title.removesuffix(REWEIGHTED[0]) + REWEIGHTED[1]
        titles[name] = title
    return distinct_titles(titles)


def short_backbone_names(rows: Mapping[str, ModelInfo]) -> dict[str, str]:
    """Shorten the names of the rows' timm models. Two of one family keep the words that they differ in."""
    families: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for name, info in rows.items():
        architecture = info.architecture or name
        backbone = architecture.removeprefix(FROZEN_PREFIX)
        if backbone.startswith(TIMM_PREFIX) and not info.code:
            network, _, weights = backbone.removeprefix(TIMM_PREFIX).partition(".")
            family, other_words = _family(network)
            training = "fine-tuned" if backbone == architecture else "frozen"
            families[family][architecture] = [*other_words, weights, training]

    names = {}
    for family, words_by_name in families.items():
        shared = set.intersection(*(set(words) for words in words_by_name.values()))
        for architecture, words in words_by_name.items():
            names[architecture] = " ".join([family, *(word for word in words if word and word not in shared)])
    return names


def _family(network: str) -> tuple[str, list[str]]:
    """Split timm's name for a network into what people call it, and the words that they leave out."""
    words = network.split("_")
    for family in PRETRAININGS:
        if family.lower() in words:
            return family, [word for word in words if word != family.lower()]
    left_out = [word for word in words if re.fullmatch(r"patch\d+|224|256|384", word)]
    name = " ".join(word for word in words if word not in left_out)
    for family in NETWORKS:
        if re.match(rf"{family.lower()}(v?\d|\b)", name):
            return family + name[len(family) :], left_out
    return network, []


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
