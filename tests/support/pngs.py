"""PNG files of every kind, with deflate streams that no common writer makes, and damaged ones."""

import io
import itertools
import struct
import zlib

import deflate
import imagecodecs
import numpy as np
from PIL import Image

from support.images import chunk, encode, packed_rows, picture

SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
KINDS = [(0, depth) for depth in (1, 2, 4, 8, 16)] + [(3, depth) for depth in (1, 2, 4, 8)]
KINDS += [(colour, depth) for colour in (2, 4, 6) for depth in (8, 16)]
STRATEGIES = zlib.Z_DEFAULT_STRATEGY, zlib.Z_FILTERED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE, zlib.Z_FIXED


def assembled(stream, width, height, depth=8, colour=0, others=b"", cuts=()):
    """A file of this zlib stream, which is cut into IDAT chunks at `cuts`."""
    header = chunk(b"IHDR", struct.pack(">IIBBxxx", width, height, depth, colour))
    parts = [stream[start:stop] for start, stop in itertools.pairwise([0, *cuts, len(stream)])]
    data = b"".join(chunk(b"IDAT", part) for part in parts)
    return b"\x89PNG\r\n\x1a\n" + header + others + data + chunk(b"IEND", b"")


def turned(file, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return file[:33] + chunk(b"eXIf", exif.tobytes()[6:]) + file[33:]


def packed(lines, level=6, strategy=0, memory=8, window=15):
    packer = zlib.compressobj(level, zlib.DEFLATED, window, memory, strategy)
    return packer.compress(lines) + packer.flush()


def random_lines(rng, height, row_bytes):
    """Lines with any filters. Few levels make copies, and the ties that Paeth's predictor must break."""
    lines = rng.integers(0, rng.choice([2, 5, 256]), (height, 1 + row_bytes), np.uint8)
    lines[:, 0] = rng.integers(0, 5, height)
    return lines.tobytes()


def every_kind(seed=0, longest_side=70):
    """Each colour type and depth, with any size, filters, compression, chunks and orientation."""
    rng, files = np.random.default_rng(seed), []
    for number, (colour, depth) in enumerate(KINDS * 3):
        width, height = rng.integers(1, longest_side, 2).tolist()
        lines = random_lines(rng, height, -(-width * depth * SAMPLES[colour] // 8))
        stream = packed(lines, rng.integers(10), rng.choice(STRATEGIES), rng.integers(1, 10))
        others = chunk(b"PLTE", rng.bytes(3 * rng.integers(1, 1 + (1 << depth)))) if colour == 3 else b""
        others += chunk(b"tRNS", bytes(2 * SAMPLES[colour])) if colour < 4 and number % 2 else b""
        cuts = np.sort(rng.integers(0, len(stream), rng.integers(6))).tolist()
        files.append(turned(assembled(stream, width, height, depth, colour, others, cuts), 1 + number % 8))
    return files


def by_every_writer(pixels):
    """RGB pixels as Pillow, libpng (also as OpenCV sets it), zlib, libdeflate and Zopfli write them."""
    height, width, _ = pixels.shape
    files = [encode(pixels, "PNG", compress_level=level) for level in (0, 1, 6)]
    files += [encode(pixels, "PNG", optimize=True), imagecodecs.png_encode(pixels)]
    files.append(
        imagecodecs.png_encode(pixels, level=1, strategy=zlib.Z_RLE, filter=imagecodecs.PNG.FILTER.SUB)
    )
    Image.fromarray(pixels).quantize(200).save(indexed := io.BytesIO(), "PNG")
    lines = zlib.decompress(stream_of(files[0]))
    streams = [packed(lines, strategy=strategy) for strategy in STRATEGIES]
    streams += [
        packed(lines, memory=3),
        packed(lines, window=9),
        imagecodecs.zopfli_encode(lines),
    ]
    streams += [bytes(deflate.zlib_compress(lines, level)) for level in (1, 12)]
    packer, step = zlib.compressobj(), 7 * (1 + 3 * width)
    flushed = [
        packer.compress(lines[at : at + step]) + packer.flush(zlib.Z_SYNC_FLUSH)
        for at in range(0, len(lines), step)
    ]
    streams.append(b"".join(flushed) + packer.flush())
    return [*files, indexed.getvalue(), *(assembled(stream, width, height, 8, 2) for stream in streams)]


def mask_of(ids, depth, colour=0):
    """A PNG of these ids. Where it has several samples a pixel, they are equal."""
    lines = b"".join(b"\0" + row for row in packed_rows(np.dstack([ids] * SAMPLES[colour]), depth))
    palette = chunk(b"PLTE", bytes(range(48))) if colour == 3 else b""
    return assembled(zlib.compress(lines), ids.shape[1], len(ids), depth, colour, palette)


def regions(height, width, classes, seed=0):
    """Class ids in smooth regions."""
    return (
        picture(height // 4 + 1, width // 4 + 1, seed)[..., 0]
        .repeat(4, 0)
        .repeat(4, 1)[:height, :width]
        .astype(int)
        * classes
        // 256
    )


def stream_of(file):
    at, parts = 8, []
    while at < len(file):
        size, name = struct.unpack_from(">I4s", file, at)
        parts.append(file[at + 8 : at + 8 + size] * (name == b"IDAT"))
        at += size + 12
    return b"".join(parts)


class Deflate:
    """Writes a deflate stream symbol by symbol, whether or not that makes a valid one."""

    FIXED = dict(enumerate([8] * 144 + [9] * 112 + [7] * 24 + [8] * 8)), dict.fromkeys(range(32), 5)

    def __init__(self):
        self._bits = []

    def number(self, value, count):
        self._bits += [value >> bit & 1 for bit in range(count)]
        return self

    def stored(self, content, is_last=False):
        self.number(is_last, 3).number(0, -len(self._bits) % 8)
        for byte in struct.pack("<HH", len(content), len(content) ^ 0xFFFF) + content:
            self.number(byte, 8)
        return self

    def block(self, symbols, lengths=FIXED, is_last=False):
        """A copy is its two symbols, each before its extra bits' value. `lengths` defines both codes."""
        self.number(is_last, 1).number(1 if lengths is self.FIXED else 2, 2)
        if lengths is not self.FIXED:
            counts = max([256, *lengths[0]]) + 1, max([0, *lengths[1]]) + 1
            self.number(counts[0] - 257, 5).number(counts[1] - 1, 5).number(15, 4).number(0, 9)
            for _ in range(16):  # Each length is its own code of four bits.
                self.number(4, 3)
            for own, count in zip(lengths, counts, strict=True):
                self._bits += [int(bit) for symbol in range(count) for bit in f"{own.get(symbol, 0):04b}"]
        literals, distances = map(_codes, lengths)
        for symbol in [*symbols, 256]:
            if isinstance(symbol, int):
                self._bits += literals[symbol]
                continue
            length, length_extra, distance, distance_extra = symbol
            self._bits += literals[length]
            self.number(length_extra, max((length - 261) // 4, 0) * (length < 285))
            self._bits += distances[distance]
            self.number(distance_extra, max(distance // 2 - 1, 0))
        return self

    def content(self):
        return np.packbits(np.array(self._bits, np.uint8), bitorder="little").tobytes()


def _codes(lengths):
    codes, start = {}, 0
    for symbol, length in sorted(lengths.items(), key=lambda item: item[::-1]):
        codes[symbol] = [start >> (14 - bit) & 1 for bit in range(length)]
        start += 1 << (15 - length)
    return codes


def repaired(content):
    """A raw deflate stream as a zlib stream whose checksum is right, and what it holds. It may be damaged."""
    inflater = zlib.decompressobj(-15)
    try:
        lines = inflater.decompress(content, 1 << 22)
    except zlib.error:
        lines = b""
    content = content[: len(content) - len(inflater.unused_data)]
    return b"\x78\x9c" + content + struct.pack(">I", zlib.adler32(lines)), lines


def damaged(files, count, seed=0):
    """Mutations of these files. Most have their checksums repaired, so that the damage reaches the pixels."""
    rng = np.random.default_rng(seed)
    return [_damaged(files[rng.integers(len(files))], rng) for _ in range(count)]


def _damaged(file, rng):
    layer, stream = rng.integers(10), stream_of(file)
    frame, others = struct.unpack_from(">IIBB", file, 16), file[33 : file.index(b"IDAT") - 4]
    if layer == 0:
        return _mutated(file, rng)
    if layer == 1:
        return file[:8] + chunk(b"IHDR", _mutated(file[16:29], rng)) + file[33:]
    if layer == 2:
        return assembled(_mutated(stream, rng), *frame, others)
    if layer == 3:
        lines = _mutated(zlib.decompress(stream), rng)
        return assembled(packed(lines, rng.integers(10), rng.choice(STRATEGIES)), *frame, others)
    stream, lines = repaired(_mutated(stream[2:-4], rng))
    if layer > 5 and len(lines) > 1:  # As one row, it has the right size, and just one filter to be wrong.
        return assembled(stream, len(lines) - 1, 1)
    return assembled(stream, *frame, others)


def _mutated(content, rng):
    content = bytearray(content)
    reach = len(content) if rng.integers(3) else min(len(content), 60)  # Headers are short, and matter most.
    at, size = rng.integers(reach), rng.integers(1, 9)
    match rng.integers(8):
        case 0:
            del content[at:]
        case 1:
            del content[at : at + size]
        case 2:
            content[at:at] = rng.bytes(size)
        case 3:
            content[at : at + size] = bytes([rng.choice([0, 255])]) * size
        case 4:
            content[at] = rng.integers(256)
        case _:
            content[at] ^= 1 << rng.integers(8)
    return bytes(content)
