"""Shapes come from headers, and a header cannot claim more than its file could hold."""

import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps, features

from raydali import SampleError, types
from raydali.cpu.formats import png
from support.decoding import decode, decode_bytes, shape_of
from support.images import chunk, encode, picture, tiff_of, write_files

PIXELS, SIDE = picture(20, 30), 16000
MODES = {
    "JPEG": "L RGB CMYK",
    "PNG": "1 L LA P RGB RGBA",
    "WEBP": "RGB RGBA",
    "GIF": "1 L P",
    "BMP": "1 L P RGB RGBA",
    "TIFF": "1 L LA P PA RGB RGBA CMYK YCbCr",
    "PPM": "1 L RGB",
    "JPEG2000": "L LA RGB RGBA",
    "AVIF": "L RGB RGBA",
}


def skip_without_avif(format):
    if format == "AVIF" and "avif" not in features.get_supported_modules():
        pytest.skip("this Pillow has no AVIF")


def every_kind(format):
    options = [{}, {"lossless": True}] if format == "WEBP" else [{}]
    if format in ("JPEG", "PNG", "WEBP", "TIFF", "AVIF"):
        for orientation in range(1, 9):
            exif = Image.Exif()
            exif[0x0112] = orientation
            options.append({"exif": exif.tobytes(), "lossless": orientation > 5})
    for mode in MODES[format].split():
        image = Image.fromarray(np.dstack([PIXELS, PIXELS[..., 0]]))
        image = (image if mode in ("LA", "RGBA") else image.convert("RGB")).convert(mode)
        frames = {"save_all": True, "append_images": [image.rotate(180)]}
        for option in options + [frames] * (format in ("PNG", "WEBP", "GIF", "TIFF", "AVIF")):
            image.save(file := io.BytesIO(), format, **option)
            yield file.getvalue()


@pytest.mark.parametrize("format", MODES)
def test_headers_give_the_shapes_of_pillows_pixels(format, monkeypatch):
    skip_without_avif(format)
    files = list(every_kind(format))
    with monkeypatch.context() as patch:
        patch.setattr(ImageFile.ImageFile, "load", None)
        patch.setattr(png, "_read", None)
        shapes = [shape_of(file, types.ANY_DATA) for file in files]
    for file, shape in zip(files, shapes, strict=True):
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
        channels = {"1": 1, "L": 1, "LA": 2, "PA": 4, "RGBA": 4}.get(image.mode, 3)
        assert shape == (image.height, image.width, channels) == decode_bytes(file, types.ANY_DATA).shape
        np.testing.assert_array_equal(decode_bytes(file), image.convert("RGB"))


def patched(file, mark, skip, layout, *numbers):
    at = file.index(mark) + skip
    return file[:at] + struct.pack(layout, *numbers) + file[at + struct.calcsize(layout) :]


def huge_tiff(file, tags=(256, 257)):
    for tag in tags:
        file = patched(file, struct.pack("<HHI", tag, 4, 1), 8, "<I", SIDE)
    return file


SMALL = PIXELS[:8, :8]
CLAIMS = {
    "JPEG": lambda: patched(encode(SMALL), b"\xff\xc0", 5, ">HH", SIDE, SIDE),
    "progressive": lambda: patched(encode(SMALL, progressive=True), b"\xff\xc2", 5, ">HH", SIDE, SIDE),
    "arithmetic": lambda: patched(encode(SMALL), b"\xff\xc0", 1, ">BHBHH", 0xC9, 17, 8, SIDE, SIDE),
    "PNG": lambda: (
        (file := encode(SMALL, "PNG"))[:8]
        + chunk(b"IHDR", struct.pack(">II", SIDE, SIDE) + file[24:29])
        + file[33:]
    ),
    "lossy WebP": lambda: patched(encode(SMALL, "WEBP"), b"VP8 ", 14, "<HH", SIDE, SIDE),
    "lossless WebP": lambda: patched(
        encode(SMALL, "WEBP", lossless=True), b"VP8L", 9, "<I", (SIDE - 1) * (1 + (1 << 14))
    ),
    "GIF": lambda: patched(encode(SMALL, "GIF"), b"GIF", 6, "<HH", SIDE, SIDE),
    "GIF frame": lambda: patched(encode(SMALL, "GIF"), b",\0\0\0\0\x08", 5, "<HH", SIDE, SIDE),
    "BMP": lambda: patched(encode(SMALL, "BMP"), b"BM", 18, "<ii", SIDE, SIDE),
    "BMP runs": lambda: patched(encode(SMALL[..., 0], "BMP"), b"BM", 18, "<iiHHI", SIDE, SIDE, 1, 8, 1),
    "PPM": lambda: encode(SMALL, "PPM").replace(b"8 8", b"16000 16000"),
    "TIFF": lambda: huge_tiff(tiff_of(SMALL)),
    "deflated TIFF": lambda: huge_tiff(tiff_of(SMALL.astype(np.float32)[..., 0], compression="zlib")),
    "TIFF tile": lambda: huge_tiff(tiff_of(SMALL, compression="zlib", tile=(16, 16)), (322, 323)),
    "JPEG2000": lambda: patched(encode(SMALL, "JPEG2000"), b"ihdr", 4, ">II", SIDE, SIDE),
    "codestream": lambda: patched(encode(SMALL, "JPEG2000"), b"\xff\x4f\xff\x51", 8, ">II", SIDE, SIDE),
    "AVIF": lambda: patched(encode(SMALL, "AVIF"), b"ispe", 8, ">II", SIDE, SIDE),
}


@pytest.mark.parametrize("kind", CLAIMS)
def test_a_claim_that_the_file_cannot_hold_is_refused_from_the_header(kind, device, tmp_path):
    skip_without_avif(kind)
    file = CLAIMS[kind]()
    assert "bytes are too few" in shape_of(file)
    with pytest.raises(SampleError, match=r"00001.*bytes are too few"):
        decode(write_files(tmp_path, [encode(SMALL), file]), 0 if device == "gpu" else None)


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("JPEG", {"optimize": True}),
        ("JPEG", {"progressive": True}),
        ("PNG", {"optimize": True}),
        ("GIF", {}),
        ("WEBP", {"lossless": True}),
        ("JPEG2000", {}),
        *(("TIFF", {"compression": name, "strip_size": 1 << 30}) for name in ("tiff_lzw", "packbits")),
        ("TIFF", {"compression": "tiff_adobe_deflate", "strip_size": 1 << 30}),
    ],
)
def test_blank_images_are_not_taken_for_false_claims(format, options):
    assert shape_of(encode(np.zeros((3000, 4000), np.uint8), format, **options)) == (3000, 4000, 3)
