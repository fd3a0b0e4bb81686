"""Finds the splits among folders, and the training split that lies beside another."""

import contextlib
import os
from collections.abc import Iterator, Sequence

from raydali.errors import DatasetError
from raydali.sources.files.folders import folders_in
from raydali.sources.storage.locations import look_up
from raydali.sources.storage.remote import is_remote, root_of
from raydali.sources.storage.splits import SPLIT, alike_but_for_split, is_split, splits_in

_TRAINING = ("train", "training", "Train", "Training", "TRAIN", "TRAINING")
_NAMING_LEVELS = 3  # How much of a path's end may name its split, as in `val/rgb/images`.
_MOST_SHOWN = 5


def splits_among(names: Sequence[str]) -> list[str]:
    """The names that are splits by their company. So `test_tube` and `bullet_train` are none."""
    found = [name for name in names if is_split(name)]
    if found and all(map(splits_in, names)):  # Beside nothing but `train`, `test_phase1` is one too.
        found = list(names)
    return max(alike_but_for_split(names), found if len(set(map(splits_in, found))) > 1 else [], key=len)


def training_split(path: str) -> str | None:
    """The file or folder that is named like this one, but for training: `train/images` for `val/images`."""
    for found in dict.fromkeys(_training_names(path)):
        with contextlib.suppress(DatasetError):  # The user may have leave to read this split only.
            if look_up(found):
                return found
    return None


def _training_names(path: str) -> Iterator[str]:
    """First the path with one word changed, and then with neighbours such as `train_v2` for `test_a`."""
    parts = path.split("/")
    # A bucket or a repository of a like name may be anyone's.
    first = root_of(path).count("/") + 1 if is_remote(path) else 0
    levels = range(first, len(parts))[-_NAMING_LEVELS:][::-1]
    for tail in ("/".join(parts[level:]) for level in levels):
        for word in reversed(list(SPLIT.finditer(tail))):
            for training in () if word.lastgroup == "train" else _TRAINING:
                yield path.removesuffix(tail) + tail[: word.start()] + training + tail[word.end() :]
                yield path.removesuffix(tail) + tail.replace(word[0], training)
    for level in levels:
        if own := splits_in(parts[level]):
            if "train" in own:
                return
            for name in _neighbours("/".join(parts[:level])):
                stem = name.removesuffix(os.path.splitext(parts[level])[1])
                if splits_in(stem) == ("train",) and (is_split(stem) or is_split(parts[level])):
                    yield "/".join([*parts[:level], name, *parts[level + 1 :]])


def _neighbours(folder: str) -> list[str]:
    """The names in a folder that may be for training, the plainest first."""
    try:
        names = map(os.fsdecode, folders_in(folder)) if is_remote(folder) else os.listdir(folder or "/")
    except (DatasetError, PermissionError):
        return []
    return sorted((name for name in names if "train" in name.lower()), key=lambda name: (len(name), name))


def complaint_of_shift(
    own: Sequence[str], used: Sequence[str], training: Sequence[str], path: str, training_path: str
) -> str | None:
    """The complaint if a label of this split means another class in training. `used` classes have samples.

    Taking over the numbers of `training` would be a guess, as its reader may filter or order its classes.
    """
    numbers = {name: number for number, name in enumerate(own)}
    known = set(training)
    if known.isdisjoint(used):  # As in few-shot data, where each split has classes of its own.
        return None
    if all(
        training[numbers[name]] == name if numbers[name] < len(training) else name not in known
        for name in used
    ):
        return None
    lacking = [name for name in training if name not in numbers][:_MOST_SHOWN]
    extra = [name for name in own if name not in known][:_MOST_SHOWN]
    how = " and ".join(f"{verb} {names}" for verb, names in (("lacks", lacking), ("adds", extra)) if names)
    return (
        f"Beside the classes of {training_path}, {path} {how}, so its labels would mean other classes. Pass "
        "the same `class_names` to the readers of both, such as class_names=train_pipeline.class_names()."
    )
