import base64
import math

import pytest

from harness import key_path, numbered, run_cli

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
SETTINGS = {"capacity": 100, "fp_rate": 1e-6}


@pytest.fixture
def seen(server):
    return server.filter("seen", **SETTINGS)


def test_create_list_and_delete(server):
    path = "/v1/filters/a"
    assert server.put(path, SETTINGS).status == 201
    server.filter("a").add("key")
    assert server.put(path, SETTINGS).status == 200
    assert server.put(path, server.get(path).json["settings"]).status == 200
    assert server.put(f"{path}?if_absent=true", {"capacity": 5, "fp_rate": 0.1}).json["n"] == 1
    server.put("/v1/caches/a", SETTINGS).refused(409, "filter")
    assert [status["name"] for status in server.get("/v1/filters").json["filters"]] == ["a"]
    assert server.get("/v1/caches").json == {"caches": []}
    assert server.put(f"{path}?reset=true", SETTINGS).json["n"] == 0
    server.delete(path).ok()
    server.post(f"{path}/add", "key\n").refused(404, '"a"')
    assert server.restart().get("/v1/filters").json == {"filters": []}


def test_bad_settings_name_the_field_and_its_range(server):
    for value in (0, 1, 2, -1, "1%", 1e-13, None):
        server.put("/v1/filters/a", {"capacity": 1, "fp_rate": value}).refused(
            400, "fp_rate", "1e-12"
        )
    for value in (0, -1, 1.9, "5", True, 1e18, 2**64):
        server.put("/v1/filters/a", {"capacity": value, "fp_rate": 0.1}).refused(
            400, "capacity", "1 to 1e12"
        )
    for field, value in [
        ("capcity", 1),
        ("kind", "blom"),
        ("when_full", 1),
        ("window", 60),
        ("ttl", "1s"),
        ("seed", -1),
    ]:
        server.put("/v1/filters/a", SETTINGS | {field: value}).refused(400, field)
    server.put("/v1/filters/a", {"kind": "bloom"}).refused(400, "fp_rate is required")
    server.put("/v1/filters/a", '{"capacity":1,"capacity":2}').refused(400, "twice")
    server.put("/v1/filters/a", b'{"capacity":\xff}').refused(400, "line 1")
    server.put("/v1/filters/a", {"capacity": 1e12, "fp_rate": 1e-9}).refused(507, "--max-memory")
    server.put("/v1/filters/a?rest=true", SETTINGS).refused(400, "rest")
    for name in ("-a", "a%2Fb", "a" * 129, "%2E%2E"):
        server.put(f"/v1/filters/{name}", SETTINGS).refused(400, "name")
    assert (
        server.put("/v1/filters/a", '{"capacity":1e6,"fp_rate":0.01}').json["capacity"] == 10**6
    )


@pytest.mark.parametrize("when_full", ["grow", "rotate", "reject", "saturate"])
def test_the_loosest_target_works(server, when_full):
    loose = server.filter("loose", capacity=3, fp_rate=0.99, when_full=when_full)
    assert loose.add("a", "a") == [False, True]
    assert loose.status()["m"] >= 1 and loose.status()["k"] >= 1


def test_recreating_larger_is_409_and_patch_keeps_the_key(server, seen):
    seen.add("a")
    server.put(seen.path, SETTINGS | {"capacity": 1000}).refused(409, "PATCH")
    assert seen.patch(capacity=1000).ok().json["capacity"] == 1000
    assert seen.check("a") == [True]
    seen.patch(kind="cuckoo").refused(409, "kind")
    assert seen.patch(window="24h", skip_log="off").json["settings"]["window"] == "1d"
    assert seen.patch(window=None).json["settings"]["window"] is None


def test_a_rejected_batch_adds_none_of_its_keys(server):
    full = server.filter("full", capacity=3, fp_rate=0.001, when_full="reject")
    full.post("add", {"keys": list("abcde")}).refused(507, "capacity")
    assert full.check(*"abcde") == [False] * 5
    assert (full.status()["n"], full.metric("refusals_total")) == (0, 1)


def test_a_saturated_filter_says_so_in_finite_numbers(server):
    full = server.filter("full", capacity=100, fp_rate=0.01, when_full="saturate")
    full.post("add", numbered("key", 0, 2000)).ok()
    assert (full.metric("items"), full.metric("saturation_ratio")) == (2000, 20)
    assert full.metric("estimated_fp_ratio") > 0.99
    assert all(math.isfinite(value) for _, _, value in server.metrics().samples)
    assert full.status()["health"] == "critical" and "rebuild" in full.status()["advice"]


def test_a_key_is_the_same_bytes_on_every_route(server, seen):
    for key in [
        b"a\nb",
        b"a b",
        b"a\0b",
        b"a+b",
        b"a/b",
        b"a%2Fb",
        b"%",
        b"?#",
        b"\xff",
        b"k" * 20_000,
    ]:
        path = f"{seen.path}/keys/{key_path(key)}"
        assert server.put(path).json == {"seen": False}
        assert server.get(path).json == {"seen": True}
        assert seen.post("check", {"keys_base64": [base64.b64encode(key).decode()]}).json == {
            "seen": [True]
        }
        assert key == b"\xff" or seen.check(key.decode()) == [True]
        if b"\n" not in key and b"\0" not in key:
            assert seen.post("check", key + b"\n").body == b"1\n"
    assert (
        server.get(f"{seen.path}/keys/a+b").json
        == server.get(f"{seen.path}/keys/a/b").json
        == {"seen": True}
    )
    assert seen.check("a", "b") == [False, False]


def test_lines_as_people_save_them(seen):
    assert seen.post("add", "a\n\nb\na\n").text == "0\n\n0\n1\n"
    for body in (b"a\r\nc\r\n", b"\xef\xbb\xbfa\nc\n", b"a\nc"):
        for headers in (FORM, {"Content-Type": ""}, {"Content-Type": "text/plain; charset=utf-8"}):
            assert seen.post("check", body, headers=headers).text == "1\n0\n"
    assert seen.post("check", ' {"keys":["a"]}', headers=FORM).json == {"seen": [True]}
    assert seen.post("check", "{a\n").text == "0\n"
    assert seen.post("check", "").text == ""
    seen.post("add", "joined", headers=FORM).refused(400, "--data-binary")
    seen.post("add", "a\nb\n".encode("utf-16")).refused(400, "UTF-16")
    seen.post("add", "a\rb\r").refused(400, "CR")


def test_a_bad_json_batch_changes_nothing(seen):
    seen.post("add", {"keys": ["a", 2.5]}).refused(400, "item 2", "string")
    seen.post("add", {"keys": ["a", ""]}).refused(400, "key 2", "empty")
    seen.post("add", {"key": ["a"]}).refused(400, '"key"')
    seen.post("add", {"keys": "a"}).refused(400, "array")
    seen.post("add", {"keys": ["a"], "keys_base64": ["YQ=="]}).refused(400, "one list")
    seen.post("add", {"keys_base64": ["YQ==", "!"]}).refused(400, "base64")
    seen.post("add", '{"keys":["a"', headers=FORM).refused(400, "JSON")
    assert seen.status()["n"] == 0


def test_only_new_returns_the_unseen_keys_in_order(seen):
    seen.add("b")
    assert seen.post("add?only=new", "c\nb\n\na\nc\n").text == "c\na\n"
    assert seen.post("check?only=new", {"keys": ["a", 'd"', "e"]}).json == {"keys": ['d"', "e"]}
    assert seen.post("check?only=new", {"keys_base64": ["YQ==", "/w=="]}).json == {
        "keys_base64": ["/w=="]
    }
    seen.post("add?only=old", "x\n").refused(400, "only")


def test_removal_by_kind(server, seen):
    seen.post("remove", "a\n").refused(409, "counting", "cuckoo", "exact")
    for kind, copies in [("counting", 2), ("cuckoo", 2), ("exact", 1)]:
        removable = server.filter(kind, kind=kind, **SETTINGS)
        removable.add("a", "a", "b")
        assert removable.post("remove", {"keys": ["a"] * 3}).json == {
            "removed": [i < copies for i in range(3)]
        }
        assert server.delete(f"{removable.path}/keys/b").json == {"removed": True}
        assert removable.check("a", "b") == [False, False]


def test_growth_and_rotation_are_logged_with_their_reasons(server, seen):
    seen.post("add", numbered("key", 0, 150)).ok()
    seen.post("rotate").refused(409, "grow")
    rotating = server.filter("rotating", when_full="rotate", **SETTINGS)
    for start in range(0, 250, 50):
        rotating.post("add", numbered("key", start, 50)).ok()
    assert rotating.post("rotate", {"capacity": 500}).json["at_risk_keys"] == 150
    assert [(e["filter"], e["capacity"]) for e in server.events("filter_grew")] == [("seen", 700)]
    assert [
        (e["dropped_keys"], "capacity" in e["reason"]) for e in server.events("filter_rotated")
    ] == [(0, True), (100, True), (0, False)]
    assert (seen.metric("growths_total"), rotating.metric("rotations_total")) == (1, 3)


def test_a_creation_is_logged_with_only_the_figures_that_were_given(server):
    given = [{}, {"capacity": 100}, {"capacity": 100, "fp_rate": 1e-12}]
    for i, settings in enumerate(given):
        server.put(f"/v1/filters/f{i}", settings).ok()
    server.stop()
    logged = [(e["capacity"], e["fp_rate"]) for e in server.events("created")]
    assert logged == [(None, None), (100, None), (100, 1e-12)]


def test_a_repeated_idempotency_key_gets_the_first_reply(server, seen):
    def send(*keys):
        return seen.post("add", {"keys": keys}, headers={"Idempotency-Key": "batch-1"})

    assert send("a", "b").json == {"seen": [False, False]}
    server.restart(crash=True)
    assert send("a", "b").json == {"seen": [False, False]}
    send("c").refused(422, "Idempotency-Key")


def test_a_random_seed_is_kept_and_never_shown(server):
    secret = server.filter("secret", seed="random", **SETTINGS)
    secret.add("a")
    assert (
        server.restart().put(secret.path, SETTINGS | {"seed": "random"}).json["settings"]["seed"]
        == "random"
    )
    assert secret.check("a") == [True]


@pytest.mark.parametrize("needs, kind", [([], "bloom"), (["--removal"], "cuckoo")])
def test_plan_gives_settings_that_make_the_filter_it_describes(server, needs, kind):
    text = run_cli("plan", "--capacity", "1e6", "--fp-rate", "0.01", *needs).stdout
    status = (
        server.put("/v1/filters/planned", next(line for line in text.split("\n") if "{" in line))
        .ok()
        .json
    )
    assert status["settings"]["kind"] == kind
    assert f"m={status['m']}, k={status['k']}" in text
    assert ("15.7%" in text and "83.2%" in text) == (kind == "bloom")
