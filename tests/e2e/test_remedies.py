"""Every command that a status offers is run in a shell, and cures what it says it does."""

import os
import subprocess

import pytest

from harness import BINARY, numbered, require_program, run_cli, wait_until
from monitoring import spilled
from redis_servers import OFTEN, Kvrocks, Sentinel
from sidecars import holds
from test_access import make_certificate
from test_clock import wall  # noqa: F401
from test_truth import COMBINATIONS, filled
from test_watch import watched

pytestmark = pytest.mark.usefixtures("workplace")


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """The folder in which commands find keys.txt and backups."""
    require_program("curl")
    monkeypatch.chdir(tmp_path)


def run(command, **env):
    result = subprocess.run(["sh", "-c", command], capture_output=True, text=True, timeout=60,
                            env=os.environ | env)
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout


def list_keys(count):
    with open("keys.txt", "wb") as file:
        file.write(numbered("key", 0, count))


def each_remedy(make):
    """Runs each remedy on a patient of its own from `make`, and yields the two."""
    remedies = make().status()["remedies"]
    assert remedies
    for place in range(len(remedies)):
        patient = make()
        remedy = patient.status()["remedies"][place]
        run(remedy["command"])
        yield patient, remedy


def keeps_keys(remedy):
    return remedy["forgets"] is None or "keys.txt lacks" in remedy["forgets"]


@pytest.mark.parametrize(
    "settings", [s for s in COMBINATIONS if s["when_full"] in ("reject", "saturate")], ids=str
)
def test_a_full_filter(server, settings):
    for keys in [900, 1000] + [3000] * (settings["when_full"] == "saturate"):
        list_keys(keys)
        kept = []
        for f, remedy in each_remedy(lambda: filled(server, keys, **settings)):
            assert f.status()["health"] == ("warning" if "warning" in remedy["action"] else "ok")
            kept.append(holds(f, "key", keys))
            assert kept[-1] == keeps_keys(remedy)
            f.post("add", numbered("more", 0, 500)).ok()
            assert f.status()["estimated_fp_rate"] <= (f.status()["target_fp_rate"] or 0)
        assert kept[0] and kept == sorted(kept, reverse=True)


def test_a_shared_filter(start, start_redis):
    server = start("--store", start_redis("--appendonly", "yes").url)
    list_keys(3000)
    for f, remedy in each_remedy(lambda: filled(server, 3000, when_full="saturate", shared=True)):
        assert f.status()["health"] != "critical" and f.status()["settings"]["shared"]
        assert holds(f, "key", 3000) == keeps_keys(remedy)


@pytest.mark.parametrize("kind", ["bloom", "exact"])
def test_a_full_filter_that_rejects_is_critical_only_once_it_refuses(server, kind):
    def refusing():
        f = filled(server, 1000, kind=kind, when_full="reject")
        assert holds(f, "key", 1000) and f.status()["health"] == "warning"
        f.post("add", numbered("more", 0, 200)).refused(507)
        assert f.status()["health"] == "critical"
        return f

    for f, _ in each_remedy(refusing):
        assert f.status()["health"] == "ok" and holds(f, "key", 1000)
        f.post("add", numbered("more", 0, 200)).ok()


def test_a_filter_that_saturates_is_critical_while_it_can_still_grow(server):
    def nearly_full():
        f = filled(server, 98_500, capacity=100_000, when_full="saturate")
        assert f.status()["health"] == "critical"
        return f

    for f, remedy in each_remedy(nearly_full):
        assert f.status()["health"] == "ok" and remedy["forgets"] is None


def test_a_loosened_target(server):
    def loosened():
        f = filled(server, 3000, when_full="saturate")
        f.patch(when_full="grow", fp_rate=0.9).ok()
        return f

    list_keys(3000)
    for f, remedy in each_remedy(loosened):
        assert (f.status()["health"], f.status()["target_fp_rate"]) == ("ok", 0.01)
        assert holds(f, "key", 3000) == keeps_keys(remedy)


def test_a_window_that_is_cut_short(server):
    for f, _ in each_remedy(lambda: filled(server, 5000, when_full="rotate", window="1h")):
        f.post("add", numbered("more", 0, 5000)).ok()
        assert holds(f, "more", 5000) and f.status()["remedies"] == []


def test_keys_that_were_chosen_to_collide(server):
    f = filled(server, 300, fp_rate=0.1, when_full="saturate", capacity=400)
    probes = numbered("probe", 0, 50_000)
    answers = f.post("check", probes).ok().body.split()
    chosen = b"".join(key + b"\n" for key, seen in zip(probes.split(), answers) if seen == b"1")
    f = filled(server, 300, fp_rate=0.1, when_full="saturate", capacity=400)
    f.post("check", chosen).ok()
    (remedy,) = f.status()["remedies"]
    run(remedy["command"])
    f.post("add", numbered("key", 0, 300)).ok()
    assert f.count_seen("check", chosen) < chosen.count(b"\n") / 5
    assert f.status()["health"] == "ok" and remedy["forgets"] == "every key"


def used_cache(server, put, invalidated, **settings):
    server.put("/v1/caches/c?reset=true", {"capacity": 10_000} | settings).ok()
    cache = server.cache("c")
    cache.post("put", {"entries": [{"key": f"key{i}", "value": "v"} for i in range(put)]}).ok()
    cache.post("invalidate", numbered("key", put - invalidated, invalidated) or b"none\n").ok()
    return cache


@pytest.mark.parametrize("when_full, put, invalidated, rebuilds", [
    ("reject", 9000, 4000, True), ("saturate", 9000, 4000, True),
    ("saturate", 30_000, 27_000, True),
    ("reject", 9000, 0, False), ("saturate", 30_000, 18_000, False),
])
def test_a_cache_is_told_to_rebuild_only_if_that_cures_it(
        server, when_full, put, invalidated, rebuilds):
    def make():
        return used_cache(server, put, invalidated, when_full=when_full)

    status = make().status()
    assert ("rebuild" in status["advice"]) == rebuilds
    assert status["stale_keys"] == pytest.approx(invalidated, rel=0.05)
    for cache, remedy in each_remedy(make):
        assert cache.status()["health"] == "ok" and remedy["forgets"] is None
        assert cache.status()["entries"] == put - invalidated


@pytest.mark.parametrize("type", ["filter", "cache"])
def test_one_that_cannot_be_loaded(server, tmp_path, type):
    def damaged():
        named = filled(server, 10) if type == "filter" else used_cache(server, 10, 0)
        (tmp_path / f"backup.{type}").write_bytes(server.get(f"{named.path}/export").ok().body)
        server.stop()
        next(server.data.rglob(f"*.{type}")).write_bytes(b"not a filter" * 20)
        server.start()
        return named

    list_keys(10)
    for named, remedy in each_remedy(damaged):
        assert named.status()["health"] == "ok"
        assert named.status()["n"] == (0 if remedy["forgets"].startswith("every") else 10)


def test_a_damaged_run(start, tmp_path):
    def damaged():
        server = start("--max-memory", "8MiB")
        f = spilled(server, "f")
        (tmp_path / "backup.filter").write_bytes(server.get(f"{f.path}/export").ok().body)
        for path in (server.data / "runs").iterdir():
            with open(path, "r+b") as file:
                file.seek(path.stat().st_size // 4)
                file.write(b"damage" * 100)
        f.post("check", numbered("key", 0, 40_000)).refused(503)
        return f

    list_keys(40_000)
    for f, remedy in each_remedy(damaged):
        assert f.status()["health"] == "ok"
        assert holds(f, "key", 40_000) == (remedy["forgets"] != "every key")


def test_a_store_that_is_down_is_the_only_thing_to_mend(start, start_redis):
    redis = start_redis("--appendonly", "yes")
    server = start("--store", redis.url)
    f = filled(server, 10, shared=True)
    redis.kill()
    wait_until(lambda: server.events("source_down"), "the store to be missed")
    (source,) = server.get("/v1/sources").ok().json["sources"]
    assert (source["role"], source["up"], source["health"]) == ("store", False, "critical")
    assert f.status()["unavailable"] and f.status()["remedies"] == []
    result = run_cli("status", "--server", server.url)
    assert result.returncode == 2 and f"\n{redis.source}: The store is down" in result.stdout
    redis.start()
    assert run(source["remedies"][0]["command"]) == "PONG\n"


def test_status_names_a_watched_server_that_is_down(start, start_redis):
    sentinel = Sentinel(start_redis, replicas=0, sentinels=1)
    server = start("--watch", sentinel.url, "--redis-timeout", "300ms", *OFTEN)
    wait_until(lambda: run_cli("status", "--server", server.url).returncode == 0, "the first poll")
    (master,) = sentinel.nodes
    master.kill()
    wait_until(lambda: server.events("source_down"), "the server to be missed")
    result = run_cli("status", "--server", server.url)
    assert result.returncode == 1 and "This watched server is down" in result.stdout
    master.start()
    assert run(result.stdout.splitlines()[-1]) == "PONG\n"


@pytest.mark.parametrize("key", ["seen", "it's \"a\" $(touch x) `b` *", "{tag}:a\tb\\"])
def test_a_watched_filter_is_replaced_in_its_own_server(start, start_redis, tmp_path, key):
    kvrocks = start_redis(kind=Kvrocks)
    server = start("--watch", kvrocks.url, *OFTEN)
    keys = numbered("key", 0, 900).split()
    with open("keys.txt", "wb") as file:  # As Windows saves it.
        file.write(b"\xef\xbb\xbf" + b"\r\n".join(keys))
    kvrocks("BF.ADD", "{seen}.new", "left by an earlier attempt")

    def wait_for(health):
        return wait_until(
            lambda: [s for s in watched(server).values()
                     if s["health"] == health and not s["name"].endswith(".new")], health)[0]

    for place in range(2):
        kvrocks("DEL", key)
        kvrocks("BF.RESERVE", key, 0.001, 1000, "NONSCALING")
        kvrocks("BF.MADD", key, *keys)
        status = wait_for("warning")
        remedy = status["remedies"][place]
        assert kvrocks.source in status["advice"] and kvrocks.source in remedy["action"]
        run(remedy["command"])
        assert wait_for("ok")["name"] == status["name"]
        assert all(kvrocks("BF.MEXISTS", key, *keys)) == keeps_keys(remedy)
    assert not (tmp_path / "x").exists()


def test_a_reported_filter_is_resized_in_its_application(server):
    path = "/v1/observed/orders?source=Ann%27s+shop"
    report = {"capacity": 10_000_000, "fp_rate": 0.01, "m": 96_000_000, "k": 7, "n": 50_000_000}
    status = server.put(path, report).ok().json
    (remedy,) = status["remedies"]
    assert "Ann's shop" in status["advice"] and remedy["command"] is None
    assert remedy["action"].startswith(
        "In Ann's shop, create orders anew for 100,000,000 keys at 1% (m = 958505838, k = 7)")
    resized = report | {"capacity": 100_000_000, "m": 958_505_838}
    assert server.put(path, resized).ok().json["health"] == "ok"


def test_a_reporter_that_was_retired(start, wall):  # noqa: F811
    server = start(env=wall.env)
    server.put("/v1/observed/orders?source=a%26b'c", {"capacity": 9, "fp_rate": 0.1, "n": 1}).ok()
    server.stop()
    wall.set(3600)
    check, retire = watched(server.start())["orders"]["remedies"]
    assert check["action"] == f"Check that a&b'c runs and can reach {server.url}."
    run(retire["command"])
    assert watched(server) == {}


def test_commands_use_tls_if_the_server_does(start, tmp_path):
    certificate, key = map(str, make_certificate(tmp_path, "server"))
    server = start("--tls-cert", certificate, "--tls-key", key)
    url = f"https://localhost:{server.port}/v1/filters/f"
    run(f"""curl -X PUT {url} -d '{{"capacity":1,"kind":"exact","when_full":"reject"}}' &&
        curl -X PUT {url}/keys/a && curl {url} | jq -r '.remedies[0].command' | sh &&
        curl {url} | jq -e '.health == "ok"' """, CURL_CA_BUNDLE=certificate)


def test_commands_reach_the_server_as_their_reader_did(start, tmp_path):
    (tmp_path / "token").write_text("secret")
    socket = tmp_path / "it's"
    server = start("--token-file", tmp_path / "token", "--listen", "127.0.0.1:0",
                   "--listen", f"unix:{socket}")
    server.headers = {"Authorization": "Bearer secret"}
    for address, route in [(server.url, server.url), (f"unix:{socket}", "--unix-socket")]:
        f = filled(server, 900, when_full="reject")
        shown = subprocess.run(
            [BINARY, "status", "--server", address, "--token-file", "token"],
            capture_output=True, text=True).stdout
        commands = [line.strip() for line in shown.splitlines() if "curl" in line]
        if address == server.url:
            assert commands == [remedy["command"] for remedy in f.status()["remedies"]]
        assert route in commands[0] and "secret" not in shown
        run(commands[0], TOKEN="secret")
        assert f.status()["health"] == "ok"

    f = filled(server, 900, when_full="reject")
    proxy = "https://example.test/it's $(odd)"
    status = server.get(f.path, headers={"Bloomgauge-Url": proxy + "/"}).ok().json
    words = run('curl() { printf "%s\\n" "$@"; }; ' + status["remedies"][0]["command"])
    assert proxy + f.path in words.splitlines()
