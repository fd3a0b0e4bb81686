"""The GPU's PNG decoder against the CPU's. RAYDALI_FUZZ_FILES sets how many damaged files are tried."""

import os
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from raydali import SampleError, fn, types
from raydali.batch import Batch, offsets_of
from raydali.cpu.decode import open_images
from raydali.cuda.png.layout import MAX_SIDE, takes_pngs
from raydali.fusion.plan import ImagePlan
from support import pngs
from support.decoding import assert_equal, decode, decode_bytes, shape_of
from support.images import chunk, encode, picture, write_files
from support.pngs import Deflate, assembled

FUZZ_FILES, FUZZ_BATCH = int(os.environ.get("RAYDALI_FUZZ_FILES", "1000")), 500
gpu = pytest.mark.gpu


def opened(files, colour=types.ANY_DATA, **arguments):
    files = Batch.from_samples([np.frombuffer(file, np.uint8) for file in files])
    return open_images(files, colour, True, "auto", **arguments)


def on_the_gpu_alone(files):
    """Each file's pixels, or None where the GPU leaves it to the CPU."""
    import cupy

    from raydali.cuda.drawing import Canvas
    from raydali.cuda.lane import Lane, download
    from raydali.cuda.png.decoder import draw_pngs

    images = opened(files)
    offsets, rows = offsets_of(images.shapes), np.flatnonzero(takes_pngs(images))
    with Lane(0).in_use():
        out = cupy.empty(int(offsets[-1]), np.uint8)
        refused = draw_pngs(Canvas(ImagePlan.of(images, True), out, offsets[:-1]), images, rows)
        pixels, drawn = Batch(download(out), images.shapes), set(rows) - set(refused)
    return [pixels.sample(row) if row in drawn else None for row in range(len(files))]


def assert_exact(files):
    assert_equal(on_the_gpu_alone(files), [decode_bytes(file, types.ANY_DATA) for file in files])


def assert_same_as_cpu(paths, on_gpu=None, memory=None, **arguments):
    images, result = decode(paths, memory=memory, **arguments)
    expected = decode(paths, None, **arguments)[0]
    assert_equal(images, expected)
    assert images[0].dtype == expected[0].dtype
    assert result.counters.get("images.gpu_png", 0) == (len(paths) if on_gpu is None else on_gpu)


def one_row(stream):
    content, lines = pngs.repaired(stream.content())
    return assembled(content, max(len(lines) - 1, 4), 1)


def transformed_mask(encoded, **arguments):
    masks = fn.resize(fn.decoders.mask(encoded, **arguments), size=(45, 61))
    place = {"crop_pos_x": fn.random.uniform(range=(0, 1), seed=1), "crop_pos_y": 0.6}
    return fn.flip(fn.crop(masks, crop=(20, 33), **place), horizontal=fn.random.coin_flip(seed=2))


@pytest.fixture(scope="module")
def every_kind(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("kinds"), pngs.every_kind())


def test_which_files_the_gpu_takes():
    plain, stream = encode(picture(9, 11), "PNG"), zlib.compress(bytes(MAX_SIDE + 2))
    interlaced = plain[:8] + chunk(b"IHDR", plain[16:28] + b"\1") + plain[33:]
    others = [encode(picture(9, 11)), encode(picture(9, 11), "WEBP"), interlaced]
    others += [assembled(stream, MAX_SIDE + 1, 1), assembled(stream, 1, 1, colour=3)]
    images = opened([*others, plain, assembled(stream, MAX_SIDE, 1)])
    assert takes_pngs(images).tolist() == [False] * len(others) + [True, True]
    assert not takes_pngs(replace(images, wanted=images.wanted._replace(dtype=np.dtype(np.uint16)))).any()
    assert takes_pngs(opened([plain], dtype=np.dtype(np.int32), is_mask=True)).all()


@gpu
def test_every_colour_type_and_depth_is_exact():
    assert_exact(pngs.every_kind(1) + pngs.every_kind(2, longest_side=5))


@gpu
def test_every_writers_files_are_exact():
    assert_exact(pngs.by_every_writer(picture(150, 230)))


@gpu
def test_photographs_are_exact(photos):
    originals = [np.asarray(Image.open(path).convert("RGB")) for path in sorted(photos.glob("*/*"))]
    files = [encode(pixels, "PNG", compress_level=1 + at % 6) for at, pixels in enumerate(originals)]
    assert_equal(on_the_gpu_alone(files), originals)


@gpu
def test_public_files_are_exact(real_data):
    files = [path.read_bytes() for path in sorted(real_data("formats/images").glob("*/*"))]
    assert_exact([file for file in files if file.startswith(b"\x89PNG") and not file[28]])


@gpu
def test_tall_wide_blank_and_noisy_images_are_exact():
    rng = np.random.default_rng(0)
    sizes = [(1100, 40), (3, 9000), (513, 1), (512, 16)]
    files = [assembled(zlib.compress(pngs.random_lines(rng, h, w)), w, h) for h, w in sizes]
    files += [encode(np.full((700, 900), 7, np.uint8), "PNG"), pngs.mask_of(pngs.regions(600, 800, 8), 8)]
    files += [encode(rng.integers(0, levels, (300, 400), np.uint8), "PNG") for levels in (100, 256)]
    assert_exact(files)


@gpu
def test_any_split_into_chunks_is_exact():
    stream = zlib.compress(pngs.random_lines(np.random.default_rng(0), 20, 30))
    files = [
        assembled(stream, 30, 20, cuts=cuts) for cuts in (range(len(stream)), [0, 0, 1, len(stream) - 2])
    ]
    assert_exact([*files, files[1][:-12], files[1] + b"junk", assembled(stream + b"junk", 30, 20)])


@gpu
def test_the_rarest_valid_streams_are_exact():
    streams = [
        Deflate().block([0, 1, 1, 0, 1], ({0: 2, 1: 2, 256: 1}, {}), True),
        Deflate().block([0, 1, *[(285, 0, 1, 0)] * 100], ({0: 2, 1: 2, 256: 2, 285: 2}, {1: 1}), True),
        Deflate()
        .block([], ({256: 1}, {}))
        .block([])
        .stored(b"")
        .block([0, 9, (284, 31, 0, 0)])
        .stored(b"ab", True),
    ]
    assert_exact([*map(one_row, streams)])


@gpu
def test_the_longest_symbols_reach_the_furthest_bytes():
    deepest = {symbol: min(at + 1, 15) for at, symbol in enumerate([*range(12), 256, 257, 284, 285])}
    far = {symbol: min(symbol - 13, 15) for symbol in range(14, 30)}
    rng, rows = np.random.default_rng(0), 60  # Enough for more than one window.
    # Every byte is a filter's number too. Each run of these 48-bit copies makes as many bytes as a row has.
    start, row = (
        rng.integers(0, 5, 32768, np.uint8).tobytes(),
        [(284, 29, 29, 8191 - at % 3) for at in range(128)],
    )
    stream = Deflate().stored(start).block(row * (rows - 1), (deepest, far), True)
    assert_exact([assembled(pngs.repaired(stream.content())[0], 32767, rows)])


@gpu
def test_irregular_streams_are_left_to_the_cpu():
    sound, two = [0, 1, 1, 0, 1], {0: 2, 1: 2, 256: 2, 257: 2}
    streams = [
        Deflate().block(sound),
        Deflate().number(7, 3).block(sound, is_last=True),
        Deflate().number(1, 8).number(5, 16).number(5, 16).number(0, 40),
        Deflate().block([*sound, 286], is_last=True),
        Deflate().block([0, 1, (257, 0, 2, 0)], is_last=True),
        Deflate().block([0, 1, (257, 0, 30, 0)], is_last=True),
        Deflate().block(sound, ({0: 2, 1: 2, 256: 2}, {}), True),
        Deflate().block(sound, ({0: 1, 1: 1, 256: 1}, {}), True),
        Deflate().block(sound, (two, {0: 2}), True),
        Deflate().block(sound, (two, {0: 1, 1: 1, 2: 1}), True),
        Deflate().block([5, *sound], is_last=True),
    ]
    stream = zlib.compress(bytes(sound))
    wrong = [b"", stream[:-1], stream[:-1] + b"?", b"\x78\x9d" + stream[2:], b"\x78\xbb" + stream[2:]]
    files = [*map(one_row, streams), *(assembled(stream, 4, 1) for stream in wrong)]
    files += [assembled(stream, width, 1) for width in (3, 5)]
    *refused, last = on_the_gpu_alone([*files, assembled(stream, 4, 1)])
    assert [row for row, pixels in enumerate(refused) if pixels is not None] == []
    assert last.ravel().tolist() == sound[1:]


@gpu
def test_streams_that_would_take_too_much_time_or_memory_are_left_to_the_cpu(tmp_path):
    idle = Deflate()
    for _ in range(5000):
        idle.stored(b"")
    assert_same_as_cpu(write_files(tmp_path, [one_row(idle.block([0] * 5, is_last=True))]), on_gpu=0)
    bomb = assembled(zlib.compress(bytes(1 << 26)), 100, 100)
    with pytest.raises(SampleError, match="damaged"):
        decode(write_files(tmp_path, [bomb]), memory=8 << 20)


@gpu
@pytest.mark.parametrize("colour", [types.RGB, types.BGR, types.GRAY, types.YCbCr, types.ANY_DATA])
def test_regions_and_colour_spaces_equal_the_cpus(every_kind, colour):
    assert_same_as_cpu(
        every_kind, operator=fn.decoders.image_random_crop, output_type=colour, seed=int(colour)
    )


@gpu
@pytest.mark.parametrize("operator", [fn.decoders.mask, transformed_mask])
@pytest.mark.parametrize(
    ("dtype", "classes"),
    [
        (types.INT32, 65536),
        (types.UINT8, 256),
        (types.INT16, 32768),
        (types.INT64, 65536),
        (types.FLOAT, 65536),
    ],
)
def test_masks_equal_the_cpus(tmp_path, operator, dtype, classes):
    files = [
        pngs.turned(
            pngs.mask_of(pngs.regions(50 + at, 71, min(classes, 1 << depth), at), depth, colour), 1 + at % 8
        )
        for at, (colour, depth) in enumerate(pngs.KINDS)
    ]
    assert_same_as_cpu(write_files(tmp_path, files), operator=operator, dtype=dtype)


@gpu
def test_a_mask_is_bad_for_a_pixel_outside_its_crop(tmp_path):
    ids, colours = np.zeros((90, 90), int), np.zeros((90, 90, 3), np.uint8)
    ids[-1, -1], colours[-1, -1, 2] = 256, 1
    for file, reason in [(pngs.mask_of(ids, 16), "class id 256"), (encode(colours, "PNG"), "colour image")]:
        with pytest.raises(SampleError, match=reason):
            decode(write_files(tmp_path, [file]), operator=transformed_mask, dtype=types.UINT8)


@gpu
def test_a_batch_is_decoded_in_parts_and_what_fits_none_on_the_cpu(tmp_path):
    files = [pngs.mask_of(pngs.regions(300, 400 + seed, 8, seed), 8) for seed in range(12)]
    files[5:5] = [pngs.mask_of(np.zeros((450, 450), int), 16, 6), encode(picture(50, 70))]
    paths = write_files(tmp_path, files)

    def corners(encoded, **arguments):
        return fn.crop(fn.decoders.image(encoded, **arguments), crop=(40, 40), crop_pos_x=1, crop_pos_y=1)

    assert_same_as_cpu(paths, on_gpu=12, memory=4 << 20, operator=corners)


@gpu
def test_the_cpu_decoder_can_be_chosen(every_kind):
    assert_same_as_cpu(every_kind[::9], on_gpu=0, decoder="cpu")


@gpu
def test_damaged_files_get_the_cpus_verdict(tmp_path):
    sound = pngs.every_kind(3)
    paths = write_files(tmp_path, [*pngs.damaged(sound, 60), *sound])
    (ours, on_gpu), (theirs, on_cpu) = (decode(paths, device, replace=True) for device in (0, None))
    assert on_cpu.replaced and on_gpu.replaced.keys() == on_cpu.replaced.keys()
    assert_equal(ours, theirs)


@gpu
@pytest.mark.parametrize("seed", range(-(-FUZZ_FILES // FUZZ_BATCH)))
def test_whatever_the_gpu_accepts_has_the_cpus_pixels(seed):
    sound = pngs.every_kind(seed) + pngs.by_every_writer(picture(40, 60, seed))
    sound += [encode(picture(150, 200, seed), "PNG"), pngs.mask_of(pngs.regions(150, 200, 8, seed), 8)]
    files = [file for file in pngs.damaged(sound, FUZZ_BATCH, seed) if not isinstance(shape_of(file), str)]
    accepted = [pair for pair in zip(files, on_the_gpu_alone(files), strict=True) if pair[1] is not None]
    assert len(files) // 10 < len(accepted) < len(files)
    assert_equal(
        [pixels for _, pixels in accepted], [decode_bytes(file, types.ANY_DATA) for file, _ in accepted]
    )
