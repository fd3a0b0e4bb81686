"""The kinds of file that a folder is searched for by default, and their names."""

import enum
import fnmatch
import os
import re
from collections.abc import Callable, Sequence


def patterns_of(suffixes: str) -> tuple[str, ...]:
    return tuple(f"*.{suffix}" for suffix in suffixes.split())


def matcher(patterns: Sequence[str], case_sensitive: bool) -> Callable[[bytes], object]:
    suffixes = tuple(os.fsencode(pattern[1:]) for pattern in patterns if re.fullmatch(r"\*[\w.]*", pattern))
    if len(suffixes) < len(patterns):
        pattern = os.fsencode("|".join(map(fnmatch.translate, patterns)))
        return re.compile(pattern, 0 if case_sensitive else re.IGNORECASE).match
    # The usual case, and several times faster.
    if case_sensitive:
        return lambda name: name.endswith(suffixes)
    suffixes = tuple(suffix.lower() for suffix in suffixes)
    return lambda name: name.lower().endswith(suffixes)


_DALIS_IMAGES = patterns_of("jpg jpeg png bmp tif tiff pnm ppm pgm pbm jp2 webp")
_DALIS_SOUNDS = patterns_of("flac ogg wav")
_MORE_IMAGES = patterns_of("jfif jfi jif jpe pjpeg pjp mpo apng gif avif avifs dib pfm j2k j2c jpc jpf jpx")
DALI_FILTERS = _DALIS_IMAGES + _DALIS_SOUNDS


class Media(enum.Enum):
    """What a folder's files will be decoded as, with the patterns of their names.

    Saved orders depend on these. `UNKNOWN` has DALI's sounds among the images since version 1 listed them so.
    """

    IMAGES = _DALIS_IMAGES + _MORE_IMAGES
    SOUNDS = _DALIS_SOUNDS + patterns_of("mp3 opus oga m4a aac aif aiff sph")
    VIDEOS = patterns_of("mp4 m4v mov mkv webm avi 3gp flv wmv mpg mpeg mts m2ts ts ogv mxf")
    ARRAYS = patterns_of("npy")
    UNKNOWN = DALI_FILTERS + _MORE_IMAGES

    def __str__(self) -> str:
        return "images" if self is Media.UNKNOWN else self.name.lower()

    @property
    def choices(self) -> tuple["Media", ...]:
        """Itself, and what is taken in turn where a folder has none. A video's sound track is a sound."""
        turns = Media.UNKNOWN, Media.SOUNDS, Media.VIDEOS
        return turns[turns.index(self) :] if self in turns else (self,)


_MATCHERS = {media: matcher(media.value, False) for media in Media if media is not Media.UNKNOWN}
is_sound_name, is_video = _MATCHERS[Media.SOUNDS], _MATCHERS[Media.VIDEOS]


def media_of(name: bytes) -> Media | None:
    """What a file is, going by its name."""
    return next((media for media, matches in _MATCHERS.items() if matches(name)), None)
