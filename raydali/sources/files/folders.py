"""Finds the samples in a folder, on a disk or in an object store."""

import fnmatch
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

from raydali.errors import DatasetError
from raydali.printable import log
from raydali.sources.storage.locations import Location, look_up
from raydali.sources.storage.names import Names
from raydali.sources.storage.remote import Remote, is_remote, overlapped


def _patterns(suffixes: str) -> tuple[str, ...]:
    return tuple(f"*.{suffix}" for suffix in suffixes.split())


DALI_FILTERS = _patterns("jpg jpeg png bmp tif tiff pnm ppm pgm pbm jp2 webp flac ogg wav")
SOUND_FILTERS = _patterns("flac ogg wav mp3 opus oga m4a aac aif aiff sph")
_FURTHER_IMAGES = _patterns("jfif jfi jif jpe pjpeg pjp mpo apng gif avif avifs dib pfm j2k j2c jpc jpf jpx")
DEFAULT_FILTERS = tuple(dict.fromkeys(DALI_FILTERS + _FURTHER_IMAGES + SOUND_FILTERS))
VIDEO_FILTERS = _patterns("mp4 m4v mov mkv webm avi 3gp flv wmv mpg mpeg mts m2ts ts ogv mxf")
_UNDECODABLE = _patterns("heic heif jxl exr tga dcm")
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
        is_default: Whether the filters are the default ones, which also take images by their bytes.
        found_beyond_dali: Whether the default filters have taken a file that DALI's would leave.
        found_videos: Whether they have passed over a video.
        litter: The system folders that `walk` has passed by.
    """

    def __init__(
        self, root: str, filters: Sequence[str], case_sensitive: bool, named: Collection[str] = ()
    ) -> None:
        self._objects = _list_objects(root) if is_remote(root) else None
        found = bool(self._objects) or look_up(root.rstrip("/") if is_remote(root) else root)
        if found is not True:
            advice = "That is a file: a list of files goes in `file_list`." if found else "Check `file_root`."
            raise DatasetError(f"There is no folder {root}. {advice}")
        self.root, self._named = root, set(map(os.fsencode, named))
        self._filters, self.is_default = filters, filters is DEFAULT_FILTERS
        self._wanted = matcher(filters, case_sensitive)
        self._wanted_by_dali = matcher(DALI_FILTERS, case_sensitive)
        self._passed_over: bytes | None = None
        self._undecodable: bytes | None = None
        self.found_beyond_dali = self.found_videos = False
        self.litter: list[bytes] = []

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
        return DatasetError(
            f"The folder {self.root} holds no files that match {', '.join(self._filters)}{other}. "
            "Check the folder and the filters, or use the reader for its format."
        )

    def _all_entries(self, folder: bytes) -> tuple[list[bytes], list[bytes]]:
        if self._objects is None:
            return _scan(os.path.join(os.fsencode(self.root), folder))
        names = self._objects[folder]
        return [n for n in names if not n.endswith(b"/")], [n[:-1] for n in names if n.endswith(b"/")]

    def _media(self, folder: bytes, files: list[bytes]) -> list[bytes]:
        """The files that the default filters take, and the images whose names tell no type."""
        usual = list(filter(self._wanted_by_dali, files))
        if len(usual) == len(files):
            return usual
        others = [name for name in files if not self._wanted_by_dali(name)]
        untyped = [name for name in others if not self._wanted(name) and _TELLS_NO_TYPE.fullmatch(name)]
        paths = [os.path.join(self.root, os.fsdecode(folder + name)) for name in untyped]
        verdicts = (
            map(_is_image, paths) if self._objects is None or not paths else overlapped(_is_image, paths)
        )
        more = [*filter(self._wanted, others), *itertools.compress(untyped, verdicts)]
        self.found_beyond_dali |= bool(more)
        self.found_videos = self.found_videos or any(map(is_video, others))
        if undecodable := next(filter(_is_undecodable, others), None):
            self._undecodable = folder + undecodable
        return usual + more


def matcher(patterns: Sequence[str], case_sensitive: bool) -> Callable[[bytes], object]:
    suffixes = tuple(os.fsencode(pattern[1:]) for pattern in patterns if re.fullmatch(r"\*[\w.]*", pattern))
    if len(suffixes) == len(patterns) and not case_sensitive:  # The usual case, and several times faster.
        suffixes = tuple(suffix.lower() for suffix in suffixes)
        return lambda name: name.lower().endswith(suffixes)
    pattern = os.fsencode("|".join(map(fnmatch.translate, patterns)))
    return re.compile(pattern, 0 if case_sensitive else re.IGNORECASE).match


matches_default_filters = matcher(DEFAULT_FILTERS, case_sensitive=False)
is_video = matcher(VIDEO_FILTERS, case_sensitive=False)
_is_undecodable = matcher(_UNDECODABLE, case_sensitive=False)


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
