"""Knows a dataset's splits by their names, such as `train` and `val`, or `train2017` and `val2017`."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from raydali.errors import DatasetError
from raydali.sources.storage.locations import look_up

_SPLIT = re.compile(
    r"train(?:ing|val)?|test(?:ing)?|val(?:id(?:ation)?)?|eval(?:uation)?|dev|holdout|unlabell?ed", re.I
)
_TRAINING = ("train", "training", "Train", "Training", "TRAIN", "TRAINING")
_MOST_SHOWN = 5


def is_split(name: str) -> bool:
    return _SPLIT.fullmatch(name) is not None


def splits_among(names: Iterable[str]) -> list[str]:
    """Names that differ in nothing but a split's word. So `test_tube` and `bullet_train` are no splits."""
    alike = defaultdict(list)
    for name in names:
        for word in _SPLIT.finditer(name):
            alike[name[: word.start()], name[word.end() :]].append(name)
    return max((group for group in alike.values() if len(group) > 1), key=len, default=[])


def training_split(path: str) -> str | None:
    """The file or folder that is named like this one, but for training: `train/images` for `val/images`."""
    tail = "/".join(path.split("/")[-2:])
    for word in reversed(list(_SPLIT.finditer(tail))):
        if word[0].lower().startswith("train"):
            continue
        for training in _TRAINING:
            here = tail[: word.start()] + training + tail[word.end() :]
            for renamed in dict.fromkeys([here, tail.replace(word[0], training)]):
                with contextlib.suppress(DatasetError):  # The user may have leave to read this split only.
                    if look_up(found := path.removesuffix(tail) + renamed):
                        return found
    return None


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
