"""Where credentials come from, and where they must never go."""

import json
import logging
import pickle
import traceback
from types import SimpleNamespace

import pytest

from raydali import fn
from raydali.errors import DatasetError
from raydali.signatures import WHOLE_URLS, public_name, whole_url
from raydali.sources.storage.clients import credentials
from raydali.sources.storage.clients.buckets import Bucket
from raydali.sources.storage.locations import locate_one
from support.formats import ON_DISK, open_program, pairs, read_program, samples, written
from support.store_server import StoreServer

DATA = samples(9, classes=3)
SECRET = "confidential"


def header_for(store, url):
    store.put("a", b"content")
    assert locate_one(url, "file").head() == b"content"
    return store.log[-1].headers.get("authorization", "")


@pytest.fixture
def keyless(store, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AZURE_STORAGE_ACCOUNT_KEY"):
        monkeypatch.delenv(name)
    return store


def test_aws_profiles(keyless, monkeypatch, tmp_path):
    printed = json.dumps({"Version": 1, "AccessKeyId": "FROMPROCESS", "SecretAccessKey": "x"})
    (tmp_path / "keys").write_text("[default]\naws_access_key_id = FROMFILE\naws_secret_access_key = x\n")
    (tmp_path / "config").write_text(f"[profile work]\ncredential_process = echo '{printed}'\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    assert "Credential=FROMFILE/" in header_for(keyless, "s3://data/a")
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert "Credential=FROMPROCESS/" in header_for(keyless, "s3://data/a")
    monkeypatch.setenv("AWS_PROFILE", "none")
    with pytest.raises(DatasetError, match=r"none.*Check AWS_PROFILE"):
        header_for(keyless, "s3://data/a")


def test_a_containers_role_is_fetched_once(keyless, monkeypatch):
    role = {"AccessKeyId": "ROLE", "SecretAccessKey": "x", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}
    keyless.put("role", json.dumps(role).encode())
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{keyless.root('http')}/role")
    assert "Credential=ROLE/" in header_for(keyless, "s3://data/a")
    assert [request.key for request in keyless.log] == ["role", "a", "a"]


def test_googles_default_credentials(store, monkeypatch, tmp_path):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "none"))
    with pytest.raises(DatasetError, match="no usable Google credentials"):
        credentials.google("gs://data")
    granted = SimpleNamespace(valid=False, token="expired")
    granted.refresh = lambda request: vars(granted).update(valid=True, token="renewed")
    monkeypatch.setattr("google.auth.default", lambda scopes: (granted, None))
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    store.put("a", b"content")
    # `Remote` would send an emulator no credentials.
    assert Bucket("gs://data", store.endpoint, None, False, 30).describe("gs://data/a").size == 7
    assert store.log[-1].headers["authorization"] == "Bearer renewed"


@pytest.mark.parametrize(("scheme", "message"), [("s3", "no AWS credentials"), ("az", "cannot be had")])
def test_without_credentials(scheme, message, keyless, monkeypatch):
    with pytest.raises(DatasetError, match=f"{message}.*RAYDALI_ANONYMOUS=1"):
        header_for(keyless, f"{scheme}://data/a")
    monkeypatch.setenv("RAYDALI_ANONYMOUS", "1")
    assert header_for(keyless, f"{scheme}://data/a") == ""


def test_the_hubs_token(store, monkeypatch, tmp_path):
    url = f"{store.root('hf')}/a"
    assert header_for(store, url) == ""
    (tmp_path / "token").write_text("saved\n")
    monkeypatch.setenv("HF_TOKEN_PATH", str(tmp_path / "token"))
    assert header_for(store, url) == "Bearer saved"
    monkeypatch.setenv("HF_TOKEN", "given")
    assert header_for(store, url) == "Bearer given"
    store.before = lambda *request: 401
    with pytest.raises(DatasetError, match="gated repository, set HF_TOKEN"):
        header_for(store, url)


def test_the_hubs_token_does_not_follow_a_redirect(store, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    store.put("a", b"content")
    file = locate_one(f"{store.root('hf')}/a", "file")
    with StoreServer() as other:
        store.blobs, other._commits = other.endpoint, store._commits
        assert file.head() == file.head() == b"content"
    assert SECRET in repr(store.log[-1]) and other.requests == 2 and SECRET not in repr(other.log)


def refusal_of(program, store):
    store.before = lambda *request: 403
    with pytest.raises(DatasetError, match="403") as caught:
        read_program(program)
    return "".join(traceback.format_exception(caught.value)) + repr(caught.value)


@pytest.mark.parametrize(("scheme", "name"), [("s3", "folder"), ("s3", "tar"), ("az", "tar"), ("hf", "tar")])
def test_credentials_are_not_pickled_or_shown(scheme, name, keyless, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HF_TOKEN"):
        monkeypatch.setenv(variable, SECRET)
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", f"sv=1&sig={SECRET}")
    keyless.put_folder(written(name, tmp_path, DATA), name)
    pickled = pickle.dumps(open_program(lambda: ON_DISK[name].read(f"{keyless.root(scheme)}/{name}")))
    assert pairs(read_program(program := pickle.loads(pickled))) == DATA
    assert SECRET in repr(keyless.log[-1])
    assert SECRET not in repr(pickled) + refusal_of(program, keyless) + caplog.text


@pytest.mark.parametrize("given_as", ["range", "files", "list"])
def test_a_signature_is_sent_and_goes_nowhere_else(given_as, store, tmp_path, cache, caplog):
    caplog.set_level(logging.DEBUG)
    store.put_folder(written("tar", tmp_path / "tar", DATA), "tar")
    for number, (data, _) in enumerate(DATA):
        store.put(f"{number}.jpg", data)

    def opened(signature):
        root, query = store.root("http"), f"?X-Amz-Date={len(signature)}&X-Amz-Signature={signature}"
        store.before = lambda method, key, sent, headers: sent.get("X-Amz-Signature") != signature and 403
        urls, labels = [f"{root}/{n}.jpg{query}" for n in range(9)], [label for _, label in DATA]
        (tmp_path / "list.txt").write_text("".join(map("{} {}\n".format, urls, labels)))
        program = open_program(
            {
                "range": lambda: ON_DISK["tar"].read(f"{root}/tar/part-{{000..002}}.tar{query}"),
                "files": lambda: fn.readers.file(files=urls, labels=labels),
                "list": lambda: fn.readers.file(file_list=tmp_path / "list.txt"),
            }[given_as]
        )
        assert pairs(read_program(program)) == DATA
        return program, program.fingerprint(program.ordering())

    (_, earlier), (program, fingerprint) = opened("earlier"), opened(SECRET)
    assert fingerprint == earlier
    kept = [path.read_bytes() for path in cache.rglob("*") if path.is_file()]
    assert SECRET not in repr((pickle.dumps(program), kept)) + refusal_of(program, store) + caplog.text


def test_a_query_that_may_choose_the_file_keeps_urls_apart():
    urls = [f"https://127.0.0.1/get?{query}" for query in ("id=1", "id=2", "token=a", "token=b", "id=1&sp=2")]
    names = list(map(public_name, urls))
    assert len(set(names)) == 5 and list(map(whole_url, names)) == urls
    assert list(map(public_name, names)) == names and not any("=" in name for name in names)
    assert public_name(f"https://me:{SECRET}@127.0.0.1/a?sv=1&se=2&sig={SECRET}") == "https://127.0.0.1/a"
    assert SECRET not in str(DatasetError(f"Cannot read https://me:{SECRET}@127.0.0.1/a?key={SECRET}."))
    del WHOLE_URLS[names[0]]
    with pytest.raises(DatasetError, match="never pickled"):
        whole_url(names[0])
