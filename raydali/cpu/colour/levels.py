"""Maps the levels of uint8 images through a table that a rule makes for each image and channel."""

import enum

import numpy as np

from raydali.batch import Array, HostArray, Ints, saturate
from raydali.cpu.jobs import for_each_job
from raydali.jit import compiled

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_LEVELS = np.arange(256, dtype=np.float32)


class Rule(enum.IntEnum):
    """How a table follows from a parameter p. Those from `EQUALIZE` on also need the image's histogram."""

    KEEP = 0
    SCALE = 1  # Multiplies by p.
    MASK = 2  # Keeps the bits of p.
    INVERT_FROM = 3  # Inverts the levels from p up.
    RAISE_DARK = 4  # Adds p to the levels under 128.
    EQUALIZE = 5
    STRETCH = 6  # Spreads each channel over the whole range.
    CONTRAST = 7  # Multiplies the distance from the mean luma by p. The image has three channels.


def map_levels(data: Array, out: Array, jobs: Ints, rules: Ints, parameters: HostArray) -> None:
    """Each job has one `Rule` and one float32 parameter."""

    def work(number: int, source: HostArray, target: HostArray) -> None:
        rule, channels = Rule(rules[number]), source.shape[2]
        if rule is Rule.KEEP:
            target[:] = source
            return
        pixels, counts = source.reshape(-1, channels), np.zeros((channels, 256), np.int64)
        if rule >= Rule.EQUALIZE:
            _count(pixels, counts)
        tables = np.empty((channels, 256), np.uint8)
        tables[:] = saturate(_tables(rule, parameters[number], counts), np.uint8)
        _look_up(pixels, tables, target.reshape(-1, channels))

    for_each_job(work, data, out, jobs)


def _tables(rule: Rule, parameter: np.float32, counts: Ints) -> HostArray:
    if rule is Rule.SCALE:
        return _LEVELS * parameter
    if rule is Rule.MASK:
        return np.arange(256) & int(parameter)
    if rule is Rule.INVERT_FROM:
        return np.where(parameter > _LEVELS, _LEVELS, 255 - _LEVELS)
    if rule is Rule.RAISE_DARK:
        return np.where(_LEVELS < 128, _LEVELS + parameter, _LEVELS)
    if rule is Rule.CONTRAST:
        red, green, blue = (counts @ np.arange(256) / counts[0].sum()).astype(np.float32) * _LUMA
        centre = red + green + blue
        return np.asarray(centre + (_LEVELS - centre) * parameter)
    occurs = counts > 0
    darkest, brightest = occurs.argmax(axis=1)[:, None], 255 - occurs[:, ::-1].argmax(axis=1)[:, None]
    ranks = counts.cumsum(axis=1) if rule is Rule.EQUALIZE else np.arange(256)[None].repeat(len(counts), 0)
    ranks -= np.take_along_axis(ranks, darkest, axis=1)
    top = np.take_along_axis(ranks, brightest, axis=1)
    spread = ranks.astype(np.float32) * (np.float32(255) / np.maximum(top, 1).astype(np.float32))
    # DALI equalises with OpenCV, which rounds halves to even.
    return np.where(top == 0, _LEVELS, np.rint(spread) if rule is Rule.EQUALIZE else spread)


@compiled
def _count(pixels: HostArray, counts: Ints) -> None:
    for i in range(len(pixels)):
        for channel in range(pixels.shape[1]):
            counts[channel, pixels[i, channel]] += 1


@compiled
def _look_up(pixels: HostArray, tables: HostArray, target: HostArray) -> None:
    for channel in range(pixels.shape[1]):
        for i in range(len(pixels)):
            target[i, channel] = tables[channel, pixels[i, channel]]
