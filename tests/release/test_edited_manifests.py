"""An edit to a manifest of any format is noticed, however the editor ends the file."""

import json
import zlib

import pytest

from sassy_ray.runs.manifest import FILE
from sassy_ray.runs.migrations import migrate
from sassy_ray.runs.opening import open_run
from sassy_ray.runs.parquet import METADATA_KEY, open_parquet, write_parquet
from sassy_ray.runs.storage import Storage

SAVES = {
    "a newline": lambda text: text + b"\n",
    "Windows line endings": lambda text: text.replace(b"\n", b"\r\n") + b"\r\n",
    "blanks trimmed": lambda text: text.rstrip() + b"\n",
    "reformatted": lambda text: json.dumps(json.loads(text)).encode(),
}


def give_checksums(folder):
    """Turn a run of the first release into one that the second wrote in format 1."""
    text = (folder / FILE).read_bytes()
    text += f"{zlib.crc32(text):032b}".replace("0", " ").replace("1", "\t").encode()
    (folder / FILE).write_bytes(text)
    results = open_parquet((folder / "results.parquet").read_bytes()).read()
    write_parquet(Storage(folder), "results.parquet", results.replace_schema_metadata({METADATA_KEY: text}))


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("stored_format", [1, 2, 3])
def test_an_edited_value_is_never_believed(copy_of, capsys, stored_format, save):
    folder = copy_of("rules" if stored_format == 2 else "format1").folder
    if stored_format == 1:
        give_checksums(folder)
    elif stored_format == 3:
        migrate(Storage(folder))
    before = open_run(folder).manifest
    edited = (folder / FILE).read_bytes().replace(b'"batch_size": ', b'"batch_size": 1')
    (folder / FILE).write_bytes(SAVES[save](edited))
    assert open_run(folder).manifest == before
    assert "restored from the copy" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "is_noticed"), [("rules", False), ("format1", True)])
def test_a_newline_alone_is_harmless_where_a_checksum_shows_that(copy_of, capsys, name, is_noticed):
    folder = copy_of(name).folder
    before = open_run(folder).manifest
    (folder / FILE).write_bytes((folder / FILE).read_bytes() + b"\n")
    assert open_run(folder).manifest == before
    assert ("restored from the copy" in capsys.readouterr().err) == is_noticed
