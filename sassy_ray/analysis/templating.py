"""Renders the HTML templates of the report and of its sections."""

from base64 import b64encode
from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from sassy_ray.common.terminal import visible_lines


def render(package: str, template: str, **values: object) -> str:
    """Render a file of a package's `templates` folder with these values.

    Values are escaped. A template can import from the report's macros.html, and has a `base64` filter.
    """
    return _environment(package).get_template(template).render(**values)


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("sassy_ray.analysis")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.filters["base64"] = _base64
    return environment


def _printable(value: object) -> object:
    """Make the control characters in a plain string visible. Markup, a subclass of str, stays as it is."""
    return visible_lines(value) if type(value) is str else value


def _base64(content: bytes) -> str:
    return b64encode(content).decode()
