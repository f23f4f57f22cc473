"""`sassy render`: write a dataset of rendered scenes."""

import argparse
from pathlib import Path

from sassy_ray.common.errors import InputError
from sassy_ray.data.layout import SPLITS
from sassy_ray.clevr.datasets import PUBLISHED_COUNTS

MOST_THREADS = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("out", type=Path, metavar="OUT", help="a new or empty folder")
    for split, size in zip(SPLITS, PUBLISHED_COUNTS["clevr-hans3"], strict=True):
        add(
            f"--{split}",
            type=int,
            metavar="N",
            help=f"{split} images (default: {size}, or as in clevr-hans7)",
        )
    add("--seed", type=int, default=0, metavar="S", help="(default: 0)")
    rules = (
        "a TOML rule file, clevr-hans3 (the default), clevr-hans7, or none for one class of uniform objects"
    )
    add("--rules", default="clevr-hans3", metavar="FILE", help=rules)
    add("--threads", type=int, metavar="N", help="(default: one per core)")


def run(options: argparse.Namespace) -> int:
    from sassy_ray.clevr.scenes.dataset import render_dataset
    from sassy_ray.clevr.scenes.rule_file import load_rules
    from sassy_ray.common.terminal import show, warn

    if options.threads is not None and not 1 <= options.threads <= MOST_THREADS:
        raise InputError(
            f"--threads is {options.threads}; it must be at least 1, and at most {MOST_THREADS:,}."
        )
    usual = PUBLISHED_COUNTS.get(options.rules, PUBLISHED_COUNTS["clevr-hans3"])
    vars(options).update({s: n for s, n in zip(SPLITS, usual, strict=True) if getattr(options, s) is None})
    rules, out = load_rules(options.rules), options.out.expanduser()
    render_dataset(out, options.train, options.val, options.test, options.seed, rules, options.threads)
    for split in SPLITS:
        if 0 < getattr(options, split) < len(rules.classes):
            warn(f"{split} has fewer images than the {len(rules.classes)} classes, so it lacks some.")
    show(f"{out}: {options.train} train, {options.val} val and {options.test} test images")
    return 0
