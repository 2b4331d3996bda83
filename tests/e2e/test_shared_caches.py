"""Caches with "shared": true, through two sidecars on a real Redis or Redis Cluster."""

import re
import signal
import time
from collections import Counter

import pytest

from harness import run_cli, wait_until
from redis_servers import Cluster

SETTINGS = {"capacity": 1000, "shared": True}
MOST_LAG = 1  # Seconds, as docs/scaling-out.md states.


def pair(start, store, *flags, **settings):
    return [start("--store", store.url, *flags).cache("c", **SETTINGS | settings) for _ in range(2)]


def put_all(cache, keys):
    cache.post("put", {"entries": [{"key": key, "value": key} for key in keys]}).ok()


def outcomes(cache, keys):
    return Counter(r["result"] for r in cache.post("get", {"keys": keys}).ok().json["results"])


def named(prefix, count):
    return [f"{prefix}{i}" for i in range(count)]


def wait_for_trust(cache):
    wait_until(lambda: cache.status().get("filter_trusted"), "a trusted filter")


def test_it_answers_as_a_local_cache_does(start, redis):
    server = start("--store", redis.url)
    script = ["INIT 20 0.05", "PUT_CACHE a 1", "PUT_CACHE {b} two words", "GET a", "GET {b}",
              "GET c", "INVALIDATE a", "GET a", "FILL", "REBUILD", "GET a", "FILL", "STATS",
              "INIT 20 0.05", "GET {b}", "STATS"]
    shared = server.cache("shared", **SETTINGS)
    assert shared.commands(*script) == server.cache("local").commands(*script)
    assert shared.status()["source"] == redis.source


def test_a_batch_gets_values_of_any_size_whole(start, redis):
    server = start("--store", redis.url)
    sizes = [600_000, 0, 1, 1023, 1024, 1025, 600_000, 7, 600_000, 5]
    entries = [{"key": f"k{i}", "value": str(i) * size} for i, size in enumerate(sizes)]
    keys = {"keys": ["absent", *(entry["key"] for entry in entries)] * 2}
    replies = []
    for cache in (server.cache("shared", **SETTINGS), server.cache("local", capacity=1000)):
        cache.post("put", {"entries": entries}).ok()
        cache.commands("INVALIDATE k7")
        replies.append([r.get("value") for r in cache.post("get", keys).ok().json["results"]])
    assert replies[0] == replies[1] and replies[0][1:4] == ["0" * 600_000, "", "2"]


def test_absent_keys_cost_the_store_no_command(start, redis):
    a, b = pair(start, redis, fp_rate=1e-9)
    put_all(a, named("key", 500))
    wait_until(lambda: outcomes(b, named("key", 500)) == {"HIT": 500}, "the puts to be learnt")
    wait_for_trust(b)
    redis("CONFIG", "RESETSTAT")
    began = time.monotonic()
    assert outcomes(b, named("absent", 20_000)) == {"BLOOM_MISS": 20_000}
    for key in named("single", 200):
        assert b.server.get(f"{b.path}/keys/{key}").json == {"result": "BLOOM_MISS"}
    calls, seconds = redis.calls(), time.monotonic() - began + 1
    # What is left is each sidecar's upkeep, which goes by the clock.
    assert calls.pop("xrange", 0) <= 2 * 10 * seconds
    assert all(count <= 2 * seconds for count in calls.values()), calls
    assert redis.info("stats")["keyspace_misses"] == "0"


def test_a_put_is_seen_at_once_here_and_within_the_bound_elsewhere(start, start_redis):
    cluster = Cluster(start_redis)
    a, b = pair(start, cluster)
    keys = named("key", 10_000)
    for first in range(0, len(keys), 500):
        put_all(a, keys[first:first + 500])
        assert outcomes(a, keys[first:first + 500]) == {"HIT": 500}
    time.sleep(MOST_LAG)
    assert outcomes(b, keys) == {"HIT": len(keys)}
    assert all(node("DBSIZE") > 3000 for node in cluster.masters)
    wait_until(lambda: b.status()["saturation"] < 0.9, "the filter to grow")
    wait_for_trust(b)
    assert outcomes(b, named("absent", 5000))["MISS_BLOOM_FP"] < 75
    a.post("invalidate", {"keys": keys[:10]}).ok()
    assert outcomes(b, keys[:10])["HIT"] == 0

    # A scan could miss a key that is on the move, so no filter is built from one.
    source, target, _ = cluster.masters
    key = source("KEYS", "*/values/*")[0]
    slot = source("CLUSTER", "KEYSLOT", key)
    cluster.begin_move(slot, source, target)
    source("MIGRATE", "127.0.0.1", target.port, key, 0, 60_000)
    b.post("rebuild").refused(503, "moving")
    b.server.delete(b.path).refused(503, "moving")
    assert outcomes(b, keys[10:]) == {"HIT": len(keys) - 10}
    cluster.finish_move(slot, source, target)
    assert wait_until(lambda: b.post("rebuild").json.get("rebuilt"), "a rebuild") == len(keys) - 10


@pytest.mark.parametrize("damage", [("XTRIM", "MAXLEN", 1), ("DEL",)], ids=["trimmed", "evicted"])
def test_a_sidecar_that_missed_puts_asks_the_store_until_it_has_rebuilt(start, redis, damage):
    a, b = pair(start, redis)
    b.server.process.send_signal(signal.SIGSTOP)
    put_all(a, named("missed", 50))
    put_all(a, ["last"])
    redis(damage[0], *redis("KEYS", "*/puts/*"), *damage[1:])
    put_all(a, ["after"])
    time.sleep(MOST_LAG)
    b.server.process.send_signal(signal.SIGCONT)
    keys = [*named("missed", 50), "last", "after"]
    assert outcomes(b, keys) == {"HIT": 52}
    wait_for_trust(b)
    assert b.metric("rebuilds_total") >= 1
    assert outcomes(b, [*keys, "absent"]) == {"HIT": 52, "BLOOM_MISS": 1}


def test_a_sidecar_that_lost_its_link_does_not_guess(start, redis):
    cache = start("--store", redis.url, "--redis-timeout", "500ms").cache("c", **SETTINGS)
    put_all(cache, ["a"])
    redis.process.send_signal(signal.SIGSTOP)
    time.sleep(MOST_LAG)
    cache.post("get", {"keys": ["absent"]}).refused(503, "did not answer")
    redis.process.send_signal(signal.SIGCONT)
    wait_for_trust(cache)
    assert outcomes(cache, ["a", "absent"]) == {"HIT": 1, "BLOOM_MISS": 1}


def test_values_and_stats_survive_a_restart_and_a_ttl_is_kept(start, redis):
    cache = start("--store", redis.url).cache("c", ttl="1h", **SETTINGS)
    cache.commands("PUT_CACHE a 1", "GET a")
    assert 3500 < redis("TTL", "bloomgauge:c/values/a") <= 3600
    cache.server.put(f"{cache.path}/keys/brief?ttl=1ms", "v").ok()
    cache.server.restart()
    assert cache.commands("GET a") == ["HIT 1"]
    assert cache.status()["hits"] == 2
    assert outcomes(cache, ["brief"])["HIT"] == 0


def test_a_put_that_missed_a_reset_or_delete_is_not_lost_or_left(start, redis):
    a, b = pair(start, redis)
    put_all(a, ["old"])
    a.server.put(f"{a.path}?reset=true", SETTINGS | {"seed": 7}).ok()
    put_all(b, ["new"])
    wait_until(lambda: outcomes(a, ["new"]) == {"HIT": 1}, "the put to be learnt")
    assert outcomes(b, ["old", "new"])["HIT"] == 1
    a.server.delete(a.path).ok()
    b.server.put(f"{b.path}/keys/late", "v").refused(404)
    assert redis("KEYS", "*") == ["bloomgauge:c"]


def test_what_cannot_be_shared_is_refused_by_name(start, redis):
    server = start("--store", redis.url)
    for field, value in (("kind", "cuckoo"), ("when_full", "reject"), ("max_bytes", "1MiB")):
        server.put("/v1/caches/c", SETTINGS | {field: value}).refused(400, field)
    server.put("/v1/caches/c", SETTINGS | {"capacity": 1e12}).refused(507, "--max-memory")
    cache = server.cache("c", **SETTINGS)
    cache.patch(max_bytes=5).refused(400, "max_bytes")
    assert cache.patch(capacity=5000).ok().json["capacity"] == 5000


def test_a_full_store_leaves_no_value_that_only_some_sidecars_see(start, redis):
    one, other = pair(start, redis)
    used = int(redis.info("memory")["used_memory"])
    redis("CONFIG", "SET", "maxmemory", used + 600_000)
    keys = named("key", 200)
    one.post("put", {"entries": [{"key": key, "value": "v" * 10_000} for key in keys]}).refused(507)
    other.post("rebuild").ok()
    assert outcomes(one, keys)["HIT"] == outcomes(other, keys)["HIT"]
    redis("CONFIG", "SET", "maxmemory", 1)
    one.server.delete(one.path).ok()


@pytest.mark.heavy
def test_large_values_are_refused_before_they_are_all_fetched(start, redis):
    server = start("--store", redis.url, "--max-request-memory", "32MiB")
    cache = server.cache("c", **SETTINGS)
    server.put(f"{cache.path}/keys/large", "v" * 1_000_000).ok()
    assert outcomes(cache, ["large", "absent"] * 3)["HIT"] == 3
    cache.post("get", {"keys": ["large"] * 200}).refused(413, "--max-request-memory")
    with open(f"/proc/{server.process.pid}/status") as status:
        assert int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) < 100 * 1024


def test_a_local_cache_cannot_replace_a_shared_one(start, redis):
    server = start("--store", redis.url)
    shared = server.cache("c", **SETTINGS)
    exported = server.get(server.cache("local", capacity=10).path + "/export").body
    server.put(f"{shared.path}/import", exported).refused(409, "delete it first")
    server.put(f"{shared.path}?reset=true", {"capacity": 10}).refused(409, "delete it first")


def test_a_mistyped_flag_does_not_print_its_password():
    result = run_cli("--stroe=redis://user:SECRET@127.0.0.1:1")
    assert result.returncode == 1 and "--stroe" in result.stderr and "SECRET" not in result.stderr
