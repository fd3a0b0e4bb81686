"""The operators on signals: the CPU against real DALI and NumPy, and the GPU against the CPU's bytes."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raydali import fn, types
from raydali.cpu.audio.fourier import Fourier
from raydali.cpu.audio.spectra import Framing, spectra
from raydali.cpu.audio.vectors import LANES
from raydali.errors import ArgumentError, OperatorError
from support.tensors import assert_samples, check, numbers, samples_of, source_of

LENGTHS = [3001, 700, 5120, 1234]
NOISE = numbers([(length,) for length in LENGTHS], low=-1, high=1)
HANN = np.hanning(401)[:-1].tolist()
INPUTS = {
    "x": NOISE,
    "column": [signal[:, None] for signal in NOISE],
    "stereo": (numbers([(length, 2) for length in LENGTHS], low=-1, high=1), "tc"),
    "shorts": numbers([(length,) for length in LENGTHS], np.int16, -20000, 20000),
    "bytes_": numbers([(length,) for length in LENGTHS], np.uint8, 60, 200),
    "doubles": [signal.astype(np.float64) / 3 for signal in NOISE],
    "tiny": numbers([(1,), (2,), (3,), (9,)]),
    "ft": (numbers([(65, 40), (65, 1), (65, 17), (65, 3)]), "ft"),
    "tf": (numbers([(40, 65), (1, 65), (17, 65), (3, 65)]), "tf"),
    "cube": numbers([(2, 33, 20), (3, 33, 1), (1, 33, 5), (2, 33, 16)]),
    "ragged": numbers([(12, 5), (30, 2), (7, 20), (12, 1)]),
    "rate_host": list(np.float32([8000, 44100, 22050, 16000])),
    "share_host": list(np.float32([0.5, 0.97, 0, 1.25])),
    "length_host": list(np.int64([100, 1400, 5120, 1])),
}


def agree(case, device, tolerance):
    """Within `tolerance` of DALI on the CPU, and the very same bytes on the GPU."""
    check(case, INPUTS, device, **({} if device == "gpu" else tolerance))


@pytest.mark.parametrize(
    "case",
    [
        lambda d, x: d.fn.spectrogram(x),
        lambda d, x: d.fn.spectrogram(x, window_length=400, window_step=160, window_fn=HANN),
        lambda d, x: d.fn.spectrogram(x, nfft=512, window_length=320, window_step=160, layout="tf"),
        lambda d, x: d.fn.spectrogram(x, window_length=441, window_step=100, reflect_padding=False),
        lambda d, x: d.fn.spectrogram(x, window_length=702, nfft=1024, center_windows=False),
        lambda d, column: d.fn.spectrogram(column, window_length=62, window_step=50, power=1),
        lambda d, tiny: d.fn.spectrogram(tiny / 50, window_length=16, window_step=2),
        lambda d, x: d.fn.power_spectrum(x, nfft=256),
        lambda d, cube: d.fn.power_spectrum(cube / 100, axis=1, nfft=64, power=1),
        lambda d, tf: d.fn.power_spectrum(tf / 100),
    ],
    ids=source_of,
)
def test_spectra(case, device):
    agree(case, device, {"rtol": 1e-4, "atol": 2e-3})


@settings(max_examples=40)
@given(nfft=st.integers(1, 700) | st.sampled_from([4099, 8192, 30030]), length=st.integers(1, 900))
def test_a_transform_of_any_size_equals_numpys(device, nfft, length):
    signals = numbers((length,), low=-1, high=1, seed=nfft)

    def case(d, x):
        return d.fn.power_spectrum(x, nfft=nfft, power=1)

    (ours,) = samples_of(case, {"x": signals}, device)
    exact = [abs(np.fft.rfft(signal.astype(float), nfft)).astype(np.float32) for signal in signals]
    assert_samples(ours, exact, atol=2e-6 * np.sqrt(length))
    assert_samples(ours, samples_of(case, {"x": signals})[0])


@pytest.mark.parametrize("length", [1 << 17, 60001])
def test_a_long_transform_needs_no_memory_for_idle_lanes(length):
    signals, fourier = np.tile(numbers([(length,)])[0], LANES), Fourier.of(length, np.ones(length))

    def transformed(count):
        out, job = np.empty((count, fourier.bins), np.float32), [0, 0, count, length, 1, 1]
        spectra(signals, out.ravel(), np.array([job]), fourier, Framing(0, 0, False, False, True))
        return out[0]

    np.testing.assert_array_equal(transformed(1), transformed(LANES))
    tracemalloc.start()
    transformed(1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100 * length


def test_each_signal_has_a_transform_of_its_own_length(device):
    (ours,) = samples_of(lambda d, x: d.fn.power_spectrum(x, power=1), INPUTS, device)
    assert_samples(ours, [abs(np.fft.rfft(signal)).astype(np.float32) for signal in NOISE], atol=2e-4)


@pytest.mark.parametrize(
    "case",
    [
        lambda d, ft: d.fn.mel_filter_bank(ft),
        lambda d, ft: d.fn.mel_filter_bank(ft, nfilter=20, sample_rate=16000, normalize=False),
        lambda d, tf: d.fn.mel_filter_bank(tf, nfilter=9, freq_low=1300, freq_high=7000, normalize=False),
        lambda d, cube: d.fn.mel_filter_bank(cube, nfilter=8, mel_formula="htk", freq_low=20) * 1000,
        lambda d, ft: d.fn.to_decibels(ft),
        lambda d, x: d.fn.to_decibels(x, multiplier=20, reference=0.25, cutoff_db=-30),
        lambda d, x: d.fn.to_decibels(x * 0),
        lambda d, ft: d.fn.mfcc(ft),
        lambda d, ft: d.fn.mfcc(ft, dct_type=1, n_mfcc=70),
        lambda d, tf: d.fn.mfcc(tf, axis=1, normalize=True, lifter=22),
        lambda d, cube: [d.fn.mfcc(cube, axis=1, dct_type=3, normalize=on) for on in (False, True)],
        lambda d, ragged: [d.fn.mfcc(ragged, n_mfcc=5, dct_type=4, normalize=on) for on in (False, True)],
    ],
    ids=source_of,
)
def test_features(case, device):
    agree(case, device, {"rtol": 1e-4, "atol": 1e-3})


def test_decibels_are_exact_over_the_range_of_float32(device):
    powers = [np.geomspace(1e-37, 1e38, 5000).astype(np.float32), np.float32([0, -1, np.nan, np.inf, 1])] * 2
    (ours,) = samples_of(lambda d, x: d.fn.to_decibels(x, reference=1, cutoff_db=-375), {"x": powers}, device)
    np.testing.assert_allclose(ours[0], 10 * np.log10(powers[0].astype(float)), rtol=3e-7, atol=1e-6)
    np.testing.assert_allclose(ours[1], [-375, -375, -375, np.inf, 0], rtol=3e-7)


@pytest.mark.parametrize(
    "case",
    [
        lambda d, x: d.fn.preemphasis_filter(x),
        lambda d, x, share_host: d.fn.preemphasis_filter(x, preemph_coeff=share_host, border="zero"),
        lambda d, stereo: d.fn.preemphasis_filter(stereo, border="reflect"),
        lambda d, shorts: d.fn.preemphasis_filter(shorts, preemph_coeff=1.5, dtype=d.types.INT16),
        lambda d, doubles: d.fn.preemphasis_filter(doubles, dtype=d.types.FLOAT64),
    ],
    ids=source_of,
)
def test_preemphasis(case, device):
    agree(case, device, {"atol": 1e-7})


def resampled(d, signal, **arguments):
    """DALI lets what a lower rate cannot hold fold back."""
    return d.fn.audio_resample(signal, **arguments, **({"antialias": False} if d.fn is fn else {}))


@pytest.mark.parametrize(
    ("case", "tolerance"),
    [
        (lambda d, x: d.fn.audio_resample(x, scale=1.37), 2e-3),
        (lambda d, x, rate_host: resampled(d, x, in_rate=rate_host, out_rate=16000), 5e-3),
        (lambda d, stereo: d.fn.audio_resample(stereo, scale=2, quality=0), 1e-5),
        (lambda d, x: resampled(d, x, scale=0.25, quality=100), 1e-5),
        (lambda d, x, length_host: resampled(d, x, out_length=length_host, quality=25), 5e-3),
        (lambda d, shorts: d.fn.audio_resample(shorts, scale=4), 1),
        (lambda d, shorts: d.fn.audio_resample(shorts, scale=2, dtype=d.types.FLOAT), 1e-5),
        (lambda d, bytes_: d.fn.audio_resample(bytes_, scale=2, dtype=d.types.INT16), 1),
        # Beyond an unsigned signal's ends DALI has the level 0, which clicks, and we have silence.
        (lambda d, x: d.fn.audio_resample(x, scale=2, dtype=d.types.UINT8)[32:-32], 1),
    ],
    ids=source_of,
)
def test_resampling(case, tolerance, device):
    agree(case, device, {"atol": tolerance})


@pytest.mark.parametrize("rate", [48000, 44100, 22050])
def test_a_lower_rate_keeps_what_it_can_hold_and_drops_the_rest(device, rate):
    def tones(at):
        return [
            np.sin(2 * np.pi * hertz * np.arange(at // 4) / at, dtype=float)
            for hertz in (440, 6500, 9500, 11000)
        ]

    def case(d, x):
        return d.fn.audio_resample(x, in_rate=rate, out_rate=16000, dtype=types.FLOAT)

    (ours,) = samples_of(case, {"x": tones(rate)}, device)
    for signal, tone, kept in zip(ours, tones(16000), (1, 1, 0, 0), strict=True):
        assert abs(signal - kept * tone)[40:-40].max() < 3e-3
    assert_samples(ours, samples_of(case, {"x": tones(rate)})[0])


def test_the_same_rate_changes_nothing_and_a_tiny_one_needs_little_memory(device):
    same, one = samples_of(lambda d, x: [d.fn.audio_resample(x, scale=s) for s in (1, 1e-20)], INPUTS, device)
    assert_samples(same, NOISE)
    assert_samples(one, np.zeros((4, 1), np.float32), atol=1e-9)


def spoken(seed):
    """Loud noise between stretches of faint noise."""
    rng = np.random.default_rng(seed)
    parts = [rng.normal(0, level, rng.integers(1, 6000)) for level in (1e-5, 0.3, 1e-3, 0.1, 1e-5)]
    return np.concatenate(parts).astype(np.float32)


@pytest.mark.parametrize(
    "case",
    [
        lambda d, x: d.fn.nonsilent_region(x),
        lambda d, x: d.fn.nonsilent_region(x, cutoff_db=-6, window_length=64, reset_interval=64),
        lambda d, x: d.fn.nonsilent_region(x, cutoff_db=-30, window_length=1, reset_interval=1),
        lambda d, x: d.fn.nonsilent_region(x, cutoff_db=-15, reference_power=1.0, window_length=512),
        lambda d, x: d.fn.nonsilent_region(x, reference_power=1e9),
        lambda d, x: d.fn.nonsilent_region(x * 0),
        lambda d, x: d.fn.nonsilent_region(x, window_length=100000, reset_interval=-1),
        lambda d, x: d.fn.nonsilent_region(d.fn.cast(x * 9000, dtype=d.types.INT16), cutoff_db=-20),
    ],
    ids=source_of,
)
def test_nonsilent_regions(case, device):
    check(case, {"x": [spoken(seed) for seed in range(4)]}, device)


def test_empty_and_short_signals_pass_through_every_operator(device):
    def case(d, x):
        x = d.fn.preemphasis_filter(d.fn.audio_resample(x, scale=0.5), border="reflect")
        windows = d.fn.spectrogram(x, window_length=64, window_step=16, center_windows=False)
        features = d.fn.mfcc(d.fn.to_decibels(d.fn.mel_filter_bank(windows, nfilter=8)))
        return [features, d.fn.spectrogram(x), d.fn.nonsilent_region(x)[1]]

    features, centred, lengths = samples_of(case, {"x": numbers([(0,), (2,), (200,), (0,)])}, device)
    assert [sample.shape for sample in features] == [(8, 0), (8, 0), (8, 3), (8, 0)]
    assert not centred[0].any()
    assert lengths == [0, 1, 100, 0]


def test_a_signals_results_are_the_same_alone_on_the_cpu_and_among_odd_neighbours(device):
    def case(d, x, scale_host):
        x = d.fn.preemphasis_filter(d.fn.audio_resample(x, scale=scale_host))
        # The second transform is too large for a block's shared memory.
        windows = [d.fn.spectrogram(x, window_length=size, window_step=size) for size in (50, 3001)]
        mels = [d.fn.to_decibels(d.fn.mel_filter_bank(powers, nfilter=8)) for powers in windows]
        return [x, *map(d.fn.mfcc, mels), *d.fn.nonsilent_region(x, cutoff_db=-1, window_length=7)]

    signals = numbers([(900,), (1,), (40,), (0,), (7000,), (40,), (33,)], low=-1, high=1)
    signals[2][20], signals[5][0], signals[6][:] = np.nan, np.inf, 0
    scales = list(np.float32([0.9, 3, 1, 2, 1.1, 0.01, 1]))
    together = samples_of(case, {"x": signals, "scale_host": scales}, device, batch_size=len(signals))
    for row, (signal, scale) in enumerate(zip(signals, scales, strict=True)):
        alone = samples_of(case, {"x": [signal], "scale_host": [scale]}, batch_size=1)
        for many, (one,) in zip(together, alone, strict=True):
            np.testing.assert_array_equal(many[row], one)


@pytest.mark.parametrize(
    ("case", "error", "words"),
    [
        (lambda d, x: fn.spectrogram(x, nfft=256), ArgumentError, "less than `window_length`"),
        (lambda d, x: fn.to_decibels(x, multiplier=-10), ArgumentError, "positive"),
        (lambda d, x: fn.spectrogram(x, window_fn=[1, 2]), ArgumentError, "512 value"),
        (lambda d, stereo: fn.spectrogram(stereo), OperatorError, "downmix=True"),
        (lambda d, stereo: fn.nonsilent_region(stereo), OperatorError, "downmix=True"),
        (lambda d, stereo: fn.mel_filter_bank(stereo), OperatorError, "no axis 'f'"),
        (lambda d, ft: fn.mel_filter_bank(ft, freq_low=3e4), ArgumentError, "cannot run from"),
        (lambda d, ft: fn.mfcc(ft, dct_type=1, normalize=True), ArgumentError, "2, 3 or 4"),
        (lambda d, ft: fn.mfcc(ft, axis=2), OperatorError, "no axis 2"),
        (lambda d, x: fn.audio_resample(x, in_rate=1), ArgumentError, "pass either"),
        (lambda d, x: fn.audio_resample(x, scale=1e30), OperatorError, "too large"),
        (
            lambda d, x, share_host: fn.audio_resample(x, in_rate=share_host, out_rate=1),
            OperatorError,
            "is 0",
        ),
        (lambda d, cube: fn.audio_resample(cube, scale=2), OperatorError, "3-D"),
    ],
)
def test_mistakes_are_explained(case, error, words):
    with pytest.raises(error, match=words):
        samples_of(case, INPUTS)
