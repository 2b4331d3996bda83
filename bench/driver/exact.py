"""Rows for an exact filter that is larger than its memory."""

import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

from .bench import Bench, milliseconds, rate
from .datasets import Dataset
from .machine import drop_from_page_cache
from .report import Figure, Result
from .servers import Bloomgauge, Redis, Server
from .throughput import Data, batch_load, batches, for_redis

SHARED_TABLES_MIB = 64


def _as_bloom(data: Data) -> Data:
    return lambda bench: replace(data(bench), kind="bloom")


def _own_memory(server: Server) -> int:
    """Resident bytes, without the page cache, which the system takes back when it needs it."""
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
    assert found
    return int(found[1]) * 1024


def _runs(server: Server) -> list[Path]:
    return list(server.folder.glob("bloomgauge-data/runs/*.run"))


def _disk_bytes(server: Bloomgauge) -> float:
    return server.gauge("storage_bytes") + sum(run.stat().st_size for run in _runs(server))


def _fill(bench: Bench, program: type[Server], data: Dataset) -> list[Figure]:
    with bench.fresh(program) as server:
        server.create(data)
        outcome = server.write(data, data.added)
    return [rate(outcome, "keys/s"), milliseconds(outcome.longest_wait)]


def add(bench: Bench, data: Data) -> list[Result]:
    held = data(bench)
    has_module = bool(bench.machine.redis_module)
    ours, longest, bloom, _, members, _ = bench.medians_of_each(lambda: [
        *_fill(bench, Bloomgauge, held),
        *_fill(bench, Redis, replace(held, kind="bloom") if has_module else held),
        *_fill(bench, Redis, held)])
    return [Result(ours, "`BF.MADD`", bloom, least_ratio=2, stand_in=not has_module),
            Result(ours, "`SADD`", members, least_ratio=5),
            Result(longest, most=20, detail="longest wait, through flushes and merges")]


def check(bench: Bench, data: Data) -> list[Result]:
    """Half of the keys are repeats. The runs are read last, as a system may evict idle pages."""
    bench.filled(Redis, for_redis(bench, _as_bloom(data)(bench))[0])
    for run in _runs(bench.filled(Bloomgauge, data(bench))):
        run.read_bytes()
    return batches(bench, data, writes=False, target=1.5, peer_data=_as_bloom(data))


def _evict(server: Bloomgauge) -> None:
    """The system keeps pages that are mapped, so the server is started afresh."""
    server.kill()
    server.start()
    server.settle()
    for run in _runs(server):
        drop_from_page_cache(run)


def cold_check(bench: Bench, data: Data) -> list[Result]:
    """For a moment only, since each read warms the cache. The peer reads the same file."""
    held, moment = data(bench), 0.2
    server = bench.filled(Bloomgauge, held)

    def together() -> Figure:
        _evict(server)
        return rate(batch_load(server, held).run(moment), "keys/s")

    def one_at_a_time() -> Figure:
        _evict(server)
        largest = max([*_runs(server), *server.folder.glob("bloomgauge-data/*.filter")],
                      key=lambda path: path.stat().st_size)
        size, reads, start = largest.stat().st_size, 0, time.monotonic()
        with open(largest, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            while time.monotonic() < start + moment:
                os.pread(file.fileno(), 1, random.randrange(size))
                reads += 1
        return Figure(2 * reads / moment, "keys/s")  # Every other key needs a read.

    ours, peer = bench.medians(together, one_at_a_time)
    return [Result(ours, "one read at a time", peer, least_ratio=5)]


def _at_rest(server: Bloomgauge, keys: int) -> list[Result]:
    if _runs(server):
        time.sleep(9)  # An idle filter flushes its recent keys after five seconds.
    server.settle()
    memory, disk = _own_memory(server), _disk_bytes(server)
    return [Result(Figure(memory / 2**20, "MiB"), most=round(keys * 2 / 2**20) + SHARED_TABLES_MIB,
                   detail=f"memory, {memory * 8 / keys:.1f} bits a key in all"),
            Result(Figure(disk / keys, "bytes"), most=20, detail="disk for each key")]


def footprint(bench: Bench, data: Data) -> list[Result]:
    held = data(bench)
    return _at_rest(bench.filled(Bloomgauge, held), held.added)


def at_scale(bench: Bench, data: Data, smaller: Data) -> list[Result]:
    """One run, against the speed of a smaller one."""
    held = data(bench)
    [usual, _] = _fill(bench, Bloomgauge, smaller(bench))
    peak = 0
    with bench.fresh(Bloomgauge) as server, ThreadPoolExecutor() as threads:
        server.create(held)
        adding = threads.submit(server.write, held, held.added)
        while not wait([adding], timeout=0.2).done or not peak:
            peak = max(peak, _own_memory(server))
        outcome = adding.result()
        bench.count_drops(server)
        server.kill()
        server.start()
        return [Result(rate(outcome, "keys/s"), "the smaller filter", usual, least_ratio=0.33),
                Result(Figure(peak / 2**20, "MiB"), most=3072, detail="peak memory"),
                Result(milliseconds(server.ready_seconds), most=10_000,
                       detail="ready after kill -9")]
