"""--watch, on RedisBloom's filters. redisbloom.py says when the module is real."""

import pytest

from harness import numbered, wait_until
from redis_servers import OFTEN, RedisError
from redisbloom import RealModule, Replay
from test_remedies import run
from test_runbooks import Timeline
from test_watch import watched


@pytest.fixture
def module(request, tmp_path):
    option = request.config.getoption
    if option("--redisbloom"):
        server = RealModule(tmp_path / "redis", option("--redisbloom-server"),
                            option("--redisbloom"), option("--record")).start()
    else:
        server = Replay()
    yield server
    server.kill()


def cuckoo(capacity, *settings, keys=None, refusal=None):
    """A change that makes the filter `k` anew, and adds some keys or else all that it takes."""
    def change(redis):
        redis("DEL", "k")
        redis("CF.RESERVE", "k", capacity, *settings)
        # One script, so that no poll sees it half filled.
        fill = "for i = 1, ARGV[1] do redis.call('CF.ADD', KEYS[1], 'key' .. i) end"
        if keys:
            redis("EVAL", fill, 1, "k", keys)
        else:
            with pytest.raises(RedisError, match=refusal):
                redis("EVAL", fill, 1, "k", 10**7)
    return change


def settled(server, is_new=lambda status: True):
    return wait_until(lambda: (s := watched(server).get("k")) and is_new(s) and s, "a poll")


def test_a_cuckoo_filter_that_has_grown_to_78_percent_pages(start, module, tmp_path):
    module.reach("grown", "k", cuckoo(1000, "BUCKETSIZE", 8, keys=25_000))
    server, timeline = start("--watch", module.url, *OFTEN), Timeline()
    status = settled(server)
    assert status["measured_fp_rate"] == pytest.approx(0.78, abs=0.07)
    assert (status["health"], status["target_fp_rate"]) == ("critical", 0.05)
    timeline.expect(server, 20, "MeasuredFpOverTarget", "SaturationNear")  # 25 of its 32 layers.
    timeline.verify(tmp_path)
    assert settled(start("--watch", module.url, "--watch-target", 0.9))["health"] == "warning"


def test_the_remedy_for_it_is_a_larger_cuckoo_filter(start, module, tmp_path):
    module.reach("grown", "k", cuckoo(1000, "BUCKETSIZE", 8, keys=25_000))
    server = start("--watch", module.url, *OFTEN)
    command = settled(server)["remedies"][0]["command"]
    assert f"-p {module.source.split(':')[1]} CF.RESERVE" in command
    if isinstance(module, RealModule):
        (tmp_path / "keys.txt").write_bytes(keys := numbered("key", 1, 25_000))
        run(f"cd {tmp_path} && {command}")
        assert all(module("CF.MEXISTS", "k", *keys.split()))
        settled(server, lambda status: status["health"] == "ok")


def test_a_stated_target_stands(start, module):
    def change(redis):
        redis("BF.RESERVE", "k", 0.2, 100)
        redis("BF.MADD", "k", *range(1000))
    module.reach("loose", "k", change)
    status = settled(start("--watch", module.url, "--watch-target", 0.001))
    assert (status["health"], status["target_fp_rate"]) == ("ok", 0.2)


def test_the_last_expansion_is_warned_of_and_then_pages(start, module, tmp_path):
    def limited(change):
        return lambda redis: (redis("CONFIG", "SET", "cf-max-expansions", 8), change(redis))

    server, timeline = start("--watch", module.url, "--watch-target", 0.5, *OFTEN), Timeline()
    for keys, health, alerts in [(1000, "ok", []), (6000, "warning", ["SaturationNear"])]:
        module.reach(f"scaling with {keys}", "k", limited(cuckoo(1024, keys=keys)))
        assert settled(server, lambda status: status["n"] == keys)["health"] == health
        timeline.expect(server, 20, *alerts)
    foretold = settled(server)["capacity"]

    module.reach("last layer", "k", limited(cuckoo(1024, refusal="Maximum expansions")))
    status = settled(server, lambda status: status["generations"] == 8)
    assert status["n"] == pytest.approx(foretold, rel=0.1)
    assert status["health"] == "critical" and "cf-max-expansions is 8" in status["advice"]
    timeline.expect(server, 6, "SaturationNear", "Saturated")
    timeline.verify(tmp_path)


@pytest.mark.parametrize("slots, bucket_size, moves", [
    (1024, 2, 20), (65536, 1, 20), (65536, 2, 20), (65536, 2, 500), (65536, 4, 20),
    (65536, 4, 500), (65536, 8, 20)])
def test_a_fixed_cuckoo_filter_is_full_shortly_before_it_refuses(
        start, module, slots, bucket_size, moves):
    module.reach(f"fixed {slots} {bucket_size} {moves}", "k", cuckoo(
        slots, "EXPANSION", 0, "BUCKETSIZE", bucket_size, "MAXITERATIONS", moves, refusal="full"))
    status = settled(start("--watch", module.url, "--watch-target", 0.5, "--in-memory"))
    assert (status["health"], status["settings"]["when_full"]) == ("critical", "reject")
    assert 1 <= status["saturation"] < 1.35


def test_a_watched_a_shared_and_a_reported_filter_of_one_name_are_all_listed(start, module, redis):
    module.reach("small", "k", cuckoo(1024, keys=10))
    module.pass_the_rest_to(redis)
    server = start("--store", module.url, "--watch", module.url, *OFTEN)
    settled(server)
    server.filter("k", capacity=100, fp_rate=0.01, shared=True).add("one")
    report = {"capacity": 100, "fp_rate": 0.01, "n": 20}
    server.put(f"/v1/observed/k?source={module.source}", report).ok()
    server.get("/v1/filters/k").ok()
    metrics = server.metrics()
    listed = {status["source"]: status["n"] for status in server.get("/v1/filters").json["filters"]}
    for suffix, n in [("", 1), ("#watched", 10), ("#reported", 20)]:
        assert listed[module.source + suffix] == n
        assert metrics.get("items", filter="k", source=module.source + suffix) == n
