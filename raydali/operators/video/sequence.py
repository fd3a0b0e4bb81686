"""`fn.readers.sequence`."""

import os
from dataclasses import KW_ONLY, replace

import numpy as np

from raydali.cpu.decode import open_images
from raydali.errors import BadRowsError
from raydali.fusion.clips import Clips, by_clip
from raydali.fusion.plan import ImagePlan
from raydali.graph.enums import DALIImageType
from raydali.operators.base import Path
from raydali.operators.context import Context
from raydali.operators.readers.reader import Reader
from raydali.operators.video.base import MAX_FRAMES
from raydali.sources.files.class_folders import list_classes
from raydali.sources.files.media import Media
from raydali.sources.storage.locations import locate_folder
from raydali.sources.video.frame_folders import FrameFolderSource


class FrameFolders(Reader, name="readers.sequence"):
    """Cuts videos that are folders of images into clips, and returns their frames in FHWC order.

    Args:
        file_root: A folder with a folder for each video, whose frames are in the byte order of their names.
        sequence_length: The frames in a clip. Only whole clips are read.
        stride: The distance between them.
        step: The frames from one clip's start to the next's.
        image_type: The colour space.
    """

    _: KW_ONLY
    file_root: Path
    sequence_length: int
    stride: int = 1
    step: int = 1
    image_type: DALIImageType = DALIImageType.RGB

    def check(self) -> None:
        super().check()
        for name in ("sequence_length", "stride", "step"):
            self.require_within(name, 1, MAX_FRAMES)

    def open(self) -> FrameFolderSource:
        root = locate_folder(os.fspath(self.file_root), "file_root")
        listing = list_classes(root, Media.IMAGES, None, False, None)
        return FrameFolderSource(listing, np.arange(self.sequence_length) * self.stride, self.step)

    def run(self, context: Context) -> Clips:  # type: ignore[override]
        (files,), lengths = super().run(context), np.full(context.batch_size, self.sequence_length)
        try:
            images = open_images(files, self.image_type, upright=True, decoder="cpu")
        except BadRowsError as error:
            raise by_clip(error, lengths) from None
        shapes = images.shapes.reshape(len(lengths), -1, 3)
        if uneven := np.flatnonzero((shapes != shapes[:, :1]).any(axis=(1, 2))).tolist():
            raise BadRowsError(dict.fromkeys(uneven, "they differ in size"))
        images = replace(
            images, positions=context.request.positions.repeat(lengths), verdicts=context.verdicts
        )
        return Clips(ImagePlan.of(images, on_gpu=False), lengths)
