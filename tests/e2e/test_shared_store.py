"""What sharing asks of the store, and what happens when the store or a sidecar falls short."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

import pytest

from harness import free_port, numbered, run_cli, wait_until
from monitoring import read_doc
from redis_servers import KvrocksWithNamespaces
from sidecars import (CACHE, DURABLE, FILTER, IMPATIENT, MeddlingProxy, answers, caches, fill,
                      filters, frozen, holds, probe, rollbacks, sidecars, values, wait_for_refusal,
                      wait_for_service)
from test_redis_client import tls_flags
from test_shared_migration import assert_whole, join_all, load_sample
from wire import MIB

LEAST_USER = (
    "ACL SETUSER bloomgauge on >PASSWORD ~bloomgauge:* +xadd +xrange +xtrim +get +set +del +exists "
    "+pexpire +persist +hget +hmget +hset +eval +time +info +role +ping +select +asking "
    "+cluster|slots +cluster|nodes +scan +unlink +getrange +strlen +pttl +pfcount +hdel")
MANUALS_USER = re.search(r"^ACL SETUSER .*", read_doc("scaling-out"), re.MULTILINE)[0]


def stored_bytes(redis):
    return sum(redis("MEMORY", "USAGE", key, "SAMPLES", 0) or 0 for key in redis("KEYS", "*"))


def test_the_store_stays_bounded_and_sidecars_catch_up_past_a_trim(start, redis):
    servers = sidecars(start, redis, count=3)
    a, stopped, paused = caches(servers)
    a.commands("PUT_CACHE invalidated 1")
    assert values(paused, "invalidated") == ["1"]
    stopped.server.stop()
    with frozen(paused.server):
        a.commands("INVALIDATE invalidated", "PUT_CACHE early 2")
        for turn in range(34):
            a.server.put(f"{a.path}/keys/large", f"{turn:{MIB}}").ok()
        wait_until(lambda: stored_bytes(redis) < 6 * MIB, "a trim", pause=0.1)
        a.commands("PUT_CACHE late 3")
    stopped.server.start()
    wait_for_service(stopped, paused)
    for cache in (stopped, paused):
        assert values(cache, "invalidated", "early", "late", "large") == [
            None, "2", "3", f"{33:{MIB}}"]
    assert not any(server.events("store_went_back") for server in servers)


def test_a_lost_piece_of_the_snapshot_is_put_back(start, redis):
    first, second = sidecars(start, redis)
    [a] = filters([first], capacity=1e6)
    fill(a, "key", 500)
    redis("DEL", redis("KEYS", "*/snapshot/*")[0])
    settings = FILTER | {"capacity": 1e6}
    second.put(a.path, settings).refused(503, "lost part of the snapshot")
    wait_until(lambda: second.put(a.path, settings).status == 200, "the piece", pause=0.1)
    assert holds(second.filter("f"), "key", 500)


def test_health_warns_of_a_store_that_evicts_or_does_not_persist(start, start_redis):
    redis = start_redis(*DURABLE)
    server = start("--store", redis.url)
    shared, local = server.filter("f", **FILTER), server.filter("local", capacity=10, fp_rate=0.1)
    assert shared.status()["health"] == "ok"
    for setting, advice in [
            (("maxmemory", "1gb", "maxmemory-policy", "volatile-lru"), "noeviction"),
            (("maxmemory-policy", "noeviction", "appendonly", "no"), "appendonly")]:
        redis("CONFIG", "SET", *setting)
        wait_until(lambda: advice in shared.status()["advice"], advice, 10, pause=0.05)
        assert (shared.status()["health"], local.status()["health"]) == ("warning", "ok")


def test_a_store_that_evicts_cannot_change_the_reply_to_a_repeat(start, start_redis):
    redis = start_redis("--maxmemory", "8mb", "--maxmemory-policy", "volatile-lru")
    servers = sidecars(start, redis)
    [a] = filters(servers[:1])
    lines, headers = numbered("key", 0, 500), {"Idempotency-Key": "batch-1"}
    first = answers(a, "add", lines, headers=headers)
    for i in range(200):
        redis("SET", f"other{i}", "v" * 100_000, "EX", 3600)
    assert int(redis.info("stats")["evicted_keys"]) > 100
    [b] = filters(servers[1:])
    assert answers(b, "add", lines, headers=headers) == first == [False] * 500


def test_a_full_store_refuses_writes_but_not_reads_or_a_delete(start, redis):
    servers = sidecars(start, redis)
    (a, b), (cache, other_cache) = filters(servers), caches(servers)
    a.add("a")
    cache.commands("PUT_CACHE key old")
    cache.server.put(f"{cache.path}/keys/brief?ttl=300ms", "v").ok()
    redis("CONFIG", "SET", "maxmemory", 1)
    a.post("add", "b\n").refused(507, "maxmemory")
    assert a.metric("refusals_total") == 1 and a.status()["health"] == "critical"
    cache.server.put(f"{cache.path}/keys/key", "new").refused(507, "maxmemory")
    a.server.put("/v1/filters/other", FILTER).refused(507, "maxmemory")
    assert a.check("a", "b") == b.check("a", "b") == [True, False]
    assert values(cache, "key") == values(other_cache, "key") == ["old"]
    wait_until(lambda: values(other_cache, "brief") == [None], "the expiry", 10)
    b.server.restart()
    wait_for_service(b)
    assert b.check("a", "b") == [True, False]

    cache.server.delete(cache.path).ok()
    wait_for_service(other_cache)
    probe(other_cache).refused(404)
    redis("CONFIG", "SET", "maxmemory", 0)
    assert a.add("b") == [False] and b.check("b") == [True]


def test_a_filter_too_large_for_the_store_leaves_nothing_there(start, start_redis):
    redis = start_redis("--maxmemory", "8mb")
    server = start("--store", redis.url)
    server.put("/v1/filters/f", FILTER | {"capacity": 1e12}).refused(507, "--max-memory")
    local = server.filter("f", **FILTER | {"capacity": 3e6, "shared": False})
    fill(local, "key", 5000)
    local.patch(shared=True).refused(507, "maxmemory")
    assert redis("KEYS", "*/snapshot/*") == []
    assert server.put("/v1/filters/small", FILTER).status == 201


def test_a_request_for_more_memory_than_there_is_harms_no_sidecar(start, redis):
    servers = sidecars(start, redis, "--max-memory", "16MiB")
    (a, b), (cache, other_cache) = filters(servers, when_full="rotate"), caches(servers)
    a.add("key")
    cache.commands("PUT_CACHE key 1")
    a.patch(capacity=1e9).refused(507, "--max-memory")
    a.post("rotate", {"capacity": 1e9}).refused(507, "--max-memory")
    a.server.put(f"{a.path}?reset=true", FILTER | {"capacity": 1e9}).refused(507, "--max-memory")
    cache.patch(capacity=1e9).refused(507, "--max-memory")
    puts = (cache.server.put(f"{cache.path}/keys/{i}", "v" * MIB) for i in range(20))
    next(put for put in puts if put.status != 200).refused(507, "--max-memory")
    assert a.check("key") == b.check("key") == [True]
    assert values(cache, "key") == values(other_cache, "key") == ["1"]


def test_a_sidecar_with_too_little_memory_refuses_and_the_others_go_on(start, redis):
    large = start("--store", redis.url)
    small = start("--store", redis.url, "--max-memory", "8MiB")
    filters([large], "large", capacity=2e6)
    small.put("/v1/filters/large", FILTER | {"capacity": 2e6}).refused(507, "--max-memory")

    a, b = filters([large, small])
    b.add("early")
    a.patch(capacity=2e6).ok()
    assert a.add("late") == [False]
    wait_for_refusal(b, "--max-memory")
    assert b.status()["health"] == "critical"
    small.flags[-1] = "64MiB"
    small.restart()
    wait_for_service(b)
    assert b.check("early", "late") == [True, True]


def test_a_store_that_is_down_gives_503_until_it_is_back(start, redis, tmp_path):
    config = tmp_path / "config.json"
    config.write_text("{}")
    server = start("--store", redis.url, "--config", config, *IMPATIENT)
    named = server.filter("f", **FILTER)
    named.add("a")
    redis("SAVE")
    redis.kill()
    probe(named).refused(503, redis.source)
    server.delete(named.path).refused(503)
    assert server.filter("local", capacity=10, fp_rate=0.01).add("a") == [False]

    config.write_text(json.dumps({"filters": {"later": FILTER}, "caches": {"c": CACHE}}))
    server.restart(crash=True)
    all_named = (named, server.filter("later"), server.cache("c"))
    for each in all_named:
        wait_for_refusal(each, redis.source)
        assert each.metric("filter_unavailable") == 1
    assert json.loads(run_cli("inspect", server.data / "f.filter").stdout)["sound"]
    redis.start()
    wait_for_service(*all_named)
    assert named.check("a", "b") == [True, False]
    assert server.filter("later").add("a") == [False]
    assert server.cache("c").commands("PUT_CACHE a 1", "GET a") == ["OK", "HIT 1"]


def test_a_frozen_store_holds_up_no_local_filter(start, redis):
    server = start("--store", redis.url, "--redis-timeout", "1h")
    shared = [server.filter(f"f{i}", **FILTER) for i in range(8)]
    sent = threading.Semaphore(0)

    def add(i):
        sent.release()
        return shared[i % 8].count_seen("add", numbered(f"{i}-", 0, 1 + i % 2 * 2000))

    with ThreadPoolExecutor(48) as pool:
        with frozen(redis):
            waiting = [pool.submit(add, i) for i in range(48)]
            for _ in waiting:
                sent.acquire()
            local = server.filter("local", capacity=1e5, fp_rate=1e-9)
            assert local.add("a") == [False]
            fill(local, "key", 50_000)
            server.get(f"{local.path}/export").ok()
            assert local.metric("adds_total") == 50_001
            assert not any(each.done() for each in waiting)
        assert [each.result() for each in waiting] == [0] * 48


@pytest.mark.parametrize("is_frozen", [False, True], ids=["well", "frozen"])
def test_a_stop_under_load_is_clean_and_keeps_what_was_acknowledged(start, redis, is_frozen):
    server = start("--store", redis.url, *IMPATIENT)
    named, acknowledged = server.filter("f", **FILTER), []

    def add_until_refused(worker):
        with suppress(OSError, HTTPException):
            for key in (f"{worker}-{i}" for i in range(100_000)):
                if server.put(f"{named.path}/keys/{key}").status != 200:
                    return
                acknowledged.append(key)

    with ThreadPoolExecutor(4) as pool:
        loads = pool.map(add_until_refused, range(4))
        wait_until(lambda: len(acknowledged) > 50, "the load")
        with frozen(*[redis] * is_frozen):
            server.stop()
        list(loads)
    server.start()
    wait_for_service(named)
    assert all(named.check(*acknowledged))
    assert rollbacks([server], "unconfirmed") == rollbacks([server], "lost") == 0


@pytest.mark.parametrize("user", [LEAST_USER, MANUALS_USER], ids=["least", "manual"])
def test_a_restricted_user_has_all_that_is_needed(start, redis, user):
    load_sample(redis)
    redis(*user.split())
    server = start("--store", f"redis://bloomgauge:PASSWORD@{redis.source}")
    join_all(server)
    named = server.filter("f", **FILTER | {"shared": False})
    named.patch(shared=True).ok()
    named.add("a")
    redis("FLUSHALL")
    assert_whole(server)
    named.post("merge", server.get(f"{named.path}/export").ok().body).ok()
    named.patch(shared=False).ok()
    server.cache("values").commands("INIT 10 0.1")
    server.delete("/v1/caches/values").ok()
    assert redis("ACL", "LOG") == []


def test_a_password_is_used_and_never_shown(start, start_redis):
    redis = start_redis("--requirepass", "s3cret")
    redis("ACL", "SETUSER", "me", "on", ">s3cret,@/", "~*", "+@all")
    server = start(f"--store=redis://me:s3cret%2C%40%2F@{redis.source}/3")
    assert server.filter("f", **FILTER).add("a") == [False]
    assert list(redis.info("keyspace")) == ["db3"]
    refused = start("--store", f"redis://:s3cret-not@{redis.source}")
    reply = refused.put("/v1/caches/c", CACHE).refused(503, "password")
    mistyped = run_cli(f"--stroe=redis://me:s3cret@{redis.source}")
    assert mistyped.returncode == 1 and "--stroe" in mistyped.stderr
    assert "s3cret" not in "".join([
        server.log, refused.log, reply.text, mistyped.stderr, server.get("/metrics").text,
        server.get("/v1/filters").text, Path(f"/proc/{server.process.pid}/cmdline").read_text()])


def test_tls_carries_large_values_and_is_verified(start, start_redis, tmp_path):
    flags, certificate = tls_flags(tmp_path, "IP:127.0.0.1")
    port = free_port()
    start_redis("--tls-port", port, *flags)
    url, value = f"rediss://127.0.0.1:{port}", "v" * 8_000_000
    a, b = caches([start("--store", url, "--redis-ca", certificate) for _ in range(2)])
    a.server.put(f"{a.path}/keys/large", value).ok()
    assert values(b, "large") == [value]
    start("--store", url, *IMPATIENT).put(a.path, CACHE).refused(503, "self-signed")


def test_a_store_that_refuses_cluster_and_info_is_a_single_server(start, start_redis):
    redis = start_redis("--rename-command", "CLUSTER", "", "--rename-command", "INFO", "")
    with MeddlingProxy(redis) as proxy:  # It refuses in the words of Redis Cloud.
        proxy.meddle = lambda reply: re.sub(
            rb"-ERR unknown command[^\r]*", b"-ERR command is not allowed", reply)
        a, b = filters(sidecars(start, proxy))
        assert a.add("key") == [False] and b.check("key") == [True]


def test_a_kvrocks_namespace_can_be_the_store(start, start_redis):
    kvrocks = start_redis("--requirepass", "admin", kind=KvrocksWithNamespaces)
    kvrocks("NAMESPACE", "ADD", "team", "token")
    a, b = filters([start("--store", f"redis://:token@{kvrocks.source}") for _ in range(2)])
    assert a.add("key") == [False] and b.check("key") == [True]
    a.server.delete(a.path).ok()
    probe(b).refused(404)
