"""Brings the real binary into each alert's state, and follows the runbook out of it."""

import inspect
import json
import resource
import time
from contextlib import suppress
from itertools import compress
from types import SimpleNamespace

import pytest

from harness import Metrics, numbered, run_cli, wait_until
from monitoring import ALERTS, Runbook, check_rules, run_tool, selector, spilled
from redis_servers import OFTEN, Kvrocks
from redisbloom import RealModule
from sidecars import DURABLE, holds, wait_for_service
from test_access import make_certificate
from test_disk import volume  # noqa: F401

CACHE = "/v1/caches/orders"
OVERFULL = ("SaturationImminent", "Saturated", "EstimatedFpOverTarget")
DRILLS = {}
# These need a running Prometheus, so test_prometheus.py follows their runbooks.
LIVE = {"BloomgaugeDown", "BloomgaugeAbsent", "BloomgaugeSlow"}
# Their steps apply to a shared filter or cache too.
SHARED = {f"Bloomgauge{alert}" for alert in """
    SaturationForecast SaturationNear SaturationImminent Saturated EstimatedFpOverTarget
    MeasuredFpOverTarget CacheStale RetentionCutShort RetentionCollapsed WritesRefused RunsFailing
    LeasesExpiring MemoryLow DiskForecast SkipLogDropping""".split()}


def drill(alert):
    return lambda function: DRILLS.setdefault(f"Bloomgauge{alert}", function)


class Timeline:
    """Real scrapes, each held for some minutes, and the alerts that the rules must then fire."""

    def __init__(self):
        self._minutes = []
        self._checks = []

    def hold(self, server, minutes):
        scrape = {selector(name, labels): value for name, labels, value in server.metrics().samples}
        self._minutes += [scrape | {'up{job="bloomgauge"}': 1}] * minutes

    def expect(self, server, minutes, *alerts):
        self.hold(server, minutes)
        self._checks.append({
            "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{len(self._minutes) - 1}m",
            "exp_samples": [{"labels": f'{{alertname="Bloomgauge{a}"}}', "value": 1}
                            for a in alerts]})

    def verify(self, folder):
        check_rules(folder, promql_expr_test=self._checks, input_series=[
            {"series": series,
             "values": " ".join(str(m.get(series, "stale")) for m in self._minutes)}
            for series in set().union(*self._minutes) if "_duration_" not in series])


def sharing(start, store):
    """Starts servers on which each filter and cache is created as a shared one."""
    def as_shared(create):
        return lambda name, **settings: create(name, shared=True, **settings)

    def start_sidecar(*flags, **options):
        server = start("--store", store.url, *flags, **options)
        server.filter, server.cache = as_shared(server.filter), as_shared(server.cache)
        return server
    return start_sidecar


SLOW = {"BloomgaugeRunsFailing", "BloomgaugeLeasesExpiring"}


@pytest.mark.parametrize("alert, home", [
    *((alert, "local") for alert in sorted(ALERTS.keys() - LIVE)),
    *((alert, "shared") for alert in sorted(SHARED - SLOW)),
    *(pytest.param(alert, "shared", marks=pytest.mark.only_with("--long"))
      for alert in sorted(SLOW))])
def test_runbook(alert, home, start, start_redis, tmp_path, request):
    if home == "shared":
        start = sharing(start, start_redis(*DURABLE))
    runbook, timeline = Runbook(alert), Timeline()
    further_fixtures = list(inspect.signature(DRILLS[alert]).parameters)[3:]
    DRILLS[alert](start, runbook, timeline, *map(request.getfixturevalue, further_fixtures))
    assert not runbook.unused
    timeline.verify(tmp_path)


def filled(server, keys, name="orders", **settings):
    orders = server.filter(name, **{"capacity": 1000, "fp_rate": 0.01} | settings)
    orders.post("add", numbered("key", 0, keys)).ok()
    return orders


@drill("SaturationForecast")
def forecast(start, runbook, timeline):
    server = start()
    orders = filled(server, 500, when_full="reject")
    for step in range(15):
        orders.post("add", numbered("key", 500 + step * 2, 2)).ok()
        timeline.hold(server, 10)
    timeline.expect(server, 1, "SaturationForecast")
    runbook.run(0, server)
    timeline.expect(server, 1)
    assert holds(orders, "key", 530)


@drill("SaturationNear")
def near(start, runbook, timeline):
    server = start()
    orders = filled(server, 780, when_full="saturate")
    timeline.expect(server, 10)
    assert orders.status()["health"] == "ok"
    orders.post("add", numbered("key", 0, 820)).ok()
    timeline.expect(server, 6, "SaturationNear")
    assert orders.status()["health"] == "warning"
    runbook.run(0, server)
    orders.post("add", numbered("key", 0, 10_000)).ok()
    timeline.expect(server, 15)
    assert holds(orders, "key", 10_000)


@drill("SaturationImminent")
def imminent(start, runbook, timeline):
    server = start()
    orders = filled(server, 88_000, capacity=100_000, when_full="saturate")
    timeline.expect(server, 6, "SaturationNear")
    orders.post("add", numbered("key", 88_000, 4000)).ok()
    timeline.expect(server, 2, "SaturationNear", "SaturationImminent")
    runbook.run(0, server)
    timeline.expect(server, 1)
    assert holds(orders, "key", 92_000)


@drill("Saturated")
def saturated(start, runbook, timeline):
    server = start()
    orders = filled(server, 100, capacity=100, fp_rate=1e-6, when_full="reject")
    timeline.expect(server, 10)
    orders.post("add", b"one-more").refused(507)
    timeline.expect(server, 7, "SaturationNear", "Saturated")
    runbook.run(0, server)
    orders.post("add", numbered("key", 0, 200)).ok()
    timeline.expect(server, 15)
    assert holds(orders, "key", 200)

    spent = filled(server, 2000, "spent", when_full="saturate")
    assert "409" in runbook.run(0, server, spent.path, fails=True)


@drill("EstimatedFpOverTarget")
def estimated(start, runbook, timeline):
    server = start()
    slightly = filled(server, 1100, "slightly", when_full="saturate")
    timeline.expect(server, 2, *OVERFULL)
    runbook.run(2, server, slightly.path)
    timeline.expect(server, 1)
    assert holds(slightly, "key", 1100)

    sourced = filled(server, 5000, "sourced", when_full="saturate")
    timeline.expect(server, 2, *OVERFULL)
    (server.folder / "keys.txt").write_bytes(numbered("key", 0, 5000))
    runbook.run(1, server, sourced.path)
    timeline.expect(server, 1)
    assert holds(sourced, "key", 5000)

    orders = filled(server, 2000, capacity=100, when_full="saturate")
    timeline.expect(server, 2, *OVERFULL)
    assert json.loads(runbook.run(0, server))["estimated_fp_rate"] > 0.99
    assert '"dropped_keys": ' in runbook.run(3, server)
    timeline.expect(server, 15)
    assert orders.check("key0") == [False]
    assert json.loads(run_cli("inspect", server.folder / "before-rotate.filter").stdout)["n"] > 1900
    assert '"verdict":"false_positive"' in runbook.run(4, server)


@drill("MeasuredFpOverTarget")
def measured(start, runbook, timeline):
    server = start()
    orders = filled(server, 900, when_full="rotate", fp_rate=0.1)
    # A twin with the same seed tells which keys collide.
    twin = filled(server, 900, "twin", when_full="rotate", fp_rate=0.1)
    probes = numbered("probe", 0, 50_000).decode().split()
    colliding = list(compress(probes, twin.check(*probes)))
    timeline.expect(server, 15)
    assert all(orders.check(*colliding))
    timeline.expect(server, 11, "MeasuredFpOverTarget")
    rates = json.loads(runbook.run(0, server))
    assert rates["estimated_fp_rate"] < rates["target_fp_rate"] < rates["measured_fp_rate"]
    runbook.run(1, server)
    orders.post("add", numbered("key", 0, 900)).ok()
    assert sum(orders.check(*colliding)) < len(colliding) * 0.1
    timeline.expect(server, 15)


@drill("KeysLost")
def keys_lost(start, runbook, timeline):
    server = start()
    orders, sourced = filled(server, 500), filled(server, 500, "sourced")
    filled(server, 500, "retired")
    (server.folder / "keys.txt").write_bytes(numbered("key", 0, 500))
    (server.folder / "backup.filter").write_bytes(server.get(f"{orders.path}/export").ok().body)
    timeline.expect(server, 5)
    server.delete("/v1/filters/retired").ok()
    timeline.expect(server, 5)
    timeline.expect(server.restart(crash=True), 5)
    server.stop()
    server.data.rename(server.folder / "unmounted")
    timeline.expect(server.start(), 5, "KeysLost")
    assert "orders" not in runbook.run(0, server)
    runbook.run(1, server, sourced.path)
    timeline.expect(server, 1, "KeysLost")
    runbook.run(2, server)
    timeline.expect(server, 1)
    assert holds(orders, "key", 500) and holds(sourced, "key", 500)


def wait_for_keys(server, count):
    wait_until(lambda: server.metrics().get("items", filter="orders") == count, "the next poll")


def watch_nearly_full(start, redis):
    """Returns a server that watches a fixed filter of 900 keys, which keys.txt lists."""
    keys = numbered("key", 0, 900)
    redis("BF.RESERVE", "orders", 1e-6, 1000, "NONSCALING")
    redis("BF.MADD", "orders", *keys.split())
    server = start("--watch", redis.url, *OFTEN)
    (server.folder / "keys.txt").write_bytes(keys)
    wait_for_keys(server, 900)
    return server


def test_making_room_in_a_watched_filter(start, start_redis, tmp_path):
    runbook, timeline = Runbook("Making room in a watched filter"), Timeline()
    redis = start_redis(kind=Kvrocks)
    server = watch_nearly_full(start, redis)
    timeline.expect(server, 6, "SaturationNear")
    assert json.loads(runbook.run(0, server, SOURCE=redis.source))["kind"] == "bloom"
    runbook.run(1, server, SOURCE=redis.source)
    wait_until(lambda: server.metrics().get("capacity", filter="orders") != 1000, "the next poll")
    timeline.expect(server, 15)
    assert all(redis("BF.MEXISTS", "orders", *numbered("key", 0, 900).split()))
    timeline.verify(tmp_path)


@pytest.mark.only_with("--redisbloom")
def test_making_room_in_a_watched_cuckoo_filter(start, start_redis, request, tmp_path):
    module, program = map(request.config.getoption, ("--redisbloom", "--redisbloom-server"))
    runbook, timeline = Runbook("Making room in a watched filter"), Timeline()
    redis = start_redis(kind=lambda folder: RealModule(folder, program, module, False))
    keys = numbered("key", 0, 25_000)
    redis("CF.RESERVE", "orders", 1000, "BUCKETSIZE", 8)
    redis("CF.INSERT", "orders", "ITEMS", *keys.split())
    server = start("--watch", redis.url, *OFTEN)
    (server.folder / "keys.txt").write_bytes(keys)

    def rate():
        return server.metrics().get("measured_fp_ratio", filter="orders") or 0.5

    wait_until(lambda: rate() > 0.7, "a measurement")
    assert json.loads(runbook.run(0, server, SOURCE=redis.source))["kind"] == "cuckoo"
    timeline.expect(server, 11, "SaturationNear", "MeasuredFpOverTarget")
    runbook.run(2, server, SOURCE=redis.source)
    wait_until(lambda: rate() < 0.05, "a new measurement")
    timeline.expect(server, 15)
    assert all(redis("CF.MEXISTS", "orders", *keys.split()))
    runbook.run(1, server, SOURCE=redis.source)
    assert all(redis("BF.MEXISTS", "orders", *keys.split()))
    timeline.verify(tmp_path)


@drill("WatchedKeysLost")
def watched_keys_lost(start, runbook, timeline, start_redis):
    redis = start_redis(kind=Kvrocks)
    server = watch_nearly_full(start, redis)
    timeline.hold(server, 2)
    redis("DEL", "orders")
    wait_for_keys(server, None)
    timeline.expect(server, 11, "WatchedKeysLost")
    assert runbook.run(0, server, SOURCE=redis.source).startswith("0\nuptime_in_seconds:")
    Runbook("Making room in a watched filter").run(1, server, SOURCE=redis.source)
    wait_until(lambda: server.metrics().get("items", filter="orders"), "the next poll")
    timeline.expect(server, 1)


@drill("WatchOverLimit")
def over_limit(start, runbook, timeline, start_redis):
    redis = start_redis(kind=Kvrocks)
    for name in "abc":
        redis("BF.ADD", name, "key")
    server = start("--watch", redis.url, *OFTEN, env={"BLOOMGAUGE_WATCH_LIMIT": "2"})
    wait_until(lambda: server.metrics().get("source_up"), "the first poll")
    timeline.expect(server, 6, "WatchOverLimit")
    runbook.restart(0, server)
    wait_until(lambda: len(server.get("/v1/filters").json["filters"]) == 3, "the first poll")
    timeline.expect(server, 1)


def report(server, **figures):
    server.put("/v1/observed/orders?source=crawler", {"fp_rate": 0.01, "k": 7} | figures).ok()


def test_making_room_in_a_reported_filter(server, tmp_path):
    runbook, timeline = Runbook("Making room in a reported filter"), Timeline()
    report(server, capacity=10e6, m=96e6, n=50e6)
    timeline.expect(server, 2, "Saturated", "EstimatedFpOverTarget")
    figures = json.loads(runbook.run(0, server, SOURCE="crawler"))
    assert figures["estimated_fp_rate"] == pytest.approx(0.83, abs=0.01)
    report(server, capacity=2 * figures["n"], m=960e6, n=50e6)
    timeline.expect(server, 15)
    timeline.verify(tmp_path)


class Edited:
    """A server whose scrapes have another value for one metric, in place of a long wait."""

    def __init__(self, server, name, edit):
        self._metrics = server.metrics()
        self._metrics.samples = [(each, labels, edit(value) if each == name else value)
                                 for each, labels, value in self._metrics.samples]

    def metrics(self):
        return self._metrics


@drill("ReporterQuiet")
def reporter_quiet(start, runbook, timeline):
    server = start()
    report(server, capacity=1000, m=9600, n=100)
    timeline.expect(server, 5)
    later = Edited(server.restart(), "bloomgauge_report_age_seconds", lambda age: age + 601)
    timeline.expect(later, 2, "ReporterQuiet")
    assert json.loads(runbook.run(0, server, SOURCE="crawler"))["report_age_seconds"] >= 0
    runbook.run(1, server, SOURCE="crawler")
    timeline.expect(server, 15)


@drill("RetentionCollapsed")
def retention_collapsed(start, runbook, timeline):
    """The alert needs days of history, so test_alert_pace.py fires it."""
    server = start()
    orders = filled(server, 5000, when_full="rotate")
    assert json.loads(runbook.run(0, server))["retention_seconds"] < 60
    runbook.run(1, server)
    orders.post("add", numbered("key", 0, 9000)).ok()
    assert holds(orders, "key", 9000)
    timeline.expect(server, 1)


@drill("LeasesExpiring")
def leases(start, runbook, timeline):
    server = start()
    orders = filled(server, 10)
    timeline.expect(server, 2)
    orders.post("claim?lease=100ms", numbered("job", 0, 20)).ok()
    wait_until(lambda: orders.metric("leases_expired_total") == 20, "the leases to run out")
    timeline.expect(server, 31, "LeasesExpiring")
    assert runbook.run(0, server).count(" 20\n") == 2
    timeline.expect(server, 31)


@drill("StoreDown")
def store_down(start, runbook, timeline, start_redis):
    redis = start_redis(*DURABLE)
    server = start("--store", redis.url)
    orders, other = (filled(server, 500, name, shared=True) for name in ("orders", "other"))
    timeline.expect(server, 2)
    redis.kill()
    wait_until(lambda: orders.post("check", b"key0").status == 503
               and server.metrics().get("source_up") == 0, "the store to be missed")
    timeline.expect(server, 15, "StoreDown")
    assert 'role="store"} 0' in runbook.run(0, server)
    redis.start()
    wait_for_service(orders, other)
    wait_until(lambda: server.metrics().get("source_up"), "the store to be found")
    timeline.expect(server, 1)
    assert holds(orders, "key", 500)


@drill("Errors")
def errors(start, runbook, timeline):
    server = start("--max-memory", "8MiB")
    timeline.expect(server, 2)
    for _ in range(4):
        server.put("/v1/filters/large", {"capacity": 1e8, "fp_rate": 0.01}).refused(507)
        timeline.hold(server, 3)
    timeline.expect(server, 1, "Errors")
    assert 'bloomgauge_http_responses_total{code="5xx"} 4' in runbook.run(0, server)
    timeline.expect(server, 5)


def reload(runbook, server):
    reloads = len(server.events("reloaded"))
    runbook.run(0, server, PID=server.process.pid)
    wait_until(lambda: len(server.events("reloaded")) > reloads, "the reload")


def renew(start, runbook, timeline, folder, days, *alerts):
    certificate, key = make_certificate(folder, "server")

    def sign(days):
        run_tool("openssl", "x509", "-new", "-subj", "/CN=localhost", "-key", key, "-days", days,
                 "-out", certificate)

    def scrape():
        """promtool's clock starts at 0."""
        text = run_tool("curl", "--noproxy", "*", "--cacert", certificate,
                        f"https://localhost:{server.port}/metrics")
        return Edited(SimpleNamespace(metrics=lambda: Metrics(text)),
                      "bloomgauge_tls_certificate_expiry_timestamp_seconds",
                      lambda expiry: expiry - time.time())

    sign(days)
    server = start("--tls-cert", certificate, "--tls-key", key)
    timeline.expect(scrape(), 11, *alerts)
    sign(90)
    reload(runbook, server)
    timeline.expect(scrape(), 1)


@drill("CertificateExpiring")
def expiring(start, runbook, timeline, tmp_path):
    renew(start, runbook, timeline, tmp_path, 10, "CertificateExpiring")


@drill("CertificateExpiryImminent")
def expiry_imminent(start, _, timeline, tmp_path):
    renew(start, Runbook("BloomgaugeCertificateExpiring"), timeline, tmp_path, 1,
          "CertificateExpiring", "CertificateExpiryImminent")


@drill("ReloadFailing")
def reload_failing(start, runbook, timeline, tmp_path):
    file = tmp_path / "config.json"
    file.write_text("{}")
    server = start("--config", file)
    file.write_text("{")
    outcome = server.reload()
    assert outcome["event"] == "reload_failed" and "config.json" in outcome["reason"]
    timeline.expect(server, 6, "ReloadFailing")
    file.write_text("{}")
    reload(runbook, server)
    timeline.expect(server, 1)


@drill("CacheStale")
def stale(start, runbook, timeline):
    server = start()
    orders = server.cache("orders", capacity=100, when_full="saturate")
    orders.commands("PUT_CACHE kept value")
    churn = [line for i in range(500) for line in (f"PUT_CACHE k{i} v", f"INVALIDATE k{i}")]
    orders.commands(*churn, *(f"GET absent{i}" for i in range(1000)))
    timeline.expect(server, 16, "CacheStale")
    runbook.run(0, server, CACHE)
    timeline.expect(server, 1)
    runbook.run(1, server, CACHE)
    orders.commands(*churn)
    timeline.expect(server, 16)
    assert orders.commands("GET kept") == ["HIT value"]


@drill("RetentionCutShort")
def retention(start, runbook, timeline):
    server = start()
    orders = filled(server, 500, capacity=100, when_full="rotate", window="1h")
    timeline.expect(server, 6, "RetentionCutShort")
    runbook.run(0, server)
    orders.patch(window="2s").ok()  # In place of waiting for an hour.
    orders.post("add", numbered("key", 0, 5000)).ok()
    wait_until(lambda: orders.metric("retention_seconds") == 2, "a whole window")
    timeline.expect(server, 32)


@drill("WritesRefused")
def refused(start, runbook, timeline):
    server = start()
    orders = filled(server, 500, when_full="reject")
    timeline.expect(server, 10)
    orders.post("add", numbered("key", 0, 1500)).refused(507)
    timeline.expect(server, 1, "WritesRefused")
    assert "capacity" in runbook.run(0, server)
    runbook.run(1, server)
    orders.post("add", numbered("key", 0, 1500)).ok()
    timeline.expect(server, 6)


@drill("FilterUnavailable")
def unavailable(start, runbook, timeline):
    server = start()
    orders, other = filled(server, 500), filled(server, 500, "other")
    sourced = filled(server, 500, "sourced")
    (server.folder / "keys.txt").write_bytes(numbered("key", 0, 500))
    (server.folder / "backup.filter").write_bytes(server.get(f"{orders.path}/export").ok().body)
    server.stop()
    for file in server.data.glob("*.filter"):
        file.write_bytes(file.read_bytes()[:100])
    server.start()
    timeline.expect(server, 3, "FilterUnavailable")
    assert "orders.filter" in runbook.run(0, server)
    runbook.run(1, server, sourced.path)
    runbook.run(2, server)
    runbook.run(3, server, other.path)
    timeline.expect(server, 1)
    assert holds(orders, "key", 500) and holds(sourced, "key", 500)
    assert other.add("key0") == [False]
    assert len(list(server.data.glob("*.damaged"))) == 3


def damage_runs(orders):
    wait_until(lambda: orders.status()["disk_bytes"], "a run")
    for run in orders.server.data.glob("runs/*.run"):
        with suppress(FileNotFoundError), open(run, "r+b") as file:
            file.write(b"damage")
    orders.post("check", numbered("key", 0, 40_000)).refused(503, ".run")


def test_a_restart_cures_a_damaged_run_of_a_shared_filter(start, redis):
    server = start("--max-memory", "8MiB", "--store", redis.url)
    orders = spilled(server, "orders", shared=True)
    damage_runs(orders)
    assert "restart this sidecar" in orders.status()["advice"]
    server.restart()
    wait_until(lambda: orders.post("check", b"key0").status == 200, "a new copy")
    assert holds(orders, "key", 40_000)


@drill("RunDamaged")
def run_damaged(start, runbook, timeline):
    server = start("--max-memory", "8MiB")
    orders, keys = spilled(server, "orders"), numbered("key", 0, 40_000)
    (server.folder / "backup.filter").write_bytes(server.get(f"{orders.path}/export").ok().body)
    timeline.expect(server, 20)
    (server.folder / "keys.txt").write_bytes(keys)
    for cure, keys_kept in ((1, 40_000), (2, 40_000), (3, 0)):
        damage_runs(orders)
        timeline.expect(server, 1, "RunDamaged")
        assert "runs/orders." in runbook.run(0, server)
        runbook.run(cure, server)
        timeline.expect(server, 1)
        assert orders.count_seen("check", keys) == keys_kept


@drill("RunsFailing")
def runs_failing(start, runbook, timeline):
    server = start("--max-memory", "8MiB")
    (server.data / "runs").touch()
    orders = filled(server, 36_000, kind="exact")
    wait_until(lambda: orders.metric("runs_failing"), "a flush to fail")
    timeline.expect(server, 11, "RunsFailing")
    assert "runs/orders." in runbook.run(0, server)
    assert runbook.run(1, server).splitlines()[-1].startswith("-rw")
    (server.data / "runs").unlink()
    wait_until(lambda: orders.status()["health"] == "ok", "the next attempt")
    timeline.expect(server, 6)
    assert holds(orders, "key", 36_000)


@drill("ConfigUnapplied")
def config(start, runbook, timeline):
    server = start()
    orders = filled(server, 500)
    file = server.folder / "config.json"
    file.write_text('{"filters": {"orders": {"capacity": 1000, "kind": "exact"}}}')
    server.flags += ["--config", file]
    timeline.expect(server.restart(), 6, "ConfigUnapplied")
    assert "kind cannot change" in runbook.run(0, server)
    file.write_text('{"filters": {"orders": %s}}' % runbook.run(1, server))
    timeline.expect(server.restart(), 1)
    assert holds(orders, "key", 500)


@drill("SourceDown")
def source_down(start, runbook, timeline, redis):
    server = start("--watch", redis.url, *OFTEN)
    wait_until(lambda: server.metrics().get("source_up") == 1, "the first poll")
    timeline.expect(server, 5)
    redis.kill()
    wait_until(lambda: server.metrics().get("source_up") == 0, "the server to be missed")
    timeline.expect(server, 4, "SourceDown")
    assert f'source="{redis.source}",role="watch"}} 0' in runbook.run(0, server)
    redis.start()
    wait_until(lambda: server.metrics().get("source_up") == 1, "a new connection")
    timeline.expect(server, 1)


@drill("StoreWentBack")
def went_back(start, runbook, timeline, redis):
    server = start("--store", redis.url)
    orders = filled(server, 500, shared=True)
    other = filled(server, 500, "other", shared=True)
    (server.folder / "backup.filter").write_bytes(server.get(f"{orders.path}/export").ok().body)
    dump = redis.folder / "dump.rdb"
    redis("SAVE")
    older = dump.read_bytes()
    orders.post("add", numbered("key", 500, 100)).ok()
    redis("SAVE")
    newer = dump.read_bytes()
    timeline.expect(server, 20)

    def restore(backup):
        redis.kill()
        dump.write_bytes(backup)
        redis.start()

    def lose(writes, names):
        server.stop()
        writes()
        server.start()
        wait_until(lambda: server.metrics().get("store_rollbacks_total", outcome="lost") == names,
                   "the loss to be counted")

    lose(lambda: restore(older), names=1)
    restore(newer)
    wait_until(lambda: orders.post("check", b"key0").status == 200, "service to resume")
    assert holds(orders, "key", 600)

    lose(lambda: restore(older), names=1)
    timeline.expect(server, 1, "StoreWentBack")
    assert "lost writes to orders" in runbook.run(0, server)
    runbook.run(1, server)
    assert holds(orders, "key", 500)
    timeline.expect(server, 17)

    lose(lambda: redis("FLUSHALL"), names=2)
    timeline.expect(server, 1, "StoreWentBack")
    runbook.run(2, server)
    runbook.run(3, server, other.path)
    assert holds(orders, "key", 500)
    assert other.add("key0") == [False]
    timeline.expect(server, 17)


def test_the_runbook_cures_a_saturated_shared_filter_through_one_sidecar(start, redis):
    server, neighbour = (start("--store", redis.url) for _ in range(2))
    settings = {"capacity": 100, "fp_rate": 0.01, "when_full": "saturate", "shared": True}
    filled(server, 2000, **settings)
    orders = neighbour.filter("orders", **settings)
    assert orders.status()["estimated_fp_rate"] > 0.99
    Runbook("BloomgaugeEstimatedFpOverTarget").run(3, server)
    orders.post("add", numbered("key", 0, 10_000)).ok()
    assert orders.status()["estimated_fp_rate"] < 0.01


@drill("MemoryLow")
def memory(start, runbook, timeline):
    server = start(env={"BLOOMGAUGE_MAX_MEMORY": "8MiB"})
    small = filled(server, 10, "small")
    orders = server.cache("orders", capacity=1000)
    for i in range(70):
        server.put(f"{CACHE}/keys/{i}", "v" * 100_000).ok()
    timeline.expect(server, 16, "MemoryLow")
    assert runbook.run(0, server).split()[1::2] == ["orders", "small"]
    runbook.restart(1, server)
    wait_for_service(orders, small)
    timeline.expect(server, 1)
    assert orders.status()["entries"] == 70

    server.env["BLOOMGAUGE_MAX_MEMORY"] = "8MiB"
    server.restart()
    wait_for_service(orders, small)
    timeline.expect(server, 16, "MemoryLow")
    runbook.run(2, server, CACHE)
    timeline.expect(server, 1)


@drill("DiskForecast")
def disk_forecast(start, runbook, timeline, volume):  # noqa: F811
    server = start(*volume.flags, wrapper=volume.wrapper)
    orders = server.filter("orders", kind="exact")
    for step in range(15):
        orders.post("add", numbered("key", step * 6000, 6000)).ok()
        timeline.hold(server, 10)
    timeline.expect(server, 1, "DiskForecast")
    assert 'bloomgauge_filter_disk_bytes{filter="orders"' in runbook.run(0, server)
    runbook.run(1, server)
    wait_until(lambda: orders.metric("window_seconds"), "the window to show")
    timeline.expect(server, 1)
    assert holds(orders, "key", 90_000)


@drill("StorageFailing")
def storage(start, runbook, timeline):
    server = start()
    orders = filled(server, 5000, capacity=100_000)
    server.cache("users", capacity=10)
    timeline.expect(server, 10)
    server.limit_file_size(64 * 1024)
    server.put("/v1/filters/copy/import", server.get(f"{orders.path}/export").body).refused(507)
    assert server.metrics().get("storage_failures_total", operation="snapshot") == 1
    timeline.expect(server, 1, "StorageFailing")
    orders.post("add", numbered("key", 5000, 10_000)).refused(507)
    timeline.expect(server, 12, "StorageFailing")
    runbook.run(0, server)
    for export in ("orders.filter", "users.cache"):
        assert json.loads(run_cli("inspect", server.folder / export).stdout)["sound"]
    assert "bloomgauge_storage_failing_files 1" in runbook.run(1, server)
    server.limit_file_size(resource.RLIM_INFINITY)
    orders.post("add", numbered("key", 5000, 10_000)).ok()
    timeline.expect(server, 11)


@drill("SkipLogDropping")
def dropping(start, runbook, timeline):
    server = start()
    filled(server, 10, "idle")
    orders = filled(server, 1000, fp_rate=1e-6)
    timeline.expect(server, 10)
    server.limit_file_size(64 * 1024)
    orders.post("check", numbered("key", 0, 1000) * 20).ok()
    wait_until(lambda: server.metrics().get("skip_log_dropped_total"), "dropped skips")
    timeline.expect(server, 1, "SkipLogDropping")
    assert 'filter="orders"' in runbook.run(0, server).splitlines()[0]
    runbook.run(1, server)
    logged = server.metrics().get("skip_log_skips_total")
    assert holds(orders, "key", 1000)
    assert server.metrics().get("skip_log_skips_total") == logged
    timeline.expect(server, 11)
    server.limit_file_size(resource.RLIM_INFINITY)


@drill("SkipLogShort")
def short(start, runbook, timeline):
    server = start(env={"BLOOMGAUGE_SKIP_LOG_SIZE": "1MiB"})
    orders = filled(server, 1000)

    def oldest_after(repeats):
        orders.post("check", numbered("key", 0, 1000) * repeats).ok()
        return server.get(f"{orders.path}/skips?limit=1").ok().json["oldest"]

    first = oldest_after(1)
    timeline.expect(server, 31)
    second = oldest_after(150)
    assert second > first
    timeline.expect(server, 31, "SkipLogShort")
    runbook.restart(0, server)
    assert oldest_after(150) == second
