"""`fn.color_space_conversion`."""

from dataclasses import KW_ONLY

import numpy as np

from raydali.errors import ArgumentError
from raydali.graph.enums import DALIImageType
from raydali.graph.node import DataNode
from raydali.operators.base import Op
from raydali.operators.colour.chain import ColourChain
from raydali.operators.context import Context
from raydali.operators.planes import require_uint8

_RED, _GREEN, _BLUE = np.eye(3)
_LUMA = 0.299 * _RED + 0.587 * _GREEN + 0.114 * _BLUE
# ITU-R BT.601, whose luma spans 219 levels from 16 and whose chroma spans 224 about 128.
_YCBCR = np.array([219 * _LUMA, 224 * (_BLUE - _LUMA) / 1.772, 224 * (_RED - _LUMA) / 1.402]) / 255

# For each space: the matrix from RGB, the matrix back to RGB, and where black lies.
_SPACES = {
    DALIImageType.RGB: (np.eye(3), np.eye(3), np.zeros(3)),
    DALIImageType.BGR: (np.eye(3)[::-1], np.eye(3)[::-1], np.zeros(3)),
    DALIImageType.GRAY: (_LUMA[None], np.ones((3, 1)), np.zeros(1)),
    DALIImageType.YCbCr: (_YCBCR, np.linalg.inv(_YCBCR), np.array([16.0, 128, 128])),
}


class ColorSpaceConversion(Op, name="color_space_conversion"):
    """Converts between RGB, BGR, grey and YCbCr (ITU-R BT.601, with luma from 16 to 235).

    Args:
        images: uint8 images, sequences or volumes, with the channels last. Grey ones have one channel.
        image_type: The input's colour space.
        output_type: The output's.
    """

    images: DataNode
    _: KW_ONLY
    image_type: DALIImageType
    output_type: DALIImageType

    def check(self) -> None:
        if DALIImageType.ANY_DATA in (self.image_type, self.output_type):
            raise ArgumentError("`image_type` and `output_type` must be types.RGB, BGR, GRAY or YCbCr.")

    def run(self, context: Context) -> ColourChain:
        chain = ColourChain.of(context, self.images)
        require_uint8(chain.dtype)
        (_, to_rgb, old_black), (from_rgb, _, new_black) = _SPACES[self.image_type], _SPACES[self.output_type]
        weights = from_rgb @ to_rgb
        return chain.mixed(weights, new_black - weights @ old_black, chain.dtype)
