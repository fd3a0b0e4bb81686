"""The process that owns an embedded cluster, so that no rank does. It ends after its last client.

It runs as a script, without raydali, and is given its folder, a listening Unix socket and the bytes of
memory. A client holds a connection for as long as it uses Ray, and is sent one line of JSON: how to join, or
an error.
"""

import contextlib
import json
import os
import secrets
import select
import shutil
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

_LINGER_SECONDS = 2.0
"""How long an unused cluster waits for the next iterator, unless its last client said that it was exiting."""

_LEAVING_SECONDS = 5.0
"""How long a broken cluster gives its clients to stop taking batches from it."""

_MOST_OBJECT_STORE_BYTES = 16 << 30


def _make_token(folder: str) -> str:
    """Returns its path. Ray's own would be in the home folder, which may be read-only or shared by nodes."""
    path = os.path.join(folder, "token")
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(secrets.token_hex(32))
    os.environ.pop("RAY_AUTH_TOKEN", None)  # It would come first, and is some other cluster's.
    os.environ["RAY_AUTH_TOKEN_PATH"] = path
    return path


def _start_cluster(folder: str, memory: int) -> tuple[str, Callable[[], bool]]:
    """Returns the address of a new cluster, and a function that tells whether it still runs."""
    from unittest.mock import patch

    # Metrics go by OpenCensus. Ray stops only a process's first OpenTelemetry exporter, so each later cluster
    # would leave a thread in the trainer. The agent reads this variable, and trainers the setting below.
    os.environ.update(RAY_enable_open_telemetry="0")
    import psutil
    import ray
    from ray._private import node

    # The API server asks cloud metadata addresses where it runs, even with the dashboard off, and
    # `ray.init` has no way to leave it out.
    with patch.object(node.Node, "start_api_server"), patch.object(node.Node, "start_monitor"):
        ray.init(
            "local",
            include_dashboard=False,
            log_to_driver=False,
            _temp_dir=folder,
            _system_config={
                "enable_worker_prestart": False,
                "prestart_worker_first_driver": False,
                "enable_open_telemetry": False,
                # After this long without its cluster, Ray ends a trainer's process with no exception.
                "gcs_rpc_server_reconnect_timeout_s": 1 << 30,
            },
            **_object_store(folder, memory),
        )
    children = {child.name(): child for child in psutil.Process().children()}
    vital = children["gcs_server"], children["raylet"]
    return ray.get_runtime_context().gcs_address, lambda: all(map(_runs, vital))


def _object_store(folder: str, memory: int) -> dict[str, Any]:
    size = min(memory * 3 // 10, _MOST_OBJECT_STORE_BYTES)
    shared = shutil.disk_usage("/dev/shm").free * 9 // 10 if os.path.isdir("/dev/shm") else 0
    if shared >= min(size, 2 << 30):
        return {"object_store_memory": min(size, shared)}
    # A container's /dev/shm is often 64 MB. A mapped file is slower, but holds a batch.
    size = min(size, shutil.disk_usage(folder).free // 2)
    return {"object_store_memory": size, "_plasma_directory": folder}


def _serve(listener: socket.socket, greeting: bytes, healthy: Callable[[], bool]) -> socket.socket | None:
    """Returns once no client is left, with the connection of one that waits to see this process end."""
    clients: list[socket.socket] = []
    last_used = time.monotonic()
    while clients or time.monotonic() - last_used < _LINGER_SECONDS:
        readable = select.select([listener, *clients], [], [], 0.25)[0]
        if not healthy():
            _see_off(clients)
            break
        if clients:
            last_used = time.monotonic()
        for connection in readable:
            if connection is listener:
                clients.append(listener.accept()[0])
                with contextlib.suppress(OSError):
                    clients[-1].sendall(greeting)
                continue
            clients.remove(connection)
            with contextlib.suppress(OSError):
                if connection.recv(1) and not clients and not select.select([listener], [], [], 0)[0]:
                    return connection
            connection.close()
    return None


def _see_off(clients: list[socket.socket]) -> None:
    """Tells them first, since Ray ends a process whose object store vanishes during a call."""
    deadline = time.monotonic() + _LEAVING_SECONDS
    for client in clients:
        with contextlib.suppress(OSError):
            client.shutdown(socket.SHUT_WR)
    for client in clients:
        select.select([client], [], [], max(deadline - time.monotonic(), 0))


def _end_descendants() -> None:
    """Ray's own shutdown leaves its agents and workers to notice by themselves, which takes seconds."""
    import psutil

    deadline = time.monotonic() + 5
    processes = psutil.Process().children(recursive=True)
    while (processes := list(filter(_runs, processes))) and time.monotonic() < deadline:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _runs(process: Any) -> bool:
    import psutil

    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def _main(folder: str, listener: socket.socket, memory: int) -> None:
    path, farewell = listener.getsockname(), None
    # If this process is killed, Ray's agents linger for a minute. The closing of this pipe ends its group.
    undertaker = subprocess.Popen(["/bin/sh", "-c", f"read _; kill -9 -{os.getpid()}"], stdin=subprocess.PIPE)
    try:
        try:
            token_path = _make_token(folder)
            address, healthy = _start_cluster(folder, memory)
        except Exception:
            greeting, healthy = {"error": traceback.format_exc()}, lambda: True
        else:
            greeting = {
                "address": address,
                "auth_mode": os.environ["RAY_AUTH_MODE"],
                "token_path": token_path,
            }
        farewell = _serve(listener, json.dumps(greeting).encode() + b"\n", healthy)
    finally:
        # A successor binds this path only once connections are refused, so it is still ours to remove.
        with contextlib.suppress(OSError):
            os.unlink(path)
        listener.close()
        undertaker.kill()
        _end_descendants()
        shutil.rmtree(folder, ignore_errors=True)
        if farewell is not None:
            farewell.close()
        os._exit(0)  # Ray's exit handlers would wait for the processes that were just ended.


if __name__ == "__main__":
    _main(sys.argv[1], socket.socket(fileno=int(sys.argv[2])), int(sys.argv[3]))
