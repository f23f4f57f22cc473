"""Stores a binarised object table in 5 columns in place of 19, without loss.

Presence and position stay as they are. The four one-hot attributes become one number: the index of their
combination, where 0 means no object.
"""

from functools import cache
from itertools import product

import torch
from torch import Tensor

from sassy_ray.clevr.scenes.objects import ATTRIBUTES, COLUMNS, POSITION, PRESENCE

PACKED_WIDTH = POSITION.stop + 1


def pack(tables: Tensor) -> Tensor:
    """Turn binarised tables, (..., 19), into packed ones, (..., 5)."""
    combination = torch.zeros_like(tables[..., PRESENCE])
    for columns in COLUMNS.values():
        choices = columns.stop - columns.start
        combination = combination * choices + tables[..., columns].argmax(-1)
    index = (combination + 1).where(tables[..., PRESENCE] > 0, 0)
    return torch.cat([tables[..., : POSITION.stop], index[..., None]], -1)


def unpack(packed: Tensor) -> Tensor:
    """Turn packed tables, (..., 5), back into binarised ones, (..., 19)."""
    attributes = _combinations(packed.device)[packed[..., -1].long()]
    return torch.cat([packed[..., :-1], attributes], -1)


@cache
def _combinations(device: torch.device) -> Tensor:
    """Return a row of zeros for no object, then every combination of one-hot attributes: (97, 15)."""
    one_hots = [torch.eye(len(values)) for values in ATTRIBUTES.values()]
    rows = torch.stack([torch.cat(combination) for combination in product(*one_hots)])
    return torch.cat([torch.zeros_like(rows[:1]), rows]).to(device)
