"""`sassy aws`: what remains to do after a sweep on the cluster that cluster.yaml describes."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from sassy_ray.cli.report import write_and_show
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import say

if TYPE_CHECKING:
    from sassy_ray.cluster.aws import Account


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "action",
        choices=["report", "remove"],
        help="write the run's report on this machine, or remove the roles and group that `ray up` made",
    )
    add("file", nargs="?", default="cluster.yaml", metavar="FILE", help="default: cluster.yaml")
    add("--cluster-name", metavar="NAME", help="as given to `ray up`")
    add("--out", metavar="DIR", help="for the report (default: runs/aws)", default="runs/aws")


def run(options: argparse.Namespace) -> int:
    from sassy_ray.cluster.aws import explained

    with explained():
        account = _account_of(options.file, options.cluster_name)
        if options.action == "report":
            if not account.out:
                raise InputError(f"the SASSY_OUT in {options.file} is not an s3:// URI.")
            write_and_show([account.out], selection=None, out=options.out)
        else:
            account.remove()
            if account.bucket:
                say(f"Kept the bucket. `aws s3 rb --force s3://{account.bucket}` deletes it and all results.")
    return 0


def _account_of(file: str, cluster_name: str | None) -> "Account":
    """Read a cluster's file, and return the AWS account that it describes."""
    import yaml

    from sassy_ray.cluster.aws import Account

    try:
        config = yaml.safe_load(Path(file).read_bytes())
        return Account(config | {"cluster_name": cluster_name or config["cluster_name"]})
    except (OSError, yaml.YAMLError, LookupError, TypeError) as error:
        raise InputError(f"{file} is not the file of an AWS cluster: {error!r}") from error
