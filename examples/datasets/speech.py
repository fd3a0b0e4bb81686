"""Trains a small CTC recogniser on Whisper's features, in batches of like duration that need little padding.

python examples/datasets/speech.py [train.json]

The manifest is NeMo's: a line of JSON for each utterance, with audio_filepath, duration and text. Without
one, it makes words in which each letter is a tone.
"""

import argparse
import json
import string
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch import nn

from raydali import fn, math, pipeline_def
from raydali.integrations.torch import DistributedIterator

RATE, WINDOW, STEP, BANDS = 16000, 400, 160, 80
LETTERS = "_ '" + string.ascii_lowercase  # The first is CTC's blank.


def whisper_features(sound):
    """What WhisperFeatureExtractor gives for sound that is padded alike. Whisper itself takes 30 seconds."""
    hann = np.hanning(WINDOW + 1)[:-1]
    powers = fn.spectrogram(sound, window_length=WINDOW, window_step=STEP, window_fn=hann)
    mels = fn.mel_filter_bank(powers, nfilter=BANDS, sample_rate=RATE)[:, :-1]
    decibels = fn.to_decibels(mels, reference=1, cutoff_db=-100)
    return math.max(decibels, fn.reductions.max(decibels) - 80) / 40 + 1


@pipeline_def
def utterances(manifest, run):
    sound, _, text = fn.readers.nemo_asr(
        manifest_filepaths=manifest,
        sample_rate=RATE,
        max_duration=30,
        random_shuffle=True,
        bucket_by="duration",
        bucket_size=run,
    )
    features = whisper_features(fn.pad(sound.gpu()))
    return {"features": features, "frames": sound.shape()[0] // STEP, "text": text}


def write_tones(folder, count=64):
    rng, lines = np.random.default_rng(0), []
    for number in range(count):
        word = rng.permutation(list("abcdef"))[: rng.integers(1, 7)]
        time = np.arange(RATE // 10) / RATE
        tones = [np.sin(2000 * LETTERS.index(letter) * time) * np.hanning(len(time)) for letter in word]
        sound = np.concatenate(tones) / 2 + rng.normal(0, 0.001, len(word) * len(time))
        soundfile.write(folder / f"{number}.flac", sound, RATE)
        lines.append({"audio_filepath": f"{number}.flac", "duration": len(word) / 10, "text": "".join(word)})
    (folder / "train.json").write_text("\n".join(map(json.dumps, lines)))
    return folder / "train.json"


def train(manifest, epochs, batch_size, actors):
    layers = (
        nn.Conv1d(BANDS, 64, 5, stride=2, padding=2),
        nn.GELU(),
        nn.Conv1d(64, len(LETTERS), 5, padding=2),
    )
    model = nn.Sequential(*layers).to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)

    with DistributedIterator(
        utterances(manifest, run=batch_size, batch_size=batch_size), actors=actors
    ) as batches:
        for epoch in range(epochs):
            total, frames, padded = 0.0, 0, 0
            for batch in batches:
                scores = model(batch["features"]).permute(2, 0, 1).log_softmax(2)
                spelt = [
                    [LETTERS.index(c) for c in text.lower() if c in LETTERS[1:]] for text in batch["text"]
                ]
                targets = torch.tensor([letter for letters in spelt for letter in letters], dtype=torch.int64)
                lengths = ((batch["frames"] + 1) // 2).tolist(), [*map(len, spelt)]
                loss = nn.functional.ctc_loss(scores, targets.to(scores.device), *lengths, zero_infinity=True)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                total, frames = total + loss.detach(), frames + int(batch["frames"].sum())
                padded += batch["features"][:, 0].numel()
            best = scores[: lengths[0][0], 0].argmax(1).unique_consecutive().tolist()
            heard = "".join(LETTERS[letter] for letter in best if letter)
            print(
                f"epoch {epoch}: loss {total / len(batches):.4f}, {1 - frames / padded:.0%} padding, "
                f"heard {heard!r} for {batch['text'][0]!r}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest", nargs="?")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--actors", type=int, default=1, help="0 loads in this process")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        train(**vars(options) | {"manifest": options.manifest or write_tones(Path(folder))})
