"""Filters with "shared": true, through several sidecars on a real Redis or Redis Cluster."""

import itertools
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import numbered, wait_until
from redis_servers import Cluster
from sidecars import (DURABLE, FILTER, answers, fill, filters, holds, probe, sidecars,
                      wait_for_service)
from test_clock import DAY, wall  # noqa: F401

FIGURES = ("n", "capacity", "m", "k", "generations", "fill", "estimated_fp_rate", "distinct_keys")


@pytest.fixture
def redis(start_redis):
    return start_redis(*DURABLE)


def figures(named):
    status = named.status()
    if (status["settings"]["kind"], status["settings"]["when_full"]) == ("exact", "grow"):
        status["capacity"] = None  # It follows each sidecar's free memory and disk.
    return {field: status[field] for field in FIGURES}


def random_request(dice):
    """The method, the end of the path and the body."""
    keys = [f"key{dice.randrange(600)}" for _ in range(dice.choice([1, 5, 40]))]
    return dice.choices([
        ("POST", "/add", {"keys": keys}),
        ("POST", "/add?only=new", {"keys": keys}),
        ("PUT", f"/keys/{keys[0]}", None),
        ("POST", "/check", {"keys": keys}),
        ("POST", "/remove", {"keys": keys[:5]}),
        ("POST", "/rotate", {"capacity": dice.choice([100, 150])}),
        ("PATCH", "", {"capacity": dice.choice([80, 200])}),
    ], [10, 4, 2, 6, 3, 1, 1])[0]


def test_every_kind_and_policy_answers_as_a_local_filter_does(start, servers):
    alone = start()
    choices = itertools.product(("bloom", "counting", "cuckoo", "exact"),
                                ("grow", "rotate", "reject", "saturate"), (None, "1h"))
    for seed, (kind, when_full, window) in enumerate(choices):
        path = f"/v1/filters/{kind}-{when_full}-{window}"
        settings = {"capacity": 100, "kind": kind, "when_full": when_full, "window": window,
                    "seed": seed} | ({} if kind == "exact" else {"fp_rate": 0.05})
        created = alone.put(path, settings).status
        assert servers[0].put(path, settings | {"shared": True}).status == created, path
        if created != 201:
            continue
        dice = random.Random(seed)
        for step in range(30):
            if step == 10:  # The second sidecar has to catch up.
                servers[1].put(f"{path}?if_absent=true", settings | {"shared": True}).ok()
            method, end, body = random_request(dice)
            local, shared = (server.request(method, path + end, body)
                             for server in (alone, servers[step >= 10 and step % 2]))
            assert shared.status == local.status, (path, step, shared.text, local.text)
            for field in ("seen", "keys", "removed", "dropped_keys", "detail"):
                assert shared.json.get(field) == local.json.get(field), (path, step)
        local, *shared = (figures(each.filter(path.split("/")[-1])) for each in (alone, *servers))
        assert shared == [local, local], path


def next_move(cluster, name):
    """The slot of the filter's log, its master, and another master."""
    source = cluster.master_of(name)
    target = cluster.masters[cluster.masters.index(source) - 1]
    return source("CLUSTER", "KEYSLOT", name), source, target


def test_racing_adds_read_new_once_while_the_filter_grows_and_slots_move(start, start_redis):
    cluster = Cluster(start_redis)
    servers = sidecars(start, cluster, count=3)
    sides = filters(servers)
    step, batch, total = 2500, 50, 7500

    def add_all(named, first):
        """Returns the keys that it was told are new."""
        new = []
        for start_at in range(first, first + step, batch):
            seen = answers(named, "add", numbered("key", start_at, batch))
            new += [start_at + i for i in range(batch) if not seen[i]]
        return new

    new = Counter()
    with ThreadPoolExecutor(6) as pool:
        for first in range(0, total, step):
            racers = [pool.submit(add_all, named, first) for named in sides * 2]
            cluster.move(*next_move(cluster, "f"))
            for racer in racers:
                new.update(racer.result())
    assert new == Counter(range(total))
    assert all(holds(named, "key", total) for named in sides)
    assert sides[0].status()["n"] == pytest.approx(total, rel=0.02)
    assert any({"errorstat_MOVED", "errorstat_ASK"} & node.info("errorstats").keys()
               for node in cluster.masters)

    # A slot that stays half moved does not stop the service.
    slot, source, target = next_move(cluster, "f")
    cluster.begin_move(slot, source, target)
    source("MIGRATE", "127.0.0.1", target.port, "bloomgauge:{f}/log", 0, 60_000)
    assert sides[0].add("key0", "late") == [True, False]
    assert sides[1].check("late") == [True]
    cluster.finish_move(slot, source, target)

    fill(*filters(servers[:1], "large", capacity=5e6, shared=False), "key", 5000)
    servers[0].filter("large").patch(shared=True).ok()
    assert sum(bool(node("KEYS", "bloomgauge:large/snapshot/*")) for node in cluster.masters) > 1


def test_a_check_sees_every_add_and_remove_acknowledged_before_it(servers):
    sides = filters(servers, kind="counting")

    def hand_over(worker):
        for turn in range(50):
            key, writer, reader = f"{worker}-{turn}", sides[turn % 2], sides[1 - turn % 2]
            assert writer.add(key) == [False] and reader.check(key) == [True]
            writer.post("remove", {"keys": [key]}).ok()
            assert reader.check(key) == [False]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(hand_over, range(4)))


def test_a_second_sidecar_joins_or_is_told_the_difference(servers, redis):
    a, b = servers
    settings = FILTER | {"seed": "random"}
    assert a.put("/v1/filters/f", settings).status == 201
    b.put("/v1/filters/f", settings | {"capacity": 5}).refused(409, "other settings")
    b.put("/v1/caches/f", settings).refused(409, "name of a filter")
    b.get("/v1/filters/f").refused(404)
    assert b.put("/v1/filters/f", settings).status == 200
    assert a.filter("f").add("x", "y", "x") == [False, False, True]
    assert b.filter("f").check("x", "z") == [True, False]
    assert len(b.get("/v1/filters/f/skips?key=x").ok().json["skips"]) == 1
    assert b.filter("f").metric("items", source=redis.source) == 2
    assert b.filter("f").metric("adds_total") == 0  # Counters are each sidecar's own.


def test_racing_creations_make_one_filter(servers, redis):
    with ThreadPoolExecutor(2) as pool:
        for name in map(str, range(10)):
            replies = pool.map(lambda each: each.put(f"/v1/filters/{name}", FILTER), servers)
            assert sorted(reply.status for reply in replies) == [200, 201]
            assert [each.filter(name).add("a") for each in servers] == [[False], [True]]
    assert len(redis("KEYS", "*/snapshot/*")) == 10


def test_a_repeat_through_any_sidecar_gets_the_first_reply(start, redis, servers):
    a, b = filters(servers, kind="counting")
    lines, headers = numbered("key", 0, 500), {"Idempotency-Key": "batch-1"}
    with ThreadPoolExecutor(2) as pool:
        replies = pool.map(lambda named: answers(named, "add", lines, headers=headers), (a, b))
        assert list(replies) == [[False] * 500] * 2
    b.post("add", "other\n", headers=headers).refused(422, "Idempotency-Key")
    [late] = filters(sidecars(start, redis, count=1), kind="counting")
    assert answers(late, "add", lines, headers=headers) == [False] * 500
    for named in (a, b):
        removal = named.post("remove", {"keys": ["key0"]}, headers={"Idempotency-Key": "batch-2"})
        assert removal.ok().json["removed"] == [True]
    assert late.check("key0", "key1") == [False, True]


def test_a_batch_that_is_refused_adds_nothing_and_can_be_repeated(servers):
    a, b = filters(servers, when_full="reject")
    lines, headers = numbered("key", 0, 1500), {"Idempotency-Key": "batch-1"}
    a.post("add", lines, headers=headers).refused(507, "capacity")
    assert b.count_seen("check", lines) == 0
    a.patch(when_full="grow").ok()
    assert not any(answers(b, "add", lines, headers=headers))
    assert holds(a, "key", 1500)


def test_the_gauges_of_a_saturated_filter_are_true_and_the_runbook_cures_it(servers):
    a, b = filters(servers, fp_rate=0.01, when_full="saturate")
    fill(a, "key", 20_000)
    b.post("check", numbered("absent", 0, 20_000)).ok()
    status = b.status()
    assert status["n"] == pytest.approx(20_000, rel=0.03) and status["health"] == "critical"
    assert status["estimated_fp_rate"] > 0.99 and status["measured_fp_rate"] > 0.9
    b.patch(when_full="grow").refused(409, "no budget")
    b.server.put("/v1/filters/old/import", b.server.get(f"{b.path}/export").ok().body).ok()
    assert holds(b.server.filter("old"), "key", 20_000)
    assert b.post("rotate", {"capacity": 50_000}).ok().json["dropped_keys"] > 19_000
    assert a.add("key0") == [False]
    assert a.status()["health"] == "ok"


def test_patches_under_load_keep_every_key_and_both_hold(servers):
    a, b = filters(servers, capacity=8000, when_full="reject")
    with ThreadPoolExecutor(2) as pool:
        load = pool.submit(lambda: [b.post("add", numbered("key", i, 100)).ok()
                                    for i in range(0, 6000, 100)])
        other = pool.submit(b.patch, skip_log="off")
        a.patch(capacity=20_000).ok()
        other.result().ok()
        load.result()
    b.post("add", numbered("key", 6000, 6000)).ok()
    for named in (a, b):
        assert holds(named, "key", 12_000)
        assert named.status()["settings"].items() >= {"capacity": 20_000, "skip_log": "off"}.items()


def test_a_window_goes_by_the_stores_clock(start, redis, wall):  # noqa: F811
    wall.set(DAY)
    servers = [start("--store", redis.url), start("--store", redis.url, env=wall.env)]
    a, ahead = filters(servers, window="1h")
    a.add("ours")
    assert ahead.add("ours", "theirs") == [True, False]
    assert a.check("ours", "theirs") == [True, True]

    a, ahead = filters(servers, "brief", window="1s")
    began = time.monotonic()
    ahead.add("key")
    wait_until(lambda: a.check("key") == [False], "the window to end", 10, pause=0.05)
    assert time.monotonic() - began >= 1
    assert ahead.add("key") == [False]


def test_a_reset_or_delete_through_one_sidecar_holds_for_all(servers, redis):
    a, b = filters(servers)
    b.add("x")
    a.server.put(f"{a.path}?reset=true", FILTER | {"seed": 7, "kind": "cuckoo"}).ok()
    assert b.add("x") == [False]
    assert a.check("x") == [True]
    a.server.delete(a.path).ok()
    probe(b).refused(404)
    assert sorted(redis("KEYS", "*")) == ["bloomgauge:f", "bloomgauge:{f}/head"]
    wait_until(lambda: not list(b.server.data.glob("*.filter")), "its file to go")
    assert b.server.put(b.path, FILTER).status == 201
    assert b.add("x") == [False]


def test_a_reset_or_delete_holds_for_a_sidecar_that_was_stopped(servers):
    a, b = servers
    for name in ("reset", "deleted", "remade"):
        filters(servers, name)[1].add("old")
    b.stop()
    a.put("/v1/filters/reset?reset=true", FILTER).ok()
    a.delete("/v1/filters/deleted").ok()
    a.delete("/v1/filters/remade").ok()
    filters([a], "remade")[0].add("new")
    b.start()
    wait_for_service(*map(b.filter, ("reset", "deleted", "remade")))
    assert b.filter("reset").check("old") == [False]
    probe(b.filter("deleted")).refused(404)
    assert b.filter("remade").check("old", "new") == [False, True]


def test_an_import_or_a_merge_under_load_holds_for_all(servers):
    a, b = filters(servers, fp_rate=1e-7, capacity=20_000)
    exports = {}
    for name in ("imported", "merged"):
        local = a.server.filter(name, capacity=20_000, fp_rate=1e-7)
        fill(local, name, 500)
        exports[name] = a.server.get(f"{local.path}/export").ok().body
    b.add("replaced")
    assert a.server.put(f"{a.path}/import", exports["imported"]).ok().json["settings"]["shared"]
    assert b.check("replaced", "imported0") == [False, True]

    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(lambda: [b.add(f"key{i}") for i in range(200)])
        wait_until(lambda: a.check("key10") == [True], "the load")
        a.post("merge", exports["merged"]).ok()
        assert load.result() == [[False]] * 200
    for named in (a, b):
        assert holds(named, "imported", 500) and holds(named, "merged", 500)
        assert holds(named, "key", 200)

    b.add("last")
    a.server.put("/v1/filters/copy/import", a.server.get(f"{a.path}/export").ok().body).ok()
    assert a.server.filter("copy").check("last", "merged0", "absent") == [True, True, False]
