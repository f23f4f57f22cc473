import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A script's background job ignores Ctrl-C, and so would every sweep that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """Tests never touch the user's cache or inherit their defaults."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SASSY_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        for name in ("SASSY_PRESET", "SASSY_OUT", "RAY_ADDRESS"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SASSY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def reference():
    """The folder of real images and published weights, which the project does not ship."""
    folder = os.environ.get("SASSY_REFERENCE_DIR")
    if not folder:
        pytest.skip("SASSY_REFERENCE_DIR is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """18 / 9 / 9 images with scene graphs. Tests must not change it."""
    from toy_data import write_dataset

    return write_dataset(tmp_path_factory.mktemp("data") / "toy")


@pytest.fixture(scope="session")
def slot_file(tmp_path_factory):
    from small_study import write_slot_weights

    return write_slot_weights(tmp_path_factory.mktemp("weights") / "slots.safetensors")


@pytest.fixture
def planned(toy, slot_file, tmp_path):
    """Plans trials on the toy data and fills their bank, all without Ray."""
    from planning import plan_of

    defaults = {"preset": "smoke", "data": toy, "slot_weights": slot_file, "complications": ["confounder"]}
    return lambda out="run", **options: plan_of(out=tmp_path / out, **defaults | options)


@pytest.fixture(scope="session")
def local_ray(session_cache):
    """A real Ray, which every sweep that this process runs from now on shares."""
    from sassy_ray.cluster.connection import connected

    with connected(None):
        yield
