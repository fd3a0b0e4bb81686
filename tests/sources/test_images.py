"""Image files as they come: odd, huge or broken."""

import struct
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from raydali import SampleError
from support.images import encode, picture, write_files
from support.running import assert_same, run, run_dali


def decoding(paths, device="cpu", colour="RGB", **arguments):
    def define(dali):
        files, _ = dali.fn.readers.file(files=list(map(str, paths)))
        where = "cpu" if device == "cpu" else "mixed"
        return dali.fn.decoders.image(
            files, device=where, output_type=getattr(dali.types, colour), **arguments
        )

    return define


def decoded(paths, *arguments, **more):
    return run(decoding(paths, *arguments, **more), len(paths))


@pytest.fixture
def public_images(real_data):
    return sorted(real_data("formats/images").glob("*/*"))


def test_every_public_image_equals_pillows(public_images, device):
    for path, found in zip(public_images, decoded(public_images, device)[0], strict=True):
        with Image.open(path) as image:
            if image.mode in ("I;16", "I"):  # Pillow clips these, where DALI scales them.
                expected = np.rint(np.asarray(image)[..., None].repeat(3, 2) / 257)
            else:
                image.info.pop("transparency", None)
                expected = ImageOps.exif_transpose(image).convert("RGB")
            np.testing.assert_array_equal(found, expected, path.name)


@pytest.mark.parametrize("colour", ["RGB", "GRAY"])
def test_every_public_image_equals_dalis(public_images, colour):
    # DALI reads no GIF and misses this WebP's orientation. Its libpng makes grey in linear light where a file
    # states its gamma, and from all 16 bits; its CMYK arithmetic is its own.
    apart = {"hopper.gif", "hopper_orientation_6.webp", *["hopper_png_renamed.JPEG"] * (colour == "GRAY")}
    close = {"pil_sample_cmyk.jpg", *["4ch16bpp.png"] * (colour == "GRAY")}
    for is_close, tolerance in ((False, 0), (True, 2)):
        paths = [
            path for path in public_images if path.name not in apart and (path.name in close) == is_close
        ]
        assert_same(
            decoded(paths, colour=colour), run_dali(decoding(paths, colour=colour), len(paths)), tolerance
        )


@pytest.mark.gpu
@pytest.mark.parametrize("colour", ["RGB", "BGR", "GRAY", "YCbCr"])
def test_every_public_image_is_the_same_on_the_gpu(public_images, colour):
    assert_same(decoded(public_images, "gpu", colour), decoded(public_images, "cpu", colour))


@pytest.mark.parametrize(
    ("format", "options"),
    [("PNG", {}), ("TIFF", {}), ("TIFF", {"compression": "tiff_lzw"}), ("WEBP", {"lossless": True})],
)
def test_orientation_is_applied_once_or_not_at_all(tmp_path, format, options):
    pixels, exif = picture(20, 30), Image.Exif()
    exif[0x0112] = 6
    paths = write_files(tmp_path, [encode(pixels, format, exif=exif, **options)])
    assert_same(decoded(paths), [[np.rot90(pixels, -1)]])
    assert_same(decoded(paths, adjust_orientation=False), [[pixels]])


JPEG, PNG = encode(picture(64, 64), quality=95), encode(picture(64, 64), "PNG")
BROKEN = {
    "empty": (b"", "it is empty"),
    "text": (b"404: Not Found", "not an image"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "jpeg_header": (JPEG[:100], "damaged|truncated"),
    "jpeg_data": (JPEG[:-900], "truncated"),
    "progressive": (encode(picture(64, 64), progressive=True)[:-200], "truncated"),
    "png": (PNG[:-900], "truncated"),
    "bmp": (encode(picture(64, 64), "BMP")[:-900], "truncated"),
}


@pytest.mark.parametrize("is_lenient", [False, True], ids=["", "with_LOAD_TRUNCATED_IMAGES"])
@pytest.mark.parametrize("kind", BROKEN)
def test_a_broken_file_is_named(tmp_path, device, kind, is_lenient, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", is_lenient)
    content, reason = BROKEN[kind]
    paths = write_files(tmp_path, [JPEG, PNG, content, JPEG])
    with pytest.raises(SampleError, match=reason) as caught:
        decoded(paths, device)
    assert (caught.value.name, caught.value.index) == (paths[2], 2)


def claiming(format, side):
    """A small file whose header claims `side` x `side` pixels."""
    if format == "JPEG":
        at = JPEG.index(b"\xff\xc0") + 5
        return JPEG[:at] + struct.pack(">HH", side, side) + JPEG[at + 4 :]
    if format == "WEBP":
        return b"RIFF\x16\0\0\0WEBPVP8X\x0a\0\0\0\0\0\0\0" + (side - 1).to_bytes(3, "little") * 2
    header = b"IHDR" + struct.pack(">II", side, side) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, device, format):
    with pytest.raises(SampleError, match="16001 x 16001 pixels pass the limit of 256,000,000"):
        decoded(write_files(tmp_path, [claiming(format, 16001)]), device)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "PPM", "GIF", "JPEG2000"])
def test_pillows_own_limit_neither_applies_nor_changes(tmp_path, format, monkeypatch):
    image = Image.fromarray(picture(40, 40)).convert("CMYK" if format == "JPEG" else "RGB")
    image.save(path := tmp_path / "image", format)
    with Image.open(path) as saved:
        expected = np.asarray(saved.convert("RGB"))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with warnings.catch_warnings():
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        assert_same(decoded([path]), [[expected]])
    with pytest.raises(Image.DecompressionBombError):
        Image.open(path)
