"""Operators that are fed their data."""

from raydali.graph.functions import function_returning
from raydali.operators.video.inputs import VideoInput, fed_clips

__all__ = ["video"]

video = function_returning(fed_clips, VideoInput)
