"""Which parts of a model or a complication decide its results, and so go into its fingerprint."""

from collections.abc import Iterable
from types import ModuleType

from sassy_ray.study.architectures import BUILT_IN_MODELS, Architecture
from sassy_ray.study.complications import BUILT_IN_COMPLICATIONS, Complication, Condition
from sassy_ray.usercode.fingerprint import Fingerprint, added_fields


def model_code(model: Architecture) -> str | None:
    """None for a built-in model."""
    return None if model is BUILT_IN_MODELS.get(model.name) else Fingerprint(_model(model)).digest


def complication_code(complication: Complication) -> str | None:
    """None for a built-in complication."""
    own = _own([complication])
    return Fingerprint(own).digest if own else None


def users_modules(*definitions: Architecture | Condition) -> dict[str, ModuleType]:
    """The user's modules that these come from."""
    parts = [_model(d) if isinstance(d, Architecture) else _own(c for c, _ in d.parts) for d in definitions]
    return Fingerprint(parts).modules


def added_settings(model: Architecture) -> dict[str, object]:
    return {name: getattr(model, name) for name, is_set in added_fields(model).items() if is_set}


def _model(model: Architecture) -> tuple:
    return model.perception, model.reasoner, model.cosine, *added_settings(model).items()


def _own(parts: Iterable[Complication]) -> tuple:
    return tuple((c.apply, c.removes_images) for c in parts if c is not BUILT_IN_COMPLICATIONS.get(c.name))
