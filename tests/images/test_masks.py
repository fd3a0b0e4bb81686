"""`fn.decoders.mask`, and what becomes of class ids afterwards."""

import io

import numpy as np
import pytest
from PIL import Image

from raydali import SampleError, fn, types
from support.images import bmp_of, encode, picture, png_of, tiff_of, write_files
from support.running import assert_same, run

RNG = np.random.default_rng(0)
COLOURS = RNG.bytes(768)


def ids_of(bits, shape=(13, 21)):
    return np.random.default_rng(bits).integers(0, 1 << bits, shape, np.uint8 if bits <= 8 else np.uint16)


def with_palette(ids, format, **options):
    image, file = Image.fromarray(ids), io.BytesIO()
    image.putpalette(COLOURS)
    image.save(file, format, **options)
    return file.getvalue()


def masks(folder, files, device="cpu", then=lambda masks: masks, **arguments):
    paths = write_files(folder, files)

    def define(_):
        encoded, _ = fn.readers.file(files=paths)
        return then(fn.decoders.mask(encoded, device="mixed" if device == "gpu" else "cpu", **arguments))

    return run(define, len(files), enable_conditionals=True)


def expected(*ids, dtype=np.int32):
    return [[each[..., None].astype(dtype) for each in ids]]


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_palette_indices_and_grey_values_come_as_stored(bits, device, tmp_path):
    ids, colours = ids_of(bits), COLOURS[: 3 << bits]
    files = [png_of(ids[..., None], bits, palette) for palette in (colours, b"")]
    files += [with_palette(ids, format) for format in ("PNG", "BMP", "TIFF")]
    files += [with_palette(ids, "GIF", optimize=False), with_palette(ids, "PNG", transparency=1)]
    files += [encode(ids, format) for format in ("PNG", "BMP", "TIFF", "PPM", "JPEG2000")]
    files += [b"P5 21 13 %d\n" % ids.max() + ids.tobytes(), encode(ids, "WEBP", lossless=True)]
    files.append(f"P2\n# 3 classes\n21 13\n{ids.max()}\n{' '.join(map(str, ids.ravel()))}\n".encode())
    files += [encode(np.dstack([ids] * channels), "PNG") for channels in (2, 3, 4)]
    if bits != 2:
        ramp = np.arange(1 << bits, dtype=np.uint8).repeat(3).tobytes()
        files += [bmp_of(ids, bits, palette) for palette in (colours, ramp)]
    if bits == 1:
        files += [encode(ids == 1, format) for format in ("PNG", "BMP", "TIFF", "PPM")]
        files.append(bmp_of(ids, 8, b"\0\0\0\xff\xff\xff"))
    assert_same(masks(tmp_path, files, device), expected(*[ids] * len(files)))


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 12, 16])
def test_tiffs_of_every_depth(bits, tmp_path):
    ids, colours = ids_of(bits), RNG.integers(0, 65536, (3, 256 if bits <= 8 else 65536), np.uint16)
    files = [tiff_of(ids, bitspersample=bits, photometric=kind) for kind in ("minisblack", "miniswhite")]
    files += [tiff_of(ids, bitspersample=bits, photometric="palette", colormap=colours)]
    assert_same(masks(tmp_path, files), expected(ids, ids, ids))


def test_wide_ids_come_as_stored(device, tmp_path):
    ids = ids_of(16)
    files = [encode(ids, format) for format in ("PNG", "TIFF", "JPEG2000")]
    files += [b"P5 21 13 65535\n" + ids.astype(">u2").tobytes(), encode(ids.astype(np.int32), "TIFF")]
    files += [tiff_of(ids.astype(dtype), byteorder=">") for dtype in ("u2", "i4", "u4", "i8", "f4")]
    assert_same(masks(tmp_path, files, device), expected(*[ids] * len(files)))


@pytest.mark.parametrize("dtype", [types.UINT8, types.INT16, types.INT64, types.FLOAT])
def test_other_types(dtype, device, tmp_path):
    ids = ids_of(8)
    found = masks(tmp_path, [with_palette(ids, "PNG")] * 2, device, dtype=dtype)
    assert_same(found, expected(ids, ids, dtype=dtype.numpy))


@pytest.mark.parametrize(
    ("file", "arguments", "reason"),
    [
        (encode(picture(9, 9), "PNG"), {}, "colour image.*fn.decoders.image"),
        (encode(ids_of(2)), {}, "lossy JPEG"),
        (encode(ids_of(2), "WEBP"), {}, "lossy WebP"),
        (encode(np.uint16([[3, 300]]), "PNG"), {"dtype": types.UINT8}, "class id 300.*types.UINT8"),
        (encode(np.float32([[1, 0.5]]), "TIFF"), {}, "class id 0.5"),
    ],
    ids=["colour", "jpeg", "webp", "large", "fraction"],
)
def test_what_holds_no_such_ids_is_a_bad_sample(file, arguments, reason, device, tmp_path):
    with pytest.raises(SampleError, match=f"00001.*{reason}"):
        masks(tmp_path, [encode(ids_of(4), "PNG"), file], device, **arguments)


@pytest.mark.parametrize("adjust", [True, False])
def test_masks_are_turned_as_images_are(adjust, device, tmp_path):
    files, exif = [], Image.Exif()
    for orientation in range(1, 9):
        exif[0x0112] = orientation
        files += [encode(ids_of(8), format, exif=exif) for format in ("PNG", "TIFF")]
    found = masks(tmp_path, files, device, dtype=types.UINT8, adjust_orientation=adjust)
    paths, arguments = write_files(tmp_path, files), {"output_type": types.GRAY, "adjust_orientation": adjust}
    assert_same(found, run(lambda _: fn.decoders.image(fn.readers.file(files=paths)[0], **arguments), 16))
    assert found[0][10].shape == ((21, 13, 1) if adjust else (13, 21, 1))


def test_nearest_resizing_cropping_and_flipping_keep_any_id(device, tmp_path):
    ids = RNG.integers(-(2**31), 2**31, (12, 20), np.int32)

    def then(masks):
        larger = fn.resize(masks, size=(36, 60), interp_type=types.INTERP_NN)
        return fn.flip(fn.crop(larger, crop=(30, 50), crop_pos_x=0, crop_pos_y=0))

    wanted = ids.repeat(3, 0).repeat(3, 1)[:30, 49::-1]
    assert_same(masks(tmp_path, [encode(ids, "TIFF")] * 2, device, then), expected(wanted, wanted))


def flipped_by_chance(masks):
    if fn.random.coin_flip():
        masks = fn.flip(masks)
    return masks


RESIZES = {
    "resize": lambda masks: fn.resize(masks, size=(9, 50)),
    "random": lambda masks: fn.random_resized_crop(masks, size=17),
    "fused": lambda masks: fn.resize_crop_mirror(masks, resize_shorter=30, crop=(20, 20)),
    "rotate": lambda masks: fn.rotate(masks, angle=20),
    "warp": lambda masks: fn.warp_affine(masks, matrix=[0.9, 0.2, 0, 0, 1.1, 0]),
    "twice": lambda masks: fn.resize(fn.resize(fn.flip(masks), size=40), size=7),
    "cast": lambda masks: fn.resize(fn.cast(masks, dtype=types.FLOAT), size=30),
    "arithmetic": lambda masks: fn.resize(fn.cast(masks * (masks < 255), dtype=types.UINT8), size=30),
    "branch": lambda masks: fn.resize(flipped_by_chance(masks), size=30),
}


@pytest.mark.parametrize("dtype", [types.UINT8, types.INT32])
@pytest.mark.parametrize("name", RESIZES)
def test_resizing_blends_no_ids_by_default(name, dtype, device, tmp_path):
    (found,) = masks(tmp_path, [encode(ids_of(2) * 60, "PNG")] * 4, device, RESIZES[name], dtype=dtype)
    assert set(np.concatenate(found, axis=None).tolist()) == {0, 60, 120, 180}


def test_pictures_are_still_blended_and_so_are_masks_on_request(tmp_path):
    paths = write_files(tmp_path, [encode(ids_of(2) * 60, "PNG")])

    def define(_):
        encoded, _ = fn.readers.file(files=paths)
        image, mask = fn.decoders.image(encoded, output_type=types.GRAY), fn.decoders.mask(encoded)
        return fn.resize(image * (mask >= 0) * 1, size=30), fn.resize(
            mask, size=30, interp_type=types.INTERP_LINEAR
        )

    (masked,), (asked,) = run(define, 1)
    assert len(np.unique(asked)) > 20
    np.testing.assert_array_equal(masked, asked)


def test_wide_integers_from_elsewhere_are_taken_for_ids():
    ids = ids_of(2)[..., None].astype(np.int32) * 60
    ((found,),) = run(lambda _: fn.resize(fn.readers.dataset(source=[ids]), size=30), 1)
    assert set(found.ravel().tolist()) == {0, 60, 120, 180}


@pytest.mark.parametrize(
    ("function", "count", "place"),
    [
        (lambda image, mask, coin: (image, mask), 2, 1),
        (lambda image, mask, coin: (image, mask.astype(np.uint8)), 2, 1),
        (lambda image, mask, coin: (mask, image), 2, 0),
        (lambda image, mask, coin: mask, 1, 0),
    ],
)
def test_ids_that_pass_through_a_function_beside_a_picture(function, count, place, tmp_path):
    paths = write_files(tmp_path, [encode(ids_of(2) * 60, "PNG")])

    def define(_):
        encoded, _ = fn.readers.file(files=paths)
        inputs = fn.decoders.image(encoded), fn.decoders.mask(encoded), fn.random.coin_flip()
        outputs = fn.python_function(*inputs, function=function, num_outputs=count, output_layouts="HWC")
        return [fn.resize(output, size=30) for output in (outputs if count > 1 else [outputs])]

    found = run(define, 1)
    assert set(found[place][0].ravel().tolist()) == {0, 60, 120, 180}
    assert not place or len(np.unique(found[0][0])) > 20
