"""Dynamic mode, and the nodes for torchdata."""

import itertools
import json

import numpy as np
import pytest
import torch
from torchdata.nodes import Loader, Prefetcher

import raydali.experimental.dynamic as ndd
from raydali import SampleError, fn, types
from raydali.errors import ArgumentError, OperatorError
from raydali.fn._aliases import ALIASES
from raydali.fn._catalogue import functions_in
from raydali.integrations.torchdata import IteratorNode
from raydali.plugin.base_iterator import LastBatchPolicy
from support import numbered
from support.running import assert_same, real_dali, run


def samples(*batches):
    return [[np.array(tensor) for tensor in batch.cpu().tensors] for batch in batches]


def first_step(folder, batch_size=4):
    return next(ndd.readers.File(file_root=folder).next_epoch(batch_size))


def test_every_operator_is_there():
    ours = functions_in(ndd)
    for path in functions_in(fn).keys() - ALIASES.keys() - {"external_source", "experimental.inputs.video"}:
        assert path in ours or "readers." in path, path
    assert len(ndd.readers.__all__) == len(fn.readers.__all__)
    with pytest.raises(AttributeError, match=r"dynamic\.optical_flow is not supported"):
        ndd.optical_flow  # noqa: B018


@pytest.mark.parametrize("operator", [ndd.copy, ndd.flip])
def test_a_result_does_not_follow_later_writes_to_its_input(operator, device):
    image = ndd.Tensor(np.ones((2, 2, 3), np.uint8), layout="HWC")
    result = operator(image, device=device)
    image.torch().zero_()
    assert not np.asarray(image).any()
    assert np.asarray(result.cpu()).all()


def test_a_recipe_gives_a_pipelines_bytes(image_folder, device):
    def recipe(fn, files, labels):
        images = fn.decoders.image(files, device="mixed" if device == "gpu" else "cpu")
        small = fn.resize(images, size=(24, 20))
        mirror = fn.cast(labels == 0, dtype=types.INT32)
        return fn.crop_mirror_normalize(small, mirror=mirror, std=2.0), fn.flip(images), small * 0.5 + 1

    expected = run(lambda dali: recipe(fn, *fn.readers.file(file_root=image_folder)), 12)
    outputs = recipe(ndd, *first_step(image_folder, 12))
    assert {output.device.device_type for output in outputs} == {device}
    assert_same(samples(*outputs), expected)


def test_values_behave_as_dalis():
    real_dali()

    def observe(ndd):
        grid = np.arange(12, dtype=np.uint8).reshape(2, 3, 2)
        batch, tensor = ndd.batch([grid, grid[:1]], layout="HWC"), ndd.tensor(grid, layout="HWC")
        dense = ndd.as_batch(torch.tensor(grid))
        batches = [batch + 1, 2.5 * batch, batch > 3, -dense, batch.slice[0, ::-1], ndd.batch([1, 2])]
        batches += [
            dense + ndd.tensor([1, 2]),
            ndd.Batch.broadcast(tensor, 2),
            ndd.cast(batch, dtype=ndd.float32),
        ]
        tensors = [
            tensor[1, :2],
            ndd.flip(tensor),
            batch.select(1),
            ndd.as_tensor(dense),
            ndd.math.sqrt(ndd.tensor(4.0)),
        ]
        facts = (
            batch.batch_size,
            batch.shape,
            batch.ndim,
            batch.layout,
            tensor.shape,
            tensor.nbytes,
            tensor[1, 2, 0].item(),
        )
        arrays = [*samples(*batches), [np.array(t) for t in tensors], [batch.torch(pad=True).numpy()]]
        return facts, arrays

    ours, theirs = observe(ndd), observe(pytest.importorskip("nvidia.dali.experimental.dynamic"))
    assert ours[0] == theirs[0]
    assert_same(ours[1], theirs[1])


def test_values_move_between_devices_and_libraries(device):
    source = torch.arange(6.0).reshape(3, 2).to(device.replace("gpu", "cuda"))
    batch = ndd.batch(source)
    source.zero_()
    assert (batch.device, batch.cpu().device) == (device, "cpu")
    assert batch.select([2, 0]).torch().tolist() == [[4, 5], [0, 1]]
    assert torch.from_dlpack(batch.select(1)).tolist() == [2, 3]
    assert (batch + ndd.tensor([1.0, 0.0])).torch().tolist() == [[1, 1], [3, 3], [5, 5]]
    assert ndd.batch([[1], [2]], ndd.uint8, device).torch().is_cuda == (device == "gpu")
    assert ndd.tensor([1], np.float16, ndd.device(device)).dtype == ndd.float16
    assert ndd.flip(torch.arange(3).reshape(1, 3, 1)).torch().flatten().tolist() == [2, 1, 0]


def test_random_operators_follow_their_generator():
    rng = ndd.random.RNG(5)
    twin = rng.clone()
    draws = [ndd.random.uniform(batch_size=3, rng=r).torch().tolist() for r in (rng, rng, twin)]
    assert draws[0] == draws[2] != draws[1]
    assert len(set(draws[0])) == 3
    ndd.random.set_seed(5)
    assert ndd.random.uniform().item() == draws[0][0]
    ndd.random.set_seed(0)


def test_a_generators_seed_and_state_can_be_assigned():
    rng, other = ndd.random.RNG(1), ndd.random.RNG(2)
    rng.seed = 5
    assert rng() == ndd.random.RNG(5)()
    other.state = rng.state
    assert other() == rng()


def test_decoding_waits_to_fuse_and_then_names_a_bad_file(tmp_path, image_folder):
    images = ndd.decoders.image(first_step(image_folder)[0])
    assert not hasattr(ndd.resize(images, size=8)._cell.value, "data")
    (tmp_path / "class").mkdir()
    (tmp_path / "class" / "cut.jpg").write_bytes(next(image_folder.glob("*/*")).read_bytes()[:-300])
    with pytest.raises(SampleError, match=r"cut\.jpg"):
        ndd.resize(ndd.decoders.image(first_step(tmp_path, 1)[0]), size=8).torch()
    with pytest.raises(OperatorError, match="sample 0 of the batch"):
        ndd.decoders.image(ndd.batch([b"junk"])).evaluate()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ndd.batch([1]) + ndd.batch([1, 2]), "equally long"),
        (lambda: ndd.random.uniform(seed=1), "in place of `seed`"),
        (lambda: ndd.copy(ndd.tensor(1), rng=ndd.random.RNG()), "no random numbers"),
        (lambda: ndd.tensor(1, device="tpu"), "`device` must be"),
        (lambda: bool(ndd.batch([1])), "no truth value"),
        (lambda: ndd.resize(ndd.tensor(1), sise=3), "Did you mean `size`"),
    ],
)
def test_bad_calls_are_named(attempt, message):
    with pytest.raises(ArgumentError, match=message):
        attempt()


def labels_of(epoch):
    return [labels.torch().flatten().tolist() for _, labels in epoch]


def test_readers_give_ranks_equal_steps_or_each_sample_once():
    def ranks(**options):
        return [
            ndd.readers.File(files=[__file__] * 10, shard_id=r, num_shards=4, **options) for r in range(4)
        ]

    assert [len(labels_of(reader.next_epoch(2))) for reader in ranks()] == [2] * 4
    exact = [labels_of(reader.next_epoch(2)) for reader in ranks(last_batch_policy=LastBatchPolicy.PARTIAL)]
    assert exact == [[[0, 1]], [[2, 3], [4]], [[5, 6]], [[7, 8], [9]]]


def test_a_reader_resumes_under_another_batch_size_and_then_starts_afresh():
    first, second = (ndd.readers.File(files=[__file__] * 6) for _ in range(2))
    assert labels_of(itertools.islice(first.next_epoch(2), 1)) == [[0, 1]]
    second.set_state(first.get_state())
    assert labels_of(second.next_epoch()) == [[2], [3], [4], [5]]
    assert labels_of(second.next_epoch(3)) == labels_of(first.next_epoch(3)) == [[0, 1, 2], [3, 4, 5]]
    assert first.get_metadata(2)["epoch_size"] == 6


def dynamic_loader(folder, device):
    def augment(files):
        return ndd.random_resized_crop(ndd.decoders.image(files, device=device), size=4)

    nodes = ndd.pytorch.nodes
    reader = nodes.Reader(ndd.readers.File, batch_size=8, file_root=folder, random_shuffle=True)
    loader = Loader(Prefetcher(nodes.ToTorch(nodes.DictMapper(reader, augment)), 2))
    return loader, lambda step: [(tensor.is_cuda == (device == "gpu")) and tensor.tolist() for tensor in step]


def distributed_loader(folder, device):
    return Loader(Prefetcher(IteratorNode(numbered.iterate(24, 8)), 2)), lambda step: [step["noise"].tolist()]


@pytest.mark.parametrize("make", [dynamic_loader, distributed_loader])
def test_a_loader_resumes_exactly_at_every_step(image_folder, device, make):
    loader, plain = make(image_folder, device)
    steps, states = [], []
    for _ in range(3):
        for step in loader:
            steps.append(plain(step))
            states.append(json.loads(json.dumps(loader.state_dict())))
    assert len(steps) == 9 and all(map(all, steps)) and steps[0] != steps[3]
    for done in range(1, 5):
        resumed, _ = make(image_folder, device)
        resumed.load_state_dict(states[done - 1])
        rest = [plain(step) for _ in range(2) for step in resumed]
        assert len(rest) > 3 and rest == steps[done : done + len(rest)]


@pytest.mark.parametrize("make", [dynamic_loader, distributed_loader])
def test_a_loop_after_break_is_a_whole_epoch(image_folder, make):
    loader, plain = make(image_folder, "cpu")
    next(iter(loader))
    loop = iter(loader)
    resumed, _ = make(image_folder, "cpu")
    resumed.load_state_dict(loader.state_dict())
    epoch = [plain(step) for step in loop]
    assert len(epoch) == 3 and epoch == [plain(step) for step in resumed]
