"""Small operators on bytes, points and the order of a batch: against real DALI where it runs on the CPU."""

import collections
import io

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import raydali
from raydali import DistributedIterator, fn, ops, pipeline_def, types
from raydali.cpu import lz4
from raydali.errors import ArgumentError, OperatorError, SampleError
from support import containers
from support.images import encode, picture
from support.running import assert_same, run, run_dali
from support.tensors import RAGGED, assert_samples, check, numbers, outputs_of, samples_of, source_of


def npy(array):
    np.save(file := io.BytesIO(), array)
    return np.frombuffer(file.getvalue(), np.uint8)


ARRAYS = numbers(RAGGED, low=-50, high=400)
INPUTS = {
    "rgb": (numbers(RAGGED, np.uint8, high=255), "HWC"),
    "quads": (numbers([(2, 3, 4), (1, 2, 8), (3, 1, 4), (2, 2, 12)], np.uint8, high=120), "HWC"),
    "floats": ARRAYS,
    "points": numbers([(5, 2), (0, 2), (1, 2), (9, 2)], high=1),
    "clips": (numbers((3, 4, 2), high=1), "FNC"),
    "matrix_host": numbers((2, 3), low=-2, high=2),
    "each_host": numbers((3, 2, 3), low=-2, high=2),
    "shift_host": numbers((2,)),
    "flag_host": list(np.int32([1, 0, 0, 3])),
    "centre_host": numbers((), high=1),
    "files_host": [*map(npy, ARRAYS)],
}


@pytest.mark.parametrize(
    "case",
    [
        lambda d, quads: d.fn.reinterpret(quads, dtype=d.types.INT16),
        lambda d, quads: d.fn.reinterpret(quads, dtype=d.types.INT32, shape=[-1, 1], layout="AB"),
        lambda d, quads: d.fn.reinterpret(quads, dtype=d.types.UINT16, rel_shape=[1, 1, 0.5]),
        lambda d, quads: d.fn.reinterpret(quads, dtype=d.types.INT16, src_dims=[1, 0, 2]),
        lambda d, floats: [d.fn.reinterpret(floats, dtype=d.types.UINT8), d.fn.reinterpret(floats, shape=-1)],
        lambda d, rgb: [d.fn.get_property(rgb, key=key) for key in ("layout", "source_info")],
        lambda d, rgb: d.fn.permute_batch(rgb, indices=[2, 2, 0, 1]),
        lambda d, floats, flag_host: d.fn.permute_batch(floats, indices=flag_host) + 1,
        lambda d, files_host: d.fn.decoders.numpy(files_host),
        lambda d, files_host: d.fn.decoders.numpy(files_host, dtype=d.types.UINT8),
        lambda d, points: d.fn.coord_flip(points),
        lambda d, points, flag_host: d.fn.coord_flip(points, layout="yx", flip_y=flag_host, center_x=3),
        lambda d, points, centre_host: d.fn.coord_flip(points, flip_x=0, flip_y=1, center_y=centre_host),
        lambda d, rgb: d.fn.coord_transform(rgb, M=[2, 0, -1, 0.25, 0.5, 0], T=0.125, dtype=d.types.UINT8),
    ],
    ids=source_of,
)
def test_they_equal_dalis(case, device):
    check(case, INPUTS, device)


@pytest.mark.parametrize(
    "case",
    [
        lambda d, points, matrix_host: d.fn.coord_transform(points, MT=matrix_host),
        lambda d, points, shift_host, centre_host: d.fn.coord_transform(points, M=centre_host, T=shift_host),
        lambda d, points: [d.fn.coord_transform(points, MT=3), d.fn.coord_transform(points, T=[1, 2])],
        lambda d, rgb, matrix_host: d.fn.coord_transform(rgb, M=matrix_host),
        lambda d, points: d.fn.coord_transform(points, MT=[1, 2, 3]),
        lambda d, clips, each_host: d.fn.coord_transform(clips, MT=d.fn.per_frame(each_host)),
    ],
    ids=source_of,
)
def test_transformed_points(case, device):
    check(case, INPUTS, device, atol=0 if device == "gpu" else 1e-4)


def test_a_scalar_becomes_its_bytes():
    (found,) = samples_of(lambda d, centre_host: fn.reinterpret(centre_host, dtype=types.UINT8), INPUTS)
    assert [sample.tobytes() for sample in found] == [number.tobytes() for number in INPUTS["centre_host"]]


def test_source_info_follows_a_sample_through_the_graph(image_folder, device):
    def define(dali, device="cpu"):
        files, _ = dali.fn.readers.file(files=names, file_root=str(image_folder))
        images = dali.fn.resize(
            dali.fn.decoders.image(files, device="mixed" if device == "gpu" else "cpu"), size=4
        )
        moved = dali.fn.permute_batch(images, indices=[3, 0, 0, 1])
        return tuple(dali.fn.get_property(node, key="source_info") for node in (files, images, moved))

    names = sorted(str(path.relative_to(image_folder)) for path in image_folder.glob("*/*"))[:4]
    found = run(lambda dali: define(dali, device), 4)
    assert [name.tobytes().decode() for name in found[2]] == [names[row] for row in (3, 0, 0, 1)]
    assert_same(found[:2], run_dali(define, 4)[:2])


def test_source_info_of_files_that_are_read_by_their_paths(image_folder):
    paths = [np.frombuffer(bytes(path), np.uint8) for path in sorted(image_folder.glob("*/*"))[:4]]

    def case(d, paths):
        return fn.get_property(fn.decoders.image(fn.io.file.read(paths)), key="source_info")

    assert_samples(samples_of(case, {"paths": paths})[0], paths)


@pytest.mark.parametrize(
    ("arguments", "outcomes"),
    [
        ({}, 6),
        ({"no_fixed_points": True}, 2),
        ({"allow_repetitions": True}, 27),
        ({"allow_repetitions": True, "no_fixed_points": True}, 8),
    ],
)
def test_every_permutation_is_equally_likely(arguments, outcomes):
    pipeline = pipeline_def(lambda: fn.batch_permutation(**arguments), batch_size=3, seed=1)()
    counts = collections.Counter(tuple(pipeline.run()[0].as_array()) for _ in range(40 * outcomes))
    assert len(counts) == outcomes
    assert 20 < min(counts.values()) <= max(counts.values()) < 65
    assert run(lambda _: fn.batch_permutation(**arguments), 1) == [[0]]


def test_permutations_resume_and_stay_within_a_step(image_folder):
    @pipeline_def(batch_size=4)
    def shuffled():
        _, numbers = fn.readers.file(files=sorted(image_folder.glob("*/*")), random_shuffle=True)
        return numbers, fn.permute_batch(numbers, indices=fn.batch_permutation(no_fixed_points=True))

    with DistributedIterator(shuffled(), ["own", "other"], actors=0) as batches:
        steps = [(batch, batches.state_dict()) for batch in batches]
    for batch, _ in steps:
        assert sorted(batch["own"].ravel()) == sorted(batch["other"].ravel())
        assert (batch["own"] != batch["other"]).all()
    with DistributedIterator(shuffled(), ["own", "other"], actors=0) as batches:
        batches.load_state_dict(steps[1][1])
        assert [batch["other"].tolist() for batch in batches] == [it["other"].tolist() for it, _ in steps[2:]]


def test_a_bad_file_keeps_its_name_when_it_is_decoded_in_another_row(tmp_path, device):
    for number in range(8):
        containers.write(
            tmp_path / f"{number}.jpg", b"junk" if number == 1 else encode(picture(8, 8, number))
        )

    @pipeline_def(batch_size=4)
    def moved():
        files = fn.permute_batch(fn.readers.file(file_root=tmp_path)[0], indices=[1, 2, 3, 0])
        return fn.decoders.image(files, device="mixed" if device == "gpu" else "cpu").cpu()

    with pytest.raises(SampleError, match=r"/1\.jpg"):
        moved().run()
    with DistributedIterator(moved(), ["images"], actors=0, on_error="replace") as batches:
        assert [len(batch["images"]) for batch in batches] == [4, 4]


def packed(array):
    return np.frombuffer(pa.compress(array.tobytes(), "lz4_raw", asbytes=True), np.uint8)


@settings(max_examples=60)
@given(size=st.integers(0, 3000), period=st.integers(1, 400), noise=st.floats(0, 1), seed=st.integers(0, 99))
def test_lz4_blocks_are_unpacked_and_damage_stays_in_bounds(size, period, noise, seed):
    rng = np.random.default_rng(seed)
    data = np.where(rng.random(size) < noise**4, rng.integers(0, 256, size), np.arange(size) % period).astype(
        "u1"
    )
    block, memory = packed(data).copy(), np.full(size + 16, 7, np.uint8)
    assert lz4.unpack(block, memory[8:-8]) == size
    np.testing.assert_array_equal(memory[8:-8], data)
    for _ in range(20):
        block[rng.integers(len(block))] = rng.choice([0, 255, rng.integers(256)])
        assert lz4.unpack(block[: rng.integers(2 * len(block))], memory[8:-8]) <= size
    assert {*memory[:8], *memory[-8:]} == {7}


@pytest.mark.parametrize("given", ["", "chunk_sizes", "chunk_offsets", "chunk_sizes chunk_offsets"])
def test_inflate(device, given):
    clips = numbers([(2, 5, 6), (1, 30, 30), (4, 2, 2), (3, 1, 9)], np.int16, high=3)
    blocks = [[*map(packed, clip if given else [clip])] for clip in clips]
    sizes = [np.array([*map(len, own)]) for own in blocks]
    inputs = {
        "x": [*map(np.concatenate, blocks)],
        "shape_host": [np.array(it.shape[bool(given) :]) for it in clips],
    }
    inputs |= {"sizes_host": sizes, "offsets_host": [own.cumsum() - own for own in sizes]}

    def case(d, x, shape_host, sizes_host, offsets_host):
        chunks = {name: sizes_host if "size" in name else offsets_host for name in given.split()}
        layout = "HW" if given else "FHW"
        inflated = fn.decoders.inflate(x, shape=shape_host, dtype=types.INT16, layout=layout, **chunks)
        assert inflated.device == device
        return inflated

    ((found, layout),) = outputs_of(raydali, case, inputs, device)
    assert layout == "FHW"
    assert_samples(found, clips)


ONES = np.ones(100, np.uint8)


def test_zeros_fill_what_a_block_leaves():
    (found,) = samples_of(lambda d, x: fn.experimental.inflate(x, shape=102), {"x": [packed(ONES)] * 4})
    assert found[3].tolist() == [1] * 100 + [0, 0]


@pytest.mark.parametrize(
    ("block", "arguments", "reason"),
    [
        (packed(ONES), {"shape": 99}, "more than the 99 bytes"),
        (packed(ONES), {"shape": [1 << 40, 1 << 40]}, "cannot fill the shape"),
        (packed(ONES)[:-1], {"shape": 100}, "no LZ4 block"),
        (packed(ONES), {"shape": 100, "chunk_sizes": [50]}, "do not lie within"),
        (np.frombuffer(pa.compress(ONES, "lz4", asbytes=True), np.uint8), {"shape": 100}, "frame format"),
    ],
)
def test_a_bad_block_is_a_bad_sample(block, arguments, reason):
    with pytest.raises(SampleError, match=reason):
        samples_of(lambda d, x: fn.decoders.inflate(x, **arguments), {"x": [block] * 4})


def test_npy_files_of_any_order_and_bad_ones():
    columns = [npy(np.asfortranarray(array)) for array in ARRAYS]
    assert_samples(samples_of(lambda d, x: fn.decoders.numpy(x), {"x": columns})[0], ARRAYS)
    files = [npy(np.array(1.5, ">f8")), npy(np.int8(-3)), npy(np.True_), npy(np.float16(9))]
    assert samples_of(lambda d, x: fn.decoders.numpy(x, dtype=types.INT32), {"x": files}) == [[2, -3, 1, 9]]
    for bad, reason in (files[0][:-1], "truncated"), (npy(np.array([{}])), "nothing is unpickled"):
        with pytest.raises(SampleError, match=reason):
            samples_of(lambda d, x: fn.decoders.numpy(x), {"x": [files[0], bad] * 2})


@pytest.mark.parametrize("by_batch", [True, False])
def test_a_function_on_dlpack_tensors(by_batch):
    def doubled(tensor):
        return torch.utils.dlpack.to_dlpack(torch.from_dlpack(tensor) * 2)

    def case(d, floats):
        if by_batch:
            return d.fn.dl_tensor_python_function(floats, function=lambda batch: [*map(doubled, batch)])
        return d.ops.DLTensorPythonFunction(doubled, batch_processing=False, output_layouts="HWC")(floats)

    check(case, INPUTS, "cpu")


@pytest.mark.gpu
def test_a_function_on_dlpack_tensors_on_the_gpu():
    def doubled(batch):
        results = [torch.from_dlpack(tensor) * 2 for tensor in batch]
        torch.cuda.synchronize()
        return [*map(torch.utils.dlpack.to_dlpack, results)]

    (found,) = samples_of(
        lambda d, floats: fn.dl_tensor_python_function(floats, function=doubled), INPUTS, "gpu"
    )
    assert_samples(found, [2 * array for array in ARRAYS])


def test_dumped_images_have_dalis_names(tmp_path, monkeypatch, device):
    def case(d, rgb):
        return [d.fn.dump_image(rgb, suffix=d.__name__), d.fn.dump_image(rgb[:, :, :1], suffix="grey")]

    monkeypatch.chdir(tmp_path)
    assert_samples(samples_of(case, INPUTS, device)[0], INPUTS["rgb"][0])
    assert len([*tmp_path.iterdir()]) == 8
    for row, image in enumerate(INPUTS["rgb"][0]):
        np.testing.assert_array_equal(Image.open(f"{row}-raydali-0.ppm"), image)
        np.testing.assert_array_equal(Image.open(f"{row}-grey-0.ppm"), image[..., 0])


@pytest.mark.parametrize(
    ("case", "error", "words"),
    [
        (lambda d, rgb: fn.reinterpret(rgb), ArgumentError, "`layout` or `dtype`"),
        (lambda d, rgb: fn.reinterpret(rgb, dtype=types.INT16), OperatorError, "do not divide into int16"),
        (lambda d, rgb: fn.permute_batch(rgb, indices=[0, 1]), OperatorError, "2 entries"),
        (lambda d, rgb: fn.permute_batch(rgb, indices=[0, 1, 2, 4]), OperatorError, "holds 4"),
        (lambda d, rgb: fn.get_property(rgb, key="name"), ArgumentError, "source_info"),
        (lambda d, rgb: ops.DumpImage(suffix="../up")(rgb), ArgumentError, "part of a file's name"),
        (lambda d, floats: fn.dump_image(floats), OperatorError, "float32"),
        (lambda d, rgb, matrix_host: fn.coord_transform(rgb, MT=matrix_host), OperatorError, "4 column"),
        (lambda d, rgb: fn.coord_transform(rgb, T=[1, 2]), OperatorError, "3 row"),
        (lambda d, quads: fn.coord_flip(quads), OperatorError, "4 and 8"),
        (lambda d, points: fn.coord_flip(points, layout="xx"), ArgumentError, "each once"),
    ],
)
def test_mistakes_are_explained(case, error, words):
    with pytest.raises(error, match=words):
        samples_of(case, INPUTS)
