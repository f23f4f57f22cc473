"""Render a dataset of scenes into a folder, in the CLEVR-Hans layout."""

import json
import math
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from sassy_ray.clevr.scenes import sampler
from sassy_ray.clevr.scenes.patterns import Pattern
from sassy_ray.clevr.scenes.rules import CLEVR_HANS3, SWITCHES, ClassRule, Rules
from sassy_ray.common.cache import cache_dir, digest
from sassy_ray.common.errors import InputError
from sassy_ray.common.machine import cores
from sassy_ray.common.seeding import stream
from sassy_ray.common.terminal import count, progress
from sassy_ray.common.threads import in_threads
from sassy_ray.data.recipes import write_recipe

RENDERER_VERSION = 1  # raise it whenever a seed gives other scenes or pixels, so that caches are not reused
MAX_IMAGES = 2_000_000  # in one dataset
SCRATCH_PREFIX = ".rendering-"  # starts the name of the folder that holds an unfinished dataset
INFO_CHARACTERS = 10**7  # how much of a merged scenes file is read to find its "info"
# Fields of the rules that a scenes file leaves out when they have these values.
OMITTED_DEFAULTS = (
    ("row", 0),
    ("also_class", None),
    ("also_share", 0),
    *((name, False) for name in SWITCHES),
)


def render_dataset(
    out: Path,
    train: int,
    val: int,
    test: int,
    seed: int = 0,
    rules: Rules = CLEVR_HANS3,
    threads: int | None = None,
) -> None:
    """Render this many images for each split into `out`, a new or empty folder.

    The classes take turns. A scene depends only on the rules, the seed, its split and its name, and never
    on `threads` or on the sizes of the splits.
    """
    sizes = {"train": train, "val": val, "test": test}
    total = train + val + test
    if min(sizes.values()) < 0 or total == 0:
        raise InputError(
            f"cannot render {train} train, {val} val and {test} test images: no count may be negative, and "
            "one must be above 0."
        )
    if total > MAX_IMAGES:
        raise InputError(f"that is {total:,} images, and the limit is {MAX_IMAGES:,}. Ask for fewer.")
    sampler.check(rules)
    try:
        if out.exists() and not _is_empty_folder(out):
            raise InputError(f"{out} exists and is not an empty folder. Name a new one, or remove it first.")
        out.mkdir(parents=True, exist_ok=True)
        # Splits appear only when all are whole, so an interrupted render is never read as a small dataset.
        with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=out) as scratch:
            with progress(f"Rendering {count(total, 'scene')}", total) as advance:
                for split, size in sizes.items():
                    if size > 0:
                        _render_split(Path(scratch), split, size, seed, rules, threads or cores(), advance)
            write_recipe(Path(scratch), recipe(train, val, test, seed, rules))
            for path in sorted(Path(scratch).iterdir()):
                path.rename(out / path.name)
    except OSError as error:
        raise InputError(f"cannot write the dataset to {out}: {error.strerror or error}.") from error


def recipe(train: int, val: int, test: int, seed: int = 0, rules: Rules = CLEVR_HANS3) -> str:
    """Say what a rendered dataset is made from. Runs are continued and pooled by it, so its form is fixed."""
    named = "clevr-hans3" if rules == CLEVR_HANS3 else digest(_rules_as_json(rules))
    return f"renderer {RENDERER_VERSION}, rules {named}, seed {seed}, {train} / {val} / {test}"


def builtin_folder(train: int, val: int, test: int, seed: int = 0) -> Path:
    """Return where in the cache a CLEVR-Hans3 dataset of this size belongs, without rendering it."""
    return cache_dir() / "scenes" / f"v{RENDERER_VERSION}-train{train}-val{val}-test{test}-seed{seed}"


def builtin(train: int, val: int, test: int, seed: int = 0) -> Path:
    """Return the folder of a CLEVR-Hans3 dataset of this size, rendering it into the cache on first use."""
    folder = builtin_folder(train, val, test, seed)
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():  # another process may have rendered it while this one waited
            unfinished = folder.with_suffix(".partial")
            shutil.rmtree(unfinished, ignore_errors=True)
            render_dataset(unfinished, train, val, test, seed)
            unfinished.rename(folder)
    return folder


def planned_confounder(rules: Rules, split: str, label: int, index: int) -> bool | None:
    """Return whether the confounder must hold or fail in a class's `index`th scene; None leaves it random."""
    if split == "test" or not rules.classes[label].confounded:
        return None
    # Among any first n scenes, it holds in n times the rate, rounded to a whole scene.
    held_before = math.floor(index * rules.confounder_rate + 0.5)
    held_after = math.floor((index + 1) * rules.confounder_rate + 0.5)
    return held_after > held_before


def rules_of(folder: Path) -> Rules | None:
    """Return the class rules that a folder was rendered from, or None if it does not record any."""
    try:
        with _merged_file(folder, "train").open() as merged:
            start = merged.read(INFO_CHARACTERS)
        info, _ = json.JSONDecoder().raw_decode(start, len('{"info": '))
        classes = tuple(_class_from_json(fields) for fields in info["rules"]["classes"])
        return Rules.of_tables(Rules(classes).tables)  # going through their words checks them
    except (OSError, ValueError, LookupError, TypeError, InputError):
        return None


def _rules_as_json(rules: Rules) -> dict[str, Any]:
    def without_defaults(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        return dict(field for field in fields if field not in OMITTED_DEFAULTS)

    return asdict(rules, dict_factory=without_defaults)


def _class_from_json(fields: Mapping[str, Any]) -> ClassRule:
    patterns = []
    for pattern in fields["patterns"]:
        required = tuple((attribute, value) for attribute, value in pattern["required"])
        confounder = tuple((attribute, value) for attribute, value in pattern["confounder"])
        patterns.append(Pattern(required, confounder, pattern.get("row", 0)))
    return ClassRule(**{**fields, "patterns": tuple(patterns)})


def _is_empty_folder(path: Path) -> bool:
    """Return whether a path is a folder that holds at most what a killed render left behind."""
    return path.is_dir() and all(child.name.startswith(SCRATCH_PREFIX) for child in path.iterdir())


def _merged_file(root: Path, split: str) -> Path:
    return root / split / f"CLEVR_HANS_scenes_{split}.json"


def _render_split(
    root: Path, split: str, size: int, seed: int, rules: Rules, threads: int, advance: Callable[[float], None]
) -> None:
    """Render one split's scenes, and write their graphs to its merged file as they finish."""
    (root / split / "images").mkdir(parents=True)
    (root / split / "scenes").mkdir()
    info = {"renderer_version": RENDERER_VERSION, "seed": seed, "rules": _rules_as_json(rules)}
    # The tracer releases the GIL, so threads fill the cores and share one compilation.
    graphs = in_threads(partial(_render_scene, root, split, seed, rules), range(size), threads, batch=1)
    with closing(graphs), _merged_file(root, split).open("w") as merged:
        merged.write(f'{{"info": {json.dumps(info)}, "scenes": [')
        for number, graph in graphs:
            if number > 0:
                merged.write(", ")
            merged.write(graph)
            advance(1)
        merged.write("]}")


def _render_scene(root: Path, split: str, seed: int, rules: Rules, number: int) -> str:
    """Write the image and the scene file of a split's `number`th scene, and return its graph as JSON."""
    # Importing Numba takes a second, which a dataset that is already in the cache should not cost.
    from sassy_ray.clevr.scenes.scene import make_scene

    index, label = divmod(number, len(rules.classes))
    rng = stream(seed, "scene", split, label, index)
    holds = planned_confounder(rules, split, label, index)
    also_share = rules.classes[label].also_share
    with_also = also_share > 0 and rng.random() < also_share
    image, graph = make_scene(rules, label, holds, rng, with_also)

    name = f"CLEVR_Hans_classid_{label}_{index:06d}"
    graph |= {"image_filename": f"{name}.png", "image_index": index, "split": f"classid_{label}"}
    text = json.dumps(graph)
    image.save(root / split / "images" / f"{name}.png", compress_level=3)
    (root / split / "scenes" / f"{name}.json").write_text(text)
    return text
