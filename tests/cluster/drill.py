"""Brings up cluster-lab.yaml with the real `ray up`, then loses a worker and a head in mid-sweep.

    python tests/cluster/drill.py

It needs root, sshd, rsync, iproute2, openssl and tmux. All of it runs in namespaces that end with it.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import hosts
import pandas as pd
import psutil
import pyarrow.parquet as pq
from hosts import ADDRESSES, ROOT, Host

SOURCE = Path(__file__).resolve().parents[2]
CHECKOUT, SHARED, LOGS = ROOT / "checkout", ROOT / "shared", ROOT / "logs"
LAB = "cluster-lab.yaml"
EDITS = {
    "EDIT-head-address": ADDRESSES["head"],
    "EDIT-worker-address": ADDRESSES["worker"],
    "EDIT-user": hosts.USER,
    "~/.ssh/EDIT-key": str(hosts.KEY),
    "/EDIT-shared-folder/paper": str(SHARED / "run"),
    "~/sassy-node/env": sys.prefix,
    "SASSY_PRESET=paper": "SASSY_PRESET=smoke",
}
UNREAD = {".venv", "runs", "data"}
PATIENCE = 900  # seconds for any one step, enough for a busy machine
STARTED = time.monotonic()


def passed(what):
    print(f"{time.monotonic() - STARTED:4.0f} s  ok: {what}", flush=True)


def until(what, condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.2)


def log(name):
    return (LOGS / name).read_text(errors="replace") if (LOGS / name).exists() else ""


def start(name, program, *words):
    """Start one of the environment's programs on the launcher."""
    with (LOGS / name).open("w") as file:
        command = [Path(sys.prefix, "bin", program), *words]
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, cwd=CHECKOUT)


def run(name, *command):
    assert start(name, *command).wait(PATIENCE) == 0, f"{name} failed"
    return log(name)


def local_sweep(out, *words):
    return "python", "sweeps/full_grid.py", "--preset", "smoke", "--out", SHARED / out, *words


class HeadSweep:
    """A sweep started as the docs say: in tmux on the head, after which the ssh connection is not needed."""

    def __init__(self, name, options=""):
        self.name = name
        command = f"python sweeps/full_grid.py {options} >{LOGS}/{name} 2>&1; echo $? >{LOGS}/{name}.status"
        run(f"{name}.exec", "ray", "exec", LAB, "--tmux", command)

    def status(self):
        return log(f"{self.name}.status").strip()

    def until(self, what, condition):
        def met():
            assert not self.status(), f"the sweep ended before {what}"
            return condition()

        until(what, met)


def finished_on(out):
    """The node of each trial that has finished."""
    notes = [pq.read_schema(file).metadata[b"sassy"] for file in (SHARED / out).rglob("record.parquet")]
    return [json.loads(note)["facts"]["node"] for note in notes]


def freeze_a_trial(host):
    """Stop a worker in the middle of a step, if there is one. Ray shows the step in the process's title."""
    for process in host.processes():
        with suppress(psutil.NoSuchProcess):
            if "".join(process.cmdline()).endswith("Trainable.train"):
                process.suspend()
                if "".join(process.cmdline()).endswith("Trainable.train"):
                    return True
                process.resume()
    return False


def both_have_finished_one(*nodes):
    """Hold a node that is ahead, or it could do all these short trials while the other's worker starts."""
    done = set(finished_on("run"))
    for host in nodes:
        for process in host.processes():
            with suppress(psutil.NoSuchProcess):
                if "Trainable" not in "".join(process.cmdline()):
                    continue
                if done == {host.name}:
                    process.suspend()
                else:
                    process.resume()
    return len(done) == len(nodes)


def as_text(table):
    """Write out every digit of a table. Pandas would round the numbers in a column of arrays."""
    if "probabilities" in table:
        table = table.assign(probabilities=[row.tobytes().hex() for row in table.probabilities])
    return table.to_csv(index=False)


def assert_same(out, trials):
    """A run's numbers and weights are, bit for bit, those of the same trials in the undisturbed run."""
    assert len(pd.read_parquet(SHARED / out / "results.parquet")) == trials
    for name in ("results.parquet", "epochs.parquet", "predictions.parquet"):
        got, wanted = (
            pd.read_parquet(SHARED / folder / name).drop(columns=["seconds", "node"], errors="ignore")
            for folder in (out, "undisturbed")
        )
        wanted = wanted[wanted.model.isin(set(got.model))]
        assert as_text(got) == as_text(wanted), f"{out}/{name} differs"
    weights = list((SHARED / out).rglob("weights.safetensors"))
    assert len(weights) == trials
    for file in weights:
        twin = SHARED / "undisturbed" / file.relative_to(SHARED / out)
        assert file.read_bytes() == twin.read_bytes(), f"{file} differs"


def prepare_launcher():
    hosts.become_launcher()
    shutil.copytree(SOURCE, CHECKOUT, ignore=lambda folder, names: _not_source(Path(folder), names))
    hosts.shell(hosts.private_tmp())
    os.environ["PYTHONPATH"] += f":{CHECKOUT}"
    SHARED.mkdir()
    LOGS.mkdir()
    for name in UNREAD:
        (CHECKOUT / name).mkdir()
        (CHECKOUT / name / "file").symlink_to("nowhere")  # which would stop Ray from hashing the folder


def edit_the_file():
    text = (CHECKOUT / LAB).read_text()
    for old, new in EDITS.items():
        assert old in text, f"{LAB} no longer has {old}"
        text = text.replace(old, new)
    (CHECKOUT / LAB).write_text(text)


def _not_source(folder, names):
    if folder != SOURCE:
        return []
    return [name for name in names if name.startswith(".") or name in {*UNREAD, "build"}]


def assert_synced(head):
    synced = {path.name for path in (head.home / "sassy-node" / "checkout").iterdir()}
    assert "sweeps" in synced and not synced & UNREAD, synced


def bring_up(head):
    head.switch_on()
    until("the head is up", head.is_up)
    run("up", "ray", "up", LAB, "--yes")
    assert_synced(head)
    passed("ray up starts the head, without reading .venv, runs or data")


def lose_the_worker(head, worker, undisturbed):
    sweep = HeadSweep("lost-worker")
    sweep.until("it waits for the worker", lambda: "Waiting for 1 listed worker" in log(sweep.name))
    passed("a bare sweep waits, visibly, for a worker that is switched off")
    worker.switch_on()
    sweep.until("both nodes have finished a trial", lambda: both_have_finished_one(head, worker))
    sweep.until("the worker is in a trial", lambda: freeze_a_trial(worker))
    worker.pull_the_plug()
    passed(f"the worker is killed in a trial, with {len(finished_on('run'))} of 20 done")
    until("the sweep ends", sweep.status)
    assert sweep.status() == "0" and "lost its worker" in log(sweep.name)
    assert undisturbed.wait(PATIENCE) == 0
    assert_same("run", 20)
    nodes = pd.read_parquet(SHARED / "run" / "results.parquet").node.value_counts().to_dict()
    assert set(nodes) == {"head", "worker"}
    passed(f"the results equal an undisturbed run's, with trials on {nodes}")


def lose_the_head(head):
    models = ["--models", "pure_resnet18", "concept_learner"]
    sweep = HeadSweep("lost-head", f"--out {SHARED}/headless --gpus-per-trial 0 {' '.join(models)}")
    sweep.until("a trial has finished", lambda: finished_on("headless") and freeze_a_trial(head))
    head.pull_the_plug()
    before = len(finished_on("headless"))
    said = run("continued", *local_sweep("headless", *models))
    assert "A sweep on head holds this run" in said and f"{before} done, {10 - before} to do" in said
    assert sorted(finished_on("headless")) == ["head"] * before + ["launcher"] * (10 - before)
    assert_same("headless", 10)
    passed(f"the head is killed with {before} of 10 done; another machine outwaits its lease and finishes")


def drill():
    prepare_launcher()
    edit_the_file()
    head, worker = Host("head"), Host("worker")
    undisturbed = start("undisturbed", *local_sweep("undisturbed"))
    bring_up(head)
    lose_the_worker(head, worker, undisturbed)
    lose_the_head(head)


def show_logs():
    monitor = {file.name: file for file in Path("/proc").glob("*/root/tmp/ray/session_2*/logs/monitor.*")}
    for file in [*sorted(LOGS.iterdir()), *ROOT.glob("*/*.log"), *monitor.values()]:
        print(f"\n--- {file}\n{file.read_text(errors='replace')[-4000:]}")


def obstacle():
    programs = ("unshare", "nsenter", "ip", "/usr/sbin/sshd", "ssh", "ssh-keygen", "rsync", "tmux", "openssl")
    if missing := [name for name in programs if not shutil.which(name)]:
        return f"it needs {', '.join(missing)}"
    attempt = (
        "mount -t tmpfs tmpfs /run && ip link add name lan type bridge && ip link add type veth"
        " && ip netns add probe"
    )
    probe = subprocess.run([*hosts.UNSHARE, "--net", "sh", "-c", attempt], capture_output=True, text=True)
    return f"namespaces are not allowed here: {probe.stderr.strip()}" if probe.returncode else None


def main(steps):
    """Start the script again in namespaces of its own, and take the steps there."""
    if os.getpid() == 1 and "--inside" in sys.argv:
        try:
            steps()
        except BaseException:
            show_logs()
            raise
        print("drill: 1 passed, 0 failed")
    elif reason := obstacle():
        print(f"The cluster drill is skipped, as {reason}.\ndrill: 0 passed, 0 failed, 1 skipped")
    else:
        os.execvp("unshare", [*hosts.UNSHARE, "--net", sys.executable, *sys.argv, "--inside"])


if __name__ == "__main__":
    main(drill)
