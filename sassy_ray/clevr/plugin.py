"""Plugs the paper's world into the registries. Each module imported here registers what it defines."""

# ruff: noqa: F401
from sassy_ray.clevr import architectures, datasets, presets, weights, xil
from sassy_ray.clevr.inputs import scene_graphs, slots, soft_slots
from sassy_ray.common.registry import REPORT_PLUGINS


def _load_report_sections() -> None:
    from sassy_ray.clevr import diagnoses, paper_section


REPORT_PLUGINS.append(_load_report_sections)
