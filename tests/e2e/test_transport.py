"""HTTP itself: framing, reuse and routing."""

import gzip
import socket

import pytest
from harness import curl, numbered, run_cli
from wire import MIB, Wire, ask, chunk, head, message

ADD = "/v1/filters/f/add"
CHUNKED = "Transfer-Encoding: chunked"
HEALTH = head("GET", "/healthz")
SMUGGLED = head("PUT", "/v1/filters/f/keys/smuggled")


@pytest.fixture
def f(server):
    return server.filter("f", capacity=100_000, fp_rate=1e-9)


def test_a_connection_is_reused_and_each_reply_is_one_write(server):
    with server.connect() as client:
        for _ in range(200):
            client.sendall(HEALTH)
            reply = client.recv(4096)
            assert reply.startswith(b"HTTP/1.1 200") and reply.endswith(b"\r\n\r\nok\n")


def test_a_second_process_cannot_take_the_port(server):
    result = run_cli("--in-memory", "--listen", f"127.0.0.1:{server.port}")
    assert result.returncode == 1 and "address in use" in result.stderr


def test_a_post_without_a_length_has_an_empty_body(server):
    server.cache("c", capacity=10)
    assert b'"rebuilt":0' in curl("-X", "POST", f"{server.url}/v1/caches/c/rebuild")


def test_curls_form_type_is_raw_bytes(server, f):
    body = b"only=new&a=%41+\n" + numbered("key", 0, 5000)
    assert curl("--data-binary", "@-", server.url + ADD, input=body) == b"0\n" * 5001
    assert f.check("only=new&a=%41+", "only=new&a=A ") == [True, False]


def test_the_raw_target_is_routed(server, f):
    server.put(f"{f.path}/keys/a%2Fb+c%00").ok()
    assert f.check("a/b+c\0", "a/b c\0", "a") == [True, False, False]
    server.get("/v1/filters/f%2Fkeys%2Fa").refused(404)
    server.put(f"{f.path}/keys/%u0041").refused(400, "%25")
    for _ in range(2):
        server.put(f"{f.path}/keys/k?context=YQ==").ok()
    assert server.get(f"{f.path}/skips?key=k").json["skips"][0]["context"] == "YQ=="


def test_a_long_target_is_served_and_range_is_ignored(server, f):
    assert server.put(f"{f.path}/keys/{'a/' * 30_000}").json == {"seen": False}
    assert f.check("a/" * 30_000) == [True]
    for ranges in ("0-0", "junk", ",".join(["0-0"] * 15_000)):
        reply = server.get("/healthz", headers={"Range": f"bytes={ranges}"})
        assert (reply.status, reply.text) == (200, "ok\n")


def test_an_unread_body_is_never_the_next_request(server, f):
    with Wire(server.connect()) as wire:
        wire.send(message("GET", "/healthz", SMUGGLED) + message("POST", "/none", SMUGGLED))
        assert [wire.reply().status, wire.reply().status] == [200, 404]
        wire.send(head("POST", "/none", f"Content-Length: {len(SMUGGLED)}")).reply().refused(404)
        assert wire.send(SMUGGLED).is_closed()
    assert f.check("smuggled") == [False]


def test_doubtful_framing_is_refused_and_closes(server, f):
    for data, words in [
        (head("POST", ADD, "Content-Length: abc"), "Content-Length"),
        (head("POST", ADD, "Content-Length: -1"), "Content-Length"),
        (head("POST", ADD, "Content-Length: +0"), "Content-Length"),
        (head("POST", ADD, "Content-Length:"), "Content-Length"),
        (head("POST", ADD, f"Content-Length: {2**64}"), "Content-Length"),
        (head("POST", ADD, "Content-Length: 0", "Content-Length: 5"), "twice"),
        (head("POST", ADD, "Content-Length: 0", CHUNKED), "Transfer-Encoding"),
        (head("POST", ADD, "Transfer-Encoding: gzip, chunked"), "must be chunked"),
        (head("POST", ADD, "Content-Length : 5"), "Name: value"),
        (head("POST", ADD, "A: b", " Content-Length: 5"), "Name: value"),
        (head("POST", ADD, CHUNKED) + b"zz\r\n", "hexadecimal"),
        (head("POST", ADD, CHUNKED) + b"1\r\nab\r\n", "longer than"),
        (head("GET", "/a b"), "percent-encode"),
        (b"PING\r\n\r\n", "request line"),
        (b"\x16\x03\x01\x02\x00", "not TLS"),
    ]:
        with Wire(server.connect()) as wire:
            wire.send(data + SMUGGLED).reply().refused(400, words)
            assert wire.is_closed()
    assert f.status()["n"] == 0


def test_a_body_cut_short_changes_nothing(server, f):
    for data in (message("POST", ADD, b"a\nb\n")[:-1], head("POST", ADD, CHUNKED) + chunk(b"a\n")):
        with Wire(server.connect()) as wire:
            wire.send(data).socket.shutdown(socket.SHUT_WR)
            assert wire.is_closed()
    assert f.status()["n"] == 0


def test_pipelined_requests_are_answered_in_order(server, f):
    large = numbered("key", 0, 50_000)  # A worker answers this, and the event loop the others.
    chunks = chunk(b"a\nk") + chunk(b"ey7\nb\n") + chunk(b"")
    requests = [
        (message("POST", ADD, b"a\n"), b"0\n"),
        (message("POST", ADD, large), b"0\n" * 50_000),
        (head("POST", ADD, CHUNKED) + chunks, b"1\n1\n0\n"),
        (message("POST", ADD, gzip.compress(b"b\nc\n"), "Content-Encoding: gzip"), b"1\n0\n"),
        *[(HEALTH, b"ok\n")] * 1000,
    ]
    with Wire(server.connect()) as wire:
        wire.send(head("HEAD", "/metrics") + b"".join(request for request, _ in requests))
        wire.socket.shutdown(socket.SHUT_WR)
        assert wire.reply("HEAD").status == 200
        assert [wire.reply().body for _ in requests] == [reply for _, reply in requests]


def test_expect_continue_is_refused_before_the_upload(server, f):
    expect = "Expect: 100-continue"
    with Wire(server.connect()) as wire:
        wire.send(head("POST", ADD, expect, f"Content-Length: {65 * MIB}"))
        assert wire.reader.readline().startswith(b"HTTP/1.1 413")
    with Wire(server.connect()) as wire:
        wire.send(head("POST", ADD, expect, "Content-Length: 2"))
        assert wire.reader.readline() + wire.reader.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        assert wire.send(b"a\n").reply().body == b"0\n"


def test_only_metrics_are_compressed_and_only_by_gzip(server, f):
    accepts = {"Accept-Encoding": "br, gzip, deflate"}
    assert f.post("check", b"a\n" * 50_000, headers=accepts).body == b"0\n" * 50_000
    assert b"bloomgauge_items" in gzip.decompress(server.get("/metrics", headers=accepts).body)
    assert b"bloomgauge_items" in server.get("/metrics", headers={"Accept-Encoding": "br"}).body


def test_an_error_is_valid_json_and_nothing_of_it_is_in_a_header(server, f):
    for reply in (
        server.put("/v1/filters/g", b'{"\xff\r\nX-Evil: 1'),
        server.put("/v1/filters/g%0D%0AX-Evil:%FF", {"capacity": 1, "fp_rate": 0.1}),
        ask(server, b"\xff /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"),
    ):
        reply.refused(reply.status)
        assert reply.status in (400, 405)
        assert set(reply.headers) <= {"Content-Type", "Content-Length", "Allow"}


def test_http_1_0_gets_a_stream_without_chunks(server, f):
    f.add("a")
    reply = ask(server, b"GET /v1/filters/f/export HTTP/1.0\r\n\r\n")
    assert reply.body == server.get(f"{f.path}/export").body
    assert "Transfer-Encoding" not in reply.headers


def test_a_refusal_says_so_whenever_it_ends_the_connection(server, f):
    with Wire(server.connect()) as wire:
        wire.send(head("POST", f"{f.path}/add?colour=red", "Content-Length: 4"))
        assert "Connection" not in wire.reply().refused(400, "colour").headers
        wire.send(b"a\n").send(b"b\n" + head("GET", f"{f.path}/keys/a"))
        assert wire.reply().ok().json == {"seen": False}
        wire.send(head("PUT", f"{f.path}/import", "Content-Length: 9999") + b"not an export" * 10)
        assert wire.reply().refused(400, "format").headers["Connection"] == "close"
        assert wire.is_closed()
