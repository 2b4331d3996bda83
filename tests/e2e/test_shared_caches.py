"""Caches with "shared": true, through two sidecars on a real Redis."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness import wait_until
from sidecars import (CACHE, IMPATIENT, MeddlingProxy, caches, frozen, probe, sidecars, values,
                      wait_for_service)


def put_all(cache, keys, value):
    return cache.post("put", {"entries": [{"key": key, "value": value} for key in keys]})


def test_the_commands_answer_as_a_local_caches_do(start, redis):
    server = start("--store", redis.url)
    script = ["INIT 20 0.05", "PUT_CACHE a 1", "PUT_CACHE {b} two words", "GET a", "GET {b}",
              "GET c", "INVALIDATE a", "GET a", "FILL", "REBUILD", "GET a", "FILL", "STATS",
              "INIT 20 0.05", "GET {b}", "STATS"]
    shared = server.cache("shared", **CACHE)
    assert shared.commands(*script) == server.cache("local").commands(*script)
    assert shared.status()["source"] == redis.source


def test_every_kind_and_policy_answers_as_a_local_cache_does(start, servers):
    alone = start()
    choices = itertools.product(("bloom", "counting", "cuckoo", "exact"),
                                ("grow", "reject", "saturate"))
    for seed, (kind, when_full) in enumerate(choices):
        name = f"{kind}-{when_full}"
        settings = {"capacity": 30, "kind": kind, "when_full": when_full, "seed": seed}
        created = alone.put(f"/v1/caches/{name}", settings).status
        assert servers[0].put(f"/v1/caches/{name}", settings | {"shared": True}).status == created
        if created != 201:
            continue
        sides, dice = caches(servers, name, **settings), random.Random(seed)
        for step in range(24):
            keys = [f"key{dice.randrange(80)}" for _ in range(6)]
            is_put, replies = dice.random() < 0.7, []
            for writer, reader in ([alone.cache(name)] * 2, (sides[step % 2], sides[1 - step % 2])):
                reply = (put_all(writer, keys[:4], str(step)) if is_put
                         else writer.post("invalidate", {"keys": keys[:4]}))
                replies.append((reply.status, values(reader, *keys), reader.status()["entries"]))
            assert replies[0] == replies[1], (name, step)


def test_values_of_any_size_reach_the_other_sidecar_whole(servers):
    a, b = caches(servers)
    sizes = [600_000, 0, 1, 1023, 1024, 1025, 600_000, 7, 600_000, 5]
    entries = {f"k{i}": str(i) * size for i, size in enumerate(sizes)}
    a.post("put", {"entries": [{"key": k, "value": v} for k, v in entries.items()]}).ok()
    a.server.put(f"{a.path}/keys/binary", bytes(range(256))).ok()
    assert values(b, "absent", *entries) == [None, *entries.values()]
    assert b.server.get(f"{b.path}/keys/binary?raw=true").ok().body == bytes(range(256))


def test_of_racing_conditional_puts_exactly_one_is_stored(servers):
    sides = caches(servers)
    with ThreadPoolExecutor(4) as pool:
        for key in map(str, range(20)):
            def put(racer):
                cache = sides[racer % 2]
                return cache.server.put(f"{cache.path}/keys/{key}", str(racer),
                                        headers={"If-None-Match": "*"}).status

            statuses = list(pool.map(put, range(4)))
            assert sorted(statuses) == [200, 412, 412, 412]
            assert [values(cache, key) for cache in sides] == [[str(statuses.index(200))]] * 2


def test_under_max_bytes_each_sidecar_has_the_latest_value_or_none(servers):
    sides = caches(servers, max_bytes="64KiB")
    latest, dice = {}, random.Random(1)
    for step in range(60):
        keys = [f"key{dice.randrange(200)}" for _ in range(10)]
        put_all(sides[step % 2], keys[:5], f"{step:1000}").ok()
        latest |= dict.fromkeys(keys[:5], f"{step:1000}")
        for key, value in zip(keys, values(dice.choice(sides), *keys)):
            assert value in (None, latest.get(key))
    assert all(32_000 < cache.status()["content_bytes"] <= 65_536 for cache in sides)


def test_values_and_stats_survive_a_restart_and_a_ttl_holds_for_all(servers):
    a, b = caches(servers, ttl="1h")
    b.commands("PUT_CACHE a 1", "GET a")
    a.server.put(f"{a.path}/keys/brief?ttl=200ms", "v").ok()
    b.server.restart()
    wait_for_service(b)
    assert b.commands("GET a") == ["HIT 1"]
    assert b.status()["hits"] == 2
    wait_until(lambda: values(a, "brief") == [None], "the expiry", 10)
    time.sleep(0.05)  # Each sidecar knows the store's clock only to within a round trip.
    assert values(b, "brief") == [None]


def test_a_slow_reply_does_not_keep_a_value_past_its_ttl(start, redis):
    with MeddlingProxy(redis) as proxy:
        [cache] = caches(sidecars(start, proxy, count=1))
        assert values(cache, "brief") == [None]
        proxy.meddle = lambda reply: time.sleep(0.4) or reply
        cache.server.put(f"{cache.path}/keys/brief?ttl=300ms", "v").ok()
        del proxy.meddle
        assert values(cache, "brief") == [None]


def test_a_reset_amid_puts_keeps_exactly_those_that_follow_it(servers):
    a, b = caches(servers)
    for seed in range(5):
        acknowledged, is_over = [], threading.Event()

        def put_until_over():
            while not is_over.is_set():
                key = f"{seed}-{len(acknowledged)}"
                put_all(b, [key], "v").ok()
                acknowledged.append(key)

        with ThreadPoolExecutor(1) as pool:
            load = pool.submit(put_until_over)
            try:
                wait_until(lambda: len(acknowledged) > 3 or load.done(), "puts", pause=0.001)
                before = len(acknowledged)
                a.server.put(f"{a.path}?reset=true", CACHE | {"seed": seed}).ok()
                after = len(acknowledged) + 1
                wait_until(lambda: len(acknowledged) > after or load.done(), "puts", pause=0.001)
            finally:
                is_over.set()
            load.result()
        kept = values(a, *acknowledged)
        gone = kept.count(None)
        assert before <= gone <= after and None not in kept[gone:]
        assert values(b, *acknowledged) == kept


def test_a_patch_rebuild_import_or_delete_through_one_sidecar_holds_for_all(servers, redis):
    a, b = caches(servers)
    a.commands("PUT_CACHE kept 1", "PUT_CACHE stale 2", "INVALIDATE stale")
    assert b.commands("GET stale") == ["MISS_BLOOM_FP"]
    a.post("rebuild").ok()
    assert b.commands("GET stale") == ["BLOOM_MISS"]
    a.patch(capacity=5000).ok()
    assert b.status()["capacity"] == 5000

    exported = b.server.get(f"{b.path}/export").ok().body
    a.commands("PUT_CACHE kept 3", "PUT_CACHE later 4")
    b.server.put(f"{b.path}/import", exported).ok()
    assert values(a, "kept", "later") == ["1", None]

    a.server.put(f"{a.path}?reset=true", {"capacity": 10}).refused(409, "delete it first")
    a.server.delete(a.path).ok()
    b.server.put(f"{b.path}/keys/late", "v").refused(404)
    assert sorted(redis("KEYS", "*")) == ["bloomgauge:c", "bloomgauge:{c}/head"]


def test_a_sidecar_that_lost_its_link_does_not_guess(start, redis):
    [cache] = caches(sidecars(start, redis, *IMPATIENT, count=1))
    put_all(cache, ["probe"], "v").ok()
    with frozen(redis):
        probe(cache).refused(503, "did not answer")
    wait_for_service(cache)
    assert values(cache, "probe", "absent") == ["v", None]
