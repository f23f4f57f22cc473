"""Users' names for models and complications, and how they become folder names."""

from urllib.parse import quote

from sassy_ray.errors import InputError

LONGEST_FOLDER_NAME = 200


def folder_name(name: str) -> str:
    """A name as one path segment: unusual characters, and dots at either end, are percent-encoded."""
    encoded = quote(name, safe="@+")
    if encoded.startswith("."):
        encoded = "%2E" + encoded[1:]
    return encoded[:-1] + "%2E" if encoded.endswith(".") else encoded


def check_name(kind: str, name: str) -> None:
    if not isinstance(name, str) or not name or name != name.strip() or not name.isprintable():
        raise InputError(f"a {kind}'s name must be printable text with no space at either end, not {name!r}.")
    if len(folder_name(name)) > LONGEST_FOLDER_NAME:
        raise InputError(f"the {kind} name {name!r} is too long for a folder name. Shorten it.")
