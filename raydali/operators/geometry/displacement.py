"""`fn.water`, `fn.sphere` and `fn.jitter`."""

import math
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from raydali.batch import Batch, HostArray
from raydali.cpu.geometry.remap import bulge, ripple, scatter
from raydali.errors import ArgumentError
from raydali.graph.enums import DALIInterpType
from raydali.operators.base import IntArgument, RandomOp
from raydali.operators.context import Context
from raydali.operators.frames import frame_by_frame
from raydali.operators.geometry.remap import Remapping
from raydali.operators.images import MAX_EXTENT
from raydali.operators.planes import height_axis
from raydali.operators.tensors.slicing import fill_in_type
from raydali.order.draws import Draws

_WAVE = 2 * math.pi / 128


class _Displacement(Remapping):
    """An operator that moves pixels within their image.

    Args:
        mask: Leaves a sample as it is where it is 0. DALI ignores a constant 0.
    """

    _: KW_ONLY
    mask: IntArgument = 1

    def chosen(self, context: Context) -> HostArray:
        return context.scalars("mask", np.bool_)


class _Distortion(_Displacement):
    """A displacement that can lead between pixels, and outside the image.

    Args:
        interp_type: `INTERP_NN`, `INTERP_LINEAR`, `INTERP_CUBIC` or `INTERP_LANCZOS3`.
        fill_value: What lies outside the image. An integer type drops its fraction.
    """

    _: KW_ONLY
    interp_type: DALIInterpType = DALIInterpType.INTERP_NN
    fill_value: float = 0.0

    def check(self) -> None:
        self.require_interpolation("interp_type")

    def options(self, context: Context) -> dict[str, Any]:
        fill = fill_in_type(np.array([self.fill_value]), context.peek(self.images).dtype)
        return {"interpolation": self.interp_type, "fill": float(fill[0]), "chosen": self.chosen(context)}


class Water(_Distortion, name="water"):
    """Shifts rows and columns along waves, as if the image lay under water.

    The pixel in column x and row y is read at `x + ampl_x * sin(freq_x * y + phase_x)` and
    `y + ampl_y * cos(freq_y * x + phase_y)`, where (0, 0) is the first pixel's corner. So `INTERP_LINEAR`
    also shifts the image by half a pixel, as in DALI.

    Args:
        ampl_x: How far rows shift sideways, in pixels.
        ampl_y: How far columns shift up and down.
        freq_x: The radians that the first wave advances from row to row.
        freq_y: The radians that the second advances from column to column.
        phase_x: The first wave's angle at the first row.
        phase_y: The second's at the first column.
    """

    _: KW_ONLY
    ampl_x: float = 10.0
    ampl_y: float = 10.0
    freq_x: float = _WAVE
    freq_y: float = _WAVE
    phase_x: float = 0.0
    phase_y: float = 0.0

    def check(self) -> None:
        super().check()
        for name in ("ampl_x", "ampl_y", "freq_x", "freq_y", "phase_x", "phase_y"):
            if not abs(getattr(self, name)) <= MAX_EXTENT:
                raise ArgumentError(
                    f"`{name}` must lie within {MAX_EXTENT:,} of 0, but is {getattr(self, name)}."
                )

    @frame_by_frame
    def run(self, context: Context) -> Batch:
        images = context.peek(self.images)
        largest = images.shapes.max(axis=0)[height_axis(images) :][:2]
        rows, columns = (np.arange(extent, dtype=np.float32) for extent in largest)
        # In float64, since NumPy's float32 sine differs from one processor to another.
        across = self.ampl_x * np.sin(self.freq_x * rows + self.phase_x, dtype=np.float64).astype(np.float32)
        down = self.ampl_y * np.cos(self.freq_y * columns + self.phase_y, dtype=np.float64).astype(np.float32)
        return self.sample(context, ripple, lambda _: (across, down), **self.options(context))


class Sphere(_Distortion, name="sphere"):
    """Magnifies the middle of each image and shrinks its rim, as if it were wrapped around a ball."""

    @frame_by_frame
    def run(self, context: Context) -> Batch:
        return self.sample(context, bulge, lambda _: (), **self.options(context))


class Jitter(_Displacement, RandomOp, name="jitter"):
    """Replaces each pixel with a random one nearby. The choice is alike on both devices and in all frames.

    Args:
        nDegree: Along each axis, that pixel lies up to `nDegree // 2` away on either side, within the image.
            For an even number, DALI reaches one pixel less down and to the right.
    """

    _: KW_ONLY
    nDegree: int = 2

    # Every point is the centre of a pixel in the image.
    tuning_hints: ClassVar[frozenset[str]] = frozenset({"fill_value", "interp_type"})

    def check(self) -> None:
        self.require_within("nDegree", 0, MAX_EXTENT)

    @frame_by_frame
    def run(self, context: Context) -> Batch:
        draws = context.draws(self.seed)
        return self.sample(
            context,
            scatter,
            lambda rows: (Draws(draws.key, draws.positions[rows]), self.nDegree // 2),
            interpolation=DALIInterpType.INTERP_NN,
            border="edge",
            chosen=self.chosen(context),
        )
