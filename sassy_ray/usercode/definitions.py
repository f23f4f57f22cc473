"""Fingerprints a study's models, methods and complications, and prepares them for pickling."""

import sys
from collections.abc import Iterable
from dataclasses import fields

import cloudpickle

from sassy_ray.methods import base as methods
from sassy_ray.methods.base import Method
from sassy_ray.study import architectures
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.complications import COMPLICATIONS, Complication, Condition
from sassy_ray.usercode.faults import users_code
from sassy_ray.usercode.fingerprint import Fingerprint, changed_attributes

Definition = Architecture | Condition | Method | None

RAYS_CLOUDPICKLE = "ray.cloudpickle"  # Ray pickles with a copy of its own, which comes with `import ray`

# Of an Architecture's fields, these are always in its fingerprint.
CORE_FIELDS = ("perception", "reasoner", "cosine")
# These never are, as they change no result. The manifest records what a search chose from `space`.
HARMLESS_FIELDS = ("name", "title", "gpu_fraction", "cpus", "space", "needs_imagenet")


def model_code(model: Architecture) -> str | None:
    """Return the fingerprint of a user's model, or None for a built-in one."""
    if architectures.is_built_in(model):
        return None
    return _fingerprint(model.name, model_parts(model))


def complication_code(complication: Complication) -> str | None:
    """Return the fingerprint of a user's complication, or None for a built-in one."""
    parts = complication_parts([complication])
    return _fingerprint(complication.name, parts) if parts else None


def method_code(method: Method | None) -> str | None:
    """Return the fingerprint of a user's method, or None for a built-in one or for no method."""
    if method is None or methods.is_built_in(method):
        return None
    return _fingerprint(methods.bare_name(method), (method,))


def reach(*definitions: Definition) -> Fingerprint:
    """Find the user's modules that these definitions come from, and those that they import as they run."""
    parts: list[object] = []
    for definition in definitions:
        if isinstance(definition, Architecture):
            parts.append(model_parts(definition))
        elif isinstance(definition, Condition):
            parts.append(complication_parts(part.complication for part in definition.parts))
        else:
            parts.append(definition)
    return Fingerprint(parts)


def send_by_value(*definitions: Definition) -> None:
    """Make cloudpickle include the user's code that these definitions reach. Call it before pickling them.

    Otherwise a pickle would only name the user's modules, which other processes and nodes cannot import.
    """
    distinct = {id(definition): definition for definition in definitions}
    for module in reach(*distinct.values()).modules.values():
        cloudpickle.register_pickle_by_value(module)
        if RAYS_CLOUDPICKLE in sys.modules:
            sys.modules[RAYS_CLOUDPICKLE].register_pickle_by_value(module)


def model_parts(model: Architecture) -> tuple:
    """Return the parts of a model that decide its results."""
    core = [getattr(model, name) for name in CORE_FIELDS]
    return *core, *optional_fields(model).items()


def optional_fields(model: Architecture) -> dict[str, object]:
    """Return the other fields that shape a model's results, such as `frozen`, where the user has set them.

    A field at its default is left out, so that adding one to `Architecture` changes no fingerprint.
    """
    changed = changed_attributes(model)
    names = [field.name for field in fields(Architecture) if field.name not in CORE_FIELDS + HARMLESS_FIELDS]
    return {name: changed[name] for name in names if name in changed}


def complication_parts(complications: Iterable[Complication]) -> tuple:
    """Return the parts that decide the results of those complications that are the user's own."""
    return tuple(
        (complication.apply, complication.removes_images)
        for complication in complications
        if complication is not COMPLICATIONS.get(complication.name)
    )


def _fingerprint(name: str, parts: tuple) -> str:
    with users_code(f"reading the code of {name}"):
        return Fingerprint(parts).digest
