"""Imports go one way down the table in docs/code.md, counting those inside functions and for annotations."""

import ast
import graphlib
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import sassy_ray

PACKAGE = Path(sassy_ray.__file__).parent
PAGE = (PACKAGE.parent / "docs" / "code.md").read_text()
# From the lowest up, each with the heavy libraries that it may use.
LAYERS = dict(
    re.findall(r"^\| `(\w+)(?:/|\.py)` \|.*\| (neither|torch|Ray|torch, Ray) \|$", PAGE, re.MULTILINE)
)


def module_name(file):
    parts = file.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def imported_names(source):
    """Every dotted name that a file imports, wherever in it the import stands."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import would go unseen"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def import_graph(sources):
    """For each module, those of the others that it imports."""
    graph = {}
    for module, source in sources.items():
        named = (name if name in sources else name.rpartition(".")[0] for name in imported_names(source))
        graph[module] = {name for name in named if name in sources and name != module}
    return graph


def layer_of(module):
    return module.split(".")[1]


SOURCES = {module_name(file): file.read_text() for file in PACKAGE.rglob("*.py")}
GRAPH = import_graph(SOURCES)
INNER = [module for module in SOURCES if module not in ("sassy_ray", "sassy_ray.__main__")]


def loaded_by(code):
    report = f"import sys\n{code}\nprint(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", report], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


def test_the_page_lists_every_layer_and_names_only_files_that_exist():
    assert set(map(layer_of, INNER)) == set(LAYERS)
    for name in re.findall(r"`(\w+/[\w/]+\.py)`", PAGE):
        assert (PACKAGE / name).exists() or (PACKAGE.parent / name).exists(), name


def test_there_is_no_import_circle():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) == set(SOURCES)


@pytest.mark.parametrize(
    "closing",
    ["import a", "def late():\n    from a import thing", "if TYPE_CHECKING:\n    from a import Thing"],
)
def test_a_circle_is_seen_however_it_is_closed(closing):
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(import_graph({"a": "import b", "b": closing})).prepare()


def test_a_layer_imports_only_those_listed_before_it():
    order = list(LAYERS)
    for module in INNER:
        for imported in GRAPH[module]:
            assert imported != "sassy_ray", f"{module} imports the public API"
            assert order.index(layer_of(imported)) <= order.index(layer_of(module)), (module, imported)


def test_layers_without_torch_or_ray_do_not_load_them():
    light = [module for module in INNER if LAYERS[layer_of(module)] == "neither"]
    assert not {"torch", "ray"} & loaded_by(f"import {', '.join(light)}")


@pytest.mark.slow
def test_only_layers_with_ray_name_it_or_load_it():
    without_ray = [module for module in INNER if "Ray" not in LAYERS[layer_of(module)]]
    for module in without_ray:
        assert "ray" not in {name.split(".")[0] for name in imported_names(SOURCES[module])}, module
    assert "ray" not in loaded_by(f"import {', '.join(without_ray)}")


def test_only_one_file_imports_rays_private_modules():
    for module, source in SOURCES.items():
        private = [name for name in imported_names(source) if name.startswith("ray.") and "._" in name]
        assert not private or module == "sassy_ray.cluster.ray_private", (module, private)


def test_every_library_that_is_imported_is_a_declared_dependency():
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]
    declared = {re.match(r"[\w-]+", line)[0].replace("-", "_") for line in project["dependencies"]}
    libraries = {name.split(".")[0] for source in SOURCES.values() for name in imported_names(source)}
    providers = packages_distributions()
    for name in libraries - sys.stdlib_module_names - {"sassy_ray"}:
        assert declared & {provider.lower().replace("-", "_") for provider in providers[name]}, name


def test_help_and_mistyped_options_load_nothing_heavy(tmp_path):
    code = f"""
import {", ".join(module for module in INNER if layer_of(module) == "cli")}
from sassy_ray.cli import main
for option in "--models", "--complications", "--data", "--slot-weights", "--imagenet-weights", "--epochs":
    assert main(["sweep", "--out", {str(tmp_path)!r}, option, "0"]) == 2
"""
    assert not {"torch", "ray", "pandas", "matplotlib", "scipy", "numba"} & loaded_by(code)


def test_importing_the_package_installs_no_import_hook():
    hooks = "[hook for hook in sys.meta_path if type(hook).__module__.startswith('sassy_ray')]"
    assert "sassy_ray" in loaded_by(f"import sassy_ray.cli.sweep\nassert not {hooks}")


def test_no_submodule_can_shadow_a_public_name():
    assert not {path.stem for path in PACKAGE.iterdir()} & set(sassy_ray.__all__)


def test_the_public_api_is_the_documented_one():
    page = (PACKAGE.parent / "docs" / "your-own-study.md").read_text()
    for name in sassy_ray.__all__:
        assert callable(getattr(sassy_ray, name)) and f"| `{name}" in page
