"""ResNet-50 on ImageNet: random crops for training, and a central crop for validation."""

from raydali import fn, pipeline_def, types

OUTPUTS = ["images", "labels"]
MEAN = [0.485 * 255, 0.456 * 255, 0.406 * 255]
STD = [0.229 * 255, 0.224 * 255, 0.225 * 255]


@pipeline_def
def train(root, size=224):
    files, labels = fn.readers.file(file_root=root, random_shuffle=True)
    images = fn.decoders.image_random_crop(files, device="mixed")
    images = fn.resize(images, size=(size, size))
    images = fn.crop_mirror_normalize(
        images, mirror=fn.random.coin_flip(), mean=MEAN, std=STD, dtype=types.FLOAT16
    )
    return images, labels.gpu()


@pipeline_def
def validate(root, size=224, shorter_side=256, interp_type=types.INTERP_LINEAR):
    """`subpixel_scale` and `rounding` put the pixels where preprocessing with Pillow usually puts them."""
    files, labels = fn.readers.file(file_root=root)
    images = fn.decoders.image(files, device="mixed")
    images = fn.resize(images, resize_shorter=shorter_side, interp_type=interp_type, subpixel_scale=False)
    images = fn.crop_mirror_normalize(
        images, crop=(size, size), rounding="truncate", mean=MEAN, std=STD, dtype=types.FLOAT16
    )
    return images, labels.gpu()
