"""Decodes clips to planes as PREPARE does, with given engines."""

import numpy as np

from raydali import counters
from raydali.cpu.threads import Workers
from raydali.cuda.video.planes import with_planes
from raydali.fusion.video import BLANK, EncodedFrames


def frames_of(clips, verdicts=None):
    owners = np.arange(len(clips)).repeat([len(clip.numbers) for clip in clips])
    shapes = np.array([clip.video.picture.upright_shape for clip in clips])[owners]
    numbers = np.concatenate([clip.numbers for clip in clips])
    return EncodedFrames(tuple(clips), owners, numbers, shapes, False, (0, 0, 0), owners, verdicts)


def planes_of(frames, engines, allocate=lambda size: np.zeros(size, np.uint8)):
    """The planes of each frame that is shown and not bad, end to end, and the counters."""
    workers = Workers(3)
    with workers.in_use(), counters.collecting() as counted:
        decoded = with_planes(frames, allocate, engines).decoded
    workers.close()
    found, bad = [], list(frames.verdicts.failed()) if frames.verdicts else []
    for row in np.flatnonzero((frames.numbers != BLANK) & ~np.isin(frames.owners, bad)):
        picture = frames.clips[frames.owners[row]].video.picture
        luma, chroma = np.split(decoded.data[decoded.starts[row] :][: picture.nbytes], [np.prod(picture[:2])])
        found += [luma, chroma.reshape(-1, 2).T.ravel() if decoded.is_interleaved[row] else chroma]
    return np.concatenate(found), counted
