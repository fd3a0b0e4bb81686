"""What follows from an operator's declaration: its checks, its documentation, its twin and its pickle."""

import ast
import inspect
import pickle
from collections import UserList
from pathlib import Path

import numpy as np
import pytest

import raydali
from raydali import fn, pipeline_def, types
from raydali.errors import ArgumentError
from raydali.graph.functions import argument_docs_of, signature_of, summary_of
from raydali.graph.graph import Graph
from raydali.graph.registry import OPERATORS
from raydali.pipeline import graph_of
from support.tensors import assert_samples, samples_of, source_of

PACKAGE = Path(raydali.__file__).parent
DECLARED = {name: kind for name, kind in OPERATORS.items() if kind.__module__.startswith("raydali.")}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda x: fn.resize(x, sise=3),
            "fn.resize: the argument `sise` is not supported. Did you mean `size`",
        ),
        (lambda x: fn.copy(x, zzz=3), "It takes: data, device, name"),
        (lambda x: fn.cast(x), "`dtype` is required"),
        (lambda x: fn.cast(x, types.FLOAT), "takes 1 positional input.*by keyword"),
        (lambda x: fn.cast(x, dtype="float"), "`dtype` must be one of types.UINT8, .*but is 'float'"),
        (lambda x: fn.cast("x", dtype=types.FLOAT), "`data` must be a DataNode"),
        (lambda x: fn.cast(x, data=x, dtype=types.FLOAT), "`data` was given twice"),
        (lambda x: fn.copy(x, device="cuda"), "'cpu' or 'gpu' or 'mixed'"),
        (lambda x: fn.flip(x, horizontal=0.5), "`horizontal` must be an integer or a DataNode"),
        (lambda x: fn.flip(x, horizontal=x.gpu()), "per-sample arguments are read on the host"),
        (lambda x: fn.one_hot(x, num_classes=x), "`num_classes` must be an integer, but is DataNode"),
        (lambda x: fn.random.coin_flip(probability=2), r"`probability` must lie in \[0, 1\]"),
        (lambda x: fn.reshape(x, shape=[1, 2**63]), "`shape` must fit a signed 64-bit integer"),
        (lambda x: fn.pad(x, align=10**30), "`align` must fit a signed 64-bit integer"),
        (lambda x: fn.constant(idata=-(2**63) - 1), "`idata` must fit a signed 64-bit integer"),
        (lambda x: x[2**64], "must fit a signed 64-bit integer"),
        (lambda x: fn.rotate(x, angle=10**400), "`angle` must be a number"),
        (lambda x: fn.one_hot(x, num_classes=2**63 - 1), "`num_classes` must lie in"),
    ],
    ids=source_of,
)
def test_a_wrong_argument_fails_at_the_line_that_passed_it(call, message):
    with pytest.raises(ArgumentError, match=message) as raised:
        pipeline_def(lambda: call(fn.zeros()), batch_size=1)()
    ours = [entry for entry in raised.traceback if PACKAGE not in Path(entry.path).parents]
    assert (ours[-1].path, ours[-1].lineno + 1) == (Path(__file__), call.__code__.co_firstlineno)


def test_arguments_become_plain_data():
    crop = fn.crop(
        fn.zeros(), crop=np.array([2, 3]), crop_pos_x=np.float32(1), output_dtype=types.FLOAT, preserve=True
    )
    assert (crop.source.crop, crop.source.dtype) == ((2.0, 3.0), types.FLOAT)
    assert type(crop.source.crop_pos_x) is type(crop.source.crop[0]) is float


def test_seeds_may_be_of_any_size():
    outputs = samples_of(lambda d: [d.fn.random.uniform(seed=seed) for seed in (2**64, 2**64, 2**65, 0)])
    draws = [samples[0].item() for samples in outputs]
    assert draws[0] == draws[1] and len(set(draws)) == 3


def test_slices_may_end_anywhere():
    def case(dali, x):
        trimmed = dali.fn.slice(x, start=1, end=10**30, axes=0, out_of_bounds_policy="trim_to_shape")
        return [x[-(10**30) : 10**30], x[:: -(10**30)], trimmed]

    outputs = samples_of(case, {"x": ([np.arange(3)] * 4, "W")})
    assert [samples[0].tolist() for samples in outputs] == [[0, 1, 2], [2], [1, 2]]


def test_an_array_may_stand_for_a_per_sample_argument():
    [result] = samples_of(lambda d: d.fn.normalize(np.ones((2, 2)), mean=np.eye(2), stddev=np.array([1, 2])))
    assert_samples(result[:1], [np.float32([[0, 0.5], [1, 0]])])


def test_every_operator_documents_every_argument():
    missing = {
        name: sorted(signature_of(declaration).parameters.keys() - argument_docs_of(declaration).keys())
        for name, declaration in DECLARED.items()
    }
    assert {name: arguments for name, arguments in missing.items() if arguments} == {}
    assert [name for name, declaration in DECLARED.items() if not summary_of(declaration)] == []


def test_signatures_are_short():
    assert str(inspect.signature(fn.cat)).startswith("(*inputs: DataNode, axis: int | None = None, ")
    assert "dtype: DALIDataType = types.FLOAT" in str(inspect.signature(fn.normalize))
    for declaration in DECLARED.values():
        text = str(signature_of(declaration))
        assert not any(module in text for module in ("raydali.", "typing.", "collections.", "numpy.")), text


def test_a_deep_graph_pickles():
    @pipeline_def(batch_size=1, seed=5)
    def pipeline():
        x = fn.random.uniform(name="first")
        for _ in range(3000):
            x = x + 1
        return x, np.arange(3)

    graph = graph_of(pipeline())
    copy = pickle.loads(pickle.dumps(graph))
    assert copy.seed == 5 and list(map(str, copy.operators)) == list(map(str, graph.operators))
    assert Graph.leading_to(copy.outputs).operators == copy.operators


def test_unused_operators_are_left_out_and_do_not_change_draws():
    def case(dali):
        dali.fn.random.uniform()
        return dali.fn.random.uniform()

    assert_samples(samples_of(case, seed=1)[0], samples_of(lambda d: d.fn.random.uniform(), seed=1)[0])


def parameters_in(path):
    """Read from the source, since the CUDA modules import CuPy."""
    functions = [node for node in ast.parse(path.read_text()).body if isinstance(node, ast.FunctionDef)]
    return {node.name: ast.unparse(node.args) for node in functions if not node.name.startswith("_")}


def test_cuda_twins_have_the_signatures_of_their_cpu_kernels():
    twins = {}
    for cuda in (PACKAGE / "cuda").rglob("*.py"):
        cpu = PACKAGE / "cpu" / cuda.relative_to(PACKAGE / "cuda")
        on_cpu, on_gpu = parameters_in(cpu) if cpu.exists() else {}, parameters_in(cuda)
        twins |= {
            f"{cuda.stem}.{name}": (on_cpu[name], on_gpu[name]) for name in on_cpu.keys() & on_gpu.keys()
        }
    assert {"copy.gather", "pointwise.evaluate", "render.render"} <= twins.keys()
    assert {name: pair for name, pair in twins.items() if pair[0] != pair[1]} == {}


@pytest.mark.parametrize(
    ("call", "runs_user_code", "sees_whole_batch"),
    [
        (lambda x: fn.flip(x), False, False),
        (lambda x: fn.python_function(x, function=abs), True, False),
        (lambda x: fn.python_function(x, function=list, batch_processing=True), True, True),
        (lambda x: fn.external_source(abs), True, True),
        (lambda x: fn.readers.dataset(source=[1]), False, False),
        (lambda x: fn.readers.dataset(source=UserList([1])), True, False),
        (lambda x: fn.mixup(x, x)[0], False, True),
        (lambda x: fn.cutmix(x, x)[0], False, True),
        (lambda x: fn.pad(x), False, True),
        (lambda x: fn.pad(x, shape=[4, -1]), False, True),
        (lambda x: fn.pad(x, shape=x), False, True),
        (lambda x: fn.pad(x, shape=[4, 0]), False, False),
        (lambda x: fn.normalize(x), False, False),
        (lambda x: fn.normalize(x, batch=True), False, True),
        (lambda x: fn.normalize(x, mean=x), False, True),
        (lambda x: fn.normalize(x, mean=x, axes=0), False, False),
        (lambda x: fn.crop_mirror_normalize(x), False, False),
        (lambda x: fn.crop_mirror_normalize(x, pad_output=True), False, True),
        (lambda x: fn.one_hot(x, num_classes=2), False, True),
        (lambda x: fn.one_hot(x, num_classes=2, axis=0), False, False),
        (lambda x: fn.random_bbox_crop(x)[0], False, True),
        (lambda x: fn.random_bbox_crop(x, bbox_layout="xyXY")[0], False, False),
    ],
)
def test_operators_declare_what_keeps_steps_apart(call, runs_user_code, sees_whole_batch):
    operator = call(fn.zeros()).source
    assert (operator.runs_user_code, operator.sees_whole_batch) == (runs_user_code, sees_whole_batch)
