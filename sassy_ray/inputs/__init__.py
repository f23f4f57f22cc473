"""What a model can be fed. Each kind has a file that registers it, and imports torch only to run."""

# ruff: noqa: F401, I001
from sassy_ray.inputs import pixels
from sassy_ray.inputs import features
