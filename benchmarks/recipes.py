"""Images a second for each recipe in examples/recipes, under raydali with one actor and under NVIDIA DALI.

    python benchmarks/recipes.py PHOTOS [--recipes simclr dino]

Both libraries run the same source files, with only the package's name replaced. PHOTOS has one folder a
class; its files are repeated, and boxes are made up over them for SSD. DALI gets the best of its settings.
"""

import argparse
import contextlib
import importlib.util
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from measure import WARM_UP_SECONDS, endless, rate
from PIL import Image

from raydali.integrations.torch import DistributedIterator

FOLDER = Path(__file__).parents[1] / "examples" / "recipes"
RECIPES = ["resnet50", "efficientnet", "simclr", "dino", "ssd"]
DALI_SETTINGS = [(6, 0.9), (14, 0.9), (14, 0.65)]  # Threads, and the hardware decoder's share.
BOXES_AN_IMAGE = 7  # About COCO's mean.


def make_dataset(photos, folder, copies):
    """Links to the photographs in class folders, and a COCO annotation file. Returns both paths."""
    rng, root, images, boxes = np.random.default_rng(0), folder / "images", [], []
    for photo in sorted(photos.resolve().glob("*/*")):
        (root / photo.parent.name).mkdir(parents=True, exist_ok=True)
        with Image.open(photo) as image:
            width, height = image.size
        for copy in range(copies):
            name = f"{photo.parent.name}/{copy}_{photo.name}"
            (root / name).symlink_to(photo)
            images.append({"id": len(images), "file_name": name, "width": width, "height": height})
            extents = rng.uniform(0.05, 0.6, (rng.geometric(1 / BOXES_AN_IMAGE), 2))
            corners = rng.uniform(size=extents.shape) * (1 - extents)
            for box in (np.hstack([corners, extents]) * [width, height, width, height]).astype(int).tolist():
                label = len(boxes) % 80 + 1
                boxes.append(
                    {"id": len(boxes), "image_id": len(images) - 1, "category_id": label, "bbox": box}
                )
    categories = [{"id": label, "name": str(label)} for label in range(1, 81)]
    annotations = folder / "instances.json"
    annotations.write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))
    return str(root), str(annotations)


@contextlib.contextmanager
def recipe_named(name, replacements=()):
    """The recipe's module. Conditionals are traced from its source, so that is kept in a file meanwhile."""
    source = (FOLDER / f"{name}.py").read_text()
    for old, new in replacements:
        source = source.replace(old, new)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.py")
        path.write_text(source)
        specification = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = module = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(module)
        yield module


def raydali_rates(names, paths, batch_size, timing):
    """The actors start together, to save time. Each is timed while the others wait with full queues."""
    with contextlib.ExitStack() as stack:
        streams = []
        for name in names:
            with recipe_named(name) as recipe:
                pipeline = recipe.train(*paths[name], batch_size=batch_size)
            batches = DistributedIterator(pipeline, recipe.OUTPUTS, actors=1, last_batch="drop")
            streams.append(batch["labels"] for batch in endless(stack.enter_context(batches)))
        with ThreadPoolExecutor(len(streams)) as pool:
            list(pool.map(next, streams))
        for stream in streams:
            rate(stream, seconds=WARM_UP_SECONDS, runs=1)  # None compiles while another is timed.
        return {name: rate(stream, **timing) for name, stream in zip(names, streams, strict=True)}


def dali_rate(name, paths, batch_size, timing, threads, hardware_share):
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    tuned = f'device="mixed", hw_decoder_load={hardware_share}'
    with recipe_named(name, [("from raydali", "from nvidia.dali"), ('device="mixed"', tuned)]) as recipe:
        pipeline = recipe.train(*paths, batch_size=batch_size, num_threads=threads, device_id=0)
    labels = (batch[0]["labels"] for batch in DALIGenericIterator(pipeline, recipe.OUTPUTS))
    rate(labels, seconds=WARM_UP_SECONDS, runs=1)
    return rate(labels, warm_up=0, **timing)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", type=Path)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES)
    parser.add_argument("--dali-settings", type=int, default=len(DALI_SETTINGS), help="how many to try")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--copies", type=int, default=64, help="how often each photograph is repeated")
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a timed run")
    parser.add_argument("--runs", type=int, default=5, help="how many runs a figure is the median of")
    options = parser.parse_args()
    timing = {"seconds": options.seconds, "runs": options.runs}
    print(f"{torch.cuda.get_device_name()}, batch {options.batch_size}, images a second", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        root, annotations = make_dataset(options.photos, Path(scratch), options.copies)
        paths = {name: (root, annotations) if name == "ssd" else (root,) for name in options.recipes}
        ours = raydali_rates(options.recipes, paths, options.batch_size, timing)
        for name, figure in ours.items():
            print(f"{name:13} raydali {figure:7,.0f}", flush=True)
        best = dict.fromkeys(ours, 0)
        for threads, share in DALI_SETTINGS[: options.dali_settings]:
            for name in options.recipes:
                figure = dali_rate(name, paths[name], options.batch_size, timing, threads, share)
                best[name] = max(best[name], figure)
                print(
                    f"{name:13} DALI    {figure:7,.0f}  {threads} threads, hw_decoder_load={share}; "
                    f"raydali is {ours[name] / best[name]:.2f}x its best so far",
                    flush=True,
                )


if __name__ == "__main__":
    main()
