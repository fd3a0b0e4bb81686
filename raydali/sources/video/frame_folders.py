"""Videos that are stored as a folder of images each."""

import numpy as np

from raydali.batch import Batch, Ints
from raydali.errors import BadRowsError
from raydali.fusion.clips import by_clip
from raydali.order.digests import digest_of, digest_of_numbers
from raydali.sources.files.whole import FileSource, Listing
from raydali.sources.source import Allocate, Source
from raydali.sources.storage.ragged import starts_of


class FrameFolderSource(Source):
    """The whole clips of each folder. Its one output has a file for each of a clip's frames.

    Args:
        listing: The frames, labelled by their folders.
        offsets: Each of a clip's frames, counted from its first.
        step: The frames from one clip's start to the next's.
    """

    def __init__(self, listing: Listing, offsets: Ints, step: int) -> None:
        self._files, self._offsets, self._step = FileSource(listing.root, listing.names), offsets, step
        frames = np.bincount(listing.labels)
        self._first_frames = starts_of(frames)
        self._firsts = starts_of(-((offsets[-1] - frames) // step).clip(max=0))

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        try:
            return self._files.read((self._starts(indices)[:, None] + self._offsets).ravel(), allocate)
        except BadRowsError as error:
            raise by_clip(error, np.full(len(indices), len(self._offsets))) from None

    def describe(self, index: int) -> str:
        return f"the frames from {self._files.describe(int(self._starts(np.array([index]))[0]))} on"

    def fingerprint(self) -> str:
        return digest_of([self._files.fingerprint().encode(), digest_of_numbers(self._firsts).encode()])

    def _starts(self, indices: Ints) -> Ints:
        folders = self._firsts.searchsorted(indices, "right") - 1
        return np.asarray(self._first_frames[folders] + (indices - self._firsts[folders]) * self._step)
