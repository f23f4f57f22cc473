"""The script in a model card, which classifies images without this package."""

import inspect

from sassy_ray.exporting.destination import ONNX, PT2, Destination
from sassy_ray.exporting.load_image import load_image
from sassy_ray.exporting.onnx_runtime import INPUT, NO_TELEMETRY

PACKAGES = {ONNX: "onnxruntime numpy pillow", PT2: "torch numpy pillow"}  # that each script needs

_ONNX_SCRIPT = """\
import json
import os
import sys

os.environ["{no_telemetry}"] = "1"  # or ONNX Runtime reports its use to Microsoft

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


{load_image}

with open({description!a}) as file:
    about = json.load(file)
session = onnxruntime.InferenceSession({model!a}, providers=["CPUExecutionProvider"])


def predict(paths: list[str]) -> np.ndarray:
    images = np.stack([load_image(path, about["image_size"]) for path in paths])
    return session.run(None, {{"{input}": images}})[0]
"""

_PT2_SCRIPT = """\
import json
import sys

import numpy as np
import torch
from PIL import Image, ImageOps


{load_image}

with open({description!a}) as file:
    about = json.load(file)
model = torch.export.load({model!a}).module()


def predict(paths: list[str]) -> np.ndarray:
    images = np.stack([load_image(path, about["image_size"]) for path in paths])
    return model(torch.from_numpy(images)).numpy()
"""

_MAIN = """

if __name__ == "__main__":
    for path in sys.argv[1:]:
        (probabilities,) = predict([path])
        print(path, about["classes"][probabilities.argmax()], probabilities.max())
"""


def script_for(files: Destination) -> str:
    """Return the script that runs an export from its own folder."""
    script = _ONNX_SCRIPT if files.model.suffix == ONNX else _PT2_SCRIPT
    return (script + _MAIN).format(
        load_image=inspect.getsource(load_image),
        description=files.description.name,
        model=files.model.name,
        input=INPUT,
        no_telemetry=NO_TELEMETRY,
    )
