"""`Pipeline` as DALI's users write it, its tensor lists, and the operator classes."""

import numpy as np
import pytest

import raydali
import raydali.experimental.dynamic as ndd
from raydali import DistributedIterator, Pipeline, fn, ops, pipeline_def, types
from raydali.errors import ArgumentError, OperatorError
from raydali.fn._aliases import ALIASES
from raydali.fn._catalogue import functions_in
from raydali.graph.registry import OPERATORS
from raydali.ops.classes import class_path
from raydali.pipeline.experimental import pipeline_def as experimental_pipeline_def
from raydali.tensors import TensorListCPU, TensorListGPU
from support.numbered import numbered
from support.running import assert_same, real_dali


def samples(outputs):
    return [[np.array(sample) for sample in output.as_cpu()] for output in outputs]


def test_tensor_lists_answer_as_dalis_do(image_folder):
    def observe(dali):
        with dali.Pipeline(batch_size=3, num_threads=1, device_id=None) as pipeline:
            files, labels = dali.fn.readers.file(file_root=str(image_folder))
            pipeline.set_outputs(dali.fn.decoders.image(files), labels)
        images, labels = pipeline.run()
        pipeline.run()
        return [
            (len(images), images.shape(), images.layout(), images.ndim(), int(images.dtype)),
            (images.is_dense_tensor(), labels.is_dense_tensor(), images.as_cpu() is images),
            (images[-1].shape(), images[1].layout(), images[1].ndim(), images.at(2).tolist()),
            (
                labels.as_array().tolist(),
                labels.as_tensor().shape(),
                np.from_dlpack(labels.as_tensor()).tolist(),
            ),
            images[1].source_info().endswith("class000/00001.jpg"),
        ]

    assert observe(raydali) == observe(real_dali())


def test_outputs_keep_their_layout_in_another_pipeline_and_in_dynamic_mode(device):
    with Pipeline(batch_size=2) as first:
        first.set_outputs(fn.zeros(shape=[3, 4, 5], layout="CHW", device=device))
    with Pipeline(batch_size=2) as second:
        second.set_outputs(fn.external_source(name="plain"), fn.external_source(name="named", layout="DHW"))
    (images,) = first.run()
    assert [output.layout() for output in second.run(plain=images, named=images)] == ["CHW", "DHW"]
    assert ndd.batch(images).layout == ndd.batch(list(images)).layout == ndd.tensor(images[0]).layout == "CHW"


def test_outputs_outlive_later_runs_and_the_pipeline(device):
    pipeline = numbered(40, False, gpu=device == "gpu", batch_size=2)
    kept = [pipeline.run()[0] for _ in range(20)]
    del pipeline
    assert type(kept[0]) is (TensorListGPU if device == "gpu" else TensorListCPU)
    assert np.concatenate([numbers.as_cpu().as_array() for numbers in kept]).tolist() == list(range(40))
    assert np.array(kept[1][1].as_cpu()) == 3
    with pytest.raises(IndexError, match="no sample 2"):
        kept[0][2]


def test_a_subclass_with_old_classes_equals_dalis(image_folder):
    def outputs(dali):
        class Decode(dali.ops.ImageDecoder):
            def __init__(self, *arguments, device="cpu", **keywords):
                super().__init__(*arguments, device=device, **keywords)

        class Photos(dali.Pipeline):
            def __init__(self):
                super().__init__(4, 1, None, seed=12, prefetch_queue_depth=3, exec_async=False)
                self.input = dali.ops.FileReader(file_root=str(image_folder), initial_fill=10)
                self.load = dali.ops.Compose(
                    [Decode(output_type=dali.types.BGR), dali.ops.Crop(crop=(30, 20))]
                )
                self.finish = dali.ops.CropMirrorNormalize(output_dtype=dali.types.FLOAT16, std=2.0)
                self.always = dali.ops.CoinFlip(probability=1.0)

            def define_graph(self):
                files, labels = self.input(name="Reader")
                return [self.finish(self.load(files), mirror=self.always()), labels]

        pipeline = Photos()
        pipeline.build()
        assert pipeline.epoch_size() == {"Reader": 24}
        pipeline.schedule_run()
        found = samples(pipeline.share_outputs())
        pipeline.release_outputs()
        return found

    assert_same(outputs(raydali), outputs(real_dali()))


def test_classes_have_dalis_names():
    dali = real_dali()

    def find(root, path):
        for name in path.split("."):
            root = getattr(root, name, None)
        return root

    for path in functions_in(fn):
        assert isinstance(find(ops, class_path(path)), type), path
        if find(dali.fn, path):
            assert find(dali.ops, class_path(path)), path


def test_every_declared_operator_and_alias_has_a_function():
    functions = functions_in(fn)
    elsewhere = {"jax_function", "torch_python_function"}
    declared = {name for name, kind in OPERATORS.items() if kind.__module__.startswith("raydali.")}
    assert {name for name in declared if name[0] != "_"} - elsewhere <= functions.keys()
    assert all(functions[old] is functions[new] for old, new in ALIASES.items())


def test_pipeline_def_on_a_method_with_conditionals_and_constants():
    class Recipe:
        sign = -1

        @experimental_pipeline_def(enable_conditionals=True, num_threads=1)
        def build(self, count, batch_size):
            number = fn.readers.file(files=[__file__] * count)[1][0]
            if number > 1:
                number = number * self.sign
            return number, batch_size, np.float32([1, 2])

    outputs = Recipe().build(4, batch_size=4).run()
    assert [output.as_array().tolist() for output in outputs] == [[0, 1, -2, -3], [4] * 4, [[1, 2]] * 4]


def test_run_resumes_from_a_checkpoint(tmp_path):
    first = numbered(10, batch_size=4, seed=3, enable_checkpointing=True)
    for _ in range(3):
        first.run()
    assert first.checkpoint(tmp_path / "state") == (tmp_path / "state").read_bytes()
    second = numbered(10, batch_size=4, seed=3, checkpoint=first.checkpoint())
    for _ in range(3):
        assert_same(samples(second.run()), samples(first.run()))


def test_a_checkpoint_that_could_not_be_honoured_is_refused():
    resumed = numbered(4, batch_size=2, checkpoint=numbered(4, batch_size=2).checkpoint())
    with pytest.raises(ArgumentError, match="load_state_dict"):
        DistributedIterator(resumed, ["a", "b"], actors=0)


def test_declared_outputs_are_checked():
    numbered(4, batch_size=2, output_dtype=[types.INT32, None], output_ndim=[0, 1], output_layout="").run()
    with pytest.raises(OperatorError, match=r"`output_dtype`.*output 1.*float32"):
        numbered(4, batch_size=2, output_dtype=types.INT32).run()
    batches = DistributedIterator(numbered(4, batch_size=2, output_ndim=0), ["a", "b"], actors=0)
    with pytest.raises(OperatorError, match="`output_ndim` says 0 for output 1"):
        list(batches)
    with pytest.raises(ArgumentError, match="3 entries"):
        numbered(4, batch_size=2, output_ndim=[0, 1, 2]).run()


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: fn.optical_flow, AttributeError, "fn.optical_flow is not supported"),
        (lambda: fn.readers.fits, AttributeError, "fn.readers.fits is not supported"),
        (lambda: fn.resise, AttributeError, "Did you mean `resize`"),
        (lambda: ops.readers.Fits, AttributeError, "ops.readers.Fits is not supported"),
        (lambda: ops.CoinFlip(odds=1)(), ArgumentError, "`odds` is not supported"),
        (lambda: ops.CoinFlip(seed=1)(seed=2), ArgumentError, "`seed` was already given"),
        (lambda: ops.Resize(224), ArgumentError, "by keyword"),
        (lambda: pipeline_def(debug=True), ArgumentError, "`debug` is not supported"),
        (lambda: Pipeline(2, turbo=True), ArgumentError, "`turbo` is not supported"),
        (lambda: Pipeline(), ArgumentError, "`batch_size` is required"),
        (lambda: Pipeline(2).build(), ArgumentError, "no outputs"),
        (lambda: pipeline_def(lambda: None)(batch_size=1), ArgumentError, "returned nothing"),
        (lambda: Pipeline(2).set_outputs("text"), ArgumentError, "Output 0 .* is 'text'"),
        (lambda: numbered(4, batch_size=2, name="A").epoch_size("B"), ArgumentError, "named readers: 'A'"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
