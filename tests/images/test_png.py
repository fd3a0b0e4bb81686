"""PNGs of every kind give Pillow's pixels whatever their metadata, and no rows are made up."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from raydali import SampleError, types
from support.decoding import decode, decode_bytes, shape_of
from support.images import chunk, encode, picture, png_of, write_files
from support.pngs import KINDS, SAMPLES

PIXELS = picture(9, 11)
FILE = encode(PIXELS, "PNG")
OPENING, DATA, CLOSING = FILE[:33], FILE[41:-16], FILE[-12:]


def with_chunk(name, content):
    return OPENING + chunk(name, content) + FILE[33:]


def with_lines(lines):
    return OPENING + chunk(b"IDAT", zlib.compress(lines)) + CLOSING


def pillows(file):
    image = Image.open(io.BytesIO(file))
    if image.mode.startswith("I"):
        return np.atleast_3d(np.rint(np.asarray(image) / 257))
    return np.atleast_3d(image.convert({"1": "L", "P": "RGB"}.get(image.mode, image.mode)))


SOUND = {
    "pieces": OPENING + b"".join(chunk(b"IDAT", part) for part in (DATA[:1], b"", DATA[1:])) + CLOSING,
    "junk after": FILE + b"junk",
    "no end": FILE[:-12],
    "too many rows": with_lines(zlib.decompress(DATA) + bytes(34)),
    "damaged exif": with_chunk(b"eXIf", b"MM"),
    "damaged exif as text": with_chunk(b"tEXt", b"Raw profile type exif\0\n\n\nnot hexadecimal"),
    "damaged xmp": with_chunk(b"zTXt", b"XML:com.adobe.xmp\0\0not deflated"),
    "damaged text": OPENING + chunk(b"tEXt", b"a\0b")[:-1] + b"?" + FILE[33:],
    "long text": with_chunk(b"zTXt", b"History\0\0" + zlib.compress(b"an edit\n" * 10**6)),
    "long xmp": with_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b" " * 10**7)),
    "long profile": with_chunk(b"iCCP", b"profile\0\0" + zlib.compress(bytes(10**7))),
}
BAD = {
    "too few rows": with_lines(zlib.decompress(DATA)[: 4 * 34]),
    "unknown filter": with_lines(b"\5" + zlib.decompress(DATA)[1:]),
    "wrong checksum": OPENING + chunk(b"IDAT", DATA[:-4] + bytes(4)) + CLOSING,
    "no data": OPENING + CLOSING,
    "short data": OPENING + chunk(b"IDAT", DATA[:50]) + CLOSING,
}


@pytest.mark.parametrize("name", SOUND)
def test_what_holds_no_pixels_changes_none(name):
    np.testing.assert_array_equal(decode_bytes(SOUND[name]), PIXELS)


@pytest.mark.parametrize("name", BAD)
def test_damaged_data_is_a_bad_sample(name, tmp_path):
    with pytest.raises(SampleError, match=r"damaged|truncated"):
        decode(write_files(tmp_path, [BAD[name]]), None)


@pytest.mark.parametrize("interlaced", [0, 1])
@pytest.mark.parametrize(("colour", "depth"), KINDS)
def test_any_mix_of_filters_gives_pillows_pixels(colour, depth, interlaced):
    rng = np.random.default_rng(colour)
    for _ in range(20):
        width, height = rng.integers(1, 30, 2).tolist()
        # Few levels make the ties that Paeth's predictor must break in a set order.
        levels = rng.choice([3, 256])
        lines = [
            bytes([rng.integers(5), *rng.integers(0, levels, len(line) - 1)])
            for line in black_lines(width, height, depth * SAMPLES[colour], interlaced)
        ]
        header = chunk(b"IHDR", struct.pack(">IIBBxxB", width, height, depth, colour, interlaced))
        palette = chunk(b"PLTE", rng.bytes(3 << depth)) if colour == 3 else b""
        file = FILE[:8] + header + palette + chunk(b"IDAT", zlib.compress(b"".join(lines))) + CLOSING
        np.testing.assert_array_equal(decode_bytes(file, types.ANY_DATA), pillows(file))


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_all_16_bits_are_kept(channels):
    values = np.random.default_rng(0).integers(0, 65536, (5, 7, channels), np.uint16)
    found = decode_bytes(png_of(values, 16), types.ANY_DATA, np.uint16)
    np.testing.assert_array_equal(found, values, strict=True)


def test_the_orientation_is_found_wherever_it_is_kept():
    exif = Image.Exif()
    exif[0x0112] = 6
    tiff = exif.tobytes()[6:]
    files = [with_chunk(b"eXIf", tiff), FILE[:-12] + chunk(b"eXIf", tiff) + CLOSING]
    for packed in (False, True):
        profile, xmp = PngImagePlugin.PngInfo(), PngImagePlugin.PngInfo()
        profile.add_text("Raw profile type exif", f"\nexif\n 0\n{exif.tobytes().hex()}", zip=packed)
        xmp.add_itxt("XML:com.adobe.xmp", " " * 2_000_000 + '<a tiff:Orientation="6"/>', zip=packed)
        files += [encode(PIXELS, "PNG", pnginfo=text) for text in (profile, xmp)]
    for file in files:
        assert shape_of(file) == (11, 9, 3)
        np.testing.assert_array_equal(decode_bytes(file), np.rot90(PIXELS, -1))


def test_no_cut_or_flipped_bit_gives_other_pixels():
    rng = np.random.default_rng(0)
    files = [FILE[:size] for size in range(len(FILE))]
    files += [
        FILE[:at] + bytes([FILE[at] ^ 1 << rng.integers(8)]) + FILE[at + 1 :] for at in range(len(FILE))
    ]
    taken = [found for file in files if not isinstance(found := decode_bytes(file), str)]
    assert 0 < len(taken) < len(files) // 8
    assert all(np.array_equal(found, PIXELS) for found in taken)


def black_lines(width, height, bits, interlaced):
    """The stored lines of a black image, with the passes drawn as the standard draws them."""
    tile = ["16462646", "77777777", "56565656", "77777777", "36463646", "77777777", "56565656", "77777777"]
    rows = [(tile[y % 8] * width)[:width] if interlaced else "1" * width for y in range(height)]
    counts = [row.count(number) for number in "1234567" for row in rows]
    return [bytes(1 + -(-count * bits // 8)) for count in counts if count]


@pytest.mark.parametrize("interlaced", [0, 1])
@pytest.mark.parametrize(
    ("depth", "colour", "channels"), [(1, 0, 1), (4, 3, 1), (8, 2, 3), (16, 4, 2), (8, 6, 4)]
)
def test_missing_rows_are_told_from_black_ones(depth, colour, channels, interlaced, tmp_path):
    for width, height in [(1, 2), (9, 2), (3, 5), (13, 10)]:
        lines = black_lines(width, height, depth * channels, interlaced)
        header = struct.pack(">IIBBxxB", width, height, depth, colour, interlaced)
        opening = FILE[:8] + chunk(b"IHDR", header) + (chunk(b"PLTE", bytes(3)) if colour == 3 else b"")
        files = [opening + chunk(b"IDAT", zlib.compress(b"".join(n))) + CLOSING for n in (lines, lines[:-1])]
        whole, short = write_files(tmp_path, files)
        assert decode([whole], None)[0][0].tolist() == np.zeros((height, width, 3)).tolist()
        with pytest.raises(SampleError, match="last rows are missing"):
            decode([short], None)
