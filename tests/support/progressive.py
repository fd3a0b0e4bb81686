"""Progressive JPEG files of every regular kind, and a writer for the scripts that libraries do not offer.

A script is a list of scans, each (components, first coefficient, last coefficient, high bit, low bit).
"""

import functools
import itertools
import re
import struct
from collections import Counter

import numpy as np
from PIL import Image

from support.images import encode, picture
from support.jpegs import SIZES

SAMPLINGS = [(1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (4, 2), (3, 1), (1, 4), None]  # None is grey.
_CODE_LENGTHS = [2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7] + [11] * 8 + [13] * 32 + [16] * 204
_MOST_RUN = 0x7FFF


@functools.cache
def every_kind():
    """Pillow's files and our own: each subsampling, restart interval, size and orientation, and more."""
    files, rng = [], np.random.default_rng(0)
    qualities = itertools.cycle([1, 30, 75, 90, 95, 100, 50])
    pillows = functools.partial(encode, progressive=True)
    for seed, size in enumerate(SIZES):
        pixels = picture(*size, seed)
        for subsampling, interval in itertools.product((0, 1, 2), (0, 1, 7)):
            options = {"subsampling": subsampling, "restart_marker_blocks": interval}
            files.append(pillows(pixels, quality=next(qualities), **options))
        files.append(pillows(pixels[..., 0], restart_marker_rows=seed % 2))
    for orientation, subsampling in itertools.product(range(1, 9), (0, 2)):
        exif = Image.Exif()
        exif[0x0112] = orientation
        files.append(pillows(picture(37, 58, orientation), exif=exif, subsampling=subsampling))
    files += [random_file(rng, sampling) for sampling in SAMPLINGS * 6]
    noise = rng.integers(0, 256, (400, 400), np.uint8)
    return [
        *files,
        pillows(noise, quality=100),  # Full blocks, and scans of several chunks.
        pillows(noise, quality=98, restart_marker_rows=3),
        pillows(np.full((1456, 1456), 200, np.uint8)),  # More empty blocks than one run can cover.
        pillows(picture(40, 50), qtables=[[300] * 64, [700] * 64]),  # 16-bit tables.
        pillows(picture(40, 50)) + b"\xff\xd8 trailing \xff\xd0 junk" * 3000,
    ]


def random_file(rng, sampling, scale=1):
    """A small file with a random script, whose restart interval changes between scans."""
    script = random_script(rng, 3 if sampling else 1)
    intervals = rng.choice([0, 0, 1, 3, 40], len(script)).tolist()
    return write(*rng.integers(1, 70, 2).tolist(), sampling, script, rng, intervals, scale)


def random_script(rng, count):
    """A complete and legal one, whose refinements need not have the bands of the scans before them."""
    shifts, script = np.full((count, 64), -1), []
    while shifts.any():
        component, first = rng.permutation(np.argwhere(shifts != 0))[0]
        first = 0 if shifts[component, 0] < 0 else first
        high = shifts[component, first]
        components, last = [component], first
        if first:
            alike = np.r_[False, shifts[component, 1:] == high, False]
            first, last = np.flatnonzero(~alike[:first])[-1] + 1, first + np.argmin(alike[first:]) - 1
            if len(script) < 12 and rng.random() < 0.5:
                first, last = np.sort(rng.integers(first, last + 1, 2))
        else:
            alike = (shifts[:, 0] == high) & (rng.random(count) < 0.6)
            components = sorted({component, *np.flatnonzero(alike)})
        low = high - 1 if high > 0 else rng.integers(4 if len(script) < 12 else 2)
        shifts[components, first : last + 1] = low
        script.append((tuple(map(int, components)), int(first), int(last), int(max(high, 0)), int(low)))
    return script


def write(height, width, sampling, script, rng, intervals=None, scale=1):
    """A file of random coefficients. Before each scan, its tables take the place of the last scan's."""
    factors = [sampling, (1, 1), (1, 1)] if sampling else [(2, 2)]
    across, down = factors[0]
    mcus = -(-height // (8 * down)), -(-width // (8 * across))
    planes = [_coefficients(rng, mcus[0] * v, mcus[1] * h, scale) for h, v in factors]
    frame = b"".join(bytes([1 + number, 16 * h + v, 0]) for number, (h, v) in enumerate(factors))
    parts = [b"\xff\xd8", segment(0xC2, struct.pack(">BHHB", 8, height, width, len(factors)) + frame)]
    for scan, interval in zip(script, intervals or [0] * len(script), strict=True):
        components, first, last, high, low = scan
        if len(components) > 1:
            units = [
                [
                    (c, planes[c][y * factors[c][1] + v][x * factors[c][0] + h])
                    for c in components
                    for v, h in np.ndindex(factors[c][::-1])
                ]
                for y, x in np.ndindex(mcus)
            ]
        else:
            blocks = mcus if components[0] else (-(-height // 8), -(-width // 8))
            units = [[(components[0], planes[components[0]][y][x])] for y, x in np.ndindex(blocks)]
        step, code = interval or len(units), _ac_symbols if first else _dc_symbols
        pieces = [
            code(itertools.chain(*units[at : at + step]), *scan[1:]) for at in range(0, len(units), step)
        ]
        tables, data = _entropy_code(pieces, first > 0)
        names = b"".join(bytes([1 + c, 17 * c]) for c in components)
        parts += [
            segment(0xDB, b"\0" + rng.integers(1, 5, 64, np.uint8).tobytes()),
            tables,
            segment(0xDD, struct.pack(">H", interval)),
            segment(0xDA, bytes([len(components), *names, first, last, 16 * high + low])),
            data,
        ]
    return b"".join([*parts, b"\xff\xd9"])


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def mutated(files, count, rng):
    """Copies with one to three changes, to the scans' data or to the headers and tables between them."""
    copies = []
    for _ in range(count):
        file = bytearray(files[rng.integers(len(files))])
        markers = [found.start() for found in re.finditer(rb"\xff[^\0]", file)]
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            start, stop = sorted(rng.choice(markers, 2).tolist())
            at = int(start + rng.integers(1, 24) if rng.random() < 0.3 else rng.integers(markers[-1]))
            at = min(at, len(file) - 1)
            match rng.integers(12):
                case 0:
                    file[at:] = b"\xff\xd9"[: rng.integers(1, 3)]
                case 1:
                    del file[max(at, 1) : at + int(rng.integers(1, 9))]
                case 2:
                    file[at:at] = rng.bytes(rng.integers(1, 4))
                case 3:
                    file[at : at + 2] = bytes([0xFF, rng.choice([0, 0xFF, 0xD0, 0xD3, 0xD9, 0xC4, 0xDA])])
                case 4:  # Whole segments and scans go missing, or come twice.
                    file[max(start, 1) : stop] = file[start:stop] * rng.choice([0, 2]).item()
                case 5:
                    file[at] = rng.integers(256)
                case _:
                    file[at] ^= 1 << int(rng.integers(8))
        copies.append(bytes(file))
    return copies


def _coefficients(rng, down, across, scale):
    """By row and column, blocks in zigzag order. Some are empty, some sparse and some full."""
    density = rng.choice([0, 0, 0.03, 0.3, 1], (down, across, 1))
    values = rng.laplace(0, scale * (60 / np.arange(1, 65) + 2), (down, across, 64)).clip(-16383, 16383)
    return (values * (rng.random(values.shape) < density)).astype(int).tolist()


def _bits(value, size):
    """A negative value is written as its ones' complement."""
    return format((value - (value < 0)) % (1 << size), f"0{size}b") if size else ""


def _dc_symbols(blocks, first, last, high, low):
    """A restart interval as a list of (component, symbol or None, the bits that follow)."""
    symbols, previous = [], Counter()
    for component, block in blocks:
        value = block[0] >> low
        difference, previous[component] = value - previous[component], value
        size = difference.bit_length()
        symbols.append(
            (component, None, str(value & 1)) if high else (component, size, _bits(difference, size))
        )
    return symbols


def _ac_symbols(blocks, first, last, high, low):
    symbols, run, run_corrections = [], 0, ""

    def end_run():
        nonlocal run, run_corrections
        if run:
            size = run.bit_length() - 1
            symbols.append((component, 16 * size, _bits(run, size) + run_corrections))
        run, run_corrections = 0, ""

    for component, block in blocks:
        band = [int(value / (1 << low)) for value in block[first : last + 1]]
        is_known = [high and abs(value) > 1 for value in band]
        last_new = max((k for k, value in enumerate(band) if value and not is_known[k]), default=-1)
        zeros, corrections = 0, ""
        for k, value in enumerate(band):
            if is_known[k]:
                corrections += str(value & 1)
            elif k <= last_new and (value or zeros == 15):
                end_run()
                size = value.bit_length()
                symbols.append((component, 16 * zeros + size, _bits(value, size) + corrections))
                zeros, corrections = 0, ""
            else:
                zeros += 1
        run, run_corrections = run + (last_new < len(band) - 1), run_corrections + corrections
        if run == _MOST_RUN:
            end_run()
    end_run()
    return symbols


def _entropy_code(pieces, is_ac):
    """The segments that define a scan's tables, and its data."""
    counts = Counter((slot, symbol) for piece in pieces for slot, symbol, _ in piece if symbol is not None)
    tables, codes, data = b"", {}, b""
    for slot in sorted({slot for slot, _ in counts}):
        symbols = [symbol for (owner, symbol), _ in counts.most_common() if owner == slot]
        lengths, code = _CODE_LENGTHS[: len(symbols)], 0
        tables += segment(0xC4, bytes([16 * is_ac + slot, *map(lengths.count, range(1, 17)), *symbols]))
        for symbol, length in zip(symbols, lengths, strict=True):
            codes[slot, symbol], code = _bits(code >> 16 - length, length), code + (1 << 16 - length)
    for number, piece in enumerate(pieces):
        bits = "".join(codes.get((slot, symbol), "") + rest for slot, symbol, rest in piece)
        bits += "1" * (-len(bits) % 8)
        data += bytes([0xFF, 0xD0 + (number - 1) % 8]) if number else b""
        data += int(bits, 2).to_bytes(len(bits) // 8, "big").replace(b"\xff", b"\xff\0")
    return tables, data
