"""Lets threads of compiled code share a counter."""

from typing import Any

from raydali.jit import intrinsic


@intrinsic
def fetch_and_add(typing_context: Any, address: Any, amount: Any) -> Any:
    """Atomically adds to the int64 at an address, and returns what it held."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        where, added = arguments
        return builder.atomic_rmw("add", builder.inttoptr(where, added.type.as_pointer()), added, "seq_cst")

    return types.int64(types.intp, types.int64), generate
