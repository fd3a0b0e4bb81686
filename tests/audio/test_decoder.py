"""`fn.decoders.audio` on files as programs really write them."""

import ctypes
import functools
import gc
import io
import itertools
import struct
import sys

import av
import numpy as np
import psutil
import pytest

from raydali import DistributedIterator, fn, pipeline_def, types
from raydali.cpu.audio import decode as decoder
from raydali.cpu.audio.containers import BadSoundError
from raydali.errors import OperatorError, SampleError
from support import containers
from support.images import encode as encode_image
from support.running import assert_same, real_dali, run, run_dali
from support.sounds import by_ffmpeg, decoded, decoding, encode, voice

MONO, STEREO = voice(24000), voice(24000, 2)
WAV, FLAC, MP3 = (encode(STEREO, form) for form in ("WAV", "FLAC", "MP3"))
ID3 = b"ID3\x03\0\0\0\0\x02\x2c" + bytes(300)
KINDS = {
    "WAV": WAV,
    "RF64": encode(STEREO, "RF64"),
    "AIFF": encode(STEREO, "AIFF"),
    "NIST": encode(STEREO, "NIST"),
    "Wave64": encode(STEREO, "W64"),
    "AU": encode(STEREO, "AU"),
    "CAF": encode(STEREO, "CAF"),
    "FLAC": FLAC,
    "Ogg FLAC": by_ffmpeg(STEREO, "ogg", "flac"),
    "Vorbis": encode(STEREO, "OGG"),
    "Opus": encode(STEREO, "OGG", "OPUS"),
    "MP3": MP3,
    "M4A": by_ffmpeg(STEREO, "ipod", "aac"),
    "MKV": by_ffmpeg(STEREO, "matroska", "flac", video="mpeg4"),
    "AVI": by_ffmpeg(STEREO, "avi", "pcm_s16le", video="mpeg4"),
}


def assert_sounds_like(samples, original):
    assert samples.shape == original.shape
    assert (samples - original).std() < 0.2 * original.std()  # A shift of three samples would be more.


@pytest.mark.parametrize(
    ("arguments", "tolerance"),
    [
        ({}, 1e-4),
        ({"downmix": True}, 1e-4),
        ({"sample_rate": 48000.0}, 1e-3),
        ({"sample_rate": 11025.0, "downmix": True, "quality": 75.0}, 2e-3),
        ({"dtype": "INT16"}, 2),
        ({"dtype": "INT32", "downmix": True}, 2e5),
    ],
    ids=str,
)
def test_it_agrees_with_dali(arguments, tolerance):
    files = [encode(voice(900, 6), "WAV", subtype) for subtype in ("PCM_U8", "PCM_24", "PCM_32", "ULAW")]
    files += [encode(voice(999, 8), "FLAC", "PCM_24", 22050), encode(MONO, "NIST"), WAV, FLAC]
    files += [KINDS["Vorbis"], KINDS["Opus"]]

    def define(dali):
        typed = {name: getattr(dali.types, it) if name == "dtype" else it for name, it in arguments.items()}
        return decoding(files, **typed, **({"antialias": False} if dali.fn is fn else {}))(dali)

    real_dali()
    assert_same(run(define, len(files)), run_dali(define, len(files)), tolerance)


@pytest.mark.parametrize(("subtype", "dtype"), [("PCM_16", types.INT16), ("PCM_32", types.INT32)])
def test_integers_come_out_as_stored(subtype, dtype):
    limits = np.iinfo(dtype.numpy)
    levels = np.array([[limits.min, limits.max], [0, -1], [12345, limits.max - 1]], dtype.numpy)
    np.testing.assert_array_equal(decoded(encode(levels, "WAV", subtype), dtype=dtype)[0], levels)


@pytest.mark.parametrize("subtype", ["FLOAT", "DOUBLE"])
def test_floats_are_kept_or_scaled_to_integers(subtype):
    file = encode(np.array([0.5, -0.25, 1.5]), "WAV", subtype)
    assert decoded(file, downmix=True)[0].tolist() == [0.5, -0.25, 1.5]
    assert decoded(file, downmix=True, dtype=types.INT16)[0].tolist() == [16384, -8192, 32767]


def test_resampling_in_the_decoder_gives_the_bytes_of_the_operator(device):
    def define(dali):
        signal, rate = decoding([FLAC, encode(STEREO, rate=44100)])(dali)
        return dali.fn.audio_resample(
            signal.gpu() if device == "gpu" else signal, in_rate=rate, out_rate=8000
        )

    assert_same(run(define, 2), run(decoding([FLAC, encode(STEREO, rate=44100)], sample_rate=8000), 2)[:1])


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_starts_and_ends_where_its_sound_did(kind):
    samples, rate = decoded(KINDS[kind])
    assert rate == 16000
    assert_sounds_like(samples, STEREO)


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "MP3"])
def test_tags_change_nothing(kind):
    tagged = ID3 + ID3 + KINDS[kind] + b"TAG" + bytes(125)
    np.testing.assert_array_equal(decoded(tagged)[0], decoded(KINDS[kind])[0])


@pytest.mark.parametrize("after", [bytes(2000), b"LYRICSBEGIN" + b"la" * 150], ids=["zeros", "lyrics"])
def test_what_surrounds_an_mp3_is_no_damage(after):
    assert_sounds_like(decoded(ID3 + bytes(77) + MP3 + after)[0][: len(STEREO)], STEREO)


def test_an_mp3_inside_a_wav():
    assert len(decoded(by_ffmpeg(STEREO, "wav", "libmp3lame"))[0]) >= len(STEREO)


def test_ffmpegs_mp3_loses_the_delay_that_it_states():
    """FFmpeg 9 states less than the whole delay, so its own decoder keeps the rest too."""
    samples = decoded(file := by_ffmpeg(STEREO, "mp3", "libmp3lame"))[0]
    with av.open(io.BytesIO(file)) as container:
        assert len(samples) == sum(frame.samples for frame in container.decode())
    unstated = 529 if av.library_versions["libavformat"] >= (63,) else 0
    assert_sounds_like(samples[unstated:], STEREO)


def test_a_tag_need_not_be_utf_8():
    file = by_ffmpeg(STEREO, "mp4", "aac")
    latin = file.replace(b"SoundHandler", "Gestión sono".encode("latin-1"))
    assert latin != file
    np.testing.assert_array_equal(decoded(latin)[0], decoded(file)[0])


def test_an_mp3_without_a_stated_length_is_read_to_its_end():
    noisy = np.concatenate(
        [np.random.default_rng(0).uniform(-0.5, 0.5, (4000, 1)), np.zeros((40000, 1)), MONO]
    )
    file = encode(noisy, "MP3", bitrate_mode="VARIABLE", compression_level=0.5).replace(b"Xing", bytes(4), 1)
    assert len(noisy) <= len(decoded(file)[0]) <= len(noisy) + 5 * 576


@pytest.mark.parametrize("kind", ["MP3", "Vorbis", "Opus"])
def test_files_that_were_joined_are_read_whole(kind):
    form, subtype = ("MP3", None) if kind == "MP3" else ("OGG", kind.upper())
    samples, rate = decoded(KINDS[kind] + encode(STEREO, form, subtype))
    assert len(samples) / rate == pytest.approx(3, abs=0.2)


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x80000000, 0xFFFFFFFF, len(WAV), len(WAV) - 8])
def test_a_wav_with_an_unwritten_length_is_read_to_its_end(size):
    file = (
        WAV[:4]
        + struct.pack("<I", min(size + 36, 2**32 - 1))
        + WAV[8:40]
        + struct.pack("<I", size)
        + WAV[44:]
    )
    np.testing.assert_array_equal(decoded(file)[0], decoded(WAV)[0])


def test_an_rf64_with_an_unwritten_length_is_read_to_its_end():
    file = KINDS["RF64"]
    np.testing.assert_array_equal(decoded(file[:20] + bytes(24) + file[44:])[0], decoded(file)[0])


def test_a_caf_with_an_unwritten_length_is_read_to_its_end():
    file, at = KINDS["CAF"], KINDS["CAF"].index(b"data") + 4
    np.testing.assert_array_equal(decoded(file[:at] + b"\xff" * 8 + file[at + 8 :])[0], decoded(file)[0])


def stating(length):
    fields = int.from_bytes(FLAC[18:26], "big") >> 36 << 36 | length
    return FLAC[:18] + fields.to_bytes(8, "big") + FLAC[26:]


@pytest.mark.parametrize("stated", [0, 100, 4096])
def test_a_flac_that_states_too_little_gives_what_it_holds(stated):
    np.testing.assert_array_equal(decoded(stating(stated))[0], decoded(FLAC)[0])


def test_a_part_of_a_flac_with_an_unwritten_length():
    sound = decoder.decode(np.frombuffer(stating(0), np.uint8), decoder.Span(0.5))
    np.testing.assert_array_equal(sound.samples, decoded(FLAC)[0][8000:])


@pytest.mark.parametrize("span", [decoder.Span(), decoder.Span(0, 2), decoder.Span(0.5)], ids=str)
@pytest.mark.parametrize(
    "file",
    [stating(24001), stating(2**36 - 1), FLAC[: FLAC.rindex(b"\xff\xf8\x75")]],
    ids=["one more", "the most", "cut between frames"],
)
def test_a_flac_that_states_more_than_it_holds_is_bad(file, span):
    with pytest.raises(BadSoundError, match="truncated"):
        decoder.decode(np.frombuffer(file, np.uint8), span)


@pytest.mark.parametrize(("form", "codec"), [("matroska", "flac"), ("mp4", "flac"), ("wv", "wavpack")])
def test_checksums_hold_in_any_container(form, codec):
    file = np.frombuffer(by_ffmpeg(STEREO, form, codec), np.uint8)
    for place in range(len(file) // 2, len(file) // 2 + 200, 10):
        (damaged := file.copy())[place] ^= 1
        with pytest.raises(BadSoundError, match="damaged"):
            decoder.decode(damaged)


@pytest.mark.parametrize(("form", "codec"), [("flv", "aac"), ("asf", "wmav2"), ("wv", "wavpack")])
def test_a_cut_between_packets_is_noticed(form, codec):
    file = by_ffmpeg(voice(50000, 2), form, codec, bit_rate=64000)
    with av.open(io.BytesIO(file)) as container:
        places = sorted({packet.pos for packet in container.demux() if packet.size})
    assert len(decoded(file)[0]) > 49000
    with pytest.raises(SampleError, match="truncated"):
        decoded(file[: places[len(places) // 2]])


def test_eight_channels_in_a_video_keep_their_order():
    samples, _ = decoded(by_ffmpeg(surround := voice(3000, 8), "matroska", "flac", video="mpeg4"))
    assert samples.shape == surround.shape
    np.testing.assert_allclose(samples, surround, atol=1e-4)


@pytest.mark.parametrize("name", ["nasa_13013.mp4", "SOX5yA1l24A.mp4"])
def test_a_real_videos_sound_track_equals_ffmpegs(real_data, name):
    path = real_data(f"formats/video/{name}")
    with av.open(path) as container:
        expected = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)]).T
    samples, _ = decoded(path.read_bytes())
    assert len(expected) - len(samples) < 1024  # What fills up the last frame is left out.
    np.testing.assert_array_equal(samples, expected[: len(samples)])


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_was_cut_anywhere_is_bad(kind):
    file = np.frombuffer(KINDS[kind], np.uint8)
    for size in [*range(60), *np.linspace(61, len(file) - 1, 40).astype(int)]:
        with pytest.raises(BadSoundError):
            print(size, decoder.decode(file[:size]).samples.shape)


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        (b"", "it is empty"),
        (WAV[:5000], "it is truncated: 5,000 of its 96,044 bytes"),
        (FLAC[:9000], "it is truncated or damaged"),
        (KINDS["Vorbis"][:200] + bytes(9) + KINDS["Vorbis"][209:], "Ogg header is damaged"),
        (FLAC + FLAC, "another FLAC file is joined"),
        (encode(STEREO[:0], "WAV"), "it holds no sound"),
        (by_ffmpeg(None, "mp4", None, video="mpeg4"), "it has no sound track"),
        (encode_image(np.zeros((8, 8, 3), np.uint8)), "it is no sound file"),
        (b"<html>404</html>", "starts with b'<html>"),
        (WAV[:24] + struct.pack("<I", 2) + WAV[28:], "2 Hz, is too low"),
        (MP3 + encode(MONO, "MP3", rate=44100), "change along the way"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_or_replaced(tmp_path, file, reason):
    for name, content in {"a.wav": WAV, "bad.mp3": file, "c.flac": FLAC}.items():
        containers.write(tmp_path / name, content)

    @pipeline_def(batch_size=3)
    def sounds():
        return fn.decoders.audio(fn.readers.file(file_root=tmp_path)[0], sample_rate=16000)[0]

    with pytest.raises(SampleError, match=f"bad.mp3.*{reason}"):
        sounds().run()
    with DistributedIterator(sounds(), ["sound"], actors=0, on_error="replace") as batches:
        np.testing.assert_allclose(next(iter(batches))["sound"], [STEREO] * 3, atol=1e-4)


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    containers.write(tmp_path / "other.wav", WAV)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SampleError, match="no sound file"):
        decoded(b"ffconcat version 1.0\nfile other.wav\n")


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.setattr(decoder, "library", decoder.library.__wrapped__)
    with pytest.raises(OperatorError, match=r"package av.*\[audio\]"):
        decoded(KINDS["M4A"])


@pytest.mark.parametrize(("good", "damaged"), [(200, 400), pytest.param(10000, 4000, marks=pytest.mark.slow)])
def test_many_files_and_damaged_ones_leak_nothing(good, damaged):
    rng, process, serials = np.random.default_rng(0), psutil.Process(), itertools.count()
    forms = ("WAV", None), ("FLAC", None), ("OGG", "VORBIS"), ("OGG", "OPUS"), ("MP3", None)
    writers = [functools.partial(encode, form=form, subtype=subtype) for form, subtype in forms]
    writers += [functools.partial(by_ffmpeg, form=form, codec="aac") for form in ("mp4", "matroska", "adts")]

    def write(count):
        """Each has a sound of its own. All are written first, so that only decoders are measured."""
        sounds = (voice(rng.integers(1100, 2500), rng.integers(1, 3), next(serials)) for _ in range(count))
        return [write(sound) for write, sound in zip(itertools.cycle(writers), sounds)]

    def decode_all(files, damaged):
        bad = 0
        for file in files:
            decoder.decode(np.frombuffer(file, np.uint8))
        for file in itertools.islice(itertools.cycle(files), damaged):
            file = np.frombuffer(file, np.uint8).copy()
            file[rng.integers(0, len(file) // rng.choice([1, 20]), 3)] = rng.integers(0, 256, 3)
            try:
                decoder.decode(file[: rng.integers(len(file) // 2, 2 * len(file))])
            except BadSoundError:
                bad += 1
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)  # It would otherwise keep what a damaged header had asked for.
        return bad, process.num_fds(), process.memory_info().rss

    first, files = write(40), write(good)
    assert len(set(files)) == good
    _, handles, memory = decode_all(first, 200)
    bad, handles_after, memory_after = decode_all(files, damaged)
    assert damaged / 4 < bad < damaged
    assert handles_after <= handles
    assert memory_after < memory + (8 << 20)
