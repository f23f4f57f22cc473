"""`sassy render`: write a dataset of rendered scenes."""

import argparse
from pathlib import Path

from sassy_ray.clevr.datasets import PUBLISHED_COUNTS
from sassy_ray.clevr.scenes.dataset import render_dataset
from sassy_ray.clevr.scenes.rule_file import load_rules
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import show, warn
from sassy_ray.data.layout import SPLITS

DEFAULT_RULES = "clevr-hans3"
MOST_THREADS = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("out", type=Path, metavar="OUT", help="a new or empty folder")
    for split, count in zip(SPLITS, PUBLISHED_COUNTS[DEFAULT_RULES], strict=True):
        add(
            f"--{split}",
            type=int,
            metavar="N",
            help=f"{split} images (default: {count}, or as in clevr-hans7)",
        )
    add("--seed", type=int, default=0, metavar="S", help="(default: 0)")
    add(
        "--rules",
        default=DEFAULT_RULES,
        metavar="FILE",
        help="a TOML rule file, clevr-hans3 (the default), clevr-hans7, "
        "or none for one class of uniform objects",
    )
    add("--threads", type=int, metavar="N", help="(default: one per core)")


def run(options: argparse.Namespace) -> int:
    if options.threads is not None and not 1 <= options.threads <= MOST_THREADS:
        raise InputError(
            f"--threads is {options.threads}; it must be at least 1, and at most {MOST_THREADS:,}."
        )
    rules = load_rules(options.rules)
    out = options.out.expanduser()
    counts = _image_counts(options)
    train, val, test = counts.values()
    render_dataset(out, train, val, test, options.seed, rules, options.threads)

    for split, count in counts.items():
        if 0 < count < len(rules.classes):
            warn(f"{split} has fewer images than the {len(rules.classes)} classes, so it lacks some.")
    show(f"{out}: {train} train, {val} val and {test} test images")
    return 0


def _image_counts(options: argparse.Namespace) -> dict[str, int]:
    """Return the size of each split: as given, or else as in the published dataset of these rules."""
    defaults = PUBLISHED_COUNTS.get(options.rules, PUBLISHED_COUNTS[DEFAULT_RULES])
    counts = {}
    for split, default in zip(SPLITS, defaults, strict=True):
        given = getattr(options, split)
        counts[split] = default if given is None else given
    return counts
