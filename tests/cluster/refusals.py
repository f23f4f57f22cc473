"""The processes around a cloud that refuses nodes: its provider, an autoscaler, and two who wait."""

import json
import sys
import time
from pathlib import Path
from unittest import mock

import ray
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class Provider(FakeMultiNodeProvider):
    """Starts a node on this machine, if Ray's AWS provider gets one from the test's server."""

    def create_node_with_resources_and_labels(self, node_config, tags, count, *more):
        aws = AWSNodeProvider({"region": "us-west-2", "cache_stopped_nodes": False}, "test")
        aws.create_node({"SubnetIds": ["subnet-1"]}, tags, count)
        super().create_node_with_resources_and_labels(node_config, tags, count, *more)


def sidecar(address):
    """What KubeRay's container runs, but for asking Kubernetes for the node types."""
    from ray.autoscaler._private.kuberay import run_autoscaler

    text = (Path.home() / "ray_bootstrap_config.yaml").read_text()
    with (
        mock.patch.object(run_autoscaler, "AutoscalingConfigProducer", lambda *_: lambda: json.loads(text)),
        mock.patch.object(run_autoscaler.subprocess, "check_call"),  # the head is known to be up
    ):
        run_autoscaler.run_kuberay_autoscaler("test", "test", address)


def until_it_ends(watch, task):
    try:
        watch.until_ready([task])
    except UnfitNode as error:
        print(f"ended: {error}", flush=True)


def wait(watch, task):
    """Outlast a shortage, give up on a quota, and at last get a node."""
    with mock.patch.object(launch_failures, "REFUSED_SECONDS", 0):
        while not watch.launch_failures.is_shortage:
            time.sleep(0.1)
            watch()
        with mock.patch.object(resources, "JOIN_SECONDS", 0), mock.patch.object(waiting, "CHECK_EVERY", 0):
            watch()
        print("outlasted", flush=True)
        until_it_ends(watch, task)
    watch.reset()
    assert ray.get(watch.until_ready([task])) == 0


def give_up(watch, task):
    """Run out of patience twice: with a node that does not join, and with one that is refused."""
    nodes, _ = resources.possible_nodes(resources.autoscaler_config())
    print("may have:", "; ".join(map(str, nodes)))
    with mock.patch.object(resources, "JOIN_SECONDS", 0):
        until_it_ends(watch, task)
    with mock.patch.object(launch_failures, "REFUSED_SECONDS", 0):
        until_it_ends(watch, task)


if __name__ == "__main__":
    role, address = sys.argv[1:]
    if role == "sidecar":
        sidecar(address)
    else:
        # Imported only here, as the autoscaler loads this file for its provider.
        from sassy_ray.cluster import connection, launch_failures, resources, waiting
        from sassy_ray.cluster.nodes import UnfitNode

        with connection.connected(address):
            watch = waiting.Watch([resources.Resources(1, 1)])
            task = ray.remote(num_gpus=1)(lambda: 0).remote()
            {"wait": wait, "give_up": give_up}[role](watch, task)
