"""A plain Accelerate loop."""

import pytest

import raydali
from raydali.errors import ArgumentError, StateError

accelerate = pytest.importorskip("accelerate")
import torch  # noqa: E402

from raydali import fn, pipeline_def  # noqa: E402
from raydali.integrations.accelerate import prepare  # noqa: E402
from raydali.integrations.torch import DistributedIterator  # noqa: E402
from support.numbered import iterate  # noqa: E402
from support.trainers import RANKS, Numbers, assert_same_weights, load, load_samples, rows, whole  # noqa: E402

STEP = 4 * RANKS


@pytest.fixture
def accelerator():
    return accelerate.Accelerator(cpu=True)


@pytest.mark.parametrize("count", [1, 16, 17, 42, 47])
def test_gathering_gives_each_sample_once_and_in_order(accelerator, count):
    batches = accelerator.prepare(prepare(accelerator, load(count)))
    gathered = [row for batch in batches for row in rows(accelerator.gather_for_metrics(batch))]
    assert gathered == rows(whole(count))
    objects = [it for batch in batches for it in accelerator.gather_for_metrics(batch["labels"].tolist())]
    assert objects == list(range(len(batches.dataset)))
    assert len(accelerator.gather_for_metrics(torch.zeros(50))) == 50 * RANKS


@pytest.mark.parametrize("batch", [False, True], ids=["samples", "batches"])
def test_an_external_source_is_gathered_and_skipped(accelerator, batch):
    @pipeline_def(batch_size=4)
    def pipeline():
        numbers = torch.arange(64).numpy()
        return fn.external_source(list(numbers.reshape(-1, 4) if batch else numbers), batch=batch, cycle=True)

    batches = prepare(accelerator, DistributedIterator(pipeline(), ["number"], size=21, actors=0))
    rest = accelerator.skip_first_batches(batches, 1)
    gathered = [it for step in rest for it in accelerator.gather_for_metrics(step["number"]).tolist()]
    assert gathered == list(range(STEP, 21))


def train(folder, dataset, resume_at=None, skips=False):
    """Two epochs, with a validation and a checkpoint at each update."""
    torch.manual_seed(0)
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Dropout(0.2), torch.nn.Linear(4, 64))
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1, momentum=0.9))
    batches, validation = prepare(accelerator, load(dataset, shuffle=True)), prepare(accelerator, load(3))
    steps, updates, number = [], [], resume_at or 0
    if resume_at:
        accelerator.load_state(folder / str(resume_at))
    for epoch in range(batches.epoch, 2):
        skipped = number - epoch * len(batches)
        for batch in accelerate.skip_first_batches(batches, skipped) if skips and skipped else batches:
            with accelerator.accumulate(model):
                loss = torch.nn.functional.cross_entropy(model(batch["pixel_values"]), batch["labels"])
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
            steps.append(rows(batch))
            number += 1
            assert [len(accelerator.gather_for_metrics(it["labels"])) for it in validation] == [3]
            if accelerator.sync_gradients and not resume_at:
                updates.append(number)
                accelerator.save_state(folder / str(number))
    accelerator.wait_for_everyone()
    return model, steps, updates


def test_a_resume_reads_only_the_rest_and_ends_with_the_same_weights(shared_path):
    count = 4 * STEP + 1
    expected, steps, updates = train(shared_path, count)
    assert updates == [2, 4, 5, 7, 9, 10]
    for stop in updates[:4]:
        for skips in False, True:
            model, rest, _ = train(shared_path, dataset := Numbers(count), stop, skips)
            assert rest == steps[stop:]
            assert dataset.read[: len(rest[0])] == [number for number, _ in rest[0]]
            assert_same_weights(model, expected)


@pytest.mark.parametrize("skipped", [0, 2, 4])
def test_skipping_needs_no_state(accelerator, skipped):
    dataset = Numbers(4 * STEP + 3)
    unbroken, batches = (prepare(accelerator, load(it, shuffle=True)) for it in (len(dataset), dataset))
    unbroken.set_epoch(3)
    batches.set_epoch(3)
    rest = accelerator.skip_first_batches(batches, skipped)
    assert len(rest) == 5 - skipped
    steps = [rows(accelerator.gather_for_metrics(batch)) for batch in rest]
    assert steps == [rows(accelerator.gather_for_metrics(batch)) for batch in unbroken][skipped:]
    assert not accelerator.gradient_state.in_dataloader
    assert list(map(rows, batches)) == list(map(rows, unbroken))


def test_a_dataloader_is_gathered_and_skipped(accelerator):
    loader = prepare(accelerator, load_samples(17))
    for batches, first in (loader, 0), (accelerator.skip_first_batches(loader, 1), STEP):
        gathered = torch.cat([accelerator.gather_for_metrics(batch["labels"]) for batch in batches])
        assert gathered.tolist() == list(range(first, 17))
    assert (loader.dataset.count, loader.dataset[3]["labels"]) == (17, 3)


def test_skipping_to_another_place_than_the_state_is_refused(accelerator):
    batches = prepare(accelerator, load(40))
    next(iter(batches))
    batches.load_state_dict(batches.state_dict())
    with pytest.raises(StateError, match=f"resumes after {STEP} samples.*leads to {2 * STEP}"):
        list(accelerator.skip_first_batches(batches, 2))


def test_an_iterator_that_is_not_prepared_names_the_fix(accelerator):
    for use in accelerator.prepare, accelerator.prepare_data_loader, accelerator.skip_first_batches:
        for batches in load(9), load_samples(9):
            with pytest.raises(ArgumentError, match=r"raydali\.integrations\.accelerate\.prepare"):
                use(batches)


def test_what_cannot_be_prepared_is_named(accelerator):
    with pytest.raises(ArgumentError, match=r"from raydali\.integrations\.torch"):
        prepare(accelerator, iterate(9, 4, raydali.DistributedIterator))
    if RANKS > 1:
        with pytest.raises(ArgumentError, match="only batches of one size"):
            prepare(accelerator, load(9, last_batch="partial"))
    splitting = accelerate.DataLoaderConfiguration(split_batches=True)
    with pytest.raises(ArgumentError, match="split_batches=True"):
        prepare(accelerate.Accelerator(cpu=True, dataloader_config=splitting), load(9))
