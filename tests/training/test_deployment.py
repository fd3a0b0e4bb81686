"""cluster.yaml and the KubeRay job."""

import json
import runpy
import shlex
import sys

import pytest
import yaml

from support.programs import EXAMPLES, ROOT


def test_cluster_yaml_passes_rays_own_validation():
    from jsonschema import ValidationError
    from ray.autoscaler._private.util import validate_config

    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    validate_config(config)
    with pytest.raises(ValidationError):
        validate_config({**config, "no_such_field": 1})
    trainer, loader = (config["available_node_types"][name] for name in ("trainer", "loader"))
    assert trainer["resources"]["GPU"] and trainer["min_workers"] < trainer["max_workers"]
    assert loader["min_workers"] == 0


def test_the_ray_job_runs_an_example_that_fits_its_pods(monkeypatch, tmp_path):
    pytest.importorskip("ray.train")
    spec = yaml.safe_load((EXAMPLES / "kuberay/rayjob.yaml").read_text())["spec"]
    _, script, *arguments = shlex.split(spec["entrypoint"].replace("/shared", str(tmp_path)))
    assert (EXAMPLES / script.removeprefix("/home/ray/examples/")).exists()
    monkeypatch.setattr(sys, "argv", [script, *arguments])
    scaling = runpy.run_path(str(EXAMPLES / "train_data.py"))["ray_train_options"]("")["scaling_config"]

    trainers, loaders = spec["rayClusterSpec"]["workerGroupSpecs"]
    gpus = int(trainers["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"])
    assert (scaling.use_gpu, scaling.num_workers) == (True, trainers["replicas"] * gpus)
    assert json.loads(*shlex.split(loaders["rayStartParams"]["resources"])) == {"loader": 1}
    assert f"ray:{spec['rayClusterSpec']['rayVersion']}-" in (EXAMPLES / "kuberay/Dockerfile").read_text()
