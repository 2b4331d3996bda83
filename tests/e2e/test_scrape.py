"""GET /metrics, and the names that the rules, dashboards and docs use."""

import re
from functools import reduce

import pytest

from harness import ROOT, numbered
from monitoring import RULES, read_doc, run_tool
from test_access import make_certificate

METRIC_NAME = re.compile(
    r"\b(?:bloomgauge_[a-z]\w*|bloomgauge:[a-z]+_\w+|process_\w+_(?:total|bytes|fds|seconds))\b")


@pytest.fixture
def varied(start, redis, tmp_path):
    """A server that has a series of every metric that needs neither TLS nor a report."""
    config = tmp_path / "config.json"
    config.write_text("{}")
    server = start("--config", config, "--watch", redis.url, "--store", redis.url)
    server.filter("orders", capacity=1000, fp_rate=0.01, window="1h")
    config.write_text('{"filters": {"orders": {"capacity": 1000, "kind": "exact"}}}')
    server.restart()
    server.filter("orders").post("add", numbered("key", 0, 900)).ok()
    server.filter("orders").post("check", numbered("key", 0, 5000)).ok()
    server.cache("users", capacity=20).commands(
        "PUT_CACHE a 1", "PUT_CACHE b 2", "INVALIDATE b",
        "GET a", "GET a", "GET a", "GET b", "GET c", "GET d")
    server.cache("shared", capacity=20, shared=True)
    server.filter("jobs", capacity=10, when_full="reject").add("a", "a")
    return server


def families(server):
    return set(re.findall(r"^# TYPE (\w+)", server.get("/metrics").ok().text, re.MULTILINE))


@pytest.fixture
def all_families(varied, start, tmp_path):
    varied.put("/v1/observed/guava", {"capacity": 10, "fp_rate": 0.01, "n": 1}).ok()
    certificate, key = make_certificate(tmp_path, "server")
    secure = start("--tls-cert", certificate, "--tls-key", key, "--metrics-listen", "127.0.0.1:0")
    secure.port = int(secure.addresses[-1].rsplit(":")[-1])
    return families(varied) | families(secure)


def per_filter(server):
    return [sample for sample in server.metrics().samples if "filter" in sample[1]]


def test_promtool_finds_no_fault(varied):
    run_tool("promtool", "check", "metrics", input=varied.get("/metrics").ok().text)


def test_the_manual_lists_exactly_the_metrics_of_a_scrape(all_families):
    listed = re.findall(r"^\| `(\w+)` \|", read_doc("metrics"), re.MULTILINE)
    assert sorted(listed) == sorted(all_families)


def test_gauges_equal_the_status_fields_that_the_manual_names(varied):
    pairs = re.findall(r"(?m)^\| `bloomgauge_(\w+)` \| `([\w.]+)` \|", read_doc("metrics"))
    assert len(pairs) >= 19
    for metric, field in pairs:
        named = varied.cache("users") if metric.startswith("cache_") else varied.filter("orders")
        if field in ("guard_fp_rate", "disk_bytes"):
            named = varied.filter("jobs")
        value = reduce(dict.get, field.split("."), named.status())
        assert named.metric(metric, source="local") == pytest.approx(value), metric


def test_every_metric_named_in_a_rule_panel_or_doc_exists(varied, all_families):
    known = all_families | {name for name, _, _ in varied.metrics().samples}
    known |= {rule["record"] for rule in RULES if "record" in rule}
    known.add("bloomgauge_tests")  # A build target.
    for pattern in ("alerts/*", "dashboards/*", "docs/*.md", "README.md"):
        for path in ROOT.glob(pattern):
            assert not set(METRIC_NAME.findall(path.read_text())) - known, path


def test_counters_are_at_zero_before_anything_has_happened(start, redis, varied):
    server = start("--store", redis.url)
    server.filter("orders", capacity=10, fp_rate=0.01)
    server.cache("users", capacity=10)
    server.filter("jobs", kind="exact")
    varied.delete("/v1/caches/shared").ok()

    def counters(of):
        return {(name, *labels.items()): value
                for name, labels, value in of.metrics().samples if name.endswith("_total")}

    fresh = counters(server)
    assert fresh.keys() == counters(varied).keys()
    assert {key[0] for key, value in fresh.items() if value != 0} == {
        "process_cpu_seconds_total", "bloomgauge_http_responses_total",
        "bloomgauge_snapshots_total"}


def test_a_reset_clears_the_stats_gauges_but_no_counter(varied):
    users = varied.cache("users")
    users.commands("INIT 20 0.05")
    assert users.metric("cache_hits") == 0
    assert users.metric("lookups_total", result="hit") == 3


def test_a_deleted_filter_leaves_no_series(varied):
    varied.delete("/v1/caches/shared").ok()
    varied.delete("/v1/filters/orders").ok()
    varied.delete("/v1/filters/jobs").ok()
    assert {labels["filter"] for _, labels, _ in per_filter(varied)} == {"users"}
    varied.delete("/v1/caches/users").ok()
    assert per_filter(varied) == []


def test_scraping_changes_nothing(varied):
    varied.delete("/v1/caches/shared").ok()  # Its status also follows the store.

    def state():
        return (varied.get("/v1/filters").ok().json, varied.get("/v1/caches").ok().json,
                varied.get("/v1/filters/orders/skips?limit=1").ok().json)

    before, first = state(), per_filter(varied)
    for _ in range(20):
        assert per_filter(varied) == first
    assert state() == before
