"""The checksum of an image, under which its pixels and features are cached and its dataset is known."""

import hashlib
import os
from typing import NamedTuple

from sassy_ray.data.files import File, read_bytes
from sassy_ray.data.images import needs_background

ON_A_BACKGROUND = b"on a background, 1"  # renumber it when transparent images would get other pixels


class Checksum(NamedTuple):
    value: bytes
    is_transparent: bool = False


def checksum_of(file: File) -> Checksum:
    """Return the SHA-256 of a file. That of an image that is put on a background also covers how.

    So nothing that was made from its colours alone is taken for it.
    """
    data = read_bytes(file)
    if needs_background(file, data):
        return Checksum(hashlib.sha256(ON_A_BACKGROUND + data).digest(), is_transparent=True)
    return Checksum(hashlib.sha256(data).digest())


def checksum_of_bytes(file: File) -> Checksum:
    """Stand in for `checksum_of` without decoding. Identical files still get one checksum."""
    return Checksum(hashlib.sha256(read_bytes(file)).digest())


def checksum_of_path(file: File) -> Checksum:
    """Stand in for `checksum_of` without opening the file."""
    return Checksum(hashlib.sha256(os.fsencode(str(file))).digest())
