"""Rows that time one thing: a stall, a start, a scrape, a transfer or a large batch."""

import gzip
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from . import forms
from .bench import Bench, milliseconds
from .datasets import BATCH, Dataset
from .load import Load, Traffic, lookups, new_keys
from .machine import Failure, seconds_taken, wait_until
from .report import Figure, Result
from .servers import Bloomgauge, Redis, Server, request
from .throughput import BatchForm, Data, batch_load, for_redis

LONGEST_STALL_MS = 20


def _stall(bench: Bench, run: Callable[[], float], detail: str = "") -> Result:
    """From the longest wait of each run."""
    waits = [run() for _ in range(bench.rounds)]
    return Result(milliseconds(statistics.median(waits)), most=LONGEST_STALL_MS,
                  detail=f"{detail}worst run {milliseconds(max(waits))}")


def _wait_until_risen(bench: Bench, data: Dataset, adds: Traffic, counter: str, rise: int) -> float:
    """Adds until the counter has risen and a little longer, since new memory is slow at first."""
    server = bench.filled(Bloomgauge, data)
    before = server.counter(counter)

    def wait() -> None:
        wait_until(lambda: server.counter(counter) >= before + rise, f"{counter} to rise", 0.05)
        time.sleep(bench.seconds)

    return batch_load(server, data, adds).run_during(wait).longest_wait


def stall_while_adding(bench: Bench, data: Data, counter: str) -> list[Result]:
    """Adds that begin long before it is full can be seen coming, and a sudden burst cannot."""
    def run(held: Dataset) -> float:
        server = bench.filled(Bloomgauge, held)
        bench.count_drops(server)
        server.kill()  # So that it knows nothing of the adds that filled it.
        server.start()
        wait = _wait_until_risen(bench, held, new_keys(held.added, 10**9), counter, 1)
        bench.discard(Bloomgauge)
        return wait

    full = data(bench)
    quarter = replace(full, added=bench.size(full.added / bench.scale / 4))
    return [_stall(bench, partial(run, full), "full at first; "),
            _stall(bench, partial(run, quarter), "a quarter full at first; ")]


def snapshot_stall(bench: Bench, data: Data) -> list[Result]:
    """Repeated keys lengthen the journal and leave the filter its size. Of two snapshots that
    end under the load, one also began under it."""
    held = data(bench)
    repeats = Traffic(0, held.added, random=True, yes_share=0)
    return [_stall(bench, partial(_wait_until_risen, bench, held, repeats, "snapshots", 2))]


def rebuild_stall(bench: Bench, data: Data) -> list[Result]:
    """Under GETs and PUTs at once."""
    held = data(bench)
    server = bench.filled(Bloomgauge, held)
    reads, writes = (replace(batch_load(server, held, traffic), connections=1)
                     for traffic in (None, lookups(held)))
    rebuild = partial(server.request, "POST", f"{forms.path_of(held)}/rebuild")

    def run() -> float:
        waits: list[float] = []
        waits.append(reads.run_during(
            lambda: waits.append(writes.run_during(rebuild).longest_wait)).longest_wait)
        return max(waits)

    result = _stall(bench, run)
    bench.discard(Bloomgauge)
    return [result]


def first_batch(bench: Bench, data: Data) -> list[Result]:
    """The wait for the first batch of a new filter, whose memory nothing has touched yet."""
    def wait(program: type[Server], held: Dataset) -> Figure:
        with bench.fresh(program) as server:
            server.create(held)
            return milliseconds(server.write(held, BATCH).longest_wait)

    theirs, stand_in = for_redis(bench, data(bench))
    return [Result(wait(Bloomgauge, data(bench)), "Redis", wait(Redis, theirs), stand_in=stand_in)]


def ready_after_crash(bench: Bench, data: Data) -> list[Result]:
    """From files in the page cache."""
    held = data(bench)
    server = bench.filled(Bloomgauge, held)

    def restart() -> Figure:
        bench.count_drops(server)
        server.kill()
        server.start()
        batch_load(server, held).run(0)
        return milliseconds(server.ready_seconds)

    return [Result(bench.medians(restart)[0], most=2000)]


def scrapes(bench: Bench, data: Data, filters: int, most: float,
            loads: bool = True) -> list[Result]:
    held = data(bench)
    server = bench.filled(Bloomgauge, held)
    others = max(1, round((filters - 1) * bench.scale))
    for number in range(others):
        server.create(bench.full(1e8 / filters), suffix=f"-{number}")
    times: dict[str, list[float]] = {"identity": [], "gzip": []}

    def scrape_in_turn() -> None:
        for encoding in list(times) * 5 * bench.rounds:
            start = time.perf_counter()
            body = request(server.port, "GET", "/metrics", headers={"Accept-Encoding": encoding})
            times[encoding].append(time.perf_counter() - start)
            text = gzip.decompress(body) if encoding == "gzip" else body
            if text.count(b"\nbloomgauge_items{") != others + 1:
                raise Failure("a scrape left filters out")

    if loads:
        batch_load(server, held).run_during(scrape_in_turn)
    else:
        server.settle()
        scrape_in_turn()
    bench.discard(Bloomgauge)
    return [Result(milliseconds(statistics.median(seconds)), most=most,
                   detail=f"{name}; slowest {milliseconds(max(seconds))}")
            for name, seconds in zip(("plain", "gzip"), times.values())]


def export_and_import(bench: Bench, data: Data) -> list[Result]:
    held = data(bench)
    source, path = bench.filled(Bloomgauge, held), forms.path_of(held)
    export = partial(source.request, "GET", f"{path}/export")
    exported = export()

    def speed(transfer: Callable[[], object]) -> Figure:
        return Figure(len(exported) / 2**20 / seconds_taken(transfer), "MiB/s")

    def import_afresh() -> Figure:
        with bench.fresh(Bloomgauge) as copy:
            figure = speed(partial(copy.request, "PUT", f"{path}/import", exported))
            batch_load(copy, held).run(0)
            return figure

    size = Figure(len(exported) / 2**20, "MiB")
    return [Result(figure, detail=f"{name} of {size}") for name, figure in
            zip(("export", "import"), bench.medians(partial(speed, export), import_afresh))]


def load_command(bench: Bench, data: Data) -> list[Result]:
    """`bloomgauge load` of a file, on the client's core."""
    held = data(bench)

    def load(file: str) -> Figure:
        with bench.fresh(Bloomgauge) as server:
            server.create(held)
            command = [str(bench.machine.bloomgauge), "load", file, "--server",
                       f"127.0.0.1:{server.port}", "--filter", forms.NAME]
            seconds = seconds_taken(partial(subprocess.run, command, check=True,
                                            capture_output=True))
            if server.counter("adds") != held.added:
                raise Failure("load did not add every key")
            return Figure(held.added / seconds, "keys/s")

    with tempfile.NamedTemporaryFile("w") as keys:
        keys.writelines(f"{number:020}\n" for number in range(held.added))
        keys.flush()
        return [Result(bench.medians(partial(load, keys.name))[0])]


def tenfold_batch(bench: Bench, data: Data, writes: bool, form: BatchForm) -> list[Result]:
    """The time of one request of a million keys, against one of a tenth as many."""
    held = data(bench)

    def one_request(batch: int) -> Figure:
        def send(server: Bloomgauge, traffic: Traffic) -> Figure:
            load = Load(bench.machine, server.address(), held, form(held, writes, batch), traffic,
                        connections=1)
            return milliseconds(load.run(0).longest_wait)

        if not writes:
            return send(bench.filled(Bloomgauge, held), lookups(held))
        with bench.fresh(Bloomgauge) as server:
            server.fill(replace(held, added=held.added // 10))  # So that its pages are in memory.
            return send(server, new_keys(held.added, batch))

    tenth = bench.size(1e6) // 10
    large, small = bench.medians(partial(one_request, 10 * tenth), partial(one_request, tenth))
    return [Result(large, "a tenth of the keys", small, most_ratio=13)]
