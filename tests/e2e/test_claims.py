"""Claims on one server and across sidecars, and adds that do not renew."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness import numbered, wait_until
from sidecars import DURABLE, sidecars
from wire import Wire, head, message, wait_for_connections, wait_until_read

KINDS = {
    "exact": ("filter", {"when_full": "grow"}),
    "bloom": ("filter", {"capacity": 1000, "fp_rate": 1e-9}),
    "cache": ("cache", {"capacity": 1000}),
}


def make(servers, kind):
    """One filter or cache, as each of two clients sees it. With one server they both use that."""
    method, settings = KINDS[kind]
    settings = settings | {"shared": len(servers) > 1}
    return [getattr(server, method)("n", **settings) for server in (servers[0], servers[-1])]


@pytest.fixture(params=["local", "shared"])
def servers(request, start, start_redis):
    return [start()] if request.param == "local" else sidecars(start, start_redis(*DURABLE))


@pytest.fixture(params=KINDS)
def pair(request, servers):
    return make(servers, request.param)


def is_cache(named):
    return "/caches/" in named.path


def done(named):
    return "HIT" if is_cache(named) else "SEEN"


def claim(named, holder, *keys, query=""):
    reply = named.post(f"claim?holder={holder}&{query}", {"keys": keys}).ok().json
    assert reply["holder"] == holder
    return [found["result"] for found in reply["results"]]


def release(named, holder, *keys):
    return named.post(f"release?holder={holder}", {"keys": keys}).ok().json["released"]


def complete(named, key, holder):
    query = f"?holder={holder}" if is_cache(named) else ""
    return named.server.put(f"{named.path}/keys/{key}{query}", f"{key} by {holder}")


def start_waiting(named, holder, *keys):
    body = "".join(f"{key}\n" for key in keys).encode()
    wire = Wire(named.server.connect())
    wire.send(message("POST", f"{named.path}/claim?holder={holder}&wait=10m", body))
    wait_until_read(named.server)
    return wire


def results(wire):
    return [found["result"] for found in wire.reply().ok().json["results"]]


def test_a_key_has_one_holder_until_it_is_done_or_released(pair):
    here, there = pair
    assert claim(here, "ann", "a", "b", "a") == ["GRANTED", "GRANTED", "BUSY"]
    assert claim(there, "bo", "a", "b", "c") == ["BUSY", "BUSY", "GRANTED"]
    assert claim(there, "ann", "a", query="lease=1h") == ["GRANTED"]
    reply = here.post("claim", b"a\n").ok().json
    assert reply["holder"] and 3000 < reply["results"][0]["retry_after"] <= 3600
    assert here.status()["claims"] == here.metric("claims") == 3

    complete(here, "a", "ann").ok()
    assert release(there, "bo", "b", "c") == [False, True]
    assert claim(here, "cy", "a", "b", "c") == [done(here), "BUSY", "GRANTED"]
    assert here.metric("claims_total", result=done(here).lower()) == 1


def test_a_waiter_gets_the_result_or_takes_over(pair):
    here, there = pair
    claim(here, "ann", "a", "b", "c", query="lease=1h")
    with start_waiting(there, "bo", "a", "b") as both, start_waiting(there, "cy", "c") as heir:
        complete(here, "a", "ann").ok()
        assert release(here, "ann", "c") == [True]
        assert results(heir) == ["GRANTED"]
        assert not both.has_reply()
        complete(here, "b", "ann").ok()
        reply = both.reply().ok().json["results"]
    assert [found["result"] for found in reply] == [done(here)] * 2
    if is_cache(here):
        assert [found["value"] for found in reply] == ["a by ann", "b by ann"]


def test_a_lease_and_a_wait_each_run_out(pair):
    here, there = pair
    claim(here, "ann", "long", query="lease=1h")
    assert claim(there, "bo", "long", query="wait=50ms") == ["BUSY"]
    claim(here, "ann", "short", query="lease=200ms")
    assert claim(there, "bo", "long", "short", query="wait=10m") == ["BUSY", "GRANTED"]
    for named in pair:
        wait_until(lambda: named.metric("leases_expired_total") == 1, "the count")


def test_a_waiter_takes_over_when_a_shortened_lease_ends(pair):
    here, there = pair
    claim(here, "ann", "a", query="lease=1h")
    with start_waiting(there, "bo", "a") as waiter:
        assert claim(there, "cy", "a") == ["BUSY"]  # By now the waiter knows of the long lease.
        claim(here, "ann", "a", query="lease=1ms")
        assert results(waiter) == ["GRANTED"]


def test_claims_survive_a_crash_and_a_snapshot(pair):
    here, _ = pair
    claim(here, "ann", "held", "done", "released", query="lease=1h")
    complete(here, "done", "ann").ok()
    release(here, "ann", "released")
    for crash in (True, False):
        here.server.restart(crash)
        wait_until(lambda: here.post("claim", {"keys": []}).status != 503, "the store")
        assert claim(here, "bo", "held", "done", "released") == ["BUSY", done(here), "GRANTED"]


@pytest.mark.parametrize("kind", ["exact", "bloom"])
def test_claims_and_waiters_outlast_a_rebuild(servers, kind):
    here, there = make(servers, kind)
    claim(here, "ann", "a", query="lease=1h")
    with start_waiting(there, "bo", "a") as waiter:
        here.post("rebuild?kind=cuckoo&capacity=100&fp_rate=1e-6", b"other\n").ok()
        assert claim(there, "cy", "a", "other") == ["BUSY", "SEEN"]
        here.add("a")
        assert results(waiter) == ["SEEN"]


def test_a_late_put_is_refused(servers):
    here, there = make(servers, "cache")
    claim(here, "slow", "a", query="lease=1ms")
    assert claim(there, "next", "a", query="wait=1m") == ["GRANTED"]
    complete(here, "a", "slow").refused(409, "granted to another", "nothing was stored")
    complete(there, "a", "next").ok()
    complete(there, "a", "next").ok()  # Clients repeat a PUT unasked.
    complete(here, "a", "slow").refused(409)
    assert here.commands("GET a") == ["HIT a by next"]

    claim(here, "reader", "b", "c")
    there.commands("INVALIDATE c")
    entries = [{"key": key, "value": "stale"} for key in "bc"]
    here.post("put?holder=reader", {"entries": entries}).refused(409, "entry 2")
    assert claim(here, "reader", "b", "c") == ["GRANTED", "GRANTED"]
    here.post("put?holder=reader", {"entries": entries}).ok()

    claim(here, "alone", "d", query="lease=1ms")
    wait_until(lambda: there.metric("leases_expired_total") > 0, "the lease to end")
    complete(here, "d", "alone").ok()


def test_a_renewal_never_makes_good_a_value_from_before_an_invalidation(servers):
    here, there = make(servers, "cache")
    claim(here, "ann", "a", "b")
    there.commands("INVALIDATE a", "INVALIDATE b")
    assert claim(there, "bo", "a") == ["GRANTED"]
    release(there, "bo", "a")
    assert claim(here, "ann", "a", "b") == ["GRANTED", "GRANTED"]
    complete(here, "a", "ann").refused(409)
    assert claim(there, "bo", "a", "b") == ["GRANTED", "BUSY"]


@pytest.mark.parametrize("loss", ["put", "takeover"])
def test_a_renewal_never_makes_good_a_claim_that_another_ended(servers, loss):
    here, there = make(servers, "cache")
    if loss == "put":
        claim(here, "ann", "a")
        there.commands("PUT_CACHE a newer")
    else:
        claim(here, "ann", "a", query="lease=1ms")
        assert claim(there, "bo", "a", query="wait=1m") == ["GRANTED"]
        complete(there, "a", "bo").ok()
    there.commands("INVALIDATE a")
    here.server.restart(True)
    wait_until(lambda: here.post("claim", {"keys": []}).status != 503, "the store")
    assert claim(here, "ann", "a") == ["GRANTED"]
    complete(here, "a", "ann").refused(409)
    assert claim(here, "ann", "a") == ["GRANTED"]
    complete(here, "a", "ann").ok()


def test_a_repeated_put_succeeds_only_while_its_values_stand(servers):
    here, there = make(servers, "cache")
    batch = {"entries": [{"key": key, "value": "first"} for key in "ab"]}
    claim(here, "ann", "a", "b")
    for named in (here, here, there):
        named.post("put?holder=ann", batch).ok()
    complete(here, "a", "ann").refused(409)
    there.commands("INVALIDATE b")
    here.post("put?holder=ann", batch).refused(409)
    assert here.commands("GET a", "GET b") == ["HIT first", "MISS_BLOOM_FP"]


def test_racing_workers_pay_once_for_each_key_and_once_for_each_death(pair):
    keys = [f"k{i}" for i in range(20)]
    paid, deaths, lock = Counter(), set(), threading.Lock()

    def work(number):
        named, holder = pair[number % 2], f"w{number}"
        for key in keys[number:] + keys[:number]:
            while (result := claim(named, holder, key, query="lease=1h&wait=1m")) == ["BUSY"]:
                pass
            if result != ["GRANTED"]:
                continue
            with lock:
                paid[key] += 1
                dies = key.endswith("7") and key not in deaths
                deaths.update([key] * dies)
            if dies:
                return claim(named, holder, key, query="lease=20ms")
            complete(named, key, holder).ok()

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
    assert len(deaths) == 2 and paid == Counter(keys) + Counter(deaths)


def test_waiters_hold_no_thread_and_leave_with_their_clients(server):
    named = server.filter("n", when_full="grow")
    claim(named, "ann", "a", query="lease=1h")
    with ExitStack() as stack:
        for i in range(300):
            wire = stack.enter_context(Wire(server.connect()))
            wire.send(message("POST", f"{named.path}/claim?holder=w{i}&wait=10m", b"a\n"))
        wait_until_read(server)
        with open(f"/proc/{server.process.pid}/status") as status:
            assert int(next(s for s in status if s.startswith("Threads")).split()[1]) < 50
    wait_for_connections(server, 0)
    release(named, "ann", "a")
    assert claim(named, "bo", "a") == ["GRANTED"]


def test_a_wait_ends_with_the_server_or_the_name_and_delays_no_earlier_reply(server):
    named, other = server.filter("n", when_full="grow"), server.cache("c", capacity=10)
    claim(named, "ann", "a", query="lease=1h")
    claim(other, "ann", "a", query="lease=1h")
    with start_waiting(other, "bo", "a") as waiter:
        server.delete(other.path).ok()
        waiter.reply().refused(404)
    with Wire(server.connect()) as wire:
        wire.send(head("GET", f"{named.path}/keys/b") + message(
            "POST", f"{named.path}/claim?wait=10m", b"a\n"))
        assert wire.reply().ok().json == {"seen": False}
        server.stop()
        assert results(wire) == ["BUSY"]


def test_a_repeat_under_one_idempotency_key_is_the_same_holder(server):
    named = server.filter("n", when_full="grow")
    replies = [named.post("claim", b"a\n", headers={"Idempotency-Key": k}).ok().json for k in "xxy"]
    assert [r["results"][0]["result"] for r in replies] == ["GRANTED", "GRANTED", "BUSY"]


def test_claims_count_against_the_memory_budget(start):
    named = start("--max-memory", "4M").filter("n", capacity=10, fp_rate=0.01)
    for first in itertools.count(0, 10_000):
        reply = named.post("claim?holder=ann&lease=1h", numbered("k", first, 10_000))
        if reply.status != 200:
            break
    reply.refused(507, "claiming keys of n")
    status = named.status()
    assert status["claims"] == first > 0 and status["memory_bytes"] > 32 * first
    named.post("release?holder=ann", numbered("k", 0, first)).ok()
    assert claim(named, "bo", "k0") == ["GRANTED"]


@pytest.mark.parametrize(
    "action, words",
    [
        ("claim?lease=60", ["lease", '"90s"']),
        ("claim?lease=0s", ["lease", "1ms"]),
        ("claim?wait=2h", ["wait", "0s to 1h"]),
        ("claim?holder=", ["holder", "1 to 256"]),
        ("claim?holder=%FF", ["holder", "UTF-8"]),
        ("release", ["?holder="]),
        ("add?renew=no", ["renew", "true or false"]),
    ],
)
def test_a_bad_parameter_is_named(server, action, words):
    named = server.filter("n", when_full="grow")
    named.post(action, b"a\n").refused(400, *words)
    assert claim(named, "ann", "a", query="wait=0s") == ["GRANTED"]


@pytest.mark.parametrize("settings", [{}, {"capacity": 1000, "fp_rate": 1e-9}])
def test_an_add_that_does_not_renew_lets_a_key_through_once_a_window(servers, settings):
    named = servers[0].filter("n", window="500ms", shared=len(servers) > 1, **settings)

    def visit(key, query):
        return named.post(f"add?{query}", {"keys": [key]}).ok().json["seen"][0]

    assert not visit("daily", "renew=false")
    wait_until(lambda: not visit("daily", "renew=false"), "the window to end", pause=0.02)
    assert visit("daily", "renew=false")


def test_an_add_that_does_not_renew_counts_a_key_once(servers):
    settings = {"capacity": 100, "fp_rate": 1e-9, "kind": "counting", "shared": len(servers) > 1}
    here, there = (server.filter("n", **settings) for server in (servers[0], servers[-1]))
    here.add("old")
    for named in (here, there):
        reply = named.post("add?renew=false", b"old\na\na\n", headers={"Idempotency-Key": "x"})
        assert reply.ok().text == "1\n0\n1\n"
    there.post("remove", b"old\na\n").ok()
    assert here.check("old", "a") == [False, False]
