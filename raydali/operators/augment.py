"""The operators behind `raydali.auto_aug`. They have no functions under `fn`."""

import enum
from collections.abc import Sequence
from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu.colour.chain import apply_chain
from raydali.cpu.colour.filters import filter_3x3
from raydali.cpu.colour.levels import Rule, map_levels
from raydali.cpu.jobs import allocate, jobs_of
from raydali.errors import OperatorError
from raydali.operators.base import FloatsArgument, IntArgument, Op, RandomOp
from raydali.operators.colour.adjust import twist_matrices
from raydali.operators.colour.chain import new_steps
from raydali.operators.context import Context
from raydali.operators.geometry.warp import Sampler, inverted, rotated_sizes, rotations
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
        matrices = self._warps(context, effects, parameters, shapes[:, axis : axis + 2])

        (sources, rows), (targets, _) = planes_of(images.shapes, axis), planes_of(shapes, axis)
        jobs, effects, parameters = jobs_of(sources, targets), effects[rows], parameters[rows]
        if (sources[(effects == Effect.SATURATE) | (effects == Rule.CONTRAST), 2] != 3).any():
            raise OperatorError(
                "The augmentations `color` and `contrast` take RGB images, with the channels last."
            )
        data, out = images.data, context.kernel(allocate)(shapes, images.dtype)
        if (chosen := effects < len(Rule)).any():
            context.kernel(map_levels)(data, out, jobs[chosen], effects[chosen], parameters[chosen, 0])
        if (chosen := effects == Effect.SATURATE).any():
            context.kernel(apply_chain)(data, out, jobs[chosen], _saturations(parameters[chosen, 0]))
        if (chosen := effects == Effect.FILTER).any():
            context.kernel(filter_3x3)(data, out, jobs[chosen], parameters[chosen])
        if (chosen := effects >= Effect.SHEAR).any():
            self.sample(context, data, out, jobs[chosen], matrices[rows[chosen]])
        return Batch(out, shapes, images.layout)

    def _warps(self, context: Context, effects: Ints, parameters: HostArray, sizes: Ints) -> HostArray:
        """Each sample's matrix from output to input. Where a rotation needs more room, `sizes` grows."""
        forward = np.zeros((len(effects), 2, 3), np.float32)
        forward[:, 0, 0] = forward[:, 1, 1] = 1
        shears, moves = effects == Effect.SHEAR, effects >= Effect.MOVE
        forward[shears, 0, 1], forward[shears, 1, 0] = parameters[shears, :2].T
        forward[moves, :, 2] = parameters[moves, :2]
        if self.shape is not None:
            extents = context.per_sample("shape")
            if extents.shape[1] < 2:
                raise OperatorError("`shape` needs a height and a width.")
            for axis, effect in enumerate((Effect.MOVE_BY_HEIGHT, Effect.MOVE_BY_WIDTH)):
                forward[effects == effect, :, 2] *= extents[effects == effect, axis, None]
        matrices = inverted(forward)
        if (turns := effects == Effect.ROTATE).any():
            angles, before = parameters[turns, 0], sizes[turns]
            sizes[turns] = after = before if self.rotate_keep_size else rotated_sizes(angles, before)
            matrices[turns] = rotations(angles, before, after)
        return matrices


def _saturations(factors: HostArray) -> HostArray:
    steps = new_steps(len(factors), np.dtype(np.uint8))
    steps["matrix"][..., :3], steps["mixes"] = twist_matrices(np.zeros_like(factors), factors), 1
    return steps[:, None]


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
