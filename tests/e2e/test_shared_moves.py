"""PATCH {"shared": ...} moves a filter or cache into the store or out of it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness import wait_until
from sidecars import (CACHE, FILTER, IMPATIENT, caches, fill, filters, holds, sidecars, values,
                      wait_for_service)

LOCAL = FILTER | {"shared": False}


def is_shared(named):
    return named.status()["settings"]["shared"]


@contextmanager
def adding(*all_named):
    """Adds new keys through each filter before, during and after the block. Yields their lists."""
    added, is_over = [[] for _ in all_named], threading.Event()

    def add(i):
        while not is_over.is_set():
            key = f"load{i}-{len(added[i])}"
            assert all_named[i].add(key) == [False]
            added[i].append(key)

    def wait_for_more():
        for keys, load in zip(added, loads):
            count = len(keys)
            wait_until(lambda: len(keys) > count + 5 or load.done(), "adds", pause=0.001)

    with ThreadPoolExecutor(len(all_named)) as pool:
        loads = [pool.submit(add, i) for i in range(len(all_named))]
        try:
            wait_for_more()
            yield added
            wait_for_more()
        finally:
            is_over.set()
        for load in loads:
            load.result()


def test_every_kind_moves_in_and_out_under_load_with_every_key(servers, redis):
    names = ("bloom", "counting", "cuckoo", "exact")
    kept = {}
    for kind in names:
        settings = {"capacity": 1000, "kind": kind} | ({} if kind == "exact" else {"fp_rate": 1e-7})
        a = servers[0].filter(kind, **settings)
        fill(a, "key", 5000)
        with adding(a, a) as moving_in:
            assert a.patch(shared=True).ok().json["source"] == redis.source
        b = servers[1].filter(kind, **settings | {"shared": True})
        assert holds(b, "key", 5000) and all(b.check(*moving_in[0], *moving_in[1]))
        kept[kind] = moving_in[0]

    for kind in names:
        a, b = (server.filter(kind) for server in servers)
        b.add("shared")
        assert a.patch(shared=False).ok().json["source"] == "local"
        assert b.add("own") == [False] and a.check("own") == [False]

    redis.kill()
    for server in servers:
        server.restart(crash=True)
        for named in map(server.filter, names):
            assert not is_shared(named)
            assert holds(named, "key", 5000) and all(named.check("shared", *kept[named.name]))


def test_a_move_out_under_load_leaves_each_sidecar_all_that_it_acknowledged(servers):
    a, b = filters(servers)
    with adding(a, a, b, b) as added:
        before = [key for keys in added for key in keys]
        a.patch(shared=False).ok()
    for named, own in ((a, added[0] + added[1]), (b, added[2] + added[3])):
        named.server.restart(crash=True)
        assert not is_shared(named) and all(named.check(*before, *own))


def test_a_sidecar_that_was_stopped_during_a_move_out_gets_its_copy(servers):
    a, b = filters(servers)
    b.server.stop()
    fill(a, "key", 500)
    a.patch(shared=False).ok()
    b.server.start()
    wait_for_service(b)
    assert holds(b, "key", 500) and not is_shared(b)


def test_filters_of_one_name_move_in_to_their_union_and_can_do_so_again(servers):
    a, b = (server.filter("f", **LOCAL | {"capacity": 20_000}) for server in servers)
    for turn in range(2):
        fill(a, f"a{turn}-", 500)
        fill(b, f"b{turn}-", 500)
        a.patch(shared=True).ok()
        b.patch(shared=True).ok()
        for named in (a, b):
            assert holds(named, f"a{turn}-", 500) and holds(named, f"b{turn}-", 500)
        b.patch(shared=False).ok()
        assert not is_shared(a)


def test_a_move_into_a_name_that_is_being_written_loses_no_key(servers):
    a = servers[0].filter("f", **FILTER | {"capacity": 20_000})
    b = servers[1].filter("f", **LOCAL | {"capacity": 20_000})
    with adding(a, b) as added:
        b.patch(shared=True).ok()
    assert all(a.check(*added[0], *added[1])) and all(b.check(*added[0], *added[1]))


def test_a_cache_moves_in_and_out_with_its_values(servers):
    a = servers[0].cache("c", **CACHE | {"shared": False})
    a.commands("PUT_CACHE local 1")
    a.patch(shared=True).ok()
    [b] = caches(servers[1:])
    b.commands("PUT_CACHE shared 2")
    b.patch(shared=False).ok()
    assert values(a, "local", "shared") == ["1", "2"]
    a.server.restart(crash=True)
    assert values(a, "local", "shared") == ["1", "2"] and not is_shared(a)


def test_a_move_that_is_refused_leaves_it_local_and_whole(start, server, redis):
    first, second = sidecars(start, redis, *IMPATIENT)

    def assert_refused(named, *refusal):
        named.server.put(f"{named.path}/keys/own", "1" * ("caches" in named.path)).ok()
        named.patch(shared=True).refused(*refusal)
        assert not is_shared(named)
        found = named.server.get(f"{named.path}/keys/own").ok().json
        assert found in ({"seen": True}, {"result": "HIT", "value": "1"})

    assert_refused(server.filter("f", **LOCAL), 400, "--store")
    filters([first], "seed", seed=1)
    assert_refused(second.filter("seed", **LOCAL), 409, "seed")
    filters([first], "type")
    assert_refused(second.cache("type", capacity=1000), 409, "name of a filter")
    caches([first])
    assert_refused(second.cache("c", capacity=1000), 409, "delete this one")
    assert first.filter("seed").check("own") == [False]
    redis("CONFIG", "SET", "maxmemory", 1)
    assert_refused(second.filter("full", **LOCAL), 507, "maxmemory")
    redis.kill()
    assert_refused(second.filter("down", **LOCAL), 503, redis.source)
