"""Methods by name, with their settings: `gce`, `gce@0.5` or `jtt@weight=20,first=0.25`."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from sassy_ray.common.errors import InputError, unknown

if TYPE_CHECKING:
    from sassy_ray.methods.base import Method

METHODS = (
    "erm",
    "reweight",
    "group_dro",
    "jtt",
    "dfr",
    "logit_adjust",
    "gce",
    "xil",
)  # files in training/methods/
PLAIN = METHODS[0]


def bare_name(method: "Method") -> str:
    return method.name or type(method).__name__.lower()


def full_name(method: "Method") -> str:
    settings = [
        f"{name}={f'{value:g}' if isinstance(value, float) and float(f'{value:g}') == value else value}"
        for name, value in method.changed_settings.items()
    ]
    return bare_name(method) + "@" * bool(settings) + ",".join(settings)


def title_of(method: "Method") -> str:
    settings = full_name(method).removeprefix(bare_name(method))[1:]
    return (method.title or bare_name(method)) + f" ({settings})" * bool(settings)


def is_built_in(method: "Method") -> bool:
    return type(method).__module__.startswith("sassy_ray.")


def as_method(given: Any, own: Mapping[str, "Method"]) -> "Method":
    if not isinstance(given, str):
        if not isinstance(given, import_module("sassy_ray.methods.base").Method):
            raise InputError(f"a method must be a name or an instance of a Method, not {given!r}.")
        return given
    name, _, text = given.strip().partition("@")
    if name not in (*own, *METHODS):
        raise unknown("method", name, [*METHODS, *own])
    method: Any = (
        own.get(name) or import_module(f"sassy_ray.{'clevr' if name == 'xil' else 'methods'}.{name}").METHOD
    )
    known, settings = [field.name for field in fields(method)] if is_dataclass(method) else [], {}
    for part in filter(None, text.split(",")):
        setting, _, value = (word.strip() for word in part.rpartition("="))
        if (setting := setting or "".join(known[:1])) not in known:
            raise unknown(f"setting of {name}", setting, known or ["none"])
        try:
            settings[setting] = {bool: _truth}.get(kind := type(getattr(method, setting)), kind)(value)
        except (ValueError, TypeError):
            raise InputError(f"{setting} of {name} must be of type {kind.__name__}, not {value!r}.") from None
    return replace(method, **settings) if settings else method


def _truth(text: str) -> bool:
    return bool(["false", "true"].index(text.lower()))
