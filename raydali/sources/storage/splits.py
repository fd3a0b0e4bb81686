"""Knows a dataset's splits by their names, and refuses a folder whose files belong to several."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from raydali.errors import DatasetError

SPLIT = re.compile(
    r"(?P<train>train(?:ing|val)?)|(?P<validation>val(?:id(?:ation)?)?|eval(?:uation)?|dev)"
    r"|(?P<test>test(?:ing)?|holdout)|(?P<unlabelled>unlabell?ed|unsupervised)",
    re.I,
)
"""A split's word. The group that matches is the split."""
# What people add to a split's name, and what makes no other thing of it, as "tube" does of "test".
_FILLER = (
    r"(?:data|set|split|image|img|pic|photo|file|sample|folder|dir|list|label|part|fold|batch|shard)s?"
    r"|my|new|old|all|full|mini|small|final|extra|raw|clean(?:ed)?|resized|aug(?:mented)?|public|private"
)
_SPLIT_WORD = re.compile(rf"(?:{_FILLER})*(?:{SPLIT.pattern})(?:{_FILLER})*", re.I)
_FILLER_WORD = re.compile(rf"(?:{_FILLER})+|[a-z]", re.I)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def splits_in(name: str) -> tuple[str, ...]:
    """The splits among the name's words: "test" for `test_tube` and `testdata`, but not for `contest`."""
    return tuple(str(word.lastgroup) for word in map(_SPLIT_WORD.fullmatch, _WORD.findall(name)) if word)


def is_split(name: str) -> bool:
    """Whether the name says nothing but a split, as `val2`, `test_a` and `train_images_v2` do."""
    telling = [word for word in _WORD.findall(name) if not _FILLER_WORD.fullmatch(word)]
    return bool(telling) and all(map(_SPLIT_WORD.fullmatch, telling))


def alike_but_for_split(names: Iterable[str]) -> list[str]:
    """The most names that differ in nothing but a split's word, such as `cifartrain` and `cifartest`."""
    alike = defaultdict(list)
    for name in names:
        for word in SPLIT.finditer(name):
            alike[name[: word.start()], name[word.end() :]].append(name)
    return max((group for group in alike.values() if len(group) > 1), key=len, default=[])


def require_one_split(folder: str, paths: Sequence[str], argument: str) -> None:
    """Refuses held-out files beside any others. A word in all the names is the dataset's own name."""
    names = [path[len(folder) :].lstrip("/") for path in paths]
    examples: dict[tuple[str, ...], str] = {}
    for name in names:
        if (own := splits_in(name)) or "/" not in name:  # Partitions such as env=dev and env=prod are none.
            examples.setdefault(own, name)
    if not any(examples):
        examples = {
            tuple(str(word.lastgroup) for word in SPLIT.finditer(name)): name
            for name in alike_but_for_split(names)
        }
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
    words = [word for word in _WORD.finditer(name) if splits_in(word[0])] or SPLIT.finditer(name)
    end = max((word.end() for word in words), default=0)
    if not end:
        return re.sub(r"\d+", "*", name)
    if "/" in name[end:]:
        return re.sub(r"=[^/]*(?=/)", "=*", name[: name.index("/", end)])
    suffix = re.search(r"\.[A-Za-z]+\d?$", name[end:])
    return re.sub(r"\d+", "*", name[:end]) + f"*{suffix[0] if suffix else ''}"
