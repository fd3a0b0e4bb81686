"""Fusion of the colour operators that are an affine map of each pixel."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from raydali.batch import Array, Batch, HostArray, Ints
from raydali.cpu.colour.chain import STEP, apply_chain
from raydali.cpu.jobs import allocate, jobs_of
from raydali.errors import OperatorError
from raydali.graph.node import DataNode
from raydali.operators.context import Context
from raydali.operators.planes import require_numbers
from raydali.operators.values import kernel_on


@dataclass(frozen=True, eq=False)
class ColourChain:
    """Maps that have yet to be applied. Each rounds as it would alone, so fusing them changes no result.

    Attributes:
        source: The pixels that the first map reads.
        steps: For each map, one `STEP` record a sample.
        shapes: The output's shapes.
        dtype: The output's type.
    """

    source: Batch
    steps: tuple[HostArray, ...]
    shapes: Ints
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, context: Context, node: DataNode) -> ColourChain:
        """The node's pending chain, where the running operator can add to it, or else a new one."""
        value = context.peek(node)
        # A step can round to an integer type, but not to float16.
        if isinstance(value, ColourChain) and value.on_gpu == context.on_gpu and value.dtype != np.float16:
            return value
        batch = context.input(node)
        require_numbers(batch.dtype)
        return cls(batch, (), batch.shapes, batch.dtype)

    @property
    def layout(self) -> str:
        return self.source.layout or {3: "HWC", 4: "FHWC"}.get(self.shapes.shape[1], "")

    @property
    def on_gpu(self) -> bool:
        return self.source.on_gpu

    def __len__(self) -> int:
        return len(self.source)

    def scaled(self, gains: HostArray, offsets: HostArray, dtype: np.dtype[Any]) -> ColourChain:
        """Adds `gain * element + offset`, with a gain and an offset a sample."""
        step = new_steps(len(self), dtype)
        step["matrix"][:, 0, 0], step["matrix"][:, 0, 3] = gains, offsets
        return ColourChain(self.source, (*self.steps, step), self.shapes, dtype)

    def mixed(self, weights: HostArray, offsets: HostArray, dtype: np.dtype[Any]) -> ColourChain:
        """Adds `weights @ pixel + offsets`, by sample or for all. Pixels have one channel or three."""
        outputs, inputs = weights.shape[-2:]
        if (
            not self.shapes.shape[1]
            or self.layout[-1:] not in ("", "C")
            or (self.shapes[:, -1] != inputs).any()
        ):
            odd = self.shapes[(self.shapes[:, -1:] != inputs).any(axis=1).argmax()]
            raise OperatorError(
                f"It takes images whose last axis holds {inputs} channel(s), but a sample has the shape "
                f"{tuple(odd.tolist())} and the layout {self.layout!r}."
            )
        step, shapes = new_steps(len(self), dtype), self.shapes.copy()
        step["matrix"][:, :outputs, :inputs], step["matrix"][:, :outputs, 3] = weights, offsets
        step["mixes"], shapes[:, -1] = 1, outputs
        return ColourChain(self.source, (*self.steps, step), shapes, dtype)

    def render(self, out: Array | None = None) -> Batch:
        # As plain words, since NumPy copies records field by field.
        words = np.concatenate([step.view(np.int32).reshape(len(step), -1) for step in self.steps], axis=1)
        steps = words.view(STEP)
        has_pixels = bool(steps[0]["mixes"].any())
        jobs = jobs_of(_as_images(self.source.shapes, has_pixels), _as_images(self.shapes, has_pixels))
        data = kernel_on(self.on_gpu, allocate)(jobs, self.dtype) if out is None else out
        kernel_on(self.on_gpu, apply_chain)(self.source.data, data, jobs, steps)
        return Batch(data, self.shapes, self.layout)


def new_steps(count: int, dtype: np.dtype[Any]) -> HostArray:
    """`STEP` records that round to `dtype`, with matrices of zeros."""
    steps = _blank_step(dtype).repeat(count, axis=0).view(STEP)
    return steps[:, 0]


@functools.cache
def _blank_step(dtype: np.dtype[Any]) -> HostArray:
    step = np.zeros((1, 1), STEP)
    if dtype.kind in "iu":
        step["rounds"], step["lowest"], step["highest"] = 1, np.iinfo(dtype).min, np.iinfo(dtype).max
    return step.view(np.int32)


def _as_images(shapes: Ints, has_pixels: bool) -> Ints:
    """Each sample as an HWC image. Where no step mixes channels, every element is a pixel of its own."""
    if has_pixels and shapes.shape[1] == 3:
        return shapes
    columns = np.ones((len(shapes), 3), np.int64)
    if has_pixels:
        shapes, columns[:, 2] = shapes[:, :-1], shapes[:, -1]
    columns[:, 0] = shapes.prod(axis=1)
    return columns
