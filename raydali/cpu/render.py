"""Carries out an image plan, one image a thread."""

import numpy as np

from raydali.batch import Array, Batch, HostArray, Ints, offsets_of, saturate
from raydali.counters import count
from raydali.cpu.decode import decode
from raydali.cpu.resample import resample
from raydali.cpu.threads import for_each_row
from raydali.jit import compiled
from raydali.plan import EncodedImages, Finish, ImagePlan


def render(plan: ImagePlan, out: Array | None = None) -> Batch:
    """The plan's images, written to the flat buffer `out` if one is given."""
    shapes = plan.shapes
    data = np.empty(offsets_of(shapes)[-1], plan.dtype) if out is None else out
    batch = Batch(data, shapes, plan.layout)
    source, finish = plan.source, plan.finish
    corners = plan.view[:, :2].clip(0, plan.extent)
    visible = np.hstack([corners, (plan.view[:, :2] + plan.sizes).clip(0, plan.extent) - corners])
    levels = None
    if finish is not None and (plan.resampling or source).dtype == np.uint8:
        levels = _finish(np.arange(256)[:, None, None], finish, slice(None)).transpose(1, 2, 0).copy()

    def render_row(row: int) -> None:
        image = decode(source, row) if isinstance(source, EncodedImages) else source.sample(row)
        target = _unflipped_hwc(batch.sample(row), plan, row)
        if finish is not None and target.shape != (*visible[row, 2:], image.shape[2]):
            target[:] = saturate(np.resize(finish.fill, target.shape[2]), finish.dtype)
            target = _cut(target, visible[row], -plan.view[row])[..., : image.shape[2]]
        if not target.size:
            return
        if plan.resampling is None:
            pixels = _cut(image, visible[row], plan.window[row])
        else:
            pixels = resample(image, plan.window[row], plan.resampling, row, visible[row])
        if levels is not None:
            bits = f"u{levels.itemsize}"  # Numba has no float16, and a table only moves bits.
            _look_up(pixels, levels[row % len(levels)].view(bits), target.view(bits))
        else:
            target[:] = pixels if finish is None else _finish(pixels, finish, row % len(finish.offset))

    for_each_row(render_row, range(len(plan)))
    if isinstance(source, EncodedImages):
        count("images.cpu", len(plan) - len(source.decoded))
    return batch


def _cut(image: HostArray, rectangle: Ints, shift: Ints) -> HostArray:
    top, left = rectangle[:2] + shift[:2]
    return image[top : top + rectangle[2], left : left + rectangle[3]]


def _unflipped_hwc(sample: HostArray, plan: ImagePlan, row: int) -> HostArray:
    """A view of an output sample, such that plain pixels written to it land flipped and in its layout."""
    if plan.layout == "CHW":
        sample = sample.transpose(1, 2, 0)
    elif plan.layout == "HW":
        sample = sample[..., None]
    return sample[:: -1 if plan.flips[row, 0] else 1, :: -1 if plan.flips[row, 1] else 1]


def _finish(pixels: HostArray, finish: Finish, rows: int | slice) -> HostArray:
    return saturate(pixels.astype(np.float32) * finish.multiplier[rows] + finish.offset[rows], finish.dtype)


@compiled
def _look_up(pixels: HostArray, levels: HostArray, target: HostArray) -> None:
    for y in range(pixels.shape[0]):
        for channel in range(pixels.shape[2]):
            table = levels[channel % len(levels)]
            for x in range(pixels.shape[1]):
                target[y, x, channel] = table[pixels[y, x, channel]]
