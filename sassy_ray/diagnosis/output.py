"""Where a command's answer goes: the terminal, as text or JSON, and a folder for its pictures."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sassy_ray.common.terminal import show, visible
from sassy_ray.runs.ledger import Ledger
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

    def save_pictures(self, pictures: Mapping[str, bytes]) -> dict[str, str]:
        """Write PNG files by name, and return where each is. A user's file is never replaced."""
        if not pictures:
            return {}
        is_in_run = bool(self.folder)  # where an earlier release may have left its pictures
        Ledger(self.storage, self.folder, "pictures").write(pictures, adopts=lambda name: is_in_run)
        return {name: f"{self.storage}/{self.folder}{name}" for name in pictures}
