"""Repositories on the Hugging Face Hub: `hf://datasets/owner/name@revision/path`.

A file's version is the commit at which it was listed, so a run reads on while others push.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from typing_extensions import Buffer

from raydali.errors import DatasetError
from raydali.sources.storage.clients.base import Entry, RefusedError
from raydali.sources.storage.clients.web import Web, content, range_header

_ROOT = re.compile(
    r"hf://(?:(datasets|spaces)/|(?!datasets/|spaces/))([\w.-]+/[\w.-]+)"
    r"(?:@(refs/convert/[\w.-]+|refs/pr/\d+|[^/]+))?(?=/|$)"
)
_KEPT_REDIRECTS = 4096


def repository_of(url: str) -> str:
    if not (found := _ROOT.match(url)):
        raise DatasetError(f"Cannot read {url}: write it as hf://datasets/owner/name/path.")
    return found[0]


class Hub(Web):
    """One revision of one repository."""

    advice = "Check the name. For a private or gated repository, set HF_TOKEN or run `hf auth login`."

    def __init__(self, root: str, endpoint: str | None, is_anonymous: bool, silence: float) -> None:
        super().__init__(silence)
        found = _ROOT.match(root)
        assert found is not None
        kind, name, revision = found.groups()
        self._root, self._endpoint = root, (endpoint or "https://huggingface.co").rstrip("/")
        self._revision = quote(unquote(revision or "main").replace("~parquet", "refs/convert/parquet"), "")
        self._api = f"{self._endpoint}/api/{kind or 'models'}/{name}"
        self._files = f"{self._endpoint}/{f'{kind}/' if kind else ''}{name}/resolve"
        self._token = None if is_anonymous else _token()
        self._redirects: dict[str, str] = {}

    def describe(self, url: str) -> Entry:
        commit = self._commit(url)
        if url == self._root:
            return Entry(url)
        with self._ask(url, f"{self._api}/paths-info/{commit}", data={"paths": self._key(url)}) as answer:
            for item in answer.json():
                return self._entry(item, commit)
        raise FileNotFoundError(url)

    def read(self, url: str, span: tuple[int, int] | None, version: str) -> Buffer:
        address = f"{self._files}/{version or self._revision}/{quote(self._key(url))}"
        # The Hub counts requests against a quota, and the servers to which it sends them on do not.
        if target := self._redirects.get(address):
            expired = contextlib.suppress(RefusedError, FileNotFoundError)
            with expired, self._ask(url, target, range_header(span)) as answer:
                return content(url, answer, span)
        with self._ask(url, address, range_header(span)) as answer:
            if version and answer.history:
                if len(self._redirects) >= _KEPT_REDIRECTS:
                    self._redirects.clear()
                self._redirects[address] = answer.url
            return content(url, answer, span)

    def entries(self, folder: str, recursive: bool) -> list[Entry]:
        return list(self._tree(folder, recursive))

    def neighbours(self, first: str) -> Iterator[Entry]:
        return self._tree(os.path.dirname(first), False)

    def _tree(self, folder: str, recursive: bool) -> Iterator[Entry]:
        commit = self._commit(folder)
        page = f"{self._api}/tree/{commit}/{quote(self._key(folder), '')}".rstrip("/")
        page += "?recursive=true" * recursive
        while page:
            with self._ask(folder, page) as answer:
                items, page = answer.json(), answer.links.get("next", {}).get("url", "")
            yield from (self._entry(item, commit) for item in items)

    def _commit(self, url: str) -> str:
        with self._ask(url, f"{self._api}/revision/{self._revision}?expand=sha") as answer:
            return quote(answer.json()["sha"], "")

    def _ask(self, name: str, url: str, headers: dict[str, str] | None = None, **options: Any) -> Any:
        """The token goes to the Hub alone. requests also drops it on a redirect to another host."""

        def authorised(request: Any) -> Any:
            if self._token and url.startswith(self._endpoint + "/"):
                request.headers["Authorization"] = f"Bearer {self._token}"
            return request

        return self._request(name, url, headers or {}, auth=authorised, **options)

    def _key(self, url: str) -> str:
        key = url[len(self._root) + 1 :]
        if {".", ".."} & set(key.split("/")):
            raise DatasetError(f'Cannot read {url}: a path in a repository has no "." or "..".')
        return key

    def _entry(self, item: dict[str, Any], commit: str) -> Entry:
        url = f"{self._root}/{item['path']}"
        return Entry(url, item["size"], commit, item["oid"]) if item["type"] == "file" else Entry(url)


def _token() -> str:
    """Where the Hub's own tools keep it."""
    token = os.environ.get("HF_TOKEN")
    if not token:
        home = os.environ.get("HF_HOME") or Path(
            os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface"
        )
        file = Path(os.environ.get("HF_TOKEN_PATH") or Path(home, "token")).expanduser()
        token = file.read_text() if file.is_file() else ""
    if not re.fullmatch(r"[!-~]*", token := token.strip()):
        raise DatasetError("The Hugging Face token holds spaces or odd characters. Check HF_TOKEN.")
    return token
