"""The node providers that the cluster files name. Each completes its file, and hands it to Ray's own.

So the head's autoscaler, of either version, gets a plain `aws` or `local` file and runs none of this.
"""

import shlex
import subprocess
import sys
from pathlib import Path

import click

from sassy_ray.cluster import ray_private
from sassy_ray.cluster.aws import OUT, Account, Json, explained
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import say, warn

RaysAws = ray_private.node_provider("aws")
RaysLocal = ray_private.node_provider("local")


class Aws(RaysAws):  # type: ignore[misc, valid-type]
    """The provider of cluster.yaml. It makes in the account whatever the file does not name."""

    @staticmethod
    def fillout_available_node_types_resources(config: Json) -> Json:
        """Do nothing yet. Here Ray would only warn of a failure, and then not know that workers have GPUs."""
        return config

    @staticmethod
    def bootstrap_config(config: Json) -> Json:
        """Prepare the account for this `ray` command, and return the completed file."""
        ray_private.launch_afresh()
        config["provider"]["type"] = "aws"
        try:
            with explained():
                if _is_launching():
                    return _prepare_launch(config)
                return _prepare_ssh(config)
        except (InputError, ValueError) as error:
            raise click.ClickException(str(error)) from error


class Lab(RaysLocal):  # type: ignore[misc, valid-type]
    """The provider of cluster-lab.yaml, for machines that exist already and are reached by ssh."""

    @staticmethod
    def fillout_available_node_types_resources(config: Json) -> Json:
        """Turn the file into one for Ray's `local` provider, which refuses node types."""
        config["provider"]["type"] = "local"
        config["max_workers"] = min(config["max_workers"], len(config["provider"]["worker_ips"]))
        del config["available_node_types"]
        # Ray has put the common setup commands before the head's and the workers' already.
        return ray_private.prepared(config | {"setup_commands": []})

    @staticmethod
    def bootstrap_config(config: Json) -> Json:
        """Prepare the checkout for this `ray` command."""
        ray_private.launch_afresh()
        if _is_launching():
            _write_versions(config)
        return config


def _is_launching() -> bool:
    """Tell whether this `ray` command starts nodes. Others, such as `ray down`, must make nothing."""
    context = click.get_current_context(silent=True)
    if context is None:  # called from Python
        return True
    return context.command.name == "up" or bool(context.params.get("start"))


def _write_versions(config: Json) -> None:
    """Write this machine's versions of Python and its packages into the checkout, for nodes to install."""
    for source in config["file_mounts"].values():
        script = Path(source, "cluster", "versions.py").expanduser()
        if script.exists():
            subprocess.run([sys.executable, script], check=True)
            return
    raise click.ClickException("`file_mounts` holds no checkout of sassy-ray. Run `ray up` in the checkout.")


def _prepare_ssh(config: Json) -> Json:
    """Get ready to reach a cluster that is up: find its key, and open ssh to this machine."""
    config = ray_private.with_aws_key(config)
    try:
        with explained():
            Account(config).open_ssh()
    except InputError as error:  # ssh may be open already, and nothing may stand in the way of `ray down`
        warn(" ".join(str(error).splitlines()))
    return config


def _prepare_launch(config: Json) -> Json:
    """Give each node type the image, security group and profile that it lacks, and make the bucket."""
    _write_versions(config)
    account = Account(config)
    for key in ("head_setup_commands", "worker_setup_commands", "setup_commands"):
        config[key] = [OUT.sub(lambda found: account.fill_in(found[0]), command) for command in config[key]]
    config = RaysAws.fillout_available_node_types_resources(config)

    # What the user gave each node type, in the file or through a launch template.
    given = ray_private.aws_node_settings(config)
    for name, node in _nodes_lacking("ImageId", config, given).items():
        node["ImageId"] = account.image(name)
    _add_security_groups(account, config, given)
    if account.bucket:
        account.make_bucket()
    _add_profiles(account, config, given)

    config = RaysAws.bootstrap_config(config)
    head = config["head_node_type"]
    if "IamInstanceProfile" not in given[head]:
        account.wait_for_profile(config["available_node_types"][head]["node_config"])
    _say_what_next(account)
    return config


def _nodes_lacking(setting: str, config: Json, given: dict[str, Json]) -> dict[str, Json]:
    """Return the `node_config` of each node type that was not given a setting, by the type's name."""
    node_types = config["available_node_types"]
    return {name: node_types[name]["node_config"] for name in node_types if setting not in given[name]}


def _add_security_groups(account: Account, config: Json, given: dict[str, Json]) -> None:
    """Put all nodes in the same groups, so that they reach each other: the user's, or else our own."""
    nodes = _nodes_lacking("SecurityGroupIds", config, given)
    if not nodes or "security_group" in config["provider"]:
        return
    groups = next((node["SecurityGroupIds"] for node in given.values() if "SecurityGroupIds" in node), None)
    if not groups and account.ssh_sources:  # an unknown address raises here, before anything is made
        subnet = given[config["head_node_type"]]["SubnetIds"][0]
        groups = [account.make_security_group(subnet)]
        account.open_ssh()
    for node in nodes.values():
        node["SecurityGroupIds"] = groups


def _add_profiles(account: Account, config: Json, given: dict[str, Json]) -> None:
    """Give our instance profiles to the node types that have none."""
    head = config["head_node_type"]
    nodes = _nodes_lacking("IamInstanceProfile", config, given)
    if set(nodes) - {head}:
        account.make_worker_profile()
    profiles = {name: settings.get("IamInstanceProfile", {}) for name, settings in given.items()}
    for name, node in nodes.items():
        profiles[name] = account.head_profile if name == head else account.worker_profile
        node["IamInstanceProfile"] = profiles[name]

    if head in nodes:
        node_types = config["available_node_types"]
        launched = [profiles[name] for name in node_types if node_types[name]["max_workers"]]
        account.make_head_profile(launched)


def _say_what_next(account: Account) -> None:
    context = click.get_current_context(silent=True)
    options = context.params if context else {}
    words = [options.get("cluster_config_file", "cluster.yaml")]
    if options.get("cluster_name"):
        words += ["--cluster-name", account.cluster]
    arguments = shlex.join(words)
    if account.bucket:
        say(
            f"The run goes to the bucket {account.bucket}. `sassy aws report {arguments}` fetches its report."
        )
    say(
        f"Nodes are billed until `ray down`. Then `sassy aws remove {arguments}` removes the roles and group."
    )
