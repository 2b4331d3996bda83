"""Exact filters that have spilled to disk, under crashes, damage, stalls and a full disk."""

import itertools
import os
import random
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from harness import BINARY, ROOT, numbered, run_cli, wait_until
from sidecars import DURABLE, answers, sidecars
from test_crash import FilterLoad, run_until_killed
from test_disk import volume  # noqa: F401
from wire import KIB

# With so little memory a filter spills every 8,000 keys, into a run of 140 KiB.
SMALL = ("--max-memory", "2MiB")


@pytest.fixture
def server(start):
    return start(*SMALL)


def exact(server, name="f", **settings):
    server.put(f"/v1/filters/{name}", settings).ok()
    return server.filter(name)


def fill(f, start, count):
    for at in range(start, start + count, 5000):
        assert f.count_seen("add", numbered("key", at, 5000)) == 0


def holds_just(f, count):
    return answers(f, "check", numbered("key", 0, count + 1000)) == [True] * count + [False] * 1000


def runs(server):
    return sorted(server.data.glob("runs/*"))


def bytes_in_runs(server):
    with suppress(FileNotFoundError):
        return sum(run.stat().st_size for run in runs(server))
    return float("inf")


def spilled(server, count=30_000):
    """A filter whose data file lists runs."""
    f = exact(server)
    fill(f, 0, count)
    # An import stores its snapshot at once.
    server.put(f"{f.path}/import", server.get(f"{f.path}/export").ok().body).ok()
    return f


@contextmanager
def adding(f, start):
    """Adds keys meanwhile. Yields a function that gives how many the filter holds by now."""
    done, held = threading.Event(), [start]

    def add():
        while not done.wait(0.005 if held[0] < start + 100_000 else 0.2):  # The memory is small.
            f.post("add", numbered("key", held[0], 500)).ok()
            held[0] += 500

    with ThreadPoolExecutor(1) as pool:
        adds = pool.submit(add)
        try:
            yield lambda: held[0]
        finally:
            done.set()
            adds.result()


def test_no_settings_make_an_exact_filter_that_spills(server):
    status = server.put("/v1/filters/f").ok().json
    assert status["settings"]["kind"] == "exact" and "capacity" not in status["settings"]
    assert status["settings"]["seed"] == "random"
    f = exact(server)
    fill(f, 0, 100_000)
    assert holds_just(f, 100_000)
    status = f.status()
    assert (status["n"], status["estimated_fp_rate"], status["health"]) == (100_000, 0, "ok")
    assert status["disk_bytes"] > 0 and 0 < status["guard_fp_rate"] < 0.02
    assert status["hits"] == 100_000 and status["bloom_misses"] + status["misses"] == 101_000
    assert holds_just(server.restart().filter("f"), 100_000)


class GrowingLoad(FilterLoad):
    """Adds twice as much as it removes, and slows down before it could fill the memory."""

    def step(self, dice):
        if self.next > 200_000:
            time.sleep(0.02)
        super().step(dice)
        self.removes = dice.random() < 0.6


def kill_under_load(server, load, is_time):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_until_killed, load, load.next)
        try:
            wait_until(lambda: is_time() or running.done(), "the moment to crash", 60)
        finally:
            server.kill()
    running.result()


def verify_and_leave_nothing(server, load):
    load.verify()
    # A run that was merged away stays until that is worth a new snapshot.
    wait_until(
        lambda: bytes_in_runs(server) <= load.filter.status()["disk_bytes"] * 1.04 + 64 * KIB,
        "spare runs to go")
    server.delete(load.filter.path).ok()
    wait_until(lambda: not runs(server), "the last run to go")


@pytest.mark.parametrize(
    "stall",
    [("write", "f.run"), ("write", "f.run", 200 * KIB), ("sync", "f.run"),
     ("sync", "f.filter.compacting.tmp")],
    ids=["flush", "merge", "sync of a run", "compaction"],
)
def test_a_crash_in_the_middle_of_work_on_disk_loses_nothing(start, disk, stall):
    server = start(*SMALL, env=disk.env)
    load = GrowingLoad(server, "f", kind="exact")
    with disk.stalled(*stall) as has_waited:
        kill_under_load(server, load, has_waited)
    unlisted = runs(server)
    server.start()
    assert unlisted and not set(unlisted) & set(runs(server))
    verify_and_leave_nothing(server, load)


def test_crashes_at_random_moments_lose_nothing(server, long):
    dice = random.Random(1)
    for kill in range(100 if long else 3):
        if kill % 3 == 0:
            load = GrowingLoad(server, "f", kind="exact")
        goal, snapshots = load.next + dice.randrange(10_000, 30_000), kill % 3 == 1
        kill_under_load(server, load, lambda: load.next >= goal)
        server.start()
        load.verify()
        if snapshots:  # The next crash then finds runs that are listed.
            server.put("/v1/filters/f/import", server.get("/v1/filters/f/export").body).ok()
    verify_and_leave_nothing(server, load)


def overwrite_the_start(run):
    with open(run, "r+b") as file:
        file.write(b"x" * 4096)


@pytest.mark.parametrize("damage", [overwrite_the_start, lambda run: os.truncate(run, 5000),
                                    os.unlink], ids=["changed", "cut", "missing"])
def test_a_damaged_run_is_named_and_an_import_cures_it(server, damage):
    f = spilled(server, 20_000)
    backup = server.get(f"{f.path}/export").body
    exact(server, "other").add("a")
    server.stop()
    damaged = runs(server)  # All, since the product of a late merge is not listed.
    for run in damaged:
        damage(run)
    inspected = run_cli("inspect", server.data)
    assert inspected.returncode == 1 and any(run.name in inspected.stdout for run in damaged)
    server.start()
    for action in ("check", "add", "remove"):
        refusal = f.post(action, numbered("key", 0, 20_000)).refused(503)
        assert any(run.name in refusal.text for run in damaged)
    assert f.metric("filter_unavailable") == 1 or f.status()["health"] == "critical"
    assert server.filter("other").check("a") == [True]
    server.put(f"{f.path}/import", backup).ok()
    assert holds_just(f, 20_000) and f.status()["health"] == "ok"


def test_a_data_file_without_its_runs_is_no_export(server):
    spilled(server, 20_000)
    server.put("/v1/filters/g/import", (server.data / "f.filter").read_bytes()).refused(
        409, "export")


def test_a_full_disk_is_a_507_and_heals(start, volume):  # noqa: F811
    server = start(*SMALL, *volume.flags, wrapper=volume.wrapper)
    f = spilled(server)
    (volume.path / "ballast").write_bytes(bytes(volume.free() - 600 * KIB))
    for held in itertools.count(30_000, 1000):
        if (reply := f.post("add", numbered("key", held, 1000))).status != 200:
            break
    reply.refused(507, "No space left")
    assert holds_just(f, held) and f.status()["health"] == "critical"
    assert holds_just(server.restart(crash=True).filter("f"), held)
    (volume.path / "ballast").unlink()
    fill(f, held, 30_000)
    assert holds_just(server.restart(crash=True).filter("f"), held + 30_000)
    assert f.status()["health"] == "ok"


def test_in_memory_it_keeps_within_max_memory(start):
    server = start("--in-memory", *SMALL)
    f, held = exact(server), 0
    for _ in range(50):
        reply = f.post("add", numbered("key", held, 5000))
        held += 5000 * (reply.status == 200)
        assert server.metrics().get("memory_used_bytes") <= 2048 * KIB
    reply.refused(507, "--max-memory")
    assert held > 60_000 and holds_just(f, held) and not server.data.exists()


def test_an_export_under_writes_imports_and_merges(start, server):
    f = exact(server, seed=1)
    fill(f, 0, 50_000)
    with adding(f, 50_000) as held:
        before = held()
        exported = server.get(f"{f.path}/export").ok().body
    elsewhere = start("--max-memory", "16MiB")  # A merge holds both filters at once.
    copied = elsewhere.put("/v1/filters/copy/import", exported).ok().json["n"]
    assert before <= copied <= held() and holds_just(elsewhere.filter("copy"), copied)
    union = exact(elsewhere, seed=1)
    fill(union, copied - 5000, 20_000)
    assert union.post("merge", exported).ok().json["n"] == copied + 15_000
    assert holds_just(elsewhere.restart(crash=True).filter("f"), copied + 15_000)


def test_a_shared_filter_spills_and_a_new_sidecar_joins(start, start_redis):
    redis = start_redis(*DURABLE)
    [first] = sidecars(start, redis, *SMALL, count=1)
    fill(exact(first, shared=True), 0, 40_000)
    [second] = sidecars(start, redis, *SMALL, count=1)
    fill(exact(second, shared=True), 40_000, 10_000)
    second.filter("f").post("remove", numbered("key", 45_000, 5000)).ok()
    for server in (first, second):
        assert holds_just(server.filter("f"), 45_000) and runs(server)
    stale = runs(first)
    assert holds_just(first.restart(crash=True).filter("f"), 45_000)
    assert not set(stale) & set(runs(first))


def test_a_stalled_flush_holds_up_only_the_adds_of_its_own_filter(start, disk):
    server = start(*SMALL, env=disk.env)
    f, other = exact(server), exact(server, "other")
    with ThreadPoolExecutor(1) as pool:
        with disk.stalled("write", "f.run") as has_waited:
            filling = pool.submit(fill, f, 0, 50_000)
            wait_until(has_waited, "a flush")
            fill(other, 0, 50_000)
            assert holds_just(other, 50_000) and other.status()["disk_bytes"] > 0
            assert f.check("key0", "absent") == [True, False] and not filling.done()
        filling.result()
    assert holds_just(f, 50_000)


def test_runs_that_are_not_in_the_page_cache_give_the_same_answers(server):
    spilled(server)
    server.restart()
    for run in runs(server):
        with open(run) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert holds_just(server.filter("f"), 30_000)


def test_the_documented_backup_is_whole_under_load(start, server, tmp_path):
    section = (ROOT / "docs/storage.md").read_text().split("### Copying exact filters")[1]
    script = re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]
    env = os.environ | {"PATH": f"{BINARY.parent}:{os.environ['PATH']}"}
    f, promised = spilled(server), []
    with adding(f, 30_000) as held:
        for attempt in range(3):
            time.sleep(0.1)
            promised.append(held())
            subprocess.run(["sh", "-ec", script], cwd=server.folder, env=env, check=True)
            (server.folder / "backup").rename(tmp_path / f"backup{attempt}")
    for attempt, count in enumerate(promised):
        restored = start(*SMALL, "--data-dir", tmp_path / f"backup{attempt}").filter("f")
        assert restored.count_seen("check", numbered("key", 0, count)) == count
    assert not list(server.data.glob(".*"))
