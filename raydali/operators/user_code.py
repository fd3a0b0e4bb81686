"""Calls the user's function for a batch: seeded by sample, and with its errors laid to their samples."""

from collections.abc import Callable
from typing import TypeVar

from raydali.errors import BadRowsError, RaydaliError
from raydali.operators.context import Context
from raydali.operators.generators import Seed
from raydali.order.draws import derive_key

T = TypeVar("T")
# These say nothing about a sample, so another one would not help.
_NEVER_REPLACED = (RaydaliError, StopIteration, MemoryError)


def row_seeder(context: Context, seed: Seed | None) -> Callable[[int], None] | None:
    """What seeds the global generators for a row, by the running operator and the row's position."""
    if seed is None:
        return None
    key, positions = context.draws(None).key, context.request.positions.tolist()
    # A replacement draws afresh, since the draw may be what failed.
    return lambda row: seed(derive_key(key, positions[row], context.attempts.get(positions[row], 0)))


def call_each(context: Context, seed: Seed | None, call: Callable[[int], T]) -> list[T]:
    """What `call` returns for each row."""
    seed_row, results, reasons = row_seeder(context, seed), [], {}
    for row in range(context.batch_size):
        if seed_row is not None:
            seed_row(row)
        try:
            results.append(call(row))
        except _NEVER_REPLACED:
            raise
        except Exception as error:
            if not context.replaces:
                raise
            reasons[row] = f"{context.operator} raised {type(error).__name__}: {error}"
    if reasons:
        raise BadRowsError(reasons)
    return results


def call_once(context: Context, seed: Seed | None, call: Callable[[range], T]) -> T:
    """What `call` returns for all rows. Where bad samples are replaced, a call for each finds them."""
    if seed_row := row_seeder(context, seed):
        seed_row(0)
    try:
        return call(range(context.batch_size))
    except _NEVER_REPLACED:
        raise
    except Exception:
        if context.replaces:
            try:
                call_each(context, seed, lambda row: call(range(row, row + 1)))
            except BadRowsError as bad:
                # A function that fails on every sample alone may just need a whole batch.
                if len(bad.reasons) < max(context.batch_size, 2):
                    raise
        raise
