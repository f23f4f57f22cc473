"""Sweeps that measure how robust an architecture is to bad training data.

The names in `__all__` are the public API. Each is imported on first use, so that commands start at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sassy_ray.clevr import plugin as _clevr  # noqa: F401
from sassy_ray.common.registry import REPORT_PLUGINS

if TYPE_CHECKING:
    from sassy_ray.clevr.models.logic_reasoner import LogicReasoner as LogicReasoner
    from sassy_ray.clevr.models.set_transformer import SetTransformer as SetTransformer
    from sassy_ray.cli.sweep import main as main
    from sassy_ray.common.errors import InputError as InputError
    from sassy_ray.config.grid import Grid as Grid
    from sassy_ray.diagnosis.on_request import audit as audit
    from sassy_ray.diagnosis.on_request import slices as slices
    from sassy_ray.evaluation.driver import evaluate as evaluate
    from sassy_ray.exporting.driver import export as export
    from sassy_ray.methods.base import Method as Method
    from sassy_ray.models.resnet import ResNet18 as ResNet18
    from sassy_ray.study.architectures import Architecture as Architecture
    from sassy_ray.study.complications import Complication as Complication
    from sassy_ray.study.training_set import TrainingSet as TrainingSet
    from sassy_ray.sweep.driver import run as run
    from sassy_ray.training.trained import load_model as load_model

_HOMES = {
    "Architecture": "study.architectures",
    "Complication": "study.complications",
    "Grid": "config.grid",
    "InputError": "common.errors",
    "LogicReasoner": "clevr.models.logic_reasoner",
    "Method": "methods.base",
    "ResNet18": "models.resnet",
    "SetTransformer": "clevr.models.set_transformer",
    "TrainingSet": "study.training_set",
    "audit": "diagnosis.on_request",
    "evaluate": "evaluation.driver",
    "export": "exporting.driver",
    "load_model": "training.trained",
    "main": "cli.sweep",
    "run": "sweep.driver",
    "slices": "diagnosis.on_request",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sassy_ray' has no attribute {name!r}")
    return getattr(import_module(f"sassy_ray.{_HOMES[name]}"), name)


def _load_sections() -> None:
    from sassy_ray import diagnosis  # noqa: F401
    from sassy_ray.analysis import outside_section  # noqa: F401


REPORT_PLUGINS.insert(0, _load_sections)
