"""Try the GPU, its software, shared memory and Ray, and say how to mend what is missing.

It exits with 1 if something that raydali needs has failed. Having no GPU is no failure.
"""

import argparse
import json
import socket
from collections.abc import Callable
from typing import Any

import raydali
from raydali.cli import cluster
from raydali.cli.checks import MACHINE_CHECKS, RAY_CHECK, Finding
from raydali.cli.text import print_rows, progress
from raydali.printable import plain

_NODE_SECONDS = 300


def declare(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--address", help='ask every node of the Ray cluster at HOST:PORT, or "auto"')
    where.add_argument("--no-ray", action="store_true", help="leave out the check that starts Ray")


def run(options: argparse.Namespace) -> dict[str, Any]:
    nodes = _ask_every_node(options.address) if options.address else [_examine_this_machine(options.no_ray)]
    is_well = all(check["status"] != "failed" for node in nodes for check in node["checks"])
    return {"ok": is_well, "nodes": nodes}


def show(report: dict[str, Any]) -> None:
    for node in report["nodes"]:
        _print_node(node)
    print("raydali is ready." if report["ok"] else "raydali is not ready: mend what failed.")


def _examine_this_machine(no_ray: bool) -> dict[str, Any]:
    checks = MACHINE_CHECKS if no_ray else (*MACHINE_CHECKS, RAY_CHECK)
    findings: list[Finding] = []
    with progress(len(checks), "checks") as bar:
        for check in checks:
            bar.set_description(check.name)
            findings.append(check.run(findings))
            bar.update()
    return _report(socket.gethostname(), raydali.__version__, findings)


def _report(host: str, version: str | None, findings: list[Finding]) -> dict[str, Any]:
    return {"host": host, "version": version, "checks": [finding._asdict() for finding in findings]}


def _ask_every_node(address: str) -> list[dict[str, Any]]:
    with cluster.joined(address):
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        nodes = [node for node in ray.nodes() if node["Alive"]]
        # It asks for no resources, so that it also runs on nodes that are full.
        task = ray.remote(num_cpus=0, max_retries=0)(_portable_examiner())
        answers = [
            task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], False)).remote(
                bool(node["Resources"].get("GPU")), _NODE_SECONDS
            )
            for node in nodes
        ]
        with progress(len(nodes), "nodes") as bar:
            waiting = answers
            while waiting:
                done, waiting = ray.wait(waiting, timeout=_NODE_SECONDS)
                if not done:
                    break
                bar.update()
        return [_node_report(node, answer) for node, answer in zip(nodes, answers, strict=True)]


def _portable_examiner() -> Callable[[bool, float], tuple[str, str]]:
    """A local function is pickled by value, so this one also runs on a node that lacks raydali."""

    def examine(has_gpu: bool, seconds: float) -> tuple[str, str]:
        import os
        import subprocess
        import sys

        environment = dict(os.environ)
        if has_gpu and not environment.get("CUDA_VISIBLE_DEVICES"):  # Ray hides GPUs that are not asked for.
            environment.pop("CUDA_VISIBLE_DEVICES", None)
        command = [sys.executable, "-m", "raydali", "doctor", "--json", "--no-ray"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=seconds)
        return done.stdout, done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"

    return examine


def _node_report(node: dict[str, Any], answer: Any) -> dict[str, Any]:
    import ray

    host = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']}, node {node['NodeID'][:8]})"
    try:
        output, complaint = ray.get(answer, timeout=0)
    except ray.exceptions.RayError as error:
        reason = f"a task on it failed: {str(error).strip().splitlines()[-1]}"
        return _report(
            host, None, [Finding("Ray", "failed", reason, "run: ray status; then restart the node")]
        )
    findings = [Finding("Ray", "ok", f"{ray.__version__}; ran a task")]
    install = f"on that node, in a checkout of raydali {raydali.__version__}, run: pip install ."
    try:
        (own,) = json.loads(output)["nodes"]
    except ValueError:
        return _report(host, None, [*findings, Finding("raydali", "failed", complaint, install)])
    findings[:0] = [Finding(**check) for check in own["checks"]]
    if own["version"] != raydali.__version__:
        findings.append(Finding("raydali", "failed", f"it has version {own['version']}", install))
    gpus = node["Resources"].get("GPU", 0)
    if gpus and ("GPU", "ok") not in [finding[:2] for finding in findings]:
        detail, fix = f"Ray offers {gpus:g} there, but none works", "on that node, run: nvidia-smi"
        findings.append(Finding("Ray's GPUs", "failed", detail, fix))
    return _report(host, own["version"], findings)


def _print_node(node: dict[str, Any]) -> None:
    print(plain(node["host"] + (f": raydali {node['version']}" if node["version"] else "")))
    rows = []
    for check in node["checks"]:
        rows.append(("", check["name"], check["status"], check["detail"]))
        if check["fix"]:
            rows.append(("", "", "to mend", check["fix"]))
    print_rows(rows)
    print()
