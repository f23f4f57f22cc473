"""As `ray_private.py`, for Tune. It stands apart so that Ray can start before Tune is imported."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest import mock

import ray
from ray.tune import Trainable
from ray.tune.execution import class_cache, tune_controller
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler

from sassy_ray.cluster.ray_private import workers_environment
from sassy_ray.common.environment import python_environment

# Environment variables of the process that runs Tune, and of its workers.
TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the trials write TensorBoard's files themselves
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "RAY_AIR_NEW_OUTPUT": "0",
}
IN_WORKERS = {"RAY_CHDIR_TO_TRIAL_DIR": "0"}
MOST_PENDING = "TUNE_MAX_PENDING_TRIALS_PG"  # the trials that may await resources at once


@contextmanager
def plain_tune(most_pending: int) -> Iterator[None]:
    """Turn off Tune's loggers, snapshots and signal handlers, and give trials `workers_environment` alone.

    `most_pending` trials may await resources at once, unless the user's environment gives another number.
    """
    pending = {MOST_PENDING: os.environ.get(MOST_PENDING, str(most_pending))}

    @cache
    def actor_class(trainable: type) -> Any:
        return ray.remote(runtime_env=workers_environment())(trainable)

    with (
        python_environment(TUNE | pending),
        mock.patch.object(class_cache._ActorClassCache, "get", staticmethod(actor_class)),
        # Tune's first and last snapshots cannot be turned off, but they need hold no trial.
        mock.patch.object(tune_controller.TuneController, "_mark_trial_to_checkpoint", lambda *_: None),
    ):
        yield


class PatientScheduler(FIFOScheduler):
    """Gives a worker that has come free to the first trial for which no other worker is starting.

    Tune's own takes the first trial that is not yet running, and ends the worker that was starting for it.
    So where a trial is shorter than a worker's start, no second worker would ever get to train.
    """

    def choose_trial_to_run(self, restricted: Any) -> Trial | None:
        controller = restricted._tune_controller
        for trial in controller.get_trials():
            if trial.status != Trial.PENDING:
                continue
            actor = controller._trial_to_actor.get(trial)
            if actor is None or not controller._actor_manager.is_actor_started(actor):
                return trial
        return None


class PlainTrainable(Trainable):
    """A Trainable that stays in its working folder, and leaves its environment as it is."""

    def _setup_logdir(self) -> None:
        with python_environment(IN_WORKERS):
            super()._setup_logdir()
