"""Object stores, each as a server on loopback: what is read, and which requests that takes."""

import logging
import multiprocessing
import ssl
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raydali import SampleError, fn
from raydali.errors import DatasetError
from raydali.sources.storage.locations import locate, locate_one
from raydali.sources.storage.remote import Remote, RemoteStore
from raydali.sources.storage.remote_file import RemoteFile
from support.formats import ON_DISK, open_program, pairs, read, read_program, samples, written
from support.store_server import SCHEMES, StoreServer

DATA = samples(9, classes=3)
BUCKETS = ("s3", "gs", "az")


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    root = tmp_path_factory.mktemp("bucket")
    for name in ON_DISK:
        written(name, root / name, DATA)
    return root


@pytest.fixture
def store(store, local):
    store.put_folder(local)
    return store


def tars(path):
    return pairs(read(lambda: ON_DISK["tar"].read(path)))


@pytest.mark.parametrize("name", ON_DISK)
def test_each_format_reads_from_s3_as_from_disk(name, store, local):
    form = ON_DISK[name]
    remote, on_disk = (open_program(lambda r=root: form.read(f"{r}/{name}")) for root in (store.url, local))
    assert pairs(read_program(remote)) == form.expected(DATA)
    assert remote.fingerprint(remote.ordering()) == on_disk.fingerprint(on_disk.ordering())


@pytest.mark.parametrize(
    "root",
    ["gs://data", "az://data", "abfss://data@account.dfs.core.windows.net", "hf://datasets/owner/data"],
)
def test_the_other_stores(root, store):
    store.page = 2
    for name in ("folder", "tar", "tfrecord.gz", "parquet"):
        assert pairs(read(lambda name=name: ON_DISK[name].read(f"{root}/{name}"))) == DATA
    assert tars(f"{root}/ta?/*.tar") == tars(f"{root}/tar/part-{{000..002}}.tar") == DATA


def test_an_independent_s3_server(store, local, monkeypatch):
    import boto3
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", endpoint := f"http://127.0.0.1:{server.port}")
    try:
        boto3.Session().client("s3", endpoint_url=endpoint).create_bucket(Bucket="moto")
        for path in filter(lambda path: path.is_file(), [*local.glob("tar/*"), *local.glob("folder/*/*")]):
            Remote().write(f"s3://moto/{path.relative_to(local)}", path.read_bytes())
        assert pairs(read(lambda: ON_DISK["folder"].read("s3://moto/folder"))) == DATA
        assert tars("s3://moto/tar/part-{000..002}.tar") == DATA
        before = locate_one("s3://moto/tar/part-000.tar", "file")
        Remote().write(before.path, bytes(before.size))
        with pytest.raises(DatasetError, match="replaced or changed"):
            before.head()
    finally:
        server.shutdown()
    assert not store.requests


def test_a_web_server_gives_files_by_name(store):
    root = store.root("http")
    assert tars(f"{root}/tar/part-{{000..002}}.tar") == DATA
    store.put("odd/a b#1?%41.jpg", b"odd")
    store.put("odd/list.txt", b"a b#1?%41.jpg 7\n")
    assert pairs(read(lambda: fn.readers.file(file_list=f"{root}/odd/list.txt"))) == [(b"odd", 7)]
    named = {"file_root": f"{root}/odd", "files": ["a b#1?%41.jpg"]}
    assert pairs(read(lambda: fn.readers.file(**named))) == [(b"odd", 0)]
    for define in (lambda: fn.readers.file(file_root=f"{root}/folder"), lambda: tars(f"{root}/tar/*.tar")):
        with pytest.raises(DatasetError, match="a web server has no listing"):
            read(define)
    store.honours.clear()
    assert pairs(read(lambda: fn.readers.file(**named))) == [(b"odd", 0)]
    with pytest.raises(DatasetError, match="heeds the Range header"):
        tars(f"{root}/tar/part-000.tar")


@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_tls_needs_a_trusted_certificate(scheme, tmp_path, monkeypatch):
    import trustme

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    with StoreServer(tls=context) as store, monkeypatch.context() as patch:
        store.put("a", b"content")
        with pytest.raises(DatasetError, match=r"certificate is not trusted.*SSL_CERT_FILE"):
            locate_one(f"{store.root(scheme)}/a", "file")
        patch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        assert locate_one(f"{store.root(scheme)}/a", "file").head() == b"content"


def test_globs_ranges_and_a_mix_with_local_files(store, local):
    mixed = [local / "tar/part-000.tar", "gs://data/tar.gz/part-001.tar.gz", "s3://data/tar/part-002.tar"]
    for path in ("s3://data/tar/*.tar", "s3://data/ta?/part-{000..002}.tar", mixed):
        assert tars(path) == DATA
    files = ["s3://data/folder/00/0000.jpg", local / "folder/00/0001.jpg"]
    assert pairs(read(lambda: fn.readers.file(files=files, labels=[0, 0]))) == DATA[:2]
    assert pairs(read(lambda: fn.io.file.read(fn.readers.dataset(source=files)))) == [DATA[0][0], DATA[1][0]]


@pytest.mark.parametrize("scheme", [*BUCKETS, "hf"])
def test_names_stay_text(scheme, store):
    store.put("odd/c&d/a b%20#?*[é]+=.jpg", b"odd")
    assert pairs(read(lambda: fn.readers.file(file_root=f"{store.root(scheme)}/odd"))) == [(b"odd", 0)]
    (found,) = locate([f"{store.root(scheme)}/odd/c&d/a b%20#?*[é]+=.jpg"], bool, "files")
    assert found.head() == b"odd"


def test_markers_of_folders_are_folders(store, tmp_path):
    for name in ("marked/", "marked/a/", "marked/b/", "marked/c/"):
        store.put(name, b"")
        (tmp_path / name).mkdir()
    for name in ("marked/a/1.jpg", "marked/c/2.jpg"):
        store.put(name, name.encode())
        (tmp_path / name).write_text(name)
    found = [
        pairs(read(lambda r=root: fn.readers.file(file_root=f"{r}/marked"))) for root in (store.url, tmp_path)
    ]
    assert found[0] == found[1]
    assert [file.path for file in locate(["s3://data/marked/a"], bool, "files")] == [
        "s3://data/marked/a/1.jpg"
    ]


def test_a_name_that_cannot_be_asked_for_is_explained(store):
    store.put("tar//stray", b"x")
    with pytest.raises(DatasetError, match=r"tar//stray.*Rename it"):
        tars("s3://data/tar")
    assert tars("s3://data/tar/part-{000..002}.tar") == DATA


@pytest.mark.parametrize("scheme", BUCKETS)
@pytest.mark.parametrize("pattern", ["many/*.bin", "many/{0000..2499}.bin"])
def test_a_listing_spares_a_request_for_each_object(scheme, pattern, store):
    for number in range(2500):
        store.put(f"many/{number:04}.bin", b"%d" % number)
    found = locate([f"{store.root(scheme)}/{pattern}"], bool, "files")
    assert store.requests == 3
    assert (len(found), found[1234].head()) == (2500, b"1234")


def test_a_few_names_do_not_list_a_large_folder_and_need_no_leave_to_list(store):
    for number in range(5000):
        store.put(f"many/{number:04}.bin", b"x")
    names = ["s3://data/many/{0000,2000,4999}.bin"]
    assert len(locate(names, bool, "files")) == 3 and store.requests <= 4
    store.before = lambda method, key, query, headers: 403 if key is None else None
    assert len(locate(names, bool, "files")) == 3


@pytest.mark.parametrize("name", ["tfrecord", "recordio", "folder"])
def test_a_batchs_requests_overlap_and_number_one_a_sample(name, store):
    program = open_program(lambda: ON_DISK[name].read(f"s3://data/{name}"))
    store.reset_counts()
    meeting = threading.Barrier(3)  # No request is answered until all are waiting.
    store.before = lambda *request: meeting.wait(30) and None
    assert pairs(read_program(program, [0, 4, 8])) == DATA[::4]
    assert store.requests == 3


def test_a_large_range_comes_in_pieces_side_by_side(store):
    data = np.random.default_rng(0).bytes(20 << 20)
    file = locate_one(store.put("large", data), "file")
    meeting = threading.Barrier(3)
    store.before = lambda *request: meeting.wait(30) and None
    assert RemoteStore(file.remote, [file.path], [file.version]).read_one(0, 5, len(data) - 9) == data[5:-4]


def test_a_second_start_fetches_no_shard(store):
    for _ in range(2):
        store.reset_counts()
        assert open_program(lambda: ON_DISK["tar"].read("s3://data/tar")).length == 9
    assert store.bytes_sent == 0


def counted_file(data, spans):
    def fetch(start, count):
        assert 0 <= start < start + count <= len(data)
        spans.append(count)
        return data[start : start + count]

    return RemoteFile(fetch, len(data))


@given(st.lists(st.tuples(st.integers(-300_000, 300_000), st.integers(0, 100_000)), max_size=20))
def test_a_remote_file_reads_as_a_file_does(moves):
    data = np.arange(150_000, dtype=np.int32).view(np.uint8)
    file = counted_file(data, [])
    for skip, size in moves:
        place = file.seek(max(file.tell() + skip, 0))
        assert file.read(size) == data[place : place + size].tobytes()


@pytest.mark.parametrize(("member", "most_share", "most_requests"), [(500_000, 0.04, 400), (100_000, 1, 50)])
def test_a_remote_file_hops_over_large_members_and_reads_through_small_ones(
    member, most_share, most_requests
):
    file = counted_file(data := np.zeros(200_000_000, np.uint8), spans := [])
    for start in range(0, len(data), member):
        file.seek(start)
        file.read(512)
    assert sum(spans) <= most_share * len(data) and len(spans) <= most_requests


@pytest.mark.parametrize("name", ["caffe", "tar", "tfrecord", "recordio", "parquet", "arrow"])
def test_an_object_that_is_replaced_within_a_second_is_noticed(name, store, tmp_path):
    def publish(data, folder):
        url = store.put_folder(written(name, tmp_path / folder, data), "replaced")
        return open_program(lambda: ON_DISK[name].read(url))

    other = [(payload[::-1], label) for payload, label in DATA]
    before, after = publish(DATA, "old"), publish(other, "new")
    with pytest.raises(DatasetError, match=r"s3://data/replaced/.*replaced or changed"):
        read_program(before)
    assert pairs(read_program(after)) == other


@pytest.mark.parametrize("scheme", [*BUCKETS, "http"])
@pytest.mark.parametrize("server", ["heeds the condition", "ignores it", "has weak tags"])
def test_a_read_is_conditional(scheme, server, store):
    if server == "ignores it":
        store.honours.remove("If-Match")
    if server == "has weak tags":
        store.edit = lambda headers: headers.update(ETag="W/" + headers["ETag"])
    store.put("a", b"old")
    file = locate_one(f"{store.root(scheme)}/a", "file")
    assert file.head() == b"old"
    store.put("a", b"new")
    with pytest.raises(DatasetError, match="replaced or changed"):
        file.head()
    assert (store.log[-1].status == 412) == (
        server != "ignores it" and (scheme, server[:3]) != ("http", "has")
    )


def test_the_hub_is_read_at_the_commit_that_was_listed(store):
    store.put("a", b"old")
    file = locate_one("hf://datasets/owner/data@refs/convert/parquet/a", "file")
    store.put("README.md", b"news")
    assert locate_one(file.path, "file").identity == file.identity
    store.put("a", b"new")
    assert (file.head(), locate_one(file.path, "file").head()) == (b"old", b"new")
    assert locate_one(f"hf://datasets/owner/data@{file.version}/a", "file").head() == b"old"
    store.reset_counts()
    assert file.head() == b"old" and store.requests == 1  # The redirect is remembered,
    store.before = lambda *request: 403 if store.requests == 1 else None
    assert file.head() == b"old" and store.requests == 4  # until it expires.


@pytest.mark.parametrize("scheme", SCHEMES)
def test_what_is_missing_is_named(scheme, store):
    root = store.root(scheme)
    with pytest.raises(SampleError, match=rf"{root}/folder/none.jpg .*no such file"):
        read(lambda: fn.readers.file(file_root=f"{root}/folder", files=["none.jpg"]))
    for path in (f"{root}/none.rec", f"{root}2/a.rec"):
        with pytest.raises(DatasetError, match=f"There is no file or folder {path}"):
            read(lambda path=path: fn.readers.mxnet(path=path))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_only_buckets_are_written_to(scheme, store):
    url = f"{store.root(scheme)}/new/index.json"
    if scheme in BUCKETS:
        Remote().write(url, b"{}")
        assert locate_one(url, "index").text() == "{}"
    else:
        with pytest.raises(DatasetError, match="Name a folder or a bucket"):
            Remote().write(url, b"{}")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_refused_and_does_not_hang(store):
    in_bucket, on_web = (locate_one(f"{store.root(it)}/tar/part-000.tar", "file") for it in ("s3", "http"))
    head = in_bucket.head()

    def child():
        assert on_web.head() == head
        with pytest.raises(DatasetError, match=r'forked.*"spawn"'):
            in_bucket.head()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(30)
    assert (process.exitcode, in_bucket.head()) == (0, head)
