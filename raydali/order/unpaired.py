"""The order of a reader that is not paired with its pipeline's first."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from raydali.batch import Ints
from raydali.order.draws import derive_key
from raydali.order.ordering import Ordering
from raydali.order.schedule import Request


@dataclass(frozen=True, eq=False)
class UnpairedOrder:
    """Goes through a dataset of any length again and again, whatever the pipeline's epochs.

    Attributes:
        ordering: The order of each pass.
        name: Tells it from the pipeline's other orders, alike on all ranks.
        epoch_length: The positions in an epoch of the pipeline.
    """

    ordering: Ordering
    name: str
    epoch_length: int

    @property
    def description(self) -> dict[str, Any]:
        return {"name": self.name, **self.ordering.description}

    def indices(self, request: Request, attempts: dict[int, int]) -> Ints:
        """The sample of each row. `attempts` counts, by position, the times that a row was replaced."""
        shared = request.seed if request.shared_seed is None else request.shared_seed
        seed = derive_key("unpaired", shared, self.name)
        passes, positions = np.divmod(
            request.epoch * self.epoch_length + request.positions, self.ordering.length
        )
        indices = np.empty_like(positions)
        for number in np.unique(passes).tolist():
            indices[passes == number] = self.ordering.indices(seed, number, positions[passes == number])
        for row in np.flatnonzero(np.isin(request.positions, list(attempts))).tolist():
            attempt = attempts[int(request.positions[row])]
            indices[row] = self.ordering.substitute(seed, int(passes[row]), int(positions[row]), attempt)
        return indices
