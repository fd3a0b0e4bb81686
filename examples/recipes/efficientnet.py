"""EfficientNet on ImageNet: random crops, then AutoAugment."""

from raydali import fn, pipeline_def, types
from raydali.auto_aug import auto_augment

OUTPUTS = ["images", "labels"]
MEAN = [0.485 * 255, 0.456 * 255, 0.406 * 255]
STD = [0.229 * 255, 0.224 * 255, 0.225 * 255]


@pipeline_def(enable_conditionals=True)  # Only DALI's AutoAugment needs them.
def train(root, size=224):
    files, labels = fn.readers.file(file_root=root, random_shuffle=True)
    images = fn.decoders.image_random_crop(files, device="mixed")
    images = fn.resize(images, size=(size, size), interp_type=types.INTERP_CUBIC)
    images = fn.flip(images, horizontal=fn.random.coin_flip())
    images = auto_augment.auto_augment_image_net(images, shape=(size, size), max_translate_rel=0.45)
    images = fn.crop_mirror_normalize(images, mean=MEAN, std=STD, dtype=types.FLOAT16)
    return images, labels.gpu()
