"""Names and labels come from data, so nothing in them may reach a terminal raw."""

import logging
import re

_URL = re.compile(r"""(https?://)(?:[^/?#\s]*@)?([^?\s'"]*)(\?[^\s'"]+)?""")


def plain(text: object) -> str:
    """One line, in which control, format and undecodable characters are written as Python escapes.

    A web URL loses its password and its query, which may be a signature.
    """
    public = _URL.sub(lambda url: url[1] + url[2] + ("?..." if url[3] else ""), str(text))
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in public)


def plain_lines(text: object) -> str:
    """Like `plain`, for a message that keeps its line breaks and its indents."""
    lines = re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), str(text)).split("\n")
    return "\n".join(map(plain, lines))


def _make_plain(record: logging.LogRecord) -> bool:
    record.msg, record.args = plain_lines(record.getMessage()), None
    return True


log = logging.getLogger("raydali")
"""Where every module logs."""
log.addFilter(_make_plain)
_warnings: dict[str, object] = {}


def warn_once(message: str) -> None:
    """Once a process, however many threads meet the cause together."""
    if _warnings.setdefault(message, claim := object()) is claim:
        log.warning(message)
