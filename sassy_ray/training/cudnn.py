"""Keeps PyTorch's cuDNN whole on a machine that has another on LD_LIBRARY_PATH.

cuDNN comes in parts that load each other by name, and the loader searches that variable before their own
folder. Parts of two versions then refuse to work together, and every convolution fails.
"""

import ctypes
import os
from pathlib import Path

import psutil

SEARCH_PATH = "LD_LIBRARY_PATH"
PARTS = "libcudnn_*.so.*"
# Every other part needs the first of these, and some need the second.
LOADED_FIRST = ("libcudnn_graph", "libcudnn_ops")


def load_own_parts() -> None:
    """Load the parts of PyTorch's cuDNN by their paths, if others could be found first. Import torch before.

    The loader never searches for a name that it has loaded already.
    """
    if not rival_folders():
        return
    own = _own_folder()
    if own is None:
        return
    first = [part for name in LOADED_FIRST for part in own.glob(f"{name}.so.*")]
    for part in [*first, *sorted(own.glob(PARTS))]:
        ctypes.CDLL(str(part))


def rival_folders() -> list[Path]:
    """List the folders on LD_LIBRARY_PATH that hold a cuDNN other than PyTorch's."""
    folders = [Path(entry) for entry in os.environ.get(SEARCH_PATH, "").split(os.pathsep) if entry]
    with_cudnn = [folder for folder in folders if any(folder.glob(PARTS))]
    return [folder for folder in with_cudnn if folder.resolve() != _own_folder()]


def _own_folder() -> Path | None:
    """Return the folder of the cuDNN that PyTorch has loaded, or None for a build without one."""
    for mapped in psutil.Process().memory_maps():
        library = Path(mapped.path)
        if library.name.startswith("libcudnn.so"):
            return library.resolve().parent
    return None
