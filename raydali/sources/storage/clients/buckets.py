"""S3, Cloud Storage and Azure, through obstore."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from typing_extensions import Buffer

from raydali.errors import DatasetError
from raydali.sources.storage.clients import credentials
from raydali.sources.storage.clients.base import (
    CONNECT_SECONDS,
    Client,
    Entry,
    OddNameError,
    RefusedError,
    error_of_connection,
    error_of_status,
    require_sample_size,
)
from raydali.sources.storage.faults import changed_while_read
from raydali.sources.storage.patience import PassingError

_ADVICE = f"Check the credentials, {credentials.ANONYMOUS_ADVICE}"
# obstore tries again, with jitter, and resumes a body that is cut. It cannot be interrupted or give notice,
# so it gets short turns, which `patiently` repeats.
_RETRIES = {"retry_timeout": timedelta(seconds=1), "backoff": {"max_backoff": timedelta(seconds=1)}}
_PAGE = 1000
_runtime_owner: int | None = None


class Bucket(Client):
    """One bucket or container.

    Args:
        root: Its URL.
        endpoint: Another server than the provider's.
        place: Its region on S3, or its account on Azure.
        is_anonymous: Whether requests go unsigned.
        silence: The seconds after which a silent server is asked again.
    """

    def __init__(
        self, root: str, endpoint: str | None, place: str | None, is_anonymous: bool, silence: float
    ) -> None:
        from obstore import store

        _require_unforked(root)
        self._root, self._has_answered = root, False
        scheme, _, name = root.partition("://")
        if endpoint and "://" not in endpoint:
            endpoint = ("http://" if scheme == "gs" else "https://") + endpoint
        connection = {
            "allow_http": True,
            "connect_timeout": timedelta(seconds=min(CONNECT_SECONDS, silence)),
            "read_timeout": timedelta(seconds=silence),
            "timeout": timedelta(days=1),  # A slow answer is no fault, so long as it keeps coming.
        }
        options: dict[str, Any] = {"client_options": connection, "retry_config": _RETRIES}
        if endpoint:
            options["base_url" if scheme == "gs" else "endpoint"] = endpoint.rstrip("/")
        if is_anonymous:
            options["skip_signature"] = True
            if scheme == "gs":  # obstore signs a write regardless, and would ask the metadata service.
                options["credential_provider"] = lambda: {"token": "anonymous", "expires_at": None}
        elif scheme in ("s3", "gs"):
            options["credential_provider"] = (credentials.aws if scheme == "s3" else credentials.google)(root)
        self._store: store.ObjectStore
        try:
            if scheme == "s3":
                if endpoint:  # This node's own AWS_ENDPOINT_URL_S3 would otherwise beat the trainer's choice.
                    options["aws_endpoint_url_s3"] = options["endpoint"]
                region = (place or "us-east-1") if endpoint else _region_of(name)
                self._store = store.S3Store(name, region=region, **options)
            elif scheme == "gs":
                self._store = store.GCSStore(name, **options)
            else:
                if place and "@" not in name:
                    options["account_name"] = place
                self._store = store.AzureStore.from_url(root, **options)
        except _errors() as error:
            advice = "Check the URL and the store's variables, such as AZURE_STORAGE_ACCOUNT_NAME for az://."
            raise DatasetError(f"Cannot read {root}: {_summary(error)}. {advice}") from None

    def describe(self, url: str) -> Entry:
        if url == self._root:
            raise FileNotFoundError(url)
        with self._asking(url):
            entry = self._entry(self._store.head(self._key(url)))
        # Azure's hierarchical accounts keep a folder as an empty object.
        return Entry(url) if not entry.size and self.holds_anything(url) else entry

    def read(self, url: str, span: tuple[int, int] | None, version: str) -> Buffer:
        options: Any = {} if span is None else {"range": span}
        if version.startswith('"'):
            options["if_match"] = version
        with self._asking(url):
            answer = self._store.get(self._key(url), options=options)
            if span is None:
                require_sample_size(url, answer.meta["size"])
            # Some servers ignore the condition.
            if (version and _version(answer.meta) != version) or (span and answer.range != span):
                raise changed_while_read(url)
            return answer.bytes()

    def entries(self, folder: str, recursive: bool) -> list[Entry]:
        if not recursive:
            with self._asking(folder):
                found = self._store.list_with_delimiter(self._key(folder))
            files = [*map(self._entry, found["objects"])]
            folders = [f"{self._root}/{prefix}" for prefix in found["common_prefixes"]]
        else:
            with self._asking(folder):
                files = [*map(self._entry, self._store.list(self._key(folder)).collect())]
            folders = self._folders_among(folder, files)
        # Consoles mark a folder by an empty object, whose name obstore gives without its last slash.
        markers = {folder, *folders}
        files = [file for file in files if file.size or file.url not in markers]
        return [*files, *map(Entry, folders)]

    def neighbours(self, first: str) -> Iterator[Entry]:
        with self._asking(first):
            key = self._key(first)
            for page in self._store.list(os.path.dirname(key), offset=key[:-1] or None, chunk_size=_PAGE):
                yield from (self._entry(meta) for meta in page if meta["size"])

    def holds_anything(self, folder: str) -> bool:
        with self._asking(folder):
            return any(self._store.list(self._key(folder), chunk_size=1)) or folder == self._root

    def write(self, url: str, data: bytes) -> None:
        with self._asking(url, "write"):
            self._store.put(self._key(url), data, use_multipart=False)

    def _folders_among(self, top: str, files: list[Entry]) -> list[str]:
        folders = set()
        for url in {os.path.dirname(file.url) for file in files}:
            while len(url) > len(top) and url not in folders:
                folders.add(url)
                url = os.path.dirname(url)
        # An empty folder's marker looks like an empty file. Only one without a type is worth asking about.
        empty = (file.url for file in files if not file.size and file.url not in folders and file.url != top)
        for parent in {os.path.dirname(url) for url in empty if "." not in os.path.basename(url)[1:]}:
            folders.update(entry.url for entry in self.entries(parent, False) if not entry.is_file)
        return sorted(folders)

    def _key(self, url: str) -> str:
        return url[len(self._root) + 1 :]

    def _entry(self, meta: Any) -> Entry:
        return Entry(f"{self._root}/{meta['path']}", meta["size"], _version(meta))

    @contextlib.contextmanager
    def _asking(self, url: str, verb: str = "read") -> Iterator[None]:
        _require_unforked(url)
        try:
            yield
        except _errors() as error:
            raise self._explained(url, error, verb) from None
        self._has_answered = True

    def _explained(self, url: str, error: Exception, verb: str) -> Exception:
        """obstore tells most faults apart only in its text, which can hold a signed URL."""
        text = str(error)
        if re.search(r"credential provider|performing token request|Azure CLI", text):
            if self._has_answered:
                return PassingError("the credentials cannot be renewed")
            return RefusedError(f"Cannot {verb} {url}: this node's credentials cannot be had. {_ADVICE}")
        if status := re.search(r"non-2xx status code: (\d+)", text):
            return error_of_status(url, int(status[1]), text, _ADVICE, verb)
        if isinstance(error, FileNotFoundError):
            return error
        if "HTTP error" in text:
            return error_of_connection(url, text, self._has_answered)
        if isinstance(error, ValueError) or "invalid path" in text:
            advice = 'Rename it, so that no part between slashes is empty, "." or "..".'
            return OddNameError(f"Cannot {verb} {url}: {_summary(error)}. {advice}")
        return DatasetError(f"Cannot {verb} {url}: {_summary(error)}. Check the store's endpoint and region.")


def _errors() -> tuple[type[Exception], ...]:
    from obstore.exceptions import BaseError

    return BaseError, FileNotFoundError, ValueError


def _summary(error: Exception) -> str:
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", str(error).partition("\n")[0])


def _version(meta: Any) -> str:
    """Azure lists its ETags without their quotes. Times count only seconds, so they are the last resort."""
    if etag := (meta["e_tag"] or "").removeprefix("W/").strip('"'):
        return f'"{etag}"'
    return f"{meta['size']}@{meta['last_modified'].timestamp():.0f}"


def _region_of(bucket: str) -> str:
    from pyarrow.fs import resolve_s3_region

    try:
        return str(resolve_s3_region(bucket))
    except OSError as error:
        if "not found" in str(error):
            raise FileNotFoundError(bucket) from None
        raise PassingError("its region cannot be looked up") from None


def _require_unforked(url: str) -> None:
    """A forked child has none of obstore's threads. A request there would hang, and can hang the parent."""
    global _runtime_owner
    _runtime_owner = _runtime_owner or os.getpid()
    if _runtime_owner != os.getpid():
        raise DatasetError(
            f"Cannot read {url} in a process that was forked after its parent had read from a bucket. Start "
            'processes by "spawn" or "forkserver", or open the dataset only after the fork.'
        )
