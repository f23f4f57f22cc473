import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the tests that import ONNX Runtime themselves
# A script's background job ignores Ctrl-C, and so would every sweep that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)
# As in a trial's worker, large tensors stay in the heap, which spares most page faults.
os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(2**25))
os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(2**29))
gc.disable()  # until torch and Ray are imported, which makes a million objects and no garbage


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker gets all the sweeps that share a Ray, and any other file stays whole. Long ones go first."""
    gc.freeze()
    gc.enable()
    for item in items:
        group = "ray" if "local_ray" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: not (item.get_closest_marker("early") or "local_ray" in item.fixturenames))


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """Tests never touch the user's cache or inherit their defaults."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SASSY_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        # Each Ray worker spends seconds importing torch, and the other core has tests of its own.
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1}')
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


@pytest.fixture(scope="session")
def killed():
    """Sweeps that must leave no process. Checked last, as Ray's agents take a minute to notice a SIGKILL."""
    from small_study import descendants_alive, wait_until

    sweeps = []
    yield sweeps
    wait_until(lambda: not any(map(descendants_alive, sweeps)), limit=120)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A folder with a table of 16 / 8 / 8 images in two classes and two places. Tests must not change it."""
    from toy_data import write_photos, write_table

    folder = tmp_path_factory.mktemp("data") / "photos"
    write_table(folder / "labels.csv", write_photos(folder))
    return folder


@pytest.fixture(scope="session")
def tiny_timm(session_cache):
    """The names of two of timm's smallest models, fetched from a hub that holds random weights."""
    import timm
    import torch

    from sassy_ray.models import timm_hub

    def random_weights(name, **_):
        torch.manual_seed(0)
        return timm.create_model(name.removeprefix("timm/")).state_dict()

    names = "timm/test_resnet.r160_in1k", "timm/test_vit.r160_in1k"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("timm.models._builder.load_state_dict_from_hf", random_weights)
        for name in names:
            timm_hub.fetch(name)
    return names
