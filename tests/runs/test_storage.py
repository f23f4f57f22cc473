from concurrent.futures import ThreadPoolExecutor

import pytest

from sassy_ray.runs.storage import Storage


@pytest.mark.parametrize("folder", ["", "leases"])
def test_a_listing_is_whole_while_a_sweep_makes_and_removes_folders(tmp_path, folder):
    storage = Storage(tmp_path)
    storage.write("trials/record", b"")

    def come_and_go():
        for _ in range(1500):
            (tmp_path / "leases").mkdir()
            (tmp_path / "leases").rmdir()

    with ThreadPoolExecutor(1) as pool:
        changing = pool.submit(come_and_go)
        while not changing.done():
            assert storage.files(folder) == ([] if folder else ["trials/record"])
        changing.result()
