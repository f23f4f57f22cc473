"""A ray tracer for convex objects on a floor, compiled by Numba.

An object is called a body here. Every body is a core (a point, a box or a cylinder) grown by a bevel, so one
function, `_offset`, gives its intersections, normals and penumbras. Nothing is sampled at random, because
Slot Attention finds objects in noise. Vectors are tuples, which Numba keeps in registers.

Reordering the arithmetic can change pixels, and then calls for a new RENDERER_VERSION.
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
SHEEN, ROUGHNESS, GLOSS, BACKDROP, BOUNCE, CYLINDER_GRAIN = range(6)

NOTHING = -1  # stands for a body's index where a ray meets no body
FLOOR_ALBEDO = 0.8  # the share of light that the floor sends back
FAR = 1e3  # a distance beyond everything, in scene units

# Nothing here allocates, so Numba's reference counting is off. Inner functions get no wrappers for Python,
# which makes them compile sooner.
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "_nrt": False}
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_inner = njit(forceinline=True, **_NO_WRAPPERS, **_OPTIONS)
_entry = njit(nogil=True, cache=True, **_OPTIONS)


@_inner
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@_inner
def _along(a: Vector, b: Vector, t: float) -> Vector:
    """Return a + b * t."""
    return a[0] + b[0] * t, a[1] + b[1] * t, a[2] + b[2] * t


@_inner
def _unit(a: Vector) -> Vector:
    scale = 1 / math.sqrt(_dot(a, a) + 1e-18)
    return a[0] * scale, a[1] * scale, a[2] * scale


@_inner
def _clip(value: float, low: float, high: float) -> float:
    if value < low:
        return low
    return high if value > high else value


@_inner
def _smoothstep(value: float) -> float:
    """Return the smoothstep function, which rises from 0 to 1 as its argument does."""
    t = _clip(value, 0.0, 1.0)
    return t * t * (3 - 2 * t)


@_inner
def _to_centre(bodies: np.ndarray, i: int, point: Vector) -> Vector:
    """Return the vector from a point to the centre of body `i`."""
    return bodies[i, X] - point[0], bodies[i, Y] - point[1], bodies[i, RADIUS] - point[2]


@_inner
def _offset(bodies: np.ndarray, i: int, point: Vector, bevel: float) -> Vector:
    """Return the shortest vector from the core of body `i` to a point. On the surface it is `bevel` long."""
    x = point[0] - bodies[i, X]
    y = point[1] - bodies[i, Y]
    z = point[2] - bodies[i, RADIUS]
    half = bodies[i, RADIUS] - bevel  # half of the core's width and height
    z -= _clip(z, -half, half)
    if bodies[i, SHAPE] == CUBE:
        cos, sin = bodies[i, COS], bodies[i, SIN]
        u, v = x * cos + y * sin, y * cos - x * sin  # along the cube's own axes
        u, v = u - _clip(u, -half, half), v - _clip(v, -half, half)
        return u * cos - v * sin, u * sin + v * cos, z
    outside = _clip(1 - half / math.sqrt(x * x + y * y + 1e-18), 0.0, 1.0)
    return x * outside, y * outside, z


@_inner
def _hit(bodies: np.ndarray, origin: Vector, ray: Vector) -> tuple[int, float]:
    """Return the first body that a ray meets, or NOTHING, and the distance to it or else to the floor."""
    first = NOTHING
    nearest = -origin[2] / ray[2] if ray[2] < -1e-6 else FAR
    for i in range(bodies.shape[0]):
        # Start where the ray enters the sphere that encloses the body, if it does.
        centre = _to_centre(bodies, i, origin)
        middle = _dot(centre, ray)
        half_chord_squared = bodies[i, BOUND] * bodies[i, BOUND] - _dot(centre, centre) + middle * middle
        if half_chord_squared < 0:
            continue
        t = _clip(middle - math.sqrt(half_chord_squared), 0.0, FAR)
        # Newton's method: the distance to a convex body is convex along a ray, so no step overshoots.
        while t < nearest:
            offset = _offset(bodies, i, _along(origin, ray, t), bodies[i, BEVEL])
            length = math.sqrt(_dot(offset, offset))
            closing = -_dot(offset, ray)
            if closing <= 1e-9:  # the ray has passed the body
                break
            if length - bodies[i, BEVEL] < 1e-4:
                first = i
                nearest = t
                break
            t += (length - bodies[i, BEVEL]) * length / closing
    return first, nearest


@_inner
def _unshadowed(bodies: np.ndarray, own: int, point: Vector, ray: Vector, spread: float) -> float:
    """Return how much of a lamp shows from a point on body `own`, by how closely the ray passes the others.

    `spread` is the lamp's angular radius.
    """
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
        share *= _smoothstep(0.5 + 0.5 * clearance / (t * spread + 1e-3))
    return share


@_inner
def _openness(bodies: np.ndarray, own: int, point: Vector, normal: Vector) -> float:
    """Return the share of indirect light that the other bodies let through, taking each for a sphere."""
    share = 1.0
    for i in range(bodies.shape[0]):
        centre = _to_centre(bodies, i, point)
        squared = _dot(centre, centre)
        facing = _dot(centre, normal)
        if i != own and facing > 0:
            blocked = bodies[i, RADIUS] * bodies[i, RADIUS] * facing / (squared * math.sqrt(squared))
            share *= 1 - _clip(blocked, 0.0, 1.0)
    return share


@_inner
def _highlight(normal: Vector, halfway: Vector, grain: Vector, roughness: float) -> float:
    """Return a metal's highlight, which is a GGX lobe, stretched along `grain` unless that is zero."""
    up = _dot(normal, halfway)
    along_grain = _dot(grain, halfway)
    width = roughness * roughness
    falloff = up * up + (1 - up * up - 0.85 * along_grain * along_grain) / width
    return (1 - 0.6 * math.sqrt(_dot(grain, grain))) / (width * falloff * falloff)


@_inner
def _direct_light(
    bodies: np.ndarray,
    lights: np.ndarray,
    finish: np.ndarray,
    body: int,
    point: Vector,
    normal: Vector,
    ray: Vector,
) -> Vector:
    """Return the lamps' light that a white surface at `point` sends back along `ray`."""
    total = (0.0, 0.0, 0.0)
    grain = (0.0, 0.0, 0.0)
    is_metal = body != NOTHING and bodies[body, METAL] > 0
    if is_metal and bodies[body, SHAPE] != SPHERE and normal[2] > 0.999:  # tops look turned on a lathe
        outward = _unit((point[0] - bodies[body, X], point[1] - bodies[body, Y], 0.0))
        grain = _along(grain, outward, finish[CYLINDER_GRAIN] if bodies[body, SHAPE] == CYLINDER else 0.8)
    for k in range(lights.shape[0]):
        lamp = (lights[k, POSITION], lights[k, POSITION + 1], lights[k, POSITION + 2])
        path = _along(lamp, point, -1.0)
        distance = math.sqrt(_dot(path, path))
        toward = _unit(path)
        aim = -_dot(toward, (lights[k, AXIS], lights[k, AXIS + 1], lights[k, AXIS + 2]))
        power = _smoothstep((aim - lights[k, CONE]) / lights[k, FADE]) / (distance * distance)
        response = _dot(normal, toward)
        if response <= 0 or power <= 0:
            continue
        spread = lights[k, SIZE] / distance
        if is_metal:
            halfway = _unit(_along(toward, ray, -1.0))
            # The lamp's own image, which a flat face almost never shows. The sun is too wide to have one.
            alignment = _smoothstep(2 - (1 - _dot(normal, halfway)) * 12 / (spread * spread))
            mirrored = alignment / (spread * spread) if spread < 0.3 else 0.0
            lobe = _highlight(normal, halfway, grain, finish[ROUGHNESS])
            response = (
                finish[GLOSS] * _smoothstep(4 * response) * (lobe + mirrored) / (0.4 - _dot(normal, ray))
            )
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
    """Return the light that returns along a ray from its first hit, with up to two reflections in metal."""
    total = (0.0, 0.0, 0.0)
    tint = (1.0, 1.0, 1.0)  # the share of each colour that the surfaces so far pass on
    for _ in range(3):
        if distance >= FAR:
            # A studio backdrop rises behind the scene. Overhead and behind the camera it is nearly dark.
            behind = 0.66 * ray[1] - 0.75 * ray[0]
            return _along(
                total, tint, 0.008 + finish[BACKDROP] * _smoothstep(0.3 + 0.9 * behind - 1.2 * ray[2])
            )
        point = _along(origin, ray, distance)
        normal = (0.0, 0.0, 1.0)
        color = (FLOOR_ALBEDO, FLOOR_ALBEDO, FLOOR_ALBEDO)
        sheen = 0.0
        if body != NOTHING:
            normal = _unit(_offset(bodies, body, point, bodies[body, BEVEL]))
            color = (bodies[body, RED], bodies[body, GREEN], bodies[body, BLUE])
            sheen = 0.0 if bodies[body, METAL] else finish[SHEEN] * (1.6 + _dot(normal, ray))
        light = _direct_light(bodies, lights, finish, body, point, normal, ray)
        tint = (tint[0] * (color[0] + sheen), tint[1] * (color[1] + sheen), tint[2] * (color[2] + sheen))
        total = (total[0] + tint[0] * light[0], total[1] + tint[1] * light[1], total[2] + tint[2] * light[2])
        if body == NOTHING or not bodies[body, METAL]:
            from_floor = finish[BOUNCE] * (1 - normal[2]) * (0.6 + 0.4 * _smoothstep(2 * point[2]))
            indirect = (0.04 + from_floor) * (0.5 + 0.5 * _openness(bodies, body, point, normal))
            return _along(total, tint, indirect)
        # Metal is a mirror, so follow the reflected ray.
        origin = _along(point, normal, 1e-3)
        ray = _along(ray, normal, -2 * _dot(ray, normal))
        body, distance = _hit(bodies, origin, ray)
    return _along(total, tint, 0.08)


@_inner
def _camera_ray(camera: np.ndarray, row: float, column: float, size: int) -> Vector:
    """Return the direction of the ray through a point of the image, which is given in pixels."""
    u, v = column / size - 0.5, row / size - 0.5
    ray = _along((camera[1, 0], camera[1, 1], camera[1, 2]), (camera[2, 0], camera[2, 1], camera[2, 2]), u)
    return _unit(_along(ray, (camera[3, 0], camera[3, 1], camera[3, 2]), v))


@_entry
def trace_segmentation(bodies: np.ndarray, camera: np.ndarray, out: np.ndarray) -> None:
    """Fill `out`, (size, size), with the body at each pixel's centre, or NOTHING.

    `camera` is (4, 3): its position, its axis, and the frame's width and height as vectors at distance 1.
    """
    size = out.shape[0]
    eye = (camera[0, 0], camera[0, 1], camera[0, 2])
    for row in range(size):
        for column in range(size):
            ray = _camera_ray(camera, row + 0.5, column + 0.5, size)
            out[row, column] = _hit(bodies, eye, ray)[0]


@_entry
def trace_light(
    bodies: np.ndarray, camera: np.ndarray, lights: np.ndarray, finish: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out`, (2 * size, 2 * size, 3), with linear RGB: four samples for each pixel."""
    size = out.shape[0] // 2
    eye = (camera[0, 0], camera[0, 1], camera[0, 2])
    for row in range(size):
        for column in range(size):
            light = (0.0, 0.0, 0.0)
            floor = (0.0, 0.0, 0.0)
            floor_known = False
            for sample in range(4):
                down, across = sample // 2, sample % 2
                # A rotated grid, which smooths upright edges in four steps rather than two.
                y = 0.125 + 0.5 * down + 0.25 * across
                x = 0.375 + 0.5 * across - 0.25 * down
                ray = _camera_ray(camera, row + y, column + x, size)
                body, distance = _hit(bodies, eye, ray)
                if body == NOTHING and floor_known:  # the floor has no sharp detail: shade it once a pixel
                    light = floor
                else:
                    light = _radiance(bodies, lights, finish, eye, ray, body, distance)
                if body == NOTHING:
                    floor = light
                    floor_known = True
                i, j = 2 * row + down, 2 * column + across
                out[i, j, 0], out[i, j, 1], out[i, j, 2] = light
