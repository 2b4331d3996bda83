"""Rows that compare keys or requests a second."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from . import forms
from .bench import Bench, rate
from .datasets import BATCH, Dataset
from .forms import Form
from .load import Load, Traffic, lookups, new_keys
from .report import Figure, Result
from .servers import Bloomgauge, Redis, Server, TlsBloomgauge, Transport, TwoThreadBloomgauge

BATCH_CONNECTIONS = 4
ONE_KEY_CONNECTIONS = 32

Data = Callable[[Bench], Dataset]
BatchForm = Callable[[Dataset, bool, int], Form]


@dataclass(frozen=True)
class Side:
    program: type[Server]
    data: Dataset
    form: Form
    transport: Transport = "tcp"


def batch_load(server: Bloomgauge, data: Dataset, writes: Traffic | None = None) -> Load:
    """Batches of those writes, or else of lookups."""
    return Load(server.machine, server.address(), data,
                forms.as_lines(data, writes is not None, BATCH), writes or lookups(data),
                BATCH_CONNECTIONS)


def _run(bench: Bench, side: Side, writes: bool) -> Figure:
    """Writes are of new keys to a new server, until the time is up or all are written."""
    data, is_batch = side.data, side.form.batch > 1

    def measure(server: Server) -> Figure:
        load = Load(bench.machine, server.address(side.transport), data, side.form,
                    new_keys(data.warm_up, data.added) if writes else lookups(data),
                    BATCH_CONNECTIONS if is_batch else ONE_KEY_CONNECTIONS)
        return rate(load.run(bench.seconds), "keys/s" if is_batch else "requests/s")

    if writes:
        with bench.fresh(side.program) as server:
            server.create(data)
            if data.warm_up:
                server.write(data, data.warm_up)
            return measure(server)
    server = bench.filled(side.program, data)
    figure = measure(server)
    server.settle()
    return figure


def race(bench: Bench, writes: bool, *sides: Side) -> list[Figure]:
    return bench.medians(*(partial(_run, bench, side, writes) for side in sides))


def for_redis(bench: Bench, data: Dataset) -> tuple[Dataset, bool]:
    """Redis's nearest structure, and whether a set had to stand in for the module's."""
    if data.is_cache or data.kind == "exact":
        return data, False
    if not bench.machine.redis_module:
        return replace(data, kind="exact"), True
    return replace(data, kind="cuckoo" if data.kind == "counting" else data.kind), False


def batches(bench: Bench, data: Data, writes: bool, target: float | None = None,
            form: BatchForm = forms.as_lines, batch: int = BATCH,
            peer_data: Data | None = None, program: type[Server] = Bloomgauge) -> list[Result]:
    held = data(bench)
    theirs, stand_in = for_redis(bench, peer_data(bench) if peer_data else held)
    ours, peer = race(bench, writes, Side(program, held, form(held, writes, batch)),
                      Side(Redis, theirs, forms.as_resp(theirs, writes, batch)))
    name = f"`{forms.redis_command(theirs, writes, batch)[0]}`"
    return [Result(ours, f"pipelined {name}" if held.is_cache else name, peer,
                   least_ratio=target, stand_in=stand_in)]


def one_key(bench: Bench, data: Data, writes: bool) -> list[Result]:
    held = data(bench)
    theirs, stand_in = for_redis(bench, held)
    http, resp = forms.as_one_key(held, writes), forms.as_resp(theirs, writes, 1)
    tcp, webdis, redis_tcp, unix, redis_unix = race(
        bench, writes,
        Side(Bloomgauge, held, http),
        Side(Redis, theirs, forms.as_webdis(theirs, writes), "webdis"),
        Side(Redis, theirs, resp),
        Side(Bloomgauge, held, http, "unix"),
        Side(Redis, theirs, resp, "unix"))
    name = f"`{forms.redis_command(theirs, writes, 1)[0]}`"
    return [Result(tcp, f"{name} behind Webdis", webdis, least_ratio=1.5, stand_in=stand_in),
            Result(tcp, name, redis_tcp, least_ratio=0.9 if writes else 1, stand_in=stand_in,
                   detail="against RESP"),
            Result(unix, name, redis_unix, stand_in=stand_in, detail="Unix sockets, against RESP")]


def far_grown(bench: Bench, data: Data) -> list[Result]:
    """Against a filter of ours that was given the right capacity. One server holds one at a time,
    so the two do not take turns."""
    ungrown = data(bench)
    form = forms.as_lines(ungrown, False, BATCH)
    [peer] = race(bench, False, Side(Bloomgauge, ungrown, form))
    grown = replace(ungrown, capacity=100)
    [ours] = race(bench, False, Side(Bloomgauge, grown, form))
    bits = 8 * bench.filled(Bloomgauge, grown).gauge("filter_memory_bytes") / grown.added
    return [Result(ours, "our ungrown filter", peer, least_ratio=0.4),
            Result(Figure(bits, "bits a key"), most=24, detail="memory")]


def two_threads(bench: Bench, data: Data) -> list[Result]:
    held = data(bench)
    results = []
    for detail, form in [("batches", forms.as_lines(held, False, BATCH)),
                         ("one key", forms.as_one_key(held, False))]:
        two, one = race(bench, False, Side(TwoThreadBloomgauge, held, form),
                        Side(Bloomgauge, held, form))
        results.append(Result(two, "one thread", one, detail=detail))
    bench.discard(TwoThreadBloomgauge)
    return results


def over_tls(bench: Bench, data: Data, batch: int) -> list[Result]:
    held = data(bench)
    form = forms.as_lines(held, False, batch) if batch > 1 else forms.as_one_key(held, False)
    tls, clear = race(bench, False, Side(TlsBloomgauge, held, form), Side(Bloomgauge, held, form))
    return [Result(tls, "bloomgauge in the clear", clear)]
