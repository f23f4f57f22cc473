"""What cluster.yaml's provider makes of an account on moto. No node is contacted: aws_drill.py does that."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import boto3
import click
import pytest
import requests
import yaml
from botocore.awsrequest import AWSResponse
from cluster.cloud import BUCKET, REGION
from moto import settings
from ray.autoscaler._private.aws import utils
from ray.autoscaler._private.providers import _get_node_provider
from ray.autoscaler.sdk import bootstrap_config

from cluster import cloud
from sassy_ray.cli import main as sassy
from sassy_ray.cluster import aws

pytestmark = pytest.mark.slow
SOURCE = Path(__file__).parents[2]
NAME = f"sassy-ray-sassy-{REGION}"


@pytest.fixture(scope="module")
def endpoint():
    server = cloud.start_moto()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture(autouse=True)
def page(endpoint, checkout, tmp_path, monkeypatch):
    """An empty account, and a laptop that has its credentials."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in (cloud.CREDENTIALS | {"AWS_ENDPOINT_URL": endpoint, "HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
    requests.post(f"{endpoint}/moto-api/reset").raise_for_status()
    cloud.publish("ami-0000001")
    page = cloud.AddressPage()
    monkeypatch.setattr(aws, "OWN_ADDRESS", f"http://127.0.0.1:{page.server_port}")
    yield page
    page.shutdown()
    page.server_close()


def client(name):
    return boto3.Session("admin", "admin", region_name=REGION).client(name)


def ray(command, config=None, **options):
    """What `ray COMMAND` does first, as if in a new process."""
    boto3.DEFAULT_SESSION = None
    utils.resource_cache.cache_clear()
    utils.client_cache.cache_clear()
    with click.Context(click.Command(command)):
        return bootstrap_config(config or load(), **options)


def load():
    return yaml.safe_load(Path("cluster.yaml").read_text())


def nodes(config):
    return [config["available_node_types"][name]["node_config"] for name in ("head", "gpu_worker")]


def inventory():
    iam, groups = client("iam"), client("ec2").describe_security_groups()["SecurityGroups"]
    return {
        "roles": sorted(role["RoleName"] for role in iam.list_roles()["Roles"]),
        "profiles": len(iam.list_instance_profiles()["InstanceProfiles"]),
        "groups": [group["GroupName"] for group in groups if group["GroupName"] != "default"],
        "buckets": [bucket["Name"] for bucket in client("s3").list_buckets()["Buckets"]],
    }


NOTHING = {"roles": [], "profiles": 0, "groups": [], "buckets": []}


def grants(part):
    """Return the statement that allows each action, in the role of the head or the worker."""
    policy = client("iam").get_role_policy(RoleName=f"{NAME}-{part}", PolicyName="sassy-ray")
    by_action = {}
    for statement in policy["PolicyDocument"]["Statement"]:
        actions = statement["Action"]
        if isinstance(actions, str):
            actions = [actions]
        by_action |= dict.fromkeys(actions, statement)
    return by_action


def buckets_granted(part):
    return {each["Resource"] for action, each in grants(part).items() if action.startswith("s3:")}


def own_group_and_profile():
    iam = client("iam")
    iam.create_role(RoleName="mine", AssumeRolePolicyDocument="{}")
    iam.create_instance_profile(InstanceProfileName="mine")
    iam.add_role_to_instance_profile(InstanceProfileName="mine", RoleName="mine")
    return client("ec2").create_security_group(GroupName="mine", Description="mine")["GroupId"]


def test_an_empty_account_gets_no_more_than_the_cluster_needs_and_is_rid_of_it_again(page, capsys):
    config = ray("up")
    made = {"roles": [f"{NAME}-head", f"{NAME}-worker"], "profiles": 2, "groups": [NAME], "buckets": [BUCKET]}
    assert inventory() == made and cloud.ssh_sources(client("ec2")) == {"203.0.113.7/32"}
    said = capsys.readouterr().err
    assert all(name in said for name in (*made["roles"], BUCKET, "sassy aws remove cluster.yaml"))
    head, worker = nodes(config)
    assert head["ImageId"] == worker["ImageId"] == "ami-0000001"
    assert head["SecurityGroupIds"] == worker["SecurityGroupIds"]
    assert "InstanceMarketOptions" in worker and "InstanceMarketOptions" not in head
    gpu_worker = config["available_node_types"]["gpu_worker"]
    assert (gpu_worker["resources"]["GPU"], gpu_worker["min_workers"], gpu_worker["max_workers"]) == (1, 0, 4)
    assert f"SASSY_OUT='s3://{BUCKET}/paper'" in config["worker_setup_commands"][0]

    for part in ("head", "worker"):
        assert buckets_granted(part) == {f"arn:aws:s3:::{BUCKET}", f"arn:aws:s3:::{BUCKET}/*"}
    assert all(action.startswith("s3:") for action in grants("worker"))
    assert grants("head")["iam:PassRole"]["Resource"] == [f"arn:aws:iam::{cloud.ACCOUNT}:role/{NAME}-worker"]
    assert "sassy" in grants("head")["ec2:TerminateInstances"]["Condition"]["StringEquals"].values()

    ec2 = client("ec2")
    by_hand = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "CidrIp": "192.0.2.1/32"}
    ec2.authorize_security_group_ingress(GroupId=head["SecurityGroupIds"][0], **by_hand)
    page.says = "203.0.113.8"
    ray("exec")
    assert cloud.ssh_sources(ec2) == {"203.0.113.8/32", "192.0.2.1/32"}

    provider = _get_node_provider(config["provider"], "sassy", use_cache=False)
    running = provider.create_node(head, {}, 1)
    assert sassy(["aws", "remove"]) == 2 and inventory() == made
    assert "still has 1 node. Run `ray down`" in capsys.readouterr().err
    provider.terminate_nodes(list(running))
    client("s3").put_object(Bucket=BUCKET, Key="paper/report.html", Body=b"results")
    assert sassy(["aws", "remove"]) == sassy(["aws", "remove"]) == 0
    assert f"aws s3 rb --force s3://{BUCKET}" in capsys.readouterr().err
    ray("down")
    assert inventory() == NOTHING | {"buckets": [BUCKET]}
    assert client("s3").get_object(Bucket=BUCKET, Key="paper/report.html")["Body"].read() == b"results"


def test_the_users_values_win(page):
    group, config = own_group_and_profile(), load()
    config["setup_commands"][0] = re.sub(r"s3://[^/]+", "s3://results", config["setup_commands"][0])
    nodes(config)[0]["SecurityGroupIds"] = [group]
    nodes(config)[1]["IamInstanceProfile"] = {"Name": "mine"}
    nodes(config)[1]["LaunchTemplate"] = {"LaunchTemplateName": "mine"}
    client("ec2").create_launch_template(
        LaunchTemplateName="mine", LaunchTemplateData={"ImageId": "ami-mine"}
    )
    page.says = "not asked"
    head, worker = nodes(ray("up", config))
    assert (head["ImageId"], worker["ImageId"]) == ("ami-0000001", "ami-mine")
    assert head["SecurityGroupIds"] == worker["SecurityGroupIds"] == [group]
    assert inventory() == {
        "roles": ["mine", f"{NAME}-head"],
        "profiles": 2,
        "groups": ["mine"],
        "buckets": ["results"],
    }
    assert not cloud.ssh_sources(client("ec2"))
    assert buckets_granted("head") == {"arn:aws:s3:::results", "arn:aws:s3:::results/*"}
    assert grants("head")["iam:PassRole"]["Resource"] == [f"arn:aws:iam::{cloud.ACCOUNT}:role/mine"]


def test_an_edited_file_of_the_release_is_left_to_ray():
    show = ["git", "-C", SOURCE, "show", "c0a2ffc:cluster.yaml"]
    if not shutil.which("git") or (shown := subprocess.run(show, capture_output=True, text=True)).returncode:
        pytest.skip("this copy has no history")
    text = shown.stdout.replace("sg-EDIT", own_group_and_profile()).replace("ami-EDIT", "ami-mine")
    before = inventory()
    config = ray("up", yaml.safe_load(re.sub(r"EDIT-[\w-]+", "mine", text)), no_config_cache=True)
    assert [node["ImageId"] for node in nodes(config)] == ["ami-mine"] * 2 and inventory() == before


def test_an_unknown_address_stops_a_launch_until_it_is_named_but_never_stops_ray_down(page, capsys):
    page.says = "<html>Log in to this network</html>"
    config = load()
    with pytest.raises(click.ClickException, match="Name them under `provider`"):
        ray("up")
    assert inventory() == NOTHING
    config["provider"]["ssh_from"] = ["203.0.113.0/24"]
    ray("up", config)
    assert ray("down")["auth"]["ssh_private_key"] and "warning: cannot tell" in capsys.readouterr().err
    assert cloud.ssh_sources(client("ec2")) == {"203.0.113.0/24"}


def test_missing_credentials_are_named_and_a_profile_will_do(monkeypatch, tmp_path, capsys):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    for command in ("up", "exec"):
        with pytest.raises(click.ClickException, match=r"found no AWS credentials\. Put them in"):
            ray(command)
    assert sassy(["aws", "report"]) == 2 and "found no AWS credentials" in capsys.readouterr().err
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws" / "credentials").write_text(
        "[lab]\naws_access_key_id = a\naws_secret_access_key = b\n"
    )
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert ray("exec")["auth"]["ssh_private_key"]


def test_a_missing_permission_is_named_and_those_in_the_docs_suffice(monkeypatch):
    rows = re.findall(r"^\| `(ec2|iam|s3|ssm)` \|(.*)", (SOURCE / "docs" / "clusters.md").read_text(), re.M)
    listed = {f"{service}:{action}" for service, row in rows for action in re.findall(r"`([\w*]+)`", row)}
    listed.add("s3:HeadBucket")  # which AWS grants with ListBucket
    iam = client("iam")
    iam.create_user(UserName="user")
    key = iam.create_access_key(UserName="user")["AccessKey"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", key["SecretAccessKey"])

    def allow(actions):
        monkeypatch.setattr(settings, "INITIAL_NO_AUTH_ACTION_COUNT", float("inf"))
        policy = {
            "Version": "2012-10-17",
            "Statement": [{"Effect": "Allow", "Action": actions, "Resource": "*"}],
        }
        iam.put_user_policy(UserName="user", PolicyName="own", PolicyDocument=json.dumps(policy))
        monkeypatch.setattr(settings, "INITIAL_NO_AUTH_ACTION_COUNT", 0)

    for missing, named in ("ec2:Describe*", "ec2:DescribeInstanceTypes"), ("iam:CreateRole",) * 2:
        allow(sorted(listed - {missing}))
        with pytest.raises(click.ClickException, match=f"AWS denied {named} .*\nAsk the account's owner"):
            ray("up")
    allow(sorted(listed))
    assert nodes(ray("up"))[0]["IamInstanceProfile"] and sassy(["aws", "remove"]) == 0


@pytest.mark.parametrize(
    "answer", ["Invalid IAM Instance Profile name", 'IAM Instance Profile "a" has no associated IAM Roles']
)
def test_the_launch_waits_for_a_new_profile(monkeypatch, answer):
    """moto knows a profile at once, so EC2's first answers are put in by hand."""
    account = aws.Account(load())
    pauses = []
    error = {"Code": "InvalidParameterValue", "Message": answer}

    def refuse_twice(**_):
        if len(pauses) < 2:
            return AWSResponse("", 400, {}, None), {"Error": error}

    account.ec2.meta.events.register("before-call.ec2.RunInstances", refuse_twice)
    monkeypatch.setattr(aws.time, "sleep", pauses.append)
    account.wait_for_profile({"ImageId": "ami-0000001", "SubnetIds": ["subnet-1"]})
    assert len(pauses) == 2 and not account.nodes()


def test_outside_the_checkout_nothing_is_made(checkout, monkeypatch, capsys):
    config = load()
    monkeypatch.chdir(checkout.parent)
    with pytest.raises(click.ClickException, match="Run `ray up` in the checkout"):
        ray("up", config)
    assert inventory() == NOTHING
    for file in ("absent.yaml", SOURCE / "cluster-lab.yaml", SOURCE / "README.md"):
        assert sassy(["aws", "report", str(file)]) == 2
        assert "is not the file of an AWS cluster" in capsys.readouterr().err
