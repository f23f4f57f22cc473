"""Which workers may skip fetching the files of the head's cache."""

import pytest

from sassy_ray.cluster.nodes import Depot


@pytest.mark.slow
def test_a_worker_on_the_head_with_a_cache_of_its_own_still_fetches(local_ray, tmp_path, monkeypatch):
    monkeypatch.setenv("SASSY_CACHE_DIR", str(tmp_path / "sweep"))
    depot = Depot()
    depot.folder.mkdir()
    (depot.folder / "file").write_text("features")
    assert depot.is_here

    monkeypatch.setenv("SASSY_CACHE_DIR", str(tmp_path / "worker"))
    assert not depot.is_here
    depot.fetch([tmp_path / "worker" / "file"])
    assert (tmp_path / "worker" / "file").read_text() == "features"
