"""Labels the files of a folder by the class folders that hold them."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from raydali.errors import DatasetError
from raydali.sources.files.folders import Tree, folders_in, is_hidden
from raydali.sources.files.media import DALI_FILTERS, Media, matcher
from raydali.sources.files.split_folders import complaint_of_shift, splits_among, training_split
from raydali.sources.files.whole import Listing
from raydali.sources.storage.names import Names
from raydali.sources.storage.splits import is_split

_MOST_BESIDE_SPLITS = 3  # Among more folders than these, "train" and "test" are words like any other.


def list_classes(
    root: str,
    file_filters: Sequence[str] | Media,
    dir_filters: Sequence[str] | None,
    case_sensitive: bool,
    class_names: Sequence[str] | None,
) -> Listing:
    """Labels each file by the place of its top folder in byte order. A flat folder is one class."""
    named = [*(dir_filters or ()), *(class_names or ())]
    tree = Tree(root, file_filters, case_sensitive, named)
    matches = matcher(dir_filters or ["*"], case_sensitive)

    def find() -> tuple[list[bytes], list[bytes], dict[str, Names]]:
        loose, folders = tree.entries(b"") if dir_filters is None else ([], tree.folders())
        folders = list(filter(matches, folders))
        return loose, folders, _contents(tree, folders)

    loose, folders, classes = tree.search(find)
    filled = [name for name, files in classes.items() if len(files)]
    is_flat = not filled and bool(loose)
    if not filled and not is_flat:
        raise tree.nothing_found()
    if dir_filters is None and class_names is None and not is_flat:
        _refuse_splits(tree, classes)
        _refuse_loose_files(tree, loose, filled)
    tree.report_undecodable()

    left_out = [name for name in folders if os.fsdecode(name) not in classes]
    searched = [name for name in left_out if not (is_flat and is_hidden(name))]
    version_1_files = _version_1_files(tree, dir_filters, searched, left_out)
    if is_flat:
        classes = {os.path.basename(tree.root): Names.of(loose)}
    labels = np.arange(len(classes), dtype=np.int32).repeat([len(files) for files in classes.values()])
    names = Names.joined(list(classes.values()))
    listing = Listing(tree.root, names, labels, list(classes), version_1_files=version_1_files)
    if class_names is not None:
        known = set(class_names)
        if unknown := [name for name, files in classes.items() if len(files) and name not in known]:
            raise DatasetError(
                f"The folder {unknown[0]!r} of {tree.root} is not in `class_names`. Add it, or filter it out."
            )
        return listing.numbered_by(class_names)
    if is_flat:
        return listing

    if left_out and left_out[0] < os.fsencode(filled[-1]):  # Version 1 numbered every folder.
        listing = replace(listing, version_1_labels=(_naming(tree, dir_filters, left_out),))
    error = None
    if dir_filters is None and tree.is_default:
        error = _complaint_of_strangers(tree, classes, filled[-1])
    if not error and (training := training_split(tree.root)):
        trained = [os.fsdecode(name) for name in _folders(training) if matches(name) and tree.admits(name)]
        error = complaint_of_shift(list(classes), filled, trained, tree.root, training)
    return replace(listing, label_error=error)


def list_all(tree: Tree, dir_filters: Sequence[str] | None) -> Listing:
    """The files at any depth, with no classes."""

    def find() -> tuple[list[bytes], list[bytes], dict[str, Names]]:
        loose, folders = tree.entries(b"")
        folders = list(filter(matcher(dir_filters or ["*"], case_sensitive=False), folders))
        return loose, folders, _contents(tree, folders)

    loose, folders, parts = tree.search(find)
    if dir_filters is None:
        _refuse_splits(tree, parts, are_classes=False)
    names = Names.joined([Names.of(loose), *parts.values()])
    if not len(names):
        raise tree.nothing_found()
    left_out = [name for name in folders if os.fsdecode(name) not in parts and not is_hidden(name)]
    version_1_files = _version_1_files(tree, dir_filters, left_out, left_out)
    return Listing(tree.root, names, np.zeros(len(names), np.int32), version_1_files=version_1_files)


def _contents(tree: Tree, folders: Sequence[bytes]) -> dict[str, Names]:
    kept = filter(tree.admits, folders)
    return {os.fsdecode(name): Names.joined(list(tree.walk(name + b"/"))) for name in kept}


def _folders(root: str) -> list[bytes]:
    try:
        return folders_in(root)
    except DatasetError:  # It is a file, or closed to this user, who then does not train on it.
        return []


def _refuse_splits(tree: Tree, folders: dict[str, Names], are_classes: bool = True) -> None:
    filled = [name for name, files in folders.items() if len(files)]

    def is_nested(name: str) -> bool:
        return folders[name][len(folders[name]) - 1].count("/") > 1

    splits = splits_among(filled)
    if len(filled) - len(splits) > _MOST_BESIDE_SPLITS and not any(map(is_nested, splits)):
        return
    if are_classes and len(filled) == 1 and is_split(filled[0]) and is_nested(filled[0]):
        splits = filled
    if splits:
        example = next((name for name in splits if "train" in name.lower()), splits[0])
        raise DatasetError(
            f"{tree.root} holds the split(s) {' and '.join(splits)}. Make one split the `file_root`, such as "
            f'{os.path.join(tree.root, example)}. To read all its folders as they are, pass dir_filters="*".'
        )


def _refuse_loose_files(tree: Tree, loose: Sequence[bytes], filled: Sequence[str]) -> None:
    if visible := [name for name in loose if not name.startswith(b".")]:
        raise DatasetError(
            f"{len(visible):,} file(s) such as {os.fsdecode(visible[0])} lie in {tree.root} beside class "
            f'folders such as {filled[0]}, and so have no class. Move them, or pass dir_filters="*" to read '
            "only the folders, or list the files to read in `files`."
        )


def _complaint_of_strangers(tree: Tree, classes: dict[str, Names], last: str) -> str | None:
    """An empty folder is a class that has no samples yet. One with other things in it may be no class."""
    for name, files in classes.items():
        if name == last:
            break
        if not len(files) and (other := tree.other_file(os.fsencode(name) + b"/")):
            return (
                f"The folder {name!r} of {tree.root} holds no samples, but other things such as "
                f"{os.fsdecode(other)}, and would shift the labels after it. If it is no class, move it or "
                'list the classes in `class_names`. If it is one, pass dir_filters="*".'
            )
    return None


def _version_1_files(
    tree: Tree, dir_filters: Sequence[str] | None, searched: Sequence[bytes], left_out: Sequence[bytes]
) -> tuple[str, ...]:
    """Version 1 had DALI's filters, and took samples from hidden class folders and from system folders."""
    arguments = [f"file_filters={list(DALI_FILTERS)!r}"] if tree.differs_from_dali else []
    if any(map(tree.holds_samples, [*searched, *tree.litter])):
        arguments.append(_naming(tree, dir_filters, left_out))
    return tuple(arguments)


def _naming(tree: Tree, dir_filters: Sequence[str] | None, left_out: Sequence[bytes]) -> str:
    names = dict.fromkeys(os.fsdecode(os.path.basename(name)) for name in [*left_out, *tree.litter])
    return f"dir_filters={[*(dir_filters or ['*']), *names]!r}"
