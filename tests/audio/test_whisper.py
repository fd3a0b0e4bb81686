"""The example of speech, and its features against Hugging Face's."""

import re
import runpy
import sys

import numpy as np
import pytest

from support.programs import EXAMPLES
from support.running import assert_same, run
from support.sounds import decoded, decoding, encode, voice

transformers = pytest.importorskip("transformers")
torch = pytest.importorskip("torch")
EXAMPLE = str(EXAMPLES / "datasets/speech.py")


@pytest.mark.parametrize("padding", ["max_length", "longest"])
def test_the_features_are_whispers(device, padding):
    tone, noise = np.sin(np.arange(20000) * 0.3), np.random.default_rng(0).normal(0, 0.2, 31 * 16000)
    files = [encode(sound) for sound in (voice(48123), tone * 0.9, voice(999) / 300, np.zeros(500), noise)]
    features = runpy.run_path(EXAMPLE)["whisper_features"]

    def define(dali):
        sound = decoding(files, downmix=True)(dali)[0]
        sound = (sound.gpu() if device == "gpu" else sound)[:480000]
        return features(dali.fn.pad(sound, shape=[480000] if padding == "max_length" else None))

    if padding == "longest":
        del files[-1]
    sounds = [decoded(file, downmix=True)[0] for file in files]
    expected = transformers.WhisperFeatureExtractor()(sounds, sampling_rate=16000, padding=padding)
    assert_same(run(define, len(files)), [np.float32(expected["input_features"])], 1e-3)


def test_the_example_learns_its_own_data(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["speech.py", "--actors=0"])
    torch.manual_seed(0)
    runpy.run_path(EXAMPLE, run_name="__main__")
    last = capsys.readouterr().out.splitlines()[-1]
    loss, padding, heard, said = re.search(
        r"loss ([\d.]+), (\d+)% padding, heard (.*) for (.*)", last
    ).groups()
    assert float(loss) < 0.2
    assert int(padding) < 20  # Without buckets it is about 40.
    assert heard == said
