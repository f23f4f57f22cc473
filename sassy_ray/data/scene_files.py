"""Scene files, read a scene at a time: a merged one with masks would take gigabytes if parsed whole."""

import io
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from sassy_ray.common.errors import InputError
from sassy_ray.data.files import File, open_file, read_bytes

CHUNK = 1 << 18  # characters
MAX_VALUE = 1 << 24  # characters in one scene

_decode = json.JSONDecoder().raw_decode
_not_space = re.compile(r"[^ \t\r\n]").search


def read_scene(file: File) -> Any:
    """The content of a per-image scene file."""
    try:
        return json.loads(read_bytes(file))
    except (ValueError, RecursionError) as error:
        raise _broken(file, error) from error


def read_merged(file: File) -> Iterator[Any]:
    """The items of `{"scenes": [...]}`, or of a bare list."""
    with open_file(file) as stream:
        encoding = json.detect_encoding(stream.read(4))
        stream.seek(0)
        cursor, found = _Cursor(io.TextIOWrapper(stream, encoding)), 0
        try:
            if cursor.peek() == "[":
                found += 1
                yield from (cursor.value() for _ in cursor.items("[", "]"))
            else:
                for _ in cursor.items("{", "}"):
                    key = cursor.value()
                    cursor.take(":")
                    if key == "scenes" and cursor.peek() == "[":
                        found += 1
                        yield from (cursor.value() for _ in cursor.items("[", "]"))
                    else:
                        cursor.value()
            if cursor.peek():
                raise cursor.fault("Extra data")
        except (ValueError, RecursionError) as error:
            raise _broken(file, error) from error
    if found != 1:
        raise InputError(
            f'{file} should hold one list of scenes, as {{"scenes": [...]}}. Repair or remove it.'
        )


def _broken(file: File, error: Exception) -> InputError:
    return InputError(f"{file} is not valid JSON ({error}). Repair it, or fetch the dataset again.")


class _Cursor:
    """A position in JSON text, of which only a window is in memory."""

    def __init__(self, stream: IO[str]) -> None:
        self.stream, self.text, self.at, self.line = stream, "", 0, 1

    def more(self) -> bool:
        chunk = self.stream.read(CHUNK)
        if chunk:
            self.line += self.text.count("\n", 0, self.at)
            self.text, self.at = self.text[self.at :] + chunk, 0
        return bool(chunk)

    def fault(self, message: str) -> ValueError:
        line = self.line + self.text.count("\n", 0, self.at)
        near = self.text[self.at : self.at + 30]
        return ValueError(f"{message}: line {line}, " + (f"at {near!r}" if near else "where the file ends"))

    def peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        while not (match := _not_space(self.text, self.at)):
            self.at = len(self.text)
            if not self.more():
                return ""
        self.at = match.start()
        return match[0]

    def take(self, mark: str) -> None:
        if self.peek() != mark:
            raise self.fault(f"Expecting {mark!r}")
        self.at += 1

    def items(self, opening: str, closing: str) -> Iterator[None]:
        """Stop before each item of a list or an object, for the caller to read it."""
        self.take(opening)
        if self.peek() != closing:
            yield
            while self.peek() != closing:
                self.take(",")
                yield
        self.take(closing)

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self.text, self.at)
            except json.JSONDecodeError as error:
                if len(self.text) - self.at > MAX_VALUE or not self.more():
                    self.at = error.pos
                    raise self.fault(error.msg) from error
            else:
                if len(self.text) - end > 2 or not self.more():  # the window may cut a number after "1e+"
                    self.at = end
                    return value
