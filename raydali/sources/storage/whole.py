"""Small files that are read or written in one piece, on a disk or in a store."""

import os
import uuid
from pathlib import Path

from raydali.errors import DatasetError
from raydali.sources.storage.clients.base import RefusedError
from raydali.sources.storage.remote import Remote, is_remote, is_web


def read_whole(path: str) -> bytes | None:
    """None where there is no such file."""
    try:
        return Remote().read_whole(path).tobytes() if is_remote(path) else Path(path).read_bytes()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    except OSError as error:
        kind = RefusedError if isinstance(error, PermissionError) else DatasetError
        raise kind(f"Cannot read {path}: {error.strerror}.") from None


def read_guessed(path: str, beside: str) -> bytes | None:
    """A file that may lie `beside` one that exists. Without leave to list, a missing one is refused."""
    if is_web(path):
        return Remote().read_guessed(path, beside)
    try:
        return read_whole(path)
    except RefusedError:
        return None


def write_whole(path: str, content: bytes) -> None:
    """Readers see the old content or the new, and never a part."""
    if is_remote(path):
        Remote().write(path, content)
        return
    draft = f"{path}.{uuid.uuid4().hex}"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(draft, "wb") as file:
            file.write(content)
        os.replace(draft, path)
    except OSError as error:
        raise DatasetError(f"Cannot write {path}: {error.strerror}. Choose another --output.") from None
