"""Rows that only a shared filter has: many sidecars, a distant store, and joining."""

from dataclasses import replace
from functools import partial

from . import forms
from .bench import Bench, milliseconds, rate
from .datasets import BATCH
from .load import Address, Load, Traffic, lookups, new_keys
from .machine import cpu_seconds, seconds_taken
from .report import Figure, Result
from .servers import DistantlySharedBloomgauge, Redis, SharedBloomgauge
from .throughput import BATCH_CONNECTIONS, Data, Side, for_redis, race

LONGEST_JOIN_MS = 5000


def shared_one_key(bench: Bench, data: Data, writes: bool) -> list[Result]:
    held = data(bench)
    theirs, stand_in = for_redis(bench, held)
    ours, webdis = race(bench, writes,
                        Side(SharedBloomgauge, held, forms.as_one_key(held, writes)),
                        Side(Redis, theirs, forms.as_webdis(theirs, writes), "webdis"))
    name = f"`{forms.redis_command(theirs, writes, 1)[0]}` behind Webdis"
    return [Result(ours, name, webdis, least_ratio=1, stand_in=stand_in)]


def many_sidecars(bench: Bench, data: Data, count: int) -> list[Result]:
    """The load is spread over all of them. They share one core with the store, so the keys for
    each second of CPU say what the store, or a sidecar, could do with a core of its own."""
    held = data(bench)

    def run() -> list[Figure]:
        with bench.fresh(SharedBloomgauge) as first:
            first.create(held)
            sidecars = [first, *(first.join(held) for _ in range(count - 1))]
            everyone = Address(",".join(sidecar.address().where for sidecar in sidecars))

            def spent() -> tuple[float, float]:
                return (cpu_seconds(first.store.pid),
                        sum(cpu_seconds(sidecar.pid) for sidecar in sidecars) / count)

            def load(writes: bool, traffic: Traffic) -> Load:
                return Load(bench.machine, everyone, held, forms.as_lines(held, writes, BATCH),
                            traffic, BATCH_CONNECTIONS * count)

            figures = []

            def measure(writes: bool, traffic: Traffic) -> int:
                before, outcome = spent(), load(writes, traffic).run(bench.seconds)
                figures.append(rate(outcome, "keys/s"))
                figures.extend(Figure(outcome.keys / (end - start), "keys/s")
                               for start, end in zip(before, spent()))
                return outcome.keys

            # A sidecar that has just joined holds its first writes for a moment.
            added = load(True, new_keys(0, count * BATCH)).run().keys
            added += measure(True, new_keys(added, held.added))
            measure(False, lookups(replace(held, added=added)))
            return figures

    details = [f"{work}, {basis}" for work in ("add", "check")
               for basis in ("all on one core", "by the store's CPU", "by one sidecar's CPU")]
    return [Result(figure, detail=detail)
            for figure, detail in zip(bench.medians_of_each(run), details)]


def distant_store(bench: Bench, data: Data, writes: bool) -> list[Result]:
    """The peer's client is as far from it as the sidecar is from the store."""
    held = data(bench)
    theirs, stand_in = for_redis(bench, held)
    side = partial(Side, DistantlySharedBloomgauge, held)
    with bench.fresh(Redis) as redis:
        round_trip = f"round trip {milliseconds(redis.distant_round_trip())}"
    batches, peer, one_key = race(
        bench, writes, side(forms.as_lines(held, writes, BATCH)),
        Side(Redis, theirs, forms.as_resp(theirs, writes, BATCH), "distant"),
        side(forms.as_one_key(held, writes)))
    bench.discard(DistantlySharedBloomgauge)
    name = f"`{forms.redis_command(theirs, writes, BATCH)[0]}`, as far away"
    return [Result(batches, name, peer, stand_in=stand_in, detail=f"batches; {round_trip}"),
            Result(one_key, detail="one key")]


def join(bench: Bench, data: Data) -> list[Result]:
    """From the start of a new sidecar until it has answered a batch."""
    held = data(bench)
    first = bench.filled(SharedBloomgauge, held)

    def join_and_check() -> None:
        Load(bench.machine, first.join(held).address(), held, forms.as_lines(held, False, BATCH),
             lookups(held), connections=1).run(0)

    def run() -> Figure:
        seconds = seconds_taken(join_and_check)
        first.others.pop().close()
        return milliseconds(seconds)

    result = Result(bench.medians(run)[0], most=LONGEST_JOIN_MS)
    bench.discard(SharedBloomgauge)
    return [result]
