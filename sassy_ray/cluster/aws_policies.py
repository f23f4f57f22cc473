"""The IAM policies of a cluster's two roles, which allow no more than its nodes need."""

import json
from typing import Any

Statement = dict[str, Any]

EC2_MAY_ASSUME: Statement = {"Action": "sts:AssumeRole", "Principal": {"Service": "ec2.amazonaws.com"}}
# It gives nothing that a role lacks otherwise. AWS refuses a policy without any statement.
HARMLESS: Statement = {"Action": "sts:GetCallerIdentity", "Resource": "*"}


def policy(statements: list[Statement]) -> str:
    """Return the document of a policy that allows these statements."""
    allowed = [{"Effect": "Allow"} | statement for statement in statements]
    return json.dumps({"Version": "2012-10-17", "Statement": allowed})


def for_bucket(bucket_arn: str) -> list[Statement]:
    """Return the statements that let a node read and write one bucket."""
    on_objects = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
    return [
        {"Action": ["s3:ListBucket", "s3:GetBucketLocation"], "Resource": bucket_arn},
        {"Action": on_objects, "Resource": f"{bucket_arn}/*"},
    ]


def for_autoscaler(cluster: str, worker_roles: list[str]) -> list[Statement]:
    """Return the statements that let a head launch workers with these roles, and stop its cluster's nodes."""
    on_own_nodes = ["ec2:TerminateInstances", "ec2:StopInstances", "ec2:StartInstances", "ec2:CreateTags"]
    statements = [
        {"Action": ["ec2:Describe*", "ec2:RunInstances"], "Resource": "*"},
        _only_where(["ec2:CreateTags"], "ec2:CreateAction", "RunInstances"),
        _only_where(on_own_nodes, "aws:ResourceTag/ray-cluster-name", cluster),
        # An account's first spot request makes a role for AWS's own use.
        _only_where(["iam:CreateServiceLinkedRole"], "iam:AWSServiceName", "spot.amazonaws.com"),
    ]
    if worker_roles:
        statements.append({"Action": "iam:PassRole", "Resource": worker_roles})
    return statements


def _only_where(actions: list[str], key: str, value: str) -> Statement:
    return {"Action": actions, "Resource": "*", "Condition": {"StringEquals": {key: value}}}
