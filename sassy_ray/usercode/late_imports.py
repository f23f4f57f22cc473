"""Watches the user's modules that a function imports only when it runs.

They cannot be pickled with the function, so each process reads them from its own disk.
"""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from sassy_ray.common.errors import InputError
from sassy_ray.usercode.bytecode import imported_names
from sassy_ray.usercode.ownership import RECORDED, installation, is_users


def late_imports(names: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Hash each module that importing these names would run, without running any.

    Returns the hashes of the user's modules, and then those of installed packages, each by name.
    """
    own: dict[str, str] = {}
    installed: dict[str, str] = {}
    queue = list(names)
    for name in queue:  # it grows by what each of the user's modules imports
        for spec in _specs(name):
            if spec.name in own or not spec.has_location or not spec.origin:
                continue
            if not is_users(spec.name, spec.origin):
                if spec.name not in RECORDED and (package := installation(spec.origin)):
                    installed[spec.name] = package
                break
            own[spec.name], imported = _read_module(spec.origin, spec.parent)
            queue += imported
    return own, installed


def is_found(name: str) -> bool:
    """Tell whether a text is the name of a module that could be imported."""
    if not name.replace(".", "").isidentifier():
        return False
    return name in sys.modules or any(_specs(name))


def require_unchanged(modules: Mapping[str, str], since: str, must_be_here: bool = False) -> None:
    """Refuse to go on if one of the user's modules is not as it was.

    `modules` has each one's hash by name, and `since` says in words when those were taken. A module that
    cannot be found here is refused only with `must_be_here`.
    """
    current, _ = late_imports(modules)
    for name, stored in modules.items():
        if name in current and current[name] != stored:
            fault = f"has changed since {since}"
        elif name not in current and must_be_here:
            fault = "cannot be found"
        else:
            continue
        raise InputError(
            f"your code imports {name} inside a function, and here that module {fault}. "
            "Put it back as it was, where Python can import it."
        )


def _read_module(file: str, package: str | None) -> tuple[str, list[str]]:
    """Return a module's hash, which ignores comments and layout, and the names that it imports."""
    content = Path(file).read_bytes()
    imported: list[str] = []
    if file.endswith(".py"):
        tree = ast.parse(content, file)
        content = ast.dump(tree).encode()
        imported += imported_names(compile(tree, file, "exec", dont_inherit=True), package)
    return hashlib.sha256(content).hexdigest(), imported


def _specs(name: str) -> Iterator[ModuleSpec]:
    """Yield the specs of `a`, `a.b` and `a.b.c`, for as long as there is such a module."""
    top, *below = name.split(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return
    while spec:
        yield spec
        if not below or not spec.submodule_search_locations:
            return
        spec = _submodule(spec.name, below.pop(0), list(spec.submodule_search_locations))


def _submodule(package: str, name: str, folders: list[str]) -> ModuleSpec | None:
    """Find a package's module by its last name alone. Given the whole name, Python would need the package."""
    spec = PathFinder.find_spec(name, folders)
    if spec:
        spec.name = f"{package}.{name}"
        if spec.submodule_search_locations is not None:
            spec.submodule_search_locations = [str(Path(folder, name)) for folder in folders]
    return spec
