"""`sassy pretrain`: train Slot Attention on scene graphs."""

import argparse
from dataclasses import fields
from pathlib import Path

from sassy_ray.clevr.pretraining.recipes import RECIPES
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help="CLEVR, CLEVR-Hans or rendered scenes: a folder, zip file or download")
    add("--out", type=Path, default="runs/pretrain", help="a run to begin or continue (default: %(default)s)")
    add("--recipe", choices=RECIPES, default="masks", help="(default: masks)")
    add("--seed", type=int, default=0, metavar="S", help="(default: 0)")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="(default: auto)")
    for name, recipe in RECIPES.items():
        add = parser.add_argument_group(f"--recipe {name}", recipe.__doc__).add_argument
        for field in fields(recipe):
            add(_flag(field.name), type=type(field.default), metavar="N", help=f"(default: {field.default})")


def run(options: argparse.Namespace) -> int:
    settings = {}
    for name, kind in RECIPES.items():
        for field in fields(kind):
            if (value := getattr(options, field.name)) is not None:
                if name != options.recipe:
                    raise InputError(f"{_flag(field.name)} belongs to --recipe {name}, not {options.recipe}.")
                settings[field.name] = value
    recipe = RECIPES[options.recipe](**settings)

    from sassy_ray.clevr.pretraining.run import pretrain

    show(str(pretrain(options.data, options.out.expanduser(), recipe, options.seed, options.device)))
    return 0


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
