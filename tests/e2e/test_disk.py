"""A small volume, a file that cannot be written, and a log that nobody reads."""

import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from harness import BINARY, Server, free_port, numbered, require_program, wait_until
from wire import MIB


class Volume:
    """A tmpfs of 32 MiB, in a mount namespace that outlives the servers in it."""

    def __init__(self, holder, path):
        self.flags = ("--data-dir", path / "data")
        self.wrapper = ["nsenter", f"--target={holder.pid}", "-U", "-m", "--preserve-credentials"]
        self.path = Path(f"/proc/{holder.pid}/root{path}")

    def free(self):
        return shutil.disk_usage(self.path).free


@pytest.fixture
def volume(tmp_path):
    path = tmp_path / "volume"
    path.mkdir()
    script = 'mount -t tmpfs -o size=32m tmpfs "$0" && echo mounted && read -r line'
    with subprocess.Popen(
        [require_program("unshare"), "-rm", "sh", "-c", script, path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        if not holder.stdout.readline():
            pytest.skip("this system lets no tmpfs be mounted in a user namespace")
        yield Volume(holder, path)


def skip_many(server, millions):
    f = server.filter("f", capacity=100_000, fp_rate=0.01)
    keys = numbered("", 0, 100_000)
    f.post("add", keys).ok()
    for _ in range(millions * 10):
        f.post("check", keys).ok()
    server.get(f"{f.path}/skips?limit=1").ok()  # A search first writes out what is queued.
    return f


def test_the_skip_log_leaves_half_of_a_small_volume(start, volume):
    server = start(*volume.flags, wrapper=volume.wrapper)
    f = skip_many(server, 5)
    for _ in range(2):
        assert volume.free() > 12 * MIB
        f.post("add", numbered("new", 0, 10_000)).ok()
        metrics = server.metrics()
        assert metrics.get("skip_log_wrapped", part="plain") == 1
        assert metrics.get("skip_log_limit_bytes", part="plain") < 16 * MIB
        assert metrics.get("skip_log_span_seconds", part="plain") > 0
        server.restart()


def test_the_skip_log_gives_way_before_a_write_is_refused(start, volume):
    server = start(*volume.flags, wrapper=volume.wrapper)
    f = skip_many(server, 2)
    cache = server.restart().cache("c", capacity=100)
    # One request that is larger than all the free space.
    size = volume.free() + 4 * MIB
    entries = [f"PUT_CACHE {i} {'v' * (size // 64)}" for i in range(64)]
    assert cache.commands(*entries) == ["OK"] * 64

    replies = (server.put(f"{cache.path}/keys/more{i}", "v" * 500_000) for i in range(64))
    next(reply for reply in replies if reply.status >= 300).refused(507, "No space left")
    assert server.metrics().get("skip_log_bytes", part="plain") == 0
    assert server.metrics().get("skip_log_span_seconds", part="plain") == 0
    assert server.get(f"{f.path}/skips").json["oldest"] is None
    assert f.count_seen("check", numbered("", 0, 100_000) * 10) == 1_000_000
    server.delete(cache.path).ok()


def test_a_file_that_cannot_be_written_is_critical_but_not_called_full(start):
    as_owner = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    server = start(wrapper=as_owner)
    f = server.filter("f", capacity=100, fp_rate=0.01)
    (server.data / "f.filter").chmod(0o400)
    f.post("add", "a\n").refused(503, "f.filter", "Permission denied", "nothing was changed")
    assert server.metrics().get("storage_failing_files") == 1
    status = f.status()
    assert status["health"] == "critical" and "Permission denied" in status["advice"]
    (server.data / "f.filter").chmod(0o600)
    assert f.add("a") == [False]


@pytest.fixture
def unread(tmp_path):
    """A server whose standard error is a pipe that is not being read."""
    server = Server(tmp_path)
    server.port, server._local = free_port(), threading.local()
    command = [BINARY, "--in-memory", "--listen", f"127.0.0.1:{server.port}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, pipesize=4096) as server.process:
        try:
            next(line for line in server.process.stderr if b'"ready"' in line)
            yield server
        finally:
            server.process.kill()


def log_lines(server, count):
    def reset():
        for _ in range(count):
            server.put(f"/v1/filters/{'f' * 60}?reset=true", {"capacity": 1, "fp_rate": 0.1}).ok()
        done.set()

    done = threading.Event()
    threading.Thread(target=reset, daemon=True).start()
    wait_until(done.is_set, "requests that log", 30)


def test_a_stalled_log_blocks_no_request_and_counts_what_it_drops(unread):
    log_lines(unread, 6000)
    events = map(json.loads, unread.process.stderr)
    kept, gap = next((i, e) for i, e in enumerate(events) if e["event"] == "log_lines_dropped")
    assert kept + gap["lines"] == 6000


def test_a_stalled_log_does_not_hold_up_a_stop(unread):
    log_lines(unread, 100)
    unread.process.terminate()
    assert unread.process.wait(timeout=30) == 0
