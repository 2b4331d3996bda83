"""What stalls holds up only its own filter or client. No test here measures time: a stall lasts
until the other requests have been answered."""

import json
import ssl
import struct
from contextlib import ExitStack

import pytest
from harness import numbered, wait_until
from stalls import paused_export, paused_upload, reply_unless_cut
from test_access import make_certificate
from test_memory import fill
from wire import MIB, Wire, ask, head, message, wait_until_read

SETTINGS = {"capacity": 1000, "fp_rate": 1e-9}
LARGE = {"capacity": 20_000_000, "fp_rate": 0.01}
CROWD = 300


@pytest.fixture
def wires():
    """Keeps each Wire that it is given open until the end of the test."""
    with ExitStack() as stack:
        yield stack.enter_context


def assert_others_are_served(server, name):
    other = server.filter(name, **SETTINGS)
    assert other.add("a") == [False] and other.check("a", "b") == [True, False]
    other.post("add", numbered("a batch too large for the event loop ", 0, 10_000)).ok()
    assert other.status()["health"] == "ok"
    assert name in server.get("/v1/filters").ok().text
    assert f'filter="{name}"' in server.get("/metrics").ok().text
    for path in ("/healthz", "/readyz"):
        ask(server, head("GET", path)).ok()
    server.delete(other.path).ok()


@pytest.mark.parametrize("call, fsync", [("write", []), ("sync", ["--fsync", "always"])])
def test_a_stalled_journal_delays_only_its_own_filter(start, disk, wires, call, fsync):
    server = start("--threads", 1, *fsync, env=disk.env)
    stuck = server.filter("stuck", **SETTINGS)

    def send(method, path, body=b""):
        return wires(Wire(server.connect())).send(message(method, stuck.path + path, body))

    with disk.stalled(call, "stuck.filter") as is_waiting:
        adds = [send("PUT", "/keys/key0")]
        wait_until(is_waiting, "the disk to stall")
        assert_others_are_served(server, "first")

        adds += [send("PUT", f"/keys/key{i}") for i in range(1, CROWD)]
        kinds = [("GET", "/keys/a"), ("GET", ""), ("PATCH", "", b'{"capacity":2000}')]
        others = [send(*kind) for kind in kinds * 100]
        wait_until_read(server)
        assert_others_are_served(server, "second")
        assert not any(wire.has_reply() for wire in adds)

    assert all(wire.reply().ok().json == {"seen": False} for wire in adds)
    assert all(wire.reply().ok() for wire in others)
    server.restart(crash=True)
    assert stuck.count_seen("check", numbered("key", 0, CROWD)) == CROWD


def test_a_check_is_answered_while_a_merge_is_stored_and_a_writer_waits(start, disk, wires):
    server = start("--threads", 1, env=disk.env)
    seen, other = server.filter("seen", **SETTINGS), server.filter("other", **SETTINGS)
    seen.add("own")
    other.add("merged")
    data = server.get(f"{other.path}/export").ok().body
    with disk.stalled("sync", "seen.filter.tmp") as is_waiting:
        merge = wires(Wire(server.connect())).send(message("POST", f"{seen.path}/merge", data))
        wait_until(is_waiting, "the merge to be stored")
        writer = wires(Wire(server.connect())).send(message("PUT", f"{seen.path}/keys/late"))
        wait_until_read(server)
        for _ in range(50):
            check = wires(Wire(server.connect())).send(head("GET", f"{seen.path}/keys/own"))
            wait_until(check.has_reply, "a check", 10, pause=0.001)
            assert check.reply().ok().json == {"seen": True}
        assert seen.status()["n"] == 1
        assert not merge.has_reply() and not writer.has_reply()
    merge.reply().ok()
    writer.reply().ok()
    server.restart(crash=True)
    assert seen.check("own", "merged", "late") == [True] * 3


def is_synced(server, name):
    """Whether the length that the file's header gives as synced is all of it."""
    data = (server.data / f"{name}.filter").read_bytes()
    return struct.unpack_from("<Q", data, 16)[0] == len(data)


@pytest.mark.parametrize("call", ["write", "sync"])
def test_other_files_are_synced_while_one_stalls(start, disk, wires, call):
    server = start(env=disk.env)
    stuck, other = server.filter("a", **SETTINGS), server.filter("b", **SETTINGS)
    with disk.stalled(call, "a.filter") as is_waiting:
        wires(Wire(server.connect())).send(message("PUT", f"{stuck.path}/keys/k"))
        wait_until(is_waiting, "the disk to stall")
        for key in "xy":
            other.add(key)
            wait_until(lambda: is_synced(server, "b"), "the other file's sync", 10)
    wait_until(lambda: is_synced(server, "a"), "the stalled file's sync")


def test_other_files_are_compacted_while_one_compaction_stalls(start, disk):
    server = start(env=disk.env)
    stuck, other = server.cache("a", capacity=1000), server.cache("b", capacity=1000)

    def outgrow(cache):
        for _ in range(40):
            server.put(f"{cache.path}/keys/k", b"v" * (MIB // 16)).ok()

    def is_compact(name):
        return (server.data / f"{name}.cache").stat().st_size < 2 * MIB

    with disk.stalled("sync", "a.cache.compacting.tmp") as is_waiting:
        outgrow(stuck)
        wait_until(is_waiting, "the compaction to stall")
        outgrow(other)
        wait_until(lambda: is_compact("b"), "the other file's compaction", 10)
    wait_until(lambda: is_compact("a"), "the stalled compaction")
    assert server.metrics().get("storage_failures_total", operation="snapshot") == 0


def test_other_caches_are_swept_while_the_upkeep_of_one_stalls(start, disk):
    server = start(env=disk.env)
    stuck, other = server.cache("a", capacity=1000), server.cache("b", capacity=1000, ttl="10ms")
    with disk.stalled("write", "a.cache") as is_waiting:
        stuck.commands("GET k")  # Its upkeep then has a miss to save.
        wait_until(is_waiting, "the upkeep to stall")
        other.commands("PUT_CACHE k v")
        wait_until(lambda: other.status()["content_bytes"] == 0, "the other cache's sweep", 10)


@pytest.mark.parametrize("stalls_in", ["its own put", "the eviction"])
def test_room_is_made_without_a_cache_whose_journal_stalls(start, disk, wires, stalls_in):
    server = start("--max-memory", "16MiB", env=disk.env)
    stuck, other = (server.cache(name, capacity=20_000, max_bytes="16MiB") for name in "ab")
    fill(stuck, "k", 8500)
    fill(other, "k", 5500)
    server.restart()  # No sync or upkeep is then due that could meet the stall first.
    before = other.status()["content_bytes"]
    with disk.stalled("write", "a.cache") as is_waiting:
        if stalls_in == "its own put":
            wires(Wire(server.connect())).send(message("PUT", f"{stuck.path}/keys/k1", b"v"))
            wait_until(is_waiting, "the disk to stall")
        settings = json.dumps({"capacity": 2e6, "fp_rate": 0.01}).encode()
        create = wires(Wire(server.connect())).send(message("PUT", "/v1/filters/f", settings))
        wait_until(create.has_reply, "the create", 15)
        create.reply().ok()
        assert is_waiting() and other.status()["content_bytes"] < before


def test_others_are_created_and_deleted_while_one_create_stalls(start, disk, wires):
    server = start(env=disk.env)
    create = message("PUT", "/v1/filters/stuck?reset=true", json.dumps(SETTINGS).encode())
    with disk.stalled("sync", "stuck.filter.tmp") as is_waiting:
        creates = [wires(Wire(server.connect())).send(create) for _ in range(8)]
        wait_until(is_waiting, "the create to stall")
        assert_others_are_served(server, "other")
    assert all(wire.reply().ok() for wire in creates)


@pytest.mark.parametrize("change", ["reset", "import"])
def test_a_window_ends_while_its_successor_is_stored(start, disk, wires, change):
    server = start(env=disk.env)
    settings = SETTINGS | {"window": "1s"}
    seen = server.filter("seen", **settings)
    data = server.get(f"{seen.path}/export").ok().body
    request = {
        "reset": message("PUT", f"{seen.path}?reset=true", json.dumps(settings).encode()),
        "import": message("PUT", f"{seen.path}/import", data),
    }[change]

    def is_forgotten():
        check = wires(Wire(server.connect())).send(head("GET", f"{seen.path}/keys/a"))
        wait_until(check.has_reply, "a check", 10, pause=0.001)
        return check.reply().ok().json == {"seen": False}

    seen.add("a")
    with disk.stalled("sync", "seen.filter.tmp") as is_waiting:
        replacing = wires(Wire(server.connect())).send(request)
        wait_until(is_waiting, "the successor to be stored")
        wait_until(is_forgotten, "the window to end", pause=0.1)
    replacing.reply().ok()
    assert server.restart(crash=True).filter("seen").check("a") == [False]


@pytest.mark.parametrize("change", ["delete", "reset", "import", "merge"])
def test_a_paused_export_fails_visibly_once_its_filter_is_replaced(server, wires, change):
    large, small = server.filter("large", **LARGE), server.filter("small", **SETTINGS)
    for at in range(0, 1_000_000, 200_000):
        large.post("add", numbered("key", at, 200_000)).ok()
    small.add("small")
    data = server.get(f"{small.path}/export").ok().body
    export = wires(paused_export(server, large.path))
    method, path, body = {
        "delete": ("DELETE", "", None),
        "reset": ("PUT", "?reset=true", SETTINGS),
        "import": ("PUT", "/import", data),
        "merge": ("POST", "/merge", data),
    }[change]
    server.request(method, large.path + path, body).ok()
    assert reply_unless_cut(export) is None
    if change != "delete":
        server.put("/v1/filters/copy/import", server.get(f"{large.path}/export").ok().body).ok()
        copy = server.filter("copy")
        assert copy.check("small", "key1") == [change != "reset", change == "merge"]
    assert_others_are_served(server, "other")


def test_hundreds_of_stalled_transfers_delay_no_one(start, wires):
    server = start("--threads", 1, "--max-request-memory", "4GiB")
    values, small = server.cache("values", capacity=1000), server.filter("small", **SETTINGS)
    for i in range(200):
        server.put(f"{values.path}/keys/{i}", b"v" * (MIB // 16)).ok()
    small.add("a")
    data = server.get(f"{small.path}/export").ok().body
    exports = [wires(paused_export(server, values.path)) for _ in range(CROWD // 2)]
    uploads = [
        paused_upload(server, method, path, data)
        for i in range(CROWD // 2)
        for method, path in [("PUT", f"/v1/filters/f{i}/import"), ("POST", f"{small.path}/merge")]
    ]
    for wire, _ in uploads:
        wires(wire)
    assert_others_are_served(server, "other")
    assert small.add("b") == [False] and values.commands("PUT_CACHE k v") == ["OK"]

    for wire, rest in uploads[:20]:
        wire.send(rest).reply().ok()
    server.put("/v1/caches/copy/import", exports[0].reply().ok().body).ok()
    assert server.cache("copy").commands("GET k") == ["HIT v"]


@pytest.mark.parametrize("tls", [False, True])
def test_both_planes_answer_in_order_on_one_pipelined_connection(start, tmp_path, wires, tls):
    certificate, key = make_certificate(tmp_path, "server")
    server = start("--threads", 1, *(["--tls-cert", certificate, "--tls-key", key] if tls else []))
    link = server.connect()
    if tls:
        context = ssl.create_default_context(cafile=certificate)
        link = context.wrap_socket(link, server_hostname="localhost")
    wire = wires(Wire(link))
    path, settings = "/v1/filters/f", json.dumps(SETTINGS).encode()
    wire.send(message("PUT", path, settings) + message("PUT", f"{path}/keys/kept"))
    wire.send(head("GET", f"{path}/export"))
    data = [wire.reply().ok() for _ in range(3)][-1].body

    seen, unseen = b'{"seen":true}', b'{"seen":false}'
    steps = [
        (message("PUT", f"{path}?reset=true", settings), 200, b'"capacity"'),
        (message("PUT", f"{path}/keys/a"), 200, unseen),
        (head("GET", "/healthz"), 200, b"ok"),
        (head("GET", f"{path}/keys/a"), 200, seen),
        (head("GET", "/nowhere"), 404, b"no route"),
        (message("POST", f"{path}/merge", data), 200, b'"capacity"'),
        (head("GET", f"{path}/keys/kept"), 200, seen),
        (head("GET", f"{path}/export"), 200, data[:8]),
        (message("PUT", f"{path}/import", data), 200, b'"capacity"'),
        (head("GET", f"{path}/keys/a"), 200, unseen),
        (message("PATCH", path, b"{"), 400, b"JSON"),
        (head("DELETE", path), 200, b"deleted"),
        (head("GET", f"{path}/keys/a"), 404, b"no filter"),
        (message("PUT", path, settings), 201, b'"capacity"'),
    ] * 5
    wire.send(b"".join(request for request, _, _ in steps))
    for request, status, part in steps:
        reply = wire.reply()
        assert reply.status == status and part in reply.body, request[:60]
