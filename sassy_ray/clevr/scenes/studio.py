"""CLEVR's camera, lamps and materials: placed objects in, an image and its masks out."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from sassy_ray.clevr.scenes.objects import ATTRIBUTES
from sassy_ray.clevr.scenes.patterns import Thing
from sassy_ray.clevr.scenes.tracer import trace_light, trace_owners

SIZE = 128
EYE = np.array([7.48, -6.51, 5.34])
FRAME = (480 / 525, 320 / 525)  # CLEVR's frame over its focal length; an image is all of it, squeezed

COLORS = {  # linear RGB out of 255
    "gray": (87, 87, 87),
    "red": (173, 35, 35),
    "blue": (42, 75, 215),
    "green": (29, 105, 20),
    "brown": (129, 74, 25),
    "purple": (129, 38, 192),
    "cyan": (41, 208, 208),
    "yellow": (255, 238, 51),
}
BEVELS = {"sphere": 1.0, "cube": 0.19, "cylinder": 0.06}  # as shares of the radius
BOUNDS = {"sphere": 1.001, "cube": math.sqrt(3), "cylinder": math.sqrt(2)}
REFLECTANCE = {"rubber": 0.78, "metal": 0.9}

# Position, how far that is jittered, the floor point aimed at, colour, power, cone, fade, radius. Aims,
# powers and cones are fitted to the bare floor of real CLEVR images.
LAMPS = (
    ((1166, -663, 2582), 0, (0, 0), (1.0, 1.0, 1.0), 1.35e6, -1.0, 1.0, 1200),  # the sun
    ((6.45, -2.9, 4.26), 1, (3.3, -1.4), (1.0, 0.93, 0.82), 8.1, 0.44, 0.79, 0.55),  # key
    ((-4.67, -4.01, 3.01), 1, (-1.4, -3.0), (0.76, 0.82, 1.0), 1.7, 0.0, 1.0, 0.4),  # fill
    ((-1.17, 2.65, 5.82), 1, (-0.6, -1.6), (1.0, 1.0, 1.0), 3.1, -0.05, 1.0, 0.7),  # back
)
# Rubber's sheen, metal's roughness and gloss, the backdrop's brightness, and light bounced off the floor.
FINISH = np.array([0.03, 0.25, 0.3, 0.085, 0.13])
FINISH_JITTER = 0.3  # so that perception trained here does not hang on one exact look

_LINEAR = np.linspace(0, 1, 4096)
_SRGB = np.rint(255 * np.where(_LINEAR < 0.0031308, 12.92 * _LINEAR, 1.055 * _LINEAR ** (1 / 2.4) - 0.055))


def draw_camera(rng: np.random.Generator) -> np.ndarray:
    return camera_at(EYE + rng.uniform(-0.5, 0.5, 3))


def camera_at(eye: np.ndarray) -> np.ndarray:
    """An upright camera that looks at the origin, as the tracer takes it."""
    axis = -eye / np.linalg.norm(eye)
    right = np.array([axis[1], -axis[0], 0]) / math.hypot(axis[0], axis[1])
    return np.array([eye, axis, right * FRAME[0], np.cross(axis, right) * FRAME[1]])


def project(camera: np.ndarray, point: Sequence[float]) -> tuple[float, float, float]:
    """A point's place in the frame, from 0 to 1 across and down, and its depth."""
    depth, across, down = camera[1:] @ (np.array(point) - camera[0])
    return 0.5 + across / depth / FRAME[0] ** 2, 0.5 + down / depth / FRAME[1] ** 2, float(depth)


def owners(things: Sequence[Thing], camera: np.ndarray, size: int = SIZE) -> np.ndarray:
    """The index of the object seen at each pixel, or -1: int8 (size, size)."""
    out = np.empty((size, size), np.int8)
    trace_owners(_bodies(things), camera, out)
    return out


def photograph(things: Sequence[Thing], camera: np.ndarray, rng: np.random.Generator) -> Image.Image:
    """The 128x128 sRGB image, under freshly jittered lamps."""
    lights = []
    for position, jitter, target, color, power, *cone_and_radius in LAMPS:
        axis = np.subtract((*target, 0), position)
        moved = position + rng.uniform(-jitter, jitter, 3)
        lights.append([*moved, *axis / np.linalg.norm(axis), *np.multiply(color, power), *cone_and_radius])
    finish = FINISH * rng.uniform(1 - FINISH_JITTER, 1 + FINISH_JITTER, len(FINISH))
    light = np.empty((2 * SIZE, 2 * SIZE, 3), np.float32)
    trace_light(_bodies(things), camera, np.array(lights), finish, light)
    levels = (light.clip(0, 1) * (len(_SRGB) - 1) + 0.5).astype(np.intp)
    # The filter that real images are resized with, so that edges are as soft.
    return Image.fromarray(_SRGB.astype(np.uint8).take(levels)).resize(
        (SIZE, SIZE), Image.Resampling.BILINEAR
    )


def _bodies(things: Sequence[Thing]) -> np.ndarray:
    rows = []
    for thing in things:
        shape, (x, y, radius), turn = thing["shape"], thing["3d_coords"], thing["rotation"]
        form = [ATTRIBUTES["shape"].index(shape), math.cos(turn), math.sin(turn)]
        extent = [BEVELS[shape] * radius, BOUNDS[shape] * radius]
        color = [value / 255 * REFLECTANCE[thing["material"]] for value in COLORS[thing["color"]]]
        rows.append([x, y, radius, *form, *extent, thing["material"] == "metal", *color])
    return np.array(rows, np.float64)
