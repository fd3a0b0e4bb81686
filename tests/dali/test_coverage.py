"""Every current operator and argument in the installed DALI's schemas is here, or the manual says not."""

import ast
import re
from pathlib import Path

import pytest

from raydali import fn, ops, tfrecord, types
from raydali.errors import ArgumentError
from raydali.fn._aliases import ALIASES
from raydali.fn._catalogue import functions_in
from raydali.graph.operator import annotations_of, parameters_of
from raydali.graph.registry import OPERATORS
from raydali.ops.classes import class_path
from raydali.plugin.pytorch.fn import torch_python_function
from support.running import real_dali

FUNCTIONS = functions_in(fn) | {"torch_python_function": torch_python_function}
MANUAL = (Path(__file__).parents[2] / "docs" / "coming-from-dali.md").read_text()
NAMED_AS_MISSING = set(
    re.findall(r"`fn\.([\w.]+)`", MANUAL.partition("## What is missing")[2].split("\n## ")[0])
)

_CLIPS, _RECORDS = {"filenames": ["a"], "sequence_length": 2}, {"path": "a", "index_path": "b"}
NEEDED = {
    "audio_resample": {"scale": 2},
    "bbox_paste": {"ratio": 2},
    "bbox_rotate": {"angle": 9, "input_shape": [4, 4]},
    "box_encoder": {"anchors": [0, 0, 1, 1]},
    "cast": {"dtype": types.FLOAT},
    "clahe": {"tiles_x": 2, "tiles_y": 2, "clip_limit": 2},
    "color_space_conversion": {"image_type": types.RGB, "output_type": types.BGR},
    "debayer": {"blue_position": [0, 0]},
    "decoders.inflate": {"shape": 4},
    "dl_tensor_python_function": {"function": abs},
    "element_extract": {"element_map": 0},
    "expand_dims": {"axes": 0},
    "experimental.inputs.video": {"sequence_length": 2},
    "experimental.readers.video": _CLIPS,
    "experimental.resize": {"resize_x": 4},
    "experimental.warp_perspective": {"matrix": [1] * 9},
    "gaussian_blur": {"sigma": 1},
    "get_property": {"key": "layout"},
    "one_hot": {"num_classes": 2},
    "paste": {"ratio": 2, "fill_value": 0},
    "permute_batch": {"indices": [0]},
    "python_function": {"function": abs},
    "random_resized_crop": {"size": 4},
    "readers.caffe": {"path": "a"},
    "readers.caffe2": {"path": "a"},
    "readers.coco": {"file_root": "a", "annotations_file": "b"},
    "readers.file": {"files": ["a"]},
    "readers.mxnet": _RECORDS,
    "readers.nemo_asr": {"manifest_filepaths": "a"},
    "readers.numpy": {"files": ["a"]},
    "readers.tfrecord": {**_RECORDS, "features": {"a": tfrecord.FixedLenFeature([], tfrecord.int64, 0)}},
    "readers.video": _CLIPS,
    "readers.video_resize": {**_CLIPS, "resize_x": 4},
    "readers.webdataset": {"paths": "a", "ext": "jpg"},
    "reinterpret": {"dtype": types.UINT8},
    "reshape": {"shape": [1]},
    "resize": {"size": 4},
    "resize_crop_mirror": {"resize_shorter": 4, "crop": [2, 2]},
    "roi_random_crop": {"crop_shape": [2], "roi_start": [0], "roi_end": [1]},
    "rotate": {"angle": 9},
    "sequence_rearrange": {"new_order": [0]},
    "squeeze": {"axes": 0},
    "tensor_resize": {"sizes": [4]},
    "torch_python_function": {"function": abs},
    "transforms.rotation": {"angle": 9},
    "transforms.scale": {"scale": [1, 2]},
    "transforms.shear": {"shear": [1, 2]},
    "transforms.translation": {"offset": [1, 2]},
    "warp_affine": {"matrix": [1] * 6},
}
"""What an operator needs, besides its inputs, to be defined."""


@pytest.fixture(scope="module")
def schemas():
    """By its name in `fn`, the schema of each operator that DALI documents and has not deprecated."""
    dali = real_dali()
    pytest.importorskip("nvidia.dali.plugin.pytorch")
    found = {
        dali.ops._names._op_name(name, "fn"): dali.backend.GetSchema(name)
        for name in dali.ops._registry._all_registered_ops()
    }
    return {name: it for name, it in found.items() if not (it.IsDeprecated() or it.IsDocHidden())}


def declaration_of(name):
    return OPERATORS[ALIASES.get(name, name)]


def test_the_manual_names_exactly_the_missing_operators(schemas):
    assert len(schemas) > 130
    assert schemas.keys() - FUNCTIONS.keys() == NAMED_AS_MISSING
    assert len(NAMED_AS_MISSING) <= 6


@pytest.mark.parametrize("name", sorted(NAMED_AS_MISSING))
def test_a_missing_operator_is_an_error_that_says_what_to_use(name):
    for root, path in ((fn, name), (ops, class_path(name))):
        with pytest.raises(AttributeError, match=r"is not supported: .*\. Use"):
            for part in path.split("."):
                root = getattr(root, part)


def test_no_input_or_argument_is_missing_or_must_be_constant(schemas):
    lacking = []
    for name in schemas.keys() & FUNCTIONS.keys():
        schema, declaration = schemas[name], declaration_of(name)
        annotations = annotations_of(declaration)
        if not declaration.variadic and len(declaration.input_names()) < schema.MaxNumInput():
            lacking.append(f"{name}: inputs")
        for argument in schema.GetArgumentNames():
            ours = declaration.argument_aliases.get(argument, argument)
            if ours in declaration.accepted_hints():
                continue
            if ours not in annotations:
                lacking.append(f"{name}: {argument}")
            elif _varies(schema, argument) and not re.search("DataNode|Any", str(annotations[ours])):
                lacking.append(f"{name}: {argument} for each sample")
    assert sorted(lacking) == []


def test_none_and_dalis_defaults_are_never_refused(schemas):
    refused = []
    for name in sorted(schemas.keys() & FUNCTIONS.keys()):
        schema, needed = schemas[name], NEEDED.get(name, {})
        declaration = declaration_of(name)
        required = [it for it in declaration.input_names() if _is_required(declaration, it)]
        inputs = [fn.zeros()] * max(schema.MinNumInput(), len(required))
        others = [argument for argument in schema.GetArgumentNames() if argument not in needed]
        calls = [dict.fromkeys(others)]
        calls += [{it: _default(schema, it)} for it in others if schema.HasArgumentDefaultValue(it)]
        for arguments in calls:
            try:
                FUNCTIONS[name](*inputs, **needed, **arguments)
            except ArgumentError as error:
                refused.append(f"{arguments if len(arguments) == 1 else None}: {error}")
    assert refused == []


def _varies(schema, argument):
    """A schema may claim so of a string, which no node can hold."""
    return schema.IsTensorArgument(argument) and schema.GetArgumentType(argument).name != "STRING"


def _is_required(declaration, name):
    parameter = parameters_of(declaration)[name]
    return parameter.default is parameter.empty


def _default(schema, argument):
    text = schema.GetArgumentDefaultValueString(argument)
    return float(text) if "inf" in text or text == "nan" else ast.literal_eval(text)
