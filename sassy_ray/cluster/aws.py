"""Makes and removes what a cluster needs in an AWS account: a bucket, two roles and a security group."""

import ipaddress
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import boto3
import requests
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from sassy_ray.cluster import aws_policies
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import count, say

Json = dict[str, Any]

# The public parameter that names AWS's newest image with NVIDIA's driver.
IMAGE = "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
OWN_ADDRESS = "https://checkip.amazonaws.com"
OUT = re.compile(r"SASSY_OUT=['\"]?(s3://[^\s'\"]+)")
MARK = "sassy-ray"  # names our policy in a role, and our rules in the group
SSH = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22}
DENIED = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation", "403"}
# The service of an action, by a word in its name. All other actions are EC2's.
SERVICES = {"Bucket": "s3", "Parameter": "ssm", "Role": "iam", "InstanceProfile": "iam"}


@contextmanager
def explained() -> Iterator[None]:
    """Turn AWS's refusals into errors that name what is missing."""
    try:
        yield
    except NoCredentialsError as error:
        raise InputError(
            "found no AWS credentials. Put them in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "or name a profile of ~/.aws in AWS_PROFILE."
        ) from error
    except ClientError as error:
        if _error_code(error) not in DENIED:
            raise InputError(f"AWS refused: {error}") from error
        raise InputError(
            f"AWS denied {_permission_for(error.operation_name)} to these credentials: {error}\n"
            "Ask the account's owner for the permissions that docs/clusters.md lists."
        ) from error
    except BotoCoreError as error:
        raise InputError(f"cannot use AWS: {error}") from error


class _Caller(NamedTuple):
    partition: str  # `aws`, but for China and GovCloud
    account: str


class Account:
    """The account's side of one cluster file. Each method finds what exists, and makes only the rest."""

    def __init__(self, config: Json) -> None:
        self.config = config
        self.cluster = config["cluster_name"]
        self.provider = config["provider"]
        self.region = self.provider["region"]
        self.name = f"{MARK}-{self.cluster}-{self.region}"  # of the group, and the start of each role's
        self.session = boto3.Session(region_name=self.region, **self.provider.get("aws_credentials", {}))
        self.ec2 = self.session.client("ec2")
        self.iam = self.session.client("iam")

    @cached_property
    def _caller(self) -> _Caller:
        arn = self.session.client("sts").get_caller_identity()["Arn"].split(":")
        return _Caller(partition=arn[1], account=arn[4])

    def fill_in(self, text: str) -> str:
        """Replace `{account}` and `{region}` in a text."""
        return text.replace("{account}", self._caller.account).replace("{region}", self.region)

    def remove(self) -> None:
        """Remove the roles and the security group. The bucket holds results, so it stays."""
        if nodes := self.nodes():
            raise InputError(
                f"the cluster {self.cluster} still has {count(len(nodes), 'node')}. "
                "Run `ray down`, and wait a minute for them to end."
            )
        for group in self._security_groups():
            self.ec2.delete_security_group(GroupId=group["GroupId"])
            say(f"Removed the security group {self.name}.")
        self._remove_profile(self.head_profile["Name"])
        self._remove_profile(self.worker_profile["Name"])

    # Nodes

    def nodes(self) -> list[Json]:
        """Return the cluster's instances that have not yet been terminated."""
        states = ["pending", "running", "shutting-down", "stopping", "stopped"]
        wanted = _filters({"tag:ray-cluster-name": [self.cluster], "instance-state-name": states})
        reservations = self.ec2.describe_instances(Filters=wanted)["Reservations"]
        return [node for reservation in reservations for node in reservation["Instances"]]

    def image(self, node_type: str) -> str:
        """Return the image of a running node of this type, or else the newest.

        Ray would replace a running node in order to change its image.
        """
        tag = {"Key": "ray-user-node-type", "Value": node_type}
        for node in self.nodes():
            if node["State"]["Name"] == "running" and tag in node["Tags"]:
                return node["ImageId"]
        return self.session.client("ssm").get_parameter(Name=IMAGE)["Parameter"]["Value"]

    def wait_for_profile(self, node: Json) -> None:
        """Wait until EC2 knows a node's new profile, which takes seconds. Ray's own retries do not pause."""
        dry_run = node | {"SubnetId": node["SubnetIds"][0], "MinCount": 1, "MaxCount": 1, "DryRun": True}
        del dry_run["SubnetIds"]
        for _ in range(30):
            try:
                self.ec2.run_instances(**dry_run)
            except ClientError as error:
                if _error_code(error) in DENIED:
                    raise
                if "IAM Instance Profile" not in str(error):  # Ray will try the other subnets
                    return
            time.sleep(2)

    # The bucket

    @cached_property
    def out(self) -> str:
        """The URI in the file's SASSY_OUT. Empty if that is a folder."""
        found = OUT.search("\n".join(self.config.get("setup_commands", [])))
        return self.fill_in(found[1]) if found else ""

    @property
    def bucket(self) -> str:
        """The name of the bucket that the run goes to. Empty if there is none, or if it is not on AWS."""
        if "endpoint_override" in self.out:
            return ""
        return urlsplit(self.out).hostname or ""

    def make_bucket(self) -> None:
        """Make the bucket, unless it exists."""
        s3 = self.session.client("s3")
        question = {"Bucket": self.bucket}
        if self._caller.account in self.bucket:  # anyone can guess such a name, and take it first
            question["ExpectedBucketOwner"] = self._caller.account
        try:
            s3.head_bucket(**question)
            return
        except ClientError as error:
            if _error_code(error) != "404":
                error.args = (f"the bucket {self.bucket} is closed to them, or is another account's.",)
                raise

        if self.region == "us-east-1":  # S3's default, which it refuses to be told
            s3.create_bucket(Bucket=self.bucket)
        else:
            s3.create_bucket(
                Bucket=self.bucket, CreateBucketConfiguration={"LocationConstraint": self.region}
            )
        say(f"Made the bucket {self.bucket}.")

    # Roles. Each comes with an instance profile of the same name, which is what a node is given.

    @property
    def head_profile(self) -> Json:
        """The head's profile, as a node's `IamInstanceProfile` names it."""
        return {"Name": f"{self.name}-head"}

    @property
    def worker_profile(self) -> Json:
        """The workers' profile, as a node's `IamInstanceProfile` names it."""
        return {"Name": f"{self.name}-worker"}

    def make_worker_profile(self) -> None:
        """Make the workers' profile, which may use the bucket."""
        self._make_profile(self.worker_profile)
        self._allow(self.worker_profile, self._bucket_statements())

    def make_head_profile(self, launched_profiles: list[Json]) -> None:
        """Make the head's profile, which may use the bucket, and launch nodes that have these profiles."""
        self._make_profile(self.head_profile)
        roles = sorted({role for profile in launched_profiles for role in self._roles_of(profile)})
        self._allow(
            self.head_profile, self._bucket_statements() + aws_policies.for_autoscaler(self.cluster, roles)
        )

    def _make_profile(self, profile: Json) -> None:
        name = profile["Name"]
        trust = aws_policies.policy([aws_policies.EC2_MAY_ASSUME])
        with suppress(self.iam.exceptions.EntityAlreadyExistsException):
            self.iam.create_role(RoleName=name, AssumeRolePolicyDocument=trust)
            say(f"Made the role {name}.")
        with suppress(self.iam.exceptions.EntityAlreadyExistsException):
            self.iam.create_instance_profile(InstanceProfileName=name)
        if not self._roles_of(profile):
            self.iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=name)

    def _allow(self, profile: Json, statements: list[Json]) -> None:
        document = aws_policies.policy(statements)
        self.iam.put_role_policy(RoleName=profile["Name"], PolicyName=MARK, PolicyDocument=document)

    def _bucket_statements(self) -> list[Json]:
        if not self.bucket:
            return [aws_policies.HARMLESS]
        return aws_policies.for_bucket(f"arn:{self._caller.partition}:s3:::{self.bucket}")

    def _roles_of(self, profile: Json) -> list[str]:
        name = profile.get("Name") or profile["Arn"].rpartition("/")[2]
        found = self.iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"]
        return [role["Arn"] for role in found["Roles"]]

    def _remove_profile(self, name: str) -> None:
        """Remove whichever parts of a profile and its role exist."""
        absent = self.iam.exceptions.NoSuchEntityException
        with suppress(absent):
            self.iam.remove_role_from_instance_profile(InstanceProfileName=name, RoleName=name)
        with suppress(absent):
            self.iam.delete_instance_profile(InstanceProfileName=name)
        with suppress(absent):
            self.iam.delete_role_policy(RoleName=name, PolicyName=MARK)
        with suppress(absent):
            self.iam.delete_role(RoleName=name)
            say(f"Removed the role {name}.")

    # The security group

    def make_security_group(self, subnet: str) -> str:
        """Return the id of a security group in this subnet's network, whose members reach each other."""
        network = self.ec2.describe_subnets(SubnetIds=[subnet])["Subnets"][0]["VpcId"]
        existing = [group for group in self._security_groups() if group["VpcId"] == network]
        if existing:
            group = existing[0]
        else:
            group = self.ec2.create_security_group(GroupName=self.name, Description=MARK, VpcId=network)
            self.ec2.get_waiter("security_group_exists").wait(GroupIds=[group["GroupId"]])
            say(f"Made the security group {self.name}.")
        if not any(rule["UserIdGroupPairs"] for rule in group.get("IpPermissions", [])):
            members = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group["GroupId"]}]}
            self.ec2.authorize_security_group_ingress(GroupId=group["GroupId"], IpPermissions=[members])
        return group["GroupId"]

    @cached_property
    def ssh_sources(self) -> set[str]:
        """The networks that ssh will come from: the file's `ssh_from`, or else this machine's address."""
        given = self.provider.get("ssh_from")
        try:
            if not given:
                return {f"{_own_address()}/32"}
            networks = given if isinstance(given, list) else [given]
            return {str(ipaddress.IPv4Network(str(network))) for network in networks}
        except (requests.RequestException, ValueError) as error:
            raise InputError(
                f"cannot tell which addresses ssh will come from: {error}\n"
                "Name them under `provider`, as in `ssh_from: [203.0.113.0/24]`."
            ) from error

    def open_ssh(self) -> None:
        """Open ssh to where it now comes from, and close what was opened before. Others' rules stay."""
        for group in self._security_groups():
            descriptions = _open_to_ssh(group)
            ours = {source for source, description in descriptions.items() if description == MARK}
            for source in sorted(self.ssh_sources - set(descriptions)):
                self.ec2.authorize_security_group_ingress(**_ssh_rule(group, source))
                say(f"Opened ssh to {source}.")
            for source in sorted(ours - self.ssh_sources):
                self.ec2.revoke_security_group_ingress(**_ssh_rule(group, source))
                say(f"Closed ssh to {source}.")

    def _security_groups(self) -> list[Json]:
        """Return the groups of our name. Each network may have one."""
        answer = self.ec2.describe_security_groups(Filters=_filters({"group-name": [self.name]}))
        return answer["SecurityGroups"]


def _own_address() -> ipaddress.IPv4Address:
    answer = requests.get(OWN_ADDRESS, timeout=10)
    answer.raise_for_status()
    return ipaddress.IPv4Address(answer.text.strip())


def _open_to_ssh(group: Json) -> dict[str, str | None]:
    """Return the networks from which a group lets ssh in, each with its rule's description."""
    descriptions = {}
    for rule in group["IpPermissions"]:
        if SSH.items() <= rule.items():
            for source in rule["IpRanges"]:
                descriptions[source["CidrIp"]] = source.get("Description")
    return descriptions


def _ssh_rule(group: Json, source: str) -> Json:
    """Return the arguments that add or remove our rule for ssh from one network."""
    rule = SSH | {"IpRanges": [{"CidrIp": source, "Description": MARK}]}
    return {"GroupId": group["GroupId"], "IpPermissions": [rule]}


def _permission_for(operation: str) -> str:
    """Return the permission that an operation needs, such as `iam:CreateRole`."""
    action = operation.replace("HeadBucket", "ListBucket")
    for word, service in SERVICES.items():
        if word in action:
            return f"{service}:{action}"
    return f"ec2:{action}"


def _error_code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def _filters(wanted: dict[str, list[str]]) -> list[Json]:
    return [{"Name": name, "Values": values} for name, values in wanted.items()]
