"""`raydali doctor`, and the commands that use a cluster."""

import socket

import pytest

from raydali.cli import checks, doctor
from raydali.cuda.device import gpu_count
from support.clusters import loopback_cluster
from support.images import encode, picture, write_files


def statuses(node):
    return {check["name"]: check["status"] for check in node["checks"]}


def test_a_sound_machine_passes(command):
    outcome = command("doctor", "--no-ray", "--json")
    found = statuses(outcome.json["nodes"][0])
    assert (outcome.status, found["CPU"]) == (0, "ok")
    assert found["GPU"] == found["Driver"] == found["CuPy"] == ("ok" if gpu_count() else "skipped")


@pytest.mark.gpu
def test_the_gpus_software_is_tried(command):
    found = statuses(command("doctor", "--json").json["nodes"][0])
    assert {found[name] for name in ("GPU", "Driver", "CuPy", "nvJPEG", "NVDEC", "CUDA IPC", "Ray")} == {"ok"}


def test_a_warning_says_what_mends_it_and_is_no_failure(command, monkeypatch):
    monkeypatch.setattr(checks, "_ENOUGH_SHARED_BYTES", 1 << 60)
    status, text, _ = command("doctor", "--no-ray")
    assert status == 0
    assert "--shm-size" in text


def test_a_gpu_that_cuda_cannot_find_is_a_failure(command, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(checks, "_has_nvidia_card", lambda: True)
    monkeypatch.setattr(checks, "gpu_count", lambda: 0)
    status, text, _ = command("doctor", "--no-ray")
    assert status == 1
    assert all(part in text for part in ("CUDA finds none", "nvidia-smi", "not ready"))


@pytest.mark.parametrize("name", ["doctor", "scan"])
def test_an_address_without_a_cluster_is_refused(command, image_folder, name):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        status, _, err = command(name, *[image_folder] * (name == "scan"), "--address", address)
    assert status == 1
    assert f"No Ray cluster answers at {address}" in err


@pytest.fixture(scope="class")
def cluster():
    """A head without CPUs, and a worker that claims a GPU whether or not it has one."""
    with loopback_cluster([{"num_cpus": 0, "num_gpus": 0}, {"num_cpus": 1, "num_gpus": 1}]) as started:
        yield started


class TestOnACluster:
    def test_doctor_asks_every_node(self, command, cluster):
        outcome = command("doctor", "--address", cluster.address, "--json")
        found = [statuses(node) for node in outcome.json["nodes"]]
        assert [(node["CPU"], node["Ray"]) for node in found] == [("ok", "ok")] * 2
        false_claims = sum(node.get("Ray's GPUs") == "failed" for node in found)
        assert false_claims == outcome.status == (0 if gpu_count() else 1)

    def test_doctor_reports_nodes_that_lack_raydali(self, command, cluster, monkeypatch):
        answer = "", "No module named raydali"
        monkeypatch.setattr(doctor, "_portable_examiner", lambda: lambda has_gpu, seconds: answer)
        status, text, _ = command("doctor", "--address", cluster.address)
        assert status == 1
        assert text.count("No module named raydali") == text.count("pip install") == 2

    def test_doctor_tries_an_actor(self, command, cluster):
        assert statuses(command("doctor", "--json").json["nodes"][0])["Ray"] == "ok"

    def test_scan_finds_every_bad_sample(self, command, cluster, tmp_path):
        good = encode(picture(20, 20))
        files = write_files(
            tmp_path / "class", [b"junk" if number % 40 == 9 else good for number in range(100)]
        )
        outcome = command("scan", tmp_path, "--address", cluster.address, "--json")
        assert (outcome.status, outcome.json["on_cluster"], outcome.json["good"]) == (1, True, 97)
        assert [sample["name"] for sample in outcome.json["bad"]] == files[9::40]

    def test_bench_runs_an_actor(self, command, cluster, image_folder):
        report = command("bench", image_folder, "--seconds", 0.05, "--batch-size", 4, "--json").json
        assert report["actors"] == 1
        assert report["transport"] in ("object_store", "ipc")
        assert sum(report["images"].values()) == report["samples"] > 0
