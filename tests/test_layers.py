"""Which part of the package may use which library."""

import ast
import subprocess
import sys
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


def test_only_the_sweep_layer_names_ray():
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) else []
            assert file.parent.name == "sweep" or all(name.split(".")[0] != "ray" for name in names), file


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
assert main(["sweep", "--models", "concept_lerner"]) == main(["sweep", "--epochs", "0"]) == 2
"""
    assert not {"torch", "ray", "pandas", "pyarrow", "matplotlib", "scipy", "numba"} & loaded_by(code)


def test_the_public_api_is_the_documented_one():
    page = (Path(__file__).parent.parent / "docs" / "your-own-study.md").read_text()
    for name in sassy_ray.__all__:
        assert callable(getattr(sassy_ray, name)) and f"| `{name}" in page
