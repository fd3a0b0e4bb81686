"""Fills boxes inside samples."""

from raydali.batch import Array, Batch, HostArray, Ints


def erase(batch: Batch, rows: Ints, starts: Ints, ends: Ints, fills: HostArray, channel_axis: int) -> Array:
    """A copy of the batch's buffer in which, for each i, a box of sample `rows[i]` is filled.

    The boxes lie inside their samples. `fills` has the batch's type and a row a sample: one value for each
    index of `channel_axis`, or one for all.
    """
    out = batch.with_data(batch.data.copy())
    later_axes = [1] * (batch.ndim - 1 - channel_axis)
    for row, start, end in zip(rows.tolist(), starts.tolist(), ends.tolist(), strict=True):
        fill = fills[row] if fills.shape[1] == 1 else fills[row, start[channel_axis] : end[channel_axis]]
        out.sample(row)[tuple(map(slice, start, end))] = fill.reshape(-1, *later_axes)
    return out.data
