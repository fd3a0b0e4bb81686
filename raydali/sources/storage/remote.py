"""Reaches `s3://` and `gs://` objects through pyarrow, with many requests in flight and bounded retries."""

from __future__ import annotations

import ctypes
import datetime
import functools
import io
import os
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from raydali.batch import Ints
from raydali.errors import DatasetError
from raydali.sources.storage.faults import changed_while_read
from raydali.sources.storage.retries import attempts, given_up
from raydali.sources.storage.store import Store

T = TypeVar("T")

_REQUESTS_IN_FLIGHT = 64
_STREAM_BUFFER_BYTES = 8 << 20
_CONNECT_SECONDS, _SILENCE_SECONDS = 10, 30
_REFUSED = re.compile(r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE|PERMISSION_DENIED|UNAUTHENTICATED")


def is_remote(path: str) -> bool:
    return path.startswith(("s3://", "gs://"))


def absolute(path: str) -> str:
    """A URL as it is, or a local path that no longer depends on the working folder."""
    if is_remote(path):
        return path.rstrip("/")
    if scheme := re.match(r"[a-z][a-z0-9+]+://", path):
        raise DatasetError(f"Cannot read {path}: {scheme[0]} is not supported. Use a path, s3:// or gs://.")
    return os.path.abspath(os.path.expanduser(path))


def _setting(*names: str) -> Any:
    return field(default_factory=lambda: next(filter(None, map(os.environ.get, names)), None), repr=False)


@dataclass(frozen=True)
class Remote:
    """How to reach object stores. Its copies follow the trainer's environment, but for credentials."""

    s3_endpoint: str | None = _setting("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    region: str | None = _setting("AWS_REGION", "AWS_DEFAULT_REGION")
    gs_endpoint: str | None = _setting("STORAGE_EMULATOR_HOST")
    anonymous: str | None = _setting("RAYDALI_ANONYMOUS")
    access_key: str | None = _setting("AWS_ACCESS_KEY_ID")
    secret_key: str | None = _setting("AWS_SECRET_ACCESS_KEY")
    session_token: str | None = _setting("AWS_SESSION_TOKEN")

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles reach other nodes and checkpoints, so a copy finds credentials where it is unpickled."""
        return Remote, (self.s3_endpoint, self.region, self.gs_endpoint, self.anonymous)

    def call(self, url: str, request: Callable[[Any, str], T]) -> T:
        """Runs `request(filesystem, path)`, retrying what may pass. FileNotFoundError is the caller's."""
        scheme, _, path = url.partition("://")
        for _ in attempts():
            try:
                return request(_filesystem(self, scheme, path.partition("/")[0]), path)
            except FileNotFoundError:
                raise
            except OSError as error:
                if _REFUSED.search(str(error)):
                    raise DatasetError(
                        f"Cannot read {url}: {error}. Check the credentials, or for a public bucket set "
                        "RAYDALI_ANONYMOUS=1."
                    ) from None
                failure = error
        raise given_up(url, failure)

    def info(self, url: str) -> Any:
        """pyarrow's `FileInfo`."""
        return self.call(url, lambda filesystem, path: filesystem.get_file_info(path))

    def version(self, url: str) -> str:
        """Changes whenever the object does, and is empty once it is gone."""

        def request(filesystem: Any, path: str) -> str:
            if url.startswith("gs"):
                info = filesystem.get_file_info(path)
                return f"{info.size}:{info.mtime_ns}" if info.is_file else ""
            with filesystem.open_input_file(path) as file:  # S3's times count only seconds.
                return f"{file.size()}:{file.metadata().get('ETag', b'').decode()}"

        try:
            return self.call(url, request)
        except FileNotFoundError:
            return ""

    def require_version(self, url: str, version: str) -> None:
        """pyarrow cannot make a read conditional, so this follows the reads that it vouches for."""
        if self.version(url) != version:
            raise changed_while_read(url)

    def listing(self, url: str, recursive: bool) -> list[Any]:
        """A `FileInfo` for everything under a prefix."""
        from pyarrow.fs import FileSelector

        def request(filesystem: Any, path: str) -> list[Any]:
            return list(
                filesystem.get_file_info(FileSelector(path, allow_not_found=True, recursive=recursive))
            )

        return self.call(url, request)

    def read_range(self, url: str, start: int, size: int) -> bytes:
        def request(filesystem: Any, path: str) -> bytes:
            # An S3 handle is only a name and a size, and keeping it saves a request. A GCS one is a stream.
            file = _s3_handle(self, path) if url.startswith("s3") else filesystem.open_input_file(path)
            data: bytes = file.read_at(size, start)
            if len(data) < size:
                _s3_handle.cache_clear()
                raise OSError("it is shorter than when it was opened")
            return data

        try:
            return self.call(url, request) if size else b""
        except FileNotFoundError:
            raise DatasetError(f"Cannot read {url}: it no longer exists.") from None

    def stream(self, url: str, size: int) -> io.BufferedReader:
        """A seekable file that fetches large pieces."""
        return io.BufferedReader(_Stream(self, url, size), _STREAM_BUFFER_BYTES)


class RemoteStore(Store):
    """Objects that are read by ranged requests."""

    is_remote = True

    def __init__(self, remote: Remote, urls: Sequence[str], versions: Sequence[str]) -> None:
        self._remote, self._urls, self._versions = remote, urls, versions

    def fill(self, files: Ints, starts: Ints, sizes: Ints, addresses: Ints) -> None:
        def fetch(row: int) -> None:
            data = self._remote.read_range(self._urls[files[row]], int(starts[row]), int(sizes[row]))
            ctypes.memmove(int(addresses[row]), data, int(sizes[row]))

        def check(file: int) -> None:
            self._remote.require_version(self._urls[file], self._versions[file])

        overlapped(fetch, np.flatnonzero(sizes > 0).tolist())
        overlapped(check, np.unique(files[sizes > 0]).tolist())


def overlapped(work: Callable[[Any], T], items: Iterable[Any], threads: int = _REQUESTS_IN_FLIGHT) -> list[T]:
    """`work` of each item, in order. None of it is still running when this returns or raises."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="raydali-io")
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


class _Stream(io.RawIOBase):
    def __init__(self, remote: Remote, url: str, size: int) -> None:
        self._remote, self._url, self._size, self._place = remote, url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._size)[whence]
        return self._place

    def readinto(self, buffer: Any) -> int:
        size = max(min(len(buffer), self._size - self._place), 0)
        buffer[:size] = self._remote.read_range(self._url, self._place, size)
        self._place += size
        return size


@functools.lru_cache(maxsize=1 << 16)
def _s3_handle(remote: Remote, path: str) -> Any:
    return _filesystem(remote, "s3", path.partition("/")[0]).open_input_file(path)


def forget_sizes() -> None:
    """Makes the next read of each object ask for its size again, as it may have been replaced."""
    _s3_handle.cache_clear()


@functools.cache
def _filesystem(remote: Remote, scheme: str, bucket: str) -> Any:
    from pyarrow import fs

    anonymous = remote.anonymous not in (None, "0")
    endpoint = remote.s3_endpoint if scheme == "s3" else remote.gs_endpoint
    options: dict[str, Any] = {}
    if endpoint:
        protocol, _, options["endpoint_override"] = endpoint.rstrip("/").rpartition("://")
        options["scheme"] = protocol or ("https" if scheme == "s3" else "http")
    if scheme == "gs":
        limit = datetime.timedelta(seconds=_CONNECT_SECONDS)
        return fs.GcsFileSystem(anonymous=anonymous or bool(endpoint), retry_time_limit=limit, **options)
    if anonymous:
        options["anonymous"] = True
    elif remote.access_key and remote.secret_key:
        options.update(
            access_key=remote.access_key, secret_key=remote.secret_key, session_token=remote.session_token
        )
    return fs.S3FileSystem(
        region=(remote.region or "us-east-1") if endpoint else fs.resolve_s3_region(bucket),
        connect_timeout=_CONNECT_SECONDS,
        request_timeout=_SILENCE_SECONDS,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        **options,
    )
