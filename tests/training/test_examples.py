"""The training examples, run as a user would run them."""

import json
import re
import runpy
import shutil
import time

import pytest
from PIL import Image

from support.clusters import loopback_cluster
from support.programs import EXAMPLES, Program, free_port, run_python

ON_CPU = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "XLA_FLAGS": ""}


@pytest.fixture(scope="module")
def mnist(real_data, tmp_path_factory):
    """All the test digits, and as many training digits as 97% comfortably needs."""
    write_mnist = runpy.run_path(str(EXAMPLES / "tutorials/write_mnist_lmdb.py"))["write_mnist"]
    return write_mnist(real_data("mnist"), tmp_path_factory.mktemp("mnist"), limit=25_600)


def last_validation(output):
    accuracy, samples = re.findall(r"accuracy ([\d.]+)% of (\d+) samples", output)[-1]
    print(f"accuracy {accuracy}% of {samples} samples")
    return float(accuracy), int(samples)


def test_validation_keeps_its_labels_where_it_lacks_a_class(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "train_data.py"))
    for folder in ("train/cats", "train/dogs", "val/dogs"):
        (tmp_path / folder).mkdir(parents=True)
        Image.new("RGB", (80, 80)).save(tmp_path / folder / "0.jpg")
    args = example["option_parser"]("").parse_args(["--data", str(tmp_path), "--batch-size", "1"])
    with example["open_task"](args, "CHW") as task:
        assert task.classes == 2
        assert task.validation.run()[1].as_cpu().as_array().tolist() == [1]


def test_two_ddp_ranks_learn_mnist_and_resume_to_the_same_weights(mnist, tmp_path):
    torch = pytest.importorskip("torch")
    unbroken, resumed = tmp_path / "unbroken.pt", tmp_path / "resumed.pt"
    command = [
        EXAMPLES / "train_ddp.py",
        "--mnist",
        mnist,
        "--epochs",
        1,
        "--batch-size",
        64,
        "--save-every",
        170,
    ]
    options = {**ON_CPU, "OMP_NUM_THREADS": "1"}
    with Program(*command, "--checkpoint", unbroken, **options) as program:
        while not unbroken.exists() and program.process.poll() is None:
            time.sleep(0.01)
        if unbroken.exists():
            shutil.copy(unbroken, resumed)
        accuracy, samples = last_validation(program.output())
    assert (accuracy >= 97, samples) == (True, 10_000)

    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    torchrun += ["--master-port", free_port()]
    output = run_python(*torchrun, *command, "--checkpoint", resumed, "--resume", "--actors", 0, **options)
    assert "resumed at step 170" in output
    ours, theirs = torch.load(resumed), torch.load(unbroken)
    assert (ours["step"], ours["batches"]) == (200, theirs["batches"])
    torch.testing.assert_close(ours["network"], theirs["network"], rtol=0, atol=0)


@pytest.mark.slow
def test_two_jax_processes_with_two_devices_each_learn_mnist(mnist):
    pytest.importorskip("jax")
    command = [EXAMPLES / "train_jax.py", "--mnist", mnist, "--epochs", 1, "--batch-size", 64, "--actors", 0]
    output = run_python(*command, **ON_CPU)
    accuracy, samples = last_validation(output)
    assert (accuracy >= 97, samples) == (True, 10_000)
    assert "on 4 devices" in output


@pytest.mark.gpu
def test_ddp_trains_on_photographs_through_a_gpu_actor(photos, tmp_path):
    output = run_python(EXAMPLES / "train_ddp.py", "--data", photos, "--epochs", 60, cwd=tmp_path)
    accuracy, samples = last_validation(output)
    assert (accuracy > 25, samples) == (True, 200)  # One photograph a class: chance is 0.5%.
    assert "transport: ipc" in output


@pytest.mark.gpu
def test_jax_trains_from_a_gpu_actor_beside_its_preallocation():
    output = run_python(EXAMPLES / "train_jax.py", XLA_PYTHON_CLIENT_PREALLOCATE="true")
    assert last_validation(output)[0] > 90
    assert "transport: ipc" in output


@pytest.mark.gpu
@pytest.mark.parametrize("example", ["train_ray_torch.py", "train_ray_jax.py"])
def test_a_train_worker_that_holds_the_whole_node_trains_from_a_colocated_actor(
    example, tmp_path, monkeypatch
):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Other tests share this GPU.
    with loopback_cluster([{"num_cpus": 1, "num_gpus": 1}]) as cluster:
        command = [EXAMPLES / example, "--workers", 1, "--gpu", "--storage", tmp_path]
        # Ray Train's watchdog would otherwise ask whichever cluster on this machine started last.
        job = json.dumps({"runtime_env": {"env_vars": {"RAY_API_SERVER_ADDRESS": cluster.address}}})
        output = run_python(*command, environment=cluster.environment, RAY_JOB_CONFIG_JSON_ENV_VAR=job)
    assert float(re.findall(r"'accuracy': ([\d.]+), 'samples': 200", output)[-1]) > 0.9
    assert "transport: ipc" in output
