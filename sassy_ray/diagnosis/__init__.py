"""What a finished trial leaned on, where it is weak, and which of its training labels are wrong.

Each module imported here registers its diagnosis. `base.py` says how to add one.
"""

from sassy_ray.diagnosis import audit, found_groups, mistakes  # noqa: F401
from sassy_ray.diagnosis.slices import diagnosis  # noqa: F401
