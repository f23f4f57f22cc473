"""Runs the real `ray up`, `ray exec` and `ray down` on the unedited cluster.yaml, against moto.

    python tests/cluster/aws_drill.py           with a worker and a sweep
    python tests/cluster/aws_drill.py --short   with neither

It needs what drill.py does. The addresses that moto makes up are given to pretend machines, in namespaces
that have no route out.
"""

import json
import os
import ssl
import sys
import threading
import time

import boto3
import cloud
import drill
import hosts
from drill import CHECKOUT, passed, run
from hosts import ADDRESSES, HOME, ROOT, Host

FILE, PAGE = "cluster.yaml", "checkip.amazonaws.com"
ON_A_GPU_NODE = "import os, ray; print(ray.get(ray.remote(num_gpus=1)(lambda: os.uname()).remote()))"


def prepare():
    hosts.ENVIRONMENT |= cloud.CREDENTIALS | {"AWS_ENDPOINT_URL": f"http://{ADDRESSES['launcher']}:5000"}
    hosts.ENVIRONMENT["PYTHONPATH"] += f":{HOME}/sassy-node/checkout"
    drill.prepare_launcher()
    os.environ |= {"AWS_ENDPOINT_URL": "http://127.0.0.1:5000", "REQUESTS_CA_BUNDLE": f"{ROOT}/page.crt"}
    hosts.shell(f"""
        echo 127.0.0.1 {PAGE} >>{ROOT}/hosts
        openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={PAGE} -addext subjectAltName=DNS:{PAGE} \
            -keyout {ROOT}/page.key -out {ROOT}/page.crt 2>/dev/null
    """)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(ROOT / "page.crt", ROOT / "page.key")
    cloud.start_moto("0.0.0.0", 5000)
    cloud.publish("ami-0000001")
    return cloud.AddressPage(443, tls)


def instances(ec2):
    found = ec2.describe_instances(Filters=[{"Name": "instance-state-name", "Values": ["running"]}])
    return [node for reservation in found["Reservations"] for node in reservation["Instances"]]


def boot(name, ec2):
    """Once moto has launched such a node, start a machine at its addresses, with its key and packages."""
    host = Host(name)
    (host.home / "sassy-node").mkdir()
    (host.home / "sassy-node" / "env").symlink_to(sys.prefix)
    host.switch_on()

    def connect():
        tag = {"Key": "ray-node-type", "Value": name}
        while not (nodes := [node for node in instances(ec2) if tag in node["Tags"]]):
            time.sleep(0.5)
        public, private = nodes[0]["PublicIpAddress"], nodes[0]["PrivateIpAddress"]
        hosts.shell(f"""
            ssh-keygen -yf {HOME}/.ssh/{nodes[0]["KeyName"]}.pem >>{hosts.KEY}.pub
            ip -n {name} address add {public}/32 dev eth0
            ip -n {name} address add {private}/32 dev eth0
            ip route add {public} dev lan
        """)
        if name != "head":
            hosts.shell(f"ip -n head route add {private} dev eth0")

    threading.Thread(target=connect, daemon=True).start()
    return host


def up_twice(ec2, page):
    head = boot("head", ec2)
    said = run("up", "ray", "up", FILE, "--yes")
    assert said.count("Made the") == 4 and "sassy aws remove cluster.yaml" in said
    (first,) = instances(ec2)
    assert first["ImageId"] == "ami-0000001" and cloud.ssh_sources(ec2) == {"203.0.113.7/32"}
    drill.assert_synced(head)
    passed("ray up makes what it needs and starts the head, without reading .venv, runs or data")

    page.says = "203.0.113.8"
    cloud.publish("ami-0000002")
    (CHECKOUT / "build" / "versions.txt").unlink()
    (CHECKOUT / "study.py").write_text("import os; print('out:', os.environ['SASSY_OUT'])")
    assert "Made the" not in run("up-again", "ray", "up", FILE, "--yes")
    assert [node["InstanceId"] for node in instances(ec2)] == [first["InstanceId"]]
    assert cloud.ssh_sources(ec2) == {"203.0.113.8/32"} and (CHECKOUT / "build" / "versions.txt").exists()
    assert json.loads((head.home / "ray_bootstrap_config.yaml").read_text())["provider"]["type"] == "aws"
    assert f"out: s3://{cloud.BUCKET}/paper" in run("exec", "ray", "exec", FILE, "python study.py")
    passed("a second ray up, from another address and after a newer image, keeps the head and makes nothing")


def use_the_cluster(ec2):
    boot("worker", ec2)
    assert "nodename='worker'" in run("scale", "ray", "exec", FILE, f'python -c "{ON_A_GPU_NODE}"')
    worker = instances(ec2)[-1]
    assert worker["InstanceLifecycle"] == "spot" and worker["IamInstanceProfile"]["Arn"].endswith("-worker")
    passed("the head's autoscaler launches a spot worker, which joins")
    options = "--preset smoke --models concept_learner --complications noise --seeds 0 --gpus-per-trial 0"
    run("sweep", "ray", "exec", FILE, f"python sweeps/full_grid.py {options}")
    passed("a sweep writes to the bucket")


def aws_drill():
    page, is_full = prepare(), "--short" not in sys.argv
    ec2, s3 = (boto3.client(name, cloud.REGION) for name in ("ec2", "s3"))
    up_twice(ec2, page)
    if is_full:
        use_the_cluster(ec2)
    else:
        fixture = CHECKOUT / "tests" / "fixtures" / "format1" / "run"
        for file in filter(os.path.isfile, fixture.rglob("*")):
            s3.put_object(
                Bucket=cloud.BUCKET, Key=f"paper/{file.relative_to(fixture)}", Body=file.read_bytes()
            )
    report = drill.start("report", "python", "-m", "sassy_ray", "aws", "report")
    run("down", "ray", "down", FILE, "--yes")
    assert not instances(ec2)
    assert report.wait(drill.PATIENCE) == 0 and (CHECKOUT / "runs" / "aws" / "report.html").stat().st_size
    passed("sassy aws report brings the report, and ray down ends every node")


if __name__ == "__main__":
    drill.main(aws_drill)
