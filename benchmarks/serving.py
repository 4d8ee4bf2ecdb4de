"""Small reversi batches from many connections: served with batching, served without, and through a `Batcher`.

python -m benchmarks.serving [--device cpu] [--connections 64] [--seconds 10]
"""

import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import numpy as np

import convolt
from benchmarks.report import new_parser, report
from convolt.cli.checkup.reversi import PLANES, SIDE, reversi_network
from convolt.serving.protocol import JSON_LENGTH

BATCH = 8
WARM_UP_SECONDS = 1.0
MOST_REQUESTS = 200_000  # for each connection
TOLERANCE = 2e-2  # relative L2: in float16, a batch of another size may take other kernels


def flat(outputs):
    return np.concatenate([output.ravel() for output in outputs])


def keep_asking(ask, expected, seconds):
    """Each timed request's seconds, and how many of all the answers were wrong. A lost one raises."""
    latencies, wrong, start = [], 0, time.perf_counter() + WARM_UP_SECONDS
    for _ in range(MOST_REQUESTS):
        before = time.perf_counter()
        answer = ask()
        after = time.perf_counter()
        wrong += not np.linalg.norm(answer - expected) <= TOLERANCE * np.linalg.norm(expected)
        if after >= start + seconds:
            return latencies, wrong
        if after >= start:
            latencies.append(after - before)
    raise RuntimeError(f"a connection reached {MOST_REQUESTS} requests; give fewer --seconds")


def over_http(address, seconds, case):
    boards, expected = case
    tensor = {"name": "board", "shape": boards.shape, "datatype": "FP32"}
    tensor["parameters"] = {"binary_data_size": boards.nbytes}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    body = text + boards.tobytes()

    def ask():
        connection.request("POST", "/v2/models/reversi/infer", body, {JSON_LENGTH: len(text)})
        response = connection.getresponse()
        content = response.read()
        if response.status != 200:
            raise RuntimeError(f"the server answered {response.status}: {content.decode()}")
        return np.frombuffer(content[int(response.getheader(JSON_LENGTH)) :], np.float32)

    with closing(HTTPConnection(address, timeout=60)) as connection:
        return keep_asking(ask, expected, seconds)


def on_threads(work, cases):
    with ThreadPoolExecutor(len(cases)) as pool:
        return list(pool.map(work, cases))


def together(barrier, work, cases):
    barrier.wait(120)
    return on_threads(work, cases)


def on_processes(work, cases):
    """So that the clients' GIL is not what is measured."""
    count, context = min(len(cases), max(1, os.cpu_count() // 2)), multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        shares = pool.map(partial(together, manager.Barrier(count), work), [cases[n::count] for n in range(count)])
        return [result for share in shares for result in share]


@contextmanager
def serving(engine, connections):
    with tempfile.TemporaryDirectory() as folder:
        engine.save(path := Path(folder, "reversi.engine"))
        command = [sys.executable, "-m", "convolt", "serve", path, "--port", "0", "--device", engine.device]
        command += ["--max-queue", str(connections)]
        environment = {name: value for name, value in os.environ.items() if name != "CONVOLT_TOKEN"}
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
            try:
                said = ""
                for line in server.stderr:
                    said += line
                    if found := re.search(r"convolt: serving .* at http://(\S+)", line):
                        break
                else:
                    raise RuntimeError(f"the server did not start:\n{said}")
                yield found[1]
            finally:
                server.terminate()


def through_batcher(engine, cases, seconds):
    with convolt.Batcher(engine) as batcher:
        return on_threads(lambda case: keep_asking(lambda: flat(batcher(case[0])), case[1], seconds), cases)


@contextmanager
def on_one_core():
    """For this thread, and those that it starts."""
    usual = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(usual)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, usual)


def summary(results, seconds):
    latencies = [latency for each, _ in results for latency in each]
    if not latencies:
        raise RuntimeError("no request finished in time; give more --seconds")
    median, p99 = 1000 * np.percentile(latencies, [50, 99])
    wrong = sum(count for _, count in results)
    return {"requests_per_second": len(latencies) / seconds, "median_ms": median, "p99_ms": p99, "wrong": wrong}


def measure(device, connections, seconds):
    # With max_batch at one request's size, no two requests can share a batch.
    single, merged = (
        convolt.compile(reversi_network(), max_batch=size, device=device) for size in (BATCH, BATCH * connections)
    )
    boards = np.random.default_rng(0).integers(0, 2, (connections, BATCH, PLANES, SIDE, SIDE)).astype(np.float32)
    cases, ways = [(own, flat(single(own))) for own in boards], {}
    for name, engine in ("server", merged), ("server, batching off", single):
        with serving(engine, connections) as address:
            ways[name] = on_processes(partial(over_http, address, seconds), cases)
    ways["Batcher, in process"] = through_batcher(merged, cases, seconds)
    if hasattr(os, "sched_setaffinity"):  # the same Python, with no GIL to pass between cores
        with on_one_core():
            ways["Batcher, on one core"] = through_batcher(merged, cases, seconds)
    figures = {name: summary(results, seconds) for name, results in ways.items()}
    return {"device": merged.device, "connections": connections, "batch": BATCH, "seconds": seconds, "ways": figures}


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--connections", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=10)
    args = parser.parse_args()
    report(args, figures := measure(args.device, args.connections, args.seconds))
    if any(way["wrong"] for way in figures["ways"].values()):
        sys.exit("some answers were wrong")


if __name__ == "__main__":
    main()
