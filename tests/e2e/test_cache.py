import base64
import gzip
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import key_path, wait_until
from wire import MIB, ask, chunk, head, message

# command, reply, fill afterwards
TRACE = [
    ("PUT_CACHE user:1 ada", "OK", "0.0320"),
    ("PUT_CACHE user:2 bob", "OK", "0.0640"),
    ("PUT_CACHE user:3 eve", "OK", "0.0960"),
    ("GET user:2", "HIT bob", "0.0960"),
    ("GET user:9", "BLOOM_MISS", "0.0960"),
    ("INVALIDATE user:2", "OK", "0.0960"),
    ("GET user:2", "MISS_BLOOM_FP", "0.0960"),
    ("REBUILD", "OK rebuilt=2", "0.0640"),
    ("GET user:2", "BLOOM_MISS", "0.0640"),
    ("GET user:3", "HIT eve", "0.0640"),
]


@pytest.fixture
def cache(server):
    return server.cache("users", capacity=20, fp_rate=0.05)


def by_rest(cache, command):
    verb, key, value = [*command.split(" ", 2), "", ""][:3]
    if verb == "REBUILD":
        return "{result} rebuilt={rebuilt}".format(**cache.post("rebuild").ok().json)
    method = {"PUT_CACHE": "PUT", "GET": "GET", "INVALIDATE": "DELETE"}[verb]
    return " ".join(
        cache.server.request(method, f"{cache.path}/keys/{key}", value).ok().json.values()
    )


def test_the_trace_by_rest(server, cache):
    assert (cache.status()["m"], cache.status()["k"]) == (125, 4)
    for command, reply, fill in TRACE:
        assert by_rest(cache, command) == reply
        assert server.get(f"{cache.path}/fill").json == {"fill": float(fill)}
    stats = {"hits": 2, "bloom_misses": 2, "misses": 1, "bloom_fp": 1}
    assert server.get(f"{cache.path}/stats").json == stats
    assert {name: cache.metric(f"cache_{name}") for name in stats} == stats
    assert stats.items() <= cache.status().items()


def test_the_trace_by_commands(server):
    script = [line for command, _, _ in TRACE for line in (command, "FILL")]
    replies = [line for _, reply, fill in TRACE for line in (reply, fill)]
    assert server.cache("new").commands("INIT 20 0.05", *script, "STATS") == [
        "OK m=125 k=4",
        *replies,
        "hits=2 bloom_misses=2 misses=1 bloom_fp=1",
    ]


def test_a_replaced_value_is_overwritten_not_duplicated(cache):
    assert cache.commands(
        "PUT_CACHE a 1", "PUT_CACHE a 2", "GET a", "REBUILD", "INVALIDATE a", "GET a"
    )[2:] == ["HIT 2", "OK rebuilt=1", "OK", "MISS_BLOOM_FP"]


def test_a_rebuild_comes_from_the_live_keys_not_the_old_filter(cache):
    assert cache.commands("PUT_CACHE a 1", "INVALIDATE a", "REBUILD", "FILL", "GET a")[2:] == [
        "OK rebuilt=0",
        "0.0000",
        "BLOOM_MISS",
    ]


def test_a_value_is_all_after_the_key_and_one_space(cache):
    assert cache.commands("PUT_CACHE a  ada  lovelace ", "GET a")[1] == "HIT  ada  lovelace "


@pytest.mark.parametrize("by_command", [True, False])
def test_init_clears_the_values_the_filter_and_the_counters(server, cache, by_command):
    cache.commands("PUT_CACHE a 1", "PUT_CACHE b 2", "GET a", "GET c", "INVALIDATE b", "GET b")
    if by_command:
        cache.commands("INIT 20 0.05")
    else:
        server.put(f"{cache.path}?reset=true", {"capacity": 20, "fp_rate": 0.05}).ok()
    assert cache.commands("STATS", "FILL", "GET a") == [
        "hits=0 bloom_misses=0 misses=0 bloom_fp=0",
        "0.0000",
        "BLOOM_MISS",
    ]
    assert cache.metric("lookups_total", result="hit") == 1


def test_a_bad_line_gets_its_own_error_and_the_rest_run(server, cache):
    replies = cache.commands(
        "PUT_CACHE a 1",
        "PUT_CACHE b",
        "put_cache c 3",
        "",
        "GET a b",
        "NOPE",
        "INIT 1.9 0.1",
        "GET c",
    )
    assert [reply[:11] for reply in replies] == [
        "OK",
        "ERR line 2:",
        "OK",
        "",
        "ERR line 5:",
        "ERR line 6:",
        "ERR line 7:",
        "HIT 3",
    ]
    server.cache("unknown").post("commands", "GET a\n").refused(404, "unknown")


@pytest.mark.parametrize(
    "value", [b"", b"two\nlines", b"\xff\x00", '"é\\\t'.encode(), b"x" * 3_000_000], ids=len
)
def test_a_value_is_the_same_bytes_on_every_route(server, cache, value):
    encoded = base64.b64encode(value).decode()
    key = key_path("a/b+c d%\0")
    server.put(
        f"{cache.path}/keys/{key}",
        value,
        headers={"Content-Type": "application/x-www-form-urlencoded"},
    ).ok()
    cache.post("put", {"entries": [{"key": "batch", "value_base64": encoded}]}).ok()
    expected = {"value_base64": encoded} if b"\xff" in value else {"value": value.decode()}
    assert cache.post("get", {"keys": ["a/b+c d%\0", "batch", "none"]}).json["results"] == [
        {"result": "HIT", **expected},
        {"result": "HIT", **expected},
        {"result": "BLOOM_MISS"},
    ]
    assert server.get(f"{cache.path}/keys/{key}?raw=true").body == value
    line = b"HIT_BASE64 " + encoded.encode() if b"\n" in value else b"HIT " + value
    assert cache.post("commands", "GET batch\n").body == line + b"\n"


def test_a_raw_miss_is_204_and_404_is_only_an_unknown_name(server, cache):
    assert server.get(f"{cache.path}/keys/none?raw=true").status == 204
    server.get("/v1/caches/other/keys/none?raw=true").refused(404, "other")


def test_a_batch_that_fails_changes_nothing(cache):
    good = {"key": "a", "value": "1"}
    cache.post("put", {"entries": [good, {"key": "b", "valeu": "2"}]}).refused(
        400, "valeu", "entry 2"
    )
    cache.post("put", {"entries": [good, {"key": "b", "value": 2}]}).refused(400, "string")
    cache.post("put", {"entries": [good, {"key": "b", "value": "2", "ttl": "soon"}]}).refused(
        400, "ttl"
    )
    assert cache.status()["entries"] == 0
    assert cache.post("put", {"entries": [good, good]}).json == {"results": [{"result": "OK"}] * 2}
    assert cache.post("invalidate", {"keys": ["a", "b"]}).json == {
        "results": [{"result": "OK"}] * 2
    }
    assert cache.commands("GET a") == ["MISS_BLOOM_FP"]


def test_an_entrys_own_ttl_overrides_the_caches(server):
    cache = server.cache("c", capacity=10, ttl="1ms")
    server.put(f"{cache.path}/keys/lasting?ttl=1h", "1").ok()
    server.put(f"{cache.path}/keys/brief", "1").ok()
    wait_until(lambda: cache.status()["entries"] == 1, "the sweep")
    assert cache.commands("GET lasting", "GET brief") == ["HIT 1", "MISS_BLOOM_FP"]


def test_gets_and_puts_go_on_while_it_rebuilds_and_grows(server):
    cache = server.cache("c", capacity=50_000)
    cache.commands(*(f"PUT_CACHE old{i} {i}" for i in range(40_000)))
    with ThreadPoolExecutor(1) as pool:
        rebuilds = pool.submit(lambda: [cache.post("rebuild").ok() for _ in range(10)])
        for start in range(0, 40_000, 200):
            if start == 4000:  # Or one that was asked for could stand in for the automatic one.
                rebuilds.result()
            keys = range(start, start + 200)
            assert cache.commands(*(f"PUT_CACHE new{i} {i}" for i in keys)) == ["OK"] * 200
            assert cache.commands(*(f"GET old{i}" for i in keys)) == [f"HIT {i}" for i in keys]
    assert cache.commands(*(f"GET new{i}" for i in range(40_000))) == [
        f"HIT {i}" for i in range(40_000)
    ]
    assert cache.status()["capacity"] > 80_000
    assert {"it was asked to", "its filter was nearly full"} == {
        e["reason"] for e in server.events("cache_rebuilt")
    }


def test_a_conditional_put_stores_only_if_its_condition_holds(server):
    cache = server.cache("c", capacity=10)

    def put(value, header, tag="*"):
        return server.put(f"{cache.path}/keys/k", value, headers={header: tag})

    put("absent", "If-Match").refused(412, "If-Match")
    assert cache.commands("GET k") == ["BLOOM_MISS"]
    put("first", "If-None-Match").ok()
    put("second", "If-None-Match").refused(412, "If-None-Match")
    put("tagged", "If-Match", '"a"').refused(412, "ETag")
    assert cache.commands("GET k") == ["HIT first"]
    put("third", "If-Match").ok()
    assert cache.commands("GET k", "INVALIDATE k") == ["HIT third", "OK"]
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda i: put(str(i), "If-None-Match").status, range(32)))
    assert sorted(statuses) == [200] + [412] * 31
    assert cache.commands("GET k") == [f"HIT {statuses.index(200)}"]


@pytest.mark.parametrize("way", ["path", "query", "chunked", "gzip", "batch", "commands"])
@pytest.mark.parametrize("size, settings", [(16 * MIB + 1, {}), (20_000, {"max_bytes": 10_000})])
def test_a_put_refused_as_too_large_says_that_the_old_value_stays(server, way, size, settings):
    cache = server.cache("c", capacity=10, **settings)
    cache.commands("PUT_CACHE k old")
    value, path = b"v" * size, f"{cache.path}/keys/k"
    batch = b'{"entries":[{"key":"k","value":"%s"}]}' % value
    requests = {
        "path": message("PUT", path, value),
        "query": message("PUT", f"{cache.path}/keys?key=k", value),
        "chunked": head("PUT", path, "Transfer-Encoding: chunked") + chunk(value) + chunk(b""),
        "gzip": message("PUT", path, gzip.compress(value, 1), "Content-Encoding: gzip"),
        "batch": message("POST", f"{cache.path}/put", batch, "Content-Type: application/json"),
    }
    if way == "commands":
        [line] = cache.commands(f"PUT_CACHE k {value.decode()}")
        assert line.startswith("ERR") and "the old value stays" in line
    else:
        ask(server, requests[way]).refused(413, "the old value stays")
    assert cache.commands("GET k") == ["HIT old"]
