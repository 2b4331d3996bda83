"""--watch, on a real Kvrocks."""

import signal

import pytest

from harness import run_cli, wait_until
from monitoring import run_tool
from redis_servers import OFTEN, Cluster, Kvrocks
from test_runbooks import Timeline


def watched(server):
    return {status["name"]: status for status in server.get("/v1/filters").ok().json["filters"]}


def is_up(server, **labels):
    return server.metrics().get("source_up", **labels) == 1


def why_down(server):
    return wait_until(lambda: server.events("source_down"), "a failure")[0]["reason"]


@pytest.fixture
def kvrocks(start_redis):
    return start_redis(kind=Kvrocks)


def test_a_fixed_filter_alerts_a_scaling_one_does_not_and_a_stopped_server_does(
        start, kvrocks, tmp_path):
    keys = [f"key{i}" for i in range(900)]
    kvrocks("BF.RESERVE", "scaling", 0.001, 1000)
    kvrocks("BF.MADD", "scaling", *keys)
    kvrocks("SET", "no-filter", "x")
    server, timeline = start("--watch", kvrocks.url, *OFTEN), Timeline()
    wait_until(lambda: is_up(server), "the first poll")
    assert list(watched(server)) == ["scaling"]
    assert watched(server)["scaling"]["health"] == "ok"
    timeline.expect(server, 20)

    kvrocks("BF.RESERVE", "fixed", 0.001, 1000, "NONSCALING")
    added = sum(kvrocks("BF.MADD", "fixed", *keys))
    wait_until(lambda: watched(server).get("fixed", {}).get("n") == added, "the new filter")
    assert "scaling filter" in watched(server)["fixed"]["advice"]
    metrics, labels = server.metrics(), {"filter": "fixed", "source": kvrocks.source}
    assert metrics.get("saturation_ratio", **labels) == pytest.approx(0.9, abs=0.01)
    assert metrics.get("target_fp_ratio", **labels) == 0.05
    for unknown in ("estimated_fp_ratio", "fill_ratio", "adds_total"):
        assert metrics.get(unknown, **labels) is None
    timeline.expect(server, 6, "SaturationNear")

    kvrocks.kill()
    wait_until(lambda: not is_up(server), "the server to be missed")
    assert watched(server) == {}
    timeline.expect(server, 6, "SourceDown")
    timeline.verify(tmp_path)


def test_probes_measure_the_real_rate_and_nothing_is_written(start, kvrocks):
    kvrocks("BF.RESERVE", "loose", 0.2, 6000, "NONSCALING")
    kvrocks("BF.MADD", "loose", *range(6000))
    real = sum(kvrocks("BF.MEXISTS", "loose", *(f"absent{i}" for i in range(20_000)))) / 20_000
    assert real > 0.01
    before = kvrocks.calls()
    server = start("--watch", kvrocks.url, *OFTEN)
    wait_until(lambda: is_up(server), "the first poll")
    wait_until(lambda: watched(server)["loose"]["measured_fp_interval"]["true_negatives"] > 15_000,
               "enough probes")
    assert watched(server)["loose"]["measured_fp_rate"] == pytest.approx(real, rel=0.35)
    sent = {name for name, calls in kvrocks.calls().items() if calls != before.get(name)}
    assert sent <= {"cluster", "scan", "type", "bf.info", "bf.mexists", "info"}


def test_a_replaced_filter_is_measured_afresh(start, kvrocks):
    for key, rate in [("loose", 0.2), ("tight", 1e-6)]:
        kvrocks("BF.RESERVE", key, rate, 6000, "NONSCALING")
    kvrocks("BF.MADD", "loose", *range(6000))
    server = start("--watch", kvrocks.url, *OFTEN)
    old = wait_until(lambda: watched(server).get("loose"), "the first poll")
    assert old["measured_fp_rate"] > 0.01
    server.get("/v1/filters/loose").refused(404, f"lives in {kvrocks.source}")
    kvrocks("BF.MADD", "tight", *range(old["n"]))
    kvrocks("RENAME", "tight", "loose")
    wait_until(lambda: watched(server)["loose"]["memory_bytes"] > old["memory_bytes"], "a poll")
    assert watched(server)["loose"]["measured_fp_rate"] < 0.001


def test_any_key_is_a_label_of_its_own(start, kvrocks):
    keys = [b'a"b\n', b"\xff", b"\\xff", "é<b>".encode(), b"x" * 300, b"x" * 301]
    for key in keys:
        kvrocks("BF.ADD", key, 1)
    server = start("--watch", kvrocks.url, *OFTEN)
    wait_until(lambda: is_up(server), "the first poll")
    assert len(watched(server)) == len(keys)
    assert {'a"b\\x0a', "\\xff", "\\x5cxff", "é<b>"} < watched(server).keys()
    run_tool("promtool", "check", "metrics", input=server.get("/metrics").ok().text)


def test_a_pattern_and_a_limit_bound_the_series(start, kvrocks):
    for key in ("app:1", "app:2", "app:3", "other"):
        kvrocks("BF.ADD", key, 1)
    server = start("--watch", kvrocks.url, "--watch-match", "app:*", "--watch-limit", 2, *OFTEN)
    wait_until(lambda: is_up(server), "the first poll")
    first, _ = watched(server)
    assert server.metrics().get("watch_over_limit") == 1
    assert [event["watch_limit"] for event in server.events("watch_over_limit")] == [2]
    kvrocks("DEL", first)
    wait_until(lambda: watched(server).keys() == {"app:1", "app:2", "app:3"} - {first}, "the rest")
    wait_until(lambda: server.metrics().get("watch_over_limit") == 0, "a whole scan")


def test_a_poll_of_kvrocks_reads_a_bounded_part_of_its_keys(start, kvrocks):
    kvrocks("MSET", *(word for i in range(30_000) for word in (f"key{i}", "")))
    for key in ("a-filter", "key-not-matched", "z-filter"):
        kvrocks("BF.ADD", key, 1)
    pattern = ("--watch-match", "*-filter")
    once = start("--watch", kvrocks.url, *pattern, "--watch-interval", "1h")
    wait_until(lambda: is_up(once), "the first poll")
    assert list(watched(once)) == ["a-filter"]
    often = start("--watch", kvrocks.url, *pattern, *OFTEN)
    wait_until(lambda: list(watched(often)) == ["a-filter", "z-filter"], "the next poll")


def test_a_target_that_is_no_rate_is_refused():
    for rate in ("5", "0", "5%", "nan"):
        result = run_cli("--in-memory", "--listen", "127.0.0.1:0", "--watch-target", rate)
        assert result.returncode != 0 and "--watch-target must be" in result.stderr


def test_a_scrape_does_not_wait_for_a_server_that_hangs(start, start_redis):
    redis = start_redis()
    patient, hasty = (start("--watch", redis.url, "--redis-timeout", timeout, *OFTEN)
                      for timeout in ("1h", "300ms"))
    wait_until(lambda: is_up(patient) and is_up(hasty), "the first poll")
    redis.process.send_signal(signal.SIGSTOP)
    assert "did not answer within 300ms" in why_down(hasty)
    assert is_up(patient)  # Its poll has not ended.
    redis.process.send_signal(signal.SIGCONT)
    wait_until(lambda: is_up(hasty), "a new connection")


def test_every_master_of_a_cluster_is_searched(start, start_redis):
    cluster = Cluster(start_redis)
    server = start("--watch", cluster.url, *OFTEN)
    wait_until(lambda: is_up(server), "the first poll")
    assert all(node.calls()["scan"] for node in cluster.masters)
