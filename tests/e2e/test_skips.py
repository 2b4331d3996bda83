from datetime import datetime, timezone

from harness import numbered, wait_until

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def skips(named, query=""):
    return named.server.get(f"{named.path}/skips?{query}").ok().json["skips"]


def stored_bytes(server):
    return b"".join(path.read_bytes() for path in server.data.rglob("*") if path.is_file())


def test_a_wrong_skip_is_traced_afterwards(server):
    answered = server.filter("answered", capacity=200, fp_rate=0.01, when_full="saturate")
    answered.post("add", numbered("question-", 0, 1000)).ok()
    rate = answered.status()["estimated_fp_rate"]
    began = datetime.now(timezone.utc).replace(microsecond=0)
    key = next(
        f"never-asked-{i}"
        for i in range(100)
        if server.get(
            f"{answered.path}/keys/never-asked-{i}?context=LLM+call+for+ticket+%2342",
            headers={"traceparent": TRACEPARENT},
        ).json["seen"]
    )
    wait_until(lambda: key.encode() in stored_bytes(server), "the skip to be written")
    server.restart(crash=True)
    [skip] = skips(answered, f"key={key}")
    assert began <= datetime.fromisoformat(skip.pop("time")) <= datetime.now(timezone.utc)
    assert len(skip.pop("digest")) == 16
    assert skip == {
        "estimated_fp_rate": rate,
        "verdict": "false_positive",
        "key": key,
        "context": "LLM call for ticket #42",
        "traceparent": TRACEPARENT,
    }


def test_without_a_context_no_key_text_is_stored_yet_the_key_is_found(server):
    for kind in ("bloom", "exact"):
        private = server.filter(kind, capacity=100, fp_rate=0.01, kind=kind)
        private.add("ada@example.org", "ada@example.org")
        server.get(
            f"{private.path}/keys/ada@example.org", headers={"traceparent": TRACEPARENT}
        ).ok()
        found = skips(private, "key=ada@example.org")
        assert [(skip["verdict"], skip.get("traceparent"), skip.get("key")) for skip in found] == [
            ("true_positive", TRACEPARENT, None),
            ("true_positive", None, None),
        ]
    server.stop()
    assert b"example" not in stored_bytes(server) and "example" not in server.log


def test_the_setting_and_the_query_choose_what_is_logged_and_shown(server):
    for setting, logged in [("all", 2), ("context", 1), ("off", 0)]:
        named = server.filter(setting, capacity=10, fp_rate=0.01, skip_log=setting)
        for query in ("", "", "?context=why", "?skip_log=off"):
            named.post(f"add{query}", "a\n").ok()
        assert len(skips(named)) == logged
    named = server.filter("all")
    assert [len(skips(named, query)) for query in ("limit=1", "since=1h", "until=1h", "key=b")] == [
        1,
        2,
        0,
        0,
    ]
    server.get(f"{named.path}/skips?since=yesterday").refused(400, "since")
    server.get(f"{named.path}/skips?limit=0").refused(400, "limit")
    assert server.metrics().get("skip_log_skips_total") == 3
