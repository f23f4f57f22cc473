"""Sweeps that measure how robust an architecture is to bad training data.

The names in `__all__` are the public API. Each is imported on first use, so that commands start at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sassy_ray.architectures import Architecture
    from sassy_ray.cli.sweep import main
    from sassy_ray.data.complications import Complication
    from sassy_ray.data.training_set import TrainingSet
    from sassy_ray.errors import InputError
    from sassy_ray.grid import Grid
    from sassy_ray.models.resnet import ResNet18
    from sassy_ray.models.set_transformer import SetTransformer
    from sassy_ray.sweep.driver import run
    from sassy_ray.trained import load_model

_HOMES = {
    "Architecture": "architectures",
    "Complication": "data.complications",
    "Grid": "grid",
    "InputError": "errors",
    "ResNet18": "models.resnet",
    "SetTransformer": "models.set_transformer",
    "TrainingSet": "data.training_set",
    "load_model": "trained",
    "main": "cli.sweep",
    "run": "sweep.driver",
}
__all__ = [
    "Architecture",
    "Complication",
    "Grid",
    "InputError",
    "ResNet18",
    "SetTransformer",
    "TrainingSet",
    "load_model",
    "main",
    "run",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sassy_ray' has no attribute {name!r}")
    return getattr(import_module(f"sassy_ray.{_HOMES[name]}"), name)
