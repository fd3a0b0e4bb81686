"""`fn.readers.video_resize`."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

from raydali.fusion.clips import Clips
from raydali.graph.functions import outputs_of
from raydali.graph.node import DataNode
from raydali.graph.operator import parameters_of
from raydali.operators.resize import Resize
from raydali.operators.video.readers import Video


class VideoResize(Video, Resize, name="readers.video_resize"):  # type: ignore[misc]
    """`fn.readers.video` and `fn.resize` in one call."""

    images: ClassVar[None] = None  # type: ignore[assignment,misc]
    _: KW_ONLY

    @classmethod
    def accepted_hints(cls) -> frozenset[str]:
        return super().accepted_hints() - {"image_type"}

    def finished(self, clips: Clips) -> Clips:
        return clips  # The resize makes the floats, or there would be some for every full-size frame.


def resized_outputs(reader: VideoResize) -> Any:
    frames, *others = [outputs] if isinstance(outputs := outputs_of(reader), DataNode) else outputs
    arguments = {name: getattr(reader, name) for name in parameters_of(Resize).keys() - {"images", "name"}}
    frames = DataNode(Resize.create(frames, **arguments), 0)
    if reader.normalized:
        frames = frames / 255
    return [frames, *others] if others else frames
