"""A ray tracer for convex objects on a floor, compiled by Numba.

Every shape is a core (a point, a box or a cylinder) grown by a bevel, so one function, `_offset`, gives its
intersections, normals and penumbras. Nothing is sampled at random: Slot Attention sees objects in noise.
Vectors are tuples, which Numba keeps in registers.
"""

import math
from typing import Any

import numpy as np
from numba import njit

Vector = tuple[float, float, float]

# Columns of a row of `bodies`. An object rests on the floor, so its radius is also its centre's height.
X, Y, RADIUS, SHAPE, COS, SIN, BEVEL, BOUND, METAL, RED, GREEN, BLUE = range(12)
SPHERE, CUBE, CYLINDER = range(3)
# Columns of a row of `lights`: three each of position, axis and colour, then the cosine at which its cone
# starts, the range of cosines over which it brightens, and its radius.
POSITION, AXIS, COLOR, CONE, FADE, SIZE = 0, 3, 6, 9, 10, 11
# Entries of `finish`.
SHEEN, ROUGHNESS, GLOSS, BACKDROP, BOUNCE = range(5)

NOTHING = -1
FLOOR_ALBEDO = 0.8
FAR = 1e3

# Nothing here allocates, so Numba's reference counting is off; helpers get no wrappers, to compile sooner.
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "_nrt": False}
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_inner = njit(forceinline=True, **_NO_WRAPPERS, **_OPTIONS)
_entry = njit(nogil=True, cache=True, **_OPTIONS)


@_inner
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@_inner
def _along(a: Vector, b: Vector, t: float) -> Vector:
    return a[0] + b[0] * t, a[1] + b[1] * t, a[2] + b[2] * t


@_inner
def _unit(a: Vector) -> Vector:
    scale = 1 / math.sqrt(_dot(a, a) + 1e-18)
    return a[0] * scale, a[1] * scale, a[2] * scale


@_inner
def _clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


@_inner
def _smooth(value: float) -> float:
    t = _clip(value, 0.0, 1.0)
    return t * t * (3 - 2 * t)


@_inner
def _to_centre(bodies: np.ndarray, i: int, point: Vector) -> Vector:
    return bodies[i, X] - point[0], bodies[i, Y] - point[1], bodies[i, RADIUS] - point[2]


@_inner
def _offset(bodies: np.ndarray, i: int, point: Vector, bevel: float) -> Vector:
    """The shortest vector from the core of body `i` to a point. The surface is where it is `bevel` long."""
    x, y, z = point[0] - bodies[i, X], point[1] - bodies[i, Y], point[2] - bodies[i, RADIUS]
    half = bodies[i, RADIUS] - bevel
    z -= _clip(z, -half, half)
    if bodies[i, SHAPE] == CUBE:
        cos, sin = bodies[i, COS], bodies[i, SIN]
        u, v = x * cos + y * sin, y * cos - x * sin
        u, v = u - _clip(u, -half, half), v - _clip(v, -half, half)
        return u * cos - v * sin, u * sin + v * cos, z
    outside = _clip(1 - half / math.sqrt(x * x + y * y + 1e-18), 0.0, 1.0)
    return x * outside, y * outside, z


@_inner
def _hit(bodies: np.ndarray, origin: Vector, ray: Vector) -> tuple[int, float]:
    """The first body that a ray meets, or NOTHING, and the distance to it or to the floor."""
    first, nearest = NOTHING, -origin[2] / ray[2] if ray[2] < -1e-6 else FAR
    for i in range(bodies.shape[0]):
        centre = _to_centre(bodies, i, origin)
        middle = _dot(centre, ray)
        chord = bodies[i, BOUND] * bodies[i, BOUND] - _dot(centre, centre) + middle * middle
        if chord < 0:
            continue
        t = _clip(middle - math.sqrt(chord), 0.0, FAR)
        # Newton's method: the distance to a convex body is convex along a ray, so no step overshoots.
        while t < nearest:
            offset = _offset(bodies, i, _along(origin, ray, t), bodies[i, BEVEL])
            length = math.sqrt(_dot(offset, offset))
            closing = -_dot(offset, ray)
            if closing <= 1e-9:
                break
            if length - bodies[i, BEVEL] < 1e-4:
                first, nearest = i, t
                break
            t += (length - bodies[i, BEVEL]) * length / closing
    return first, nearest


@_inner
def _unshadowed(bodies: np.ndarray, own: int, point: Vector, ray: Vector, spread: float) -> float:
    """The visible share of a light of angular radius `spread`, from how closely the ray passes each body."""
    share = 1.0
    for i in range(bodies.shape[0]):
        centre = _to_centre(bodies, i, point)
        t = _clip(_dot(centre, ray), 0.0, FAR)
        reach = bodies[i, BOUND] + t * spread
        if i == own or _dot(centre, centre) - t * t > reach * reach:
            continue
        # A rounder stand-in for the body, whose smaller core leaves room for the penumbra's inner half.
        bevel = _clip(0.4 * bodies[i, RADIUS], bodies[i, BEVEL], FAR)
        t = _clip(t - _dot(_offset(bodies, i, _along(point, ray, t), bevel), ray), 0.0, FAR)
        offset = _offset(bodies, i, _along(point, ray, t), bevel)
        clearance = math.sqrt(_dot(offset, offset)) - bevel
        share *= _smooth(0.5 + 0.5 * clearance / (t * spread + 1e-3))
    return share


@_inner
def _openness(bodies: np.ndarray, own: int, point: Vector, normal: Vector) -> float:
    """The share of indirect light that other bodies let through, taking each for a sphere."""
    share = 1.0
    for i in range(bodies.shape[0]):
        centre = _to_centre(bodies, i, point)
        squared, facing = _dot(centre, centre), _dot(centre, normal)
        if i != own and facing > 0:
            share *= 1 - _clip(
                bodies[i, RADIUS] * bodies[i, RADIUS] * facing / (squared * math.sqrt(squared)), 0.0, 1.0
            )
    return share


@_inner
def _glint(normal: Vector, halfway: Vector, grain: Vector, roughness: float) -> float:
    """A metal's highlight: a GGX lobe, drawn out along `grain` unless that is zero."""
    up, drawn = _dot(normal, halfway), _dot(grain, halfway)
    width = roughness * roughness
    falloff = up * up + (1 - up * up - 0.85 * drawn * drawn) / width
    return (1 - 0.6 * math.sqrt(_dot(grain, grain))) / (width * falloff * falloff)


@_inner
def _direct(
    bodies: np.ndarray,
    lights: np.ndarray,
    finish: np.ndarray,
    body: int,
    point: Vector,
    normal: Vector,
    ray: Vector,
) -> Vector:
    """The lamps' light that a white surface at `point` sends back along `ray`."""
    total = grain = (0.0, 0.0, 0.0)
    metal = body != NOTHING and bodies[body, METAL] > 0
    if metal and bodies[body, SHAPE] != SPHERE and normal[2] > 0.999:  # tops look turned on a lathe
        outward = _unit((point[0] - bodies[body, X], point[1] - bodies[body, Y], 0.0))
        grain = _along(grain, outward, 1.0 if bodies[body, SHAPE] == CYLINDER else 0.8)
    for k in range(lights.shape[0]):
        lamp = (lights[k, POSITION], lights[k, POSITION + 1], lights[k, POSITION + 2])
        path = _along(lamp, point, -1.0)
        distance, toward = math.sqrt(_dot(path, path)), _unit(path)
        aim = -_dot(toward, (lights[k, AXIS], lights[k, AXIS + 1], lights[k, AXIS + 2]))
        power = _smooth((aim - lights[k, CONE]) / lights[k, FADE]) / (distance * distance)
        response = _dot(normal, toward)
        if response <= 0 or power <= 0:
            continue
        spread = lights[k, SIZE] / distance
        if metal:
            halfway = _unit(_along(toward, ray, -1.0))
            # The lamp's own image, which a flat face almost never shows. The sun is too wide to have one.
            mirrored = (
                _smooth(2 - (1 - _dot(normal, halfway)) * 12 / (spread * spread))
                / (spread * spread)
                * (spread < 0.3)
            )
            lobe = _glint(normal, halfway, grain, finish[ROUGHNESS])
            response = finish[GLOSS] * _smooth(4 * response) * (lobe + mirrored) / (0.4 - _dot(normal, ray))
        power *= response * _unshadowed(bodies, body, point, toward, spread)
        total = _along(total, (lights[k, COLOR], lights[k, COLOR + 1], lights[k, COLOR + 2]), power)
    return total


@_inner
def _radiance(
    bodies: np.ndarray,
    lights: np.ndarray,
    finish: np.ndarray,
    origin: Vector,
    ray: Vector,
    body: int,
    distance: float,
) -> Vector:
    """The light that comes back along a ray from its first hit, through up to two reflections in metal."""
    total, tint = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)
    for _ in range(3):
        if distance >= FAR:
            # A studio backdrop rises behind the scene. Overhead and behind the camera it is nearly dark.
            behind = 0.66 * ray[1] - 0.75 * ray[0]
            return _along(total, tint, 0.008 + finish[BACKDROP] * _smooth(0.3 + 0.9 * behind - 1.2 * ray[2]))
        point, normal = _along(origin, ray, distance), (0.0, 0.0, 1.0)
        color, sheen = (FLOOR_ALBEDO, FLOOR_ALBEDO, FLOOR_ALBEDO), 0.0
        if body != NOTHING:
            normal = _unit(_offset(bodies, body, point, bodies[body, BEVEL]))
            color = (bodies[body, RED], bodies[body, GREEN], bodies[body, BLUE])
            sheen = 0.0 if bodies[body, METAL] else finish[SHEEN] * (1.6 + _dot(normal, ray))
        light = _direct(bodies, lights, finish, body, point, normal, ray)
        tint = (tint[0] * (color[0] + sheen), tint[1] * (color[1] + sheen), tint[2] * (color[2] + sheen))
        total = (total[0] + tint[0] * light[0], total[1] + tint[1] * light[1], total[2] + tint[2] * light[2])
        if body == NOTHING or not bodies[body, METAL]:
            from_floor = finish[BOUNCE] * (1 - normal[2]) * (0.6 + 0.4 * _smooth(2 * point[2]))
            return _along(
                total, tint, (0.04 + from_floor) * (0.5 + 0.5 * _openness(bodies, body, point, normal))
            )
        origin, ray = _along(point, normal, 1e-3), _along(ray, normal, -2 * _dot(ray, normal))
        body, distance = _hit(bodies, origin, ray)
    return _along(total, tint, 0.08)


@_inner
def _camera_ray(camera: np.ndarray, row: float, column: float, size: int) -> Vector:
    u, v = column / size - 0.5, row / size - 0.5
    ray = _along((camera[1, 0], camera[1, 1], camera[1, 2]), (camera[2, 0], camera[2, 1], camera[2, 2]), u)
    return _unit(_along(ray, (camera[3, 0], camera[3, 1], camera[3, 2]), v))


@_entry
def trace_owners(bodies: np.ndarray, camera: np.ndarray, out: np.ndarray) -> None:
    """Fill `out`, (size, size), with the body at each pixel's centre, or NOTHING.

    `camera` is (4, 3): its position, its axis, and the frame's width and height as vectors at distance 1.
    """
    size, eye = out.shape[0], (camera[0, 0], camera[0, 1], camera[0, 2])
    for row in range(size):
        for column in range(size):
            out[row, column] = _hit(bodies, eye, _camera_ray(camera, row + 0.5, column + 0.5, size))[0]


@_entry
def trace_light(
    bodies: np.ndarray, camera: np.ndarray, lights: np.ndarray, finish: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out`, (2 * size, 2 * size, 3), with linear RGB: four samples for each pixel."""
    size, eye = out.shape[0] // 2, (camera[0, 0], camera[0, 1], camera[0, 2])
    for row in range(size):
        for column in range(size):
            light, floor, floor_known = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0), False
            for sample in range(4):
                down, across = sample // 2, sample % 2
                # A rotated grid, which smooths upright edges in four steps rather than two.
                y, x = 0.125 + 0.5 * down + 0.25 * across, 0.375 + 0.5 * across - 0.25 * down
                ray = _camera_ray(camera, row + y, column + x, size)
                body, distance = _hit(bodies, eye, ray)
                if body == NOTHING and floor_known:  # the floor has no sharp detail: shade it once a pixel
                    light = floor
                else:
                    light = _radiance(bodies, lights, finish, eye, ray, body, distance)
                if body == NOTHING:
                    floor, floor_known = light, True
                i, j = 2 * row + down, 2 * column + across
                out[i, j, 0], out[i, j, 1], out[i, j, 2] = light
