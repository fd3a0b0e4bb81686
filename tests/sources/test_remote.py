"""Object stores: moto's S3 server, and a stand-in for Google's, both on loopback."""

import collections
import http.server
import json
import logging
import multiprocessing
import os
import pickle
import threading
import urllib.parse

import numpy as np
import pytest
from pyarrow import fs

from raydali import DistributedIterator, SampleError, fn
from raydali.errors import DatasetError
from support.formats import ON_DISK, open_program, pairs, pipeline_of, read, read_program, samples, written

DATA = samples(9, classes=3)


class Weather:
    """Sits in front of the S3 server, and makes its answers to GET late or wrong."""

    def __init__(self, application):
        self.application = application
        self.clear()

    def clear(self):
        self.failures, self.status, self.meeting, self.gets = 0, "503 Slow Down", None, collections.Counter()

    def __call__(self, request, start_response):
        if request["REQUEST_METHOD"] == "GET":
            key = request["PATH_INFO"], request["QUERY_STRING"], request.get("HTTP_RANGE")
            self.gets[key] += 1
            if self.meeting:
                self.meeting.wait(30)
            if self.gets[key] <= self.failures:
                start_response(self.status, [("Content-Length", "1000" if self.status[0] == "2" else "0")])
                return []
        return self.application(request, start_response)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    root = tmp_path_factory.mktemp("bucket")
    for name in ON_DISK:
        written(name, root / name, DATA)
    return root


@pytest.fixture(scope="module")
def confined():
    """Leaves a client no endpoint, credentials or metadata service to fall back to."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_SESSION_TOKEN", "RAYDALI_ANONYMOUS"):
            patch.delenv(name, raising=False)
        settings = {
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": "/dev/null",
            "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
            "NO_GCE_CHECK": "true",
            "no_proxy": "127.0.0.1",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        yield patch


@pytest.fixture(scope="module")
def s3_server(local, confined):
    moto = pytest.importorskip("moto.moto_server.werkzeug_app")
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    weather = Weather(moto.create_backend_app("s3"))
    server = make_server("127.0.0.1", 0, weather, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.port}"
    confined.setenv("AWS_ENDPOINT_URL", endpoint)
    store = fs.S3FileSystem(
        access_key="test",
        secret_key="test",
        region="us-east-1",
        endpoint_override=endpoint,
        allow_bucket_creation=True,
    )
    store.create_dir("data")
    for path in filter(lambda path: path.is_file(), local.rglob("*")):
        with store.open_output_stream(f"data/{path.relative_to(local)}", compression=None) as file:
            file.write(path.read_bytes())
    yield weather
    server.shutdown()


@pytest.fixture
def s3(s3_server):
    s3_server.clear()
    return s3_server


@pytest.fixture(scope="module")
def gs(local, confined):
    """Answers the three requests of Cloud Storage's JSON API that reading takes."""
    objects = {
        str(path.relative_to(local)): path.read_bytes() for path in sorted(local.rglob("*")) if path.is_file()
    }

    def metadata(name):
        return {"name": name, "bucket": "data", "size": str(len(objects[name])), "generation": "1"}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            url = urllib.parse.urlsplit(self.path)
            query = dict(urllib.parse.parse_qsl(url.query))
            name = urllib.parse.unquote(url.path.partition("/b/data/o/")[2])
            if url.path.endswith("/o"):
                names = [name for name in objects if name.startswith(query.get("prefix", ""))]
                self.answer(200, json.dumps({"items": list(map(metadata, names))}).encode())
            elif name not in objects:
                self.answer(404, b"{}")
            elif query.get("alt") != "media":
                self.answer(200, json.dumps(metadata(name)).encode())
            else:
                first, last = self.headers.get("Range", "=0-").partition("=")[2].split("-")
                self.answer(200, objects[name][int(first) : int(last or 1 << 40) + 1])

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        # pyarrow's client holds the GIL during some requests, so a thread could not answer them.
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
        process.start()
        confined.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{server.server_port}")
        yield
        process.kill()
        process.join()


@pytest.mark.parametrize("name", ON_DISK)
def test_each_format_reads_from_s3_as_from_disk(name, s3, local):
    form = ON_DISK[name]
    remote, on_disk = (open_program(lambda r=root: form.read(f"{r}/{name}")) for root in ("s3://data", local))
    assert pairs(read_program(remote)) == form.expected(DATA)
    assert remote.fingerprint(remote.ordering()) == on_disk.fingerprint(on_disk.ordering())


@pytest.mark.parametrize("name", ["folder", "tar", "tfrecord.gz", "parquet"])
def test_google_cloud_storage(name, gs):
    assert pairs(read(lambda: ON_DISK[name].read(f"gs://data/{name}"))) == DATA


def test_globs_ranges_and_a_mix_with_local_files(s3, local):
    mixed = [local / "tar/part-000.tar", "s3://data/tar.gz/part-001.tar.gz", "s3://data/tar/part-002.tar"]
    for path in ("s3://data/tar/*.tar", "s3://data/ta?/part-{000..002}.tar", mixed):
        assert pairs(read(lambda path=path: ON_DISK["tar"].read(path))) == DATA
    files = ["s3://data/folder/00/0000.jpg", local / "folder/00/0001.jpg"]
    assert pairs(read(lambda: fn.readers.file(files=files, labels=[0, 0]))) == DATA[:2]
    assert pairs(read(lambda: fn.io.file.read(fn.readers.dataset(source=files)))) == [DATA[0][0], DATA[1][0]]


@pytest.mark.parametrize("name", ["tfrecord", "recordio", "folder"])
def test_a_batchs_requests_overlap_and_number_one_a_sample(name, s3):
    program = open_program(lambda: ON_DISK[name].read(f"s3://data/{name}"))
    s3.clear()
    s3.meeting = threading.Barrier(9)  # No request is answered until all are waiting.
    assert pairs(read_program(program)) == DATA
    assert s3.gets.total() == 9


def test_a_second_start_fetches_no_shard(s3):
    for _ in range(2):
        s3.clear()
        assert open_program(lambda: ON_DISK["tar"].read("s3://data/tar")).length == 9
    assert [path for path, _, _ in s3.gets if path.endswith(".tar")] == []


@pytest.mark.parametrize("status", ["503 Slow Down", "500 Internal Server Error", "206 Partial Content"])
@pytest.mark.parametrize("name", ["tar", "folder"])
def test_passing_errors_and_cut_answers_are_retried(name, status, s3):
    program = open_program(lambda: ON_DISK[name].read(f"s3://data/{name}"))
    s3.clear()
    s3.failures, s3.status = 2, status
    assert pairs(read_program(program, [0, 8])) == DATA[::8]


@pytest.mark.parametrize(
    ("status", "tries", "message"),
    [("503 Slow Down", 4, "Tried 4 times"), ("403 Forbidden", 1, "credentials")],
)
def test_lasting_errors_are_raised_and_never_replaced(s3, status, tries, message):
    pipeline = pipeline_of(lambda: ON_DISK["folder"].read("s3://data/folder"))
    with DistributedIterator(pipeline, ["data", "label"], actors=0, on_error="replace") as batches:
        s3.clear()
        s3.failures, s3.status = np.inf, status
        with pytest.raises(DatasetError, match=f"s3://data/folder/00/0000.jpg: .*{message}"):
            next(iter(batches))
        assert [count for key, count in s3.gets.items() if key[0].endswith("0000.jpg")] == [tries]


@pytest.mark.parametrize("name", ["caffe", "tar", "tfrecord", "recordio", "parquet", "arrow"])
def test_an_object_that_is_replaced_within_a_second_is_noticed(name, s3, tmp_path):
    store = fs.S3FileSystem(
        access_key="test",
        secret_key="test",
        region="us-east-1",
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
    )

    def publish(data, folder):
        for path in written(name, tmp_path / folder, data).iterdir():
            with store.open_output_stream(f"data/replaced/{name}/{path.name}", compression=None) as file:
                file.write(path.read_bytes())
        return open_program(lambda: ON_DISK[name].read(f"s3://data/replaced/{name}"))

    other = [(payload[::-1], label) for payload, label in DATA]
    before, after = publish(DATA, "old"), publish(other, "new")
    with pytest.raises(DatasetError, match=f"s3://data/replaced/{name}/.*replaced or changed"):
        read_program(before)
    assert pairs(read_program(after)) == other


def test_what_is_missing_is_named(s3):
    with pytest.raises(SampleError, match=r"s3://data/folder/none.jpg .*no such file"):
        read(lambda: fn.readers.file(file_root="s3://data/folder", files=["none.jpg"]))
    with pytest.raises(DatasetError, match=r"There is no file or folder s3://data/none.rec"):
        read(lambda: fn.readers.mxnet(path="s3://data/none.rec"))


@pytest.mark.parametrize("name", ["folder", "tar", "parquet"])
def test_credentials_are_not_pickled(name, s3, local, monkeypatch):
    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(variable, "confidential")
    for root in ("s3://data", local):
        pickled = pickle.dumps(open_program(lambda root=root: ON_DISK[name].read(f"{root}/{name}")))
        assert b"confidential" not in pickled
        assert pairs(read_program(pickle.loads(pickled))) == ON_DISK[name].expected(DATA)
