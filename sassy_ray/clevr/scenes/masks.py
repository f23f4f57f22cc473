"""Masks in COCO's compressed run-length code, as CLEVR-Hans's scene files hold them.

Runs alternate between outside and inside, down the columns. From the fourth on, a run is stored as its
difference from the one two before. Each is written five bits a character, low bits first.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

_ZERO, _MORE, _SIGN, _BITS = 48, 0x20, 0x10, 0x1F


def encode_mask(mask: np.ndarray) -> dict[str, Any]:
    """A boolean (height, width) array -> `{"size": ..., "counts": ...}`."""
    flat = mask.ravel("F")
    edges = np.flatnonzero(np.diff(flat, prepend=False))
    runs = np.diff(edges, prepend=0, append=flat.size)
    runs[3:] -= runs[1:-2].copy()
    code = bytearray()
    for value in runs.tolist():
        more = True
        while more:
            bits, value = value & _BITS, value >> 5
            more = value != (-1 if bits & _SIGN else 0)
            code.append(_ZERO + bits + _MORE * more)
    return {"size": list(mask.shape), "counts": code.decode()}


def decode_mask(coded: Mapping[str, Any]) -> np.ndarray:
    """The inverse of `encode_mask`. Raises ValueError if the runs do not fill the frame."""
    runs: list[int] = []
    value = shift = 0
    for character in coded["counts"]:
        bits = ord(character) - _ZERO
        value |= (bits & _BITS) << shift
        shift += 5
        if not bits & _MORE:
            value -= (1 << shift) if bits & _SIGN else 0
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    height, width = coded["size"]
    if sum(runs) != height * width:
        raise ValueError(f"a mask's runs do not add up to {height}x{width} pixels")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T
