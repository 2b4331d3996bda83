"""The gauges, health and advice tell the truth, and every way out that they name works."""

import re
import time
from urllib.parse import urlencode

import pytest

from harness import numbered, wait_until
from sidecars import holds

KINDS = ["bloom", "counting", "cuckoo", "exact"]
POLICIES = ["grow", "rotate", "reject", "saturate"]
COMBINATIONS = [
    {"kind": kind, "when_full": when_full, "window": window}
    for kind in KINDS
    for when_full in POLICIES
    for window in (None, "1h")
    if not (kind in ("counting", "cuckoo") and (window or when_full == "rotate"))
    and not (when_full == "saturate" and (window or kind in ("cuckoo", "exact")))
]


def filled(server, keys, name="f", **settings):
    """A new filter that holds key0 and so on."""
    settings = {"capacity": 1000, "fp_rate": 0.01, "skip_log": "off"} | settings
    server.put(f"/v1/filters/{name}?reset=true", settings).ok()
    f = server.filter(name)
    f.post("add", numbered("key", 0, keys)).ok()
    return f


def reset(f, **changes):
    f.server.put(f"{f.path}?reset=true", f.status()["settings"] | changes).ok()


def rebuild(f, **changes):
    f.post(f"rebuild?{urlencode(changes)}", numbered("key", 0, f.status()["n"])).ok()


def named_settings(text):
    """The settings that a message gives figures for."""
    found = re.findall(r"(fp_rate|capacity)(?:, such as)? (\d[\d.e-]*\d|\d)", text)
    return {field: float(value) for field, value in found}


@pytest.mark.parametrize(
    "keys, settings",
    [
        (1_000_000, {"capacity": 1_000_000}),
        (50_000, {"capacity": 10_000, "when_full": "saturate"}),
    ],
)
def test_the_interval_holds_the_rate_after_one_large_batch(server, keys, settings):
    status = filled(server, keys, **settings).status()
    interval = status["measured_fp_interval"]
    assert interval["low"] <= status["estimated_fp_rate"] <= interval["high"]


def test_retention_does_not_claim_keys_that_expired(server):
    began = time.monotonic()
    changes = {
        "longer": [{"window": "1h"}],
        "removed": [{"window": None}, {"window": "1h"}],
        "resized": [{"capacity": 5000}, {"window": None, "when_full": "reject"}, {"window": "1h"}],
    }
    filters = [filled(server, 1, name, window="1s") for name in changes]
    wait_until(lambda: not any(holds(f, "key", 1) for f in filters), "the window to pass")
    for f in filters:
        for change in changes[f.name]:
            f.patch(**change).ok()
    server.restart(crash=True)
    for f in filters:
        status = f.status()
        assert 1 <= status["retention_seconds"] <= time.monotonic() - began
        assert status["health"] == "warning" and status["remedies"] == []


@pytest.mark.parametrize("cure", ["reset", "rotate"])
def test_a_loosened_target_does_not_turn_a_sick_filter_green(server, cure):
    f = filled(server, 4750, when_full="saturate")
    f.patch(when_full="grow", fp_rate=0.9).ok()
    f.patch(fp_rate=0.95).ok()
    server.restart(crash=True)
    server.put("/v1/filters/copy/import", server.get(f"{f.path}/export").body).ok()
    f.post("merge", server.get(f"{filled(server, 5, 'other').path}/export").body).ok()
    server.restart()
    for name in ("copy", "f"):
        status = server.filter(name).status()
        assert status["health"] == "warning" and "1% first promised" in status["advice"]
    if cure == "reset":
        reset(f, fp_rate=0.01)
    else:
        f.patch(when_full="rotate").ok()
        f.post("rotate").ok()
    status = server.restart().filter("f").status()
    assert status["health"] == "ok" and status["estimated_fp_rate"] <= 0.01


def test_a_healthy_filter_may_loosen_its_target(server):
    f = filled(server, 1000)
    f.patch(fp_rate=0.2).ok()
    f.post("add", numbered("more", 0, 60_000)).ok()
    assert f.status()["estimated_fp_rate"] > 0.01 and f.status()["health"] == "ok"


# For the words of each way out, what a reader of them would do.
WAYS_OUT = {
    r"PATCH when_full to rotate": lambda f, text: f.patch(when_full="rotate").ok(),
    r"POST \.\.\./rebuild with these": lambda f, text: rebuild(f, fp_rate=1e-6),
    r"POST \.\.\./rotate,": lambda f, text: f.post("rotate").ok(),
    r"\?reset=true": lambda f, text: reset(f, **named_settings(text.split("reset=true")[1])),
}


def follow_each(make, complain, is_cured):
    """Follows each way out that `complain` returns, on a filter of its own from `make`."""
    text = complain(make())
    ways = [way for words, way in WAYS_OUT.items() if re.search(words, text)]
    assert ways, text
    for way in ways:
        f = make()
        way(f, complain(f))
        assert is_cured(f), text
    return text


@pytest.mark.parametrize(
    "settings", COMBINATIONS, ids=lambda settings: "-".join(filter(None, settings.values()))
)
@pytest.mark.parametrize("keys", [900, 2000])
def test_the_ways_out_of_a_tighter_target_work(server, settings, keys):
    def make():
        return filled(server, min(keys, 1000) if settings["when_full"] == "reject" else keys,
                      **settings)

    def tighten(f):
        return f.patch(fp_rate=1e-6)

    if settings["kind"] == "exact":
        tighten(make()).ok()
        return
    text = follow_each(
        make, lambda f: tighten(f).refused(409).json["detail"], lambda f: tighten(f).ok()
    )
    grows = {"when_full": "grow"} if "and when_full grow" in text else {}
    make().patch(fp_rate=named_settings(text)["fp_rate"], **grows).ok()


@pytest.mark.parametrize("kind", KINDS)
def test_a_rejecting_filter_can_be_enlarged_each_time_it_says_so(server, kind):
    f = filled(server, 20_000, capacity=20_000, kind=kind, when_full="reject")
    for held in range(20_000, 160_000, 20_000):
        more = numbered("key", held, 20_000)
        f.post("add", more).refused(507, "PATCH a larger capacity")
        f.patch(capacity=held + 20_000).ok()
        f.post("add", more).ok()
    assert holds(f, "key", 160_000) and f.status()["estimated_fp_rate"] <= 0.01


@pytest.mark.parametrize("kind", KINDS)
def test_the_ways_out_of_a_refused_rotate_work(server, kind):
    follow_each(
        lambda: filled(server, 3000, kind=kind),
        lambda f: f.post("rotate").refused(409).json["detail"],
        lambda f: f.status()["n"] == 0 or f.post("rotate").ok(),
    )


def test_a_setting_that_cannot_change_is_not_sent_to_patch(server):
    f = filled(server, 1)
    for change in ({"kind": "cuckoo"}, {"seed": 5}):
        wanted = f.status()["settings"] | change
        assert "PATCH" not in server.put(f.path, wanted).refused(409, "reset=true").json["detail"]
        reset(f, **change)
    f.patch(window="1h").refused(400, "no window")


@pytest.mark.parametrize("kind", ["bloom", "counting"])
def test_a_resized_filter_switched_to_saturate_holds_its_capacity(server, kind):
    f = filled(server, 10_000, capacity=10_000, kind=kind, when_full="reject")
    f.patch(capacity=10_500).ok()
    f.post("add", numbered("key", 10_000, 100)).ok()
    f.patch(when_full="saturate").ok()
    if kind == "counting":
        f.post("remove", numbered("key", 0, 10_000)).ok()
    f.post("add", numbered("more", 0, 10_500 - f.status()["n"])).ok()
    status = f.status()
    assert status["estimated_fp_rate"] <= 0.01
    assert status["saturation"] == pytest.approx(1, abs=0.03)
    # One table of this capacity would be at 1.6% with a tenth more keys.
    f.post("add", numbered("excess", 0, 1050)).ok()
    assert f.status()["estimated_fp_rate"] <= 0.016


def merge(source, into):
    """Returns how many times it had to follow a refusal's advice."""
    exported = source.server.get(f"{source.path}/export").body
    reply = into.post("merge", exported)
    if reply.status == 200:
        return 0
    into.patch(**named_settings(reply.refused(409, "PATCH").json["detail"].split(";")[1])).ok()
    into.post("merge", exported).ok()
    return 1


@pytest.mark.parametrize("step, keys", [(1000, 149_000), (20_000, 160_000), (20_000, 400_000)])
def test_repeated_merges_end_near_the_direct_size(start, step, keys):
    server = start("--in-memory")
    a, b, direct = (filled(server, 1, name, capacity=1e5, fp_rate=0.001) for name in "abd")
    for at in range(0, keys, step):
        for f in (a, b):
            f.post("add", numbered(f.name, at, step)).ok()
            direct.post("add", numbered(f.name, at, step)).ok()
        merge(b, a)
    status, least = a.status(), direct.status()["memory_bytes"]
    assert status["memory_bytes"] <= 2 * least and status["generations"] <= 7
    assert status["estimated_fp_rate"] <= status["target_fp_rate"]
    assert holds(a, "a", keys) and holds(a, "b", keys)


@pytest.mark.parametrize("when_full", POLICIES)
def test_the_advice_of_a_refused_merge_works(start, when_full):
    server = start("--in-memory")
    a = filled(server, 900, "a", when_full=when_full)
    b = server.filter("b", capacity=1000, fp_rate=0.05)
    refusals = 0
    for at in range(0, 6000, 200):
        b.post("add", numbered("b", at, 200)).ok()
        refusals += merge(b, a)
    assert refusals > 0 and holds(a, "key", 900) and holds(a, "b", 6000)


def test_a_tight_spell_leaves_no_lasting_harm(start):
    server = start("--in-memory", "--max-memory", "4MiB")
    f = server.filter("f", capacity=1000, fp_rate=0.01)
    ballast = []

    def fill_budget():
        for capacity in (20_000, 1000):
            settings = {"capacity": capacity, "fp_rate": 0.01, "kind": "counting"}
            while server.put(path := f"/v1/filters/b{len(ballast)}", settings).status == 201:
                ballast.append(path)

    # Memory comes back a little at a time, and only once a write has been refused.
    f.post("add", numbered("key", 0, 100_000)).ok()
    fill_budget()
    added = 100_000
    while added < 400_000 and ballast:
        if f.post("add", numbered("key", added, 500)).status == 200:
            added += 500
        else:
            server.delete(ballast.pop()).ok()
    for path in ballast:
        server.delete(path).ok()
    f.post("add", numbered("key", added, 200_000)).ok()
    assert f.status()["generations"] <= 16 and holds(f, "key", added + 200_000)
