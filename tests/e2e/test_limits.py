"""Each limit of docs/security.md: what is just within it works, and past it is refused by name."""

import gzip
import json
import struct

import pytest
from harness import numbered
from sidecars import fill, holds
from wire import KIB, MIB, Wire, ask, chunk, head, message, process_status

ADD = "/v1/filters/f/add"
VALUE = "/v1/caches/c/keys/k"
CHUNKED = "Transfer-Encoding: chunked"
LONGEST_LINE = b"k" * (64 * KIB - 1) + b"\n"


@pytest.fixture
def server(start):
    server = start("--in-memory", "--max-memory", "256MiB", "--max-request-memory", "512MiB")
    server.filter("f", capacity=1000, fp_rate=1e-9)
    server.cache("c", capacity=1000)
    return server


def chunked(method, target, body):
    pieces = (chunk(body[at : at + MIB]) for at in range(0, len(body), MIB))
    return head(method, target, CHUNKED) + b"".join(pieces) + chunk(b"")


def gzipped(method, target, body):
    return message(method, target, gzip.compress(body, 1), "Content-Encoding: gzip")


@pytest.fixture(params=[message, chunked, gzipped])
def send(request, server):
    return lambda *parts: ask(server, request.param(*parts))


@pytest.mark.heavy
def test_body(send):
    assert send("POST", ADD, LONGEST_LINE * 1024).ok().body.count(b"\n") == 1024
    send("POST", ADD, LONGEST_LINE * 1024 + b"\n").refused(413, "body", "64 MiB")


def test_value(server, send):
    send("PUT", VALUE, b"v" * (16 * MIB)).ok()
    send("PUT", VALUE, b"w" * (16 * MIB + 1)).refused(413, "value", "16 MiB")
    assert server.get(f"{VALUE}?raw=true").body == b"v" * (16 * MIB)


def test_value_in_a_batch_or_a_script(server):
    cache, value = server.cache("c"), "v" * (16 * MIB + 1)
    entries = [{"key": "a", "value": "b"}, {"key": "k", "value": value}]
    cache.post("put", {"entries": entries}).refused(413, "value", "16 MiB")
    assert "value limit of 16 MiB" in cache.commands(f"PUT_CACHE k {value}")[0]
    assert cache.status()["n"] == 0


def test_key(server, send):
    for form in (lambda key: f"a\n{key}\n", lambda key: json.dumps({"keys": ["a", key]})):
        send("POST", "/v1/filters/f/check", form("k" * 64 * KIB).encode()).ok()
        send("POST", ADD, form("k" * (64 * KIB + 1)).encode()).refused(413, " 2 ", "64 KiB")
    assert server.filter("f").status()["n"] == 0


def test_settings(send):
    send("PATCH", "/v1/filters/f", b"{}".ljust(64 * KIB)).ok()
    send("PATCH", "/v1/filters/f", b"{}".ljust(64 * KIB + 1)).refused(413, "settings", "64 KiB")


def test_head(server):
    def of_size(size):
        return head("GET", "/healthz", "A: " + "a" * (size - len(head("GET", "/healthz", "A: "))))

    ask(server, of_size(64 * KIB)).ok()
    ask(server, of_size(64 * KIB + 1)).refused(431, "64 KiB")
    ask(server, head("GET", "/healthz", *["A: b"] * 99)).ok()
    ask(server, head("GET", "/healthz", *["A: b"] * 100)).refused(431, "100 headers")


def test_json_depth(server):
    def nested(field, depth):
        return '{"%s":%s0%s}' % (field, "[" * (depth - 1), "]" * (depth - 1))

    for method, path, field in [
        ("POST", ADD, "keys"),
        ("POST", "/v1/caches/c/put", "entries"),
        ("PATCH", "/v1/filters/f", "capacity"),
    ]:
        for depth in (16, 17, 30_000):
            reply = ask(server, message(method, path, nested(field, depth).encode())).refused(400)
            assert ("depth limit of 16" in reply.text) == (depth > 16), (path, depth, reply.text)


def test_context(server):
    server.post(f"{ADD}?context={'c' * 4 * KIB}", "a\n").ok()
    server.post(f"{ADD}?context={'c' * (4 * KIB + 1)}", "a\n").refused(400, "context", "4 KiB")


@pytest.mark.parametrize(
    "beginning, repeated, status, words",
    [
        (b"GET /", b"a" * KIB, 431, "64 KiB"),
        (b"GET / HTTP/1.1\r\n", b"A: b\r\n" * KIB, 431, "64 KiB"),
        (head("POST", ADD, CHUNKED), chunk(LONGEST_LINE), 413, "64 MiB"),
        (head("POST", ADD, CHUNKED), b"0" * KIB, 400, "1 KiB"),
        (head("POST", ADD, CHUNKED) + b"0\r\n", b"A: b\r\n" * KIB, 400, "1 KiB"),
        (head("PUT", VALUE, CHUNKED), chunk(LONGEST_LINE), 413, "16 MiB"),
        (head("PUT", "/v1/filters/g", CHUNKED), chunk(LONGEST_LINE), 413, "settings"),
        (head("PUT", "/v1/filters/g/import", CHUNKED), chunk(LONGEST_LINE), 400, "format"),
    ],
    ids=["target", "headers", "body", "chunk size", "trailer", "value", "settings", "import"],
)
def test_endless_input(server, beginning, repeated, status, words):
    with Wire(server.connect()) as wire:
        wire.send(beginning).send_until_answered(repeated, 100 * MIB).reply().refused(status, words)


def test_a_length_past_the_limit_is_refused_with_no_body_sent(server):
    for method, path, size, words in [
        ("POST", ADD, 2**63, "64 MiB"),
        ("PUT", VALUE, 16 * MIB + 1, "16 MiB"),
        ("PUT", "/v1/filters/g", 64 * KIB + 1, "settings"),
    ]:
        with Wire(server.connect()) as wire:
            wire.send(head(method, path, f"Content-Length: {size}")).socket.settimeout(20)
            wire.reply().refused(413, words)


def test_an_import_that_announces_a_huge_record_is_refused_at_once(server):
    header = server.get("/v1/filters/f/export").body[:32]
    frame = struct.pack("<IIQ", 2**31, 2**31 - 1, 0)
    with Wire(server.connect()) as wire:
        wire.send(head("PUT", "/v1/filters/g/import", CHUNKED) + chunk(header + frame + b"x"))
        wire.socket.settimeout(20)
        wire.reply().refused(413, "record", "--max-request-memory")


@pytest.mark.heavy
def test_a_gzip_bomb_stops_at_the_limit(server):
    bomb = gzip.compress(bytes(16 * MIB)) * 256
    server.post(ADD, bomb, headers={"Content-Encoding": "gzip"}).refused(413, "uncompressed")
    assert process_status(server, "VmHWM") < 200 * MIB


def test_other_encodings_are_refused(server):
    server.post(ADD, b"a\n", headers={"Content-Encoding": "br"}).refused(415, "gzip")
    for body in (b"a\n", gzip.compress(b"a\n")[:-1]):
        server.post(ADD, body, headers={"Content-Encoding": "gzip"}).refused(400, "gzip")


def test_json_without_escapes_needs_no_more_memory_than_with_them(start):
    server = start("--in-memory", "--max-request-memory", "8MiB")
    f = server.filter("f", capacity=1000, fp_rate=0.01)
    keys = [f"{i:036}" for i in range(28_000)]
    for last in ("plain", "\t"):
        assert len(f.post("check", {"keys": [*keys, last]}).ok().json["seen"]) == 28_001


@pytest.mark.heavy
def test_an_import_streams_past_the_body_limit(start):
    server = start("--in-memory", "--max-memory", "256MiB", "--max-request-memory", "32MiB")
    server.cache("c", capacity=1000)
    for i in range(70):
        server.put(f"/v1/caches/c/keys/{i}", bytes(MIB)).ok()
    exported = server.get("/v1/caches/c/export").body
    assert len(exported) > 64 * MIB
    assert server.put("/v1/caches/d/import", exported).ok().json["n"] == 70


@pytest.mark.heavy
def test_filters_and_caches_together(server):
    settings = b'{"capacity":1,"fp_rate":0.1}'
    with Wire(server.connect()) as wire:
        for names in (range(start, 9998, 100) for start in range(100)):
            wire.send(b"".join(message("PUT", f"/v1/filters/{i}", settings) for i in names))
            assert all(wire.reply().status == 201 for _ in names)
    server.put("/v1/caches/more", {"capacity": 1}).refused(507, "10000")
    server.put("/v1/caches/more/import", server.get("/v1/caches/c/export").body).refused(507)
    server.delete("/v1/filters/f").ok()
    server.put("/v1/caches/more", {"capacity": 1}).ok()


def test_generations(start):
    f = start().filter("f", capacity=1, fp_rate=0.01, window="1h")
    for capacity in range(2, 200):
        f.add(str(capacity))
        if (reply := f.patch(capacity=capacity * 100)).status != 200:
            break
    reply.refused(507, "120 generations")
    assert f.status()["generations"] == 120
    fill(f, "key", 100_000)  # It still grows.
    f.server.restart()
    assert holds(f, "key", 100_000)


def test_replies_kept_for_idempotency(start):
    f = start("--in-memory", "--max-memory", "256KiB").filter("f", capacity=10, fp_rate=0.01)
    replies = (f.post("add", "a\n", headers={"Idempotency-Key": str(i)}) for i in range(500))
    next(reply for reply in replies if reply.status != 200).refused(507, "Idempotency-Key")
    assert f.post("add", "a\n", headers={"Idempotency-Key": "0"}).text == "0\n"
    assert f.add("b") == [False]


def test_at_max_memory_writes_get_507_and_reads_go_on(start):
    server = start("--in-memory", "--max-memory", "4MiB")
    f = server.filter("f", capacity=1000, fp_rate=0.01, kind="exact")
    bloom = server.filter("b", capacity=1000, fp_rate=0.01)
    cache = server.cache("c", capacity=200_000)
    f.add("a")
    server.put("/v1/caches/c/keys/a", "b").ok()
    cache.post("put", {"entries": [{"key": "large", "value": "v" * MIB}]}).ok()
    exported = server.get("/v1/caches/c/export").body
    puts = (server.put(f"/v1/caches/c/keys/{i}", bytes(20 * KIB)) for i in range(300))
    for reply in (
        next(reply for reply in puts if reply.status != 200),
        f.post("add", numbered("key", 0, 100_000)),
        bloom.patch(capacity=1e6),
        cache.post("rebuild"),
        server.put("/v1/filters/g", {"capacity": 1e6, "fp_rate": 0.01}),
        server.put("/v1/caches/d/import", exported),
    ):
        reply.refused(507, "--max-memory")
    assert f.check("a", "key0") == [True, False]
    assert cache.commands("GET a") == ["HIT b"]
    assert server.metrics().get("memory_used_bytes") <= 4 * MIB


def test_a_request_that_can_never_fit_is_told_so(start):
    f = start("--in-memory", "--max-request-memory", "32MiB").filter("f", capacity=9, fp_rate=0.1)
    f.post("add", b"a\n" * 500_000).refused(413, "--max-request-memory", "split")
    assert f.status()["n"] == 0


def test_a_stalled_request_times_out(server):
    stalled = [b"GET /heal", message("POST", ADD, b"a\nb\n")[:-1]]
    for wire in [Wire(server.connect()).send(data) for data in stalled]:
        with wire:
            wire.reply().refused(408, "30s")
