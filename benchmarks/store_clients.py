"""Compares raydali's client with pyarrow's, on ranges of one object from a local S3 server that adds latency.

    python benchmarks/store_clients.py

Each client runs in a new process, with as many threads as raydali gives a batch. pyarrow keeps its file open,
so each range costs either of them one request.
"""

import argparse
import os
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.store_server import StoreServer

OBJECT_BYTES = 64 << 20


def reader(client):
    if client == "raydali":
        from raydali.sources.storage.locations import locate_one

        found = locate_one("s3://data/object", "object")
        return lambda start, size: found.remote.read_range(found.path, start, size, found.version)
    from pyarrow.fs import S3FileSystem

    endpoint = os.environ["AWS_ENDPOINT_URL"]
    store = S3FileSystem(access_key="test", secret_key="test", region="us-east-1", endpoint_override=endpoint)
    file = store.open_input_file("data/object")
    return lambda start, size: file.read_at(size, start)


def measure(client, size, count):
    """Prints the requests a second, and the processor's milliseconds for each."""
    from raydali.sources.storage.remote import overlapped

    read = reader(client)
    for number in (count // 8, count):  # The first turn opens the connections.
        began, used = time.perf_counter(), time.process_time()
        overlapped(lambda n: len(read(n * size % (OBJECT_BYTES - size), size)), range(number))
    print(count / (time.perf_counter() - began), 1000 * (time.process_time() - used) / count)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--latency", type=float, default=0.03, help="seconds added to each request")
    parser.add_argument("--size", type=int, default=100_000, help="bytes in a range")
    parser.add_argument("--count", type=int, default=3000, help="ranges in a run")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--client", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.client:
        return measure(options.client, options.size, options.count)

    runs = {"pyarrow": [], "raydali": []}
    with StoreServer(options.latency) as store:
        store.put("object", os.urandom(OBJECT_BYTES))
        connections = set()  # The server has a thread for each.
        store.before = lambda *request: connections.add(threading.current_thread())
        for client in [*runs] * options.runs:
            connections.clear()
            printed = subprocess.check_output([sys.executable, *sys.argv, "--client", client], text=True)
            runs[client].append([*map(float, printed.split()), len(connections)])
    for client, figures in runs.items():
        rate, cost, opened = map(statistics.median, zip(*figures, strict=True))
        print(f"{client}: {rate:,.0f} requests/s, {cost:.2f} ms of CPU each, {opened:.0f} connections")
    return None


if __name__ == "__main__":
    main()
