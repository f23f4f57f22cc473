"""Runs a program under strace, to see every address that it and its children use."""

import os
import re
import shutil
import subprocess

import matplotlib
import pytest

CALLS = "trace=connect,bind,sendto,sendmsg,sendmmsg"


def run_traced(command, folder, cwd=None, **variables):
    """With a home of its own in `folder`. Where strace cannot work, it runs untraced."""
    (folder / "home").mkdir()
    strace = ["strace", "-f", "--seccomp-bpf", "-o", folder / "trace", "-e", CALLS]
    if not shutil.which("strace") or subprocess.run([*strace, "true"], capture_output=True).returncode:
        (folder / "trace").unlink(missing_ok=True)
        strace = []
    # Without what a shared Ray has set, since the program must set that itself.
    environment = {n: v for n, v in os.environ.items() if n[:4] != "RAY_" or n == "RAY_OVERRIDE_RESOURCES"}
    environment |= {"HOME": str(folder / "home"), "MPLCONFIGDIR": matplotlib.get_cachedir()} | variables
    subprocess.run([*strace, *command], cwd=cwd, env=environment, check=True, timeout=900)


def assert_stayed_at_home(folder):
    assert not [path for path in (folder / "home").iterdir() if "ray" in path.name]
    if not (folder / "trace").exists():
        pytest.skip("strace is not installed, or may not trace here")
    trace = (folder / "trace").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace))
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
