"""Where a command's answer goes: the terminal, as text or JSON, and a folder for its pictures."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from sassy_ray.common.terminal import show, visible
from sassy_ray.runs.storage import Storage


@dataclass(frozen=True)
class Output:
    """The form in which the user asked for an answer."""

    as_json: bool
    storage: Storage  # for pictures
    folder: str = ""  # within the storage, ending in a slash

    def answer(self, lines: Iterable[str], data: object) -> None:
        """Print the lines, or the data if the user asked for JSON."""
        if self.as_json:
            print(json.dumps(data, indent=1))
        else:
            show("\n".join(visible(line) for line in lines))

    def save_picture(self, name: str, png: bytes) -> str:
        """Write a picture, and return where it is."""
        self.storage.write(self.folder + name, png)
        return f"{self.storage}/{self.folder}{name}"
