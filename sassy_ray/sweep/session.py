"""A sweep's connection to Ray. Importing this file does not load Ray."""

from contextlib import ExitStack

from sassy_ray.common.environment import python_environment
from sassy_ray.common.terminal import phase


class RaySession(ExitStack):
    """Connects to Ray when it is first asked to, and disconnects when its `with` block ends."""

    def __init__(self, address: str | None) -> None:
        super().__init__()
        self._address = address
        self._is_connected = False

    def connect(self, warm_workers: int = 0) -> None:
        """Join the cluster at the address, or start a local Ray with up to so many workers ahead of need."""
        if self._is_connected:
            return
        with phase(f"Joining Ray at {self._address}" if self._address else "Starting Ray"):
            from sassy_ray.cluster.connection import connected
            from sassy_ray.cluster.nodes import refusing_unfit_nodes

            self.enter_context(connected(self._address, warm_workers))
        self.enter_context(refusing_unfit_nodes())
        self.enter_context(python_environment({}))  # some libraries set variables as they are imported
        self._is_connected = True
