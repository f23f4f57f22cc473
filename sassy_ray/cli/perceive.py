"""`sassy perceive`: score Slot Attention weights against scene graphs."""

import argparse
import json
from pathlib import Path

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import progress, say, show

PICTURE_FORMATS = (".png", ".pdf", ".svg")
PICTURE_ROWS = 8
MOST_DRAWS = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help="CLEVR, CLEVR-Hans or rendered scenes: a folder, zip file or download")
    add("--split", choices=("train", "val", "test"), default="test", help="(default: test)")
    add("--slot-weights", default="bundled", metavar="W", help="bundled (the default), published or a file")
    add("--draws", type=int, default=5, metavar="N", help="of initial slots, to average over (default: 5)")
    add("--seed", type=int, default=0, metavar="S", help="of those draws (default: 0)")
    add("--limit", type=int, metavar="N", help="score only N images, spread over the split")
    add("--draw", type=Path, metavar="FILE", help="also draw the slots' attention, in a new PNG, PDF or SVG")
    add("--json", action="store_true", help="print JSON rather than a table")


def run(options: argparse.Namespace) -> int:
    _check_counts(options)
    picture = _picture_path(options.draw)

    from sassy_ray.clevr.models.slot_attention import load_slot_attention
    from sassy_ray.clevr.pretraining.examples import load_examples
    from sassy_ray.clevr.pretraining.scoring import mean_score, perceive
    from sassy_ray.clevr.scenes.objects import PRESENCE
    from sassy_ray.clevr.weights import SLOT_WEIGHTS
    from sassy_ray.training.device import limit_threads

    limit_threads()
    weights = SLOT_WEIGHTS.fetch(options.slot_weights)
    model = load_slot_attention(weights)
    examples = load_examples(options.data, options.split, limit=options.limit)
    with progress(f"Perceiving {len(examples)} images", len(examples)) as advance:
        tables = perceive(model, examples.images, options.draws, options.seed, advance)
    scores = mean_score(tables, examples.tables)
    objects = int(examples.tables[..., PRESENCE].sum())

    if options.json:
        about = {
            "data": options.data,
            "split": options.split,
            "images": len(examples),
            "objects": objects,
            "slot_weights": weights.name,
            "slot_weights_digest": weights.digest,
            "draws": options.draws,
            "seed": options.seed,
        }
        print(json.dumps(about | scores, indent=2))
    else:
        show(f"{weights.name} weights on {options.data}, {options.split} split")
        show(f"{len(examples)} images, {objects} objects; draws averaged: {options.draws}\n")
        for name, value in scores.items():
            show(f"{name:<20}{value:.3f}")

    if picture:
        from sassy_ray.clevr.pretraining.drawing import draw

        draw(model, examples, PICTURE_ROWS, options.seed, picture)
        say(f"Drew {picture}")
    return 0


def _check_counts(options: argparse.Namespace) -> None:
    for name in ("draws", "limit"):
        value = getattr(options, name)
        if value is not None and value < 1:
            raise InputError(f"--{name} is {value}; it must be at least 1.")
    if options.draws > MOST_DRAWS:
        raise InputError(f"--draws is {options.draws}, and the limit is {MOST_DRAWS:,}.")


def _picture_path(given: Path | None) -> Path | None:
    """Return the file that --draw names, which must be new and of a known format."""
    if given is None:
        return None
    path = given.expanduser()
    if path.suffix.lower() not in PICTURE_FORMATS:
        raise InputError(f"--draw {path}: the name must end in one of {', '.join(PICTURE_FORMATS)}.")
    if path.exists():
        raise InputError(f"--draw {path} exists. Name a new file, or remove it first.")
    return path
