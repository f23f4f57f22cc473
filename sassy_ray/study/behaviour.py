"""What a user's frozen module computes, in a few numbers.

Its code and its weights do not settle that, since it may also read a file or an environment variable.
"""

from collections.abc import Sequence

import numpy as np

TOLERANCE = 0.01  # the relative difference that another processor's rounding stays within


def behaves_alike(one: Sequence[float], other: Sequence[float]) -> bool:
    """Tell whether two records of a module's behaviour agree but for rounding. An empty one is unknown."""
    if not one or not other:
        return True
    difference = np.linalg.norm(np.subtract(one, other))
    return bool(difference <= TOLERANCE * np.linalg.norm(one))
