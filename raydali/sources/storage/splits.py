"""Tells from their names that the files of a folder belong to different splits."""

import os
import re
from collections.abc import Sequence

from raydali.errors import DatasetError

_SPLIT_OF = {
    **dict.fromkeys(("train", "training", "trainset", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valset", "dev", "eval", "evaluation"), "validation"),
    **dict.fromkeys(("test", "testing", "testset", "holdout"), "test"),
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def require_one_split(folder: str, paths: Sequence[str], argument: str) -> None:
    """Refuses held-out files beside any others. A word in all the names is the dataset's own name."""
    examples: dict[tuple[str, ...], str] = {}
    for path in paths:
        name = path[len(folder) :].lstrip("/")
        own = tuple(split for word in _WORD.findall(name) if (split := _SPLIT_OF.get(word.lower())))
        if own or "/" not in name:  # Partitions such as env=dev and env=prod are no splits.
            examples.setdefault(own, name)
    if len(examples) < 2 or {split for own in examples for split in own} == {"train"}:
        return
    first, second = (examples[own] for own in sorted(examples, key=lambda own: ("train" not in own, own))[:2])
    raise DatasetError(
        f"The folder {folder} holds more than one split, such as {first} and {second}. Choose one with a "
        f"glob, as in {argument}={os.path.join(folder, _glob_like(first))!r}. A glob or a list that names "
        "several splits reads them as one dataset."
    )


def _glob_like(name: str) -> str:
    """Matches the names that are like this one up to its split's word, and have its suffix."""
    end = max((word.end() for word in _WORD.finditer(name) if word[0].lower() in _SPLIT_OF), default=0)
    if not end:
        return re.sub(r"\d+", "*", name)
    if "/" in name[end:]:
        return re.sub(r"=[^/]*(?=/)", "=*", name[: name.index("/", end)])
    suffix = re.search(r"\.[A-Za-z]+\d?$", name[end:])
    return re.sub(r"\d+", "*", name[:end]) + f"*{suffix[0] if suffix else ''}"
