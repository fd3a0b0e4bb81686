"""`fn.mixup` and `fn.cutmix`."""

from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch, HostArray
from raydali.errors import ArgumentError, OperatorError
from raydali.fusion.terms import Term, converted, saturated, step, where
from raydali.graph.node import DataNode
from raydali.operators.base import RandomOp
from raydali.operators.context import Context
from raydali.operators.random import beta_draws
from raydali.operators.selection import Selection
from raydali.operators.sizes import MOST_CLASSES
from raydali.operators.tensors.axes import axis_named
from raydali.operators.tensors.expression import Expression, expression
from raydali.order.draws import Draws


class Mix(RandomOp):
    """An operator that mixes each sample with the one before it in the batch, and their labels alike.

    Args:
        images: Samples of one shape.
        labels: One class number a sample, or floats such as one-hot vectors, which are mixed as they are.
        num_classes: The number of classes. Class numbers need it, and become vectors of that length.
        alpha: Each sample's own share is drawn from Beta(alpha, alpha).
        probability: The chance that a sample is mixed at all.
    """

    images: DataNode
    labels: DataNode
    _: KW_ONLY
    num_classes: int | None = None
    alpha: float = 1.0
    probability: float = 1.0

    sees_whole_batch = True

    @property
    def output_count(self) -> int:
        return 2

    def mixed(
        self, context: Context, images: Selection, shares: HostArray, draws: Draws
    ) -> tuple[Expression, HostArray]:
        """The mixed images, and the share of its own that each really kept."""
        raise TypeError(f"{type(self).__name__} names no way to mix.")

    def check(self) -> None:
        self.require_within("num_classes", 1, MOST_CLASSES)
        self.require_within("probability", 0, 1)
        if not 0 < self.alpha < np.inf:
            raise ArgumentError(
                f"`alpha` must be positive, but is {self.alpha}. To turn mixing off, set `probability`."
            )

    def run(self, context: Context) -> tuple[Expression, Expression]:
        images, draws = self._uniform(context, "images"), context.draws(self.seed)
        alpha = np.full((len(images), 1), self.alpha)
        shares = np.where(draws.uniform(1) < self.probability, beta_draws(draws, alpha, alpha, 1), 1)[:, 0]
        mixed, shares = self.mixed(context, images, shares, draws)
        return mixed, self._mixed_labels(context, shares)

    def _mixed_labels(self, context: Context, shares: HostArray) -> Expression:
        labels = self._uniform(context, "labels")
        if labels.dtype.kind == "f":
            if self.num_classes is not None and labels.shapes[0, -1:].tolist() != [self.num_classes]:
                raise OperatorError(
                    f"Float labels are mixed as they are, but these do not have {self.num_classes} entries. "
                    "Cast class numbers to an integer type."
                )
            return _blended(context, labels, shares)
        if self.num_classes is None or (labels.shapes != 1).any():
            raise OperatorError("Integer labels must be one class number a sample, and need `num_classes`.")
        if not context.peek(self.labels).on_gpu:  # Looking at labels on the GPU would mean waiting for it.
            numbers = context.host(self.labels).data
            if (wrong := (numbers < 0) | (numbers >= self.num_classes)).any():
                raise OperatorError(
                    f"The label {numbers[wrong][0]} is not one of {self.num_classes} classes."
                )
        own = Selection.of(Batch(labels.batch.data, labels.shapes[:, :0]))
        classes = Selection.repeating(np.arange(self.num_classes), len(own), False)

        def formula(first: Term, second: Term, number: Term, share: Term) -> Term:
            first, second = (converted(step("equal", label, number), np.float32) for label in (first, second))
            return _blend(first, second, share)

        return expression(context, formula, own, _partners(own), classes, _per_sample(shares))

    def _uniform(self, context: Context, name: str) -> Selection:
        batch = context.input(getattr(self, name))
        if not batch.is_uniform:
            raise OperatorError(f"`{name}` must have one shape throughout the batch. Resize or crop first.")
        return Selection.of(batch)


class Mixup(Mix, name="mixup"):
    """Blends each image with the one before it in the batch, and returns images and blended labels.

    Results depend on the batch's size and on the number of ranks. Both outputs are on the operator's device.
    """

    def mixed(
        self, context: Context, images: Selection, shares: HostArray, draws: Draws
    ) -> tuple[Expression, HostArray]:
        return _blended(context, images, shares), shares


class Cutmix(Mix, name="cutmix"):
    """Pastes into each image a box of the one before it in the batch, and returns images and labels.

    The box has the image's proportions and a random centre, and is cut off at the edges. Labels are blended
    by area. Results depend on the batch's size and on the number of ranks. Both outputs are on the
    operator's device.

    Args:
        images: Images of one shape, whose layout has H and W. Without a layout they are taken as HWC.
    """

    def mixed(
        self, context: Context, images: Selection, shares: HostArray, draws: Draws
    ) -> tuple[Expression, HostArray]:
        layout = images.layout or {2: "HW", 3: "HWC"}.get(images.batch.ndim, "")
        masks, area = [], np.ones(len(images))
        for letter, centres in zip("HW", draws.uniform(2, start=1).T, strict=True):
            axis = axis_named(letter, layout)
            extent = images.shapes[0, axis]
            distances = abs((np.arange(extent) + 0.5) / extent - centres[:, None])
            inside = distances < np.sqrt(1 - shares)[:, None] / 2
            area *= inside.sum(axis=1) / max(extent, 1)
            masks.append(Batch.from_dense(inside.reshape(*inside.shape, *[1] * (len(layout) - 1 - axis))))

        def formula(own: Term, partner: Term, rows: Term, columns: Term) -> Term:
            return where(step("bit_and", rows, columns), partner, own)

        return expression(context, formula, images, _partners(images), *masks), 1 - area


def _partners(samples: Selection) -> Selection:
    return samples.narrowed(np.roll(np.arange(len(samples)), 1))


def _per_sample(shares: HostArray) -> Batch:
    return Batch.from_dense(shares.astype(np.float32))


def _blend(own: Term, partner: Term, share: Term) -> Term:
    rest = step("subtract", np.float32(1), share)
    return saturated(step("add", step("multiply", own, share), step("multiply", partner, rest)), own.dtype)


def _blended(context: Context, samples: Selection, shares: HostArray) -> Expression:
    return expression(context, _blend, samples, _partners(samples), _per_sample(shares))
