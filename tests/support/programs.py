"""Runs the examples, and scripts that need processes of their own."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


class Program:
    """A Python process and all that it starts, which are killed if a test leaves them running."""

    def __init__(self, *arguments, cwd=None, environment=None, **variables):
        environment = {**(environment or os.environ), "GLOO_SOCKET_IFNAME": "lo", **variables}
        paths = [str(ROOT / "tests"), environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=cwd,
            env=environment,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self._log.close()

    def output(self):
        """Waits for it to succeed, and returns what it printed."""
        self.process.wait()
        self._log.seek(0)
        text = self._log.read()
        assert self.process.returncode == 0, f"status {self.process.returncode}:\n{text[-6000:]}"
        return text


def run_python(*arguments, **options):
    with Program(*arguments, **options) as program:
        return program.output()


def run_ranks(script, count, *arguments, **options):
    """Runs `script RANK ARGUMENTS...` for each rank, and returns what each printed."""
    with contextlib.ExitStack() as stack:
        ranks = [stack.enter_context(Program(script, rank, *arguments, **options)) for rank in range(count)]
        running = list(ranks)
        while running:  # Reports the rank that failed, and not those that wait for it.
            for program in list(running):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    program.process.wait(0.1)
                    program.output()
                    running.remove(program)
        return [program.output() for program in ranks]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
