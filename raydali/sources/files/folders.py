"""Finds the samples in a folder, on a disk or in an object store."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

from raydali.errors import DatasetError
from raydali.printable import log
from raydali.sources.files.media import DALI_FILTERS, Media, is_sound_name, matcher, patterns_of
from raydali.sources.storage.locations import Location, look_up
from raydali.sources.storage.names import Names
from raydali.sources.storage.remote import Remote, is_remote, overlapped

T = TypeVar("T")

_is_undecodable = matcher(patterns_of("heic heif jxl exr tga dcm"), case_sensitive=False)
# Downloads are often called 1234, photo.jpg_large or photo.jpg?w=640. Only their bytes say what they are.
_TELLS_NO_TYPE = re.compile(rb"[^.]+|[^.].*\.(?:\d+|\w+[?&:@!][^/]*|(?i:jpe?g|png)[_-]\w+)", re.DOTALL)
_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II[*+]\0|MM\0[*+]|BM....\0\0\0\0|....ftypavi[fs]"
    rb"|\0\0\0\x0cjP  |\xff\x4f\xff\x51|P[1-6]\s+[#\d]",
    re.DOTALL,
)
_ARCHIVER_LITTER = b"__MACOSX"
# What Python, Linux, Windows and file servers leave. Some hold thumbnails or deleted images.
_SYSTEM_FOLDERS = frozenset(
    b"__pycache__|lost+found|$recycle.bin|recycler|system volume information|@eadir|@recycle|#recycle"
    b"|#snapshot|@recently-snapshot|~snapshot".split(b"|")
)
_SYSTEM_FILES = (b"thumbs.db", b"desktop.ini")


class Tree:
    """The files under `root` whose names match `filters`, in byte order, a folder's own files first.

    Hidden and system folders are left out, unless the user has `named` them.

    Attributes:
        is_default: Whether the filters are those of a `Media`, which also take images by their bytes.
        differs_from_dali: Whether those have taken a file that DALI's would leave, or the reverse.
        litter: The system folders that `walk` has passed by.
    """

    def __init__(
        self, root: str, filters: Sequence[str] | Media, case_sensitive: bool, named: Collection[str] = ()
    ) -> None:
        self._objects = _list_objects(root) if is_remote(root) else None
        found = bool(self._objects) or look_up(root.rstrip("/") if is_remote(root) else root)
        if found is not True:
            advice = "That is a file: a list of files goes in `file_list`." if found else "Check `file_root`."
            raise DatasetError(f"There is no folder {root}. {advice}")
        self.root, self._named = root, set(map(os.fsencode, named))
        self._case_sensitive, self.is_default = case_sensitive, isinstance(filters, Media)
        self._choices = filters.choices if isinstance(filters, Media) else (filters,)
        self._passed_over: bytes | None = None
        self._undecodable: bytes | None = None
        self._look_for(filters)

    def _look_for(self, filters: Sequence[str] | Media) -> None:
        self._filters, patterns = filters, filters.value if isinstance(filters, Media) else filters
        self._wanted = matcher(patterns, self._case_sensitive)
        self._wanted_by_dali = matcher(DALI_FILTERS, self._case_sensitive)
        self._usual = matcher([it for it in patterns if it in DALI_FILTERS], self._case_sensitive)
        self.differs_from_dali = self._found_its_kind = False
        self.litter: list[bytes] = []

    def search(self, find: Callable[[], T]) -> T:
        """What `find` makes of the tree under the first of the media's choices that it comes upon."""
        for filters in self._choices:
            self._look_for(filters)
            found = find()
            if self._found_its_kind:
                break
        return found

    def folders(self) -> list[bytes]:
        """Those in the root."""
        return sorted(self._all_entries(b"")[1])

    def entries(self, folder: bytes) -> tuple[list[bytes], list[bytes]]:
        """The wanted files in `folder`, which is empty or ends in "/", and the folders there."""
        files, folders = self._all_entries(folder)
        files = [name for name in files if not name.startswith(b"._") and name != b".DS_Store"]
        wanted = self._media(folder, files) if self.is_default else list(filter(self._wanted, files))
        if files and not wanted:
            self._passed_over = folder + max(files)
        return sorted(wanted), sorted(folders)

    def walk(self, folder: bytes = b"", above: tuple[bytes, ...] = ()) -> Iterator[Names]:
        """Every wanted file in `folder` and in the visible folders below it, relative to the root."""
        if folder.removesuffix(b"/") == _ARCHIVER_LITTER:
            return
        if self._objects is None:
            real = os.path.realpath(os.path.join(os.fsencode(self.root), folder))
            if real in above or (folder and real == os.path.realpath(os.fsencode(self.root))):
                return  # A link leads back up.
            above = (*above, real)
        files, folders = self.entries(folder)
        yield Names.of(folder + name for name in files)
        for name in folders:
            if is_hidden(name):
                continue
            if self.admits(name):
                yield from self.walk(folder + name + b"/", above)
            else:
                self.litter.append(folder + name)

    def admits(self, folder: bytes) -> bool:
        """Whether a folder of this name is the user's, and not some program's."""
        return not _is_litter(folder) or folder in self._named

    def holds_samples(self, folder: bytes) -> bool:
        """Whether a folder that is left out has any. It may well be closed to us, as `lost+found` is."""
        path = os.path.join(self.root, os.fsdecode(folder))
        if folder == _ARCHIVER_LITTER or not (is_remote(path) or os.access(path, os.R_OK | os.X_OK)):
            return False
        filters = DALI_FILTERS if self.is_default else self._filters
        try:
            return any(map(len, Tree(path, filters, case_sensitive=False).walk()))
        except DatasetError:  # So may one below it.
            return False

    def other_file(self, folder: bytes) -> bytes | None:
        """A visible file or folder in `folder`, if it has any."""
        files, folders = self._all_entries(folder)
        visible = [name for name in files + folders if not _is_litter(name)]
        return min((name for name in visible if name.lower() not in _SYSTEM_FILES), default=None)

    def report_undecodable(self) -> None:
        if self._undecodable:
            message = "%s holds images that raydali cannot decode, such as %s. Convert them to train on them."
            log.warning(message, self.root, os.fsdecode(self._undecodable))

    def nothing_found(self) -> DatasetError:
        other = (
            f", though it holds others, such as {os.fsdecode(self._passed_over)}" if self._passed_over else ""
        )
        filters = self._filters
        wanted = (
            f"the default `file_filters` for {' or '.join(map(str, self._choices))}"
            if isinstance(filters, Media)
            else ", ".join(filters)
        )
        return DatasetError(
            f"The folder {self.root} holds no files that match {wanted}{other}. "
            "Check the folder and the filters, or use the reader for its format."
        )

    def _all_entries(self, folder: bytes) -> tuple[list[bytes], list[bytes]]:
        if self._objects is None:
            return _scan(os.path.join(os.fsencode(self.root), folder))
        names = self._objects[folder]
        return [n for n in names if not n.endswith(b"/")], [n[:-1] for n in names if n.endswith(b"/")]

    def _media(self, folder: bytes, files: list[bytes]) -> list[bytes]:
        """The files that the default filters take."""
        wanted = list(filter(self._usual, files))
        if len(wanted) < len(files):
            others = [name for name in files if not self._usual(name)]
            more = list(filter(self._wanted, others))
            if self._filters in (Media.IMAGES, Media.UNKNOWN):
                more += self._images_among(folder, [name for name in others if not self._wanted(name)])
            self.differs_from_dali |= bool(more) or any(map(self._wanted_by_dali, others))
            wanted += more
        are_strays = self._filters is Media.UNKNOWN and all(map(is_sound_name, wanted))
        self._found_its_kind |= bool(wanted) and not are_strays
        return wanted

    def _images_among(self, folder: bytes, files: list[bytes]) -> Iterator[bytes]:
        """Those whose names tell no type."""
        if undecodable := next(filter(_is_undecodable, files), None):
            self._undecodable = folder + undecodable
        untyped = list(filter(_TELLS_NO_TYPE.fullmatch, files))
        paths = [os.path.join(self.root, os.fsdecode(folder + name)) for name in untyped]
        verdicts = (
            map(_is_image, paths) if self._objects is None or not paths else overlapped(_is_image, paths)
        )
        return itertools.compress(untyped, verdicts)


def is_hidden(folder: bytes) -> bool:
    return folder.startswith(b".") or folder == _ARCHIVER_LITTER


def _is_litter(folder: bytes) -> bool:
    return is_hidden(folder) or folder.lower() in _SYSTEM_FOLDERS


def folders_in(root: str) -> list[bytes]:
    """The folders directly in `root`, in byte order."""
    if not is_remote(root):
        return sorted(_scan(os.fsencode(root))[1])
    listed = (entry.url for entry in Remote().listing(root, recursive=False) if not entry.is_file)
    return sorted(os.fsencode(os.path.basename(path)) for path in listed)


def _scan(path: bytes) -> tuple[list[bytes], list[bytes]]:
    files: list[bytes] = []
    folders: list[bytes] = []
    try:
        with os.scandir(path) as entries:
            for entry in entries:
                (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise DatasetError(f"Cannot list {os.fsdecode(error.filename or path)}: {error.strerror}.") from None
    return files, folders


def _is_image(path: str) -> bool:
    if not is_remote(path) and not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    file = look_up(path)
    return isinstance(file, Location) and file.size > 0 and _IMAGE_START.match(file.head(16)) is not None


def _list_objects(root: str) -> dict[bytes, set[bytes]]:
    """Each prefix's entries, from one listing. A folder's name ends in "/"."""
    entries: dict[bytes, set[bytes]] = defaultdict(set)
    for entry in Remote().listing(root.rstrip("/"), recursive=True):
        path, folder = os.fsencode(entry.url[len(root.rstrip("/")) + 1 :]), b""
        *folders, name = (path if entry.is_file else path + b"/").split(b"/")
        for part in filter(None, folders):
            entries[folder].add(part + b"/")
            folder += part + b"/"
        if name:
            entries[folder].add(name)
    return entries
