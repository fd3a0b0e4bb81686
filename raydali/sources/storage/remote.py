"""Reaches objects by their URLs, with many requests in flight, and through outages."""

from __future__ import annotations

import contextlib
import ctypes
import io
import itertools
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.errors import DatasetError
from raydali.signatures import WHOLE_URLS, public_name
from raydali.sources.storage.clients.base import SILENCE_SECONDS, Client, Entry, OddNameError, RefusedError
from raydali.sources.storage.clients.buckets import Bucket
from raydali.sources.storage.clients.hub import Hub, repository_of
from raydali.sources.storage.clients.web import Web
from raydali.sources.storage.patience import PassingError, Patience, StoppedError, patiently
from raydali.sources.storage.remote_file import RemoteFile
from raydali.sources.storage.store import Store

T = TypeVar("T")

_WEB = ("https://", "http://")
_SCHEMES = ("s3://", "gs://", "az://", "abfs://", "abfss://", "hf://", *_WEB)
_REQUESTS_IN_FLIGHT = 64
_PIECE_BYTES = 8 << 20
"""One connection to a store carries far less than a node can, so a larger range comes by several."""
_LISTED_FOR_A_LOOK_UP = 1000 // _REQUESTS_IN_FLIGHT
"""A listing's pages come one after another, and look-ups side by side. So many entries cost one look-up."""
_GUESSES = 4
"""So many failures in a row are no chance, while the server gives other files."""
_CLIENT_VARIABLES = ("AWS_", "GOOGLE_", "AZURE_", "HF_", "SSL_CERT_")
_clients: dict[tuple[Any, ...], Client] = {}
_clients_lock = threading.Lock()


def is_remote(path: str) -> bool:
    return path.startswith(_SCHEMES)


def is_web(path: str) -> bool:
    """Whether it is on a plain web server, which has no folders."""
    return path.startswith(_WEB)


def root_of(url: str) -> str:
    """Its bucket, repository or host."""
    return repository_of(url) if url.startswith("hf") else "/".join(url.split("/", 3)[:3])


def absolute(path: str) -> str:
    """A URL without its secrets, or a local path that no longer depends on the working folder."""
    if is_remote(path):
        return public_name(path if is_web(path) and "?" in path else path.rstrip("/"))
    if scheme := re.match(r"[a-z][a-z0-9+]+://", path):
        raise DatasetError(
            f"Cannot read {path}: {scheme[0]} is not supported. Use a path, {', '.join(_SCHEMES)}."
        )
    return os.path.abspath(os.path.expanduser(path))


def joined(root: str, name: str) -> str:
    """The path of a file whose name is a URL, is absolute, or counts from `root`."""
    if is_remote(name):
        return name
    if is_web(root) and not os.path.isabs(name):
        if root in WHOLE_URLS:
            raise DatasetError(f"The query or password of {root} is not sent for {name}. List whole URLs.")
        return f"{root}/{quote(os.fsencode(name))}"
    return os.path.join(root, name)


def _setting(*names: str) -> Any:
    return field(default_factory=lambda: next(filter(None, map(os.environ.get, names)), None), repr=False)


def _own_variables() -> int:
    """Tells clients apart that were made under different credentials, without holding any."""
    return hash(
        frozenset((name, os.environ[name]) for name in os.environ if name.startswith(_CLIENT_VARIABLES))
    )


@dataclass(frozen=True)
class Remote:
    """How to reach object stores. Its copies follow the trainer's environment, but for credentials."""

    s3_endpoint: str | None = _setting("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    region: str | None = _setting("AWS_REGION", "AWS_DEFAULT_REGION")
    gs_endpoint: str | None = _setting("STORAGE_EMULATOR_HOST")
    azure_endpoint: str | None = _setting("AZURE_STORAGE_ENDPOINT")
    azure_account: str | None = _setting("AZURE_STORAGE_ACCOUNT_NAME")
    hub_endpoint: str | None = _setting("HF_ENDPOINT")
    anonymous: str | None = _setting("RAYDALI_ANONYMOUS")
    variables: int = field(default_factory=_own_variables, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles reach other nodes and checkpoints, so a copy finds credentials where it is unpickled."""
        return Remote, tuple(value for name, value in vars(self).items() if name != "variables")

    def server_of(self, url: str) -> str:
        """What tells this URL from the same one under other settings."""
        by_scheme = {"s3": self.s3_endpoint, "gs": self.gs_endpoint, "hf": self.hub_endpoint, "ht": None}
        return str(by_scheme.get(url[:2], f"{self.azure_endpoint}/{self.azure_account}"))

    def look_up(self, url: str) -> Entry | None:
        """The object or the folder at `url`."""
        try:
            return self._call(url, lambda client: client.describe(url))
        except FileNotFoundError:
            pass
        try:
            return Entry(url) if self._call(url, lambda client: client.holds_anything(url)) else None
        except FileNotFoundError:
            return None

    def listing(self, url: str, recursive: bool) -> list[Entry]:
        """Everything under a prefix, with the size and the version of each object."""
        try:
            return self._call(url, lambda client: client.entries(url, recursive))
        except FileNotFoundError:
            return []

    def listed_among(self, urls: Iterable[str]) -> dict[str, Entry]:
        """Those of these objects that listings find sooner than a request for each would."""
        by_folder: dict[str, set[str]] = defaultdict(set)
        for url in urls:
            by_folder[os.path.dirname(url)].add(url)

        def find(wanted: set[str]) -> dict[str, Entry]:
            first, found = min(wanted), {}

            def request(client: Client) -> None:
                for entry in itertools.islice(client.neighbours(first), _LISTED_FOR_A_LOOK_UP * len(wanted)):
                    if entry.url in wanted:
                        found[entry.url] = entry
                        if len(found) == len(wanted):
                            return

            # Leave to read need not include leave to list. Each look-up then speaks for itself.
            with contextlib.suppress(FileNotFoundError, RefusedError, OddNameError):
                self._call(first, request)
            return found

        crowds = [wanted for wanted in by_folder.values() if len(wanted) > 2]
        return {url: entry for found in overlapped(find, crowds) for url, entry in found.items()}

    def read_whole(self, url: str) -> HostArray:
        """An object of unknown size, by one request. FileNotFoundError and TooLargeError are the caller's."""
        return _array(self._call(url, lambda client: client.read(url, None, "")))

    def read_guessed(self, url: str, beside: str) -> bytes | None:
        """A web server may answer anything for a file that it lacks. In an outage, `beside` fails too."""
        for _ in range(_GUESSES):
            try:
                return bytes(self._client(url).read(url, None, ""))
            except (FileNotFoundError, DatasetError):
                break
            except PassingError:
                self.look_up(beside)
        return None

    def read_range(self, url: str, start: int, size: int, version: str) -> HostArray:
        """These bytes of that version, by one request."""
        span = start, start + size
        try:
            return _array(self._call(url, lambda client: client.read(url, span, version)) if size else b"")
        except FileNotFoundError:
            raise DatasetError(f"Cannot read {url}: it no longer exists.") from None

    def stream(self, url: str, size: int, version: str) -> io.BufferedReader:
        """A seekable file. It keeps this thread's patience, as pyarrow may read it on threads of its own."""
        patience = Patience.current()

        def fetch(start: int, count: int) -> HostArray:
            with patience.in_use():
                if count <= _PIECE_BYTES:
                    return self.read_range(url, start, count, version)
                ranges = np.array([[0], [start], [count]], np.int64)
                return _array(RemoteStore(self, [url], [version]).read(*ranges).data)

        return io.BufferedReader(RemoteFile(fetch, size), buffer_size=1)

    def write(self, url: str, data: bytes) -> None:
        """Stores a small object, whole or not at all."""
        try:
            self._call(url, lambda client: client.write(url, data), "write")
        except FileNotFoundError:
            raise DatasetError(f"Cannot write {url}: there is no such bucket.") from None

    def _call(self, url: str, request: Callable[[Client], T], verb: str = "read") -> T:
        return patiently(url, lambda: request(self._client(url)), verb)

    def _client(self, url: str) -> Client:
        key = self, (root := root_of(url)), min(SILENCE_SECONDS, Patience.current().seconds)
        if key not in _clients:
            with _clients_lock:  # Or each of a batch's threads would ask the node for credentials.
                if key not in _clients:
                    _clients[key] = self._connect(root, key[2])
        return _clients[key]

    def _connect(self, root: str, silence: float) -> Client:
        is_anonymous = self.anonymous not in (None, "0")
        if is_web(root):
            return Web(silence)
        if root.startswith("hf"):
            return Hub(root, self.hub_endpoint, is_anonymous, silence)
        if root.startswith("s3"):
            return Bucket(root, self.s3_endpoint, self.region, is_anonymous, silence)
        if root.startswith("gs"):
            return Bucket(root, self.gs_endpoint, None, is_anonymous or bool(self.gs_endpoint), silence)
        return Bucket(root, self.azure_endpoint, self.azure_account, is_anonymous, silence)


class RemoteStore(Store):
    """Objects that are read by ranged requests, each on the condition that it is still that version."""

    is_remote = True

    def __init__(self, remote: Remote, urls: Sequence[str], versions: Sequence[str]) -> None:
        self._remote, self._urls, self._versions = remote, urls, versions

    def fill(self, files: Ints, starts: Ints, sizes: Ints, addresses: Ints) -> None:
        def fetch(piece: tuple[int, ...]) -> None:
            file, start, size, address = piece
            data = self._remote.read_range(self._urls[file], start, size, self._versions[file])
            ctypes.memmove(address, data.ctypes.data, size)

        pieces = (
            (file, start + done, min(size - done, _PIECE_BYTES), address + done)
            for file, start, size, address in np.column_stack([files, starts, sizes, addresses]).tolist()
            for done in range(0, size, _PIECE_BYTES)
        )
        overlapped(fetch, pieces)


def overlapped(work: Callable[[Any], T], items: Iterable[Any], threads: int = _REQUESTS_IN_FLIGHT) -> list[T]:
    """`work` of each item, in order. None of it is still running when this returns or raises."""
    outer = Patience.current()
    patience = Patience(outer.seconds, outer)

    def run(item: Any) -> T:
        with patience.in_use():
            return work(item)

    pool = ThreadPoolExecutor(threads, thread_name_prefix="raydali-io")
    is_whole = False
    try:
        futures = [pool.submit(run, item) for item in items]
        is_whole = not wait(futures, return_when=FIRST_EXCEPTION).not_done
    finally:
        if not is_whole:  # After an error or Ctrl-C, nobody sits out an outage.
            patience.end()
        pool.shutdown(cancel_futures=True)
    errors = [error for future in futures if not future.cancelled() and (error := future.exception())]
    if errors:  # The earliest item's, so that the same data always gives the same error.
        raise next((error for error in errors if not isinstance(error, StoppedError)), errors[0])
    return [future.result() for future in futures]


def _array(data: Any) -> HostArray:
    return np.frombuffer(data, np.uint8)
