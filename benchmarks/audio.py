"""Times FLAC files to log-mel features without a GPU: raydali and DALI, on the same cores.

    python benchmarks/audio.py [/data/LibriSpeech/dev-clean] --cores 8

Each loader runs in turn, in a new process bound to those cores, with a thread for each, on files in the page
cache. Start-up is left out. Without a folder it makes 256 files of 5 to 15 s, of voiced sound and noise.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

ROWS = {
    "Whisper's: 400 points, 80 bands": (16000, 400, 400),
    "NeMo's: 512 points, 80 bands": (16000, 512, 320),
    "Whisper's, resampled from 48 kHz": (48000, 400, 400),
}
"""The rate of the files that are made, the transform's size, and the window's."""


def recipe(dali, files, nfft, window):
    fn = dali.fn
    encoded, _ = fn.readers.file(files=files, random_shuffle=True, initial_fill=64)
    sound, _ = fn.decoders.audio(encoded, sample_rate=16000, downmix=True)
    powers = fn.spectrogram(sound, nfft=nfft, window_length=window, window_step=160)
    return fn.to_decibels(
        fn.mel_filter_bank(powers, nfilter=80, sample_rate=16000), reference=1, cutoff_db=-100
    )


def write_files(folder, rate, count):
    rng = np.random.default_rng(0)
    moments = np.arange(15 * rate) / rate
    phase = 2 * np.pi * 140 * moments + 30 * np.sin(5 * moments)
    voiced = sum(np.sin(k * phase) / k for k in range(1, 16)) * np.sin(9 * moments).clip(0) / 8
    voiced += rng.normal(0, 0.002, len(moments))
    for number in range(count):
        sound = np.roll(voiced, rng.integers(len(voiced)))[: int(rng.uniform(5, 15) * rate)]
        soundfile.write(folder / f"{number}.flac", sound, rate)


def measure(loader, folder, row, options):
    """The median of five runs: files a second, and milliseconds of processor time for each."""
    if loader == "DALI":
        from nvidia import dali
    else:
        import raydali as dali

    files = sorted(map(str, Path(folder).rglob("*.flac")))
    define = dali.pipeline_def(recipe, batch_size=options.batch_size, num_threads=options.cores)
    pipeline, runs = define(dali, files, *ROWS[row][1:], device_id=None), []
    pipeline.run()
    for _ in range(6):
        start, used = time.perf_counter(), time.process_time()
        for steps in itertools.count(1):
            pipeline.run()
            if (seconds := time.perf_counter() - start) > options.seconds:
                count = steps * options.batch_size
                runs.append((count / seconds, 1000 * (time.process_time() - used) / count))
                break
    return [statistics.median(column) for column in zip(*runs[1:], strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", help="FLAC files, at any depth")
    parser.add_argument("--cores", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=2, help="of each run")
    parser.add_argument("--files", type=int, default=256, help="how many to make")
    parser.add_argument("--only", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    if options.only:
        print(json.dumps(measure(*options.only, options)))
        return
    print(f"| On {options.cores} core(s) | raydali, files/s | DALI | Ratio | raydali, CPU ms a file | DALI |")
    print("|---|---|---|---|---|---|")
    for row, (rate, *_) in ROWS.items():
        if options.folder and rate != 16000:
            continue
        with tempfile.TemporaryDirectory() as made:
            write_files(Path(made), rate, 0 if options.folder else options.files)
            (ours, our_time), (theirs, their_time) = (
                json.loads(
                    subprocess.check_output(
                        [sys.executable, *sys.argv, "--only", loader, options.folder or made, row]
                    )
                )
                for loader in ("raydali", "DALI")
            )
        rates = f"{ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f}"
        print(f"| {row} | {rates} | {our_time:.2f} | {their_time:.2f} |", flush=True)


if __name__ == "__main__":
    main()
