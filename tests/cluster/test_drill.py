import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.early
def test_a_lab_cluster_survives_the_loss_of_a_worker_and_of_its_head():
    drill = subprocess.run(
        [sys.executable, Path(__file__).with_name("drill.py")], stdout=subprocess.PIPE, text=True
    )
    if drill.stdout.startswith("The cluster drill is skipped"):
        pytest.skip(drill.stdout.splitlines()[0])
    print(drill.stdout)
    assert drill.returncode == 0 and "drill: 1 passed" in drill.stdout
