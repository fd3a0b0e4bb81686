"""Rows decode into a given buffer, and the usual files with no copy and no Python for their headers."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps

from raydali import types
from raydali.batch import Batch, offsets_of
from raydali.cpu import decode as decoding
from raydali.cpu.formats import libraries, pillow
from raydali.errors import BadRowsError, OperatorError
from support.decoding import decode_bytes
from support.images import encode, picture

PIXELS = picture(13, 21)
WITH_ALPHA = np.dstack([PIXELS, PIXELS[..., 0]])
TURNED = Image.Exif()
TURNED[0x0112] = 3
USUAL = {
    "baseline": encode(PIXELS),
    "progressive": encode(PIXELS, progressive=True),
    "png": encode(PIXELS, "PNG"),
    "lossy webp": encode(PIXELS, "WEBP"),
    "lossless webp": encode(PIXELS, "WEBP", lossless=True),
    "webp with alpha": encode(WITH_ALPHA, "WEBP"),
    "webp with a profile": encode(PIXELS, "WEBP", icc_profile=b"abc"),
}
OTHERS = [
    encode(WITH_ALPHA, "PNG"),
    encode(PIXELS[..., 0], "PNG"),
    encode(PIXELS, "BMP"),
    encode(PIXELS, "WEBP", save_all=True, append_images=[Image.fromarray(255 - PIXELS)]),
    *(encode(PIXELS, format, exif=TURNED) for format in ("JPEG", "PNG", "WEBP")),
]


def opened(files, colour=types.RGB, **options):
    batch = Batch.from_samples([np.frombuffer(file, np.uint8) for file in files])
    return decoding.open_images(batch, colour, True, "cpu", **options)


def pillows(file, mode="RGB"):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert(mode))


def test_only_the_chosen_rows_are_written_and_bad_ones_are_named():
    cut = [USUAL[name][:-30] for name in ("progressive", "png", "lossy webp")]
    files = [*cut, *USUAL.values(), *OTHERS]
    images, rows = opened(files), np.delete(np.arange(len(files)), 4)
    shapes = images.shapes.copy()
    shapes[4] = 0
    memory = np.full(offsets_of(shapes)[-1] + 2, 77, np.uint8)
    out = Batch(memory[1:-1], shapes)
    assert decoding.decode_into(images, rows, out) == dict(enumerate(map(decode_bytes, cut)))
    for row in rows[3:]:
        np.testing.assert_array_equal(out.sample(row), pillows(files[row]))
    assert memory[0] == memory[-1] == 77


@pytest.mark.parametrize("name", USUAL)
def test_usual_files_need_neither_python_for_their_headers_nor_a_copy(name, monkeypatch):
    monkeypatch.setattr(decoding, "read_header", None)
    monkeypatch.setattr(pillow, "open_image", None)
    room = np.zeros_like(PIXELS)
    assert np.shares_memory(decoding._decode(opened([USUAL[name]]), 0, room), room)
    np.testing.assert_array_equal(room, pillows(USUAL[name]))


@pytest.mark.parametrize("is_mask", [False, True])
def test_grey_masks_need_no_copy(is_mask):
    images = opened([encode(PIXELS[..., 0], "PNG")], types.GRAY, is_mask=is_mask)
    room = np.zeros((13, 21, 1), np.uint8)
    assert np.shares_memory(decoding._decode(images, 0, room), room)
    np.testing.assert_array_equal(room, PIXELS[..., :1])


@pytest.mark.parametrize("name", [name for name in USUAL if "webp" in name])
def test_a_damaged_webp_gives_pillows_pixels_or_is_refused_as_by_pillow(name):
    rng, sound, taken = np.random.default_rng(0), USUAL[name], 0
    for at in rng.integers(30, len(sound), 200):  # Past the image's size.
        file = sound[:at] + rng.bytes(1) + sound[at + 1 :]
        found = decode_bytes(file)
        if isinstance(found, str):
            with pytest.raises((OSError, EOFError)):
                pillows(file)
        else:
            np.testing.assert_array_equal(found, pillows(file))
            taken += 1
    assert taken


@pytest.mark.parametrize("colour", [types.RGB, types.BGR, types.ANY_DATA])
@pytest.mark.parametrize("options", [{"quality": 20}, {"quality": 90}, {"lossless": True}], ids=str)
def test_a_window_of_a_webp_has_the_pixels_and_the_verdict_of_the_whole(colour, options):
    rng, pixels = np.random.default_rng(0), picture(71, 93)
    sound = [encode(it, "WEBP", **options) for it in (pixels, np.dstack([pixels, pixels[..., 0]]))] * 40
    places = rng.integers(60, min(map(len, sound)), len(sound))
    files = sound + [it[:at] + rng.bytes(1) + it[at + 1 :] for it, at in zip(sound, places, strict=True)]
    corners = rng.integers(0, (71, 93), (len(files), 2))
    windows = np.hstack([corners, rng.integers(0, (71, 93) - corners) + 1])
    images = replace(opened(files, colour), windows=windows)
    out = Batch(np.zeros(offsets_of(images.shapes)[-1], np.uint8), images.shapes)
    bad = decoding.decode_into(images, np.arange(len(files)), out)
    for row, (top, left, height, width) in enumerate(windows):
        whole, window = decode_bytes(files[row], colour), np.s_[top : top + height, left : left + width]
        assert isinstance(whole, str) == (row in bad)
        assert row in bad or np.array_equal(out.sample(row)[window], whole[window])
    assert bad


def test_a_library_that_lacks_a_function_names_the_install_command():
    with pytest.raises(OperatorError, match=r"pip install .* deflate"):
        libraries.link("deflate", "deflate._deflate", ("libdeflate_absent",))


@pytest.mark.parametrize(
    ("colour", "dtype", "is_mask"),
    [
        *((colour, np.uint8, False) for colour in (types.RGB, types.BGR, types.GRAY, types.ANY_DATA)),
        (types.RGB, np.uint16, False),
        *((types.ANY_DATA, dtype, True) for dtype in (np.uint8, np.int8, np.int32, np.float32)),
    ],
)
def test_files_decoded_in_compiled_code_equal_those_decoded_one_by_one(colour, dtype, is_mask):
    random, files = np.random.default_rng(0), []
    for mode in "1", "L", "LA", "P", "RGB", "RGBA", "I;16":
        image = (
            Image.fromarray(PIXELS[..., 0].astype(np.uint16))
            if mode == "I;16"
            else Image.fromarray(PIXELS).convert(mode)
        )
        for kind, options in ("PNG", {}), ("WEBP", {"lossless": True}), ("WEBP", {}):
            if kind == "PNG" or mode in ("RGB", "RGBA"):
                image.save(file := io.BytesIO(), kind, **options)
                files.append(file.getvalue())
                for _ in range(5):
                    damaged = bytearray(file.getvalue())
                    damaged[random.integers(len(damaged))] ^= 1 << int(random.integers(8))
                    files.append(bytes(damaged))
    for file in files:
        try:
            batch = Batch.from_samples([np.frombuffer(file, np.uint8)] * 2)
            images = decoding.open_images(batch, colour, True, "cpu", np.dtype(dtype), is_mask)
        except BadRowsError:
            continue
        out = Batch(np.zeros(offsets_of(images.shapes)[-1], dtype), images.shapes)
        reasons = decoding.decode_into(images, np.arange(2), out)
        if reasons:
            with pytest.raises(BadRowsError) as raised:
                decoding.decode(images, 1)
            assert reasons == dict.fromkeys((0, 1), raised.value.reasons[1])
        else:
            np.testing.assert_array_equal(out.sample(1), decoding.decode(images, 1))
