"""The store goes back in time: it is flushed, restarts from an old file, or fails over."""

from contextlib import ExitStack

import pytest

from harness import free_port, numbered, wait_until
from redis_servers import Cluster, Proxy, Sentinel
from sidecars import (CACHE, DURABLE, FILTER, IMPATIENT, caches, fill, filters, frozen, holds,
                      probe, rollbacks, sidecars, values, wait_for_refusal, wait_for_service)
from test_remedies import run


def crash(redis):
    """It comes back with what it last saved."""
    redis.kill()
    redis.start()


def flush(redis):
    redis("FLUSHALL")


def lose_the_log(redis):
    redis("DEL", *redis("KEYS", "*/log"))


@pytest.mark.parametrize("go_back", [crash, flush, lose_the_log])
def test_running_sidecars_put_back_all_that_the_store_lost(start, redis, servers, go_back):
    (a, b), (cache, other_cache) = filters(servers, capacity=1e5), caches(servers)
    b.add("early")
    other_cache.commands("PUT_CACHE invalidated 1", "PUT_CACHE changed 1")
    # A roll call waits only for the sidecars that the others have heard of.
    assert a.check("early") == [True] and values(cache, "changed") == ["1"]
    redis("SAVE")
    fill(a, "key", 100_000)
    first_reply = b.post("add", "once\n", headers={"Idempotency-Key": "k"}).ok().text
    other_cache.commands("INVALIDATE invalidated", "PUT_CACHE changed 2")
    go_back(redis)

    wait_for_service(a, cache)
    assert holds(a, "key", 100_000)
    assert a.post("add", "once\n", headers={"Idempotency-Key": "k"}).ok().text == first_reply
    assert values(cache, "invalidated", "changed") == [None, "2"]
    late = sidecars(start, redis, count=1)
    assert holds(*filters(late, capacity=1e5), "key", 100_000)
    assert values(*caches(late), "invalidated", "changed") == [None, "2"]
    assert rollbacks(servers, "restored") >= 2
    assert rollbacks(servers, "unconfirmed") == rollbacks(servers, "lost") == 0


def test_a_filter_made_anew_after_a_flush_gets_the_old_keys_too(start, redis):
    [old] = filters(sidecars(start, redis, count=1))
    old.add("old")
    with frozen(old.server):
        flush(redis)
        [new] = filters(sidecars(start, redis, count=1))
        new.add("new")
    wait_for_service(old)
    assert old.check("old", "new") == new.check("old", "new") == [True, True]
    assert old.status()["health"] == "warning" and "new twice" in old.status()["advice"]


def test_a_reset_that_the_store_lost_is_not_undone(servers, redis):
    a, b = filters(servers)
    a.add("old")
    redis("SAVE")
    a.server.put(f"{a.path}?reset=true", FILTER).ok()
    b.add("new")
    crash(redis)
    wait_for_service(a, b)
    assert a.check("old", "new") == b.check("old", "new") == [False, True]


def test_a_delete_just_after_a_flush_is_not_undone(servers, redis):
    a, b = filters(servers)
    flush(redis)
    a.server.delete(a.path).ok()
    wait_for_service(b)
    probe(b).refused(404)


@pytest.mark.parametrize("go_back", [crash, flush])
def test_what_no_sidecar_holds_is_a_503_and_each_cure_that_it_names_works(start, redis, go_back):
    server = start("--store", redis.url)
    names = ["imported", "reset", "deleted"] + ["accepted"] * (go_back is crash)
    lost = {name: filters([server], name)[0] for name in names}
    [cache] = caches([server])
    for named in lost.values():
        named.add("saved")
    cache.commands("PUT_CACHE invalidated 1")
    redis("SAVE")
    for named in lost.values():
        named.add("unsaved")
    cache.commands("INVALIDATE invalidated")
    backup = server.get("/v1/filters/imported/export").ok().body
    server.stop()
    go_back(redis)
    server.start()

    for named in (*lost.values(), cache):
        refusal = wait_for_refusal(named, "no running sidecar")
        refusal.refused(503, "import a backup", "reset=true")
        assert ("PATCH" in refusal.text) == (go_back is crash)
        assert named.status()["health"] == "critical" and named.metric("filter_unavailable") == 1
    assert rollbacks([server], "lost") == len(lost) + 1
    lost["reset"].post("add", "key\n").refused(503)
    server.put(lost["reset"].path, FILTER).refused(503)

    server.put("/v1/filters/imported/import", backup).ok()
    assert lost["imported"].check("saved", "unsaved") == [True, True]
    server.put("/v1/filters/reset?reset=true", FILTER).ok()
    assert lost["reset"].add("saved") == [False]
    server.delete(lost["deleted"].path).ok()
    if go_back is crash:
        lost["accepted"].patch(capacity=2000).refused(503, "no running sidecar")
        run(lost["accepted"].status()["remedies"][0]["command"])
        assert lost["accepted"].add("saved", "unsaved") == [True, False]
        cache.patch(shared=True).ok()
    else:
        server.put(f"{cache.path}?reset=true", CACHE).ok()
    assert values(cache, "invalidated") == [None]

    server.restart()
    for named in (*lost.values(), cache):
        wait_for_service(named)
    assert rollbacks([server], "lost") == 0


def test_a_sidecar_that_is_away_leaves_a_doubt_and_puts_its_keys_back_on_its_return(servers, redis):
    (a, b), (cache, other_cache) = filters(servers), caches(servers)
    other_cache.commands("PUT_CACHE invalidated 1")
    b.add("early")
    assert a.check("early") == [True] and values(cache, "invalidated") == ["1"]
    redis("SAVE")
    with ExitStack() as away:
        with frozen(a.server):
            b.add("only-b")
            other_cache.commands("INVALIDATE invalidated")
            away.enter_context(frozen(b.server))
            crash(redis)
        wait_for_service(a, cache)
        assert a.add("early", "only-a") == [True, False]
        assert values(cache, "invalidated") == [None]
        assert rollbacks([a.server], "unconfirmed") == 2
        assert "new twice" in a.status()["advice"] and "emptied" in cache.status()["advice"]
        assert a.status()["health"] == cache.status()["health"] == "warning"
    wait_for_service(b, other_cache)
    assert a.check("only-a", "only-b") == b.check("only-a", "only-b") == [True, True]
    assert values(other_cache, "invalidated") == [None]


@pytest.mark.parametrize("was_heard_of", [True, False])
def test_losing_the_record_that_a_sidecar_joined_never_goes_unnoticed(start, redis, was_heard_of):
    first, second = sidecars(start, redis)
    [old] = caches([first])
    old.commands("PUT_CACHE invalidated 1")
    redis("SAVE")
    if was_heard_of:
        [new] = caches([second])
        probe(old)
    with ExitStack() as away:
        with frozen(first):
            [new] = caches([second])
            new.commands("INVALIDATE invalidated")
            away.enter_context(frozen(second))
            crash(redis)
        wait_for_service(old)
        # If it has heard of the other, it waits for that one in vain, and so empties the cache.
        assert values(old, "invalidated") == [None if was_heard_of else "1"]
    wait_for_service(new)
    assert values(old, "invalidated") == values(new, "invalidated") == [None]
    assert rollbacks([first], "unconfirmed") == 1 and "emptied" in old.status()["advice"]


def test_sidecars_know_of_each_other_as_soon_as_they_have_joined(start, redis):
    first, second = sidecars(start, redis, *IMPATIENT)
    a, b = filters([first, second])
    with ExitStack() as away:
        with frozen(second):
            redis("SAVE")
            a.add("key")
            away.enter_context(frozen(first))
            crash(redis)
        wait_for_refusal(b, "the sidecars are checking it")
    wait_for_service(b)
    assert b.check("key") == [True] and rollbacks([first, second], "unconfirmed") == 0


def test_a_sidecar_that_stopped_cleanly_is_not_waited_for_and_no_doubt_is_left(start, start_redis):
    redis = start_redis(*DURABLE)
    a, b = filters(sidecars(start, redis))
    b.add("key")
    b.server.stop()
    assert a.check("key") == [True]
    crash(redis)
    wait_for_service(a)
    assert a.check("key") == [True] and a.status()["health"] == "ok"
    assert not a.server.events("store_went_back")


def test_a_sidecar_that_only_reads_follows_a_failover_behind_one_address(start, start_redis):
    old, new = start_redis(), start_redis()
    new.follow(old)
    with Proxy(old) as proxy:
        servers = sidecars(start, proxy)
        (writer, reader), (cache, read_cache) = filters(servers), caches(servers)
        cache.commands("PUT_CACHE key old")
        assert values(read_cache, "key") == ["old"]
        new("REPLICAOF", "NO", "ONE")
        proxy.point_at(new)
        old("REPLICAOF", "127.0.0.1", free_port())  # It is demoted, and hears nothing more.
        wait_for_service(writer, cache)
        writer.add("key")
        cache.commands("PUT_CACHE key new")
        assert reader.check("key") == [True] and values(read_cache, "key") == ["new"]


@pytest.mark.parametrize("setup", ["sentinel", "cluster"])
def test_no_key_is_lost_when_the_master_dies(start, start_redis, setup):
    if setup == "sentinel":
        store = Sentinel(start_redis, sentinels=1)
        master, name = store.master, "f"
    else:
        store = Cluster(start_redis, replicas=1)
        master = store.masters[0]  # The one that the sidecars are told of.
        name = next(name for name in "abcdefgh" if store.master_of(name) is master)
    servers = sidecars(start, store)
    a, b = filters(servers, name)
    fill(a, "key", 5000)
    master.kill()
    if setup == "sentinel":
        store.fail_over()
    else:
        store.fail_over(master, "TAKEOVER")
    wait_for_service(a, b)
    assert holds(b, "key", 5000)
    assert b.count_seen("add", numbered("more", 0, 100)) == 0 and holds(a, "more", 100)
    assert rollbacks(servers, "unconfirmed") == rollbacks(servers, "lost") == 0
    wait_until(lambda: a.server.metrics().get("source_up") == 1, "the gauge")
