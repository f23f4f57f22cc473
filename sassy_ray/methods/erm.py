"""Plain training, or empirical risk minimisation: every image counts the same."""

from sassy_ray.methods.base import PLAIN, Method, register


class ERM(Method):
    """Overrides nothing, since a Method's defaults are plain training."""

    name = PLAIN


register(ERM())
