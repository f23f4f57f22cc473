"""Encode and decode masks in COCO's compressed run-length code, as CLEVR-Hans's scene files hold them.

Runs alternate between outside and inside the mask, going down the columns. From the fourth on, a run is
stored as its difference from the run two before. Each number is written five bits to a character, low bits
first.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

_OFFSET = ord("0")  # added to every character, to make it printable
_VALUE_BITS = 0x1F  # the five bits of a character that belong to the number
_SIGN_BIT = 0x10  # the highest of them, which in a number's last character is its sign
_MORE_BIT = 0x20  # set in every character of a number but the last


def encode_mask(mask: np.ndarray) -> dict[str, Any]:
    """Return a boolean (height, width) array as `{"size": [height, width], "counts": text}`."""
    flat = mask.ravel("F")
    edges = np.flatnonzero(np.diff(flat, prepend=False))
    runs = np.diff(edges, prepend=0, append=flat.size)
    runs[3:] -= runs[1:-2].copy()
    code = bytearray()
    for remaining in runs.tolist():
        has_more = True
        while has_more:
            bits = remaining & _VALUE_BITS
            remaining >>= 5
            only_the_sign = -1 if bits & _SIGN_BIT else 0
            has_more = remaining != only_the_sign
            if has_more:
                bits |= _MORE_BIT
            code.append(_OFFSET + bits)
    return {"size": list(mask.shape), "counts": code.decode()}


def decode_mask(coded: Mapping[str, Any]) -> np.ndarray:
    """Return the mask that `encode_mask` encoded. Raise ValueError if its runs do not fill the frame."""
    runs: list[int] = []
    value = shift = 0
    for character in coded["counts"]:
        bits = ord(character) - _OFFSET
        value |= (bits & _VALUE_BITS) << shift
        shift += 5
        if bits & _MORE_BIT:
            continue
        if bits & _SIGN_BIT:
            value -= 1 << shift
        if len(runs) > 2:
            value += runs[-2]
        runs.append(value)
        value = shift = 0
    height, width = coded["size"]
    if sum(runs) != height * width:
        raise ValueError(f"a mask's runs do not add up to {height}x{width} pixels")
    is_inside = np.arange(len(runs)) % 2 == 1
    return np.repeat(is_inside, runs).reshape(width, height).T
