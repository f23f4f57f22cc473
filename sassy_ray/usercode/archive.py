"""Keeps the source of a user's model in the run, so that its weights can be used from the run alone."""

import runpy
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from sassy_ray.architectures import Architecture
from sassy_ray.cache import cache_dir, digest
from sassy_ray.errors import InputError
from sassy_ray.grid import Grid
from sassy_ray.names import folder_name
from sassy_ray.usercode.fingerprint import is_users

if TYPE_CHECKING:
    from sassy_ray.runs.storage import Storage

SCRIPT = "__main__.py"

_reviving = ContextVar("reviving", default=False)


class _SweepReached(BaseException):
    """A stored script got as far as starting its sweep."""


def stop_if_reviving(grid: Grid) -> None:
    """Called as a sweep starts, since a script with no `__main__` guard would start one when it is read."""
    if _reviving.get():
        raise _SweepReached(grid)


def sources(reached: Iterable[str]) -> dict[str, bytes]:
    """The study's script, the modules imported from beside it, and the `reached` ones, by relative path."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    home = Path(script).resolve().parent if script and is_users("__main__", script) else None
    wanted = {name.rsplit(".", depth)[0] for name in reached for depth in range(name.count(".") + 1)}
    found = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not (file and Path(file).is_absolute() and file.endswith(".py") and name != "__mp_main__"):
            continue
        beside = home and Path(file).is_relative_to(home)
        if (name in wanted or beside or name == "__main__") and is_users(name, file) and Path(file).is_file():
            ending = "/__init__.py" if Path(file).name == "__init__.py" else ".py"
            found[name.replace(".", "/") + ending] = Path(file).read_bytes()
    return found


def store(storage: "Storage", model: str, files: dict[str, bytes]) -> None:
    for outdated in storage.files(f"code/{folder_name(model)}"):
        storage.delete(outdated)
    for name, content in files.items():
        storage.write(f"code/{folder_name(model)}/{name}", content)
    _trust_marker(files).parent.mkdir(parents=True, exist_ok=True)
    _trust_marker(files).touch()


def revive(storage: "Storage", model: str, trust: bool) -> Architecture:
    """Run the stored source and find the model in it. Only code that this user has swept runs unasked."""
    folder = f"code/{folder_name(model)}/"
    names = [name for name in storage.files(folder) if name.endswith(".py") and ".." not in Path(name).parts]
    files = {name.removeprefix(folder): storage.read(name) or b"" for name in names}
    if files and not (trust or _trust_marker(files).exists()):
        raise InputError(
            f"{model} is defined by the Python code in {storage}/{folder}, which has not run on this "
            "account. Read it, and if you trust it pass --trust-code (trust_code=True in Python)."
        )
    token = _reviving.set(True)
    try:
        for architecture in _architectures(_definitions(files)):
            if architecture.name == model:
                return architecture
    except Exception as error:
        raise InputError(f"the code in {storage}/{folder} fails here: {error!r}") from error
    finally:
        _reviving.reset(token)
    raise InputError(
        f"{storage}/{folder} does not define the Architecture {model} at the top level of a file. "
        "Pass the Architecture itself to sassy_ray.load_model."
    )


def _definitions(files: dict[str, bytes]) -> Iterator[object]:
    """The top-level values of the stored files, the script's first."""
    modules = {name: name.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for name in files}
    names = set(modules.values()) - {"__main__"}
    # The stored modules must win over any of their names that are imported now, and then make way again.
    displaced = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    values: list[object] = []
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        sys.path.insert(0, folder)
        try:
            if SCRIPT in files:
                values += runpy.run_path(f"{folder}/{SCRIPT}", run_name="stored_study").values()
            for name in sorted(names):
                __import__(name)
                values += vars(sys.modules[name]).values()
        except _SweepReached as reached:
            values += reached.args
        finally:
            sys.path.remove(folder)
            for name in names:
                sys.modules.pop(name, None)
            sys.modules.update(displaced)
    return iter(values)


def _architectures(values: Iterable[object]) -> Iterator[Architecture]:
    for value in values:
        held = (
            value.models if isinstance(value, Grid) else value if isinstance(value, list | tuple) else [value]
        )
        yield from (item for item in held if isinstance(item, Architecture))


def _trust_marker(files: dict[str, bytes]) -> Path:
    return cache_dir() / "own-code" / digest({name: content.hex() for name, content in files.items()})
