"""The operators, as functions. Names and arguments are DALI's."""

from raydali.fn import (
    _aliases,
    _images,
    _python,
    _tensors,
    decoders,
    io,
    noise,
    random,
    readers,
    reductions,
    transforms,
)
from raydali.fn._aliases import *  # noqa: F403
from raydali.fn._images import *  # noqa: F403
from raydali.fn._python import *  # noqa: F403
from raydali.fn._tensors import *  # noqa: F403

__all__ = ["decoders", "io", "noise", "random", "readers", "reductions", "transforms"]
__all__ += _aliases.__all__
__all__ += _images.__all__
__all__ += _python.__all__
__all__ += _tensors.__all__
