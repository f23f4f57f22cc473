"""Read the JSON files that describe a dataset's scenes.

A merged file holds all the scenes of a split. With masks it would take gigabytes if parsed whole, so it is
read one scene at a time. Each scene goes through Python's own decoder: the streaming parsers refuse NaN,
which Python writes, and do not name the line of an error.
"""

import io
import json
import re
from collections.abc import Generator, Iterator
from typing import IO, Any

from sassy_ray.common.errors import InputError
from sassy_ray.data.files import File, open_file, read_bytes

CHUNK = 1 << 18  # characters read at a time
MAX_VALUE = 1 << 24  # characters in one scene

_DECODER = json.JSONDecoder()
_NOT_WHITESPACE = re.compile(r"[^ \t\r\n]")


def read_scene(file: File) -> Any:
    """Return the content of a file that describes one image."""
    try:
        return json.loads(read_bytes(file))
    except (ValueError, RecursionError) as error:
        raise _invalid_json(file, error) from error


def read_merged(file: File) -> Iterator[Any]:
    """Yield the scenes of a merged file, which holds `{"scenes": [...]}` or a bare list."""
    with open_file(file) as stream:
        encoding = json.detect_encoding(stream.read(4))
        stream.seek(0)
        cursor = _JsonCursor(io.TextIOWrapper(stream, encoding))
        try:
            lists_found = yield from _read_scene_lists(cursor)
            if cursor.peek():
                raise cursor.error("Extra data")
        except (ValueError, RecursionError) as error:
            raise _invalid_json(file, error) from error
    if lists_found != 1:
        raise InputError(
            f'{file} should hold one list of scenes, as {{"scenes": [...]}}. Repair or remove it.'
        )


def _read_scene_lists(cursor: "_JsonCursor") -> Generator[Any, None, int]:
    """Yield the scenes of the document at the cursor, and return how many lists of scenes it has."""
    if cursor.peek() == "[":
        yield from cursor.read_list()
        return 1
    lists_found = 0
    for _ in cursor.step_through("{", "}"):
        key = cursor.read_value()
        cursor.expect(":")
        if key == "scenes" and cursor.peek() == "[":
            lists_found += 1
            yield from cursor.read_list()
        else:
            cursor.read_value()
    return lists_found


def _invalid_json(file: File, error: Exception) -> InputError:
    return InputError(f"{file} is not valid JSON ({error}). Repair it, or fetch the dataset again.")


class _JsonCursor:
    """A position in a stream of JSON text, of which only a window is in memory."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream
        self._window = ""
        self._position = 0  # an index into the window
        self._first_line = 1  # the number of the line on which the window starts

    def peek(self) -> str:
        """Skip white space, and return the next character without consuming it. It is empty at the end."""
        while True:
            match = _NOT_WHITESPACE.search(self._window, self._position)
            if match:
                self._position = match.start()
                return match[0]
            self._position = len(self._window)
            if not self._read_more():
                return ""

    def expect(self, character: str) -> None:
        """Consume the next character, which must be this one."""
        if self.peek() != character:
            raise self.error(f"Expecting {character!r}")
        self._position += 1

    def step_through(self, opening: str, closing: str) -> Iterator[None]:
        """Consume a list or an object, pausing before each item for the caller to read it."""
        self.expect(opening)
        if self.peek() != closing:
            yield
            while self.peek() != closing:
                self.expect(",")
                yield
        self.expect(closing)

    def read_list(self) -> Iterator[Any]:
        """Consume a list, yielding its items one at a time."""
        for _ in self.step_through("[", "]"):
            yield self.read_value()

    def read_value(self) -> Any:
        """Consume and return one whole value, widening the window until the value fits."""
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._window, self._position)
            except json.JSONDecodeError as error:
                is_too_long = len(self._window) - self._position > MAX_VALUE
                if is_too_long or not self._read_more():
                    self._position = error.pos
                    raise self.error(error.msg) from error
            else:
                # A window that ends in "1e+" decodes as the number 1, with two characters left over.
                may_be_cut = len(self._window) - end <= 2
                if not may_be_cut or not self._read_more():
                    self._position = end
                    return value

    def error(self, message: str) -> ValueError:
        """Return an error that names the current line and quotes the text at the cursor."""
        text = self._window[self._position : self._position + 30]
        where = f"at {text!r}" if text else "where the file ends"
        return ValueError(f"{message}: line {self._current_line()}, {where}")

    def _current_line(self) -> int:
        return self._first_line + self._window.count("\n", 0, self._position)

    def _read_more(self) -> bool:
        """Drop the consumed text and add a chunk to the window. Return False if the stream has ended."""
        chunk = self._stream.read(CHUNK)
        if not chunk:
            return False
        self._first_line = self._current_line()
        self._window = self._window[self._position :] + chunk
        self._position = 0
        return True
