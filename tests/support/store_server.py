"""An object store on loopback that counts what it serves, and can be slow, faulty or out of service.

    with StoreServer(latency=0.03) as store:        # This process and its children now reach only it.
        url = store.put("train/a.tar", data)        # "s3://data/train/a.tar"
        store.put_folder(folder, "val")             # "s3://data/val"
        store.outage(10, after=2)                   # Requests get 503 from 2 s to 12 s from now.
        store.error_rate = store.cut_rate = 0.05
        ...
        print(store.requests, store.bytes_sent, store.log)

Its one bucket answers in the dialects of S3, Cloud Storage's XML API, Azure and the Hugging Face Hub, and as
a plain web server: `store.root(scheme)` is its URL in each. It runs on threads, so time a client in another
process.
"""

import bisect
import contextlib
import email.utils
import hashlib
import http.server
import json
import os
import random
import re
import sys
import threading
import time
import urllib.parse
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

from support.environment import environment

BUCKET = "data"
SCHEMES = ("s3", "gs", "az", "hf", "http")
_REPOSITORY = f"datasets/owner/{BUCKET}"
_CLIENT_SETTINGS = ("AWS_", "AZURE_", "GOOGLE_", "GCE_", "HF_", "IDENTITY_", "MSI_", "RAYDALI_ANONYMOUS")
_CODES = {403: "AccessDenied", 404: "NoSuchKey", 412: "PreconditionFailed", 503: "SlowDown"}


class Stored(NamedTuple):
    data: bytes
    etag: str
    modified: float


class Request(NamedTuple):
    """`key` is None for a listing. `start` and `size` are the bytes of the object that were sent."""

    method: str
    key: str | None
    status: int | None
    start: int
    size: int
    query: dict
    headers: dict


class StoreServer:
    """The server and its bucket.

    Attributes:
        latency: The seconds added to each request.
        error_rate: The share of requests that get a 500 or a 503.
        cut_rate: The share of answers whose connection is closed half way.
        before: If set, `before(method, key, query, headers)` runs first, and may return an error status.
        edit: If set, `edit(headers)` changes those of each object that is sent.
        honours: The request headers that it heeds, of "Range" and "If-Match".
        blobs: The server to which the Hub sends its readers, if not itself.
        page: The most entries in one answer to a listing.
        log: A `Request` for each since `reset_counts`.
    """

    def __init__(self, latency=0.0, seed=0, tls=None):
        self.latency, self.error_rate, self.cut_rate, self.page = latency, 0.0, 0.0, 1000
        self.before, self.edit, self.blobs = None, None, ""
        self.honours, self.log = {"Range", "If-Match"}, []
        self.objects, self._keys, self._commits = {}, None, {}
        self._random, self._outage = random.Random(seed), (0.0, 0.0, None)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.store = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, True, do_handshake_on_connect=False)
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.url = self.root("s3")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        kept = {name: value for name, value in os.environ.items() if not name.startswith(_CLIENT_SETTINGS)}
        self._restoring = contextlib.ExitStack()
        self._restoring.enter_context(environment(kept | self.environment()))
        return self

    def __exit__(self, *exception):
        self._restoring.close()
        self._server.shutdown()
        self._server.server_close()

    def environment(self):
        """Leaves a client no other endpoint, credentials or metadata service to fall back to."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_METADATA_ENDPOINT": self.endpoint,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "STORAGE_EMULATOR_HOST": self.endpoint,
            "NO_GCE_CHECK": "true",
            **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), self.endpoint.partition("://")[2]),
            "AZURE_STORAGE_ENDPOINT": self.endpoint,
            "AZURE_STORAGE_ACCOUNT_NAME": "account",
            "AZURE_STORAGE_ACCOUNT_KEY": "dGVzdA==",
            "AZURE_MSI_ENDPOINT": f"{self.endpoint}/identity",
            "HF_ENDPOINT": self.endpoint,
            "HF_TOKEN_PATH": os.devnull,
            "no_proxy": "127.0.0.1",
            "NO_PROXY": "127.0.0.1",
        }

    def root(self, scheme):
        others = {"hf": f"hf://{_REPOSITORY}", "http": f"{self.endpoint}/{BUCKET}"}
        return others.get(scheme, f"{scheme}://{BUCKET}")

    def put(self, key, data):
        """Adds or replaces an object, and returns its URL."""
        self.objects[key] = Stored(bytes(data), f'"{hashlib.md5(data).hexdigest()}"', time.time())
        self._keys = None
        return f"{self.url}/{key}"

    def put_folder(self, folder, prefix=""):
        """Adds every file below a folder, and returns their prefix's URL."""
        for path in filter(Path.is_file, Path(folder).rglob("*")):
            self.put(f"{prefix}/{path.relative_to(folder)}".lstrip("/"), path.read_bytes())
        return f"{self.url}/{prefix}".rstrip("/")

    def delete(self, key):
        del self.objects[key]
        self._keys = None

    def outage(self, seconds, after=0.0, status=503):
        """Fails every request for `seconds`, from `after` seconds on. `status=None` drops the connection."""
        start = time.monotonic() + after
        self._outage = start, start + seconds, status

    def reset_counts(self):
        self.log = []

    @property
    def requests(self):
        return len(self.log)

    @property
    def bytes_sent(self):
        """Of objects, and not of listings or headers."""
        return sum(request.size for request in self.log)

    @property
    def refused(self):
        """The requests that were dropped, or got a server's error."""
        return sum(request.status is None or request.status >= 500 for request in self.log)

    def answer(self, method, path, query, headers, content):
        """The status, the headers, the body, and how much of that to send."""
        time.sleep(self.latency)
        key, respond = self._route(method, path, query, headers, content)
        start, end, down = self._outage
        if start <= time.monotonic() < end:
            respond = lambda: _error(down)  # noqa: E731
        elif self._random.random() < self.error_rate:
            respond = lambda: _error(self._random.choice([500, 503]))  # noqa: E731
        elif self.before and (chosen := self.before(method, key, query, headers)):
            respond = lambda: _error(chosen)  # noqa: E731
        status, reply, body = respond()
        sent = len(body) // 2 if self._random.random() < self.cut_rate else len(body)
        size = sent if key and method == "GET" and status in (200, 206) else 0
        first = int(re.search(r"\d+", reply.get("Content-Range", "0"))[0])
        named = {name.lower(): value for name, value in headers.items()}
        self.log.append(Request(method, key, status, first, size, query, named))
        return status, reply, body, sent

    def _route(self, method, path, query, headers, content):
        if found := re.fullmatch(rf"/api/{_REPOSITORY}/(revision|tree|paths-info)/([^/]+)/?(.*)", path):
            call, revision, folder = map(urllib.parse.unquote, found.groups())
            query = query | dict(urllib.parse.parse_qsl(content.decode()))
            return None, lambda: self._hub(call, revision, folder, path, query)
        if found := re.fullmatch(rf"/{_REPOSITORY}/resolve/([^/]+)/(.+)", path):
            revision, key = map(urllib.parse.unquote, found.groups())
            return key, lambda: self._resolve(self._commit(revision)[1].get(key), key)
        bucket, _, key = urllib.parse.unquote(path)[1:].partition("/")
        if bucket == "blobs":  # Where the Hub sends its readers.
            versions = (objects[key] for objects in self._commits.values() if key in objects)
            return key, lambda: self._object(next(it for it in versions if query["id"] in it.etag), headers)
        if bucket != BUCKET:
            return key or None, lambda: _error(404, "NoSuchBucket")
        if not key:
            return None, lambda: (200, {}, self._listing(query).encode())
        if method == "PUT":
            return key, lambda: self.put(key, content) and (200, {"ETag": self.objects[key].etag}, b"")
        return key, lambda: self._object(self.objects.get(key), headers)

    def _object(self, found, headers):
        if found is None:
            return _error(404)
        asked = {name: headers[name] for name in self.honours if name in headers}
        if asked.get("If-Match", found.etag).strip('"') != found.etag.strip('"'):
            return _error(412)
        status, body, size = 200, memoryview(found.data), len(found.data)
        reply = {"ETag": found.etag, "Last-Modified": email.utils.formatdate(found.modified, usegmt=True)}
        if wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", asked.get("Range", "")):
            first = int(wanted[1]) if wanted[1] else max(size - int(wanted[2]), 0)
            if first >= size:
                return _error(416, "InvalidRange")
            status, body = 206, body[first : int(wanted[2]) + 1 if wanted[1] and wanted[2] else size]
            reply["Content-Range"] = f"bytes {first}-{first + len(body) - 1}/{size}"
        if self.edit:
            self.edit(reply)
        return status, reply, body

    def _listing(self, query):
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        keys = self._keys = self._keys or sorted(self.objects)
        after = query.get("start-after", "") and query["start-after"] + "\0"
        token = query.get("continuation-token") or query.get("marker") or query.get("startFrom", "")
        at, files, folders = bisect.bisect_left(keys, max(prefix, after, token)), [], []
        most = min(int(query.get("max-keys", self.page)), self.page)
        while (more := at < len(keys) and keys[at].startswith(prefix)) and len(files) + len(folders) < most:
            if delimiter and delimiter in keys[at][len(prefix) :]:
                folders.append(keys[at][: keys[at].index(delimiter, len(prefix)) + 1])
                at = bisect.bisect_left(keys, folders[-1] + chr(sys.maxunicode))
            else:
                files.append((escape(keys[at]), self.objects[keys[at]]))
                at += 1
        write = _azure_listing if query.get("comp") == "list" else _s3_listing
        return write(files, map(escape, folders), escape(keys[at]) if more else "")

    def _commit(self, revision):
        """The commit that a revision names, and its objects. Every branch is the bucket as it is now."""
        if revision not in self._commits:
            if revision not in ("main", "refs/convert/parquet"):
                return None, {}
            etags = sorted((key, found.etag) for key, found in self.objects.items())
            revision = hashlib.sha1(repr(etags).encode()).hexdigest()
            self._commits = {revision: dict(self.objects), **self._commits}
        return revision, self._commits[revision]

    def _hub(self, call, revision, folder, path, query):
        commit, objects = self._commit(revision)
        if call == "revision" and commit:
            return 200, {}, json.dumps({"id": f"owner/{BUCKET}", "sha": commit}).encode()
        if call == "paths-info" and commit:
            folder = os.path.dirname(query["paths"])
        entries, prefix = {}, folder + "/" * bool(folder)
        for key in sorted(key for key in objects if key.startswith(prefix)):
            parts = key[len(prefix) :].split("/")
            for depth in range(len(parts) if query.get("recursive", "").lower() == "true" else 1):
                name = prefix + "/".join(parts[: depth + 1])
                size, oid = len(objects[key].data), objects[key].etag.strip('"')
                kind = {"type": "file", "size": size} if name == key else {"type": "directory", "size": 0}
                entries[name] = {**kind, "oid": oid, "path": name}
        if call == "paths-info" and commit:
            return (
                200,
                {},
                json.dumps([it for name, it in entries.items() if name == query["paths"]]).encode(),
            )
        if not entries:
            return _error(404)
        first, reply = int(query.get("cursor", 0)), {}
        if first + self.page < len(entries):
            following = urllib.parse.urlencode({**query, "cursor": first + self.page})
            reply["Link"] = f'<{self.endpoint}{path}?{following}>; rel="next"'
        return 200, reply, json.dumps([*entries.values()][first : first + self.page]).encode()

    def _resolve(self, found, key):
        if found is None:
            return _error(404)
        return 302, {"Location": f"{self.blobs}/blobs/{urllib.parse.quote(key)}?id={found.etag[1:-1]}"}, b""


def _s3_listing(files, folders, following):
    entries = [
        f"<Contents><Key>{key}</Key><Size>{len(data)}</Size><ETag>{etag}</ETag><LastModified>"
        f"{time.strftime('%Y-%m-%dT%H:%M:%S.000Z', time.gmtime(modified))}</LastModified></Contents>"
        for key, (data, etag, modified) in files
    ] + [f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>" for folder in folders]
    return (
        f"<ListBucketResult><Name>{BUCKET}</Name><KeyCount>{len(entries)}</KeyCount>"
        f"<IsTruncated>{'true' if following else 'false'}</IsTruncated>{''.join(entries)}"
        f"{following and f'<NextContinuationToken>{following}</NextContinuationToken>'}</ListBucketResult>"
    )


def _azure_listing(files, folders, following):
    entries = [
        f"<Blob><Name>{key}</Name><Properties><Content-Length>{len(data)}</Content-Length>"
        f"<Last-Modified>{email.utils.formatdate(modified, usegmt=True)}</Last-Modified>"
        f"<Etag>{etag[1:-1]}</Etag><Content-Type>application/octet-stream</Content-Type></Properties></Blob>"
        for key, (data, etag, modified) in files
    ] + [f"<BlobPrefix><Name>{folder}</Name></BlobPrefix>" for folder in folders]
    marker = following and f"<NextMarker>{following}</NextMarker>"
    return f"<EnumerationResults><Blobs>{''.join(entries)}</Blobs>{marker}</EnumerationResults>"


def _error(status, code=None):
    code = code or _CODES.get(status, "InternalError")
    return status, {}, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        query = dict(urllib.parse.parse_qsl(url.query))
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, reply, body, sent = self.server.store.answer(
            self.command, url.path, query, self.headers, content
        )
        self.close_connection |= status is None or sent < len(body)
        if status is not None:
            self.send_response(status)
            for name, value in {**reply, "Content-Length": len(body)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body[:sent])

    do_HEAD = do_POST = do_PUT = do_GET

    def log_message(self, *arguments):
        pass


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, address):
        if not isinstance(sys.exc_info()[1], OSError):  # A client may hang up at any time.
            super().handle_error(request, address)
