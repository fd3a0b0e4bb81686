"""Decodes a text file, in pieces of whole rows."""

import codecs
import io
from collections.abc import Iterator

from raydali.errors import DatasetError
from raydali.sources.storage.faults import identify, wrong_format
from raydali.sources.storage.locations import Location

_PIECE_CHARACTERS = 1 << 18
_MAX_ROW_CHARACTERS = 1 << 20
_EXAMINED_BYTES = 1 << 20
# What Windows, macOS and spreadsheets save. With all of chardet's candidates, short lists are guessed worse.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("cp874", "cp932", "gb18030", "cp949", "big5"),
)
_ADVICE = "Save it as UTF-8, or pass its `encoding`."


class Text:
    """A text file.

    Attributes:
        path: Where it is.
        encoding: Python's name for its encoding.
        guess: If that is a code page, which bytes alone cannot prove, a remark to add to errors.
    """

    def __init__(self, location: Location, encoding: str | None) -> None:
        import chardet

        head = location.head(_EXAMINED_BYTES + 4)
        if identify(head):
            raise wrong_format(head, "a list of files in plain text or CSV").naming(location.path)
        found = (
            encoding
            or chardet.detect(head, max_bytes=_EXAMINED_BYTES, include_encodings=_ENCODINGS)["encoding"]
        )
        self.path, self._location = location.path, location
        self.encoding = codecs.lookup("utf-8" if found in ("ascii", None) else str(found)).name
        # Under the user's own encoding, other bytes are kept, as Linux allows any in a file's name.
        self._errors = "surrogateescape" if encoding else "strict"
        is_sure = encoding or self.encoding.startswith("utf")
        self.guess = "" if is_sure else f"It is not UTF-8, and was taken for {self.encoding}. {_ADVICE}"

    def is_as_usual(self, text: str) -> bool:
        """Whether these words of the file read the same in cp1252, which is the most common code page."""
        return text.encode(self.encoding, "replace").decode("cp1252", "replace") == text

    def pieces(self) -> Iterator[tuple[int, str]]:
        """Each piece's first line number and its text, in which every line ends in a newline."""
        number = 1
        with io.TextIOWrapper(self._location.open(), self.encoding, self._errors) as file:
            try:
                while text := file.read(_PIECE_CHARACTERS):
                    rest = _rest_of_row(file, text)
                    # Joined files bring their own marks, and old programs end a file with Ctrl-Z.
                    text = (text + rest).replace("\ufeff", "").removesuffix("\x1a").removesuffix("\n") + "\n"
                    if (len(rest) >= _MAX_ROW_CHARACTERS and not rest.endswith("\n")) or "\0" in text:
                        line = number + text.count("\n", 0, text.find("\0"))
                        raise DatasetError(
                            f"Cannot read {self.path}: line {line} is not a line of text. {_ADVICE}"
                        )
                    yield number, text
                    number += text.count("\n")
            except UnicodeError as error:
                reason = f"it is not valid {self.encoding.upper()}, on line {number} or later ({error})"
                raise DatasetError(f"Cannot read {self.path}: {reason}. {_ADVICE}") from None


def _rest_of_row(file: io.TextIOWrapper, text: str) -> str:
    """What `text` lacks of its last line, and of a quoted field that runs over several."""
    lines = ["" if text.endswith("\n") else file.readline(_MAX_ROW_CHARACTERS)]
    quotes, size = text.count('"') + lines[0].count('"'), len(lines[0])
    while quotes % 2 and size < _MAX_ROW_CHARACTERS and (line := file.readline(_MAX_ROW_CHARACTERS)):
        lines.append(line)
        quotes, size = quotes + line.count('"'), size + len(line)
    return "".join(lines)
