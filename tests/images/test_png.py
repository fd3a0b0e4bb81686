"""The short way for plain PNGs gives what Pillow's plugin does, and neither way makes up rows."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from raydali import SampleError, types
from raydali.cpu.png import decode_plain
from support.decoding import decode
from support.images import encode, picture, write_files

PIXELS = picture(9, 11)
FILE = encode(PIXELS, "PNG")
OPENING, DATA, CLOSING = FILE[:33], FILE[41:-16], FILE[-12:]


def chunk(name, content):
    return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))


def with_chunk(name, content):
    return OPENING + chunk(name, content) + FILE[33:]


def with_lines(lines):
    return OPENING + chunk(b"IDAT", zlib.compress(lines)) + CLOSING


def plain(file, most_pixels=10**6):
    pixels = decode_plain(np.frombuffer(file, np.uint8), most_pixels)
    return None if pixels is None else pixels.tolist()


def plugins(file):
    return np.atleast_3d(Image.open(io.BytesIO(file))).tolist()


PLAIN = {
    "grey": encode(PIXELS[..., 0], "PNG"),
    "alpha": encode(np.dstack([PIXELS, PIXELS[..., 0]]), "PNG"),
    "pieces": OPENING + b"".join(chunk(b"IDAT", part) for part in (DATA[:1], b"", DATA[1:])) + CLOSING,
    "text": with_chunk(b"tEXt", b"Comment\0no exif here"),
    "junk after": FILE + b"junk",
}
UNUSUAL = {
    "16 bits": encode(PIXELS[..., 0].astype(np.uint16), "PNG"),
    "exif": with_chunk(b"eXIf", b"MM"),
    "exif as text": with_chunk(b"tEXt", b"Raw profile type exif\0"),
    "xmp as text": with_chunk(b"tEXt", b"XML:com.adobe.xmp\0"),
    "animated": with_chunk(b"acTL", bytes(8)),
    "two headers": OPENING + FILE[8:],
    "two runs": FILE[:-12] + chunk(b"tIME", bytes(7)) + FILE[33:],
    "too few rows": with_lines(zlib.decompress(DATA)[: 4 * 34]),
    "too many rows": with_lines(zlib.decompress(DATA) + bytes(34)),
    "unknown filter": with_lines(b"\5" + zlib.decompress(DATA)[1:]),
    "wrong checksum": OPENING + chunk(b"IDAT", DATA[:-4] + bytes(4)) + CLOSING,
    "no data": OPENING + CLOSING,
    "short data": OPENING + chunk(b"IDAT", DATA[:50]) + CLOSING,
}


@pytest.mark.parametrize("name", PLAIN)
def test_plain_files_give_the_plugins_pixels(name):
    assert plain(PLAIN[name]) == plugins(PLAIN[name])


@pytest.mark.parametrize(("colour", "channels"), [(0, 1), (2, 3), (6, 4)])
def test_any_mix_of_filters_gives_the_plugins_pixels(colour, channels):
    rng = np.random.default_rng(colour)
    for _ in range(100):
        width, height = rng.integers(1, 40, 2)
        # Few levels make the ties that Paeth's predictor must break in a set order.
        lines = rng.integers(0, rng.choice([3, 256]), (height, 1 + width * channels), np.uint8)
        lines[:, 0] = rng.integers(0, 5, height)
        header = chunk(b"IHDR", struct.pack(">IIBBxxx", width, height, 8, colour))
        file = FILE[:8] + header + chunk(b"IDAT", zlib.compress(lines.tobytes())) + CLOSING
        assert plain(file) == plugins(file)


@pytest.mark.parametrize("colour", list(types.DALIImageType))
def test_both_ways_give_the_same_pixels_in_every_colour_space(colour, tmp_path):
    files = [encode(picture(40, 50), "PNG"), PLAIN["grey"], PLAIN["alpha"]]
    private = [file[:33] + chunk(b"prVt", b"") + file[33:] for file in files]
    assert all(map(plain, files)) and not any(map(plain, private))
    images, _ = decode(write_files(tmp_path, files + private), None, output_type=colour)
    assert [image.tolist() for image in images[:3]] == [image.tolist() for image in images[3:]]


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_files_are_left(name):
    assert plain(UNUSUAL[name]) is None


def test_too_many_pixels_are_left():
    assert (plain(FILE, 98), plain(FILE, 99)) == (None, PIXELS.tolist())


def test_no_cut_or_flipped_bit_gives_other_pixels_than_the_plugins():
    rng, file = np.random.default_rng(0), PLAIN["text"]
    assert all(plain(file[:size]) is None for size in range(len(file)))
    flipped = [
        file[:at] + bytes([file[at] ^ 1 << rng.integers(8)]) + file[at + 1 :] for at in range(len(file))
    ]
    taken = [file for file in flipped if plain(file) is not None]
    assert 0 < len(taken) < len(flipped) // 4
    assert all(plain(file) == plugins(file) for file in taken)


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


def test_a_picture_with_missing_rows_is_a_bad_sample(tmp_path):
    with pytest.raises(SampleError, match="last rows are missing"):
        decode(write_files(tmp_path, [UNUSUAL["too few rows"]]), None)
