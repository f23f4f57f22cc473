"""The CLEVR-Hans datasets, published and rendered, and what their scene graphs say."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sassy_ray.clevr.scenes import dataset as rendering
from sassy_ray.clevr.scenes.objects import FEATURES, IMAGE_SIZE, SLOTS, describe, scene_table
from sassy_ray.clevr.scenes.rule_file import load_rules
from sassy_ray.clevr.scenes.rules import (
    CLEVR_HANS3,
    CLEVR_HANS7,
    Rules,
    confounder_flag,
    is_stray,
    published_rules,
)
from sassy_ray.common import terminal
from sassy_ray.common.errors import InputError
from sassy_ray.data.annotations import (
    ANNOTATORS,
    AnnotatedImage,
    Annotator,
    KnownRules,
    RuleTables,
    SceneGraph,
)
from sassy_ray.data.dataset import UNKNOWN
from sassy_ray.data.published import PublishedDataset
from sassy_ray.data.sources import GENERATORS, SOURCES, Remote, Source

BUILT_IN_SCENES = "built-in scenes"
PUBLISHED_COUNTS = {"clevr-hans3": (9000, 2250, 2250), "clevr-hans7": (21000, 5250, 5250)}  # images by split
CHECKED_SCENES = 300  # the most training scenes that are held against the published rules
FEW_STRAYS = 5  # with more than one stray scene in this many, it is simply some other dataset

_TUDATALIB = "https://tudatalib.ulb.tu-darmstadt.de/bitstream/handle/tudatalib"
_ARCHIVES = {
    "clevr-hans3": Remote(f"{_TUDATALIB}/2611/CLEVR-Hans3.zip", None, 2_400_000_000, "--data"),
    "clevr-hans7": Remote(f"{_TUDATALIB}/2618/CLEVR-Hans7.zip", None, 5_500_000_000, "--data"),
}


@dataclass(frozen=True)
class Rendered(Source):
    """Scenes that are rendered by CLEVR-Hans3's rules, with this many in each split."""

    train: int
    val: int
    test: int

    name = BUILT_IN_SCENES
    image_sizes = (IMAGE_SIZE,)  # for the report's examples
    is_generated = True

    @property
    def counts(self) -> dict[str, int]:
        return {"train": self.train, "val": self.val, "test": self.test}

    @property
    def recipe(self) -> str:
        return rendering.recipe(self.train, self.val, self.test)

    def fetch(self) -> Path:
        return rendering.builtin(self.train, self.val, self.test)


class ClevrAnnotator(Annotator):
    """Reads CLEVR's scene graphs, and holds them against the rules of CLEVR-Hans."""

    table_shape = (SLOTS, FEATURES)

    def understands(self, scene: SceneGraph) -> bool:
        return "objects" in scene

    def table(self, scene: SceneGraph, where: str) -> np.ndarray:
        try:
            return _checked_table(scene)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(
                f"{where} is not a CLEVR scene graph: {cause}. Repair it, or remove its objects."
            ) from error

    def is_rendered(self, start: bytes) -> bool:
        return b'"renderer_version"' in start

    def confounder_flags(self, split: str, images: Iterable[AnnotatedImage], classes: int) -> np.ndarray:
        """Take a flag from the scene if it states one, and else from the published rules.

        A stray scene, which breaks those rules, shows that they are not the split's own. They then give none.
        """
        rules = published_rules(classes)
        stated_flags = []
        all_flags = []
        strays = []
        scenes = 0
        for image in images:
            stated = inferred = None
            if image.scene:
                scenes += 1
                scene = image.scene | {"class_id": image.label}
                if is_stray(scene, rules):
                    strays.append(image.name)
                stated = confounder_flag(scene, True, rules)
                inferred = confounder_flag(scene, bool(strays), rules)
            stated_flags.append(_as_number(stated))
            all_flags.append(_as_number(inferred))

        if 0 < len(strays) <= scenes / FEW_STRAYS:
            benchmark = "CLEVR-Hans7" if rules is CLEVR_HANS7 else "CLEVR-Hans3"
            terminal.warn(
                f"{split} follows {benchmark}'s rules but for {terminal.count(len(strays), 'scene')}, "
                f"such as {strays[-1]}, so results will not say where its confounders hold."
            )
        return np.array(stated_flags if strays else all_flags, np.int8)

    def known_rules(
        self, train: Iterable[AnnotatedImage], count: int, classes: int, rendered_at: Path | None
    ) -> KnownRules:
        """Return the rules that the data was rendered from, or else CLEVR-Hans's if its scenes keep them."""
        published = published_rules(classes)
        keeps_published = classes == len(published.classes) and _keeps(published, train, count)
        benchmark = "clevr-hans3" if keeps_published and published is CLEVR_HANS3 else ""

        rules = rendering.rules_of(rendered_at) if rendered_at else None
        if rules is None and keeps_published:
            rules = published
        if rules is None or len(rules.classes) != classes:
            return KnownRules([], benchmark)
        return KnownRules(rules.tables, benchmark)

    def read_rules(self, source: str) -> RuleTables:
        return load_rules(source).tables


def _checked_table(scene: SceneGraph) -> np.ndarray:
    """Return a scene's object table, or raise an error that says what is wrong with the scene."""
    if not isinstance(scene["objects"], list):
        raise ValueError("its objects are not a list")
    vectors = [thing["3d_coords"] for thing in scene["objects"]]
    vectors += [scene["directions"]["right"], scene["directions"]["front"]]
    for vector in vectors:
        is_triple = isinstance(vector, list) and len(vector) == 3
        if not is_triple or any(type(number) not in (int, float) for number in vector):
            raise ValueError(f"{vector!r} is not a list of three numbers")
    with np.errstate(all="ignore"):
        table = scene_table(scene)
    if not np.isfinite(table).all():
        raise ValueError("a coordinate is not a finite number")
    return table


def _as_number(flag: object) -> int:
    """Return 1 for a true flag, 0 for a false one, and UNKNOWN for anything else that a file may hold."""
    if flag in (True, False):
        return int(bool(flag))
    return UNKNOWN


def _keeps(rules: Rules, train: Iterable[AnnotatedImage], count: int) -> bool:
    """Tell whether all images have a table, and an even sample of them keeps the rules and confounders."""
    step = count // CHECKED_SCENES + 1
    for index, image in enumerate(train):
        if image.table is None:
            return False
        if index % step == 0:
            rule = rules.classes[image.label]
            things = describe(image.table)
            if not rule.met_by(things) or rule.confounder_holds(things) is False:
                return False
    return True


ANNOTATORS.register("clevr", ClevrAnnotator())
GENERATORS.register(BUILT_IN_SCENES, Rendered)
for name, remote in _ARCHIVES.items():
    SOURCES.register(name, PublishedDataset(name, remote, PUBLISHED_COUNTS[name]))
