"""A checksum of a whole file, kept inside it where other readers pass over it.

A program that rewrites the file drops the seal, and the first release wrote none, so a file may lack one.
"""

import re
import zlib

MARK = b"sassy-crc32:"
SIZE = len(MARK) + 8
Bytes = bytes | memoryview


def seal(*parts: Bytes) -> bytes:
    crc = 0
    for part in parts:
        crc = zlib.crc32(part, crc)
    return MARK + b"%08x" % crc


def sealed(content: Bytes, at: int) -> list[Bytes]:
    """The file's parts, with the seal put in before byte `at`."""
    before, after = memoryview(content)[:at], memoryview(content)[at:]
    return [before, seal(before, after), after]


def verify(content: bytes, end: int) -> bool:
    """Whether a seal ends at byte `end`. A broken one is a ValueError."""
    view, found = memoryview(content), content[max(end - SIZE, 0) : end]
    if found.startswith(MARK) and found != seal(view[: end - SIZE], view[end:]):
        raise ValueError("it fails its checksum")
    return found.startswith(MARK)


def sealed_json(content: bytes) -> bytes:
    """JSON allows only white space after its value, so the checksum's bits are spaces and tabs."""
    return content + f"{zlib.crc32(content):032b}".replace("0", " ").replace("1", "\t").encode()


def verify_json(content: bytes) -> None:
    if re.fullmatch(rb"[ \t]{32}", content[-32:]) and sealed_json(content[:-32]) != content:
        raise ValueError("it fails its checksum")
