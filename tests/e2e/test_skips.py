import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest

from harness import numbered, run_cli, wait_until

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def skips(named, query=""):
    return named.server.get(f"{named.path}/skips?{query}").ok().json["skips"]


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


def streamed(named, query=""):
    accept = {"Accept": "application/json;q=0.5, application/x-ndjson"}
    reply = named.server.get(f"{named.path}/skips?{query}", headers=accept).ok()
    assert reply.headers["Content-Type"] == "application/x-ndjson"
    return lines_of(reply.text)


def command(named, *arguments, **options):
    return run_cli(
        "skips", "--server", named.server.url, "--filter", named.name, *arguments, **options
    )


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
    server.get(f"{named.path}/skips?since=15").refused(400, "since", "with its unit")
    server.get(f"{named.path}/skips?limit=0").refused(400, "limit")
    assert server.metrics().get("skip_log_skips_total") == 3


def test_an_audit_names_every_user_whom_a_saturated_filter_failed_and_a_rebuild_cures_it(
    server, tmp_path
):
    answered = server.filter("answered", capacity=200, fp_rate=0.01, when_full="saturate")
    done, failed = set(), []

    def ask(user, question):
        [seen] = answered.post(f"check?context=user-{user}", {"keys": [question]}).ok().json["seen"]
        if not seen:
            done.add(question)
            answered.add(question)
        elif question not in done:
            failed.append((f"user-{user}", question))

    for user in range(1000):
        ask(user, f"question-{user}")
        ask(user, f"question-{user // 2}")
    assert len(failed) > 100 and answered.status()["health"] == "critical"
    server.restart(crash=True)

    source = tmp_path / "done.txt"
    source.write_text("".join(f"{question}\n" for question in done))
    audit = command(answered, "--audit", source)
    assert audit.returncode == 0, audit.stderr
    assert [(skip["context"], skip["key"]) for skip in lines_of(audit.stdout)] == failed[::-1]

    cure = ("--filter", "answered", "--capacity", 10_000, "--fp-rate", 1e-9, source)
    assert run_cli("rebuild", "--server", server.url, *cure).returncode == 0
    assert answered.status()["health"] == "ok" and all(answered.check(*done))
    assert command(answered, "--audit", source).stdout == audit.stdout
    owed, failed = failed, []
    for user, question in owed:
        ask(user, question)
    assert not failed
    assert answered.post("audit", "\n".join(done)).ok().text == ""


def test_an_audit_takes_an_upload_past_the_body_limit_and_the_search_parameters(server):
    f = server.filter("f", kind="exact")
    f.post("add?context=early", "a\na\nb\nb\n").ok()
    f.post("check?context=late", "a\nb\n").ok()
    f.post("check", "b\n").ok()
    upload = numbered("x" * 200, 0, 350_000) + b"a\n"
    assert len(upload) > 64 << 20
    assert [skip.get("key") for skip in lines_of(f.post("audit", upload).ok().text)].count("b") == 2
    [wrong] = lines_of(f.post("audit?context=ear", gzip.compress(b"a\n")).ok().text)
    assert (wrong["key"], wrong["context"]) == ("b", "early")
    assert len(lines_of(f.post("audit", "").ok().text)) == 5
    assert len(lines_of(command(f, "--audit", "-", input="a\n").stdout)) == 3
    f.post("audit", '{"keys":["a"]}').refused(400, "JSON")


@pytest.mark.parametrize("settings", [{}, {"capacity": 50, "fp_rate": 0.01}])
@pytest.mark.parametrize("row", ["{},ann", "2027-01-02;{}", '"{}"', " {}"])
def test_a_list_of_rows_is_not_taken_for_the_keys_in_them(server, settings, row):
    named = server.filter("f", when_full="saturate" if settings else "grow", **settings)
    named.post("add", numbered("req-", 0, 700)).ok()
    rows = "".join(row.format(f"req-{i}") + "\n" for i in range(700))
    named.post("audit", rows).refused(400, 'keys such as "req-', "one bare key a line")
    named.post("rebuild?kind=exact&when_full=grow", rows).refused(400, "shrink=true")

    named.post("rebuild?kind=exact&when_full=grow&shrink=true", rows).ok()
    named.post("audit", rows).ok()  # Now the rows are its keys.


def test_a_list_whose_lines_curl_has_joined_is_refused(server):
    named = server.filter("f", when_full="grow")
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    named.post("audit", "req-1req-2", headers=form).refused(400, "--data-binary")


def test_an_audit_that_cannot_hold_its_keys_says_so(start):
    f = start("--max-request-memory", "32MiB").filter("f", kind="exact")
    f.add("a", "a")
    result = command(f, "--audit", "-", input="k\n" * 3_000_000)
    assert result.returncode == 1 and "--max-request-memory" in result.stderr


def test_a_key_is_found_and_audited_after_a_reset_changed_the_seed(server):
    f = server.filter("f", kind="exact")
    for _ in range(2):
        f.add("a", "a", "b", "b")
        server.put(f"{f.path}?reset=true", {}).ok()
    server.restart()
    assert len(skips(f, "key=a")) == 2
    assert lines_of(f.post("audit", "a\n").ok().text) == skips(f, "key=b")


def test_paging_and_streaming_give_each_skip_of_one_huge_batch_once(server):
    f = server.filter("f", kind="exact")
    keys = numbered("key", 0, 25_000)
    for action in ("add", "check", "check?context=bulk"):
        f.post(action, keys).ok()
    everything = streamed(f)
    assert len(everything) == 50_000
    assert sorted(skip["key"] for skip in everything if "key" in skip) == sorted(
        keys.decode().split()
    )
    paged, cursor = [], ""
    while cursor is not None:
        page = server.get(f"{f.path}/skips?limit=10000{cursor}").ok().json
        paged += page["skips"]
        cursor = f"&cursor={page['next_cursor']}" if "next_cursor" in page else None
        assert page["skips"]
        f.check("key1")
    assert paged == everything
    server.get(f"{f.path}/skips?cursor=1-2").refused(400, "cursor")


def test_a_page_of_long_contexts_ends_early_and_goes_on(server):
    f = server.filter("f", kind="exact")
    f.post(f"add?context={'c' * 4000}", "a\n" * 2001).ok()
    first = server.get(f"{f.path}/skips?limit=10000").ok().json
    rest = skips(f, f"limit=10000&cursor={first['next_cursor']}")
    assert len(first["skips"]) + len(rest) == 2000


def test_it_searches_by_context_and_verdict(server):
    f = server.filter("f", capacity=100, fp_rate=0.01, when_full="saturate")
    f.post("add?skip_log=off", numbered("old", 0, 1000)).ok()
    f.post("check?context=user%3Dada+ticket", numbered("old", 0, 10)).ok()
    wrong = f.count_seen("check?context=user%3Dbob+ticket", numbered("new", 0, 10))
    f.check("old1")
    assert len(skips(f, "context=user%3Dada")) == len(skips(f, "context=ada&verdict=true_positive"))
    assert len(skips(f, "context=ticket")) == 10 + wrong
    found = skips(f, "verdict=false_positive")
    assert wrong and found == skips(f, "context=bob")
    assert lines_of(command(f, "--context", "user=bob ticket").stdout) == found
    assert lines_of(command(f, "--verdict", "false_positive", "--limit", 2).stdout) == found[:2]
    server.get(f"{f.path}/skips?verdict=wrong").refused(400, "verdict", "false_positive")
    refused = command(f, "--since", "yesterday")
    assert refused.returncode == 1 and "since" in refused.stderr and not refused.stdout


def test_every_answered_skip_survives_a_kill_once(server):
    f = server.filter("f", kind="exact")
    keys = numbered("key", 0, 20_000)
    f.post("add", keys).ok()
    for kills in range(1, 4):
        with ThreadPoolExecutor(4) as pool:
            assert sum(pool.map(lambda _: f.count_seen("check", keys), range(8))) == 160_000
        for i in range(10):
            f.check(f"key{i}")
        server.restart(crash=True)
        assert [len(streamed(f, f"key=key{i}")) for i in (0, 9, 19_999)] == [
            9 * kills,
            9 * kills,
            8 * kills,
        ]


def test_a_stalled_skip_log_delays_no_request(start, disk):
    server = start(env=disk.env)
    f = server.filter("f", kind="exact")
    with disk.stalled("write", "plain-000000000000-f") as has_waited:
        f.add("a", "a")
        wait_until(has_waited, "the skip log to stall")
        for _ in range(50):
            assert f.count_seen("check", b"a\n" * 200_000) == 200_000
        server.filter("g", kind="exact")
        server.delete("/v1/filters/g").ok()
        assert server.metrics().get("skip_log_dropped_total") > 0
    assert len(skips(f)) == 100


def test_a_filter_that_is_created_again_has_none_of_the_old_skips_or_history(server):
    def history():
        return server.get("/v1/history?name=f").ok().json["samples"]

    f = server.filter("f", capacity=100, fp_rate=0.01)
    f.add("a", "a")
    f.post("check?context=old", "a\n").ok()
    wait_until(lambda: any(sample["saturation"] for sample in history()), "a sample")
    server.delete(f.path).ok()
    server.filter("f", capacity=100, fp_rate=0.01)
    assert not any(sample["saturation"] for sample in history())
    f.post("add?context=new", "a\na\n").ok()
    server.restart(crash=True)
    assert [skip["context"] for skip in skips(f)] == ["new"]


def test_damage_is_never_passed_over_in_silence(server):
    f = server.filter("f", kind="exact")
    for _ in range(2):
        f.add("a", "a")
        server.restart()
    with open(server.data / "skips/plain-000000000001-f", "r+b") as segment:
        segment.seek(85)
        segment.write(b"damage")
    assert "damaged" in server.get(f"{f.path}/skips").json["warning"]
    assert "damaged" in streamed(f)[-1]["warning"]
    result = command(f)
    assert (result.returncode, len(lines_of(result.stdout))) == (1, 1)
    assert "damaged" in result.stderr


def test_a_cache_has_the_same_routes(server):
    cache = server.cache("c", capacity=10)
    cache.commands("PUT_CACHE a 1", "PUT_CACHE b 2")
    cache.post("get", {"keys": ["a"]}).ok()
    cache.post("get?context=why", {"keys": ["a", "b", "absent"]}).ok()
    assert [skip["key"] for skip in skips(cache)] == ["b", "a"]
    assert lines_of(cache.post("audit", "a\n").ok().text) == skips(cache, "key=b")
    printed = run_cli("skips", "--server", server.url, "--cache", "c").stdout
    assert lines_of(printed) == streamed(cache) == skips(cache)
    server.get("/v1/filters/c/skips").refused(404, "cache")
