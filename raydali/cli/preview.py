"""Draw a contact sheet of augmented samples, with their labels and boxes.

A dataset is shown under a random crop and flip, or if it is sound, as mel spectrograms.
A pipeline is shown as it is, with its normalisation undone. Of a clip, four frames are shown.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from raydali.batch import Array, Batch, HostArray
from raydali.cli import sound, target, video
from raydali.cli.outputs import cells_of
from raydali.cli.recipes import for_preview
from raydali.cli.sheet import draw_sheet
from raydali.cli.text import counted, progress
from raydali.data import Dataset
from raydali.errors import ArgumentError
from raydali.graph.node import DataNode
from raydali.pipeline import Pipeline, program_of
from raydali.printable import plain


def declare(parser: argparse.ArgumentParser) -> None:
    target.declare(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, default=Path("sheet.png"), help="the picture to write (sheet.png)")
    add("-n", "--count", type=target.at_least(1), default=24, help="the samples to show (24)")
    add("--cell", type=target.at_least(32), default=224, help="each picture's side, in pixels (224)")
    add("--seed", type=target.at_least(0), help="keys the shuffle and the augmentation (0)")
    add("--no-augment", action="store_true", help="show a dataset's images as they are stored")
    add(
        "--boxes", choices=["ltrb", "xywh"], help="the format of a pipeline's boxes; by default it is guessed"
    )


def run(options: argparse.Namespace) -> dict[str, Any]:
    if Image.registered_extensions().get(options.output.suffix.lower()) not in Image.SAVE:
        raise ArgumentError(f"Cannot tell what to write from the name {options.output}. End it in .png.")
    pipeline = _pipeline(options)
    source = next(iter(program_of(pipeline).sources.values()), None)
    steps: list[list[Batch]] = []
    indices: list[int] = []
    settings = {"seed": options.seed, "actors": 0, "last_batch": "partial", "sample_info": True}
    with (
        target.Batches(pipeline, options.count, **settings) as batches,
        progress(options.count, "samples") as bar,
    ):
        for batch in batches.epoch_of_batches():
            indices += batch.pop("index").data.tolist()
            bar.update(len(batch.pop("valid")))
            steps.append([output.with_data(_on_host(output.data)) for output in batch.values()])
            if len(indices) >= options.count:
                break
    del indices[options.count :]
    names = [f"sample {index}" if source is None else source.describe(index) for index in indices]
    outputs = [_joined(parts, len(indices)) for parts in zip(*steps, strict=True)]
    outputs = [sound.pictured(output, program_of(pipeline).graph, options.cell) for output in outputs]
    outputs = [still for output in outputs for still in video.as_stills(output)]
    class_names = program_of(pipeline).class_names()
    cells = cells_of(outputs, [os.path.basename(name) for name in names], class_names, options.boxes)
    draw_sheet(cells, options.cell).save(options.output)
    samples = [
        {"index": index, "name": name, "label": cell.label, "boxes": [box._asdict() for box in cell.boxes]}
        for index, name, cell in zip(indices, names, cells, strict=True)
    ]
    return {"ok": True, "output": str(options.output), "samples": samples}


def _pipeline(options: argparse.Namespace) -> Pipeline:
    shown = []

    def recipe(dataset: str | Dataset) -> list[DataNode]:
        if options.boxes:
            raise ArgumentError("--boxes applies to a pipeline. A dataset's format says what its boxes are.")
        shown.append(dataset)
        return for_preview(dataset, not options.no_augment)

    pipeline = target.pipeline_for(options, recipe, options.count)
    if options.no_augment and program_of(pipeline) and not shown:
        raise ArgumentError("--no-augment applies to a dataset. A pipeline is shown as it is.")
    return pipeline


def show(report: dict[str, Any]) -> None:
    print(f"Wrote {counted(len(report['samples']), 'sample')} to {plain(report['output'])}.")


def _on_host(data: Array) -> HostArray:
    return data if isinstance(data, np.ndarray) else np.asarray(data.get())


def _joined(parts: tuple[Batch, ...], count: int) -> Batch:
    if parts[0].is_text:  # A caption has one line.
        return Batch.from_text([" ".join(text.split()) for part in parts for text in part.texts()][:count])
    samples = [part.sample(row) for part in parts for row in range(len(part))]
    return Batch.from_samples(samples[:count], parts[0].layout)
