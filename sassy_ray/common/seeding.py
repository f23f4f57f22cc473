"""Independent random streams, each named by a seed and a purpose.

Nothing draws from a stream that something else has advanced, so a result cannot depend on what ran before it.
"""

import numpy as np

from sassy_ray.common.cache import digest


def derive(seed: int, *purpose: str | int) -> int:
    """Return a 60-bit seed for one purpose."""
    return int(digest(seed, *purpose)[:15], 16)


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    """Return a generator for one purpose."""
    return np.random.Generator(np.random.PCG64(derive(seed, *purpose)))
