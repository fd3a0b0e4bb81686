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
    MADE_FROM_PICTURE = 2
    """What the user's code made with a picture among its inputs, which may as well be a mask."""
    PICTURE = 3


def content_of(node: DataNode) -> Content:
    """Follows the node's data back to the decoders that it comes from."""
    return _content_of(node, {})


def _content_of(node: DataNode, known: dict[object, list[Content]]) -> Content:
    """`known` holds, for each of the user's functions, what those of its inputs hold that were decoded."""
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
            found = max(found, Content.CLASS_IDS)
        elif names := operator.input_names():
            # Only an operator's first input is its data. Any further ones are anchors, matrices and so on.
            data = getattr(operator, names[0])
            inputs = [item for item in (data if operator.variadic else [data]) if isinstance(item, DataNode)]
            if not operator.runs_user_code:
                waiting += [inputs[node.index]] if len(inputs) == operator.output_count else inputs
                continue
            if operator not in known:
                known[operator] = list(filter(None, (_content_of(item, known) for item in inputs)))
            held = known[operator]
            # Functions mostly return images and masks in the order in which they take them.
            if node.index < len(held) <= operator.output_count:
                held = [held[node.index]]
            found = max(found, min(max(held, default=found), Content.MADE_FROM_PICTURE))
    return found


def default_filter(content: Content, dtype: np.dtype[Any]) -> DALIInterpType:
    """Where no decoder tells, as for COCO's masks, the type does: no picture needs 32-bit integers."""
    is_wide_integer = dtype.kind in "iu" and dtype.itemsize >= 4
    is_mask = content is Content.CLASS_IDS or (content is not Content.PICTURE and is_wide_integer)
    return DALIInterpType.INTERP_NN if is_mask else DALIInterpType.INTERP_LINEAR
