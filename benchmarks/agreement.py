"""How often a pretrained ResNet-18 gives the same top class after the validation recipe as after Pillow.

    pip install huggingface_hub safetensors
    python benchmarks/agreement.py PHOTOS

PHOTOS has one folder a class. The weights are timm/resnet18.a1_in1k, from the Hugging Face Hub.
"""

import argparse
import runpy
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch.nn import functional

from raydali import types
from raydali.integrations.torch import DistributedIterator

RECIPE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "recipes" / "resnet50.py"))
FILTERS = {"linear": (types.INTERP_LINEAR, Image.BILINEAR), "cubic": (types.INTERP_CUBIC, Image.BICUBIC)}
SHORTER_SIDE, SIZE = 256, 224


def resnet18(weights, images):
    def convolve(x, convolution, norm, stride=1):
        kernel = weights[f"{convolution}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))

    x = functional.max_pool2d(convolve(images, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{layer}.{number}" for layer in range(1, 5) for number in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = convolve(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks).relu()
        shortcut = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = (convolve(y, f"{block}.conv2", f"{block}.bn2") + shortcut).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def with_pillow(path, resample):
    """The usual preprocessing, with the sizes and the corner rounded as torchvision rounds them."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    image = image.resize([int(SHORTER_SIDE * side / min(image.size)) for side in image.size], resample)
    left, top = (round((side - SIZE) / 2) for side in image.size)
    pixels = np.array(image.crop((left, top, left + SIZE, top + SIZE)))
    return torch.from_numpy((pixels - RECIPE["MEAN"]) / RECIPE["STD"]).permute(2, 0, 1).float()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", type=Path)
    parser.add_argument("--filter", choices=FILTERS, default="linear")
    options = parser.parse_args()
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    (interp_type, resample), paths = FILTERS[options.filter], sorted(options.photos.glob("*/*"))
    pipeline = RECIPE["validate"](str(options.photos), SIZE, SHORTER_SIDE, interp_type, batch_size=20)
    agreed = 0
    with DistributedIterator(
        pipeline, RECIPE["OUTPUTS"], actors=0, last_batch="partial", sample_info=True
    ) as batches:
        for batch in batches:
            theirs = torch.stack([with_pillow(paths[index], resample) for index in batch["index"].tolist()])
            classes = [
                resnet18(weights, images).argmax(1) for images in (batch["images"].cpu().float(), theirs)
            ]
            agreed += int((classes[0] == classes[1]).sum())
    print(f"The top class agrees on {agreed} of {len(paths)} photographs ({agreed / len(paths):.1%}).")


if __name__ == "__main__":
    main()
