"""What all clients have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from typing_extensions import Buffer

from raydali.errors import DatasetError
from raydali.sources.storage.faults import changed_while_read
from raydali.sources.storage.patience import PassingError
from raydali.sources.storage.transfers import MAX_RECORD_BYTES

CONNECT_SECONDS, SILENCE_SECONDS = 10.0, 30.0
_CREDENTIAL_CODES = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired")


class Entry(NamedTuple):
    """An object, or a folder of them.

    Attributes:
        url: Without a slash at its end.
        size: Its bytes.
        version: What a read must name to get these bytes. It is None for a folder.
        digest: Stands for its content, where the version also changes for other reasons.
        is_unversioned: Whether it could change and keep its version.
    """

    url: str
    size: int = 0
    version: str | None = None
    digest: str = ""
    is_unversioned: bool = False

    @property
    def is_file(self) -> bool:
        return self.version is not None


class RefusedError(DatasetError):
    """The credentials do not allow a request."""


class OddNameError(DatasetError):
    """An object has a name that the client cannot put in a request."""


class TooLargeError(DatasetError):
    """An object that was asked for whole is too large to be a sample."""


class Client(ABC):
    """Its methods raise FileNotFoundError, PassingError, or for what waiting cannot mend, DatasetError."""

    @abstractmethod
    def describe(self, url: str) -> Entry:
        """The object at `url`. A client that learns of a folder there for free may give that."""

    @abstractmethod
    def read(self, url: str, span: tuple[int, int] | None, version: str) -> Buffer:
        """The bytes from a start to a stop, or all. Unless `version` is empty, they are that version's."""

    @abstractmethod
    def entries(self, folder: str, recursive: bool) -> list[Entry]:
        """The objects and the folders in a folder, or below it."""

    @abstractmethod
    def neighbours(self, first: str) -> Iterator[Entry]:
        """What lies beside this URL, in any order but best from it on, fetched a page at a time."""

    def holds_anything(self, folder: str) -> bool:
        return bool(self.entries(folder, recursive=False))

    def write(self, url: str, data: bytes) -> None:
        raise DatasetError(f"Cannot write {url}: raydali only reads from there. Name a folder or a bucket.")


def error_of_status(url: str, status: int, body: str, advice: str, verb: str = "read") -> Exception:
    """Of the answer's body, only the error's code is kept: the rest can repeat the request's credentials."""
    found = re.search(r"<Code>([A-Za-z]{1,60})</Code>", body)
    code = found[1] if found else ""
    reason = f"the server answers {status} {code}".strip()
    if status == 404:
        return FileNotFoundError(url)
    if status in (412, 416):
        return changed_while_read(url)
    if status in (408, 429) or code == "RequestTimeout" or (status >= 500 and status not in (501, 505)):
        return PassingError(reason)
    if status in (401, 403) or code in _CREDENTIAL_CODES:
        return RefusedError(f"Cannot {verb} {url}: {reason}. {advice}")
    return DatasetError(f"Cannot {verb} {url}: {reason}. Check the URL, and the store's endpoint and region.")


def error_of_connection(url: str, cause: str, has_answered: bool) -> Exception:
    """`cause` may hold credentials. A host that has answered before does exist, whatever is said now."""
    if re.search(r"InvalidCertificate|CERTIFICATE_VERIFY_FAILED", cause):
        return DatasetError(
            f"Cannot read {url}: the server's certificate is not trusted. If a private authority signed it, "
            "name that one's certificate in SSL_CERT_FILE."
        )
    if not has_answered and re.search(r"Name or service not known|No address associated", cause):
        return DatasetError(f"Cannot read {url}: there is no such host. Check the URL and the endpoint.")
    if not has_answered and re.search(r"InvalidContentType|WRONG_VERSION_NUMBER", cause):
        return DatasetError(f"Cannot read {url}: the server does not speak TLS. Address it by http://.")
    if re.search(r"Connection ?[Rr]efused", cause):
        return PassingError("the connection is refused")
    return PassingError(
        "the server is silent" if re.search(r"(?i)timed ?out", cause) else "the connection fails"
    )


def require_sample_size(url: str, size: int) -> None:
    if size > MAX_RECORD_BYTES:
        raise TooLargeError(f"Cannot read {url} whole: it has {size:,} bytes.")
