"""Rows that compare what a process takes."""

from functools import partial

from .bench import Bench, milliseconds
from .machine import resident_bytes
from .report import Figure, Result
from .servers import Bloomgauge, Redis, Server
from .throughput import Data


def entry_memory(bench: Bench, data: Data) -> list[Result]:
    held = data(bench)

    def growth(program: type[Server]) -> Figure:
        with bench.fresh(program) as server:
            before = resident_bytes(server.pid)
            server.fill(held)
            return Figure((resident_bytes(server.pid) - before) / held.added, "bytes")

    ours, peer = bench.medians(partial(growth, Bloomgauge), partial(growth, Redis))
    return [Result(ours, "Redis", peer, most_ratio=1)]


def idle(bench: Bench) -> list[Result]:
    def ready(program: type[Server]) -> Figure:
        with bench.fresh(program) as server:
            return milliseconds(server.ready_seconds)

    def at_rest(program: type[Server]) -> tuple[Figure, Figure]:
        with bench.fresh(program) as server:
            server.settle()
            cpu = Figure(100 * server.cpu_share(bench.rounds * bench.seconds), "% of a core")
            return Figure(resident_bytes(server.pid) / 2**20, "MiB"), cpu

    start, peer_start = bench.medians(partial(ready, Bloomgauge), partial(ready, Redis))
    (memory, cpu), (peer_memory, peer_cpu) = at_rest(Bloomgauge), at_rest(Redis)
    return [Result(memory, "Redis", peer_memory, most=20, detail="resident"),
            Result(cpu, "Redis", peer_cpu, most=0.1, detail="CPU"),
            Result(start, "Redis", peer_start, most=50, detail="time to ready")]
