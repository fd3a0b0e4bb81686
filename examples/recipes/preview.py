"""Draws a recipe's first batch: one column a sample, one row a view.

python examples/recipes/preview.py simclr /data/imagenet/train
python examples/recipes/preview.py ssd /data/coco/val2017 /data/coco/instances_val2017.json
"""

import argparse
import importlib

import numpy as np
from PIL import Image, ImageDraw

RECIPES = ["resnet50", "efficientnet", "simclr", "dino", "ssd"]


def picture_of(normalised, recipe):
    pixels = normalised.transpose(1, 2, 0) * np.array(recipe.STD) + recipe.MEAN
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def draw_boxes(picture, boxes, labels):
    for x, y, width, height in np.unique(boxes[labels > 0], axis=0) * picture.width:
        ImageDraw.Draw(picture).rectangle(
            (x - width / 2, y - height / 2, x + width / 2, y + height / 2), outline="lime", width=2
        )


def contact_sheet(recipe, paths, samples):
    outputs = recipe.train(*paths, batch_size=samples, seed=0).run()
    batch = {
        name: np.array(output.as_cpu().as_array())
        for name, output in zip(recipe.OUTPUTS, outputs, strict=True)
    }
    views = [array for array in batch.values() if array.ndim == 4]
    tops = np.cumsum([0, *(view.shape[2] for view in views)]).tolist()
    pitch = max(view.shape[3] for view in views)
    sheet = Image.new("RGB", (pitch * samples, tops[-1]), "white")
    for view, top in zip(views, tops, strict=False):
        for sample in range(samples):
            picture = picture_of(view[sample], recipe)
            if "boxes" in batch:
                draw_boxes(picture, batch["boxes"][sample], batch["labels"][sample])
            sheet.paste(picture, (pitch * sample, top))
    return sheet


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("recipe", choices=RECIPES)
    parser.add_argument("paths", nargs="+", help="the images' folder, and for ssd the annotations")
    parser.add_argument("--samples", type=int, default=8)
    parser.add_argument("--out", default="preview.png")
    options = parser.parse_args()
    contact_sheet(importlib.import_module(options.recipe), options.paths, options.samples).save(options.out)
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
