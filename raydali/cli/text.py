"""What the command prints."""

import logging
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from tqdm import tqdm

from raydali.printable import plain, plain_lines


def paragraph(text: object) -> str:
    """A message. Its later lines are indented, so that a name inside it cannot pass for another message."""
    return plain_lines(text).replace("\n", "\n  ")


def print_rows(rows: Iterable[Sequence[object]]) -> None:
    """Prints cells in columns."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def progress(total: float, unit: str, **options: Any) -> Any:
    """A bar on standard error, where that is a terminal."""
    return tqdm(total=total, unit=f" {unit}", file=sys.stderr, disable=None, leave=False, **options)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith(('s', 'x', 'ch')) else 's'}"


def byte_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


class PlainLog(logging.Handler):
    """Shows the library's warnings as plain text, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(f"raydali: {record.levelname.lower()}: {paragraph(record.getMessage())}", file=sys.stderr)
