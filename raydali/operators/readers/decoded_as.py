"""Tells from a graph what kind of file a reader's bytes are taken for."""

import os
from collections.abc import Iterable
from typing import Any

from raydali.graph.operator import Operator
from raydali.operators.base import Op
from raydali.sources.files.media import Media, media_of


def decoded_as(reader: Op, operators: Iterable[Operator[Any]]) -> Media | None:
    """The kind that all the decoders of its first output take. Each operator follows those that it reads."""
    carriers: set[Operator[Any]] = set()
    wanted = set()
    for operator in operators:
        are_files = [
            node.source in carriers or (node.source is reader and node.index == 0)
            for node in operator.nodes()
        ]
        if not isinstance(operator, Op) or not any(are_files):
            continue
        if operator.takes is not None:
            wanted |= {operator.takes} if are_files[0] else set()
        elif not (operator.runs_user_code or operator.reads_storage):  # Those may give any other bytes.
            carriers.add(operator)
    return next((media for media in wanted if all(media in other.choices for other in wanted)), None)


def advice_on_kind(name: str, operators: Iterable[Operator[Any]]) -> str | None:
    """What to do about a bad file whose name is of a kind that no decoder takes."""
    wanted = [operator.takes for operator in operators if isinstance(operator, Op) and operator.takes]
    found = media_of(os.fsencode(name))
    if not wanted or found is None or any(found in media.choices for media in wanted):
        return None
    return f"The pipeline decodes {wanted[0]}, not {found}. To choose a folder's files, pass `file_filters`."
