"""Plain training, or empirical risk minimisation: every image counts the same."""

from sassy_ray.methods.base import Method


class ERM(Method):
    name = "erm"


METHOD = ERM()
