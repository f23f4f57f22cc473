"""Makes every node ready for trials: it must see the run, and it gets the head's cache files once."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sassy_ray.cluster.connection import come_home
from sassy_ray.common.cache import atomic, cache_dir
from sassy_ray.common.environment import NO_GPUS
from sassy_ray.common.errors import InputError
from sassy_ray.runs.lease import FOLDER
from sassy_ray.runs.storage import Storage

PIECE_BYTES = 16 * 2**20  # in one transfer


class UnfitNode(BaseException):
    """A node would fail every trial in the queue, one after another. No `except Exception` may hide this."""


@contextmanager
def refusing_unfit_nodes() -> Iterator[None]:
    """End a block in which a node turns out to be unfit with an error that tells the user what to do."""
    try:
        yield
    except UnfitNode as error:
        raise InputError(f"{error}\nMend that, or remove the node, and run the command again.") from None


def on_node(node: str) -> dict[str, Any]:
    """Return the options of a Ray task that runs on this node, however busy it is."""
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def this_node() -> str:
    """Return the id of the node that this process runs on."""
    return ray.get_runtime_context().get_node_id()


def node_addresses() -> dict[str, str]:
    """Return the address of each node that is up, by its id."""
    return {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}


def hide_ungranted_gpus() -> None:
    """In a worker that was given no GPU, hide the node's GPUs, on which even a CPU's Adam would take memory.

    Call it before anything asks CUDA. Ray can be told to do this, but then adds and removes many variables
    around every task, beside its own threads.
    """
    is_hidden = NO_GPUS.items() <= os.environ.items()
    if not is_hidden and not ray.get_gpu_ids() and ray.cluster_resources().get("GPU"):
        os.environ.update(NO_GPUS)


def check_storage(storage: Storage, lease_file: str) -> None:
    """Raise unless this node sees the sweep's own lease in the run, and can write there."""
    come_home()
    probe = f"{FOLDER}/.probe-{uuid.uuid4().hex}"
    try:
        if lease_file not in storage.files(FOLDER):
            raise OSError("what the head has written is not there")
        storage.write(probe, b"")
        storage.delete(probe)
    except OSError as error:
        raise InputError(
            f"--out: the node {ray.util.get_node_ip_address()} cannot use {storage}: {error}. On a cluster, "
            "--out must be an S3 URI, or a folder that every node mounts at the same path."
        ) from None


def probe_storage(
    storage: Storage, lease_file: str, wait: Callable[[list[ray.ObjectRef]], ray.ObjectRef]
) -> None:
    """Run `check_storage` on every other node that is up. Later nodes are checked as they start a trial."""
    others = [node for node in node_addresses() if node != this_node()]
    check = ray.remote(check_storage)
    probes = [check.options(**on_node(node)).remote(storage, lease_file) for node in others]
    for probe in probes:
        try:
            ray.get(wait([probe]))
        except ray.exceptions.RayTaskError as error:
            raise InputError(str(error.cause)) from None
        except ray.exceptions.RayError:
            continue  # the node has gone, so it will run nothing


def _read_piece(path: str, offset: int) -> bytes:
    with Path(path).open("rb") as file:
        file.seek(offset)
        return file.read(PIECE_BYTES)


class Depot:
    """The cache of the node that started the sweep, as other nodes see it."""

    def __init__(self) -> None:
        self.node = this_node()
        self.folder = cache_dir()

    @property
    def is_here(self) -> bool:
        """Whether it is this process's own cache, so that there is nothing to fetch."""
        return this_node() == self.node and cache_dir() == self.folder

    @contextmanager
    def blaming_this_node(self) -> Iterator[None]:
        """Raise a fault of storage or of the cache as `UnfitNode`, unless this is the head."""
        try:
            yield
        except (OSError, InputError) as error:
            if this_node() == self.node:
                raise
            raise UnfitNode(f"the node {ray.util.get_node_ip_address()} can run no trial: {error}") from None

    def fetch(self, paths: Iterable[Path]) -> None:
        """Copy into this node's cache those of the files that it lacks. They are named by their content."""
        missing = [path for path in paths if not path.exists()]
        if not missing:
            return
        cache_dir().mkdir(parents=True, exist_ok=True)
        # A node's other trials wait, and then find the files there.
        with FileLock(cache_dir() / "fetch.lock"):
            for path in missing:
                if not path.exists():
                    self._copy(path)

    def _copy(self, path: Path) -> None:
        source = str(self.folder / path.relative_to(cache_dir()))
        read_on_head = ray.remote(_read_piece).options(**on_node(self.node))
        with atomic(path) as scratch, scratch.open("wb") as file:
            while True:
                piece = ray.get(read_on_head.remote(source, file.tell()))
                file.write(piece)
                if len(piece) < PIECE_BYTES:
                    break
