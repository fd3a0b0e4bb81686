"""Strings pass through a pipeline as text, and reach functions and batches as `str`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raydali import DistributedIterator, fn, pipeline_def, types
from raydali.batch import Batch
from raydali.errors import ArgumentError, OperatorError, SampleError

WORDS = ["a cat", "", "żółw", "犬 and 🐈", "nul\0", "two\nlines", "end"]


def words(items=WORDS):
    return fn.decoders.text(fn.readers.dataset(source=items))


def epoch(define, batch_size=3, **options):
    """Each output's samples, over one epoch."""
    pipeline = pipeline_def(define, batch_size=batch_size, enable_conditionals=True)()
    names = list("abcd"[: pipeline.num_outputs])
    with DistributedIterator(pipeline, names, **{"actors": 0, "last_batch": "partial", **options}) as batches:
        steps = list(batches)
    return [[sample for step in steps for sample in step[name]] for name in names]


@given(st.lists(st.text()), st.data())
def test_any_strings_come_back_from_any_part(texts, data):
    start = data.draw(st.integers(0, len(texts)))
    batch = Batch.from_text(texts)
    assert (batch.dtype, batch.ndim, batch.texts()) == (np.uint8, 1, texts)
    part = batch.part(range(start, len(texts)))
    assert part.is_text and part.texts() == texts[start:]


def test_a_files_name_keeps_its_bytes_and_half_a_character_is_refused():
    batch = Batch.from_text(["caf\udce9"])
    assert (batch.data.tobytes(), batch.texts()) == (b"caf\xe9", ["caf\udce9"])
    with pytest.raises(OperatorError, match="not valid Unicode"):
        Batch.from_text(["\ud83d"])


@pytest.mark.parametrize("actors", [0, 1])
def test_a_function_takes_and_returns_strings(actors, device):
    def define():
        text, noise = words(), fn.random.uniform(device=device)
        loud, length = fn.python_function(
            text, noise, function=lambda text, _: (text.upper(), len(text)), num_outputs=2
        )
        turned = fn.python_function(
            loud, function=lambda texts: [t[::-1] for t in texts], batch_processing=True
        )
        return fn.copy(text, device=device), loud, length, turned

    text, loud, lengths, turned = epoch(define, actors=actors)
    assert (text, loud) == (WORDS, [word.upper() for word in WORDS])
    assert (list(map(int, lengths)), turned) == (list(map(len, WORDS)), [word[::-1] for word in loud])


def test_a_readers_strings_are_bytes_until_they_are_decoded():
    def define():
        return fn.python_function(fn.readers.dataset(source=WORDS), function=lambda a: a.tobytes().decode())

    assert epoch(define) == [WORDS]


@pytest.mark.parametrize(
    "numeric", [fn.pad, lambda text: fn.cast(text, dtype=types.UINT8), lambda text: text[:], lambda t: t | t]
)
def test_numeric_operators_give_bytes_even_where_they_change_nothing(numeric):
    (samples,) = epoch(lambda: numeric(words(["ab", "cd"])))
    assert [sample.tobytes() for sample in samples] == [b"ab", b"cd"]


def test_branches_keep_text_and_must_agree_on_it():
    def define(other):
        text = words()
        if text.shape()[0] > 5:
            text = other(text)
        return text

    upper = lambda text: fn.python_function(text, function=str.upper)  # noqa: E731
    assert epoch(lambda: define(upper)) == [[w.upper() if len(w.encode()) > 5 else w for w in WORDS]]
    with pytest.raises(OperatorError, match="give 1-D uint8 and text"):
        epoch(lambda: define(fn.pad))


@pytest.mark.parametrize(
    "source",
    [
        lambda: fn.external_source(WORDS[:6], batch=False),
        lambda: fn.external_source(lambda info: WORDS[info.idx_in_epoch], batch=False),
        lambda: fn.external_source([WORDS[:3], np.array(WORDS[3:6], object)]),
    ],
)
def test_external_sources_give_strings_and_pad_with_them(source):
    (text,) = epoch(source, size=5, last_batch="pad")
    assert text[:5] == WORDS[:5] and text[5] in WORDS


def test_run_gives_texts_which_another_pipeline_takes():
    fed = pipeline_def(lambda: fn.external_source(name="text"), batch_size=2)()
    (first,) = fed.run(text=np.array(["żółw", "a"]))
    assert first.at(0).tobytes().decode() == "żółw"
    assert fed.run(text=first)[0].texts() == ["żółw", "a"]
    with pytest.raises(ArgumentError, match="not text"):
        fed.run(text=[b"a", b"b"])[0].texts()
    with pytest.raises(OperatorError, match="strings, but one is a NoneType"):
        fed.run(text=["a", None])


def test_bytes_that_are_not_utf8_are_a_bad_sample():
    items = [b"one", b"tw\xff", b"three"]
    with pytest.raises(SampleError, match=r"item 1 .* not UTF-8: byte 2 is 0xff"):
        epoch(lambda: words(items))
    (text,) = epoch(lambda: words(items), on_error="replace")
    assert text[::2] == ["one", "three"] and text[1] in ("one", "three")


def test_the_functions_of_pytorch_and_jax_take_lists_of_strings():
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    from raydali.plugin.jax.fn import jax_function
    from raydali.plugin.pytorch.fn import torch_python_function

    def define():
        text = words()
        counted = torch_python_function(text, function=lambda texts: [torch.tensor(len(t)) for t in texts])
        return counted, jax_function(lambda texts: jax.numpy.array([len(t) for t in texts]))(text)

    assert epoch(define) == [list(map(len, WORDS))] * 2
