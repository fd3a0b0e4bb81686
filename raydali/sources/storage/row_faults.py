"""Gathers what is wrong with single samples, so that one error names them all."""

import numpy as np

from raydali.batch import HostArray
from raydali.errors import BadRowsError


class Faults:
    """The reasons against the rows of a batch. A row keeps the first reason given."""

    def __init__(self) -> None:
        self._reasons: dict[int, str] = {}

    def add(self, rows: HostArray, reason: str) -> None:
        if rows.any():
            self._reasons = {**dict.fromkeys(np.flatnonzero(rows).tolist(), reason), **self._reasons}

    def overrule(self, rows: HostArray, reason: str) -> None:
        """Like `add`, for a fault that is the cause of any other."""
        if rows.any():
            self._reasons.update(dict.fromkeys(np.flatnonzero(rows).tolist(), reason))

    def raise_any(self) -> None:
        if self._reasons:
            raise BadRowsError(self._reasons)
