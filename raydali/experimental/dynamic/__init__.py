"""Dynamic mode: the operators of `fn`, called on batches and tensors with no pipeline around them."""

from typing import TYPE_CHECKING, Any

from raydali.experimental.dynamic import random
from raydali.experimental.dynamic._device import Device
from raydali.experimental.dynamic._engine import get_num_threads, set_num_threads
from raydali.experimental.dynamic._operators import publish_operators
from raydali.experimental.dynamic._values import Batch, Tensor, as_batch, as_tensor, tensor

__all__ = [
    "Batch",
    "Device",
    "Tensor",
    "as_batch",
    "as_tensor",
    "batch",
    "device",
    "get_num_threads",
    "random",
    "set_num_threads",
    "tensor",
]

batch, device = Batch, Device
publish_operators(__name__)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
