"""The wall clock steps, through libfaketime, while the monotonic and boot clocks run on."""

import os
import shutil
import time
from datetime import datetime, timezone
from pathlib import Path

import pytest

from harness import skip_without, wait_until

DAY = 86400
WINDOW = {"capacity": 1000, "fp_rate": 1e-6, "window": "1h"}


class WallClock:
    def __init__(self, path, library):
        self.path = path
        self.env = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(path),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
        }
        self.set(0)

    def set(self, ahead):
        self.ahead = ahead
        draft = self.path.with_suffix(".new")
        draft.write_text(f"{ahead:+d}\n")
        draft.replace(self.path)

    def shows_as_recent(self, text):
        return -1 < time.time() + self.ahead - datetime.fromisoformat(text).timestamp() < 120


@pytest.fixture
def wall(tmp_path):
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if library is None:
        skip_without("libfaketime")
    return WallClock(tmp_path / "wall-clock", library)


@pytest.fixture
def server(start, wall):
    """It has a key in a window and a value with a TTL, each of an hour."""
    server = start(env=wall.env)
    server.filter("f", **WINDOW).add("a")
    server.cache("c", capacity=100, ttl="1h").commands("PUT_CACHE a 1")
    return server


def what_is_kept(server):
    return server.filter("f").check("a") + [server.cache("c").commands("GET a") == ["HIT 1"]]


def test_a_brief_jump_ahead_forgets_nothing(server, wall):
    def add_once():
        return server.filter("f").post("add", "b\n", headers={"Idempotency-Key": "k"}).ok().body

    first = add_once()
    wall.set(DAY)
    assert what_is_kept(server) == [True, True] and add_once() == first
    wall.set(0)
    assert what_is_kept(server.restart()) == [True, True] and add_once() == first


def test_a_lease_ends_by_elapsed_time(server, wall):
    def claim(key, query):
        reply = server.filter("f").post(f"claim?{query}", {"keys": [key]})
        return reply.json["results"][0]["result"]

    claim("long", "lease=1h")
    wall.set(DAY)
    assert claim("long", "") == "BUSY"
    claim("short", "lease=200ms")
    wall.set(-DAY)
    assert claim("short", "wait=1m") == "GRANTED"


def test_a_step_back_keeps_nothing_longer(server, wall):
    brief = server.cache("brief", capacity=100, ttl="1s")
    brief.commands("PUT_CACHE a 1")
    wall.set(-DAY)
    wait_until(lambda: brief.commands("GET a") != ["HIT 1"], "the value to expire", 10)


@pytest.mark.parametrize("crash", [False, True])
def test_a_lasting_step_has_no_effect_after_restarts(server, wall, crash):
    wall.set(DAY)
    for _ in range(2):
        assert what_is_kept(server.restart(crash)) == [True, True]


def test_a_step_back_that_is_undone_while_stopped_has_no_effect(server, wall):
    wall.set(-DAY)
    server.filter("f").add("b")
    server.cache("c").commands("PUT_CACHE a 1")
    server.stop()
    wall.set(0)
    assert what_is_kept(server.start()) == [True, True]


def test_time_spent_stopped_counts_and_never_backwards(server, wall):
    server.stop()
    wall.set(-DAY)
    assert what_is_kept(server.start()) == [True, True]
    server.stop()
    wall.set(-DAY + 3 * 3600)
    assert what_is_kept(server.start()) == [False, False]


def test_a_copy_of_the_directory_keeps_its_time(server, wall, start, tmp_path):
    wall.set(DAY)
    server.stop()
    shutil.copytree(server.data, tmp_path / "copy")
    assert what_is_kept(start("--data-dir", tmp_path / "copy", env=wall.env)) == [True, True]


@pytest.mark.parametrize("contents", [None, b"not a clock file" * 4], ids=["none", "damaged"])
def test_without_a_sound_clock_file_stored_times_are_wall_times(server, contents):
    server.stop()
    (server.data / "clock").unlink(missing_ok=True)
    if contents:
        (server.data / "clock").write_bytes(contents)
    assert what_is_kept(server.start()) == [True, True]
    assert bool(server.events("clock_file_ignored")) == bool(contents)
    assert not server.restart().events("clock_file_ignored")


def test_users_see_wall_time_after_a_step(server, wall):
    def skips(query):
        return server.get(f"/v1/filters/f/skips?{query}").ok().json["skips"]

    server.filter("f").check("a")
    wall.set(DAY)
    server.filter("f").check("a")
    found = skips("since=10m")
    assert [wall.shows_as_recent(skip["time"]) for skip in found] == [True, True]
    an_hour_ago = datetime.fromtimestamp(time.time() + DAY - 3600, timezone.utc)
    assert skips(f"since={an_hour_ago:%Y-%m-%dT%H:%M:%SZ}") == found
    assert skips(f"until={found[0]['time']}") == found and not skips("until=10m")
    assert server.metrics().get("skip_log_span_seconds", part="plain") < 120
    wait_until(lambda: server.get("/v1/history?name=f").ok().json["samples"], "a sample")
    history = server.get("/v1/history?name=f").json
    assert wall.shows_as_recent(history["now"])
    assert wall.shows_as_recent(history["samples"][0]["time"])
    [event] = wait_until(lambda: server.events("wall_clock_stepped"), "the warning")
    assert event["ahead_seconds"] == pytest.approx(DAY, abs=1)
