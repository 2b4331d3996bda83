"""Full-size checks of the target and the gauges. tests/filter covers the small sizes."""

import math
import subprocess

import pytest

from harness import WORDS, numbered, skip_without

pytestmark = pytest.mark.heavy


class Keys:
    """Distinct keys in numbered blocks, made much faster than one by one."""

    def __init__(self, size):
        self.size = size
        self.template = numbered("@", 0, size)

    def block(self, name):
        return self.template.replace(b"@", f"{name}:".encode())


def assert_within(wrong, probes, rate):
    assert wrong <= rate * probes + 5 * math.sqrt(rate * probes) + 2


def test_the_incident_at_ten_and_fifty_million_keys(server):
    dedupe = server.filter("dedupe", capacity=10_000_000, fp_rate=0.01, when_full="saturate")
    keys = Keys(1_000_000)
    added = 0
    for millions, expected in [(10, 0.01), (50, 0.83)]:
        for added in range(added + 1, millions + 1):
            dedupe.post("add", keys.block(added)).ok()
        rate = dedupe.count_seen("check", keys.block("absent")) / keys.size
        gauge, saturation = dedupe.metric("estimated_fp_ratio"), dedupe.metric("saturation_ratio")
        print(f"{millions}M keys: rate {rate}, gauge {gauge}, saturation {saturation}")
        assert rate == pytest.approx(expected, rel=0.05)
        assert gauge == pytest.approx(rate, rel=0.1)
        assert saturation == pytest.approx(millions / 10, rel=0.03)
    assert dedupe.post("rotate").json["dropped_keys"] == pytest.approx(50e6, rel=0.03)
    dedupe.post("add", keys.block("after")).ok()
    assert dedupe.count_seen("check", keys.block("absent")) / keys.size < 0.01


@pytest.mark.parametrize("target", [0.25, 0.01, 1e-4, 1e-6])
@pytest.mark.parametrize("when_full", ["grow", "rotate"])
def test_a_large_filter_keeps_its_promises_to_a_hundredfold(server, long, when_full, target):
    capacity = 1_000_000 if long else 140_000
    loaded = server.filter(
        "f", capacity=capacity, fp_rate=target, when_full=when_full, skip_log="off"
    )
    keys = Keys(capacity // 2)
    for block in range(200):
        loaded.post("add", keys.block(block)).ok()
        assert loaded.status()["estimated_fp_rate"] <= target
        if block % (1 if long else 10) == 0:
            assert_within(loaded.count_seen("check", keys.block("absent")), keys.size, target)
            assert loaded.count_seen("check", keys.block(max(0, block - 1))) == keys.size
    for block in range(0 if when_full == "grow" else 198, 200, 1 if long else 9):
        assert loaded.count_seen("check", keys.block(block)) == keys.size
    assert loaded.status()["distinct_keys"] == pytest.approx(capacity * 100, rel=0.02)


@pytest.mark.parametrize("when_full", ["grow", "rotate"])
def test_real_words_piped_through_curl(server, when_full):
    if not WORDS.exists():
        skip_without("wamerican-insane")
    words = WORDS.read_bytes().splitlines(keepends=True)
    added, absent = words[::2], words[1::2]
    capacity = len(added) // 100
    dictionary = server.filter("words", capacity=capacity, fp_rate=0.01, when_full=when_full)

    def count_seen(action, lines):
        command = ["curl", "-fsS", "--data-binary", "@-", f"{server.url}{dictionary.path}/{action}"]
        replies = subprocess.run(
            command, input=b"".join(lines), capture_output=True, check=True
        ).stdout.split()
        assert len(replies) == len(lines)
        return replies.count(b"1")

    for end in range(33_000, len(added), 33_000):
        count_seen("add", added[end - 33_000 : end])
        promised = added[0 if when_full == "grow" else end - capacity : end]
        assert count_seen("check", promised) == len(promised)
        rate = count_seen("check", absent) / len(absent)
        assert rate <= 0.01
        assert dictionary.metric("estimated_fp_ratio") == pytest.approx(rate, rel=0.1)


def test_the_gauges_match_sequential_keys(server):
    small = server.filter("small", capacity=1000, fp_rate=0.01, when_full="saturate")
    small.post("add", numbered("", 0, 1000)).ok()
    rate = small.count_seen("check", numbered("", 1000, 100_000)) / 100_000
    assert small.metric("estimated_fp_ratio") == pytest.approx(rate, rel=0.1)
    assert small.metric("measured_fp_ratio") == pytest.approx(rate, rel=0.05)


@pytest.mark.parametrize("capacity", [1000, 2200, 100_000])
def test_a_growing_filter_with_its_observers_is_as_small_as_redisbloom(server, capacity):
    growing = server.filter("f", capacity=capacity, fp_rate=0.01)
    assert growing.status()["memory_bytes"] <= 1.1 * capacity * 11.03 / 8
    keys = Keys(capacity)
    for block in range(100):
        growing.post("add", keys.block(block)).ok()
    assert growing.status()["memory_bytes"] <= 1.1 * capacity * 100 * 23.27 / 8
