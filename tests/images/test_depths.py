"""More than 8 bits, floats and further bands."""

import itertools
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from raydali import RaydaliError, SampleError, fn, types
from support.decoding import assert_equal, decode, decode_bytes
from support.images import encode, picture, png_of, tiff_of, write_files
from support.running import assert_same, run, run_dali

RNG = np.random.default_rng(0)
BYTES, DEEP = picture(20, 36), RNG.integers(0, 65536, (20, 36, 3), np.uint16)
FLOATS = RNG.random((20, 36, 8), np.float32)
BANDS = {"photometric": "minisblack", "planarconfig": "contig"}


def every_depth():
    files = [encode(BYTES), encode(BYTES, "PNG"), encode(DEEP[..., 0], "PNG"), png_of(DEEP, 16)]
    return [*files, tiff_of(DEEP), tiff_of(FLOATS[..., 0]), tiff_of(FLOATS[..., :3], photometric="rgb")]


@pytest.mark.parametrize("colour", ["RGB", "BGR", "GRAY", "YCbCr", "ANY_DATA"])
@pytest.mark.parametrize(("dtype", "level"), [("UINT16", 1), ("FLOAT", 1 / 65535)])
def test_values_are_scaled_as_dalis(colour, dtype, level, tmp_path):
    files = [*every_depth(), tiff_of(DEEP[..., 0] >> 4, bitspersample=12)]
    if colour == "YCbCr":  # DALI gives no chroma for grey files.
        files = [files[row] for row in (0, 1, 3, 4, 6)]
    paths = write_files(tmp_path, files)

    def define(dali):
        arguments = {"output_type": getattr(dali.types, colour), "dtype": getattr(dali.types, dtype)}
        return dali.fn.decoders.image(dali.fn.readers.file(files=paths)[0], **arguments)

    tolerance = level * {"GRAY": 5, "YCbCr": 2}.get(colour, 0.01)
    assert_same(run(define, len(paths)), run_dali(define, len(paths)), tolerance)


def resized_crop(files, **arguments):
    return fn.resize(fn.decoders.image_random_crop(files, **arguments), size=9, interp_type=types.INTERP_NN)


@pytest.mark.parametrize("operator", [fn.decoders.image, fn.decoders.image_crop, resized_crop])
@pytest.mark.parametrize("dtype", [types.UINT16, types.FLOAT])
def test_values_depend_on_neither_the_device_nor_the_batch(operator, dtype, device, tmp_path):
    gpu, arguments = 0 if device == "gpu" else None, {"operator": operator, "dtype": dtype}
    paths = write_files(tmp_path, every_depth())
    mixed, _ = decode(paths, gpu, **arguments)
    assert {image.dtype for image in mixed} == {dtype.numpy}
    assert_equal(mixed, decode(paths, None, **arguments)[0])
    alone, result = decode(paths[:1], gpu, **arguments)
    assert_equal(alone, mixed[:1])
    assert result.counters[f"images.{device}"] == 1


def test_deep_colour_in_other_formats():
    import imagecodecs

    files = [b"P6 36 20 65535\n" + DEEP.astype(">u2").tobytes(), imagecodecs.jpeg2k_encode(DEEP, level=0)]
    assert_equal([decode_bytes(bytes(file), dtype=np.uint16) for file in files], [DEEP, DEEP])
    avif = bytes(imagecodecs.avif_encode(DEEP >> 6, level=100, bitspersample=10))
    assert_array_equal(np.rint(decode_bytes(avif, dtype=np.float32) * 1023), DEEP >> 6)


@pytest.mark.parametrize("bands", [1, 2, 3, 4, 5, 8])
@pytest.mark.parametrize("dtype", ["u1", "u2", "i1", "i2", "i4", "u4", "f2", "f4", "f8"])
def test_tiffs_give_all_their_values_and_bands(dtype, bands):
    values = (FLOATS[..., :bands] * 200 - (0 if dtype[0] == "u" else 100)).astype(dtype)
    wanted = values.astype(np.float32) * np.float32(1 / {"u1": 255, "u2": 65535}.get(dtype, 1))
    packings = [{}, {"compression": "lzw", "predictor": True}, {"compression": "zlib", "tile": (16, 16)}]
    layouts = [(values[..., 0], {})] if bands == 1 else [(values, BANDS)]
    if bands > 1:
        layouts.append((values.transpose(2, 0, 1), BANDS | {"planarconfig": "separate"}))
    if bands > 2:
        rgb = {"photometric": "rgb", "extrasamples": [0] * (bands - 3)}
        layouts += [(stored, options | rgb) for stored, options in layouts]
    if bands > 4:  # Given no layout, tifffile spreads these over pages.
        layouts += [(values, {}), (values.transpose(2, 0, 1), {})]
    for (stored, layout), packing, order, big in itertools.product(layouts, packings, "<>", (False, True)):
        file = tiff_of(stored, byteorder=order, bigtiff=big, **layout, **packing)
        where = f"{layout} {packing} {order} {big}"
        assert_array_equal(decode_bytes(file, types.ANY_DATA, np.float32), wanted, where, strict=True)
        if dtype == "u1":
            assert_array_equal(decode_bytes(file, types.ANY_DATA), values, where)
            if layout:
                assert_array_equal(
                    decode_bytes(file), values[..., [0, 1, 2] if bands > 2 else [0] * 3], where
                )


def test_floats_from_0_to_1_span_the_integers():
    file = tiff_of(np.float32([[-0.1, 0, 0.25, 1, 1.2, np.nan]]), byteorder=">")
    assert decode_bytes(file, types.GRAY).ravel().tolist() == [0, 0, 64, 255, 255, 0]
    assert decode_bytes(file, types.GRAY, np.uint16).ravel().tolist() == [0, 0, 16384, 65535, 65535, 0]


@pytest.mark.parametrize("values", [np.float32([[0, 4000]]), np.int16([[-900, 40]]), np.uint32([[1, 10**6]])])
def test_measurements_are_not_clipped_to_a_picture(values, tmp_path):
    with pytest.raises(SampleError, match=r"values run from.*dtype=types\.FLOAT"):
        decode(write_files(tmp_path, [tiff_of(values)]), None)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("packing", [{"rowsperstrip": 4}, {"compression": "zlib", "tile": (16, 16)}])
def test_a_cut_tiff_is_refused(dtype, packing):
    file = tiff_of(FLOATS[..., 0].round().astype(dtype), **packing)
    assert all(isinstance(decode_bytes(file[:size]), str) for size in range(0, len(file) - 8, 7))


@pytest.mark.parametrize("module", ["tifffile", "imagecodecs"])
def test_only_measurements_need_the_extra(module, monkeypatch, tmp_path):
    files = [encode(BYTES, "TIFF", compression="tiff_lzw"), encode(DEEP[..., 0], "TIFF")]
    paths = write_files(tmp_path, [*files, tiff_of(FLOATS[..., 0], compression="lzw")])
    monkeypatch.setitem(sys.modules, module, None)
    assert_array_equal(decode(paths[:2], None, dtype=types.UINT16)[0][1][..., 0], DEEP[..., 0])
    with pytest.raises(RaydaliError, match=rf"needs {module}.*pip install '\.\[tiff\]'") as caught:
        decode(paths, None, replace=True)
    assert not isinstance(caught.value, SampleError)
