"""A pipeline under Ray Data's `map_batches`."""

import numpy as np
import pytest

from raydali import RaydaliError, fn, pipeline_def
from raydali.errors import SampleError
from raydali.integrations.ray_data import PipelineMapper
from support.clusters import loopback_cluster
from support.images import encode, picture
from support.programs import run_python

JPEGS = [encode(picture(24 + number, 40, seed=number)) for number in range(11)]


def columns(files=JPEGS):
    names = [f"№ {number}" for number in range(len(files))]
    return {"id": np.arange(len(files)), "bytes": np.array(files, object), "name": np.array(names, object)}


@pipeline_def(batch_size=4)
def decoded(device="cpu"):
    images = fn.decoders.image(fn.external_source(name="bytes"), device="cpu" if device == "cpu" else "mixed")
    loud = fn.python_function(fn.external_source(name="name"), function=lambda name: name + "!")
    return {"whole": images, "small": fn.resize(images, size=(8, 8)), "name": loud}


def expected(name):
    return decoded(batch_size=11).run(bytes=JPEGS, name=[""] * 11)[name]


def test_outputs_become_columns_beside_those_that_were_not_taken(framework, device):
    mapper = PipelineMapper(decoded(device), ragged="whole", framework=framework)
    for count in 11, 1, 8:
        result = mapper(columns(JPEGS[:count]))
        assert list(result) == ["id", "whole", "small", "name"]
        assert result["name"] == [f"№ {number}!" for number in result["id"]]
        np.testing.assert_array_equal(result["small"], expected("small").as_array()[:count], strict=True)
        for ours, theirs in zip(result["whole"], list(expected("whole"))[:count], strict=True):
            np.testing.assert_array_equal(ours, theirs)


def test_a_model_gets_each_step_on_its_device(device):
    torch = pytest.importorskip("torch")

    class Brightness(PipelineMapper):
        def predict(self, batch):
            assert batch["small"].is_cuda == (device == "gpu")
            weight = torch.ones((), requires_grad=True)
            rows = len(batch["small"])
            found = [{"corner": image[0, 0]} for image in batch["whole"]]
            return {"sum": weight * batch["small"].sum((1, 2, 3)), "rows": [rows] * rows, "found": found}

    result = Brightness(decoded(device), ragged="whole", framework="torch")(columns())
    assert result["sum"].tolist() == expected("small").as_array().sum((1, 2, 3)).tolist()
    assert result["rows"] == [4] * 8 + [3] * 3
    np.testing.assert_array_equal(result["found"][10]["corner"], expected("whole").at(10)[0, 0], strict=True)


def test_a_bad_row_is_named_and_spoils_no_later_batch(device):
    mapper = PipelineMapper(decoded(device), ragged="whole")
    with pytest.raises(SampleError) as raised:
        mapper(columns([*JPEGS[:5], JPEGS[5][:-200], *JPEGS[6:]]))
    assert raised.value.index == 5
    np.testing.assert_array_equal(mapper(columns())["small"], expected("small").as_array())
    mapper.close()
    with pytest.raises(RaydaliError, match="closed"):
        mapper(columns())


def test_what_does_not_fit_is_refused():
    for define, message in [
        (lambda: fn.readers.dataset(source=[1]), "Ray Data brings the samples"),
        (lambda: fn.external_source(abs, name="id"), "Ray Data brings the samples"),
        (lambda: fn.zeros(), "depend on no column"),
    ]:
        with pytest.raises(RaydaliError, match=message):
            PipelineMapper(pipeline_def(define, batch_size=2)(), ["x"])
    mapper = PipelineMapper(decoded(), ragged="whole")
    for given, message in [
        ({"bytes": JPEGS}, r"'name' .* has no column of its name. The columns are \['bytes'\]"),
        (JPEGS, 'batch_format="numpy"'),
        (columns([None]), "Column 'bytes': .* NoneType"),
    ]:
        with pytest.raises(RaydaliError, match=message):
            mapper(given)
    for result, message in [([1], "must return a dict"), ({"mean": np.zeros(())}, "unlike in 'mean'")]:
        mapper.predict = lambda batch, result=result: result
        with pytest.raises(RaydaliError, match=message):
            mapper(columns())


PROGRAM = """
import sys
import numpy as np, ray
from raydali import fn, pipeline_def
from raydali.integrations.ray_data import PipelineMapper

@pipeline_def(batch_size=4)
def decoded():
    images = fn.decoders.image(fn.external_source(name="bytes"), device="mixed")
    return {"whole": images, "small": fn.resize(images, size=(8, 8)), "file": fn.external_source(name="path")}

class Model(PipelineMapper):
    def predict(self, batch):
        return batch | {"library": [type(batch["small"]).__module__] * len(batch["small"])}

root, gpus = sys.argv[1], int(sys.argv[2])
rows = ray.data.read_binary_files(root, include_paths=True, override_num_blocks=2).map_batches(
    Model,
    fn_constructor_kwargs={"pipeline": decoded(), "ragged": ["whole"]},
    batch_size=10,
    num_cpus=1,
    num_gpus=gpus,
    compute=ray.data.ActorPoolStrategy(size=1),
).take_all()
for row in rows:
    alone = decoded().run(bytes=[open(row["file"], "rb").read()], path=[""])
    for name in "whole", "small":
        np.testing.assert_array_equal(row[name], alone[name].as_cpu().at(0), strict=True)
print(len({row["file"] for row in rows}), "files of", len(rows), "rows by", *{row["library"] for row in rows})
"""


def test_ray_data_maps_every_file_once(image_folder, device):
    gpus = int(device == "gpu")
    with loopback_cluster([{"num_cpus": 2, "num_gpus": gpus}]) as cluster:
        hidden = {} if gpus else {"CUDA_VISIBLE_DEVICES": ""}
        output = run_python("-c", PROGRAM, image_folder, gpus, environment=cluster.environment, **hidden)
    assert f"24 files of 24 rows by {'cupy' if gpus else 'numpy'}" in output
