"""Photograph placed objects with CLEVR's camera, lamps and materials.

A camera is a (4, 3) array, as the tracer takes it: its position, the direction in which it looks, and the
frame's width and height as vectors at a distance of 1. Lengths are in scene units.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from sassy_ray.clevr.scenes.objects import ATTRIBUTES
from sassy_ray.clevr.scenes.patterns import Thing
from sassy_ray.clevr.scenes.tracer import trace_light, trace_segmentation

SIZE = 128  # the side of an image, in pixels
EYE = np.array([7.48, -6.51, 5.34])  # the camera's mean position
EYE_JITTER = 0.5  # how far it moves from there, along each axis
# CLEVR's frame of 480x320 over its focal length. An image shows all of the frame, squeezed into a square.
FRAME_WIDTH = 480 / 525
FRAME_HEIGHT = 320 / 525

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
# The radius of a shape's rounded edges, and of a sphere that encloses it, as multiples of its own radius.
BEVELS = {"sphere": 1.0, "cube": 0.19, "cylinder": 0.06}
BOUNDS = {"sphere": 1.001, "cube": math.sqrt(3), "cylinder": math.sqrt(2)}
REFLECTANCE = {"rubber": 0.78, "metal": 0.9}  # the share of light that a white surface sends back


class Lamp(NamedTuple):
    """A spotlight. The targets, powers and cones are fitted to the bare floor of real CLEVR images."""

    position: tuple[float, float, float]
    jitter: float  # how far it moves from scene to scene, along each axis
    target: tuple[float, float]  # the point on the floor that it is aimed at
    color: tuple[float, float, float]
    power: float
    cone: float  # the cosine of the angle from its axis at which its light starts
    fade: float  # the range of cosines over which the light rises to full power
    radius: float


SUN = Lamp(
    (1166, -663, 2582),
    jitter=0,
    target=(0, 0),
    color=(1.0, 1.0, 1.0),
    power=1.35e6,
    cone=-1.0,
    fade=1.0,
    radius=1200,
)
KEY_LIGHT = Lamp(
    (6.45, -2.9, 4.26),
    jitter=1,
    target=(3.3, -1.4),
    color=(1.0, 0.93, 0.82),
    power=8.1,
    cone=0.44,
    fade=0.79,
    radius=0.55,
)
FILL_LIGHT = Lamp(
    (-4.67, -4.01, 3.01),
    jitter=1,
    target=(-1.4, -3.0),
    color=(0.76, 0.82, 1.0),
    power=1.7,
    cone=0.0,
    fade=1.0,
    radius=0.4,
)
BACK_LIGHT = Lamp(
    (-1.17, 2.65, 5.82),
    jitter=1,
    target=(-0.6, -1.6),
    color=(1.0, 1.0, 1.0),
    power=3.1,
    cone=-0.05,
    fade=1.0,
    radius=0.7,
)
LAMPS = (SUN, KEY_LIGHT, FILL_LIGHT, BACK_LIGHT)

# Rubber's sheen, metal's roughness and gloss, the backdrop's brightness, and light bounced off the floor.
FINISH = np.array([0.03, 0.25, 0.3, 0.085, 0.13])
# The share by which each varies, so that perception trained on these images does not rely on one exact look.
FINISH_JITTER = 0.3
# How far the top of a metal cylinder stretches a highlight. The faint grain has real images' contrast.
FULL_GRAIN = 1.0
FAINT_GRAIN = 0.8

# A look-up table from evenly spaced levels of linear light to 8-bit sRGB.
_LINEAR = np.linspace(0, 1, 4096)
_GAMMA_ENCODED = np.where(_LINEAR < 0.0031308, 12.92 * _LINEAR, 1.055 * _LINEAR ** (1 / 2.4) - 0.055)
_SRGB = np.rint(255 * _GAMMA_ENCODED).astype(np.uint8)


def draw_camera(rng: np.random.Generator) -> np.ndarray:
    """Return a camera at a random position near CLEVR's."""
    return camera_at(EYE + rng.uniform(-EYE_JITTER, EYE_JITTER, 3))


def camera_at(eye: np.ndarray) -> np.ndarray:
    """Return an upright camera that looks from `eye` at the origin."""
    axis = -eye / np.linalg.norm(eye)
    right = np.array([axis[1], -axis[0], 0]) / math.hypot(axis[0], axis[1])
    down = np.cross(axis, right)
    return np.array([eye, axis, right * FRAME_WIDTH, down * FRAME_HEIGHT])


def project(camera: np.ndarray, point: Sequence[float]) -> tuple[float, float, float]:
    """Return where a point appears in the frame, from 0 to 1 across and down, and its depth."""
    depth, across, down = camera[1:] @ (np.array(point) - camera[0])
    return 0.5 + across / depth / FRAME_WIDTH**2, 0.5 + down / depth / FRAME_HEIGHT**2, float(depth)


def segment(things: Sequence[Thing], camera: np.ndarray, size: int = SIZE) -> np.ndarray:
    """Return the index of the object that shows at each pixel, or -1, as int8 (size, size)."""
    segmentation = np.empty((size, size), np.int8)
    trace_segmentation(_bodies(things), camera, segmentation)
    return segmentation


def photograph(
    things: Sequence[Thing], camera: np.ndarray, rng: np.random.Generator, faint_grain: bool = False
) -> Image.Image:
    """Return a 128x128 sRGB image of the objects, with the lamps and materials jittered at random."""
    lights = np.array([_draw_light(lamp, rng) for lamp in LAMPS])
    finish = FINISH * rng.uniform(1 - FINISH_JITTER, 1 + FINISH_JITTER, len(FINISH))
    finish = np.append(finish, FAINT_GRAIN if faint_grain else FULL_GRAIN)
    linear = np.empty((2 * SIZE, 2 * SIZE, 3), np.float32)
    trace_light(_bodies(things), camera, lights, finish, linear)
    levels = (linear.clip(0, 1) * (len(_SRGB) - 1) + 0.5).astype(np.intp)
    large = Image.fromarray(_SRGB.take(levels))
    # Real images are resized with this filter, so edges come out equally soft.
    return large.resize((SIZE, SIZE), Image.Resampling.BILINEAR)


def _draw_light(lamp: Lamp, rng: np.random.Generator) -> list[float]:
    """Return a row of the tracer's `lights`, with the lamp moved at random."""
    toward_target = np.subtract((*lamp.target, 0), lamp.position)
    axis = toward_target / np.linalg.norm(toward_target)
    position = lamp.position + rng.uniform(-lamp.jitter, lamp.jitter, 3)
    color = np.multiply(lamp.color, lamp.power)
    return [*position, *axis, *color, lamp.cone, lamp.fade, lamp.radius]


def _bodies(things: Sequence[Thing]) -> np.ndarray:
    """Return the objects as the tracer's `bodies`."""
    rows = []
    for thing in things:
        x, y, radius = thing["3d_coords"]
        shape = thing["shape"]
        shape_index = ATTRIBUTES["shape"].index(shape)
        rotation = [math.cos(thing["rotation"]), math.sin(thing["rotation"])]
        bevel = BEVELS[shape] * radius
        bound = BOUNDS[shape] * radius
        is_metal = thing["material"] == "metal"
        color = [value / 255 * REFLECTANCE[thing["material"]] for value in COLORS[thing["color"]]]
        rows.append([x, y, radius, shape_index, *rotation, bevel, bound, is_metal, *color])
    return np.array(rows, np.float64)
