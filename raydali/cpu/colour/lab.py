"""Converts uint8 images between sRGB and CIELAB, in place.

As in OpenCV, L is scaled to 0-255, and 128 is added to a and b. The way there uses OpenCV's precisions, since
equalising would magnify a difference of one level. All is done in integers, through tables.
"""

import functools

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cpu.jobs import for_each_job
from raydali.jit import compiled

_RGB_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_WHITE = np.array([[0.950456], [1], [1.088754]])
_KNEE = 6 / 29
_MATRIX_ONE = 1 << 12
_LIGHT_ONE = 255 * 8
_ROOT_ONE = 1 << 15
_FINE_ONE = 1 << 14
_LEAST_ROOT = -_FINE_ONE // 2  # Any L, a and b lead to roots from -0.5 to under 1.75.
_SHADES = 1 << 12


@functools.cache
def forward_tables() -> tuple[HostArray, HostArray, HostArray]:
    """int32: each level's light, the matrix to XYZ over white's, and CIELAB's root of such a ratio."""
    levels, ratios = np.arange(256) / 255, np.arange(_LIGHT_ONE + 2) / _LIGHT_ONE
    light = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    roots = np.where(ratios < _KNEE**3, ratios / (3 * _KNEE**2) + 4 / 29, np.cbrt(ratios))
    return _fixed(light, _LIGHT_ONE), _fixed(_RGB_TO_XYZ / _WHITE, _MATRIX_ONE), _fixed(roots, _ROOT_ONE)


@functools.cache
def backward_tables() -> tuple[HostArray, HostArray, HostArray, HostArray]:
    """int32: what each L, a and b adds to a root, each root's ratio, the matrix, and each light's level."""
    levels, roots = np.arange(256), np.arange(_LEAST_ROOT, 7 * _FINE_ONE // 4) / _FINE_ONE
    terms = _fixed(
        np.array([(levels / 2.55 + 16) / 116, (levels - 128) / 500, (128 - levels) / 200]), _FINE_ONE
    )
    terms[0] -= _LEAST_ROOT
    ratios = np.where(roots < _KNEE, (roots - 4 / 29) * 3 * _KNEE**2, roots**3)
    light = np.arange(_SHADES) / _SHADES
    shades = np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)
    matrix = np.linalg.inv(_RGB_TO_XYZ / _WHITE)
    return terms, _fixed(ratios, _FINE_ONE), _fixed(matrix, _MATRIX_ONE), _fixed(shades, 255)


def to_lab(out: Array, jobs: Ints) -> None:
    for_each_job(lambda _, __, image: _to_lab(image.reshape(-1, 3), *forward_tables()), out, out, jobs)


def from_lab(out: Array, jobs: Ints) -> None:
    for_each_job(lambda _, __, image: _from_lab(image.reshape(-1, 3), *backward_tables()), out, out, jobs)


def _fixed(values: HostArray, one: int) -> HostArray:
    return np.ascontiguousarray(np.rint((values * one).astype(np.float32)), np.int32)


@compiled
def _to_lab(pixels: HostArray, light: HostArray, matrix: HostArray, roots: HostArray) -> None:
    def root(axis: int, red: int, green: int, blue: int) -> int:
        ratio = matrix[axis, 0] * red + matrix[axis, 1] * green + matrix[axis, 2] * blue
        return int(roots[np.uint64((ratio + _MATRIX_ONE // 2) // _MATRIX_ONE)])

    for i in range(len(pixels)):
        red, green, blue = light[pixels[i, 0]], light[pixels[i, 1]], light[pixels[i, 2]]
        x, y, z = root(0, red, green, blue), root(1, red, green, blue), root(2, red, green, blue)
        middle = 128 * _ROOT_ONE
        for c, value in enumerate((296 * y - 1336934, 500 * (x - y) + middle, 200 * (y - z) + middle)):
            pixels[i, c] = min(max((value + _ROOT_ONE // 2) // _ROOT_ONE, 0), 255)


@compiled
def _from_lab(
    pixels: HostArray, terms: HostArray, ratios: HostArray, matrix: HostArray, shades: HostArray
) -> None:
    for i in range(len(pixels)):
        root = terms[0, pixels[i, 0]]
        x, y, z = ratios[root + terms[1, pixels[i, 1]]], ratios[root], ratios[root + terms[2, pixels[i, 2]]]
        for c in range(3):
            light = (matrix[c, 0] * x + matrix[c, 1] * y + matrix[c, 2] * z + _FINE_ONE // 2) // _FINE_ONE
            pixels[i, c] = shades[min(max(light, 0), _SHADES - 1)]
