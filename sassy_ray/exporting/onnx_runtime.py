"""Runs an ONNX file with ONNX Runtime, in a process where its telemetry is off."""

from functools import partial

import numpy as np

from sassy_ray.common.environment import python_environment
from sassy_ray.common.isolation import in_other_process
from sassy_ray.common.machine import cores
from sassy_ray.exporting.refusal import NotExportable

INPUT = "images"
OUTPUT = "probabilities"
NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"  # without this variable, ONNX Runtime reports to Microsoft
PATIENCE = 1800  # seconds, for the largest model on one core
ONLY_FATAL = 4  # a level of ONNX Runtime's log. Its errors also come as exceptions.


def run_onnx(content: bytes, batches: list[np.ndarray]) -> list[np.ndarray]:
    """Return an ONNX file's answers on each batch.

    ONNX Runtime reads the C library's environment, which this process must not change while a Ray may run.
    """
    try:
        with python_environment({NO_TELEMETRY: "1"}):
            return in_other_process(partial(_run, content, batches), PATIENCE)
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise NotExportable(f"ONNX Runtime cannot run it, though a .pt2 file may do ({cause})") from error


def _run(content: bytes, batches: list[np.ndarray]) -> list[np.ndarray]:
    import onnxruntime

    onnxruntime.set_default_logger_severity(ONLY_FATAL)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return [session.run([OUTPUT], {INPUT: batch})[0] for batch in batches]
