"""A rank's share of a node: its cores, its cgroup's limits and its GPU."""

import math
import os
import uuid

import pytest

from raydali import fn, pipeline_def
from raydali.actors import sizing, threads
from raydali.actors.options import LoaderOptions
from raydali.cli import checks
from raydali.cpu import cgroups
from raydali.cpu.threads import usable_cores
from raydali.cuda import device
from raydali.errors import DeviceError
from raydali.pipeline import program_of
from support.clusters import shared_ray  # noqa: F401
from support.programs import run_python

SRUN = {"SLURM_STEP_TASKS_PER_NODE": "8(x2),4", "SLURM_STEP_NUM_TASKS": "20"}
LONE_TASK = {"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "SLURM_STEP_NUM_TASKS": "2"}


@pytest.mark.parametrize(
    ("variables", "own", "launchers", "quota", "loaders", "expected"),
    [
        ({}, 32, 128, math.inf, 1, 32),
        ({}, 32, 32, math.inf, 3, 10),
        ({}, 128, 128, 7.5, 1, 8),
        ({"LOCAL_WORLD_SIZE": "8", "WORLD_SIZE": "64"}, 32, 32, math.inf, 1, 4),
        ({"LOCAL_WORLD_SIZE": "64"}, 32, 32, math.inf, 2, 1),
        pytest.param({"LOCAL_WORLD_SIZE": "4"}, 32, 32, math.inf, 1, 8, id="a job with part of a node"),
        pytest.param({"LOCAL_WORLD_SIZE": "8"}, 64, 128, math.inf, 1, 16, id="ranks bound to sockets"),
        pytest.param({"LOCAL_WORLD_SIZE": "4"}, 128, 128, 16, 1, 4, id="a pod"),
        pytest.param({"WORLD_SIZE": "64"}, 32, 32, math.inf, 1, 8, id="a rank a GPU"),
        pytest.param(SRUN, 4, 128, math.inf, 1, 4, id="bound tasks"),
        ({**SRUN, "SLURM_NODEID": "1"}, 32, 32, math.inf, 1, 4),
        ({**SRUN, "SLURM_NODEID": "2"}, 32, 32, math.inf, 1, 8),
        pytest.param({**LONE_TASK, "WORLD_SIZE": "2"}, 32, 32, math.inf, 1, 32, id="a task a node"),
        pytest.param({**LONE_TASK, "WORLD_SIZE": "8"}, 32, 32, math.inf, 1, 8, id="a task that spawns"),
        pytest.param({"SLURM_NTASKS_PER_NODE": "8"}, 32, 32, math.inf, 1, 32, id="sbatch without srun"),
    ],
)
def test_ranks_share_their_jobs_cores(monkeypatch, variables, own, launchers, quota, loaders, expected):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(threads, "allowed_cores", lambda pid=0: set(range(launchers if pid else own)))
    monkeypatch.setattr(cgroups, "cpu_quota", lambda: quota)
    monkeypatch.setattr(threads, "gpu_count", lambda: 4)
    assert threads.fair_threads(loaders) == expected


def test_the_launchers_cores_are_found_past_a_wrapper_script():
    if len(cores := sorted(os.sched_getaffinity(0))) < 2:
        pytest.skip("needs two cores")
    rank = (
        "from raydali.actors import threads as t; print(*t.allowed_cores(), *t._launcher_cores('LOCAL_RANK'))"
    )
    launcher = (
        "import os, subprocess, sys\n"
        f"os.sched_setaffinity(0, [{cores[0]}])\n"
        f"wrapped = ['sh', '-c', '\"$@\"; true', 'sh', sys.executable, '-c', {rank!r}]\n"
        f"subprocess.run(['env', 'LOCAL_RANK=1', 'taskset', '-c', '{cores[1]}', *wrapped])"
    )
    assert run_python("-c", launcher).split() == [str(cores[1]), str(cores[0])]


VERSION_2 = {
    "cgroup": "0::/job/step",
    "job/step/cpu.max": "max 100000",
    "job/step/memory.max": "max",
    "job/cpu.max": "50000 100000",
    "job/memory.max": "4096",
    "cpu.max": "900000 100000",
}
VERSION_1_IN_DOCKER = {
    "cgroup": "4:memory:/docker/id\n3:cpuset:/docker/id\n2:cpu,cpuacct:/docker/id\n0::/",
    "cpu,cpuacct/docker/cpu.cfs_quota_us": "-1",
    "cpu,cpuacct/cpu.cfs_quota_us": "25000",
    "cpu,cpuacct/cpu.cfs_period_us": "50000",
    "memory/memory.limit_in_bytes": "4096",
}


@pytest.mark.parametrize("files", [VERSION_2, VERSION_1_IN_DOCKER])
def test_the_limits_of_a_container_or_a_job_count(files, tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    assert cgroups.cpu_quota() == cgroups.memory_limit() == math.inf
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert (cgroups.cpu_quota(), usable_cores(), threads.fair_threads()) == (0.5, 1, 1)
    assert sizing._memory_left() == 4096


class Driver:
    """The answers of CUDA's driver about one GPU."""

    uuid = uuid.UUID(int=7)

    def __init__(self, model=b"NVIDIA H200", mode=0, has_mps=0):
        self._model, self._attributes = model, {20: mode, 133: has_mps}

    def cuDeviceGetCount(self, count):
        count._obj.value = 1

    def cuDeviceGet(self, handle, number):
        return number

    def cuDeviceGetUuid_v2(self, buffer, handle):
        buffer.raw = self.uuid.bytes

    def cuDeviceGetName(self, buffer, size, handle):
        buffer.value = self._model

    def cuDeviceGetAttribute(self, value, attribute, handle):
        value._obj.value = self._attributes[attribute]


@pytest.mark.parametrize(("model", "prefix"), [(b"NVIDIA H200", "GPU"), (b"NVIDIA H200 MIG 1g.18gb", "MIG")])
def test_an_actor_is_given_a_mig_instance_by_its_own_name(monkeypatch, model, prefix):
    monkeypatch.setattr(device, "_driver", lambda: Driver(model))
    assert device.gpu_uuid(0) == f"{prefix}-{Driver.uuid}"


def numbers():
    return program_of(pipeline_def(lambda: fn.readers.dataset(source=range(4)))(batch_size=2))


@pytest.mark.parametrize(("mode", "has_mps", "actors"), [(0, 0, 1), (3, 0, 0), (3, 1, 1)])
def test_a_gpu_that_takes_one_process_gets_no_actor_by_default(monkeypatch, caplog, mode, has_mps, actors):
    monkeypatch.setattr(device, "_driver", lambda: Driver(mode=mode, has_mps=has_mps))
    assert sizing.with_default_actors(LoaderOptions(), numbers(), [0]).actors == actors
    assert ("exclusive-process" in caplog.text) == (not actors)
    assert sizing.with_default_actors(LoaderOptions(placement="cluster"), numbers(), [0]).actors == 1
    assert sizing.with_default_actors(LoaderOptions(), numbers(), [None]).actors == 1

    [check] = [check for check in checks.MACHINE_CHECKS if check.name == "Compute mode"]
    assert check.run([checks.Finding("CuPy", "ok", "")]).status == ("ok" if actors else "warning")


@pytest.mark.usefixtures("shared_ray")
def test_an_actor_that_is_asked_for_on_such_a_gpu_is_refused_with_the_fix(monkeypatch):
    from raydali.actors.placement import Launcher

    monkeypatch.setattr(device, "_driver", lambda: Driver(mode=3))
    with pytest.raises(DeviceError, match="actors=0, or start NVIDIA's MPS"):
        Launcher(numbers(), 0, LoaderOptions(), None)
