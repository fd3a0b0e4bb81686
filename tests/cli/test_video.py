"""The commands on video."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from raydali.cli.checks import MACHINE_CHECKS, Finding
from support import containers
from support.videos import write


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, files = tmp_path_factory.mktemp("videos"), {}
    for name, codec, frames in (
        ("run/a.mp4", "libx264", 20),
        ("run/b.avi", "mpeg4", 30),
        ("sit/c.webm", "libvpx-vp9", 10),
    ):
        (path := root / "videos" / name).parent.mkdir(parents=True, exist_ok=True)
        files[name] = write(path, codec, frames).read_bytes()
    (root / "videos/sit/notes.txt").write_text("quiet")
    containers.write(root / "shard.tar", containers.tar_bytes(list(files.items())))
    rows = [{"video": {"bytes": file, "path": name}, "label": 1} for name, file in files.items()]
    pq.write_table(pa.Table.from_pylist(rows), root / "table.parquet")
    (root / "list.txt").write_text(
        "videos/run/a.mp4 0\nvideos/run/b.avi 0 0 3\nvideos/sit/c.webm 1 0:00 0:01\n"
    )
    return root


FORMS = {
    "videos": "video folder",
    "list.txt": "video list",
    "shard.tar": "WebDataset",
    "table.parquet": "Parquet",
}


@pytest.mark.parametrize("name", FORMS)
def test_scan_and_preview(command, folder, name, tmp_path):
    report = command("scan", folder / name, "--json").json
    assert (report["format"], report["good"], report["ok"]) == (FORMS[name], 3, True)
    assert report["video"]["codecs"] == {"h264": 1, "mpeg4": 1, "vp9": 1}
    assert report["video"]["seconds"] == pytest.approx({"min": 1, "median": 2, "max": 3})
    assert report["skipped"] == ({".txt": 1} if name == "videos" else {})
    sheet = tmp_path / "sheet.png"
    assert (
        len(command("preview", folder / name, "-n", 1, "--cell", 50, "-o", sheet, "--json").json["samples"])
        == 1
    )
    with Image.open(sheet) as picture:
        assert picture.width // 50 == 4


def test_scan_names_a_bad_video(command, folder, tmp_path):
    (tmp_path / "cut.avi").write_bytes((folder / "videos/run/b.avi").read_bytes()[:-2000])
    (tmp_path / "whole.mp4").write_bytes((folder / "videos/run/a.mp4").read_bytes())
    outcome = command("scan", tmp_path)
    assert outcome.status == 1
    assert "cut.avi (sample 0): the video is truncated" in outcome.out and "1 h264" in outcome.out
    assert command("scan", tmp_path / "whole.mp4", "--json").json["format"] == "video file"


def test_bench_loads_clips(command, folder):
    report = command("bench", folder / "videos", "--seconds", 0.01, "--actors", 0, "--json").json
    assert report["batch_size"] == 8 and report["stage_seconds"]["video"] > 0


def test_doctor_tries_a_clip():
    (check,) = (check for check in MACHINE_CHECKS if check.name == "Video")
    finding = check.run([Finding("CPU", "ok", "")])
    assert (finding.status, "FFmpeg" in finding.detail) == ("ok", True), finding
