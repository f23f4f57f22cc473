"""Which part of the package may use which library."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import sassy_ray

PACKAGE = Path(sassy_ray.__file__).parent


def modules(*packages):
    files = [file for package in packages for file in (PACKAGE / package).rglob("*.py")]
    return [".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts) for file in files]


def loaded_by(code):
    report = f"import sys\n{code}\nprint(*sys.modules, file=sys.stderr)"
    return set(
        subprocess.run(
            [sys.executable, "-c", report], capture_output=True, text=True, check=True
        ).stderr.split()
    )


def named_by(file):
    nodes = list(ast.walk(ast.parse(file.read_text())))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.split(".")[0] for name in names}


def test_only_the_sweep_layer_names_ray():
    for file in PACKAGE.rglob("*.py"):
        assert file.parent.name == "sweep" or "ray" not in named_by(file), file


def test_every_library_named_is_a_declared_dependency():
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]
    declared = {re.match(r"\w+", requirement)[0] for requirement in project["dependencies"]}
    named = set().union(*map(named_by, PACKAGE.rglob("*.py"))) - sys.stdlib_module_names - {"sassy_ray"}
    providers = packages_distributions()
    assert not [
        name for name in named if not declared & {p.lower().replace("-", "_") for p in providers[name]}
    ]


@pytest.mark.parametrize(
    ("packages", "banned"),
    [
        (("analysis", "runs", "data", "scenes"), {"torch", "ray"}),
        (("training", "models", "pretraining"), {"ray"}),
    ],
)
def test_layers_load_without_the_libraries_above_them(packages, banned):
    assert not banned & loaded_by(f"import {', '.join(modules(*packages))}")


def test_help_and_option_errors_load_nothing_heavy():
    code = f"""
import {", ".join(modules("cli"))}
from sassy_ray.cli import main
for option in "--models", "--complications", "--data", "--slot-weights", "--imagenet-weights":
    assert main(["sweep", option, "mistyped"]) == 2
assert main(["sweep", "--epochs", "0"]) == 2
"""
    assert not {"torch", "ray", "pandas", "pyarrow", "matplotlib", "scipy", "numba"} & loaded_by(code)


def test_the_public_api_is_the_documented_one():
    page = (Path(__file__).parent.parent / "docs" / "your-own-study.md").read_text()
    for name in sassy_ray.__all__:
        assert callable(getattr(sassy_ray, name)) and f"| `{name}" in page
