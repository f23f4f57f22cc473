"""Follows the autoscaler's failures to add a node: why they happen, what to do, and whether waiting helps."""

import re
import time
from typing import NamedTuple

from sassy_ray.cluster import ray_private
from sassy_ray.common.terminal import warn

RECENT_SECONDS = 60  # the autoscaler asks again every 5
REFUSED_SECONDS = 5 * 60  # a node that was reclaimed counts against a quota for a little longer
ERROR_CODE = re.compile(r"\(\w+\)")  # at the start of a cause
QUOTA = re.compile("MaxSpotInstanceCountExceeded|VcpuLimitExceeded")
SHORTAGE = re.compile(r"Insufficient\w*Capacity|UnfulfillableCapacity|SpotMaxPriceTooLow")
QUOTA_ADVICE = (
    "Ask for more vCPUs under EC2 in the region's Service Quotas: a new account has none for GPUs. "
    "Spot and on-demand instances count apart, and a node type without InstanceMarketOptions is on demand."
)
SHORTAGE_ADVICE = "Wait until some are free, or choose another instance type or region."


class _Refusal(NamedTuple):
    explanation: str
    given_at: float


class LaunchFailures:
    """The cloud's refusals of nodes, from now on."""

    def __init__(self) -> None:
        self.log = ray_private.LaunchLog()
        self.is_shortage = False  # the cloud has no such machine free, which passes by itself
        self._latest: dict[str, _Refusal] = {}  # by error code
        self._hopeful_at = time.monotonic()  # when there last was a reason to wait

    def reset(self) -> None:
        """Start the wait anew."""
        self._hopeful_at = time.monotonic()

    def check(self, needs_node: bool) -> str | None:
        """Warn of each new kind of failure. Once a needed node has been refused for too long, return why."""
        now = time.monotonic()
        for cause in self.log.new_causes():
            self._record(cause, now)

        recent = [each.explanation for each in self._latest.values() if now - each.given_at < RECENT_SECONDS]
        # Zones differ in their answers, but share a quota, so it outweighs the other causes.
        over_quota = [explanation for explanation in recent if QUOTA.search(explanation)]
        self.is_shortage = not over_quota and any(SHORTAGE.search(explanation) for explanation in recent)

        if not needs_node or not recent or self.is_shortage or ray_private.is_starting_a_node():
            self._hopeful_at = now
        if now - self._hopeful_at > REFUSED_SECONDS:
            return " ".join(over_quota or recent)
        return None

    def _record(self, cause: str, now: float) -> None:
        found = ERROR_CODE.match(cause)
        code = found[0] if found else ""
        explanation = f"{cause}."
        if QUOTA.search(code):
            explanation += f" {QUOTA_ADVICE}"
        if SHORTAGE.search(code):
            explanation += f" {SHORTAGE_ADVICE}"
        if code not in self._latest:
            warn(f"the autoscaler failed to add a node: {explanation}")
        self._latest[code] = _Refusal(explanation, now)
