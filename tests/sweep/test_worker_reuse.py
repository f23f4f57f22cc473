"""Short trials must not keep a worker that is slow to start from ever training."""

import os
import time

import pytest

from sassy_ray.cluster.resources import Resources
from sassy_ray.cluster.tune_private import PlainTrainable
from sassy_ray.study.trial import Trial
from sassy_ray.sweep import tune_runner
from sassy_ray.sweep.display import Display
from sassy_ray.sweep.executor import Executor
from sassy_ray.sweep.tasks import StepReport, Task

TRIALS = 8


@pytest.mark.slow
def test_a_worker_that_is_still_starting_is_not_ended(local_ray, tmp_path, monkeypatch):
    def await_files(pattern, count):
        deadline = time.monotonic() + 120
        while len(list(tmp_path.glob(pattern))) < count and time.monotonic() < deadline:
            time.sleep(0.02)

    class Staggered(PlainTrainable):
        """The second worker is ready only once the first has run three trials."""

        def setup(self, config, assignment):
            (tmp_path / f"worker-{os.getpid()}").touch()
            await_files("worker-*", 2)
            if config["number"] > 0:
                await_files("trial-*", 3)

        def reset_config(self, config):
            return True

        def step(self):
            (tmp_path / f"trial-{self.config['number']}").write_text(str(os.getpid()))
            if self.config["number"] == 4:
                await_files("trial-1", 1)
            return {"done": True, "report": StepReport(is_final=True)}

    monkeypatch.setattr(tune_runner, "SassyTrainable", Staggered)
    executor = Executor(None, {"row": Resources(cpus=0.5, gpus=0)}, lease=None)
    monkeypatch.setattr(executor, "on_tick", lambda: None)

    def schedule():
        for seed in range(TRIALS):
            executor.submit(Task(Trial("row", "none", seed)), None, lambda report: None)
        yield Display({})

    executor.run(schedule(), tune_runner.run_with_tune)
    started = {file.name.removeprefix("worker-") for file in tmp_path.glob("worker-*")}
    trained = [file.read_text() for file in tmp_path.glob("trial-*")]
    assert len(trained) == TRIALS
    assert len(started) == 2 and set(trained) == started
