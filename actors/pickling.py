"""How the user's objects are pickled for an actor."""

import io
import pickle
from typing import Any

import numpy as np
from ray import cloudpickle

from raydali.batch import HostArray
from raydali.engine.program import Program
from raydali.errors import ArgumentError
from raydali.operators.generators import global_generators
from raydali.sources.storage.sharing import is_shared

_PICKLER: Any = cloudpickle.Pickler


class Pickler(_PICKLER):  # type: ignore[misc]
    """Sends the global generators by name. `from random import random` would take along a frozen copy."""

    def reducer_override(self, value: Any) -> Any:
        if type(value).__name__ in ("Random", "RandomState", "Generator"):
            for name, generator in global_generators().items():
                if value is generator:
                    return _global_generator, (name, type(value))  # Its type imports its library.
        return super().reducer_override(value)


def _global_generator(name: str, kind: type) -> Any:
    return global_generators()[name]


def pickled_program(program: Program) -> tuple[bytes, list[HostArray]]:
    """The program without the bytes of its shared indexes, and those."""
    indexes: list[HostArray] = []

    def is_kept_in(buffer: pickle.PickleBuffer) -> bool:
        if is_shared(memoryview(buffer)):
            indexes.append(np.frombuffer(buffer.raw(), np.uint8))
            return False
        return True

    try:
        Pickler(pickled := io.BytesIO(), buffer_callback=is_kept_in).dump(program)
    except Exception as error:
        raise ArgumentError(
            f"The pipeline cannot be sent to an actor, since something in it cannot be pickled: {error}. "
            "Create that object inside your function, or pass actors=0."
        ) from error
    return pickled.getvalue(), indexes
