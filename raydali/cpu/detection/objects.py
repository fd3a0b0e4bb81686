"""Finds the objects of a label map: its connected runs of one label."""

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.jit import compiled


def find_objects(labels: HostArray, background: int) -> tuple[Ints, Ints, Ints]:
    """Each object's label, and the first and one-past-last corners of its box, in the order of the elements.

    Elements are connected where they share a face. Memory grows with the runs, and not with the elements.
    """
    axes = [axis for axis, extent in enumerate(labels.shape) if extent != 1] or [0]
    shape = np.array(labels.shape, np.int64)[axes]
    rows = labels.view(np.uint8) if labels.dtype == np.bool_ else labels.view()
    rows = rows.reshape(shape[:-1].prod(), shape[-1])
    rows.flags.writeable = False  # One kind of array means one compilation for each type.
    runs, firsts = _runs(rows, background)
    objects = _objects(runs, firsts, shape)
    starts, ends = (
        np.zeros((len(objects), labels.ndim), np.int64),
        np.ones((len(objects), labels.ndim), np.int64),
    )
    starts[:, axes], ends[:, axes] = objects[:, 1 : 1 + len(axes)], objects[:, 1 + len(axes) :]
    return objects[:, 0], starts, ends


@compiled
def _runs(rows: HostArray, background: int) -> tuple[Ints, Ints]:
    """The label, start and end of each run of foreground, and the number of each row's first run."""
    firsts, width = np.zeros(len(rows) + 1, np.int64), rows.shape[1]
    for number in range(len(rows)):
        row = rows[number]
        count = int(width > 0 and row[0] != background)
        for x in range(1, width):
            count += (row[np.uint64(x)] != row[np.uint64(x - 1)]) & (row[np.uint64(x)] != background)
        firsts[number + 1] = firsts[number] + count
    runs = np.empty((firsts[-1], 3), np.int64)
    for number in range(len(rows)):
        row, x = rows[number], 0
        for run in range(firsts[number], firsts[number + 1]):
            while row[x] == background:
                x += 1
            label = row[x]
            runs[run, 0], runs[run, 1] = label, x
            while x < width and row[x] == label:
                x += 1
            runs[run, 2] = x
    return runs, firsts


@compiled
def _objects(runs: Ints, firsts: Ints, shape: Ints) -> Ints:
    """A row for each object: its label, then its box's two corners."""
    parents, rank = _joined(runs, firsts, shape), len(shape)
    numbers, count = np.empty(len(runs), np.int64), 0
    for run in range(len(runs)):  # A run's parent comes before it.
        numbers[run] = count if parents[run] == run else numbers[parents[run]]
        count += parents[run] == run
    objects = np.zeros((count, 1 + 2 * rank), np.int64)
    for row in range(len(firsts) - 1):
        for run in range(firsts[row], firsts[row + 1]):
            box, rest = objects[numbers[run]], row
            box[0], start, end = runs[run, 0], runs[run, 1], runs[run, 2]
            for axis in range(rank - 1, -1, -1):
                box[1 + axis] = start if parents[run] == run else min(box[1 + axis], start)
                box[1 + rank + axis] = max(box[1 + rank + axis], end)
                if axis:
                    rest, start = divmod(rest, shape[axis - 1])
                    end = start + 1
    return objects


@compiled
def _joined(runs: Ints, firsts: Ints, shape: Ints) -> Ints:
    """For each run, an earlier one of its object, or itself if it is the first."""
    parents, stride = np.arange(len(runs)), 1
    for axis in range(len(shape) - 2, -1, -1):
        for row in range(len(firsts) - 1):
            if row // stride % shape[axis] == 0:
                continue
            run, other = firsts[row], firsts[row - stride]
            while run < firsts[row + 1] and other < firsts[row - stride + 1]:
                touch = runs[run, 1] < runs[other, 2] and runs[other, 1] < runs[run, 2]
                if touch and runs[run, 0] == runs[other, 0]:
                    one, another = _root(parents, run), _root(parents, other)
                    parents[max(one, another)] = min(one, another)
                if runs[run, 2] < runs[other, 2]:
                    run += 1
                else:
                    other += 1
        stride *= shape[axis]
    return parents


@compiled
def _root(parents: Ints, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run
