"""Memory goes back to the system after any churn, and what can give way does before a refusal."""

import time

import pytest
from harness import numbered, wait_until
from wire import MIB


def put(cache, keys, size=1000, **fields):
    entries = [{"key": key, "value": "v" * size, **fields} for key in keys]
    cache.post("put", {"entries": entries}).ok()


def fill(cache, prefix, count, **options):
    for start in range(0, count, 500):
        put(cache, [f"{prefix}{i}" for i in range(start, start + 500)], **options)


def hits(cache, prefix, count):
    return cache.post("get", numbered(prefix, 0, count)).ok().body.count(b'"HIT"')


def uncharged(server):
    metrics = server.metrics()
    return metrics.get("process_resident_memory_bytes") - metrics.get("memory_used_bytes")


@pytest.mark.heavy
@pytest.mark.parametrize("churn", ["expiry", "invalidation", "eviction"])
def test_scattered_survivors_pin_no_memory(start, long, churn):
    count = 660_000 if long else 160_000
    server = start("--in-memory", "--max-memory", "768MiB" if long else "192MiB")
    at_start = uncharged(server)
    cache = server.cache("c", capacity=count)
    # The entries that expire all do so at about this moment, once the last has been put.
    end = time.monotonic() + count / 30_000
    for first in range(0, count, 500):
        batch = range(first, first + 500)
        entries = [{"key": f"k{i}", "value": "v" * (900 + i % 199)} for i in batch]
        ttl = f"{max(1, round((end - time.monotonic()) * 1000))}ms"
        for i, entry in enumerate(entries):
            if churn == "expiry" and i % 20:
                entry["ttl"] = ttl
        cache.post("put", {"entries": entries}).ok()

    if churn == "expiry":
        wait_until(lambda: cache.status()["content_bytes"] < count * 60, "the sweep", 90, 0.1)
    elif churn == "invalidation":
        for first in range(0, count, 10_000):
            keys = [f"k{i}" for i in range(first, first + 10_000) if i % 20]
            cache.post("invalidate", {"keys": keys}).ok()
    else:
        cache.patch(max_bytes=count * 50).ok()

    f = server.filter("f", capacity=count * 580, fp_rate=0.01)
    for first in range(0, count * 2, 20_000):  # Enough keys to touch every page.
        f.post("add", numbered("key", first, 20_000)).ok()
    assert f.status()["memory_bytes"] > count * 700
    assert abs(uncharged(server) - at_start) < 50 * MIB
    if churn != "eviction":
        survivors = range(0, count, 200)
        found = cache.post("get", {"keys": [f"k{i}" for i in survivors]}).ok().json["results"]
        assert [len(result["value"]) for result in found] == [900 + i % 199 for i in survivors]


@pytest.fixture
def full_cache(start):
    """A cache whose max_bytes is the whole budget, beside a small filter named f."""
    server = start("--in-memory", "--max-memory", "16MiB")
    server.filter("f", capacity=10_000, fp_rate=0.001)
    cache = server.cache("c", capacity=100_000, max_bytes="16MiB")
    fill(cache, "k", 20_000)
    return cache


def test_a_cache_gives_way_to_a_growing_filter(full_cache):
    f = full_cache.server.filter("f")
    for first in range(0, 1_000_000, 50_000):
        f.post("add", numbered("key", first, 50_000)).ok()
        fill(full_cache, f"{first}-", 1000)
    assert f.status()["generations"] <= 8
    assert hits(full_cache, "950000-", 1000) > 990
    assert full_cache.server.metrics().get("memory_used_bytes") <= 16.1 * MIB


@pytest.mark.parametrize("write", ["create", "reset", "patch", "import", "merge", "put"])
def test_a_cache_gives_way_to_any_write(full_cache, write):
    server = full_cache.server
    large = {"capacity": 2e6, "fp_rate": 0.01}
    if write == "create":
        server.put("/v1/filters/g", large).ok()
    elif write == "reset":
        server.put("/v1/filters/f?reset=true", large).ok()
    elif write == "patch":
        server.filter("f").patch(capacity=2e6).ok()
    elif write == "put":
        fill(server.cache("d", capacity=10_000), "k", 3000)
    else:
        server.filter("g", **large).add("a")
        exported = server.get("/v1/filters/g/export").ok().body
        fill(full_cache, "more", 3000)
        if write == "import":
            server.put("/v1/filters/h/import", exported).ok()
        else:
            server.post("/v1/filters/g/merge", exported).ok()
    assert full_cache.status()["content_bytes"] > 4 * MIB
    assert server.metrics().get("memory_used_bytes") <= 16.1 * MIB


def test_a_write_that_can_never_fit_evicts_nothing(full_cache):
    before = hits(full_cache, "k", 20_000)
    reply = full_cache.server.put("/v1/filters/g", {"capacity": 1e8, "fp_rate": 0.01})
    reply.refused(507, "--max-memory")
    assert hits(full_cache, "k", 20_000) == before


def test_expired_entries_go_before_live_ones(start):
    server = start("--in-memory")
    # Three rounds, since the sweep of each second may happen to come first in one.
    for name in "abc":
        cache = server.cache(name, capacity=10_000, max_bytes=1_100_000)
        fill(cache, "live", 500)
        fill(cache, "brief", 500, ttl="20ms")
        wait_until(lambda: hits(cache, "brief", 500) == 0, "the entries to expire")
        fill(cache, "new", 500)
        assert hits(cache, "live", 500) == hits(cache, "new", 500) == 500
        assert cache.metric("evictions_total") == 0
