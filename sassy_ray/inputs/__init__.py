"""What a model can be fed, with a file for each kind. Each registers itself, and imports torch only to run."""

# ruff: noqa: F401, I001
from sassy_ray.inputs import pixels
from sassy_ray.inputs import features
