"""Filters with "shared": true, through two sidecars on a real Redis or Redis Cluster."""

import json
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import numbered, run_cli, wait_until
from monitoring import read_doc
from redis_servers import Cluster

SETTINGS = {"capacity": 1000, "fp_rate": 0.01, "shared": True}


def pair(start, store, **settings):
    """One filter, through each of two sidecars."""
    return [start("--store", store.url).filter("f", **SETTINGS | settings) for _ in range(2)]


def answers(named, action, lines, **options):
    return [line == "1" for line in named.post(action, lines, **options).ok().text.split()]


def is_serving(named):
    return named.post("check", numbered("key", 0, 200)).status == 200


def move_slots(cluster):
    """Yields after each move of a slot that holds keys, for ever."""
    while True:
        for source, target in zip(cluster.masters, cluster.masters[1:] + cluster.masters[:1]):
            for slot in sorted(cluster.slots_in_use(source))[:1]:
                cluster.begin_move(slot, source, target)
                cluster.finish_move(slot, source, target)
                yield


@pytest.mark.parametrize("migrating", [False, True], ids=["still", "migrating"])
@pytest.mark.parametrize("when_full", ["grow", "rotate"])
def test_two_sidecars_race_over_the_same_keys_to_ten_times_the_capacity(
        start, start_redis, when_full, migrating):
    capacity, step, batch = 12_500, 6250, 625
    cluster = Cluster(start_redis)
    sides = pair(start, cluster, capacity=capacity, when_full=when_full)
    moves = move_slots(cluster)

    def add_all(named, first):
        """Returns the keys that it was told are new."""
        new = []
        for start_at in random.sample(range(first, first + step, batch), step // batch):
            seen = answers(named, "add", numbered("key", start_at, batch))
            new += [start_at + i for i in range(batch) if not seen[i]]
        return new

    new = Counter()
    with ThreadPoolExecutor(2) as pool:
        for turn, first in enumerate(range(0, 10 * capacity, step)):
            racers = [pool.submit(add_all, named, first) for named in sides]
            if migrating and turn % 2:
                next(moves)
            for racer in racers:
                new.update(racer.result())
            oldest_promised = max(0, first + step - capacity)
            assert all(answers(sides[turn % 2], "check", numbered("key", oldest_promised, step)))

    assert max(new.values()) == 1
    assert len(new) > 10 * capacity * 0.99
    held = 10 * capacity if when_full == "grow" else capacity
    assert sides[0].count_seen("check", numbered("key", 10 * capacity - held, held)) == held
    measured = sides[1].count_seen("check", numbered("absent", 0, 40_000)) / 40_000
    status = sides[1].status()
    assert status["estimated_fp_rate"] <= 0.01
    assert measured == pytest.approx(status["estimated_fp_rate"], abs=0.0022)
    wait_until(lambda: sides[0].status()["distinct_keys"] == pytest.approx(10 * capacity, rel=0.03),
               "the count")

    event = {"grow": "filter_grew", "rotate": "filter_rotated"}[when_full]
    wins = Counter((e["shard"], e["generation"]) for n in sides for e in n.server.events(event))
    assert len(wins) >= 20 and max(wins.values()) == 1
    if migrating:
        assert any(name.startswith("errorstat_MOVED")
                   for node in cluster.masters for name in node.info("errorstats"))
    elif when_full == "grow":
        assert all(node("DBSIZE") for node in cluster.masters)


def test_a_slot_that_stays_half_moved_is_refused_and_one_wholly_moved_is_followed(
        start, start_redis):
    cluster = Cluster(start_redis)
    server = start("--store", cluster.url, "--redis-timeout", "1s")
    named = server.filter("f", **SETTINGS | {"when_full": "reject"})
    named.add("a")
    [(source, keys)] = [(n, keys) for n in cluster.masters if (keys := n("KEYS", "*{f/0}*"))]
    target = next(node for node in cluster.masters if node is not source)
    cluster.begin_move(source("CLUSTER", "KEYSLOT", keys[0]), source, target)
    table = next(key for key in keys if "/bits/" in key)
    source("MIGRATE", "127.0.0.1", target.port, table, 0, 60_000)
    named.post("check", "a\n").refused(503, "being moved")
    source("MIGRATE", "127.0.0.1", target.port, "", 0, 60_000, "KEYS", *keys)
    wait_until(lambda: is_serving(named), "the slot's new node")
    assert named.add("a", "b") == [True, False]


def test_service_resumes_after_a_master_is_killed_and_its_replica_promoted(start, start_redis):
    cluster = Cluster(start_redis, with_replica=True)
    a, b = pair(start, cluster)
    a.post("add", numbered("key", 0, 5000)).ok()
    master = cluster.masters[0]  # The one that the sidecars were told of.
    assert master("KEYS", "*/bits/*")
    offset = int(master.info("replication")["master_repl_offset"])
    wait_until(lambda: cluster.replica.info("replication")["master_link_status"] == "up"
               and int(cluster.replica.info("replication")["slave_repl_offset"]) >= offset,
               "replication")
    master.kill()
    b.post("add", numbered("more", 0, 1000)).refused(503, master.source)
    cluster.replica("CLUSTER", "FAILOVER", "FORCE")
    wait_until(lambda: is_serving(a) and is_serving(b), "the promotion", pause=0.05)
    assert b.count_seen("check", numbered("key", 0, 5000)) == 5000
    assert a.count_seen("add", numbered("more", 0, 1000)) < 30
    wait_until(lambda: a.server.metrics().get("source_up") == 1, "the gauge")


def test_a_second_sidecar_joins_or_is_told_the_difference(start, redis):
    a, b = start("--store", redis.url), start("--store", redis.url)
    settings = SETTINGS | {"seed": "random"}
    assert a.put("/v1/filters/f", settings).status == 201
    b.put("/v1/filters/f", settings | {"capacity": 5}).refused(409, "other settings")
    b.put("/v1/caches/f", settings).refused(409, "name of a filter")
    b.get("/v1/filters/f").refused(404)
    assert b.put("/v1/filters/f", settings).status == 200
    assert a.filter("f").add("x", "y", "x") == [False, False, True]
    assert b.filter("f").check("x", "z") == [True, False]
    assert len(b.get("/v1/filters/f/skips?key=x").ok().json["skips"]) == 1
    assert a.filter("f").metric("items", source=redis.source) == 2


def test_racing_creations_make_one_filter(start, redis):
    servers = [start("--store", redis.url) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        for name in range(10):
            replies = pool.map(lambda server: server.put(f"/v1/filters/{name}", SETTINGS), servers)
            assert sorted(reply.status for reply in replies) == [200, 201]
    assert len(redis("KEYS", "*/state")) == 10 * 16


def test_the_manuals_user_has_all_that_is_needed(start, redis):
    redis(*re.search(r"^ACL SETUSER .*", read_doc("scaling-out"), re.MULTILINE)[0].split())
    server = start("--store", f"redis://bloomgauge:PASSWORD@{redis.source}/2")
    named = server.filter("f", when_full="rotate", **SETTINGS)
    named.post("add", numbered("key", 0, 5000), headers={"Idempotency-Key": "a"}).ok()
    server.delete(named.path).ok()
    cache = server.cache("c", **SETTINGS)
    assert cache.commands("PUT_CACHE a 1", "GET a", "REBUILD") == ["OK", "HIT 1", "OK rebuilt=1"]
    assert redis("ACL", "LOG") == []


def test_what_cannot_be_shared_is_refused_by_name(start, redis):
    server = start("--store", redis.url)
    server.put("/v1/filters/f", SETTINGS | {"kind": "cuckoo"}).refused(400, "kind cuckoo")
    server.put("/v1/filters/f", SETTINGS | {"capacity": 1e12}).refused(507, "one string")
    redis("CONFIG", "SET", "maxmemory", "20mb")
    server.put("/v1/filters/f", SETTINGS | {"capacity": 1e8}).refused(507, "maxmemory")
    assert redis("DBSIZE") == 0
    named = server.filter("f", **SETTINGS)
    named.post("remove", "a\n").refused(409, "bloom")
    server.get(f"{named.path}/export").refused(409, "shared")


def test_a_store_out_of_memory_refuses_adds_and_answers_checks(start, redis):
    named = start("--store", redis.url).filter("f", **SETTINGS)
    named.add("a")
    redis("CONFIG", "SET", "maxmemory", 1)
    named.post("add", "b\n").refused(507, "maxmemory")
    assert named.check("a", "b") == [True, False]
    assert named.metric("refusals_total") == 1


def test_reject_takes_its_capacity_and_a_refused_batch_adds_nothing_to_its_shard(start, redis):
    server = start("--store", redis.url)
    tiny = server.filter("tiny", capacity=3, fp_rate=1e-6, when_full="reject", shared=True)
    tiny.post("add", {"keys": list("abcde")}).refused(507, "capacity")
    assert tiny.status()["fill"] == 0
    assert tiny.add(*"abca") == [False, False, False, True]
    assert tiny.add("b") == [True]
    large = server.filter("large", **SETTINGS | {"capacity": 20_000, "when_full": "reject"})
    large.post("add", numbered("key", 0, 20_000)).ok()
    large.post("add", numbered("key", 20_000, 5000)).refused(507, "shard")


def test_the_gauges_tell_the_truth_at_twenty_times_the_capacity(start, redis):
    a, b = pair(start, redis, when_full="saturate")
    a.post("add", numbered("key", 0, 20_000)).ok()
    wait_until(lambda: b.status()["n"] == pytest.approx(20_000, rel=0.03), "the count")
    status = b.status()
    assert status["estimated_fp_rate"] > 0.99 and status["health"] == "critical"
    [table] = redis("KEYS", "*/bits/*")
    assert status["fill"] == redis("BITCOUNT", table) / status["m"]
    b.patch(when_full="grow").refused(409, "no budget")
    assert b.post("rotate", {"capacity": 50_000}).ok().json["dropped_keys"] > 19_000
    assert a.add("key0") == [False]


def test_a_patch_under_load_keeps_every_key_and_reaches_the_other_sidecar(start, redis):
    a, b = pair(start, redis, capacity=20_000, when_full="reject")
    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(lambda: [b.post("add", numbered("key", i, 100)).ok()
                                    for i in range(0, 15_000, 100)])
        a.patch(capacity=100_000).ok()
        load.result()
    b.post("add", numbered("key", 15_000, 20_000)).ok()
    assert a.count_seen("check", numbered("key", 0, 35_000)) == 35_000
    wait_until(lambda: b.status()["settings"]["capacity"] == 100_000, "the new settings")


def test_a_window_forgets_and_frees_the_store(start, redis):
    a, b = pair(start, redis, window="1h")
    a.add("old")
    a.patch(window="1s").ok()
    wait_until(lambda: b.check("old") == [False], "the window to end", pause=0.05)
    assert not any(redis("BITCOUNT", key) for key in redis("KEYS", "*/bits/*"))


def test_a_repeat_through_another_sidecar_gets_the_first_reply(start, redis):
    a, b = pair(start, redis)
    lines, headers = numbered("key", 0, 5000), {"Idempotency-Key": "batch-1"}
    first = answers(a, "add", lines, headers=headers)
    assert sum(first) < 100
    assert answers(b, "add", lines, headers=headers) == first
    b.post("add", "other\n", headers=headers).refused(422, "Idempotency-Key")
    assert b.metric("adds_total") == 0


def test_a_repeat_completes_a_batch_that_failed_half_way(start, redis):
    a, b = pair(start, redis, capacity=10_000, when_full="reject")
    lines, headers = numbered("key", 0, 15_000), {"Idempotency-Key": "batch-1"}
    a.post("add", lines, headers=headers).refused(507)
    assert b.count_seen("check", lines) > 5000
    a.patch(when_full="grow").ok()
    assert sum(answers(b, "add", lines, headers=headers)) < 150
    assert b.count_seen("check", lines) == 15_000


@pytest.mark.parametrize("pattern", ["*{f/3}*/bits/*", "*{f/3}*/state", "bloomgauge:f", "*"])
def test_lost_data_is_never_read_as_empty(start, redis, pattern):
    a, b = pair(start, redis)
    a.post("add", numbered("key", 0, 200)).ok()
    redis("DEL", *redis("KEYS", pattern))
    wait_until(lambda: b.metric("filter_unavailable") == 1, "the loss to be found")
    for action in ("check", "add"):
        b.post(action, numbered("key", 0, 200)).refused(503, "has lost", "reset=true")
    b.server.restart().put(b.path, SETTINGS).refused(503, "has lost")
    a.server.put(f"{a.path}?reset=true", SETTINGS).ok()
    assert b.add("key0") == [False]
    assert len(redis("KEYS", "*/state")) == 16


def test_a_filter_made_anew_after_a_flush_does_not_pass_for_the_old_one(start, redis):
    old = start("--store", redis.url).filter("f", **SETTINGS)
    old.add("a")
    redis("FLUSHALL")
    start("--store", redis.url).filter("f", **SETTINGS)
    old.post("check", "a\n").refused(503, "earlier contents")


def test_a_reset_or_delete_through_one_sidecar_holds_for_all(start, redis):
    a, b = pair(start, redis)
    b.add("x")
    a.server.put(f"{a.path}?reset=true", SETTINGS | {"seed": 7}).ok()
    assert b.add("x") == [False]
    assert a.check("x") == [True]
    a.server.delete(a.path).ok()
    b.post("check", "x\n").refused(404)
    assert redis("KEYS", "*") == ["bloomgauge:f"]
    wait_until(lambda: not list(b.server.data.glob("*.filter")), "its file to go")
    assert b.server.put(b.path, SETTINGS).status == 201


def test_a_store_that_is_down_gives_503_until_it_is_back(start, redis, tmp_path):
    config = tmp_path / "config.json"
    config.write_text("{}")
    server = start("--store", redis.url, "--config", config)
    named = server.filter("f", **SETTINGS)
    named.add("a")
    redis("SAVE")
    redis.kill()
    named.post("check", "a\n").refused(503, redis.source)
    server.delete(named.path).refused(503)
    assert server.filter("local", capacity=10, fp_rate=0.01).add("a") == [False]

    config.write_text(json.dumps({"filters": {"later": SETTINGS}}))
    server.restart(crash=True)
    for name in ("f", "later"):
        server.filter(name).post("add", "a\n").refused(503, redis.source)
    assert named.metric("filter_unavailable") == 1
    assert json.loads(run_cli("inspect", server.data / "f.filter").stdout)["sound"]
    redis.start()
    assert named.check("a", "b") == [True, False]
    assert server.filter("later").add("a") == [False]
