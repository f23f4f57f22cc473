"""The plain networks and their weights. `fast` holds the forms that training uses."""

from sassy_ray.models import imagenet  # noqa: F401
