"""The examples as Ray jobs, on a head and two more nodes."""

import ast
import json
import pickle
import re
import sys
from pathlib import Path

import pytest

from support.clusters import loopback_cluster
from support.programs import EXAMPLES, run_python

RAY = Path(sys.executable).with_name("ray")


@pytest.fixture(scope="module")
def cluster():
    pytest.importorskip("aiohttp_cors", reason="Ray's job server needs ray[default]")
    with pytest.MonkeyPatch.context() as environment:
        for name, value in ("CUDA_VISIBLE_DEVICES", ""), ("JAX_PLATFORMS", "cpu"), ("XLA_FLAGS", ""):
            environment.setenv(name, value)
        environment.setenv("RAY_worker_niceness", "0")  # Or the workers starve beside other tests.
        # Nodes on one machine would unpack a job's files into one folder, each deleting the others' copy.
        nodes = [{"num_cpus": cpus, "runtime_env_dir_name": f"files{n}"} for n, cpus in enumerate([0, 2, 2])]
        with loopback_cluster(nodes, jobs=True) as started:
            yield started


def submit(cluster, *command, folder=EXAMPLES):
    arguments = ["job", "submit", "--address", cluster.job_address, "--working-dir", folder]
    # Ray Train's watchdog would otherwise ask whichever cluster on this machine started last.
    variables = {"RAY_API_SERVER_ADDRESS": cluster.job_address}
    arguments += ["--runtime-env-json", json.dumps({"env_vars": variables})]
    environment = {name: value for name, value in cluster.environment.items() if name != "RAY_ADDRESS"}
    output = run_python(RAY, *arguments, "--", "python", *command, environment=environment)
    assert re.search(r"Job '\w+' succeeded", output), output
    return output


def last_metrics(output):
    return ast.literal_eval(re.findall(r"^\{'epoch'.*\}$", output, re.MULTILINE)[-1])


@pytest.mark.slow
def test_the_ddp_example_runs_with_actors_on_several_nodes(cluster, tmp_path):
    from ray.util.state import list_actors

    pytest.importorskip("torch")
    options = ["--placement", "cluster", "--epochs", 2, "--checkpoint", tmp_path / "last.pt"]
    output = submit(cluster, "train_ddp.py", *options)
    assert float(re.search(r"epoch 1: .* accuracy ([\d.]+)% of 200 samples", output)[1]) > 90
    assert "transport: object_store" in output
    actors = [actor for actor in list_actors(cluster.job_address) if "Loader" in actor.class_name]
    assert {actor.node_id for actor in actors} == {node.node_id for node in cluster.nodes[1:]}


def test_a_jobs_own_functions_run_in_actors_and_train_gives_the_ranks(cluster, tmp_path):
    assert "checked" in submit(cluster, "main.py", tmp_path, folder=Path(__file__).parent / "job")


@pytest.mark.slow
def test_the_torch_trainer_carries_the_state_in_its_checkpoints(cluster, image_folder, tmp_path):
    torch = pytest.importorskip("torch")
    command = ["train_ray_torch.py", "--data", image_folder, "--batch-size", 5, "--storage", tmp_path]
    output = submit(cluster, *command, "--name", "run", "--epochs", 1)
    assert (last_metrics(output)["samples"], "15 samples on this rank" in output) == (24, True)
    output = submit(cluster, *command, "--name", "run", "--epochs", 2, "--workers", 1, "--actors", 0)
    assert (last_metrics(output)["epoch"], "25 samples on this rank" in output) == (1, True)
    saved = [torch.load(path) for path in sorted(tmp_path.glob("run/checkpoint_*/state.pt"))]
    assert [(state["step"], state["batches"]["epoch"]) for state in saved] == [(3, 1), (8, 2)]


@pytest.mark.slow
def test_the_jax_trainer_carries_the_state_in_its_checkpoints(cluster, image_folder, tmp_path):
    pytest.importorskip("jax")
    command = ["train_ray_jax.py", "--data", image_folder, "--batch-size", 5, "--storage", tmp_path]
    command += ["--name", "run", "--image-size", 8, "--actors", 0]
    assert last_metrics(submit(cluster, *command, "--epochs", 1))["samples"] == 24
    assert last_metrics(submit(cluster, *command, "--epochs", 2, "--workers", 1))["epoch"] == 1
    saved = [pickle.loads(path.read_bytes()) for path in sorted(tmp_path.glob("run/checkpoint_*/*.pickle"))]
    assert [(state["step"], state["batches"]["epoch"]) for state in saved] == [(3, 1), (8, 2)]
