"""Write rendered scenes in the CLEVR-Hans layout."""

import json
import math
import shutil
import tempfile
from contextlib import closing, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from sassy_ray.clevr.scenes import sampler
from sassy_ray.clevr.scenes.patterns import Pattern, Traits
from sassy_ray.clevr.scenes.rules import CLEVR_HANS3, ClassRule, Rules
from sassy_ray.common.cache import cache_dir
from sassy_ray.common.errors import InputError
from sassy_ray.common.machine import cores
from sassy_ray.common.seeding import stream
from sassy_ray.common.terminal import count, progress
from sassy_ray.common.threads import in_threads

RENDERER_VERSION = 1  # raise it whenever a seed gives other scenes or pixels, so that caches are not reused
MAX_IMAGES = 2_000_000
SCRATCH = ".rendering-"
INFO_CHARACTERS = 10**7


def render_dataset(
    out: Path,
    train: int,
    val: int,
    test: int,
    seed: int = 0,
    rules: Rules = CLEVR_HANS3,
    threads: int | None = None,
) -> None:
    """Render that many images per split into `out`, a new or empty folder. Classes take turns.

    A scene depends only on the rules, the seed and its name, never on `threads` or on the splits' sizes.
    """
    sizes = {"train": train, "val": val, "test": test}
    if min(sizes.values()) < 0 or not any(sizes.values()):
        raise InputError(
            f"cannot render {train} train, {val} val and {test} test images: no count may be negative, and "
            "one must be above 0."
        )
    if sum(sizes.values()) > MAX_IMAGES:
        raise InputError(
            f"that is {sum(sizes.values()):,} images, and the limit is {MAX_IMAGES:,}. Ask for fewer."
        )
    sampler.check(rules)
    try:
        if out.exists() and not (out.is_dir() and all(p.name.startswith(SCRATCH) for p in out.iterdir())):
            raise InputError(f"{out} exists and is not an empty folder. Name a new one, or remove it first.")
        out.mkdir(parents=True, exist_ok=True)
        # Splits appear only when all are whole, so an interrupted render is never read as a small dataset.
        with tempfile.TemporaryDirectory(prefix=SCRATCH, dir=out) as scratch:
            _render_splits(Path(scratch), sizes, seed, rules, threads)
            for folder in sorted(Path(scratch).iterdir()):
                folder.rename(out / folder.name)
    except OSError as error:
        raise InputError(f"cannot write the dataset to {out}: {error.strerror or error}.") from error


def builtin(train: int, val: int, test: int, seed: int = 0) -> Path:
    """The folder of a CLEVR-Hans3 dataset of this size, rendered into the cache on first use."""
    name = f"v{RENDERER_VERSION}-train{train}-val{val}-test{test}-seed{seed}"
    folder = cache_dir() / "scenes" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                unfinished = folder.with_suffix(".partial")
                shutil.rmtree(unfinished, ignore_errors=True)
                render_dataset(unfinished, train, val, test, seed)
                unfinished.rename(folder)
    return folder


def planned_confounder(rules: Rules, split: str, label: int, index: int) -> bool | None:
    """Whether the confounder is made to hold or to fail in a class's `index`th scene, or left to chance."""
    if split == "test" or not rules.classes[label].confounded:
        return None
    # Of any first n scenes, the share that holds is the rate, rounded to a whole scene.
    before, after = (math.floor(n * rules.confounder_rate + 0.5) for n in (index, index + 1))
    return after > before


def rules_of(folder: Path) -> Rules | None:
    """Those that a folder was rendered from, as the top of its scenes file has them."""

    def traits(pairs: list[list[str]]) -> Traits:
        return tuple((attribute, value) for attribute, value in pairs)

    with suppress(OSError, ValueError, LookupError, TypeError, InputError):
        with (folder / "train" / "CLEVR_HANS_scenes_train.json").open() as merged:
            info, _ = json.JSONDecoder().raw_decode(merged.read(INFO_CHARACTERS), len('{"info": '))
        classes = []
        for rule in info["rules"]["classes"]:
            patterns = (
                Pattern(traits(each["required"]), traits(each["confounder"]), each.get("row", 0))
                for each in rule.pop("patterns")
            )
            classes.append(ClassRule(tuple(patterns), **rule))
        return Rules.of_tables(Rules(tuple(classes)).tables)
    return None


def _recorded(rules: Rules) -> dict[str, Any]:
    """Without unused fields of places and overlaps, so that rules without them render the same bits."""
    unused = ("row", 0), ("also_class", None), ("also_share", 0)
    return asdict(rules, dict_factory=lambda pairs: dict(each for each in pairs if each not in unused))


def _render_splits(root: Path, sizes: dict[str, int], seed: int, rules: Rules, threads: int | None) -> None:
    from sassy_ray.clevr.scenes.scene import (
        make_scene,
    )  # Numba takes a second, which a cached dataset should not pay

    def write(split: str, number: int) -> str:
        index, label = divmod(number, len(rules.classes))
        holds = planned_confounder(rules, split, label, index)
        rng, share = stream(seed, "scene", split, label, index), rules.classes[label].also_share
        image, graph = make_scene(rules, label, holds, rng, bool(share and rng.random() < share))
        name = f"CLEVR_Hans_classid_{label}_{index:06d}"
        graph |= {"image_filename": f"{name}.png", "image_index": index, "split": f"classid_{label}"}
        image.save(root / split / "images" / f"{name}.png", compress_level=3)
        (root / split / "scenes" / f"{name}.json").write_text(text := json.dumps(graph))
        return text

    info = {"renderer_version": RENDERER_VERSION, "seed": seed, "rules": _recorded(rules)}
    total = sum(sizes.values())
    with progress(f"Rendering {count(total, 'scene')}", total) as advance:
        for split in filter(sizes.get, sizes):
            (root / split / "images").mkdir(parents=True)
            (root / split / "scenes").mkdir()
            # The tracer releases the GIL, so threads fill the cores and share one compilation.
            graphs = in_threads(partial(write, split), range(sizes[split]), threads or cores(), batch=1)
            with closing(graphs), (root / split / f"CLEVR_HANS_scenes_{split}.json").open("w") as merged:
                merged.write(json.dumps({"info": info, "scenes": []}).removesuffix("]}"))
                for number, graph in graphs:
                    merged.write(", " * bool(number) + graph)
                    advance(1)
                merged.write("]}")
