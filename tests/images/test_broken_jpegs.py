"""A JPEG that holds all its blocks decodes, whatever surrounds them. One that does not is a bad sample."""

import io
import re

import numpy as np
import pytest
import simplejpeg
from PIL import Image

from raydali import SampleError, types
from raydali.cpu.formats.jpeg_scans import end_of_whole_scans
from support import jpegs
from support.decoding import assert_equal, decode, decode_bytes
from support.images import encode, picture, write_files

EOI = b"\xff\xd9"
PIXELS = picture(41, 59)


def cmyk(**options):
    file = io.BytesIO()
    Image.fromarray(PIXELS).convert("CMYK").save(file, "JPEG", **options)
    return file.getvalue()


KINDS = {
    "baseline": encode(PIXELS),
    "optimised": encode(PIXELS, optimize=True, subsampling=0, quality=95),
    "grey": encode(PIXELS[..., 0]),
    "restarts": encode(PIXELS, restart_marker_blocks=1),
    "progressive": encode(PIXELS, progressive=True),
    "progressive with restarts": encode(PIXELS, progressive=True, restart_marker_rows=1),
    "cmyk": cmyk(),
    "progressive cmyk": cmyk(progressive=True),
    "ycck": simplejpeg.encode_jpeg(np.dstack([PIXELS, PIXELS[..., 0]]), colorspace="CMYK"),
    "motion": re.sub(rb"\xff\xc4.*?(?=\xff\xda)", b"", encode(PIXELS), count=1, flags=re.DOTALL),
}


def pillows(file):
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))


def with_junk_in_header(file):
    """libjpeg complains of this first, and so says nothing of what follows."""
    return file.replace(b"\xff\xdb", b"junk\xff\xdb", 1)


def odd_but_whole(file):
    return [
        file,
        file[:-2],
        file[:-2] + b"camera settings " * 20,
        file[:-2] + bytes(500),
        file[:-2] + b"\xff",
        file[:-2] + KINDS["grey"],
        file[:-2] + b"more than it needs" + EOI,
        file[:-2] + b"\xff\xff" + EOI,
        with_junk_in_header(file),
        file.replace(b"\xff\xd1", b"junk\xff\xd1"),
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_whole_files_decode_whatever_surrounds_their_data(kind, device, tmp_path):
    files = odd_but_whole(KINDS[kind])
    images, _ = decode(write_files(tmp_path, files), 0 if device == "gpu" else None)
    assert_equal(images, [pillows(KINDS[kind])] * len(files))
    grey = [decode_bytes(file, types.GRAY) for file in files]
    assert_equal(grey, grey[:1] * len(files))


@pytest.mark.parametrize("kind", KINDS)
def test_every_cut_is_refused(kind):
    file = KINDS[kind]
    borders = [found.start() for found in re.finditer(rb"\xff[\xc4\xda\xd0-\xd7]", file)]
    for size in {*range(2, len(file) - 2, 13), *borders, len(file) - 4, len(file) - 3}:
        cut = file[:size]
        for damaged in (cut, cut + EOI, with_junk_in_header(cut) + EOI):
            assert re.search("truncated|damaged", str(decode_bytes(damaged))), size


@pytest.mark.parametrize("kind", ["baseline", "optimised", "restarts", "progressive"])
@pytest.mark.parametrize(
    "filler", [bytes(8000), b"<p>The connection was reset.</p>" * 300], ids=["0", "text"]
)
def test_what_follows_a_cut_is_not_taken_for_data(kind, filler):
    file = KINDS[kind]
    cuts = range(file.index(b"\xff\xda") + 14, len(file) * 3 // 4, 11)
    assert [size for size in cuts if not isinstance(decode_bytes(file[:size] + filler), str)] == []


@pytest.mark.parametrize("kind", KINDS)
def test_half_a_file_with_an_end_marker_is_named(kind, device, tmp_path):
    file = KINDS[kind]
    half = file[: (file.index(b"\xff\xda") + len(file)) // 2] + EOI
    paths = write_files(tmp_path, [file, half, file])
    with pytest.raises(SampleError, match=f"{paths[1]}.*truncated"):
        decode(paths, 0 if device == "gpu" else None)


def test_the_scans_of_sound_files_are_followed_to_their_last_byte(real_data):
    files = [*jpegs.every_kind()[:-1], *KINDS.values()]
    files += [encode(picture(*size), progressive=True, quality=q) for size in jpegs.SIZES for q in (5, 100)]
    files += [path.read_bytes() for path in real_data("formats/images").glob("*/*.jpg")]
    for file in files:
        end = end_of_whole_scans(np.frombuffer(file, np.uint8).copy())
        assert file[end : end + 2] == EOI
