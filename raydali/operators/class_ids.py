"""Tells masks of class ids, which must never be blended, from pictures."""

import enum
from typing import Any

import numpy as np

from raydali.graph.enums import DALIInterpType
from raydali.graph.node import DataNode
from raydali.operators.decoders import Image, Mask


class Content(enum.IntEnum):
    """What a node holds. Where several are combined, the highest wins: a masked picture is a picture."""

    UNKNOWN = 0
    CLASS_IDS = 1
    PICTURE = 2


def content_of(node: DataNode) -> Content:
    """Follows the node's data back to the decoders that it comes from."""
    found, waiting, seen = Content.UNKNOWN, [node], set()
    while waiting:
        node = waiting.pop()
        operator = node.source
        if (operator, node.index) in seen or operator.reads_only_shapes:
            continue
        seen.add((operator, node.index))
        if isinstance(operator, Image):
            return Content.PICTURE
        if isinstance(operator, Mask):
            found = Content.CLASS_IDS
        elif names := operator.input_names():
            # Only an operator's first input is its data. Any further ones are anchors, matrices and so on.
            data = getattr(operator, names[0])
            inputs = [item for item in (data if operator.variadic else [data]) if isinstance(item, DataNode)]
            waiting += [inputs[node.index]] if len(inputs) == operator.output_count else inputs
    return found


def default_filter(content: Content, dtype: np.dtype[Any]) -> DALIInterpType:
    """Where no decoder tells, as for COCO's masks, the type does: no picture needs 32-bit integers."""
    is_wide_integer = dtype.kind in "iu" and dtype.itemsize >= 4
    is_mask = content is Content.CLASS_IDS or (content is Content.UNKNOWN and is_wide_integer)
    return DALIInterpType.INTERP_NN if is_mask else DALIInterpType.INTERP_LINEAR
