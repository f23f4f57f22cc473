"""`sassy pretrain`: train Slot Attention on scene graphs."""

import argparse
from dataclasses import fields
from pathlib import Path

from sassy_ray.errors import InputError
from sassy_ray.pretraining.recipes import RECIPES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        help="CLEVR, CLEVR-Hans or rendered scenes: a folder, zip file or download",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs/pretrain"),
        help="for weights, checkpoints and logs; a run in this folder is continued (default: runs/pretrain)",
    )
    parser.add_argument(
        "--recipe",
        choices=RECIPES,
        default="masks",
        help="masks (the default) fits a CPU and needs object masks; paper is the paper's Appendix A",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="(default: 0)")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto", help="(default: auto)")
    for name, recipe in RECIPES.items():
        group = parser.add_argument_group(f"--recipe {name}")
        for field in fields(recipe):
            group.add_argument(
                _flag(field.name), type=type(field.default), metavar="N", help=f"(default: {field.default})"
            )


def run(options: argparse.Namespace) -> int:
    settings = {}
    for name, kind in RECIPES.items():
        for field in fields(kind):
            if (value := getattr(options, field.name)) is not None:
                if name != options.recipe:
                    raise InputError(f"{_flag(field.name)} belongs to --recipe {name}, not {options.recipe}.")
                settings[field.name] = value
    recipe = RECIPES[options.recipe](**settings)

    from sassy_ray.pretraining.run import pretrain

    print(pretrain(options.data, options.out.expanduser(), recipe, options.seed, options.device))
    return 0


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
