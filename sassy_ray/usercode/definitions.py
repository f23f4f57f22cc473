"""Which parts of a model or a complication decide its results, and so go into its fingerprint."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from sassy_ray.runs.migrations.first_fingerprint import first_fingerprint
from sassy_ray.study.architectures import Architecture, built_in
from sassy_ray.study.complications import BUILT_IN_COMPLICATIONS, Complication, Condition
from sassy_ray.study.methods import bare_name, is_built_in
from sassy_ray.usercode.faults import users_code
from sassy_ray.usercode.fingerprint import Fingerprint
from sassy_ray.usercode.walk import added_fields

if TYPE_CHECKING:
    from sassy_ray.methods.base import Method


def model_code(model: Architecture) -> str | None:
    """None for a built-in model."""
    return None if model is built_in(model.name) else _code(model.name, _model(model))


def complication_code(complication: Complication) -> str | None:
    """None for a built-in complication."""
    own = _own([complication])
    return _code(complication.name, own) if own else None


def method_code(method: "Method") -> str | None:
    """None for a built-in method."""
    return None if is_built_in(method) else _code(bare_name(method), (method,))


def reach(*definitions: "Architecture | Condition | Method") -> Fingerprint:
    """For the user's modules that these come from, and those that they import as they run."""
    parts = (_own(c for c, _ in d.parts) if isinstance(d, Condition) else d for d in definitions)
    return Fingerprint([_model(part) if isinstance(part, Architecture) else part for part in parts])


def added_settings(model: Architecture) -> dict[str, object]:
    """But for its space, since the manifest has what was chosen from it."""
    return {
        name: getattr(model, name)
        for name, is_set in added_fields(model).items()
        if is_set and name != "space"
    }


def _code(name: str, parts: tuple) -> str:
    """In the form that `manifest.same_code` compares."""
    with users_code(f"reading the code of {name}"):
        todays = Fingerprint(parts).digest
    return f"{first_fingerprint(parts) or todays}:{todays}"


def _model(model: Architecture) -> tuple:
    return model.perception, model.reasoner, model.cosine, *added_settings(model).items()


def _own(parts: Iterable[Complication]) -> tuple:
    return tuple((c.apply, c.removes_images) for c in parts if c is not BUILT_IN_COMPLICATIONS.get(c.name))
