"""The operators, as functions. Names and arguments are DALI's.

Editors and type checkers see these signatures, but not those of `ops`, dynamic mode or DALI's old names,
which are made from them at run time.
"""

import sys

from raydali.fn import (
    _audio,
    _filters,
    _images,
    _python,
    _sequences,
    _tensors,
    _utilities,
    decoders,
    experimental,
    io,
    noise,
    random,
    readers,
    reductions,
    segmentation,
    transforms,
)
from raydali.fn._aliases import ALIASES
from raydali.fn._audio import *  # noqa: F403
from raydali.fn._catalogue import functions_in, publish
from raydali.fn._filters import *  # noqa: F403
from raydali.fn._images import *  # noqa: F403
from raydali.fn._python import *  # noqa: F403
from raydali.fn._sequences import *  # noqa: F403
from raydali.fn._tensors import *  # noqa: F403
from raydali.fn._utilities import *  # noqa: F403

__all__ = [
    "decoders",
    "experimental",
    "io",
    "noise",
    "random",
    "readers",
    "reductions",
    "segmentation",
    "transforms",
]
__all__ += _audio.__all__
__all__ += _filters.__all__
__all__ += _images.__all__
__all__ += _python.__all__
__all__ += _sequences.__all__
__all__ += _tensors.__all__
__all__ += _utilities.__all__

_functions = functions_in(sys.modules[__name__])
publish(sys.modules[__name__], {old: _functions[new] for old, new in ALIASES.items()})
