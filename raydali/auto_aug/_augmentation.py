"""An augmentation: an operation on images, and the way from a magnitude to its parameter."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, overload

import numpy as np

from raydali.batch import HostArray
from raydali.errors import ArgumentError
from raydali.graph.arguments import require_integer
from raydali.graph.constants import with_default_type
from raydali.graph.node import DataNode
from raydali.operators.augment import Augment, Effect, TableRows
from raydali.operators.random import CoinFlip

_UNCHANGED: Any = object()


@dataclass(frozen=True, eq=False)
class SignedBin:
    """A magnitude bin, with a number for each sample that is 1 where the magnitude is negated."""

    bin: int | DataNode
    random_sign: DataNode

    def __getitem__(self, index: int) -> SignedBin:
        return SignedBin(
            self.bin[index] if isinstance(self.bin, DataNode) else self.bin, self.random_sign[index]
        )


def signed_bin(
    magnitude_bin: int | DataNode,
    random_sign: DataNode | None = None,
    seed: int | None = None,
    shape: tuple[int, ...] | None = None,
) -> SignedBin:
    """Adds a sign to a magnitude bin: `random_sign`, or else coin flips with this seed and shape."""
    if random_sign is None:
        random_sign = DataNode(CoinFlip.create(seed=seed, shape=shape))
    elif seed is not None or shape is not None:
        raise ArgumentError(
            "signed_bin: `seed` and `shape` are for drawing signs, but `random_sign` was given."
        )
    return SignedBin(magnitude_bin, random_sign)


@dataclass(frozen=True)
class BuiltIn:
    """An operation that shares its launches with the others of a policy's stage."""

    effect: int

    def __call__(self, data: DataNode, parameter: Any, **options: Any) -> DataNode:
        return augment(data, self.effect, parameter, options)

    @property
    def keywords(self) -> dict[str, bool]:
        keywords = {"fill_value": False, "interp_type": False} if self.effect >= Effect.SHEAR else {}
        if self.effect == Effect.ROTATE:
            keywords["rotate_keep_size"] = False
        if self.effect in (Effect.MOVE_BY_WIDTH, Effect.MOVE_BY_HEIGHT):
            keywords["shape"] = True
        return keywords


def augment(data: DataNode, effect: int | DataNode, parameter: Any, options: Mapping[str, Any]) -> DataNode:
    effect = effect if isinstance(effect, DataNode) else int(effect)
    return DataNode(
        Augment.create(data, effect=effect, parameter=parameter, **{"fill_value": 128, **options})
    )


@dataclass(frozen=True, eq=False)
class Augmentation:
    """What `@augmentation` makes of a function. Its attributes are that decorator's arguments."""

    op: Callable[..., DataNode]
    mag_range: tuple[float, float] | HostArray | None = None
    randomly_negate: bool = False
    mag_to_param: Callable[[Any], Any] | None = None
    param_device: Literal["cpu", "gpu", "auto"] = "cpu"
    name: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.mag_range, np.ndarray | None) and np.shape(self.mag_range) != (2,):
            raise ArgumentError(
                f"{self.name}: `mag_range` must be (first, last), or a NumPy array of magnitudes."
            )
        if self.param_device not in ("cpu", "gpu", "auto"):
            raise ArgumentError(f'{self.name}: `param_device` must be "cpu", "gpu" or "auto".')
        try:
            inspect.signature(self.op).bind_partial(None, None)
        except TypeError:
            raise ArgumentError(f"{self.name}: an augmentation is a function of (data, parameter).") from None

    def __call__(
        self,
        data: DataNode,
        *,
        magnitude_bin: int | DataNode | SignedBin | None = None,
        num_magnitude_bins: int | None = None,
        **kwargs: Any,
    ) -> DataNode:
        """Applies it to every sample, passing on those of `kwargs` that the function takes."""
        table = self.parameters(num_magnitude_bins)
        if table is None:
            return self.apply(data, None, kwargs)
        if magnitude_bin is None:
            raise ArgumentError(f"{self.name}: `magnitude_bin` is required.")
        if self.randomly_negate and not isinstance(magnitude_bin, SignedBin):
            magnitude_bin = signed_bin(magnitude_bin)
        number, sign = (
            (magnitude_bin.bin, magnitude_bin.random_sign)
            if isinstance(magnitude_bin, SignedBin)
            else (magnitude_bin, 0)
        )
        if not isinstance(number, DataNode):
            number = require_bin("magnitude_bin", number, len(table))
        rows = TableRows.create(row=2 * number + sign, tables=[table.reshape(-1, *table.shape[2:])])
        return self.apply(data, DataNode(rows), kwargs)

    def augmentation(
        self,
        mag_range: Any = _UNCHANGED,
        randomly_negate: Any = _UNCHANGED,
        mag_to_param: Any = _UNCHANGED,
        param_device: Any = _UNCHANGED,
        name: Any = _UNCHANGED,
    ) -> Augmentation:
        """A copy with the settings that are given. None restores a default, but keeps the `name`."""
        changes = {
            "mag_range": mag_range,
            "randomly_negate": randomly_negate or False,
            "mag_to_param": mag_to_param,
            "param_device": param_device or "cpu",
            "name": name or self.name,
        }
        return replace(self, **{key: value for key, value in changes.items() if value is not _UNCHANGED})

    def parameters(self, bins: int | None) -> HostArray | None:
        """The parameter for each magnitude bin and sign, or None where there are no magnitudes."""
        if self.mag_range is None:
            return None
        if isinstance(self.mag_range, np.ndarray):
            magnitudes = self.mag_range
            if bins not in (None, len(magnitudes)):
                raise ArgumentError(
                    f"{self.name}: it has {len(magnitudes)} magnitudes, but there are {bins} bins."
                )
        else:
            magnitudes = np.linspace(
                *self.mag_range, require_integer("num_magnitude_bins", bins, 1), dtype=np.float32
            )
        convert = self.mag_to_param or np.asarray
        values = [
            np.asarray(convert(m * sign))
            for m in magnitudes
            for sign in (1, -1 if self.randomly_negate else 1)
        ]
        if len({value.shape for value in values}) > 1 or values[0].dtype.kind not in "biuf":
            raise ArgumentError(f"{self.name}: `mag_to_param` must return numbers, always in one shape.")
        return with_default_type(np.array(values).reshape(len(magnitudes), 2, *values[0].shape))

    def options(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `kwargs` that the function takes."""
        if isinstance(self.op, BuiltIn):
            keywords, takes_any = self.op.keywords, False
        else:
            parameters = list(inspect.signature(self.op).parameters.values())
            named = [p for p in parameters[2:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            keywords = {p.name: p.default is p.empty for p in named}
            takes_any = parameters[-1].kind is inspect.Parameter.VAR_KEYWORD
        for name, is_required in keywords.items():
            if is_required and kwargs.get(name) is None:
                raise ArgumentError(f"The augmentation `{self.name}` needs the keyword argument `{name}`.")
        return {name: value for name, value in kwargs.items() if takes_any or name in keywords}

    def apply(self, data: DataNode, parameter: DataNode | None, kwargs: Mapping[str, Any]) -> DataNode:
        device = data.device if self.param_device == "auto" else self.param_device
        if parameter is not None and device == "gpu" and not isinstance(self.op, BuiltIn):
            parameter = parameter.gpu()
        return self.op(data, parameter, **self.options(kwargs))


@overload
def augmentation(function: Callable[..., DataNode], **settings: Any) -> Augmentation: ...
@overload
def augmentation(**settings: Any) -> Callable[[Callable[..., DataNode]], Augmentation]: ...
def augmentation(function: Callable[..., DataNode] | None = None, **settings: Any) -> Any:
    """Turns a function of `(data, parameter, **keywords)` into an augmentation that policies can use.

    Args:
        mag_range: The first and the last bin's magnitude, or a NumPy array with one for each bin. Without
            it, the parameter is None.
        randomly_negate: Negates the magnitude for half of the samples.
        mag_to_param: Turns a magnitude into the parameter, while the pipeline is defined.
        param_device: Where the parameter lives: "cpu", "gpu", or "auto" for where the data is.
        name: By default the function's.
    """
    if function is None:
        return lambda function: augmentation(function, **settings)
    if isinstance(function, Augmentation):
        raise ArgumentError(
            f"`{function.name}` is already an augmentation. Call its .augmentation() instead."
        )
    return Augmentation(function, name=getattr(function, "__name__", repr(function))).augmentation(**settings)


def require_bin(name: str, number: Any, bins: int) -> int:
    if (checked := require_integer(name, number, 0)) >= bins:
        raise ArgumentError(
            f"`{name}` must be less than the number of magnitude bins, {bins}, but is {number}."
        )
    return checked
