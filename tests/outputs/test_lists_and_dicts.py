"""Outputs that a dict names, and those that are lists of arrays."""

import numpy as np
import pytest

from raydali import DistributedIterator, fn, pipeline_def, types
from raydali.errors import ArgumentError, OperatorError
from support.outputs import assert_lists, captioned, item


def is_on_gpu(array):
    place = getattr(array, "device", None)
    return getattr(place, "platform", getattr(place, "type", type(array).__module__)) in (
        "gpu",
        "cuda",
        "cupy",
    )


@pytest.mark.usefixtures("shared_ray")
@pytest.mark.parametrize("actors", [0, 1])
def test_lists_line_up_with_the_rows_of_each_rank(iterator, framework, device, actors):
    seen = []
    for rank in range(2 - actors):
        options = {"rank": rank, "world_size": 2 - actors, "actors": actors, "sample_info": True}
        pipeline = captioned(101, device, batch_size=3, random_shuffle=True)
        with iterator(pipeline, ragged=["boxes"], **options) as batches:
            kept = list(batches)
            list(batches)  # Any memory that is reused too soon is by now overwritten.
        for batch in kept:
            assert list(batch) == ["number", "boxes", "caption", "index", "valid"]
            assert_lists(batch)
            seen += batch["number"][batch["valid"]].tolist()
            if device == "gpu" or framework != "jax":
                assert {is_on_gpu(boxes) for boxes in batch["boxes"]} == {device == "gpu"}
            if device == "cpu":
                assert {type(boxes) for boxes in batch["boxes"]} == {type(batch["number"])}
    assert sorted(seen) == list(range(101))


def test_a_ragged_output_is_a_list_even_of_equal_empty_or_single_samples(iterator, device):
    @pipeline_def(batch_size=2)
    def plain():
        return {"none": fn.zeros(shape=[0, 4], device=device), "one": fn.ones(shape=[], device=device)}

    with iterator(plain(), ragged=["none", "one"], size=3, last_batch="partial", actors=0) as batches:
        for batch, rows in zip(batches, [2, 1], strict=True):
            assert [tuple(it.shape) for it in batch["none"]] == [(0, 4)] * rows
            assert [(tuple(it.shape), int(it)) for it in batch["one"]] == [((), 1)] * rows


def test_pytorchs_samples_are_views_of_one_tensor(device):
    torch = pytest.importorskip("raydali.integrations.torch")
    with torch.DistributedIterator(captioned(8, device, batch_size=4), ragged="boxes", actors=0) as batches:
        for batch in batches:
            assert len({boxes.untyped_storage().data_ptr() for boxes in batch["boxes"]}) == 1


def test_a_replaced_row_is_replaced_in_the_lists_too():
    def checked(number):
        return number if number != 2 else 1 // 0

    @pipeline_def(batch_size=4)
    def spoiled():
        number, boxes, caption = fn.readers.dataset(source=list(map(item, range(40))), fields=[0, 1, 2])
        number = fn.python_function(number, function=checked)
        return {"number": number, "boxes": boxes, "caption": fn.decoders.text(caption)}

    steps = list(
        DistributedIterator(spoiled(), ragged="boxes", on_error="replace", sample_info=True, actors=0)
    )
    assert steps[0]["valid"].tolist() == [True, True, False, True] and steps[0]["number"][2] != 2
    for batch in steps:
        assert_lists(batch)


def test_uneven_shapes_are_an_error_that_names_the_fix(iterator):
    with pytest.raises(OperatorError, match=r"Output 'boxes'.*\(0, 4\) and \(1, 4\).*ragged=\['boxes'\]"):
        next(iter(iterator(captioned(4, batch_size=2), actors=0)))
    words = pipeline_def(lambda: fn.readers.dataset(source=["a", "bc"]), batch_size=2)()
    with pytest.raises(OperatorError, match=r"fn\.decoders\.text"):
        next(iter(iterator(words, ["words"], actors=0)))


@pytest.mark.parametrize(
    ("outputs", "options", "message"),
    [
        (lambda x: {"a": x}, {"ragged": ["b"]}, r"`ragged` names 'b'.*\['a'\]"),
        (lambda x: {"a": x}, {"ragged": [0]}, "`ragged` must be"),
        (lambda x: {"a": x}, {"output_map": ["b"]}, "Leave `output_map` out"),
        (lambda x: {"index": x}, {"sample_info": True}, "rename that output"),
        (lambda x: (x, x), {}, "have the pipeline return a dict"),
        (lambda x: {}, {}, "at least one output"),
        (lambda x: {0: x}, {}, "must be strings"),
        (lambda x: {"a": {"b": x}}, {}, "Output 'a' .* not a node"),
        (lambda x: (x, {"b": x}), {}, "Output 1 .* one dict"),
    ],
)
def test_wrong_names_are_refused(outputs, options, message):
    with pytest.raises(ArgumentError, match=message):
        DistributedIterator(pipeline_def(lambda: outputs(fn.zeros()), batch_size=2)(), size=2, **options)


def test_an_output_map_in_another_order_swaps_nothing():
    names = ["caption", "number", "boxes"]
    assert_lists(next(iter(DistributedIterator(captioned(4, batch_size=4), names, ragged="boxes", actors=0))))


def test_run_returns_a_dict():
    outputs = captioned(4, batch_size=3, output_dtype=[types.INT64, None, None]).run()
    assert list(outputs) == ["number", "boxes", "caption"]
    assert outputs["boxes"].shape() == [(0, 4), (1, 4), (2, 4)]
    assert outputs["caption"].texts() == ["№ 0", "№ 1!", "№ 2!!"]


def test_dalis_iterator_for_pytorch_takes_a_dict_and_trims_its_lists(device):
    plugin = pytest.importorskip("raydali.plugin.pytorch")
    steps = plugin.DALIRaggedIterator(
        captioned(5, device, batch_size=3, name="reader"),
        reader_name="reader",
        output_types=["dense", "sparse_list", "dense"],
        last_batch_policy=plugin.LastBatchPolicy.PARTIAL,
        actors=0,
    )
    for (batch,), numbers in zip(steps, [[0, 1, 2], [3, 4]], strict=True):
        assert batch["number"].tolist() == numbers
        assert_lists(batch)
    swapped = [pipeline_def(lambda k=k: dict.fromkeys(k, 0), batch_size=1)() for k in ("ab", "ba")]
    with pytest.raises(ArgumentError, match="same keys in one order"):
        plugin.DALIGenericIterator(swapped)


def test_dalis_iterators_for_jax_take_a_dict_and_give_text():
    plugin = pytest.importorskip("raydali.plugin.jax")
    from raydali.plugin.jax.clu import peekable_data_iterator

    def define():
        number, text = fn.readers.dataset(source=[(0, "a"), (1, "bc")], fields=[0, 1])
        return {"number": number, "text": fn.decoders.text(text)}

    assert peekable_data_iterator(define, actors=0)(batch_size=2).peek()["text"] == ["a", "bc"]
    stacked = next(plugin.DALIGenericIterator([pipeline_def(define, batch_size=2)() for _ in "ab"], actors=0))
    assert (stacked["number"].shape, stacked["text"]) == ((2, 2), [["a", "bc"]] * 2)


def test_only_lists_may_have_no_sharding():
    jax = pytest.importorskip("jax")
    from raydali.integrations.jax import DistributedIterator

    whole = jax.NamedSharding(
        jax.sharding.Mesh(np.array(jax.devices()[:1]), ["data"]), jax.sharding.PartitionSpec()
    )
    options = {"ragged": "boxes", "actors": 0}
    with pytest.raises(OperatorError, match="Output 'number': Its sharding is None"):
        list(DistributedIterator(captioned(4, batch_size=2), sharding=[None, whole, None], **options))
    with pytest.raises(ArgumentError, match="not all outputs"):
        DistributedIterator(captioned(4, batch_size=2), sharding=[None] * 3, **options)
