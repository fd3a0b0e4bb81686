"""The rest of DALI's `Pipeline`, tensors, types and ways to call an operator, beside DALI itself."""

import ctypes
import importlib
import threading

import numpy as np
import pytest
import torch

import raydali
from raydali import Pipeline, fn, pipeline_def, types
from raydali.errors import ArgumentError
from raydali.tensors import TensorCPU, TensorGPU, TensorListCPU, TensorListGPU
from support.running import real_dali, run

IMAGES = np.arange(2 * 20 * 30, dtype=np.float32).reshape(2, 20, 30, 1)


def agree(observe):
    assert observe(raydali) == observe(real_dali())


def pipeline_of(dali, define, **settings):
    return dali.pipeline_def(lambda: define(dali.fn))(batch_size=2, num_threads=1, device_id=None, **settings)


def images(fn):
    return fn.external_source(lambda: IMAGES, layout="HWC")


def lists(outputs):
    return [output.as_array().tolist() for output in outputs]


def test_only_what_the_manual_names_is_missing_from_pipelines_and_tensors():
    dali = real_dali()
    pairs = [(dali.Pipeline, Pipeline(1))]
    pairs += [
        (getattr(dali.backend, name), getattr(raydali.backend, name)) for name in raydali.backend.__all__
    ]
    missing = {name for theirs, ours in pairs for name in set(dir(theirs)) - set(dir(ours)) if name[0] != "_"}
    assert missing == {
        *("serialize", "deserialize", "deserialize_and_build"),
        *("executor_statistics", "external_source_shm_statistics", "output_stream"),
    }


def test_hints_may_be_positional_and_are_read_back():
    def observe(dali):
        first = dali.Pipeline(2, 1, None, 5, False, 1, False, py_num_workers=3, py_start_method="spawn")
        second = dali.Pipeline(2, 1, None, stream_policy=dali.StreamPolicy.SINGLE)
        names = "exec_pipelined exec_async prefetch_queue_depth cpu_queue_size py_num_workers py_start_method"
        return [getattr(each, name) for each in (first, second) for name in names.split()]

    agree(observe)
    assert pipeline_def(debug=False, turbo=None)(lambda: 1)(batch_size=1).run()[0].at(0) == 1


def test_an_argument_that_the_function_names_is_not_the_pipelines():
    def observe(dali):
        @dali.pipeline_def(batch_size=2, num_threads=1, device_id=None)
        def define(output_layout, checkpoint):
            return dali.fn.crop_mirror_normalize(images(dali.fn), output_layout=output_layout), checkpoint

        return [output.layout() for output in define(output_layout="CHW", checkpoint=3).run()]

    agree(observe)


def test_a_list_of_layouts_may_stop_short():
    def define(fn):
        three = fn.external_source(lambda: [IMAGES] * 3, num_outputs=3, layout=["HWC", "CHW"])
        two = fn.python_function(three[0], function=lambda x: (x, x), num_outputs=2, output_layouts=["HWC"])
        return (*three, *two)

    agree(lambda dali: [output.layout() for output in pipeline_of(dali, define).run()])


def test_a_pipeline_that_is_scheduled_and_fed_by_hand():
    def observe(dali):
        pipeline = dali.Pipeline(2, 1, None, prefetch_queue_depth=1, output_dtype=dali.types.FLOAT)
        assert dali.Pipeline.push_current(pipeline) is None
        node = dali.fn.external_source()
        pipeline.set_outputs(node + 1)
        dali.Pipeline.pop_current()
        pipeline.start_py_workers()
        seen = [dali.Pipeline.current(), list(map(str, pipeline.output_dtype())), pipeline.output_ndim()]
        seen += [pipeline.input_feed_count(node.name), pipeline.empty()]
        pipeline.feed_input(node.name, IMAGES, "HWC", cuda_stream=None, use_copy_kernel=True)
        pipeline.schedule_run()
        return [*seen, pipeline.empty(), lists(pipeline.outputs()), pipeline.empty()]

    agree(observe)


def test_a_blocking_source_waits_for_another_thread_to_feed_it():
    pipeline = pipeline_of(raydali, lambda fn: fn.external_source(name="x", blocking=True))
    feeder = threading.Timer(0.05, lambda: [pipeline.feed_input("x", [step, step]) for step in range(3)])
    feeder.start()
    assert [lists(pipeline.run()) for _ in range(3)] == [[[0, 0]], [[1, 1]], [[2, 2]]]
    feeder.join()


def test_streams_are_accepted_on_either_device(device):
    pipeline = pipeline_of(raydali, lambda fn: fn.external_source(name="x", device=device, cuda_stream=0))
    data, stream = torch.from_numpy(IMAGES), types.CUDAStream(0)
    if device == "gpu":
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            data = data.cuda(non_blocking=True)
    pipeline.feed_input("x", data, cuda_stream=stream)
    (output,) = pipeline.run(stream)
    whole, second = torch.zeros_like(data), torch.zeros_like(data[1])
    output.copy_to_external(ctypes.c_void_p(whole.data_ptr()))
    output[1].copy_to_external(second.data_ptr(), cuda_stream=0, non_blocking=True)
    assert (whole.tolist(), second.tolist()) == (IMAGES.tolist(), IMAGES[1].tolist())
    assert output.data_ptr() == output[0].data_ptr()
    with pytest.raises(ArgumentError, match="must be an address"):
        output.copy_to_external(whole)


def test_tensors_that_users_make_and_change():
    def observe(dali):
        tensor = dali.tensors.TensorCPU(np.ones((1, 3, 1), np.float32), "HWC")
        seen = [(tensor.squeeze(axis), tensor.shape(), tensor.layout()) for axis in (0, 0, None)]
        tensor.reinterpret(dali.types.INT32)
        tensor.set_layout("X")
        seen += [np.array(tensor).tolist(), tensor.get_property("layout"), tensor.get_property("other")]
        kind = dali.tensors.TensorListCPU
        dense, ragged = kind(IMAGES, "HWC"), [np.arange(2.0), np.arange(3.0)]
        made = [dense, kind(dense, "CHW"), kind.broadcast(tensor, 3), kind.from_dlpack_list(ragged, "W")]
        made += [kind(list(map(dali.tensors.TensorCPU, ragged))), kind(IMAGES.__dlpack__())]
        seen += [(each.layout(), str(each.dtype), [np.array(row).tolist() for row in each]) for each in made]
        seen.append(np.array(dense.as_reshaped_tensor([40, 30])).tolist())
        seen.append(lists(pipeline_of(dali, lambda fn: fn.flip(fn.external_source(lambda: dense))).run()))
        dense.reset()
        return [*seen, len(dense), dense.layout()]

    agree(observe)


@pytest.mark.gpu
def test_tensors_are_made_of_other_libraries_gpu_arrays():
    data = torch.from_numpy(IMAGES).cuda()
    assert TensorGPU(data).data_ptr() == TensorListGPU(data, "HWC").data_ptr() == data.data_ptr()
    ragged = TensorListGPU([TensorGPU(data[0, :2]), TensorGPU(data[1])]).as_cpu()
    assert [ragged.at(0).tolist(), ragged.at(1).tolist()] == [IMAGES[0, :2].tolist(), IMAGES[1].tolist()]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: TensorCPU(IMAGES, "HW"), "needs 2 dimensions"),
        (lambda: TensorCPU(np.array(["a"])), "not <U1"),
        (lambda: TensorCPU(IMAGES).squeeze(4), "no axis 4"),
        (lambda: TensorCPU(IMAGES).reinterpret(types.UINT8), "size differs"),
        (lambda: TensorListCPU(IMAGES).as_reshaped_tensor([7]), "cannot have the shape"),
        (lambda: types.to_dali_type(torch.bfloat16), "not a type that tensors can have"),
        (lambda: fn.cat([fn.ones()] * 2, [fn.ones()] * 3), r"equally long, but have \[2, 3\]"),
        (lambda: fn.external_source(abs, blocking=True), "excludes `source`"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(ArgumentError, match=message):
        attempt()


def test_types_behave_as_dalis():
    def observe(dali):
        types = dali.types
        members = types.UINT8, types.INTERP_NN, types.RGB, types.FLOAT
        given = np.float32, np.dtype("int16"), torch.float16, torch.bool, "uint8"
        cast = pipeline_of(dali, lambda fn: fn.cast(images(fn), dtype=6, unheard_of=None))
        kept = pipeline_of(dali, lambda fn: fn.crop(images(fn), crop=(1, 1), dtype=types.NO_TYPE))
        return [
            [(str(member), bool(member)) for member in members],
            [types.to_numpy_type(types.to_dali_type(each)) for each in given],
            [str(each.run()[0].dtype) for each in (cast, kept)],
            (types.NFHWC, types.NFCHW, types.DALIDataType.NO_TYPE == types.NO_TYPE),
            importlib.import_module(f"{dali.__name__}.data_node").DataNode is dali.pipeline.DataNode,
        ]

    agree(observe)


def test_a_list_of_inputs_gives_a_list_of_each_output_and_shares_the_draws():
    def define(fn):
        picture, boxes = images(fn), fn.constant(fdata=[0.4, 0.4, 0.6, 0.6], shape=[1, 4])
        first, second = fn.random_resized_crop([picture, picture], size=2)
        corners, _, moved = fn.random_bbox_crop([boxes] * 3, scaling=[0.5, 0.9], allow_no_crop=False)
        assert len(corners) == len(moved) == 3
        joined = fn.cat([picture, -picture], picture)
        return first, second, fn.random_resized_crop([picture], size=2), corners[0], corners[2], *joined

    def observe(dali):
        first, second, alone, corner, other_corner, *joined = lists(pipeline_of(dali, define).run())
        return first == second, first == alone, corner == other_corner, joined

    agree(observe)


def test_a_node_tells_its_properties():
    def define(fn):
        files, _ = fn.readers.file(files=[__file__] * 2)
        return files.source_info(), images(fn).property("layout")

    agree(lambda dali: lists(pipeline_of(dali, define).run()))


def test_each_sample_may_have_its_own_src_dims():
    def define(fn):
        axes = fn.external_source(lambda: np.int32([[1, 0, -1], [-1, 0, 1]]))
        return fn.shapes(fn.reshape(images(fn), src_dims=axes))

    assert lists(pipeline_of(raydali, define).run()) == [[[30, 20, 1], [1, 20, 30]]]


def test_functions_without_outputs_or_with_preserve_are_called(device):
    seen = {"none": set(), "preserved": set(), "sink": set(), "branch": set(), "unused": set()}

    def noting(name, result=None):
        return lambda number: seen[name].add(int(number)) or result

    def define(dali):
        number = fn.external_source(lambda info: np.int32(info.idx_in_batch), batch=False)
        fn.python_function(number, function=noting("none"), num_outputs=0)
        fn.python_function(number, function=noting("preserved", 1), preserve=True)
        Pipeline.current().add_sink(fn.python_function(number, function=noting("sink", 1)))
        fn.python_function(number, function=noting("unused", 1))
        if number > 1:
            fn.python_function(number, function=noting("branch"), num_outputs=0)
        return fn.copy(number, device=device) * 2

    assert run(raydali.graph.conditionals.convert(define), 3) == [[0, 2, 4]]
    every = {0, 1, 2}
    assert seen == {"none": every, "preserved": every, "sink": every, "branch": {2}, "unused": set()}


def test_the_graph_is_written_for_graphviz(tmp_path):
    pipeline = pipeline_of(raydali, lambda fn: fn.flip(images(fn).gpu(), name='say "a"'))
    pipeline.save_graph_to_dot_file(tmp_path / "graph.dot", show_tensors=True, use_colors=True)
    assert (tmp_path / "graph.dot").read_text().splitlines()[3:] == [
        r'  op2 [shape=box, label="fn.flip\nsay \"a\"", style=filled, fillcolor=palegreen]',
        "  op0 -> op1 [label=0]",
        "  op1 -> op2 [label=0]",
        "  op2 -> output0 [label=0]",
        "}",
    ]
