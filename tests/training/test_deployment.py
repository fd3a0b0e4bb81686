"""cluster.yaml, the Makefile, the KubeRay job and the Slurm script."""

import json
import os
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support.programs import EXAMPLES, ROOT, free_port


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/bash\n{script}\n")
    path.chmod(0o755)


def output_of(command, tools, cwd=None, **variables):
    path = os.pathsep.join([str(tools), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "MAKEFLAGS": "", **variables}
    return subprocess.run(
        command, env=environment, cwd=cwd, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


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
    assert all(kind["node_config"]["IamInstanceProfile"] for kind in config["available_node_types"].values())


@pytest.mark.parametrize(
    ("answer", "build", "extra"),
    [
        ("echo 580.65.06; echo 580.65.06", "cu130", ",cuda13"),
        ("echo 570.133.20", "cu126", ",cuda12"),
        ("echo NVIDIA-SMI has failed; exit 9", "cpu", ""),
        ("exit 127", "cpu", ""),
    ],
)
def test_the_driver_chooses_what_is_installed(answer, build, extra, tmp_path):
    program(tmp_path / "nvidia-smi", f'[ "$1" = --query-gpu=driver_version ] || exit 2; {answer}')
    program(tmp_path / "uv/bin/uv", 'echo "$@"')
    program(tmp_path / "wheels/raydali-0.1.0.whl", "")
    install = yaml.safe_load((ROOT / "cluster.yaml").read_text())["setup_commands"][-1]
    asked = output_of(["bash", "-c", install], tmp_path, HOME=str(tmp_path))
    assert f"--torch-backend {build} " in asked and f"raydali-0.1.0.whl[torch,train{extra}] " in asked
    assert f"'.[torch{extra}]'" in output_of(["make", "-n", "demo", f"VENV={tmp_path}/venv"], tmp_path, ROOT)


@pytest.mark.parametrize(
    ("driver", "extra", "advice"),
    [
        ("470.256.02", "", "install driver 580"),
        ("550.54", ",cuda12", "CUDA 12 build"),
        ("580.1", ",cuda13", ""),
    ],
)
def test_the_demo_names_the_fix_for_an_old_driver(driver, extra, advice, tmp_path):
    program(tmp_path / "nvidia-smi", f"echo {driver}")
    said = output_of(["bash", "-c", 'make -n demo VENV="$0" 2>&1', tmp_path / "venv"], tmp_path, ROOT)
    assert f"'.[torch{extra}]'" in said and advice in said and ("NVIDIA" in said) == bool(advice)
    assert ("CUDA_VISIBLE_DEVICES= " in said) == (not extra)


@pytest.mark.slow
def test_the_slurm_script_trains_and_resumes(tmp_path, image_folder):
    """srun is a stand-in that starts its task here, with two ranks on the CPU for want of GPUs."""
    pytest.importorskip("torch")
    task = '"$1" --local-addr=127.0.0.1 "${@:2}"'
    program(tmp_path / "srun", f'while [[ $1 = -* ]]; do shift; done; set -- "${{@/=gpu/=2}}"; exec {task}')
    (tmp_path / "examples").symlink_to(EXAMPLES)
    job = {"JOB_NAME": "run", "JOB_ID": "7", "JOB_NUM_NODES": "1", "CPUS_PER_TASK": "2"}
    variables = {f"SLURM_{name}": value for name, value in job.items()}
    variables.update(SLURMD_NODENAME="127.0.0.1", GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")

    def run(epochs):
        options = f"--image-size 8 --batch-size 4 --epochs {epochs}".split()
        command = ["bash", "examples/train_ddp.sbatch", "--data", image_folder, *options]
        return output_of(command, tmp_path, tmp_path, MASTER_PORT=str(free_port()), **variables)

    assert "of 24 samples" in run(1)
    assert "resumed at step 3" in run(2)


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
