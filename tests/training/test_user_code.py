"""Users' functions and datasets: their random numbers, and their errors."""

import random
import time
from itertools import islice

import numpy as np
import pytest
import torch

from raydali import DistributedIterator, SampleError, fn, pipeline_def
from raydali.operators.generators import Generators
from raydali.plugin.jax.fn import jax_function
from raydali.plugin.pytorch.fn import torch_python_function

PLACES = ["function", "batch function", "dataset", "source"]


def drawing(place, every=1):
    """Sixteen samples of three numbers, which every `every`th draws from the three global generators."""
    from random import random as bound_early

    def draw(number):
        if (number + 1) % every:
            return np.zeros(3)
        return np.float64([bound_early(), np.random.rand(), torch.rand(()).item()])

    class Noise:
        def __len__(self):
            return 16

        def __getitem__(self, index):
            return draw(index)

        def __getitems__(self, indices):
            return list(map(draw, indices))

    def graph():
        if place == "dataset":
            return fn.readers.dataset(source=Noise())
        if place == "source":
            return fn.external_source(lambda info: draw(info.idx_in_epoch), batch=False)
        numbers = fn.readers.dataset(source=range(16))
        if place == "function":
            return fn.python_function(numbers, function=draw)
        return fn.python_function(numbers, function=lambda rows: list(map(draw, rows)), batch_processing=True)

    return pipeline_def(graph)


def load(pipeline, batch_size=2, **options):
    return DistributedIterator(pipeline(batch_size=batch_size), ["x"], **{"actors": 0, "size": 16, **options})


def rows(batches):
    return [row for batch in batches for row in batch["x"].tolist()]


@pytest.mark.parametrize("place", PLACES)
def test_draws_differ_by_sample_epoch_and_seed_and_repeat_after_a_resume(place):
    whole, before, after = (load(drawing(place)) for _ in range(3))
    epochs = [rows(whole), rows(whole), rows(load(drawing(place), seed=1))]
    assert len(np.unique(epochs)) == 3 * 16 * 3
    seen = rows(islice(before, 3))
    after.load_state_dict(before.state_dict())
    assert seen + rows(after) == epochs[0]


@pytest.mark.parametrize("every", [1, 11], ids=["always", "late and seldom"])
@pytest.mark.parametrize("place", ["function", "dataset"])
def test_draws_do_not_depend_on_who_computes_the_sample(place, every):
    expected = rows(load(drawing(place, every)))
    assert rows(load(drawing(place, every), batch_size=4, rank=1, world_size=2)) == expected[1::2]
    with load(drawing(place, every), actors=2) as batches:
        assert rows(batches) == expected


@pytest.mark.parametrize("every", [1, 11], ids=["always", "late and seldom"])
@pytest.mark.parametrize("place", PLACES)
def test_the_trainers_generators_are_never_disturbed(place, every):
    def train(make_batches):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        drawn = []
        for _ in make_batches():
            for _ in range(5):
                drawn.append((random.gauss(0, 1), np.random.randn(), torch.rand(()).item()))
                time.sleep(0.001)
        return drawn

    assert train(lambda: load(drawing(place, every))) == train(lambda: range(8))


def failing(place):
    def parse(number):
        if int(number) == 5:
            raise ValueError("cannot parse it")
        return number

    class Parsed:
        def __len__(self):
            return 16

        def __getitem__(self, index):
            return parse(index)

    def graph():
        numbers = fn.readers.dataset(source=range(16))
        return {
            "function": lambda: fn.python_function(numbers, function=parse),
            "batch function": lambda: torch_python_function(numbers, function=lambda x: list(map(parse, x))),
            "jax": lambda: jax_function(lambda x: np.stack(list(map(parse, x))))(numbers),
            "dataset": lambda: fn.readers.dataset(source=Parsed()),
            "source": lambda: fn.external_source(lambda info: parse(info.idx_in_epoch), batch=False),
        }[place]()

    return pipeline_def(graph)


@pytest.mark.parametrize("place", [*PLACES, "jax"])
def test_a_sample_on_which_the_users_code_raises_is_replaced_or_keeps_its_error(place, caplog):
    batches = list(load(failing(place), 4, on_error="replace", sample_info=True))
    valid = [number for batch in batches for number in batch["x"][batch["valid"]].tolist()]
    assert valid == [number for number in range(16) if number != 5]
    assert "ValueError: cannot parse it" in caplog.text
    with pytest.raises(ValueError, match="cannot parse it"):
        list(load(failing(place), 4))


def test_a_draw_that_fails_is_made_afresh_for_the_replacement():
    def graph():
        return fn.python_function(
            fn.readers.dataset(source=range(16)), function=lambda _: 1 // random.randint(0, 1)
        )

    assert rows(load(pipeline_def(graph), on_error="replace")) == [1] * 16


def test_a_function_that_always_fails_is_not_hidden_by_replacing():
    def graph(**arguments):
        return fn.python_function(
            fn.readers.dataset(source=range(16)), function=lambda x: x.typo, **arguments
        )

    with pytest.raises(SampleError, match=r"AttributeError.*typo"):
        list(load(pipeline_def(graph), on_error="replace"))
    with pytest.raises(AttributeError, match="typo"):
        list(load(pipeline_def(lambda: graph(batch_processing=True)), on_error="replace"))


def test_a_function_may_run_a_pipeline_of_its_own():
    inner = drawing("function")(batch_size=1)
    numbers = pipeline_def(
        lambda: fn.python_function(
            fn.readers.dataset(source=range(16)), function=lambda _: inner.run()[0].at(0)
        )
    )
    assert np.shape(rows(load(numbers, prefetch=1))) == (16, 3)


@pytest.mark.parametrize("beside_trainer", [False, True])
@pytest.mark.parametrize("kept", [0, 1])
def test_one_normal_number_counts_as_a_draw(kept, beside_trainer):
    """NumPy makes them in pairs, so the second changes nothing in its twister."""

    def drawn(trainers_seed):
        generators = Generators(beside_trainer)
        np.random.seed(trainers_seed)
        np.random.normal(size=kept)
        state, following = np.random.get_state(), np.random.normal()
        with generators.lent():
            if beside_trainer:  # Only a trainer sets the state between two calls.
                generators.run(lambda seed: None)
            np.random.set_state(state)
            generators.run(lambda seed: None)
            number = generators.run(lambda seed: (seed and seed(5)) or np.random.normal())
        assert np.random.normal() == following
        return number

    assert drawn(1) == drawn(2)
