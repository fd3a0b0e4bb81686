"""Ray clusters for tests. All of them stay on loopback, whatever the user's environment holds."""

import contextlib
import os
import socket
import sys
import tempfile
import time
import uuid
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest

from raydali.actors import cluster
from raydali.actors.cluster.embedded import LOOPBACK_ONLY
from support.environment import environment


@pytest.fixture(scope="module")
def shared_ray():
    """Holds one embedded cluster for a test file, so that its iterators need not start one each."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.delenv("RAY_ADDRESS", raising=False)
        with cluster.connect():
            yield


class LoopbackCluster:
    """Several real nodes on this machine.

    Attributes:
        address: The head's, for `ray.init` and RAY_ADDRESS.
        job_address: The job server's, for `ray job submit --address`.
        nodes: The head, and then the others.
        environment: All the variables that a subprocess needs to use it.
    """

    def __init__(self, nodes, job_address):
        self._cluster, self.job_address = nodes, job_address
        self.address, self.nodes = nodes.address, [nodes.head_node]
        self.environment = {**os.environ, "RAY_ADDRESS": self.address}

    def add_node(self, **arguments):
        # Nodes that shared this folder would delete each other's working directories.
        own = {"runtime_env_dir_name": f"runtime_{uuid.uuid4().hex}"}
        self.nodes.append(self._cluster.add_node(**{**own, **arguments}))
        return self.nodes[-1]

    def kill_node(self, node):
        """Ends a node as a power cut would: its workers get no time to answer."""
        _kill_processes(node)
        self._cluster.remove_node(node, allow_graceful=False)
        self.nodes.remove(node)

    def settle(self):
        """Waits until Ray has missed the killed nodes. Until then it may place actors on them."""
        import ray

        while sum(node["Alive"] for node in ray.nodes()) > len(self.nodes):
            time.sleep(0.1)


@contextlib.contextmanager
def loopback_cluster(nodes, jobs=False, open_telemetry=False):
    """Starts a node for each dict of `Cluster.add_node` arguments, the first as the head.

    With `jobs` the head has a job server. Without, this process joins the cluster, on the head.
    `open_telemetry` is Ray's default, but leaves a thread behind each time that it is used again.
    """
    import ray
    from ray._private import node, ray_constants
    from ray.cluster_utils import Cluster

    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True))
        variables = {
            **LOOPBACK_ONLY,
            "RAY_USAGE_STATS_REPORT_URL": "file:///dev/null",
            "RAY_TMPDIR": folder,  # Keeps `ray.init()` in other processes from finding this cluster.
            "RAY_enable_open_telemetry": str(int(open_telemetry)),
            "RAY_worker_niceness": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "GLOO_SOCKET_IFNAME": "lo",
        }
        stack.enter_context(environment(os.environ | variables))
        os.environ.pop("RAY_ADDRESS", None)
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        head, port = {"include_dashboard": jobs, "no_monitor": True, **nodes[0]}, _free_port()
        if jobs:
            head.update(
                dashboard_host="127.0.0.1", dashboard_port=port, dashboard_agent_listen_port=_free_port()
            )
            stack.enter_context(_server_without_usage_reports())
        else:
            stack.enter_context(patch.object(node.Node, "start_api_server"))
        started = Cluster(shutdown_at_exit=False)
        stack.callback(_end, started)
        earlier = set(psutil.Process().children())
        try:
            started.add_node(**head)
        except BaseException:
            _kill_trees(set(psutil.Process().children()) - earlier)
            raise
        loopback = LoopbackCluster(started, f"http://127.0.0.1:{port}" if jobs else None)
        for arguments in nodes[1:]:
            loopback.add_node(**arguments)
        if not jobs:
            ray.init(loopback.address, logging_level="ERROR")
            stack.callback(ray.shutdown)
        yield loopback


@contextlib.contextmanager
def _server_without_usage_reports():
    """The API server asks cloud metadata addresses where it runs, unless its home has a cluster file."""
    from ray._private import node

    start = node.Node.start_api_server
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        Path(home, ".ray").symlink_to(Path.home() / ".ray")
        user_base = os.environ.get("PYTHONUSERBASE", str(Path.home() / ".local"))

        def start_at_home(*args, **kwargs):
            with environment(os.environ | {"HOME": home, "PYTHONUSERBASE": user_base}):
                return start(*args, **kwargs)

        with patch.object(node.Node, "start_api_server", start_at_home):
            yield


def _end(started):
    for node in filter(None, [*started.worker_nodes, started.head_node]):
        _kill_processes(node)
    started.shutdown()


def _kill_processes(node):
    pids = {info.process.pid for infos in node.all_processes.values() for info in infos}
    _kill_trees(child for child in psutil.Process().children() if child.pid in pids)


def _kill_trees(roots):
    processes = []
    for root in roots:
        with contextlib.suppress(psutil.Error):
            processes += [root, *root.children(recursive=True)]
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def actor_places(loader):
    """The node id and the process id of each actor of a loader or an iterator. It waits for them to start."""
    import ray

    return ray.get([handle.whereabouts.remote() for handle in loader.actor_handles], timeout=120)


def actor_pids(loader):
    return [pid for _, pid in actor_places(loader)]


def still_running(processes, after=0.0):
    """Those of these `psutil` processes that have not ended within `after` seconds."""

    def runs(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    deadline = time.monotonic() + after
    while (processes := list(filter(runs, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return processes
