"""The embedded cluster, as a script meets it: nothing to prepare, and nothing left afterwards."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import psutil
import pytest

from raydali.actors import cluster
from raydali.actors.faults import ActorError
from support.clusters import still_running

TRAINER = """
import os, signal, sys
import numpy, raydali

@raydali.pipeline_def(batch_size=2)
def pipeline():
    return raydali.fn.external_source(lambda step: numpy.full((2, WIDTH), step, numpy.uint8))

def on_sigterm(*_):
    os.write(1, b"own handler\\n")  # The signal may arrive inside `print`, which cannot be entered twice.

WIDTH = int(sys.argv[1])
signal.signal(signal.SIGTERM, on_sigterm)
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
batches = None
for command in sys.stdin:
    if command == "close\\n":
        batches.close()
        batches = None
        print("closed", flush=True)
    elif command == "step\\n":
        if batches is None:
            batches = raydali.DistributedIterator(pipeline(), ["data"], size=1000)
            loop = iter(batches)
        step = next(loop)["data"][0, 0]
        ray = sys.modules["ray"]
        actor = None if step else ray.get(batches.actor_handles[0].whereabouts.remote())[1]
        # One write, or what Ray's threads print could come between its words.
        os.write(1, f"{step} {ray.get_runtime_context().gcs_address} {actor}\\n".encode())
"""


class Job:
    """Trainers of one job, in the environment of a user who has prepared nothing."""

    def __init__(self, folder):
        self.folder, self._trainers = Path(folder), []
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        self._name = uuid.uuid4().hex
        self.environment = {**inherited, "TMPDIR": folder, "TORCHELASTIC_RUN_ID": self._name}

    def start(self, *prefix, width=1, preamble=""):
        command = [*prefix, sys.executable, "-c", preamble + TRAINER, str(width)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._trainers.append(subprocess.Popen(command, env=self.environment, **pipes))
        return self._trainers[-1]

    def processes(self):
        """All that the trainers started, however it has been orphaned since."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                inherits = process.environ().get("TORCHELASTIC_RUN_ID") == self._name
                if inherits and process.pid not in [trainer.pid for trainer in self._trainers]:
                    found += [process, *process.children(recursive=True)]
        return still_running(set(found))

    def files(self):
        return list(self.folder.glob("raydali-*/*"))

    def end(self):
        for process in [*self._trainers, *self.processes()]:
            with contextlib.suppress(psutil.Error):
                process.kill()
        for trainer in self._trainers:
            trainer.wait()


@pytest.fixture
def job():
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp", ignore_cleanup_errors=True) as folder:
        started = Job(folder)
        yield started
        started.end()


def ask(trainer, command="step"):
    print(command, file=trainer.stdin, flush=True)
    return trainer.stdout.readline().split()


def terminate(trainer):
    """If a signal comes just before a read, Python handles it only afterwards, so this ends the read."""
    trainer.terminate()
    return ask(trainer, "wake")


def test_ranks_share_a_cluster_that_outlives_any_of_them_and_ends_with_ctrl_c(job):
    first, second, third = job.start(), job.start(), job.start()
    _, address, _ = ask(first)
    assert ask(second)[:2] == ["0", address]
    orphan = psutil.Process(int(ask(third)[2]))
    third.kill()
    assert not still_running([orphan], after=30)
    assert address.startswith("127.0.0.1:")
    assert [folder.stat().st_mode & 0o777 for folder in job.folder.glob("raydali-*")] == [0o700]
    first.communicate()
    assert first.returncode == 0
    assert [ask(second)[0] for _ in range(200)] == [str(step) for step in range(1, 201)]

    processes = job.processes()
    second.send_signal(signal.SIGINT)
    second.wait()
    assert len(processes) > 3
    assert not still_running(processes, after=2)
    assert not job.files()


def test_actors_take_their_own_ranks_cores_and_another_cgroup_gets_another_cluster(job):
    if len(cores := sorted(os.sched_getaffinity(0))[:2]) < 2:
        pytest.skip("needs two cores")
    (job.folder / "cgroup").write_text("0::/job_1/step_0/user/task_2\n")
    apart = f"from raydali.cpu import cgroups; cgroups._MEMBERSHIP = cgroups.Path('{job.folder}/cgroup')"
    ranks = [job.start("taskset", "-c", str(core)) for core in cores] + [job.start(preamble=apart)]
    for rank in ranks:  # All at once, as under srun.
        print("step", file=rank.stdin, flush=True)
    _, addresses, actors = zip(*(rank.stdout.readline().split() for rank in ranks), strict=True)
    assert addresses[0] == addresses[1] != addresses[2]
    for core, actor in zip(cores, actors, strict=False):
        bindings = set()
        for thread in psutil.Process(int(actor)).threads():
            with contextlib.suppress(ProcessLookupError):
                bindings |= os.sched_getaffinity(thread.id)
        assert bindings == {core}


def test_the_token_is_the_clusters_own_and_needs_no_home_folder(job):
    (job.folder / "home").write_text("Nothing can be written below a file.")
    job.environment.update(HOME=str(job.folder / "home"), RAY_AUTH_TOKEN="of another cluster")
    _, address, actor = ask(job.start())
    [token] = job.folder.glob("raydali-*/*/token")
    assert token.stat().st_mode & 0o777 == 0o600
    assert token.read_text() not in str(psutil.Process(int(actor)).environ())

    script = f"import ray; ray._raylet.GcsClient({address!r}).internal_kv_get(b'key', None, 20)"
    environment = {**job.environment, "RAY_AUTH_MODE": "token"}
    stranger = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert "AuthenticationError" in stranger.stderr


def test_rays_settings_are_as_before_once_the_cluster_is_left(job):
    script = (
        "import os, ray; from raydali.actors import cluster\n"
        "def settings():\n"
        "    token = ray._raylet.AuthenticationTokenLoader.instance().get_raw_token(ignore_auth_mode=True)\n"
        "    return ray._raylet.get_authentication_mode(), token, os.getenv('RAY_AUTH_TOKEN_PATH')\n"
        "before = settings()\n"
        "with cluster.connect(): assert settings()[1] != before[1]\n"
        "assert settings() == before"
    )
    subprocess.run(
        [sys.executable, "-c", script], env={**job.environment, "RAY_AUTH_TOKEN": "own"}, check=True
    )


def test_a_trainer_gains_no_thread_by_using_the_cluster_again(job):
    """It counts those without a name of their own, since gRPC's pools grow and shrink."""
    script = (
        "import pathlib; from raydali.actors import cluster\n"
        "for _ in range(6):\n"
        "    with cluster.connect(): pass\n"
        "    names = [task.read_text() for task in pathlib.Path('/proc/self/task').glob('*/comm')]\n"
        "    print(names.count(names[0]))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], env=job.environment)
    counts = list(map(int, output.split()))
    assert min(counts[3:]) <= max(counts[:2])


def test_close_ends_the_cluster_and_signal_handlers_are_given_back(job):
    trainer = job.start()
    _, address, _ = ask(trainer)
    assert terminate(trainer) == ["own", "handler"]
    print("close", file=trainer.stdin)
    assert ask(trainer) == ["closed"]
    assert trainer.stdout.readline().split()[:2] == ["0", address], (
        "The next iterator finds the cluster warm."
    )

    processes = job.processes()
    assert ask(trainer, "close") == ["closed"]
    assert not still_running(processes, after=15)
    assert not job.files()
    assert terminate(trainer) == ["own", "handler"]


def test_a_killed_keeper_is_succeeded_and_a_killed_trainer_leaves_nothing(job):
    first = job.start()
    ask(first)
    processes = job.processes()
    [keeper] = psutil.Process(first.pid).children()
    keeper.kill()
    first.kill()
    assert not still_running(processes, after=30)
    assert job.files()

    second = job.start()
    assert ask(second)[0] == "0"
    processes = job.processes()
    second.kill()
    assert not still_running(processes, after=30)
    assert not job.files()


@pytest.mark.parametrize("victim", ["raylet", "gcs_server"])
@pytest.mark.parametrize("width", [1, 1 << 20], ids=["inline", "object store"])
def test_a_trainer_outlives_its_cluster_and_misses_no_step(job, victim, width):
    trainer = job.start(width=width)
    _, address, _ = ask(trainer)
    processes = job.processes()
    [process] = [process for process in processes if process.name() == victim]
    process.kill()
    print("step\n" * 75, end="", file=trainer.stdin, flush=True)
    assert not still_running(processes, after=60)  # Or the actor could serve every step before the end.
    output, _ = trainer.communicate("step\n" * 75)
    answers = re.findall(r"(\d+) (127\.0\.0\.1:\d+) None", output)  # Ray prints its raylet's last words too.
    assert [answer[0] for answer in answers] == [str(step) for step in range(1, 151)]
    assert answers[-1][1] != address
    assert trainer.returncode == 0


def test_only_loopback_is_used_from_a_fresh_home_with_little_shared_memory(job):
    """The namespace has a second interface and a default route, to tempt whatever looks for one."""
    prepare = (
        "mount -t tmpfs -o size=64m tmpfs /dev/shm && ip link set lo up && "
        "ip link add near type veth peer name far && ip address add 192.0.2.2/24 dev near && "
        "ip link set near up && ip link set far up && ip route add default via 192.0.2.1"
    )
    isolated = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c"]
    if not all(map(shutil.which, ("strace", "unshare", "ip"))) or subprocess.call([*isolated, prepare]):
        pytest.skip("needs strace, ip, and leave to make namespaces")
    if "TracerPid:\t0\n" not in Path("/proc/self/status").read_text():
        pytest.skip("this process is being traced already")
    home, trace = job.folder / "home", job.folder / "trace"
    home.mkdir()
    job.environment["HOME"] = str(home)
    strace = ["strace", "-f", "--seccomp-bpf", "-o", trace, "-e", "trace=connect,bind,sendto,sendmmsg"]
    trainer = job.start(*isolated, f'{prepare} && exec "$@"', "sh", *strace, width=40 << 20)
    assert [ask(trainer)[0] for _ in range(3)] == ["0", "1", "2"]
    processes = job.processes()
    trainer.communicate()
    assert trainer.returncode == 0
    assert not still_running(processes)

    calls = re.findall(
        r'^\d+ +(\w+)\(.*?(?:inet_addr\(|inet_pton\(AF_INET6, )"(.*?)"', trace.read_text(), re.M
    )
    assert ("connect", "127.0.0.1") in calls or ("connect", "::ffff:127.0.0.1") in calls
    assert {address for _, address in calls} <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}, set(calls)
    assert not (home / "ray_bootstrap_config.yaml").exists() and not (home / ".ray/auth_token").exists()


def test_a_folder_that_others_can_open_is_refused(job):
    (job.folder / f"raydali-{os.getuid()}").mkdir()
    (job.folder / f"raydali-{os.getuid()}").chmod(0o777)
    command = [sys.executable, "-c", "from raydali.actors.cluster.embedded import Membership; Membership()"]
    result = subprocess.run(command, env=job.environment, capture_output=True, text=True)
    assert "only you can open" in result.stderr


def test_an_address_that_is_not_a_nodes_is_explained(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:8265")
    with pytest.raises(ActorError, match="ray job submit"), cluster.connect():
        pass
