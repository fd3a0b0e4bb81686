"""Decodes a text file as people save it, in pieces of whole lines."""

import codecs
import io
from collections.abc import Iterator

from raydali.errors import DatasetError
from raydali.sources.faults import identify, wrong_format
from raydali.sources.locations import Location

_PIECE_CHARACTERS = 1 << 18
_MAX_LINE_CHARACTERS = 1 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def pieces_of(location: Location) -> Iterator[tuple[int, str]]:
    """Each piece's first line number and its text, in which every line ends in a newline.

    Bytes that are not UTF-8 are kept as surrogates, as in Python's file names.
    """
    head = location.head()
    encoding = _encoding_of(head)
    if encoding == "utf-8-sig" and identify(head):
        raise wrong_format(head, "a list of files in plain text or CSV").naming(location.path)
    number = 1
    errors = "surrogateescape" if encoding == "utf-8-sig" else "strict"
    with io.TextIOWrapper(location.open(), encoding, errors) as file:
        try:
            while text := file.read(_PIECE_CHARACTERS):
                rest = "" if text.endswith("\n") else file.readline(_MAX_LINE_CHARACTERS)
                # Joined files bring their own marks, and old programs end a file with Ctrl-Z.
                text = (text + rest).replace("\ufeff", "").removesuffix("\x1a").removesuffix("\n") + "\n"
                if len(rest) == _MAX_LINE_CHARACTERS or "\0" in text:
                    line = number + text.count("\n", 0, text.find("\0"))
                    raise DatasetError(f"Cannot read {location.path}: line {line} is not a line of text.")
                yield number, text
                number += text.count("\n")
        except UnicodeError as error:
            reason = f"it is not valid {encoding.upper()}, on line {number} or later ({error})"
            raise DatasetError(f"Cannot read {location.path}: {reason}. Save it as UTF-8.") from None


def _encoding_of(head: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 4 > min(even, odd) * 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8-sig"
