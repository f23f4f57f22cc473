"""Tells the user's own modules from those that were installed as packages."""

import hashlib
import sys
import sysconfig
from functools import cache
from pathlib import Path

PACKAGE = "sassy_ray"
# A run records these packages' versions, and may continue across an upgrade of them.
RECORDED = {PACKAGE, "torch", "torchvision", "numpy", "scipy", "PIL"}
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
SITE_FOLDERS = {"site-packages", "dist-packages"}


def is_ours(module: str) -> bool:
    """Tell whether a module is part of sassy-ray."""
    return module.partition(".")[0] == PACKAGE


def is_users(module: str, file: str | None) -> bool:
    """Tell whether a module is the user's own: no installer put it there. An editable install is theirs."""
    if module.partition(".")[0] in RECORDED:
        return False
    if file is None:
        return module == "__main__" or module not in sys.modules
    path = Path(file).resolve()
    if path.is_relative_to(STANDARD_LIBRARY) and SITE_FOLDERS.isdisjoint(path.parts):
        return False
    return installation(file) is None


def installation(file: str) -> str | None:
    """Return a hash of the installed package that a file belongs to, or None if it belongs to none."""
    for path in (Path(file).absolute(), Path(file).resolve()):
        for folder in path.parents:
            if not folder.is_dir():
                continue
            packages = _installed_packages(folder, folder.stat().st_mtime_ns)
            top_name = path.relative_to(folder).parts[0]
            if top_name in packages:
                return packages[top_name]
    return None


@cache
def _installed_packages(folder: Path, modified: int) -> dict[str, str]:
    """Hash the installer's list of Python files for each package in a folder, by its top-level name.

    `modified` is only a part of the cache's key, so that a new installation is seen.
    """
    listed: dict[str, list[str]] = {}
    for record in sorted(folder.glob("*.dist-info/RECORD")):
        for line in record.read_text(errors="replace").splitlines():
            path = line.partition(",")[0]
            lines = listed.setdefault(path.partition("/")[0], [])
            if path.endswith(".py"):
                lines.append(line)
    # A system's package manager leaves no RECORD. Outside these folders, an egg-info marks a user's project.
    if folder.name in SITE_FOLDERS:
        for names in folder.glob("*-info/top_level.txt"):
            for name in names.read_text(errors="replace").split():
                listed.setdefault(name, [names.parent.name])
    return {name: hashlib.sha256(repr(sorted(lines)).encode()).hexdigest() for name, lines in listed.items()}
