"""Finds this job's embedded cluster on this machine, or starts a keeper for one."""

import contextlib
import fcntl
import hashlib
import json
import multiprocessing
import os
import select
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import psutil

from raydali.actors.faults import ActorError
from raydali.cpu import cgroups

LOOPBACK_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Makes the node's address 127.0.0.1, on Linux too.
    "RAY_USAGE_STATS_ENABLED": "0",
}
_DEFAULTS = {
    "RAY_AUTH_MODE": "token",  # Other users of the machine can reach loopback.
    "RAY_worker_niceness": "0",  # The trainer waits for its actors, so they must not yield to all else.
    "RAY_ROTATION_MAX_BYTES": str(8 << 20),  # Without a dashboard, Ray's agent complains every second.
    "RAY_ROTATION_BACKUP_COUNT": "1",
}
_JOB_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "PMIX_NAMESPACE")
_START_SECONDS, _EXIT_SECONDS = 120, 15
_LONGEST_FOLDER = 30  # Ray's sockets lie 77 characters deeper, and a socket's path may have 107.


class Membership:
    """Keeps the cluster running until `leave`, or until this process ends in whatever way."""

    def __init__(self) -> None:
        self._path = _private_folder() / f"{_job_name()}.socket"
        self._connection: socket.socket | None = None

    def knock(self) -> None:
        """Starts the keeper where there is none, without waiting for it."""
        with _locked(self._path.parent):
            self._connection = _dial(self._path) or _start_keeper(self._path)

    def wait(self) -> dict[str, str]:
        """Returns the cluster's "address", "auth_mode" and "token_path", once it runs."""
        for _ in range(3):
            assert self._connection is not None, "Knock first."
            self._connection.settimeout(_START_SECONDS)
            try:
                with self._connection.makefile("rb") as stream:
                    line = stream.readline()
            except TimeoutError:
                raise ActorError(_cannot_start(f"it was not up after {_START_SECONDS} s.")) from None
            except ConnectionError:
                line = b""
            if line:
                greeting: dict[str, str] = json.loads(line)
                if "error" in greeting:
                    raise ActorError(_cannot_start(f"\n{greeting['error']}"))
                return greeting
            self.leave()  # That keeper was on its way out.
            self.knock()
        raise ActorError(
            _cannot_start(f"its process keeps ending. See keeper.log under {self._path.parent}.")
        )

    def is_lost(self, seconds: float = 0) -> bool:
        """Whether the cluster has ended since `wait`. Its keeper says nothing more, so any news is that."""
        if self._connection is None:
            return False
        poll = select.poll()
        poll.register(self._connection, select.POLLIN)
        return bool(poll.poll(1000 * seconds))

    def leave(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def leave_for_good(self) -> None:
        """Leaves, and if nobody else uses the cluster, waits until it is gone."""
        self._connection = self._connection or _dial(self._path)
        if self._connection is not None:
            self._connection.settimeout(_EXIT_SECONDS)
            with contextlib.suppress(OSError):
                self._connection.sendall(b".")
                while self._connection.recv(4096):
                    pass
        self.leave()


def _private_folder() -> Path:
    """Where this user's embedded clusters keep their sockets and logs."""
    name = f"raydali-{os.getuid()}"
    folder = Path(tempfile.gettempdir(), name)
    if len(os.fsencode(folder)) > _LONGEST_FOLDER:
        folder = Path("/tmp", name)
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise ActorError(
            f"{folder} must be a folder that only you can open, since Ray's sockets go there. Remove it, or "
            "set TMPDIR to another short path."
        )
    return folder


def _job_name() -> str:
    """Equal for the ranks of one job, so that they share a cluster, and different between jobs."""
    job = [os.environ[name] for name in _JOB_VARIABLES if name in os.environ]
    launcher = multiprocessing.parent_process() or multiprocessing.current_process()
    # Containers can share a temporary folder, and yet not reach each other's loopback.
    network = os.readlink("/proc/self/ns/net") if os.path.exists("/proc/self/ns/net") else ""
    # An actor cannot leave its keeper's cgroup, and Slurm gives each task one that may hide the others' GPUs.
    name = repr((socket.gethostname(), network, cgroups.membership(), sys.prefix, job or launcher.pid))
    return hashlib.sha256(name.encode()).hexdigest()[:16]


def _dial(path: Path) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(path))
    except (FileNotFoundError, ConnectionError):
        connection.close()
        return None
    return connection


def _start_keeper(path: Path) -> socket.socket | None:
    _remove_abandoned(path.parent)
    path.unlink(missing_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="", dir=path.parent))
    script = str(Path(__file__).with_name("keeper.py"))
    # Workers must find raydali even where this process found it only through sys.path.
    paths = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), str(Path(__file__).parents[3])]
    search_path = os.pathsep.join(os.path.abspath(entry) for entry in paths if entry)
    # By run_path, since a script's own folder would come first in sys.path and hide other modules.
    command = [sys.executable, "-c", f"import runpy; runpy.run_path({script!r}, run_name='__main__')"]
    memory = int(min(psutil.virtual_memory().total, cgroups.memory_limit()))
    with socket.socket(socket.AF_UNIX) as listener, open(folder / "keeper.log", "wb") as log:
        listener.bind(str(path))
        listener.listen(socket.SOMAXCONN)
        fcntl.flock(log, fcntl.LOCK_EX)  # Held through the keeper's output, which marks the folder as in use.
        connection = _dial(path)
        keeper = subprocess.Popen(
            [*command, str(folder), str(listener.fileno()), str(memory)],
            cwd=folder,
            env={**_DEFAULTS, **os.environ, **LOOPBACK_ONLY, "PYTHONPATH": search_path},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    threading.Thread(target=keeper.wait, name="raydali-keeper", daemon=True).start()
    return connection


def _remove_abandoned(parent: Path) -> None:
    """Clears up after keepers that were killed."""
    for log in parent.glob("*/keeper.log"):
        with contextlib.suppress(OSError), open(log, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(log.parent)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing would not do, if another thread has forked.
        os.close(descriptor)


def _cannot_start(reason: str) -> str:
    return (
        f"Cannot start Ray on this machine: {reason}\nCall ray.init() yourself first, set RAY_ADDRESS, or "
        "pass actors=0 to load without Ray."
    )
