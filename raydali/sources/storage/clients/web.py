"""Plain web servers, through requests.

obstore builds a client and its TLS roots for each signed URL, and refuses answers of no stated length.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import re
import time
from collections.abc import Iterator
from contextvars import ContextVar
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from typing_extensions import Buffer

from raydali.errors import DatasetError
from raydali.signatures import whole_url
from raydali.sources.storage.clients.base import (
    CONNECT_SECONDS,
    Client,
    Entry,
    error_of_connection,
    error_of_status,
    require_sample_size,
)
from raydali.sources.storage.faults import changed_while_read
from raydali.sources.storage.patience import PassingError

_CONNECTIONS, _CHUNK_BYTES = 256, 1 << 20
_is_ours = ContextVar("is_ours", default=False)
# At its debug level, urllib3 logs each URL with its signature.
logging.getLogger("urllib3.connectionpool").addFilter(lambda record: not _is_ours.get())


class Web(Client):
    """One host. `silence` is the seconds after which a silent server is asked again."""

    advice = "Check the credentials. A signed URL may have expired, and is never pickled with its signature."

    def __init__(self, silence: float) -> None:
        self._timeouts, self._has_answered = (min(CONNECT_SECONDS, silence), silence), False

    def describe(self, url: str) -> Entry:
        # A URL that is signed for GET refuses HEAD.
        with self._request(url, whole_url(url), {"Range": "bytes=0-0"}, accepted=(416,)) as answer:
            if answer.status_code == 206:
                _body(url, answer)  # Frees the connection for another request.
            if answer.status_code == 416:  # It has no first byte.
                return Entry(url, 0, "")
            if (size := _whole_size(answer)) is None:
                raise _lacks_ranges(url)
            return Entry(url, size, _version(answer), is_unversioned=not _shows_changes(answer))

    def read(self, url: str, span: tuple[int, int] | None, version: str) -> Buffer:
        headers = range_header(span) | ({"If-Match": version} if version.startswith('"') else {})
        with self._request(url, whole_url(url), headers) as answer:
            if version and _version(answer) != version:
                raise changed_while_read(url)
            return content(url, answer, span)

    def entries(self, folder: str, recursive: bool) -> list[Entry]:
        raise DatasetError(
            f"Cannot list {folder}: a web server has no listing. Name the files, by a range such as "
            "{000..127} or in a list."
        )

    def neighbours(self, first: str) -> Iterator[Entry]:
        return iter(())

    def holds_anything(self, folder: str) -> bool:
        return False

    @contextlib.contextmanager
    def _request(
        self, name: str, url: str, headers: dict[str, str], accepted: tuple[int, ...] = (), **options: Any
    ) -> Iterator[Any]:
        """The answer, with its body still to come. Errors speak of `name`, since `url` may hold secrets."""
        import requests

        token = _is_ours.set(True)
        try:
            with _session(os.getpid()).request(
                "POST" if "data" in options else "GET",
                url,
                headers={"Accept-Encoding": "identity", **headers},
                stream=True,
                timeout=self._timeouts,
                verify=os.environ.get("SSL_CERT_FILE") or True,
                **options,
            ) as answer:
                self._has_answered = True
                if answer.status_code >= 300 and answer.status_code not in accepted:
                    start = next(answer.iter_content(4096), b"").decode("latin-1")
                    raise error_of_status(name, answer.status_code, start, self.advice)
                yield answer
        except (
            requests.ConnectionError,
            requests.Timeout,
            requests.exceptions.ChunkedEncodingError,
        ) as error:
            raise error_of_connection(name, repr(error), self._has_answered) from None
        except requests.RequestException as error:
            raise DatasetError(f"Cannot read {name}: {type(error).__name__}. Check the URL.") from None
        finally:
            _is_ours.reset(token)


def range_header(span: tuple[int, int] | None) -> dict[str, str]:
    return {} if span is None else {"Range": f"bytes={span[0]}-{span[1] - 1}"}


def content(url: str, answer: Any, span: tuple[int, int] | None) -> bytearray:
    """The body, once it is sure to be the bytes that were asked for."""
    size = _whole_size(answer)
    if span is None:
        require_sample_size(url, size or 0)
        if len(data := _body(url, answer)) < (size or 0):  # urllib3 1 does not notice.
            raise PassingError("the answer is cut short")
        return data
    if answer.status_code == 206:
        if not answer.headers.get("Content-Range", "").startswith(f"bytes {span[0]}-{span[1] - 1}/"):
            raise changed_while_read(url)
    elif span[0] or size is None:
        raise _lacks_ranges(url)
    if len(data := _body(url, answer, span[1] - span[0])) < span[1] - span[0]:
        raise PassingError("the answer is cut short")
    return data


def _body(url: str, answer: Any, most: int | None = None) -> bytearray:
    data = bytearray()
    for chunk in answer.iter_content(_CHUNK_BYTES):
        data += chunk
        require_sample_size(url, len(data))
        if most is not None and len(data) > most:
            del data[most:]
            break
    return data


def _whole_size(answer: Any) -> int | None:
    if answer.headers.get("Content-Encoding", "identity") != "identity":
        return None
    found = re.search(
        r"\d+$", answer.headers.get("Content-Range" if answer.status_code == 206 else "Content-Length", "")
    )
    return int(found[0]) if found else None


def _version(answer: Any) -> str:
    """A weak ETag cannot be a condition, so like a time it is only compared afterwards."""
    etag = answer.headers.get("ETag", "")
    if etag.startswith('"'):
        return str(etag)
    return f"{_whole_size(answer)}@{etag or answer.headers.get('Last-Modified', '')}"


def _shows_changes(answer: Any) -> bool:
    """Times count only seconds, so a file can change again within that of its last change."""
    modified, now = (parsedate_tz(answer.headers.get(name, "")) for name in ("Last-Modified", "Date"))
    has_passed = modified is not None and mktime_tz(modified) < (mktime_tz(now) if now else int(time.time()))
    return "ETag" in answer.headers or has_passed


def _lacks_ranges(url: str) -> DatasetError:
    return DatasetError(
        f"Cannot read {url}: its server does not give a range of a file's bytes. Download it, or use a "
        "server that heeds the Range header."
    )


@functools.cache
def _session(pid: int) -> Any:
    """One for each process, since a forked child must not share its parent's connections."""
    import requests.adapters

    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=_CONNECTIONS))
    return session
