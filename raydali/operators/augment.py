"""The operators behind `raydali.auto_aug`. They have no functions under `fn`."""

import enum
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu.colour.chain import apply_chain
from raydali.cpu.colour.filters import filter_3x3
from raydali.cpu.colour.levels import Rule, map_levels
from raydali.cpu.jobs import allocate, jobs_of
from raydali.errors import OperatorError
from raydali.jit import brief
from raydali.operators.base import FloatsArgument, IntArgument, Op, RandomOp
from raydali.operators.colour.adjust import twist_matrices
from raydali.operators.colour.chain import new_steps
from raydali.operators.context import Context
from raydali.operators.geometry.warp import Sampler, rotated_sizes, rotation
from raydali.operators.planes import height_axis, planes_of, require_uint8

PARAMETERS = 9
"""The most numbers that an effect takes."""


class Effect(enum.IntEnum):
    """What `Augment` can do besides the `Rule`s of level tables, after which these are numbered."""

    SATURATE = len(Rule)
    FILTER = enum.auto()
    SHEAR = enum.auto()
    ROTATE = enum.auto()
    MOVE = enum.auto()
    MOVE_BY_WIDTH = enum.auto()
    MOVE_BY_HEIGHT = enum.auto()


_BOUNDS = np.array([Rule.CONTRAST, Effect.SATURATE, Effect.FILTER, Effect.SHEAR])


class Augment(Sampler, name="_auto_aug.augment"):
    """Gives each image its own effect. The work is one call for each of four kernels, whatever the mix.

    Args:
        effect: A `Rule` or an `Effect`.
        parameter: The numbers that it takes.
        shape: The height and width that relative moves refer to.
        rotate_keep_size: Whether a rotated image keeps its size, rather than its corners.
    """

    _: KW_ONLY
    effect: IntArgument
    parameter: FloatsArgument = 0.0
    shape: FloatsArgument | None = None
    rotate_keep_size: bool = True

    def run(self, context: Context) -> Batch:
        images = context.input(self.images)
        require_uint8(images.dtype)
        axis, shapes = height_axis(images), images.shapes.copy()
        effects, given = context.scalars("effect", np.int64), context.per_sample("parameter")
        if given.shape[1] > PARAMETERS:
            raise OperatorError(
                f"An augmentation takes up to {PARAMETERS} numbers, but got {given.shape[1]}."
            )
        parameters = np.zeros((len(images), PARAMETERS), np.float32)
        parameters[:, : given.shape[1]] = given
        sizes, out_sizes = images.shapes[:, axis : axis + 2], shapes[:, axis : axis + 2]
        if not self.rotate_keep_size:
            turns = effects == Effect.ROTATE
            out_sizes[turns] = rotated_sizes(parameters[turns, 0], sizes[turns])
        (sources, rows), (targets, _) = planes_of(images.shapes, axis), planes_of(shapes, axis)
        jobs = jobs_of(sources, targets)
        data, out = images.data, context.kernel(allocate)(jobs, images.dtype)

        # Sorted by effect, the jobs of each kernel are one run.
        order = effects[rows].argsort()
        jobs, rows = jobs[order], rows[order]
        effects, parameters = effects[rows], parameters[rows]
        contrasts, saturations, filters, warps = effects.searchsorted(_BOUNDS).tolist()
        if (jobs[contrasts:filters, 0, 3] != 3).any():
            raise OperatorError(
                "The augmentations `color` and `contrast` take RGB images, with the channels last."
            )
        if saturations:
            part = slice(saturations)
            context.kernel(map_levels)(data, out, jobs[part], effects[part], parameters[part, 0])
        if filters > saturations:
            part = slice(saturations, filters)
            context.kernel(apply_chain)(data, out, jobs[part], _saturations(parameters[part, 0]))
        if warps > filters:
            context.kernel(filter_3x3)(data, out, jobs[filters:warps], parameters[filters:warps])
        if len(jobs) > warps:
            extents = context.per_sample("shape", default=(1, 1))[rows[warps:]]
            if extents.shape[1] < 2:
                raise OperatorError("`shape` needs a height and a width.")
            matrices = _warps(effects[warps:], parameters[warps:], extents, jobs[warps:])
            self.sample(context, data, out, jobs[warps:], matrices)
        return Batch(out, shapes, images.layout)


def _saturations(factors: HostArray) -> HostArray:
    steps, ones = new_steps(len(factors), np.dtype(np.uint8)), np.ones(len(factors), np.float32)
    steps["matrix"][..., :3], steps["mixes"] = twist_matrices(ones - 1, factors.copy(), ones), 1
    return steps[:, None]


@brief
def _warps(effects: Ints, parameters: HostArray, extents: HostArray, jobs: Ints) -> HostArray:
    """Each job's matrix from target to source."""
    matrices = np.empty((len(effects), 6), np.float32)
    for row, effect in enumerate(effects):
        x: Any = np.float64(parameters[row, 0])
        y: Any = np.float64(parameters[row, 1])
        if effect == Effect.SHEAR:
            scale = 1 / (1 - x * y)
            numbers = (scale, -x * scale, 0.0, -y * scale, scale, 0.0)
        elif effect == Effect.ROTATE:
            numbers = rotation(x, jobs[row, 0, 1], jobs[row, 0, 2], jobs[row, 1, 1], jobs[row, 1, 2])
        else:
            unit = 1 if effect == Effect.MOVE else extents[row, 1 if effect == Effect.MOVE_BY_WIDTH else 0]
            numbers = (1.0, 0.0, -x * unit, 0.0, 1.0, -y * unit)
        for i, number in enumerate(numbers):
            matrices[row, i] = number
    return matrices.reshape(-1, 2, 3)


class DrawStages(RandomOp, name="_auto_aug.draw"):
    """Returns, for each stage, twice the number of the chosen sub-policy, plus 1 for a minus sign.

    Where the stage is skipped, it returns twice the number of sub-policies.

    Args:
        chances: For each sub-policy and stage, the probability that the stage runs.
        independent: Whether every stage chooses its own sub-policy.
    """

    _: KW_ONLY
    chances: np.ndarray
    independent: bool

    @property
    def output_count(self) -> int:
        return int(self.chances.shape[1])

    def run(self, context: Context) -> tuple[Batch, ...]:
        options, stages = self.chances.shape
        which, runs, sign = context.draws(self.seed).uniform(3 * stages).reshape(-1, stages, 3).T
        chosen = ((which if self.independent else which[:1]) * options).astype(np.int64)
        is_run = runs < self.chances[chosen, np.arange(stages)[:, None]]
        choices = np.where(is_run, 2 * chosen + (sign < 0.5), 2 * options).astype(np.int32)
        return tuple(Batch.from_dense(stage) for stage in choices)


class TableRows(Op, name="_auto_aug.rows"):
    """Returns one row of each table for every sample.

    Args:
        row: The row's number.
        tables: Arrays of one length.
    """

    _: KW_ONLY
    row: IntArgument
    tables: Sequence[np.ndarray]

    @property
    def output_count(self) -> int:
        return len(self.tables)

    def run(self, context: Context) -> tuple[Batch, ...]:
        rows, count = context.scalars("row", np.int64), len(self.tables[0])
        if rows.min() < 0 or rows.max() >= count:
            raise OperatorError(f"A sample's `magnitude_bin` lies outside [0, {count // 2 - 1}].")
        return tuple(Batch.from_dense(table[rows]) for table in self.tables)
