"""A sweep's options, which are the same in Python and on the command line.

Each option is one field of one of the `GROUPS`. Those that shape results are in `study/settings.py`.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, SkipValidation

from sassy_ray.common.errors import InputError, unknown
from sassy_ray.common.options import LARGEST, checked, option, options_of
from sassy_ray.data.columns import Columns
from sassy_ray.data.from_python.rows import is_python_data
from sassy_ray.study.settings import Settings, Training

Group = TypeVar("Group")

SMALLEST_SIZE = 8  # pixels, for --image-size
SMALLEST_GPU_SHARE = 0.001


def _path_as_text(path: Any) -> Any:
    if path == "":  # pydantic's own check of length would also refuse a path that is not UTF-8
        raise ValueError("it is empty")
    return os.fspath(path) if isinstance(path, os.PathLike) else path


PathText = Annotated[str, BeforeValidator(_path_as_text)]
# An axis of the grid. It is checked in `grid.py`, with the axes that a Grid or a preset gives.
Names = SkipValidation[Sequence[Any]]
Numbers = SkipValidation[Sequence[int]]


@checked
class Scope:
    """What to run."""

    preset: str | None = option(
        None,
        "default: $SASSY_PRESET, or demo; with --data, own, or paper for the CLEVR-Hans layout",
        metavar="NAME",
        must_be="a preset's name",
    )
    data: PathText | None = option(
        None,
        "a folder, a zip file, a table, or clevr-hans3 or clevr-hans7 to download",
        metavar="SOURCE",
        must_be="one path",
    )
    out: PathText | None = option(
        None,
        "the run's folder or s3:// URI (default: $SASSY_OUT, or runs/PRESET)",
        metavar="PATH",
        must_be="one path",
    )
    models: Names = option(None, "in place of the grid's; also timm/NAME, frozen:timm/NAME", metavar="NAME")
    complications: Names = option(None, "in place of the grid's, such as noise@0.5+small", metavar="NAME")
    methods: Names = option(None, "in place of the grid's, with settings as in gce@q=0.5", metavar="NAME")
    seeds: Numbers = option(None, "in place of the grid's or the preset's", metavar="N")
    rules: PathText | None = option(
        None, "the classes' rules, for logic_reasoner, xil and the report", metavar="FILE", must_be="one path"
    )
    splits: PathText | None = option(
        None, "an earlier run's tables/splits.csv, to split as it did", metavar="FILE", must_be="one path"
    )
    fixes: PathText | None = option(
        None,
        "a reviewed copy of an earlier run's tables/audit.csv: training labels to change and images to drop",
        metavar="FILE",
        must_be="one path",
    )


@checked
class WeightSources:
    """Pre-trained weights, which a run cannot change once it has begun."""

    slot_weights: PathText | None = option(
        None, "the frozen Slot Attention", metavar="published|bundled|FILE", must_be="one path"
    )
    imagenet_weights: PathText | None = option(
        None, "ResNet18's starting weights", metavar="torchvision|HF_MODEL|FILE|none", must_be="one path"
    )


@checked
class Execution:
    """Where and how trials run."""

    address: str | None = option(
        None, "a Ray cluster: auto, HOST:PORT or local (default: $RAY_ADDRESS, or local)", must_be="text"
    )
    gpus_per_trial: float | None = option(
        None,
        "0 to 1 (default: by the GPU's memory)",
        metavar="SHARE",
        must_be=f"0, or from {SMALLEST_GPU_SHARE} to 1, since a trial uses at most one GPU",
        ge=0,
        le=1,
    )
    cpus_per_trial: int | None = option(
        None, "cores and threads (default: the model's own)", must_be="a whole number from 1", ge=1, lt=2**31
    )
    cuda_graphs: bool = option(False, "replay the steps of built-in models on tables or features")
    checkpoint_seconds: float = option(
        60.0,
        "the work that a kill may cost (default: 60)",
        metavar="S",
        must_be="0 or more",
        ge=0,
        le=LARGEST,
    )
    repair: bool = option(False, "also train again each trial whose stored files are damaged")
    accept_changed_code: bool = option(False, "go on though your code changed, and record that")

    def __post_init__(self) -> None:
        if self.gpus_per_trial and self.gpus_per_trial < SMALLEST_GPU_SHARE:
            raise InputError(
                f"--gpus-per-trial must be 0, or from {SMALLEST_GPU_SHARE} to 1, not {self.gpus_per_trial:g}."
            )


GROUPS = (Scope, Columns, Training, Settings, WeightSources, Execution)


class Options:
    """The options that a user gave, checked.

    It holds only those that were given. So one that is given at its default still overrides a preset or a
    run. In Python, None counts as not given, and data that is given as objects becomes a path in the cache.
    """

    def __init__(self, **keywords: Any) -> None:
        known = [name for group in GROUPS for name in options_of(group)]
        for name in keywords:
            if name not in known:
                raise unknown("option", name, known)

        if is_python_data(keywords.get("data")):
            from sassy_ray.data.from_python.table import write_table  # pandas takes a while to import

            Options(**keywords | {"data": None})  # any other mistake should not wait for the images
            keywords["data"] = write_table(keywords["data"], keywords.get("image_column"))

        self._given: dict[type, dict[str, Any]] = {}
        for group in GROUPS:
            given = {name: keywords[name] for name in options_of(group) if keywords.get(name) is not None}
            validated = group(**given)
            self._given[group] = {name: getattr(validated, name) for name in given}

        image_size = self.given(Training).get("image_size", SMALLEST_SIZE)
        if image_size < SMALLEST_SIZE:
            raise InputError(f"--image-size must be at least {SMALLEST_SIZE}, not {image_size}.")
        self.scope = self.over(Scope())

    def given(self, group: type) -> dict[str, Any]:
        """Return the options of one group that were given, by name."""
        return self._given[group]

    def over(self, defaults: Group) -> Group:
        """Return a copy of one group's values, with the options that were given in their place."""
        return replace(defaults, **self.given(type(defaults)))  # type: ignore[type-var]
