"""The operators of `fn` as classes: `ops.Resize(size=224)(images)` is `fn.resize(images, size=224)`."""

import sys
from typing import TYPE_CHECKING, Any

from raydali import fn as _fn
from raydali.fn._catalogue import functions_in, publish
from raydali.ops.classes import Compose, class_of, class_path

__all__ = ["Compose"]

publish(
    sys.modules[__name__],
    {class_path(path): class_of(path, function, __name__) for path, function in functions_in(_fn).items()},
)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
