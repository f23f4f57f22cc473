"""Reading a merged file of scenes a piece at a time."""

import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sassy_ray.common.errors import InputError
from sassy_ray.data import scene_files
from sassy_ray.data.scene_files import read_merged

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text('a"\\]é', max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "scenes"]), inner),
    max_leaves=6,
)


@given(st.lists(values, max_size=4), values, st.integers(1, 9), st.sampled_from(["utf-8-sig", "utf-16"]))
def test_any_window_reads_what_json_reads(tmp_path_factory, scenes, info, window, encoding):
    file = tmp_path_factory.mktemp("json") / "scenes.json"
    document = {"info": info, "scenes": scenes, "scale": 1.5e300}
    text = json.dumps(document, indent=window % 2 or None, ensure_ascii=False)
    with mock.patch.object(scene_files, "CHUNK", window):
        file.write_text(text, encoding, newline="\r\n")
        assert list(read_merged(file)) == scenes
        file.write_text(text[: len(text) * window // 10], encoding)
        with pytest.raises(InputError, match="not valid JSON"):
            list(read_merged(file))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"scenes": [\n{},\n{"a" 1}]}', "line 3"),
        (b'{"scenes": [{},]}', "not valid JSON"),
        (b'{"scenes": []}{"scenes": []}', "Extra data"),
        (b'{"scenes": [], "scenes": []}', "one list of scenes"),
        (b'{"images": []}', "one list of scenes"),
        (b'{"scenes": ["\xff"]}', "not valid JSON"),
        (b"[" * 5000, "not valid JSON"),
    ],
    ids=range(7),
)
def test_refusals(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(scene_files, "CHUNK", 4)
    (tmp_path / "scenes.json").write_bytes(content)
    with pytest.raises(InputError, match=f"scenes.json.*{cause}"):
        list(read_merged(tmp_path / "scenes.json"))
