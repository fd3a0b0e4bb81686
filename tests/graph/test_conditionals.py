"""`enable_conditionals=True`."""

import contextlib
import functools
import pickle
import shutil
import sys
import traceback
import types

import numpy as np
import pytest

import raydali
from raydali import DistributedIterator, SampleError, fn, pipeline_def
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.conditionals import convert, do_not_convert
from raydali.pipeline import graph_of
from support.oracle import feed
from support.running import assert_same, run, run_dali
from support.tensors import assert_samples

COUNT = 12
NUMBERS = [np.int32(number) for number in (3, 0, 7, 10, 4, 9, 1, 6, 11, 2, 8, 5)]
OFFSET = 100


def plain_if(x):
    if x % 2:
        x = x * 10
    return x


def chain_of_elifs(x):
    if x < 2:
        y, z = x + 1, x
    elif x < 5:
        y, z = x * 2, -x
    elif x < 100:
        y = z = x - 50
    else:
        y = z = x * 0
    return y + z


def nested(x):
    y = x
    if x > 2:
        inner = x * 3
        if inner % 2 == 0:
            y = inner + x
        else:
            y += 1000
    return y


def expressions(x):
    return (x + 1 if x > 5 else x - 1 if x > 2 else x * 0) * 2


def logic(x):
    if (x > 2 and x < 9 and not x == 4) or x == 0:  # noqa: SIM201
        return x + 100
    return x


def early_returns(x):
    if x == 3:
        return x * 0
    x = x + 1
    if x > 8:
        return -x
    return x * 2


def helpers(x):
    return early_returns(plain_if(x) % 11)


def python_conditions(x, flags=(True, False, None)):
    for flag in flags:
        if flag is None:
            break
        if not flag:
            continue
        if x > 4:
            x = x + OFFSET
    return x


def containers(x):
    state, box = {"a": x, "b": x}, types.SimpleNamespace(value=x)
    if x > 5:
        state["a"], box.value, pair = x * 2, x * 3, (x, x + 1)
    else:
        pair = (x + 2, x)
    return state["a"] + state["b"] + box.value + pair[0] * pair[1]


def return_below_a_branch_that_goes_on(x):
    y = x * 2
    if x > 2:
        if x > 8:
            return x * 100
        y = y + 1
    return y + x


def returns_in_a_loop(x):
    for limit in (2, 5, 9):
        with contextlib.nullcontext():
            if x % 2 and x < limit:
                return x + limit * 100
        x = x + 2
    else:
        x = -x
    return x


def returns_in_try(x):
    try:
        if x > 5:
            return x * 2
    except KeyError:
        raise
    else:
        x = x + 1
    return x


def numbers_become_nodes(x):
    factor, name = 1, "same"
    if x > 5:
        factor, name, unused = 3, "same", object()  # noqa: F841
    return x * factor + len(name) + (0 if x % 2 else 7)


def operands_keep_their_values(x):
    return (x % 3 or x * 10) + (x % 2 and x + 5) + (None or 2)  # noqa: SIM222


def closures(x):
    total = x

    def add(amount):
        nonlocal total
        if total > 5:
            total = total + amount

    add(10)
    twice = functools.partial(lambda y, by: y * by if y > 3 else y, by=2)
    return sum(map(plain_if, [twice(total) for _ in range(2)]))


def recursion(x, depth=3):
    if depth == 0:
        return x
    return recursion(x // 2 if x % 2 == 0 else x + 1, depth - 1)


class Base:
    def __call__(self, x):
        return x + 1 if x > 4 else x


class Derived(Base):
    def __init__(self):
        self.__step = 10

    def __call__(self, x):
        return self.shifted(super().__call__(x) if x % 2 else x)

    def shifted(self, x):
        if x > 6:
            x = x + self.__step
        return self.negated(x)

    @staticmethod
    def negated(x):
        return -x if x < 3 else x


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


def methods_and_decorators(x):
    return logged(nested)(Derived()(x))


IN_DALI_TOO = [plain_if, chain_of_elifs, nested, logic, early_returns, helpers, containers]
OURS_ALONE = [python_conditions, return_below_a_branch_that_goes_on, returns_in_a_loop, returns_in_try]
OURS_ALONE += [
    expressions,
    numbers_become_nodes,
    operands_keep_their_values,
    closures,
    recursion,
    methods_and_decorators,
]


def traced(function, samples=NUMBERS, device="cpu", runner=run):
    return runner(
        lambda dali: function(feed(dali, samples, device=device)), len(samples), enable_conditionals=True
    )


@pytest.mark.parametrize("function", IN_DALI_TOO + OURS_ALONE)
def test_each_sample_gets_what_python_would_give_it(function):
    expected = [np.int32(function(int(number))) for number in NUMBERS]
    assert [convert(function)(int(number)) for number in NUMBERS] == expected
    assert_samples(traced(function)[0], expected)
    for row in (0, 3):  # Alone in its batch, a sample leaves every other branch empty.
        assert_samples(traced(function, NUMBERS[row : row + 1])[0], expected[row : row + 1])


@pytest.mark.parametrize("function", IN_DALI_TOO)
def test_dali_agrees(function):
    assert_same(traced(function), traced(function, runner=run_dali))


@pytest.mark.gpu
@pytest.mark.parametrize("function", [nested, returns_in_a_loop])
def test_a_condition_may_be_on_the_gpu(function):
    assert_same(traced(function, device="gpu"), traced(function))


def test_images_of_any_size_pass_through_branches(image_folder, device):
    def define(dali):
        files, _ = fn.readers.file(file_root=image_folder)
        whole = images = fn.decoders.image(files, device="mixed" if device == "gpu" else "cpu")
        kind = fn.random.choice(4)
        if kind == 0:
            images = fn.flip(images)[1:]
        elif kind == 1:
            images = ~images
        elif kind == 2:
            images = np.zeros((2, 2, 3), np.uint8)
        return whole, kind, images

    wholes, kinds, results = run(define, 16, enable_conditionals=True)
    options = [(whole[1:, ::-1], ~whole, np.zeros((2, 2, 3), np.uint8), whole) for whole in wholes]
    assert set(map(int, kinds)) == {0, 1, 2, 3}
    assert_samples(results, [option[kind] for option, kind in zip(options, kinds, strict=True)])


def test_a_branch_computes_only_its_own_samples():
    seen = []

    def function(x):
        if x > 7:
            x = fn.python_function(x, function=lambda sample: seen.append(int(sample)) or sample)
        if x > 99:
            x = x[5]  # This would fail on any sample.
        return x

    assert_samples(traced(function)[0], NUMBERS)
    assert sorted(seen) == [8, 9, 10, 11]


def test_draws_in_a_branch_are_keyed_by_position():
    [everywhere] = traced(lambda x: fn.random.normal())
    [some] = traced(lambda x: fn.random.normal() if x % 2 else 0.0)
    assert_samples(some, [draw * np.float32(x % 2) for draw, x in zip(everywhere, NUMBERS, strict=True)])


def test_a_source_in_a_branch_keeps_step_with_the_batch():
    [result] = traced(lambda x: feed(raydali, NUMBERS[::-1]) if x % 2 else x)
    assert_samples(result, [other if x % 2 else x for x, other in zip(NUMBERS, NUMBERS[::-1], strict=True)])


@pytest.mark.parametrize("damage", ["header", "pixels"])
def test_bad_samples_in_a_branch_are_named_and_replaced(damage, image_folder, tmp_path, device):
    files = sorted(shutil.copytree(image_folder, tmp_path / "data").rglob("*.jp*g"))[:COUNT]
    for row in (2, 9):  # Only the second reaches the decoder.
        content = files[row].read_bytes()
        files[row].write_bytes(b"junk" if damage == "header" else content[: len(content) - 40])

    @pipeline_def(batch_size=COUNT, enable_conditionals=True)
    def pipeline():
        encoded, number = fn.readers.file(files=files)
        images = np.zeros((8, 8, 3), np.uint8)
        if number > 3:  # noqa: SIM102
            if number % 2:
                images = fn.decoders.image(encoded, device="mixed" if device == "gpu" else "cpu")
                images = fn.resize(images, size=8) | np.uint8(1)
        return images.cpu(), number

    with (
        DistributedIterator(pipeline(), ["x", "n"], actors=0) as batches,
        pytest.raises(SampleError) as raised,
    ):
        next(iter(batches))
    assert raised.value.index == 9 and raised.value.name.endswith(files[9].name)
    with DistributedIterator(
        pipeline(), ["x", "n"], actors=0, on_error="replace", sample_info=True
    ) as batches:
        batch = next(iter(batches))
    numbers = batch["n"].ravel()
    assert np.flatnonzero(~batch["valid"]).tolist() == np.flatnonzero(numbers != range(COUNT)).tolist() == [9]
    np.testing.assert_array_equal(batch["x"].all(axis=(1, 2, 3)), (numbers > 3) & (numbers % 2 == 1))


def test_a_graph_with_branches_pickles():
    @pipeline_def(batch_size=COUNT, enable_conditionals=True)
    def pipeline():
        x = fn.random.choice(12)
        for _ in range(100):
            x = return_below_a_branch_that_goes_on(x) % 12
        return x

    graph = graph_of(pipeline())
    assert list(map(str, pickle.loads(pickle.dumps(graph)).operators)) == list(map(str, graph.operators))


def set_in_one_branch(x):
    if x > 5:
        y = x
    return y + 1


def differing_python_values(x):
    return fn.reshape(x, layout="A" if x > 5 else "B")


def returned_by_some(x):
    if x > 5:
        return x
    return None


def leaked(x):
    found = []
    if x > 5:
        found.append(x + 1)
    return found[0]


def breaks(x):
    for _ in range(3):
        if x > 5:
            break
    return x


def swallows(x):
    with contextlib.suppress(KeyError):
        if x > 5:
            raise KeyError
    return x


def loops(x):
    while x > 5:
        x = x - 1
    return x


@pytest.mark.parametrize(
    ("error", "function", "message"),
    [
        (ArgumentError, set_in_one_branch, r"`y`, which only one branch of the `if` at .*py:\d+ sets"),
        (ArgumentError, differing_python_values, "'A' in one branch and 'B' in another"),
        (ArgumentError, returned_by_some, "a node in one branch and None in another"),
        (ArgumentError, leaked, "exists only for the samples of one branch"),
        (ArgumentError, lambda x: leaked(x) + x, "exists only for the samples of one branch"),
        (ArgumentError, breaks, "`break` cannot depend on a node"),
        (ArgumentError, swallows, "An exception left a branch"),
        (ArgumentError, loops, "not `while`"),
        (ArgumentError, do_not_convert(lambda x: plain_if(x)), "no truth value"),
        (ArgumentError, eval("lambda x: x if x else -x"), "whose source is in a file"),
        (OperatorError, lambda x: x / 2 if x > 5 else x, "give 0-D float32 and 0-D int32"),
        (
            OperatorError,
            lambda x: x if fn.stack(x, x) else -x,
            r"one value a sample, but got the shape \(2,\)",
        ),
    ],
)
def test_mistakes_are_explained(error, function, message):
    with pytest.raises(error, match=message):
        traced(function)
    assert_samples(traced(lambda x: x)[0], NUMBERS)  # The failure left no branch open.


def test_tracebacks_point_at_the_users_line():
    def function(x):
        if x > 5:
            x = fn.cast(x, dtype="float")
        return x

    with pytest.raises(ArgumentError) as raised:
        traced(function)
    frame = [frame for frame in traceback.extract_tb(raised.tb) if frame.filename == __file__][-1]
    assert (frame.name, frame.line) == ("function", 'x = fn.cast(x, dtype="float")')


@pytest.mark.skipif(sys.version_info < (3, 11), reason="code objects have no columns before Python 3.11")
def test_lambdas_on_one_line_are_told_apart():
    first, second = (lambda x: x if x > 5 else -x), (lambda x: x * 2 if x > 5 else x)
    assert_samples(
        traced(lambda y: first(y) + second(y))[0], [np.int32(first(x) + second(x)) for x in NUMBERS]
    )


def test_conversion_keeps_the_meaning_of_python():
    def function(items, /, scale=2, *rest, flag=True, **named):
        global OFFSET
        if (count := len(items)) > 1 and (last := items[-1]):
            OFFSET += last
            OFFSET -= last
        match items:
            case [first, *_] if first or not flag:
                return [item * scale for item in items if item], count, rest, named
        try:
            return next(item for item in items if item)
        except StopIteration:
            return items or "empty"
        finally:
            if not flag:
                return "overridden"  # noqa: B012

    for items, flag in [([1, 0, 2], True), ([0, 5], True), ([], True), ([], False), ([0], False)]:
        assert convert(function)(items, flag=flag, key=1) == function(items, flag=flag, key=1)
    assert convert(function).__code__ is not function.__code__
