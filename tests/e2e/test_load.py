"""Many, slow or greedy clients cost the others nothing, and a stop answers what has begun."""

import gzip
import http.client
import os
import resource
import signal
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from harness import numbered, wait_until
from wire import (
    KIB,
    MIB,
    Wire,
    ask,
    head,
    message,
    process_status,
    wait_for_connections,
    wait_until_read,
)

ADD = "/v1/filters/f/add"
OVERHEAD = 100 * MIB  # As docs/security.md states it.


@pytest.fixture
def clients():
    """Opens that many connections, which each send `data`. They close when the test ends."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with ExitStack() as stack:

        def connect(server, count, data=b""):
            wires = [stack.enter_context(Wire(server.connect())) for _ in range(count)]
            for wire in wires:
                with suppress(ConnectionError):  # The server may turn some away.
                    wire.send(data)
            return wires

        yield connect


def assert_serves_newcomers(server):
    assert b"bloomgauge_items" in ask(server, head("GET", "/metrics")).ok().body
    ask(server, head("GET", "/healthz")).ok()
    ask(server, message("POST", ADD, b"a\n")).ok()


def test_idle_and_slow_clients_hold_no_thread(server, clients, long):
    server.filter("f", capacity=1000, fp_rate=1e-9)
    idle, slow = (5000, 500) if long else (500, 100)
    request = message("POST", ADD, b"slow\n")
    waiting = clients(server, idle)
    in_head, in_body = (clients(server, slow // 2, part) for part in (request[:9], request[:-3]))
    wait_for_connections(server, idle + slow)
    assert_serves_newcomers(server)
    assert len(os.listdir(f"/proc/{server.process.pid}/task")) < 40
    for wires, rest in ((waiting[::50], request), (in_head, request[9:]), (in_body, request[-3:])):
        for wire in wires:
            wire.send(rest).reply().ok()


@pytest.mark.parametrize(
    "stall",
    [
        lambda size: b"GET /" + b"a" * min(size, 60 * KIB),
        lambda size: head("POST", ADD, f"Content-Length: {MIB}") + b"a" * size,
        lambda size: head("GET", "/v1/caches/c/keys/k?raw=true") * (40 if size > 16 * KIB else 0),
    ],
    ids=["heads", "bodies", "unread replies"],
)
def test_stalled_clients_cannot_take_all_the_request_memory(start, clients, stall):
    server = start("--in-memory", "--max-request-memory", "4MiB")
    server.filter("f", capacity=1000, fp_rate=1e-9)
    server.cache("c", capacity=10)
    server.put("/v1/caches/c/keys/k", bytes(200 * KIB)).ok()
    # Ever smaller ones fill the gaps that the larger ones leave.
    for size, count in ((256 * KIB, 70), (16 * KIB, 20), (KIB, 150), (1, 50)):
        clients(server, count, stall(size))
        wait_until_read(server)
    wait_until(lambda: server.metrics().get("request_memory_used_bytes") > 3 * MIB, "it to fill")
    assert_serves_newcomers(server)


def test_stalled_exports_cannot_take_all_the_request_memory(start, clients):
    server = start("--in-memory", "--max-request-memory", "16MiB")
    f = server.filter("f", capacity=100_000, fp_rate=1e-9)
    cache = server.cache("c", capacity=1000)
    cache.commands(*(f"PUT_CACHE {i} {'v' * 10 * KIB}" for i in range(200)))
    for i in range(100):
        server.put(f"/v1/caches/c/keys/large{i}", bytes(100 * KIB)).ok()
    for wire in clients(server, 12, head("GET", "/v1/caches/c/export")):
        wait_until(wire.has_reply, "the export to begin")
    for _ in range(300):
        ask(server, message("PUT", "/v1/caches/c/keys/k", bytes(3 * KIB))).ok()
        ask(server, head("GET", "/metrics")).ok()
    assert server.metrics().get("request_memory_used_bytes") <= 15 * MIB + 4 * KIB
    assert f.add("a") == [False]


@pytest.mark.heavy
def test_64_descriptors_serve_100_filters_and_outlast_100_clients(start, clients):
    server = start(wrapper=["prlimit", "--nofile=64:64"])
    filters = [server.filter(f"f{i}", capacity=100, fp_rate=1e-9) for i in range(100)]
    crowd = clients(server, 100)
    wait_until(crowd[-1].has_reply, "the last to be turned away")
    crowd[-1].reply().refused(503, "connections")
    assert [f.add("a") for f in filters] == [[False]] * 100
    wait_until(lambda: is_scraped(server), "a scrape past the limit")
    for wire in crowd:
        wire.__exit__()
    wait_for_connections(server, 0)
    ask(server, head("GET", "/v1/filters")).ok()
    server.restart()
    assert [f.check("a") for f in filters] == [[True]] * 100


def is_scraped(server):
    with suppress(ConnectionError):
        return ask(server, head("GET", "/metrics")).status == 200


@pytest.mark.heavy
def test_past_the_connection_limit_only_monitoring_is_served(start, clients, long):
    server = start("--in-memory", wrapper=[] if long else ["prlimit", "--nofile=200:200"])
    limit = server.events("ready")[0]["max_connections"]
    assert limit == 10_000 or not long
    clients(server, limit)[-1].send(head("GET", "/v1/filters")).reply().ok()
    ask(server, head("GET", "/v1/filters")).refused(503, f"{limit} connections")
    for wire in clients(server, 4, b"\r\n"):
        wire.socket.settimeout(20)
        # Those in the spare places are not let stay. One that is turned away unread may be reset.
        with suppress(ConnectionResetError):
            wire.reader.read()
    wait_until(lambda: is_scraped(server), "a scrape past the limit")


def floods(size):
    """Requests of about `size` that each cost the most memory in a different way."""
    lines = numbered("k", 0, size // 64)
    keys = b'{"keys":[' + b'"k",' * (size // 64) + b'"k"]}'
    entries = b'{"entries":[' + b'{"key":"k","value":""},' * (size // 256) + b"0]}"
    gzipped = "Content-Encoding: gzip"
    long_lines = (b"k" * 1023 + b"\n") * (size // KIB)
    return {
        "long lines": message("POST", ADD + "?context=c", long_lines),
        "short lines": message("POST", ADD, lines),
        "JSON": message("POST", ADD, keys),
        "braces": message("POST", ADD, b"{" * size),
        "entries": message("POST", "/v1/caches/c/put", entries),
        "small JSON": message("POST", ADD, gzip.compress(b"[" + b"1," * 131_000 + b"1]"), gzipped),
        "bombs": message("POST", ADD, gzip.compress(bytes(MIB)) * 100, gzipped),
        "values": message("PUT", "/v1/caches/c/keys/large", b"\n" * (size // 4)),
        "replies": message("POST", "/v1/caches/c/get", b"large\n" * 1000),
        "scripts": message("POST", "/v1/caches/c/commands", b"GET large\n" * 4),
    }


@pytest.mark.heavy
def test_a_flood_stays_within_the_budgets_and_the_overhead(start, long):
    request_memory, size, count = (512 * MIB, 64 * MIB, 96) if long else (64 * MIB, 16 * MIB, 32)
    server = start("--max-memory", "64MiB", "--max-request-memory", request_memory)
    server.filter("f", capacity=1000, fp_rate=1e-9)
    server.cache("c", capacity=1000)

    def status_of(request):
        with suppress(ConnectionError):  # A refused upload is cut if it goes on for long.
            return ask(server, request).status

    with ThreadPoolExecutor(count) as pool:
        for name, request in floods(size).items():
            statuses = Counter([*pool.map(status_of, [request] * count), status_of(request)])
            peak = process_status(server, "VmHWM")
            print(name, dict(statuses), f"peak {peak // MIB} MiB")
            assert statuses.keys() & {200, 400, 413} and 500 not in statuses, name
            assert peak <= 64 * MIB + request_memory + OVERHEAD, name
    wait_for_connections(server, 0)
    assert server.metrics().get("request_memory_used_bytes") < 64 * KIB
    assert_serves_newcomers(server)


def test_sigterm_answers_the_requests_that_have_begun(server, clients):
    f = server.filter("f", capacity=1000, fp_rate=1e-12)

    def add_until_stopped(prefix):
        """Returns the keys that were acknowledged, and the batch that was not."""
        acknowledged = b""
        for start in range(0, 10**9, 2000):
            batch = numbered(prefix, start, 2000)
            try:
                f.post("add", batch).ok()
            except (OSError, http.client.HTTPException):
                return acknowledged, batch
            acknowledged += batch

    request = message("POST", ADD, b"begun\n")
    (idle,), begun = clients(server, 1), clients(server, 3, request[:-2])
    clients(server, 1, b"GET /never-finished")
    wait_until_read(server)
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(add_until_stopped, f"{i}-") for i in range(4)]
        wait_until(lambda: f.status()["n"] > 20_000, "the load")
        server.process.send_signal(signal.SIGTERM)
        assert idle.is_closed()
        for wire in begun:
            assert wire.send(request[-2:]).reply().ok().headers["Connection"] == "close"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", server.port))
    server.restart()
    assert f.check("begun") == [True]
    for acknowledged, unanswered in (run.result() for run in runs):
        assert f.count_seen("check", acknowledged) == acknowledged.count(b"\n")
        assert f.count_seen("check", unanswered) == 0
