"""The parts of a study: architectures, complications, settings and trials. No torch, no Ray."""

from sassy_ray.study import corruptions  # noqa: F401, which registers the built-in complications
