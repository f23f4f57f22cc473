"""Diagnoses of models that reason about object tables. Each module imported here registers its own."""

from sassy_ray.clevr.diagnoses import learned_rules, reliance  # noqa: F401
