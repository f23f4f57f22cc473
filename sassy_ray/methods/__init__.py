"""The ways to train a model, with a file for each. Each registers itself, and imports torch only to run."""

# In the order that help and error messages list them.
# ruff: noqa: F401, I001
from sassy_ray.methods import erm
from sassy_ray.methods import reweight
from sassy_ray.methods import group_dro
from sassy_ray.methods import jtt
from sassy_ray.methods import xrm
from sassy_ray.methods import dfr
from sassy_ray.methods import logit_adjust
from sassy_ray.methods import gce
