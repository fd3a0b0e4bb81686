"""What JPEG does to an image."""

import simplejpeg
from PIL import Image

from raydali.batch import Array, HostArray, Ints
from raydali.cpu.jobs import for_each_job
from raydali.cpu.memory_files import memory_file

MOST_EXTENT = 65_500
"""libjpeg's limit."""


def encode(image: HostArray, quality: int) -> bytes:
    """An RGB image as a baseline JPEG with halved chroma.

    simplejpeg is inexact below quality 96. Pillow lets go of the GIL only for a real file.
    """
    with memory_file("raydali-jpeg") as file:
        Image.fromarray(image).save(file, "JPEG", quality=quality, subsampling="4:2:0")
        file.seek(0)
        return file.read()


def compress_and_restore(data: Array, out: Array, jobs: Ints, qualities: Ints) -> None:
    """Takes each job's uint8 RGB image through libjpeg-turbo, at a quality from 1 to 100."""

    def work(number: int, source: HostArray, target: HostArray) -> None:
        file = encode(source, int(qualities[number]))
        simplejpeg.decode_jpeg(file, fastdct=False, fastupsample=False, buffer=target)

    for_each_job(work, data, out, jobs)
