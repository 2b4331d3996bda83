"""A filter is rebuilt from its source while it serves, and no acknowledged write is lost."""

import gzip
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from harness import BINARY, numbered, run_cli, wait_until
from redis_servers import Proxy
from sidecars import DURABLE, fill, filters, holds, sidecars
from test_access import make_certificate
from wire import Wire, chunk, head

SATURATED = {"capacity": 2000, "fp_rate": 0.01, "when_full": "saturate", "skip_log": "off"}
SOURCE = numbered("key", 0, 10_000)


class Upload:
    """A rebuild that the server has begun, and whose body is still to come."""

    def __init__(self, f, query=""):
        self.wire = Wire(f.server.connect()).send(head(
            "POST", f"{f.path}/rebuild?{query}", "Transfer-Encoding: chunked",
            "Expect: 100-continue"))
        reply = self.wire.socket.recv(4096)
        assert reply.startswith(b"HTTP/1.1 100"), reply

    def send(self, lines):
        self.wire.send(chunk(lines))
        return self

    def finish(self):
        with self.wire:
            return self.wire.send(chunk(b"")).reply()

    def cut(self):
        with self.wire:
            self.wire.socket.shutdown(socket.SHUT_WR)
            assert self.wire.is_closed()


@pytest.fixture(params=["local", "shared"])
def pair(request, start_redis, start):
    """Makes a filter, and gives two ways to it: through two sidecars if it is shared."""
    shared = request.param == "shared"
    servers = (sidecars(start, start_redis(*DURABLE)) if shared
               else [start()] * 2)
    return lambda name="f", **settings: [
        server.filter(name, shared=shared, **settings) for server in servers]


@contextmanager
def adding(*filters):
    """Adds new keys through each filter meanwhile. Yields each batch with its reply."""
    batches, stop = [], threading.Event()

    def write(index):
        for turn in range(2000):
            if stop.wait(0.002):
                return
            lines = numbered(f"live{index}-{turn}-", 0, 5)
            batches.append((lines, filters[index].post("add", lines)))

    def go_on():
        wanted = len(batches) + 20
        wait_until(lambda: len(batches) >= wanted, "more adds")

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, index) for index in range(len(filters))]
        try:
            go_on()
            yield batches
            go_on()
        finally:
            stop.set()
        for writer in writers:
            writer.result()


def has_all(f, lines):
    return f.count_seen("check", lines) == lines.count(b"\n")


def rebuild_cli(f, *arguments, **options):
    return run_cli("rebuild", "--server", f.server.url, "--filter", f.name, *arguments, **options)


def test_a_saturated_filter_is_rebuilt_under_adds_with_none_lost(pair):
    a, b = pair(**SATURATED)
    fill(a, "key", 10_000)
    assert b.count_seen("check", numbered("absent", 0, 5000)) == pytest.approx(4150, rel=0.05)
    assert "rebuild" in a.status()["advice"]
    upload = Upload(a, "capacity=1e5&when_full=grow")
    with adding(a, b) as batches:
        assert upload.send(SOURCE).finish().ok().json["health"] == "ok"
    live = b"".join(lines for lines, reply in batches if reply.ok())
    for f in (a, b):
        assert has_all(f, SOURCE + live)
        assert f.count_seen("check", numbered("absent", 0, 5000)) <= 50
        assert f.status()["health"] == "ok"
    a.server.restart(crash=True)
    wait_until(lambda: a.post("check", b"key0\n").status == 200, "the restart")
    assert has_all(a, SOURCE + live) and a.status()["settings"]["capacity"] == 100_000


def test_any_kind_becomes_any_other_under_adds(pair):
    # At this size and rate a Bloom filter's tables read only half of each hash.
    a, b = pair(capacity=1_000_000, fp_rate=0.01)
    held = numbered("key", 0, 1000)
    a.post("add", held).ok()
    for kind in ("exact", "cuckoo", "counting", "bloom"):
        upload = Upload(a, f"kind={kind}&capacity=1e5&fp_rate=0.001")
        live = numbered(kind, 0, 100)
        b.post("add", live).ok()
        assert upload.send(held).finish().ok().json["settings"]["kind"] == kind
        held += live
        assert has_all(a, held) and has_all(b, held)
        a, b = b, a


def test_an_add_that_was_refused_is_not_in_the_new_filter(pair):
    a, b = pair(capacity=1000, when_full="reject")
    fill(a, "key", 1000)
    upload = Upload(a, "capacity=1e5")
    with adding(a, b) as batches:
        upload.send(numbered("key", 0, 1000)).finish().ok()
    assert {reply.status for _, reply in batches} == {200, 507}
    assert all(b"1" not in reply.body for _, reply in batches if reply.status == 200)
    for f in (a, b):
        assert has_all(f, b"".join(lines for lines, reply in batches if reply.status == 200))
        assert f.status()["n"] == 1000 + 5 * sum(reply.status == 200 for _, reply in batches)


@pytest.mark.parametrize("kind", ["counting", "cuckoo", "exact"])
def test_a_remove_is_not_undone_and_erases_no_other_key(pair, kind):
    a, b = pair(kind=kind, capacity=5000, fp_rate=1e-9)
    kept, stale, gone = (numbered(prefix, 0, 1000) for prefix in ("kept", "stale", "gone"))
    a.post("add", kept + stale + gone + b"back\ntwice\ntwice\n").ok()
    # At this rate many keys that the source no longer has read as present.
    upload = Upload(a, "capacity=2010&fp_rate=0.3").send(kept)
    b.post("remove", gone + stale + b"back\ntwice\ntwice\n").ok()
    b.add("back")
    upload.send(stale + b"twice\ntwice\n").finish().ok()
    assert has_all(b, kept + b"back\n")
    b.post("remove", kept + b"back\n").ok()
    assert b.status()["n"] == 0 and b.count_seen("check", stale + b"twice\n") == 0


def test_kind_bloom_cannot_take_a_remove(server):
    f = server.filter("f", kind="exact")
    f.add("a")
    upload = Upload(f, "kind=bloom&capacity=100&fp_rate=0.01").send(b"a\n")
    f.post("remove", b"a\n").ok()
    upload.finish().refused(409, "cannot remove")
    assert f.check("a") == [False]


def test_idempotent_replies_survive_and_a_repeat_counts_once(pair):
    a, b = pair(kind="counting", capacity=100, fp_rate=1e-9)
    once = {"Idempotency-Key": "1"}
    upload = Upload(a)
    for _ in range(2):
        assert b.post("add", b"x\n", headers=once).body == b"0\n"
    upload.finish().ok()
    for f in (a, b):
        assert f.post("add", b"x\n", headers=once).body == b"0\n"
    assert b.post("remove", b"x\nx\n").body == b"1\n0\n"


def test_a_rebuild_that_fails_changes_nothing(pair):
    a, b = pair(**SATURATED)
    fill(a, "key", 10_000)
    before = a.status()
    Upload(a, "capacity=1e5").send(SOURCE).cut()
    a.post("rebuild?capacity=1e5", SOURCE + b"\0\n").refused(400, "line 10001")
    a.post("rebuild?capacity=1e5", gzip.compress(SOURCE)[:-4]).refused(400, "cut short")
    a.post("rebuild?capacity=many", SOURCE).refused(400, "capacity")
    a.post("rebuild?capacity=1e12", SOURCE).refused(507, "--max-memory")
    a.post("rebuild?when_full=reject", SOURCE).refused(507, "capacity")
    a.post("rebuild?when_full=rotate", SOURCE).refused(409, "cannot hold")
    a.server.filter("none").post("rebuild", SOURCE).refused(404)
    for field in ("settings", "n", "fill"):
        assert b.status()[field] == before[field]
    b.post("rebuild?capacity=1e5", gzip.compress(SOURCE)).ok()
    assert has_all(a, SOURCE)


def test_a_small_upload_needs_shrink(server):
    f = server.filter("f", kind="exact")
    fill(f, "key", 1000)
    f.post("rebuild", numbered("key", 0, 899)).refused(409, "899", "shrink=true")
    f.post("rebuild", numbered("key", 0, 500) * 2).refused(409, "500")
    upload = Upload(f)
    fill(f, "live", 5000)
    upload.send(b"key0\n").finish().refused(409, "shrink=true")
    assert f.post("rebuild", numbered("key", 0, 5400)).ok().json["n"] == 5400
    assert f.post("rebuild?shrink=true", b"a\n").ok().json["n"] == 1


def test_other_changes_meanwhile_win(pair):
    a, b = pair(capacity=100, fp_rate=1e-9)
    export = b.server.get(f"{b.path}/export").body
    for change in (lambda: b.server.put(f"{b.path}?reset=true", b.status()["settings"]),
                   lambda: b.server.put(f"{b.path}/import", export),
                   lambda: b.patch(capacity=200)):
        upload = Upload(a).send(b"x\n")
        a.post("rebuild", b"y\n").refused(409, "already")
        change().ok()
        upload.finish().refused(409, "changed nothing")
        assert b.check("x", "y") == [False, False]
    upload = Upload(a).send(b"x\n")
    b.server.delete(b.path).ok()
    upload.finish().refused(409, "changed nothing")
    a.post("check", b"x\n").refused(404)


def test_the_later_of_two_sidecars_rebuilds(redis, start):
    a, b = (server.filter("f", shared=True) for server in sidecars(start, redis))
    first, second = Upload(a).send(b"first\n"), Upload(b).send(b"second\n")
    first.finish().refused(409, "another sidecar")
    a.add("live")
    second.finish().ok()
    assert a.check("first", "second", "live") == [False, True, True]


class CommitDelayingProxy(Proxy):
    """Once `hold` is called, keeps back the commit of a snapshot until `released` is set."""

    reached = released = None

    def hold(self):
        self.reached, self.released = threading.Event(), threading.Event()

    def pass_on(self, data, is_request):
        if self.released and b"\r\nPERSIST\r\n" in data:
            self.reached.set()
            self.released.wait(60)
        return data


@pytest.mark.parametrize("action", ["rebuild", "merge"])
def test_an_add_is_not_lost_to_new_contents_that_fill_a_rejecting_filter(redis, start, action):
    with CommitDelayingProxy(redis) as proxy:
        servers = [start("--store", store.url, "--redis-timeout", "30s")
                   for store in (proxy, redis)]
        a, b = filters(servers, when_full="reject")
        other = servers[1].filter("other", **b.status()["settings"] | {"shared": False})
        fill(other, "key", 990)
        body = (numbered("key", 0, 990) if action == "rebuild"
                else other.server.get(f"{other.path}/export").ok().body)
        proxy.hold()
        with ThreadPoolExecutor(1) as pool:
            replacing = pool.submit(a.post, action, body)
            assert proxy.reached.wait(60)
            fill(b, "late", 100)  # It is answered once the pause has run out.
            proxy.released.set()
            reply = replacing.result()
        assert holds(a, "late", 100) and holds(b, "late", 100)
        reply.refused(409, "outlasted the pause")

        a.patch(capacity=5000).ok()
        with adding(b) as batches:
            a.post(action + "?shrink=true" * (action == "rebuild"), body).ok()
        assert holds(b, "key", 990) and all(added.ok() for _, added in batches)


def test_captured_writes_are_bounded_and_never_refused(start):
    f = start("--max-memory", "2MiB").filter("f", **SATURATED)
    upload = Upload(f)
    fill(f, "key", 100_000)
    upload.finish().refused(507, "--max-memory")
    assert holds(f, "key", 100_000)


@pytest.mark.parametrize("damaged", ["*.filter", "runs/*.run"])
def test_it_cures_damage(start, damaged):
    server = start("--max-memory", "4MiB")
    f = server.filter("f", kind="exact", skip_log="off")
    source = numbered("key", 0, 60_000)
    f.post("add", source).ok()
    assert f.post("rebuild", source).ok().json["disk_bytes"] > 0
    server.stop()
    for file in server.data.glob(damaged):
        with open(file, "r+b") as opened:
            opened.seek(file.stat().st_size // 2)
            opened.write(b"damage" * 8)
    server.start()
    f.post("check", source).refused(503)
    assert "rebuild" in f.status()["advice"]
    if f.status().get("unavailable"):
        f.post("rebuild", b"").refused(400, "kind exact")
    assert f.post("rebuild?kind=exact", source).ok().json["health"] == "ok"
    server.restart(crash=True)
    assert has_all(f, source)


def test_the_command_starts_once_adds_are_captured(pair):
    a, b = pair(**SATURATED)
    fill(a, "key", 10_000)
    script = (f"echo early | {BINARY} load - --filter f --server {b.server.url} >&2;"
              "printf key; sleep 0.7; seq 0 9999 | sed '2,$s/^/key/'")
    done = rebuild_cli(a, "--kind", "exact", "--when-full", "grow", "--", "sh", "-c", script)
    assert done.returncode == 0, done.stderr
    assert "from 10000 keys" in done.stdout
    assert has_all(b, SOURCE + b"early\n") and b.status()["n"] == 10_001


def test_a_command_that_fails_changes_nothing(server, tmp_path):
    f = server.filter("f", kind="exact")
    f.add("old")
    for arguments, words in [
        (("--", "sh", "-c", "seq 500000; exit 3"), "exited with status 3"),
        (("--", "sh", "-c", "seq 5; kill -9 $$"), "signal 9"),
        (("--", tmp_path / "missing"), "cannot run"),
        (("--", "printf", r"a\n\0\n"), "line 2"),
        (("--", "true"), "--shrink"),
        (("--capacity", "10", "--when-full", "reject", "--", "seq", "1e9"), "507"),
        (("--kind", "odd", "--", "touch", tmp_path / "ran"), "kind must be"),
        ((), "one source"),
    ]:
        done = rebuild_cli(f, *arguments)
        assert done.returncode == 1 and words in done.stderr, done.stderr
        assert f.check("old", "1") == [True, False]
    assert not (tmp_path / "ran").exists()
    assert rebuild_cli(f, "--shrink", "-", input="").returncode == 0
    assert f.check("old") == [False]


def test_a_silent_source_is_covered_by_blank_lines():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        command = [BINARY, "rebuild", "--filter", "f", "-", "--server",
                   f"127.0.0.1:{listener.getsockname()[1]}"]
        ready = b"HTTP/1.1 100 Continue\r\nBloomgauge-Ready: true\r\n\r\n"
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as client:
            with listener.accept()[0] as connection, connection.makefile("rb") as body:
                while body.readline().strip():
                    pass
                connection.sendall(ready)
                assert b"\n" * 2048 in body.read(2100)
            assert client.wait(30) == 1
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as client:
            with listener.accept()[0] as connection:
                connection.recv(4096)
                connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
                assert b"a proxy" in client.stderr.readline()


def test_a_file_goes_over_tls_or_a_unix_socket(start, tmp_path):
    certificate, key = make_certificate(tmp_path, "server")
    (tmp_path / "config").write_text('{"filters": {"f": {}}}')
    (tmp_path / "token").write_text("a-token-that-is-long-enough")
    (tmp_path / "keys.gz").write_bytes(gzip.compress(b"\xef\xbb\xbf" + SOURCE))
    flags = ("--token-file", tmp_path / "token")
    server = start("--tls-cert", certificate, "--tls-key", key, "--config", tmp_path / "config",
                   "--listen", "127.0.0.1:0", "--listen", "unix:socket", *flags)
    tls = f"https://localhost:{server.port}"
    for arguments, words in [
        ((tls, "--ca-file", certificate, *flags), "from 10000 keys"),
        (("unix:socket", *flags), "from 10000 keys"),
        ((tls, *flags), "not trusted"),
        (("unix:socket",), "--token-file"),
        (("unix:none",), "cannot connect"),
    ]:
        done = run_cli("rebuild", tmp_path / "keys.gz", "--filter", "f", "--server", *arguments,
                       cwd=server.folder)
        assert words in done.stdout + done.stderr, done.stderr
