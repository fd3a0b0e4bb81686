"""NeMo's manifests, and sound in the other readers."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raydali import DistributedIterator, data, fn, ops, pipeline_def
from raydali.errors import DatasetError, SampleError, StateError
from support import containers
from support.clusters import shared_ray  # noqa: F401
from support.running import assert_same, run, run_dali
from support.sounds import by_ffmpeg, decoded, encode, voice

FILES = {f"{n}.flac": encode(voice(4000 * (1 + n % 4), 1 + n % 2, n)) for n in range(8)}
ENTRIES = [
    {"audio_filepath": f"clips/{n}.flac", "duration": (1 + n % 4) / 4, "text": f"café {n}"} for n in range(8)
]


def lines(entries, **options):
    return "".join(json.dumps(entry, ensure_ascii=False, **options) + "\n" for entry in entries)


@pytest.fixture
def folder(tmp_path):
    for name, file in FILES.items():
        containers.write(tmp_path / "clips" / name, file)
    (tmp_path / "train.json").write_text(lines(ENTRIES), "utf-8")
    return tmp_path


def utterances(manifest, batch_size, **arguments):
    @pipeline_def(batch_size=batch_size)
    def pipeline():
        sound, _, text = fn.readers.nemo_asr(manifest_filepaths=manifest, **arguments)
        return {"sound": sound, "text": text}

    return pipeline()


def epoch_of(pipeline, **settings):
    with DistributedIterator(pipeline, **{"actors": 0, "ragged": ["sound"], **settings}) as batches:
        return list(batches)


@pytest.mark.parametrize(
    "arguments",
    [
        {"read_idxs": True},
        {"downmix": False, "read_sample_rate": False, "min_duration": 0.3, "max_duration": 0.8},
        {"sample_rate": 32000.0, "read_text": False, "read_sample_rate": False, "read_idxs": True},
    ],
    ids=str,
)
def test_it_agrees_with_dali(folder, arguments):
    entries = [{"audio_filepath": "clips/1.flac", "duration": 0.4}]
    entries += [] if "min_duration" in arguments else [{"audio_filepath": "clips/2.flac"}]  # DALI drops it.
    entries += [
        {"audio_filepath": "clips/3.flac", "offset": at, "duration": 0.4321} for at in (0, 0.12345, 0.5)
    ]
    whole = [it | {"audio_filepath": str(folder / it["audio_filepath"])} for it in entries + ENTRIES]
    paths = [str(folder / name) for name in ("a.json", "b.json")]
    containers.write(folder / "a.json", lines(whole[:7]).encode())
    containers.write(folder / "b.json", lines(whole[7:]).encode())

    def define(dali):
        return tuple(dali.fn.readers.nemo_asr(manifest_filepaths=paths, **arguments))

    assert_same(run(define, 7), run_dali(define, 7), 1e-5)


@pytest.mark.parametrize(
    "content",
    [
        lines(ENTRIES).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lines(ENTRIES).encode("utf-16"),
        lines(ENTRIES[:3]).encode("utf-8-sig") + lines(ENTRIES[3:]).strip().encode("utf-8-sig"),
        lines(ENTRIES, indent=2).encode(),
        json.dumps(ENTRIES).encode(),
        gzip.compress(lines(ENTRIES).encode()),
        lines(
            it | {"duration": str(it["duration"]), "offset": None, "lang": ["fr"]} for it in ENTRIES
        ).encode(),
        lines(
            {"audio_filename": it["audio_filepath"], "text": it["text"], "duration": 0} for it in ENTRIES
        ).encode(),
    ],
    ids=["Windows", "PowerShell", "joined", "indented", "array", "gzip", "strings", "old key"],
)
def test_manifests_as_people_save_them(folder, content):
    containers.write(folder / "saved.json", content)
    (batch,) = epoch_of(utterances(folder / "saved.json", 8))
    assert batch["text"] == [entry["text"] for entry in ENTRIES]
    assert_same([batch["sound"]], [[decoded(file, downmix=True)[0] for file in FILES.values()]])


def test_paths_may_count_from_the_working_folder(folder, monkeypatch):
    containers.write(folder / "lists/train.json", lines(ENTRIES).encode())
    monkeypatch.chdir(folder)
    reader = ops.NemoAsrReader(manifest_filepaths="lists/*.json", read_text=False, read_sample_rate=False)
    assert [len(sound) for sound in run(lambda _: reader(), 2)[0]] == [4000, 8000]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"audio_filepath": "a.wav", "text": "cut', "line 9 .* not JSON"),
        ('{"path": "a.wav"}', "line 9 .* among the keys path"),
        ('{"audio_filepath": "a.wav", "duration": "long"}', "line 9 .* `duration` is 'long'"),
        ("17", "line 9 .* not a JSON object"),
    ],
)
def test_a_bad_line_is_named(folder, line, reason):
    (folder / "train.json").write_text(lines(ENTRIES) + line, "utf-8")
    with pytest.raises(DatasetError, match=reason):
        utterances(folder / "train.json", 2).build()


@pytest.mark.parametrize("form", ["WAV", "FLAC", "OGG", "MP3", "M4A"])
def test_segments_are_those_of_the_whole_file(tmp_path, form):
    file = by_ffmpeg(voice(64000), "ipod", "aac") if form == "M4A" else encode(voice(64000), form)
    containers.write(tmp_path / "long", file)
    entries = [{"audio_filepath": "long", "offset": offset, "duration": 1} for offset in (0, 1.25, 2.5, 3.5)]
    (tmp_path / "parts.json").write_text(lines(entries))
    (batch,), whole = epoch_of(utterances(tmp_path / "parts.json", 4)), decoded(file, downmix=True)[0]
    assert_same([batch["sound"]], [[whole[at : at + 16000] for at in (0, 20000, 40000, 56000)]], 1e-6)


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"audio_filepath": "gone.wav"}, "gone.wav .sample 8.: no such file"),
        ({"audio_filepath": "gone.wav", "offset": 2}, "gone.wav from 2 s .sample 8.: no such file"),
        ({"audio_filepath": "clips/0.flac", "offset": 9}, "no sound at 9 s"),
        ({"audio_filepath": "train.json"}, "train.json .sample 8.: it is no sound file"),
    ],
)
def test_a_bad_utterance_is_named_or_replaced_with_its_text(folder, entry, reason):
    (folder / "train.json").write_text(lines([ENTRIES[0] | {"offset": 1e-9}, *ENTRIES[1:], entry]), "utf-8")
    with pytest.raises(SampleError, match=reason):
        epoch_of(utterances(folder / "train.json", 9))
    (batch,) = epoch_of(utterances(folder / "train.json", 9), on_error="replace")
    stand_in = batch["text"].index(batch["text"][8])
    assert stand_in < 8
    np.testing.assert_array_equal(batch["sound"][8], batch["sound"][stand_in])


@pytest.mark.usefixtures("shared_ray")
def test_buckets_of_durations_in_an_actor_and_resumed_on_other_ranks(folder):
    def pipeline(batch_size):
        return utterances(
            folder / "train.json", batch_size, random_shuffle=True, bucket_by="duration", bucket_size=2
        )

    expected = epoch_of(pipeline(2), actors=1)
    assert [len({*map(len, batch["sound"])}) for batch in expected] == [1] * 4
    with DistributedIterator(pipeline(2), actors=0) as batches:
        next(iter(batches))
        state = batches.state_dict()
    for rank in range(2):
        with DistributedIterator(pipeline(1), actors=0, rank=rank, world_size=2) as batches:
            batches.load_state_dict(state)
            rest = [batch["sound"][0] for batch in batches]
        assert_same([rest], [[batch["sound"][rank] for batch in expected[1:]]])
    (folder / "train.json").write_text(lines(it | {"text": "other"} for it in ENTRIES))
    with DistributedIterator(pipeline(2), actors=0) as batches, pytest.raises(StateError):
        batches.load_state_dict(state)


def test_folders_archives_and_tables_all_yield_sound(tmp_path):
    files = {
        "a.mp3": encode(voice(), "MP3"),
        "b.opus": encode(voice(), "OGG", "OPUS"),
        "c.m4a": by_ffmpeg(voice(), "ipod", "aac"),
        "d.wav": encode(voice(), "WAV"),
    }
    for name, file in {**files, "notes.txt": b"no sound"}.items():
        containers.write(tmp_path / "sounds/dog" / name, file)
    containers.write(tmp_path / "shard.tar", containers.tar_bytes(list(files.items())))
    column = [{"bytes": file, "path": name} for name, file in files.items()]
    pq.write_table(pa.table({"audio": column}), tmp_path / "table.parquet")
    for read in (
        lambda: fn.readers.file(file_root=tmp_path / "sounds")[0],
        lambda: fn.readers.dataset(source=data.folder(tmp_path / "sounds"), fields="image"),
        lambda: fn.readers.webdataset(paths=tmp_path / "shard.tar", ext="mp3;opus;m4a;wav"),
        lambda: fn.readers.parquet(path=tmp_path / "table.parquet", columns="audio"),
    ):
        found = run(lambda _, read=read: fn.audio_decoder(read())[0], 4)
        assert_same(found, [[decoded(file)[0] for file in files.values()]])
