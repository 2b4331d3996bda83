import json
import os
import resource
import stat

import pytest

from harness import curl, numbered, run_cli, wait_until
from wire import MIB, process_status

SETTINGS = {"capacity": 100, "fp_rate": 1e-6}


def test_everything_survives_a_restart(server):
    rotating = server.filter("rotating", when_full="rotate", **SETTINGS)
    rotating.post("add", numbered("key", 0, 60)).ok()
    rotating.post("check", numbered("absent", 0, 500)).ok()
    cache = server.cache("cache", capacity=20, fp_rate=0.05, ttl="1h")
    cache.commands("PUT_CACHE a 1", "PUT_CACHE b 2", "INVALIDATE b", "GET a", "GET b", "GET c")

    def statuses():
        return [named.status() | {"memory_bytes": 0} for named in (rotating, cache)]

    before = statuses()
    assert (
        server.events("data_directory")[0].items()
        >= {"path": str(server.data), "new": True}.items()
    )
    server.restart()
    assert not server.events("data_directory")[0]["new"]
    assert statuses() == before
    assert cache.commands("GET a", "GET b") == ["HIT 1", "MISS_BLOOM_FP"]
    rotating.post("add", numbered("key", 60, 60)).ok()
    assert (rotating.status()["n"], rotating.metric("rotations_total")) == (120, 1)


def test_in_memory_stores_nothing(start):
    server = start("--in-memory")
    server.filter("f", **SETTINGS).add("a", "a")
    assert server.restart().get("/v1/filters").json == {"filters": []}
    assert not server.data.exists()


def test_fsync_always_syncs_a_write_before_its_reply(start):
    server = start("--fsync", "always")
    f, path = server.filter("f", **SETTINGS), server.data / "f.filter"
    size_before = path.stat().st_size
    f.add("a")
    server.kill()
    assert int.from_bytes(path.read_bytes()[16:24], "little") > size_before


def test_files_are_private_and_a_second_process_is_refused(server):
    server.filter("f", **SETTINGS).add("a", "a")
    server.get("/v1/filters/f/skips").ok()
    assert {
        stat.S_IMODE(path.stat().st_mode) for path in [server.data, *server.data.rglob("*")]
    } == {0o600, 0o700}
    second = run_cli("--listen", "127.0.0.1:0", "--data-dir", server.data)
    assert second.returncode == 1 and "in use by another bloomgauge" in second.stderr


def test_snapshots_keep_the_disk_in_proportion(server):
    busy = server.filter("busy", when_full="rotate", capacity=1000, fp_rate=0.01)
    busy.post("add", numbered("key", 0, 300_000)).ok()
    wait_until(lambda: server.metrics().get("snapshots_total") == 2, "the journal to be trimmed")
    file = server.data / "busy.filter"  # Upkeep may append to it between two looks.
    wait_until(lambda: file.stat().st_size == server.metrics().get("storage_bytes"), "the gauge")
    assert file.stat().st_size < 150_000
    server.restart(crash=True)
    assert busy.count_seen("check", numbered("key", 299_000, 1000)) == 1000


def test_a_torn_tail_is_recovered(server):
    torn = server.filter("torn", **SETTINGS)
    torn.add("a")
    server.stop()
    with open(server.data / "torn.filter", "ab") as file:
        file.write(b"\x30\0\0\0\xcf\xff\xff\xffhalf a record")
    server.start()
    assert torn.add("a", "b") == [True, False] and server.events("torn_journal_tail_dropped")
    assert server.restart(crash=True) and torn.check("b") == [True]


def add_until_busy(named):
    """Adds single keys until the file has zeros ahead of its records, and returns those keys."""
    path, keys = named.server.data / f"{named.name}.filter", []
    while len(keys) < 300 or path.stat().st_size % (256 * 1024):
        keys.append(f"key{len(keys)}")
        named.add(keys[-1])
    return path, keys


def test_a_busy_journal_survives_a_kill_without_a_warning(server):
    busy = server.filter("busy", capacity=100_000, fp_rate=1e-9)
    _, keys = add_until_busy(busy)
    busy.post("add", numbered("long", 0, 200)).ok()
    busy.add("last")
    server.restart(crash=True)
    assert all(busy.check(*keys, "long199", "last"))
    assert not server.events("torn_journal_tail_dropped")
    assert busy.add("later") == [False]
    assert server.restart(crash=True) and busy.check("later") == [True]


def test_a_clean_stop_cuts_the_zeros_off_a_busy_journal(server):
    path, keys = add_until_busy(server.filter("busy", capacity=100_000, fp_rate=1e-9))
    busy_size = path.stat().st_size
    server.stop()
    assert path.stat().st_size < busy_size
    assert json.loads(run_cli("inspect", path).stdout)["n"] == len(keys)


def test_a_busy_journal_on_a_full_disk_keeps_all_that_it_acknowledged(server):
    busy = server.filter("busy", capacity=100_000, fp_rate=1e-9)
    path, _ = add_until_busy(busy)
    server.limit_file_size(path.stat().st_size + 5000)
    start = 0
    while (reply := busy.post("add", numbered("new", start, 20))).status == 200:
        start += 20
    reply.refused(507, "nothing was changed")
    server.restart(crash=True)
    assert busy.count_seen("check", numbered("new", 0, start + 20)) == start > 0


@pytest.mark.parametrize("way_out", ["reset", "import", "delete"])
def test_a_damaged_file_is_named_and_kept_while_the_others_serve(server, way_out):
    damaged, sound = server.filter("damaged", **SETTINGS), server.filter("sound", **SETTINGS)
    damaged.add("a"), sound.add("a")
    backup = server.get(f"{damaged.path}/export").body
    server.stop()
    path = server.data / "damaged.filter"
    os.truncate(path, path.stat().st_size - 1)
    remains = path.read_bytes()
    inspected = run_cli("inspect", server.data)
    assert inspected.returncode == 1
    assert [json.loads(line)["sound"] for line in inspected.stdout.splitlines()] == [False, True]

    server.start()
    for refused in (
        damaged.post("check", "a\n"),
        damaged.post("add", "a\n"),
        server.put(damaged.path, SETTINGS),
    ):
        refused.refused(503, str(path), "truncated")
    assert damaged.status()["health"] == "critical"
    assert (damaged.metric("filter_unavailable"), sound.metric("filter_unavailable")) == (1, 0)
    assert sound.check("a") == [True] and server.get("/readyz").status == 200

    if way_out == "delete":
        server.delete(damaged.path).ok()
    elif way_out == "reset":
        assert server.put(f"{damaged.path}?reset=true", SETTINGS).json["n"] == 0
    else:
        assert server.put(f"{damaged.path}/import", backup).json["n"] == 1
    assert not server.restart().metrics().get("filter_unavailable", filter="damaged")
    assert [kept.read_bytes() for kept in server.data.glob("*.damaged")] == [remains]


def test_it_is_not_ready_while_loading(start, tmp_path):
    os.mkfifo(tmp_path / "slow.filter")  # Loading waits at this file until it is opened.
    server = start("--data-dir", tmp_path, wait_ready=False)
    server.get("/readyz").refused(503, "loading")
    server.get("/v1/filters/other/keys/a").refused(503, "loading")
    assert server.get("/healthz").status == 200 and server.metrics().get("ready") == 0
    (tmp_path / "slow.filter").write_bytes(b"")
    wait_until(lambda: server.get("/readyz").status == 200, "the load to end")


def test_a_full_disk_refuses_writes_until_there_is_room(server):
    seen, cache = server.filter("seen", **SETTINGS), server.cache("cache", capacity=100)
    seen.add("old"), cache.commands("PUT_CACHE old 1")
    assert server.metrics().get("storage_failures_total", operation="journal") == 0

    server.limit_file_size(8000)
    seen.post("add", numbered("new", 0, 1000)).refused(507, "File too large", "nothing was changed")
    server.put(f"{cache.path}/keys/old", "2" * 10_000).refused(507)
    assert seen.check("old", "new0") == [True, False] and cache.commands("GET old") == ["HIT 1"]
    assert seen.status()["generations"] == 1
    assert server.metrics().get("storage_failures_total", operation="journal") >= 2

    server.limit_file_size(resource.RLIM_INFINITY)
    assert seen.add("new0") == [False]
    server.restart(crash=True)
    assert seen.check("old", "new0", "new1") == [True, True, False] and cache.commands(
        "GET old"
    ) == ["HIT 1"]


def test_backup_restore_and_merge_through_curl(server, start, tmp_path):
    source = server.filter("source", capacity=1_000_000, fp_rate=1e-6)
    source.post("add", numbered("key", 0, 100_000)).ok()
    backup = tmp_path / "source.filter"
    curl("-o", backup, f"{server.url}{source.path}/export")
    assert json.loads(run_cli("inspect", backup).stdout)["n"] == source.status()["n"]

    other = start()
    curl("-T", backup, f"{other.url}/v1/filters/restored/import")
    merged = other.filter("merged", capacity=1_000_000, fp_rate=1e-6)
    merged.add("own")
    curl("--data-binary", f"@{backup}", f"{other.url}{merged.path}/merge")
    other.restart(crash=True)
    for name in ("restored", "merged"):
        assert other.filter(name).count_seen("check", numbered("key", 0, 100_001)) == 100_000
    assert merged.check("own") == [True]
    other.put("/v1/caches/wrong/import", backup.read_bytes()).refused(409, "filter")


def test_a_truncated_import_is_refused_and_harms_nothing(server):
    kept = server.filter("kept", **SETTINGS)
    kept.add("a")
    exported = server.get(f"{kept.path}/export").body
    kept.add("b")
    server.put(f"{kept.path}/import", exported[:-1]).refused(400, "truncated")
    server.put("/v1/filters/new/import", b"not an export" * 10).refused(400, "format")
    assert [status["n"] for status in server.restart().get("/v1/filters").json["filters"]] == [2]


@pytest.mark.heavy
def test_a_snapshot_streams_without_a_second_copy(start):
    server = start("--max-memory", "100MiB")
    large = server.filter("large", capacity=44_000_000, fp_rate=0.01)
    large.post("add", numbered("key", 0, 50_000)).ok()
    assert server.metrics().get("memory_used_bytes") > 0.6 * 100 * 2**20
    exported = server.get(f"{large.path}/export").body
    server.put(f"{large.path}/import", exported).refused(507, "--max-memory")
    server.delete(large.path).ok()
    wait_until(lambda: server.metrics().get("memory_used_bytes") < 2**20, "upkeep to let go of it")
    assert server.put(f"{large.path}/import", exported).json["n"] == pytest.approx(50_000, rel=0.02)
    assert process_status(server, "VmHWM") < 100 * MIB
