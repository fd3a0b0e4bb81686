"""`DataLoader`, held to PyTorch's where that has an answer."""

import collections
import dataclasses
import json
import os
import random
import signal
import sqlite3
import time
import weakref
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils import data

from raydali import RaydaliError
from raydali.errors import ArgumentError, StateError
from raydali.integrations.torch import DataLoader, dataloader
from raydali.integrations.torch.packing import pack, unpack
from raydali.integrations.torch.stacking import collate_in_reused_memory
from support import datasets
from support.clusters import actor_pids, shared_ray  # noqa: F401


def dataset_of(length, get, **attributes):
    """Its class is local, as a script's is, so it reaches the actors by value."""
    methods = {"__len__": lambda _: length, "__getitem__": lambda _, index: get(index)}
    return type("Given", (), methods | attributes)()


def drawing(length):
    from random import random as bound_early

    return dataset_of(length, lambda index: [index, bound_early(), np.random.rand(), torch.rand(()).item()])


def rows(batches):
    return [row for batch in batches for row in batch]


def carried(value):
    return unpack(pack(value, [], lambda size: np.empty(size, np.uint8)), [])


@pytest.mark.parametrize(
    "options", [{}, {"batch_size": 4}, {"batch_size": 4, "drop_last": True}, {"batch_size": None}], ids=str
)
def test_batches_are_pytorchs(options):
    dataset = [{"x": np.full(2, index, np.float32), "pair": (index, f"n{index}")} for index in range(10)]
    ours, theirs = DataLoader(dataset, **options), data.DataLoader(dataset, **options)
    assert len(ours) == len(iter(ours)) == len(theirs)
    assert repr(list(ours)) == repr(list(theirs))


@settings(max_examples=25)
@given(st.integers(1, 30), st.lists(st.integers(1, 4), min_size=4, max_size=4), st.data())
def test_ranks_count_each_sample_once_and_resume_on_other_ranks(length, sizes, draw):
    def ranks(world_size, batch_size):
        options = {"shuffle": True, "collate_fn": list, "seed": 3, "world_size": world_size}
        return [DataLoader(drawing(length), batch_size, rank=rank, **options) for rank in range(world_size)]

    def counted(loader, steps=None):
        return [[] if loader.is_padding else batch for batch in islice(loader, steps)]

    before, after, (alone,) = ranks(*sizes[:2]), ranks(*sizes[2:]), ranks(1, 5)
    steps = draw.draw(st.integers(0, len(before[0]) - 1))
    seen = [row for loader in before for row in rows(counted(loader, steps))]
    for loader in after:
        loader.load_state_dict(json.loads(json.dumps(before[-1].state_dict())))
    rest = [counted(loader) for loader in after]
    assert len(set(map(len, rest))) == 1
    assert sorted(seen + rows(rows(rest))) == sorted(rows(alone))


def test_draws_differ_by_sample_epoch_and_seed_and_spare_the_trainers():
    def make(**options):
        return DataLoader(drawing(6), 2, collate_fn=lambda rows: [*rows, [0, *np.random.rand(3)]], **options)

    def next_draws(work):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        work()
        return random.random(), np.random.rand(), torch.rand(()), torch.get_num_threads()

    loader = make()
    epochs = np.array([rows(loader), rows(loader), rows(make(seed=1))])
    assert len(np.unique(epochs[..., 1:])) == 3 * 9 * 3
    loader.set_epoch(1)
    assert rows(loader) == epochs[1].tolist()
    assert next_draws(lambda: list(loader)) == next_draws(list)


def test_getitems_gets_whole_batches_but_pytorchs_wrappers_are_seeded_by_sample():
    batched = dataset_of(5, None, __getitems__=lambda _, indices: {"indices": indices})
    subset = data.Subset(batched, [4, 2, 0])
    assert list(DataLoader(subset, 2, collate_fn=dict)) == [{"indices": [4, 2]}, {"indices": [0]}]
    wrapped = data.Subset(data.StackDataset(drawing(6)), [5, 1, 3, 2])
    assert rows(DataLoader(wrapped, 4, collate_fn=list)) == rows(DataLoader(wrapped, 1, collate_fn=list))


def test_pytorchs_samplers_give_their_orders():
    def order(**options):
        return torch.cat(list(DataLoader(range(40), 8, **options))).tolist()

    assert order(sampler=data.SequentialSampler(range(40))) == list(range(40))
    assert order(sampler=data.RandomSampler(range(40))) == order(shuffle=True) != order()
    assert set(order(sampler=data.WeightedRandomSampler([0] * 38 + [1, 1], 40))) == {38, 39}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": data.DistributedSampler(range(4), 2, 0)}, "Leave the DistributedSampler out"),
        ({"sampler": data.SubsetRandomSampler([1])}, r"Subset\(dataset, indices\)"),
        ({"sampler": data.RandomSampler(range(4), num_samples=2)}, "num_samples=4 and replacement=False"),
        ({"sampler": data.WeightedRandomSampler([1] * 4, 4, False)}, "replacement=True"),
        ({"sampler": data.RandomSampler(range(4), generator=torch.Generator())}, "Pass `seed`"),
        ({"sampler": data.RandomSampler(range(4)), "shuffle": True}, "only one"),
        ({"batch_sampler": [[0]]}, "batch_size=None"),
        ({"worker_init_fn": print}, "seeded for each sample"),
        ({"generator": torch.Generator()}, "Pass `seed`"),
        ({"prefetch_factor": 2}, "fetches nothing ahead"),
        ({"workers": 2}, "no argument `workers`"),
        ({"num_workers": -1}, "`num_workers` must be at least 0"),
        ({"batch_size": 3, "drop_last": True, "rank": 0, "world_size": 2}, "Pass drop_last=False"),
        ({"dataset": data.ChainDataset([])}, "must be map-style"),
        ({"dataset": []}, "no samples"),
        ({"dataset": [(it for it in ())], "num_workers": 1}, "cannot be pickled.*num_workers=0"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_the_fix(options, message):
    with pytest.raises(RaydaliError, match=message):
        next(iter(DataLoader(**{"dataset": range(4), "in_order": True, "batch_sampler": None, **options})))


def test_a_change_that_cannot_be_followed_is_refused():
    loader = DataLoader(samples := [1, 2, 3])
    with pytest.raises(RaydaliError, match="`collate_fn` cannot be changed"):
        loader.collate_fn = list
    samples.pop()
    with pytest.raises(RaydaliError, match="had 3 samples, and now has 2"):
        iter(loader)


def test_a_state_does_not_fit_another_split():
    first, second = (DataLoader(half) for half in data.random_split(range(8), [4, 4]))
    with pytest.raises(RaydaliError, match="another dataset"):
        second.load_state_dict(first.state_dict())


def test_a_mix_moves_on_from_epoch_to_epoch_as_in_a_pipeline(tmp_path):
    photos = datasets.as_folder(tmp_path, datasets.rows("photo", 12))
    balanced, options = photos.balanced(length=6), {"batch_size": 6, "shuffle": True}
    with (
        DataLoader(balanced, **options) as loader,
        datasets.Loop(balanced, ["name"], 6, {"random_shuffle": True}) as same,
    ):
        names = [name for _ in range(2) for batch in loader for name in batch["name"]]
        assert names == [name for _ in range(2) for batch in same for name in batch["name"]]
    assert sorted(names) == photos.column("name").tolist()
    with DataLoader(photos.select(range(6)), **options) as loader:
        state = loader.state_dict()
    with DataLoader(photos.select(range(1, 7)), **options) as other, pytest.raises(StateError):
        other.load_state_dict(state)
    with pytest.raises(ArgumentError, match="weights of its own"):
        DataLoader(balanced, sampler=torch.utils.data.WeightedRandomSampler([1] * 6, 6))


@pytest.mark.gpu
def test_batches_are_pinned():
    (batch,) = DataLoader([{"x": torch.ones(2)}], pin_memory=True)
    assert batch["x"].is_pinned()


def test_pinning_without_a_gpu_is_warned_of(monkeypatch, caplog):
    monkeypatch.setattr(dataloader.torch.cuda, "is_available", lambda: False)
    assert len(list(DataLoader(range(2), pin_memory=True))) == 2
    assert "pin_memory=True has no effect" in caplog.text


TENSORS = {
    "scalar": torch.tensor(3),
    "empty": torch.ones(0, 4),
    "bool": torch.tensor([True, False]),
    "bfloat16": torch.arange(6).bfloat16(),
    "conjugate": torch.tensor([1 + 2j]).conj(),
    "strided": torch.arange(24).view(4, 6)[1::2, ::3],
    "one of a column": torch.arange(24).view(4, 6)[1:2, 2],
    "expanded": torch.arange(3).expand(2, 3),
    "sparse": torch.eye(3).to_sparse(),
    "with a gradient": torch.ones(2, requires_grad=True),
}


@pytest.mark.parametrize("name", TENSORS)
def test_any_tensor_travels(name):
    arrived = carried(TENSORS[name])
    torch.testing.assert_close(arrived, TENSORS[name], rtol=0, atol=0)
    assert arrived.requires_grad == TENSORS[name].requires_grad


def test_a_tensor_keeps_its_layout_and_leaves_the_rest_of_its_storage_behind():
    images = torch.rand(100, 3, 8, 8).contiguous(memory_format=torch.channels_last)
    assert carried(images[:2]).stride() == images.stride()
    assert len(pack(images[:2], [], lambda size: np.empty(size, np.uint8))) < images[:3].nbytes


def test_keeping_the_labels_does_not_keep_the_images():
    buffer = pack([torch.ones(1000), torch.arange(4)], [], lambda size: np.empty(size, np.uint8))
    (images, labels), alive = unpack(buffer, []), weakref.ref(buffer)
    del buffer
    assert alive() is not None
    del images
    assert alive() is None
    assert labels.tolist() == [0, 1, 2, 3]


@pytest.mark.usefixtures("shared_ray")
def test_workers_kills_and_scaling_change_no_byte():
    def get(index):
        noise = torch.rand(100_000)  # Its sum would depend on PyTorch's threads.
        return noise[:500], noise.sum(), np.random.rand(2), random.random(), f"sample {index}"

    def described(batches):
        return [[it.numpy().tobytes() for it in batch[:-1]] + list(batch[-1]) for batch in batches]

    alone = DataLoader(dataset_of(203, get), 2, shuffle=True)
    expected = described(alone) + described(alone)
    with DataLoader(alone.dataset, 2, shuffle=True, num_workers=2, timeout=0) as loader:
        loop, pids = iter(loader), actor_pids(loader)
        seen = described(islice(loop, 5))
        os.kill(pids[0], signal.SIGKILL)
        seen += described(loop)
        loop = iter(loader)
        seen += described(islice(loop, 60))
        assert pids[0] not in (now := actor_pids(loader)) and pids[1] in now
        for workers in 1, 0:
            loader.scale(workers)
            seen += described(islice(loop, 21))
            assert loader.stats()["actors"] == loader.num_workers == workers
    assert seen == expected


@pytest.mark.usefixtures("shared_ray")
def test_any_sample_arrives_as_it_was_made_and_may_be_written_to():
    Point = collections.namedtuple("Point", "x y")

    class Boxes(torch.Tensor):
        pass

    @dataclasses.dataclass
    class Sample:
        image: Image.Image
        point: Point
        boxes: Boxes
        array: np.ndarray

    handles = {}

    def get(index):
        if not handles:
            handles["db"] = sqlite3.connect(":memory:")  # It may be used on one thread only.
        boxes = torch.ones(index % 3, 4).as_subclass(Boxes)
        boxes.format = "xyxy"
        point = Point(*handles["db"].execute("select ?, 'text'", [index]).fetchone())
        return Sample(Image.new("P", (3, 2), index), point, boxes, np.full(2, index))

    method = Sample.__eq__
    with DataLoader(dataset_of(60, get), 2, num_workers=1, collate_fn=tuple, prefetch_factor=4) as loader:
        samples = rows(loader)
    assert len(samples) == 60 and Sample.__eq__ is method
    for index, sample in enumerate(samples):
        assert list(map(type, [sample, sample.point, sample.boxes])) == [Sample, Point, Boxes]
        assert (sample.image, sample.point) == (Image.new("P", (3, 2), index), (index, "text"))
        assert (sample.boxes.add_(1).tolist(), sample.boxes.format) == ([[2] * 4] * (index % 3), "xyxy")
        sample.array += 1
        assert sample.array.tolist() == [index + 1] * 2


@pytest.mark.usefixtures("shared_ray")
@pytest.mark.parametrize("workers", [0, 1])
def test_errors_come_at_their_steps_and_a_changed_dataset_is_followed(workers):
    def get(index):
        if index in faults:
            raise faults[index]
        return index

    faults = {9: KeyError("no such caption"), 15: StopIteration()}
    with DataLoader(dataset_of(18, get), 2, num_workers=workers, collate_fn=list) as loader:
        loop = iter(loader)
        assert rows(islice(loop, 4)) == list(range(8))
        with pytest.raises(KeyError, match="no such caption"):
            next(loop)
        assert loader.state_dict()["delivered"] == 8
        assert rows(islice(loop, 2)) == [10, 11, 12, 13]
        with pytest.raises(RaydaliError, match="raised StopIteration"):
            next(loop)
        assert list(loop) == [[16, 17]]
        faults.clear()
        assert rows(loader) == list(range(18))


@pytest.mark.usefixtures("shared_ray")
def test_a_batch_that_only_waits_its_turn_is_not_made_twice(tmp_path):
    def get(index):
        with open(tmp_path / "indices", "a") as log:
            print(index, file=log)
        time.sleep(0.15 + 0.1 * random.random())
        return np.zeros(9 << 20, np.uint8)  # Too large to share a call with the next.

    with DataLoader(dataset_of(50, get), num_workers=2) as loader:
        assert sum(map(len, loader)) == 50
    indices = [index for index in np.loadtxt(tmp_path / "indices") if index >= 20]
    assert len(indices) - len(set(indices)) < 2


@pytest.mark.parametrize(
    "make",
    [
        lambda n: {"image": torch.full((3, 400, 400), n / 7), "flag": torch.tensor(n > 1), "name": str(n)},
        lambda n: (np.full(5, n, np.int16), torch.ones(2, dtype=torch.bfloat16), torch.ones(0, 4)),
        lambda n: torch.full((2,), n, dtype=torch.int32 if n else torch.float32),
        lambda n: torch.arange(n, n + 24).view(2, 3, 4).permute(2, 0, 1),
    ],
)
def test_workers_collate_as_pytorch_does(make):
    samples = list(map(make, range(4)))
    earlier, expected = collate_in_reused_memory(samples), data.default_collate(samples)
    collate_in_reused_memory(samples[::-1])
    if isinstance(expected, dict):
        assert earlier.pop("name") == expected.pop("name")
    torch.testing.assert_close(earlier, expected, rtol=0, atol=0, check_stride=True)
