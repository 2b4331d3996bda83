"""What the dashboards show of real sidecars, by a real Prometheus and Grafana's own code."""

from contextlib import ExitStack, closing
from functools import partial
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from grafana import Cell, Grafana, View, panels
from harness import free_port, numbered, wait_until
from monitoring import ALERTS, DASHBOARDS, Prometheus, queries
from redis_servers import Kvrocks
from test_access import make_certificate
from test_clock import DAY, wall  # noqa: F401

TABLE = "Filters and caches, worst first"
FIXED = {"capacity": 1000, "fp_rate": 0.01, "when_full": "saturate"}
REPORT = {"capacity": 10_000_000, "fp_rate": 0.01, "m": 96_000_000, "k": 7}
AWKWARD_NAME = "a&b #1+é"

# A real forecast takes hours of history, so these stand in for the two rules that make them.
FORECASTS = {
    "bloomgauge:time_to_saturation_seconds": f"""
        0 * bloomgauge:fixed_keys{{filter="filling"}} + {20 * DAY}
        or 0 * bloomgauge:fixed_keys{{filter="soon"}} + {3 * DAY}
        or 0 * bloomgauge:fixed_keys{{filter="overfull"}}""",
    "bloomgauge:time_to_full_disk_seconds": f"""
        0 * bloomgauge_storage_free_bytes + {DAY // 2}
        and on (instance) bloomgauge_filter_disk_bytes{{filter="hungry"}}""",
}


@pytest.fixture
def fleet(start, start_redis, tmp_path, wall):  # noqa: F811
    """Sidecars a and b, which share a store and watch a server. The wall clock is that of b."""
    with ExitStack() as cleanup:
        grafana = cleanup.enter_context(closing(Grafana()))
        store, watched = start_redis("--appendonly", "yes"), start_redis(kind=Kvrocks)
        a, b = (start("--listen", f"127.0.0.1:{free_port()}", "--store", store.url,
                      "--watch", watched.url, "--watch-interval", "200ms", "--watch-limit", 2,
                      env=env) for env in ({}, wall.env))
        prometheus = cleanup.enter_context(
            closing(Prometheus(tmp_path, [a, b], recordings=FORECASTS)))
        wait_until(prometheus.is_ready, "start-up")
        yield SimpleNamespace(a=a, b=b, wall=wall, store=store, watched=watched,
                              prometheus=prometheus, view=partial(View, grafana, prometheus))


def fill(server, name, keys, **settings):
    named = server.filter(name, **settings)
    named.post("add", numbered("key", 0, keys)).ok()
    return named


def settle(prometheus):
    """Waits until scrapes, and then a whole round of rules, have seen all done before."""
    prometheus.wait_for("sum(up) == 2")
    for series in ("up", "bloomgauge:fixed_keys", "bloomgauge:fixed_keys"):
        now = prometheus.get("/api/v1/query", query="time()")["data"]["result"][0]
        prometheus.wait_for(f"min(timestamp({series})) > {now}")


def row_of(view, name):
    [row] = [row for row in view.rows(TABLE) if row["filter"].text == name]
    return row


def follow(fleet, name):
    """The view that a click on that name in the fleet's table opens."""
    link = urlsplit(row_of(fleet.view("fleet"), name)["filter"].link)
    assert link.path == "/d/bloomgauge-filter"
    return fleet.view("filter", **{
        key.removeprefix("var-"): ".*" if value == "All" else value
        for key, value in parse_qsl(link.query) if key.startswith("var-")})


def percent(cell):
    return float(cell.text.removesuffix("%")) / 100


def test_a_healthy_fleet(fleet):
    a, b, store, watched = fleet.a, fleet.b, fleet.store, fleet.watched
    dated = fill(a, "20270102", 950, capacity=1000, fp_rate=0.01)
    dated.post("check", numbered("absent", 0, 20_000)).ok()
    fill(a, "filling", 200, **FIXED)
    fill(b, "idle", 500, **FIXED)
    fill(b, "exact", 1, kind="exact")
    fill(b, "sparse", 1, capacity=1_000_000, fp_rate=0.01)
    for server, hits in ((a, 1000), (b, 234)):
        cache = server.cache("users", capacity=1000, shared=True)
        cache.commands("PUT_CACHE x 1", "PUT_CACHE y 1", "INVALIDATE y", "GET y", "GET p", "GET q",
                       *["GET x"] * hits)
        cache.post("claim", {"keys": [f"job-{hits}"]}).ok()
    watched("BF.RESERVE", AWKWARD_NAME, 0.001, 1000)
    watched("BF.MADD", AWKWARD_NAME, *range(900))
    a.put("/v1/observed/guava?source=crawler", REPORT | {"n": 1_234_567}).ok()
    fleet.prometheus.wait_for(f'sum(bloomgauge_items{{source="{watched.source}"}}) > 1700')
    settle(fleet.prometheus)

    view = fleet.view("fleet")
    at_a, at_b = a.addresses[0], b.addresses[0]
    assert list(view.rows(TABLE)[0]) == [
        "filter", "Health", "Lives", "source", "instance", "Kind", "When full",
        "Time to saturation", "Saturation", "Estimated FP", "Measured FP", "Target FP", "Keys"]
    # Those that cannot make room come first, although the growing ones are fuller.
    assert view.columns(TABLE, "filter", "Lives", "source", "instance", "Kind", "When full") == [
        ("filling", "local", "local", at_a, "bloom filter", "saturate"),
        ("idle", "local", "local", at_b, "bloom filter", "saturate"),
        ("guava", "reported", "crawler", "All", "bloom filter", "saturate"),
        ("20270102", "local", "local", at_a, "bloom filter", "grow"),
        (AWKWARD_NAME, "watched", watched.source, "All", "bloom filter", "grow"),
        ("exact", "local", "local", at_b, "exact filter", "grow"),
        ("sparse", "local", "local", at_b, "bloom filter", "grow"),
        ("users", "shared", store.source, "All", "bloom cache", "grow")]
    assert {row["Health"] for row in view.rows(TABLE)} == {Cell("ok", "green")}
    assert [row["Time to saturation"] for row in view.rows(TABLE)] == [
        Cell("2.86 weeks"), *[Cell("-")] * 7]
    row, status = row_of(view, "20270102"), dated.status()
    for column, field in (("Saturation", "saturation"), ("Estimated FP", "estimated_fp_rate"),
                          ("Measured FP", "measured_fp_rate"), ("Target FP", "target_fp_rate")):
        assert percent(row[column]) == pytest.approx(status[field], rel=0.01), column
    assert view.columns(TABLE, "Estimated FP", "Target FP")[5:7] == [
        ("0%", "-"), ("< 0.0000001%", "1%")]
    assert row_of(view, "guava")["Keys"] == Cell("1.23 Mil")
    assert view.stat("Filters and caches") == Cell("8")
    for title in ("Critical", "Warning", "Instances down", "Sources down", "Past --watch-limit"):
        assert view.stat(title) == Cell("0", "green"), title
    assert view.stat("Time to a full disk") == Cell("not filling")
    assert fleet.view("fleet", filter="idle").stat("Next to saturate") == Cell("none filling")
    assert view.rows("Firing alerts") == []
    assert set(view.columns("Sources", "source", "role", "State", "Watch limit")) == {
        (store.source, "store", "up", "-"), (watched.source, "watch", "up", "within"),
        ("crawler", "report", "up", "-")}
    assert view.values("Claims held")[f"users ({store.source}) on All"] == "2"
    assert view.colours() == {"green", "blue"}
    assert fleet.view("service").colours() == {"green"}

    for name, lives in view.columns(TABLE, "filter", "Lives"):
        detail = follow(fleet, name)
        assert detail.stat("Health") == Cell("ok", "green"), name
        assert detail.stat("Lives") == Cell(lives), name
        assert detail.colours() == {"green"}, name

    # Each sidecar counts its own requests, but holds all the keys and claims. A claim of a new
    # key is a bloom_miss too.
    users = follow(fleet, "users")
    assert users.values("STATS") == {
        "hit": "1,234", "bloom_miss": "6", "miss": "2", "bloom_fp": "2"}
    assert users.stat("Keys (n)") == Cell("2")
    assert users.stat("Settings") == Cell("bloom cache, grow")
    assert users.values("Live and stale keys") == {"live": "1", "stale": "1"}
    assert users.values("Claims held") == {"held": "2"}
    assert users.stat("Time to saturation") == Cell("no forecast")
    assert follow(fleet, AWKWARD_NAME).stat("Fill") == Cell("-")

    # What is unknown is neither good news nor bad.
    for name in DASHBOARDS:
        assert not fleet.view(name, job="none", filter="none", source="none").colours(), name


def test_a_sick_fleet(fleet):
    a, b, store, watched = fleet.a, fleet.b, fleet.store, fleet.watched
    fill(a, "overfull", 3000, **FIXED)
    fill(a, "soon", 300, **FIXED)
    fill(a, "filling", 400, **FIXED)
    fill(a, "hungry", 1, kind="exact")
    for server in (a, b):
        jobs = fill(server, "jobs", 900, shared=True, **FIXED)
        jobs.post("check", numbered("absent", 0, 20_000)).ok()
    for name in ("w1", "w2", "w3"):
        watched("BF.RESERVE", name, 0.001, 1000)
    a.put("/v1/observed/guava?source=crawler", REPORT | {"n": 50_000_000}).ok()
    b.put("/v1/observed/silent?source=mailer", REPORT | {"n": 1000}).ok()
    b.stop()
    fleet.wall.set(3600)
    b.start()
    fleet.prometheus.wait_for("sum(bloomgauge_watch_over_limit) == 2")
    settle(fleet.prometheus)

    view = fleet.view("fleet", runbooks="https://example.com/runbooks.md")
    assert [(row["filter"].text, row["Health"], row["Time to saturation"])
            for row in view.rows(TABLE)[:7]] == [
        ("overfull", Cell("critical", "red"), Cell("0 s", "red")),
        ("guava", Cell("critical", "red"), Cell("-")),
        ("jobs", Cell("warning", "orange"), Cell("-")),
        ("silent", Cell("warning", "orange"), Cell("-")),
        ("soon", Cell("ok", "green"), Cell("3 days", "orange")),
        ("filling", Cell("ok", "green"), Cell("2.86 weeks")),
        ("hungry", Cell("ok", "green"), Cell("-"))]
    assert view.stat("Critical") == Cell("2", "red")
    assert view.stat("Warning") == Cell("2", "orange")
    assert view.stat("Next to saturate") == Cell("0 s", "red")
    assert view.stat("Time to a full disk") == Cell("12 hours", "red")
    assert view.stat("Past --watch-limit") == Cell("1", "orange")
    sources = {row["source"].text: row for row in view.rows("Sources")}
    assert next(iter(sources)) == "mailer"
    assert sources["mailer"]["State"] == Cell("quiet", "orange")
    assert sources["mailer"]["Oldest report"].text.startswith("1 hour")
    assert sources[watched.source]["Watch limit"] == Cell("exceeded", "orange")

    alerts = view.rows("Firing alerts")
    assert alerts[0]["severity"] == Cell("critical", "red")
    assert alerts[-1]["severity"] == Cell("warning", "orange")
    for row in alerts:
        runbook = ALERTS[row["alert"].text]["annotations"]["runbook_url"]
        assert row["alert"].link == runbook.replace("docs/", "https://example.com/")
    listed = view.columns("Firing alerts", "alert", "filter", "source", "instance")
    assert listed.count(("BloomgaugeSaturationNear", "jobs", store.source, "All")) == 1
    assert ("BloomgaugeSaturated", "overfull", "local", a.addresses[0]) in listed
    assert ("BloomgaugeSaturated", "guava", "crawler", "All") in listed

    guava = follow(fleet, "guava")
    opening = [panel["title"] for panel in panels("filter") if panel["gridPos"]["y"] == 0]
    assert {title: guava.stat(title) for title in opening} == {
        "Health": Cell("critical", "red"), "Keys (n)": Cell("50,000,000"),
        "Capacity": Cell("10,000,000"), "Saturation": Cell("500%"), "Fill": Cell("97.4%"),
        "Estimated FP rate": Cell("83.1%")}
    assert follow(fleet, "silent").stat("Last report").colour == "orange"
    wrong_skips = sum(server.filter("jobs").status()["expected_wrong_skips"] for server in (a, b))
    shown = follow(fleet, "jobs").stat("Expected wrong skips")
    assert float(shown.text) == pytest.approx(wrong_skips, rel=0.01)

    watched.kill()
    store.kill()
    b.stop()
    fleet.prometheus.wait_for("sum(up) == 1 and sum(bloomgauge_source_up) == 0")
    fleet.prometheus.wait_for('bloomgauge_filter_unavailable{filter="jobs"} == 1')
    fleet.prometheus.wait_for('ALERTS{alertname="BloomgaugeDown"}')
    assert view.stat("Instances down") == Cell("1", "red")
    assert view.stat("Sources down") == Cell("2", "red")
    assert {row["source"].text: row["State"] for row in view.rows("Sources")[:2]} == {
        watched.source: Cell("down", "red"), store.source: Cell("down", "red")}
    assert ("jobs", "critical", "shared", "-") in view.columns(
        TABLE, "filter", "Health", "Lives", "Keys")
    # An alert about no filter stays in view when one is chosen.
    chosen = fleet.view("fleet", filter="overfull")
    assert ("BloomgaugeDown", "-", b.addresses[0]) in chosen.columns(
        "Firing alerts", "alert", "filter", "instance")
    unwatched = fleet.view("filter", filter="w1", source=watched.source)
    assert unwatched.stat("Health") == Cell("unknown")
    assert fleet.view("service").stat("Down") == Cell("1", "red")


def test_every_query_returns_data_and_every_panel_shows_it(fleet, tmp_path):
    a, b, prometheus = fleet.a, fleet.b, fleet.prometheus
    instances = {a.addresses[0], b.addresses[0]}
    # b gets a certificate. Its address stays plain HTTP for Prometheus, as a metrics listener.
    certificate, key = make_certificate(tmp_path, "b")
    b.flags[b.flags.index("--listen")] = "--metrics-listen"
    b.flags += ["--tls-cert", certificate, "--tls-key", key]
    b.restart()
    key.unlink()
    b.reload()
    fill(a, "filling", 900, **FIXED).post("check", numbered("absent", 0, 1000)).ok()
    fill(a, "hungry", 1, kind="exact")
    windowed = a.filter("windowed", capacity=1000, fp_rate=0.01, when_full="rotate", window="1h")
    cache = a.cache("users", capacity=10)
    a.put("/v1/observed/guava", REPORT | {"n": 1000}).ok()
    for step in range(2):
        windowed.post("rotate").ok()
        cache.commands(*(f"PUT_CACHE {i} v" for i in range(10 * 10**step)), "GET 1", "GET absent")
        prometheus.wait_for(f'bloomgauge_cache_hits{{filter="users"}} == {step + 1}')
    settle(prometheus)

    assert fleet.view("service").stat("Failed reloads") == Cell("1", "orange")
    assert fleet.view("service").stat("Certificate expires in") == Cell("4.29 weeks")
    details = [follow(fleet, name) for name, in fleet.view("fleet").columns(TABLE, "filter")]
    for name in DASHBOARDS:
        views = details if name == "filter" else [fleet.view(name)]
        for title, query in queries(DASHBOARDS[name]):
            assert any(sample["value"][1] != "NaN"
                       for view in views for sample in view.query(query)), title
        for panel in panels(name):
            empty = {"", "No data", "NaN", panel["fieldConfig"]["defaults"].get("noValue")}
            assert any(set(view.values(panel["title"]).values()) - empty
                       for view in views), panel["title"]
        view = fleet.view(name, filter="users")
        assert view.choices("job") == {"bloomgauge"}
        assert view.choices("instance") == instances
        assert view.choices("filter") == {"filling", "hungry", "windowed", "users", "guava"}
    assert fleet.view("filter", filter="guava").choices("source") == {"reported"}
