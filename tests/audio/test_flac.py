"""Our FLAC decoder gives libFLAC's samples, or leaves the file to it."""

import io

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from raydali.cpu.audio import flac
from support.sounds import encode, voice


def ours(file, count=1 << 40):
    return flac.first_samples(np.frombuffer(file, np.uint8), count)


def theirs(file):
    return soundfile.read(io.BytesIO(file), dtype="float32", always_2d=True)[0]


def varied(length, channels, seed):
    """Stretches that suit each kind of subframe, and channels that are alike or not."""
    rng, sound = np.random.default_rng(seed), voice(length, channels, seed)
    kinds = [
        sound,
        np.full_like(sound, 0.25),
        rng.uniform(-1, 1, sound.shape),
        (sound * 16).round() / 16,
        sound[:, :1] + rng.normal(0, 1e-4, sound.shape),
        (rng.random(sound.shape) < 0.002) * 0.9,  # Lone clicks have very long codes.
    ]
    chosen = rng.integers(len(kinds), size=length // 4608 + 1).repeat(4608)[:length]
    return np.array(kinds, np.float32)[chosen, np.arange(length)] + (np.arange(length) > length - 999)[
        :, None
    ] * rng.uniform(0, 0.05, sound.shape)


@settings(max_examples=60)
@given(
    length=st.sampled_from([1, 5, 192, 300, 4096, 9000, 20000]),
    channels=st.sampled_from([1, 2, 2, 3, 8]),
    subtype=st.sampled_from(["PCM_S8", "PCM_16", "PCM_24"]),
    level=st.sampled_from([0, 0.3, 0.6, 1]),
    rate=st.sampled_from([16000, 11000, 11025, 100010]),
    seed=st.integers(0, 1000),
)
def test_libflacs_files(length, channels, subtype, level, rate, seed):
    file = encode(varied(length, channels, seed), "FLAC", subtype, rate, compression_level=level)
    np.testing.assert_array_equal(ours(file), theirs(file))
    np.testing.assert_array_equal(ours(file, 4100), theirs(file)[:4100])


@pytest.mark.parametrize("coupling", ["indep", "left_side", "right_side", "mid_side"])
@pytest.mark.parametrize(("order", "block"), [(1, 16), (12, 1152), (20, 777), (32, 16384)])
def test_ffmpegs_files(coupling, order, block):
    options = {
        "ch_mode": coupling,
        "frame_size": block,
        "min_prediction_order": order,
        "max_prediction_order": order,
    }
    with av.open(file := io.BytesIO(), "w", "flac") as container:
        track = container.add_stream("flac", 44100, {name: str(it) for name, it in options.items()})
        frame = av.AudioFrame.from_ndarray(
            np.float32(varied(20000, 2, order)).reshape(1, -1), "flt", "stereo"
        )
        frame.sample_rate = 44100
        container.mux(track.encode(frame) + track.encode(None))
    np.testing.assert_array_equal(ours(file.getvalue()), theirs(file.getvalue()))


def by_hand(first):
    """Two partitions of a first-order predictor, whose residuals take 3 plain bits and none."""
    header = encode(np.zeros(16), subtype="PCM_S8")[:42]
    bits = f"0 001001 0 {first:08b}  00 0001  1111 00011 011 100 111 000 001 001 001  1111 00000"
    subframe = int(bits.replace(" ", "").ljust(64, "0"), 2).to_bytes(8, "big")
    frame, checksum = b"\xff\xf8\x60\x02\x00\x0f\x00" + subframe, 0
    for bit in np.unpackbits(np.frombuffer(frame + bytes(2), np.uint8)).tolist():
        checksum = (checksum << 1 | bit) ^ (checksum >> 15) * 0x18005
    return header[:4] + b"\x80" + header[5:] + frame + checksum.to_bytes(2, "big")


def test_residuals_that_are_stored_plainly():
    """No encoder at hand writes these."""
    assert (ours(by_hand(5))[:, 0] * 128).tolist() == [5, 8, 4, 3, 3, 4, 5, 6] + [6] * 8


def test_samples_beyond_their_depth_are_refused():
    assert ours(by_hand(124)).max() * 128 == 127
    assert ours(by_hand(125)) is None
    assert ours(by_hand(130)).min() == -1
    assert ours(by_hand(129)) is None


def test_damage_is_never_taken_for_sound():
    rng, file = np.random.default_rng(0), encode(varied(9000, 2, 1))
    first_frame = file.index(b"\xff\xf8", 42)
    for _ in range(2000):
        damaged = bytearray(file)
        damaged[min(first_frame + int(rng.exponential(rng.choice([10, 5000]))), len(file) - 1)] ^= (
            rng.integers(1, 256)
        )
        assert ours(damaged) is None
    for _ in range(2000):
        assert ours(file[: first_frame + 6] + rng.bytes(rng.integers(300, 3000))) is None
