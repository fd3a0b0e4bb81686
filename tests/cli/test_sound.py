"""The commands on sound."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from raydali.cli.checks import MACHINE_CHECKS, Finding
from support import containers
from support.sounds import encode, voice

FILES = {
    "cat/a.wav": encode(voice(8000, 2), "WAV", rate=8000),
    "cat/b.mp3": encode(voice(32000), "MP3"),
    "dog/c.flac": encode(voice(48000)),
}


@pytest.fixture
def folder(tmp_path):
    for name, file in FILES.items():
        containers.write(tmp_path / "sounds" / name, file)
    containers.write(tmp_path / "shard.tar", containers.tar_bytes(list(FILES.items())))
    rows = [{"audio": {"bytes": file, "path": name}, "text": name} for name, file in FILES.items()]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "table.parquet")
    entries = [{"audio_filepath": f"sounds/{name}", "offset": 1e-9, "text": name} for name in FILES]
    (tmp_path / "train.json").write_text("\n".join(map(json.dumps, entries)))
    return tmp_path


@pytest.mark.parametrize("name", ["sounds", "shard.tar", "table.parquet", "train.json"])
def test_each_format_is_scanned_and_shown(command, folder, name):
    report = command("scan", folder / name, "--json").json
    assert (report["ok"], report["good"]) == (True, 3)
    assert report["sound"]["kinds"] == {"WAV": 1, "MP3": 1, "FLAC": 1}
    assert report["sound"]["seconds"] == {"total": 6, "min": 1, "median": 2, "max": 3}
    assert (report["sound"]["rates"], report["sound"]["channels"]) == (
        {"16000": 2, "8000": 1},
        {"1": 2, "2": 1},
    )
    shown = command("preview", folder / name, "-o", folder / "sheet.png", "--json").json["samples"]
    labels = {"sounds": ["cat", "cat", "dog"], "train.json": list(FILES)}.get(name, [""] * 3)
    assert sorted(sample["label"] for sample in shown) == labels


def test_scan_names_a_bad_sound(command, folder):
    containers.write(folder / "sounds/dog/cut.wav", FILES["cat/a.wav"][:999])
    containers.write(folder / "sounds/dog/page.mp3", b"Not found")
    status, out, _ = command("scan", folder / "sounds")
    assert status == 1
    assert "1.00 to 3.00 s, median 2.00 s; 6.0 s in all" in out
    assert "cut.wav (sample 3): it is truncated" in out
    assert "page.mp3 (sample 4): it is no sound file" in out
    assert "image" not in out.lower()


def test_a_pipelines_waveforms_and_spectrograms_are_drawn(command, folder):
    (folder / "speech.py").write_text(f"""
from raydali import fn, pipeline_def

@pipeline_def
def speech():
    sound, rate = fn.decoders.audio(fn.readers.file(file_root={str(folder / "sounds")!r})[0], downmix=True)
    return sound, fn.to_decibels(fn.spectrogram(sound, layout="tf")), rate
""")
    outcome = command("preview", f"{folder}/speech.py:speech", "-n", 1, "-o", folder / "sheet.png", "--json")
    assert outcome.json["samples"][0]["label"] == "8000"
    sheet = np.asarray(Image.open(folder / "sheet.png").convert("L"))
    waveform, spectrogram = sheet[120:232, 8:232], sheet[120:232, 232:456]
    assert waveform[56].mean() > 150 > waveform[3].mean()
    assert spectrogram[-8:].mean() > spectrogram[:8].mean() + 20  # The chirp is low.


def test_bench_computes_features(command, folder):
    arguments = "--actors", 0, "--batch-size", 2, "--seconds", 0.01, "--device", "cpu", "--json"
    report = command("bench", folder / "sounds", *arguments).json
    assert report["stage_seconds"]["audio"] > 0
    assert not any(report["images"].values())


def test_doctor_tries_a_tone():
    (check,) = (check for check in MACHINE_CHECKS if check.name == "Audio")
    finding = check.run([Finding("CPU", "ok", "")])
    assert (finding.status, "soundfile" in finding.detail) == ("ok", True)
