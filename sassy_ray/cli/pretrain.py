"""`sassy pretrain`: train Slot Attention on scene graphs."""

import argparse
from dataclasses import fields
from pathlib import Path

from sassy_ray.clevr.pretraining.recipes import RECIPES, Recipe
from sassy_ray.common.errors import InputError
from sassy_ray.common.options import flag
from sassy_ray.common.terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help="CLEVR, CLEVR-Hans or rendered scenes: a folder, zip file or download")
    add("--out", type=Path, default="runs/pretrain", help="a run to begin or continue (default: %(default)s)")
    add("--recipe", choices=RECIPES, default="masks", help="(default: masks)")
    add("--seed", type=int, default=0, metavar="S", help="(default: 0)")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="(default: auto)")
    for name, recipe in RECIPES.items():
        group = parser.add_argument_group(f"--recipe {name}", recipe.__doc__)
        for field in fields(recipe):
            default = field.default
            group.add_argument(
                flag(field.name), type=type(default), metavar="N", help=f"(default: {default})"
            )


def run(options: argparse.Namespace) -> int:
    recipe = _chosen_recipe(options)

    from sassy_ray.clevr.pretraining.run import pretrain

    weights = pretrain(options.data, options.out.expanduser(), recipe, options.seed, options.device)
    show(str(weights))
    return 0


def _chosen_recipe(options: argparse.Namespace) -> Recipe:
    """Return the recipe with the settings that were given. Refuse a setting of another recipe."""
    settings = {}
    for name, recipe in RECIPES.items():
        for field in fields(recipe):
            value = getattr(options, field.name)
            if value is None:
                continue
            if name != options.recipe:
                raise InputError(f"{flag(field.name)} belongs to --recipe {name}, not {options.recipe}.")
            settings[field.name] = value
    return RECIPES[options.recipe](**settings)
