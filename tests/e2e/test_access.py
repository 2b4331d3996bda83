"""Who may do what: tokens, Host and Origin, the metrics listener, TLS and Unix sockets."""

import re
import signal
import socket
import ssl
import stat
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import numbered, run_cli
from monitoring import run_tool
from wire import MIB, Wire, ask, head, message

WRITE_TOKEN = "write-3f9a1c77d2"
READ_TOKEN = "read-81be02aa64"
QUERIES = {
    "/v1/history": "?name=filters",
    "/v1/filters/{name}/keys": "?key=k",
    "/v1/caches/{name}/keys": "?key=k",
}
SETTINGS = {"capacity": 100, "fp_rate": 1e-9}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def token_flags(tmp_path):
    (tmp_path / "write").write_text(f"\ufeff{WRITE_TOKEN}\r\n")
    (tmp_path / "read").write_text(READ_TOKEN)
    return ["--token-file", tmp_path / "write", "--read-token-file", tmp_path / "read"]


@pytest.fixture
def guarded(start, token_flags):
    server = start(*token_flags, "--metrics-listen", "127.0.0.1:0")
    server.headers = bearer(WRITE_TOKEN)
    server.filter("filters", **SETTINGS)
    server.cache("caches", **SETTINGS)
    return server


def all_routes(server):
    paths = server.get("/openapi.json").ok().json["paths"]
    return [(verb.upper(), path) for path in paths for verb in paths[path] if verb != "parameters"]


def data_routes(server):
    routes = [route for route in all_routes(server) if route[1].startswith("/v1/")]
    assert len(routes) > 30
    return [
        (method, path.format(name=path.split("/")[2], key="k") + QUERIES.get(path, ""))
        for method, path in routes
    ]


def test_every_route_to_data_needs_the_token(guarded):
    wrong = ["", "Bearer", f"Basic {WRITE_TOKEN}", WRITE_TOKEN, f"Bearer {WRITE_TOKEN[:-1]}"]
    for method, path in [*data_routes(guarded), ("GET", "/metrics")]:
        for given in [*wrong, f"Bearer {WRITE_TOKEN}x", f"Bearer {WRITE_TOKEN.upper()}"]:
            reply = guarded.request(method, path, headers={"Authorization": given}).refused(401)
            assert reply.headers["WWW-Authenticate"] == "Bearer"
    guarded.get("/metrics", headers={"Authorization": f"bearer  {WRITE_TOKEN}"}).ok()
    for path in ("/healthz", "/readyz"):
        ask(guarded, head("GET", path)).ok()


def test_a_body_is_not_read_without_the_token(guarded):
    for target in ("/v1/caches/caches/keys/k", "/v1/filters/new/import"):
        ask(guarded, head("PUT", target, f"Content-Length: {MIB}")).refused(401)


def test_the_read_only_token_reads_and_cannot_write(guarded):
    for method, path in data_routes(guarded):
        reply = guarded.request(method, path, headers=bearer(READ_TOKEN))
        if method == "GET" or path.endswith(("/check", "/get", "/audit")):
            reply.ok()
        else:
            reply.refused(403, "read-only")


def test_secrets_and_data_stay_out_of_logs_errors_and_metrics(guarded):
    private = "private-words"
    guarded.put(f"/v1/caches/caches/keys/{private}", private).ok()
    guarded.post(f"/v1/filters/filters/add?context={private}", f"{private}\n" * 2).ok()
    errors = [
        guarded.get("/metrics", headers=bearer(WRITE_TOKEN + "x")),
        guarded.put("/v1/filters/f", SETTINGS, headers=bearer(READ_TOKEN)),
        guarded.get(f"/metrics?access_token={WRITE_TOKEN}"),
        guarded.get(f"/none?access_token={WRITE_TOKEN}"),
        ask(guarded, head("GET", "/metrics", f"Authorization Bearer {WRITE_TOKEN}")),
        ask(guarded, head("GET", "/", *(f"Authorization: {t}" for t in (WRITE_TOKEN, READ_TOKEN)))),
    ]
    assert [error.status for error in errors] == [401, 403, 400, 404, 400, 400]
    shown = [error.text + str(error.headers) for error in errors] + [guarded.get("/metrics").text]
    shown += [Path(f"/proc/{guarded.process.pid}/cmdline").read_text()]
    guarded.stop()
    assert not re.search(f"{WRITE_TOKEN}|{READ_TOKEN}|{private}", "".join(shown) + guarded.log)


def test_a_doubtful_token_file_stops_the_start_and_is_not_shown(tmp_path):
    path = tmp_path / "token"
    for contents, more_flags, words in [
        (b"\n", [], "one token"),
        (b"secret\n\nsecret two\n", [], "line 3"),
        (b"secret\n" * 101, [], "100 tokens"),
        ("secret".encode("utf-16"), [], "UTF-16"),
        (b"secret", ["--read-token-file", path], "same token"),
    ]:
        path.write_bytes(contents)
        flags = ["--listen", "127.0.0.1:0", "--token-file", path, *more_flags]
        result = run_cli("--in-memory", *flags)
        assert result.returncode == 1 and words in result.stderr
        assert "secret" not in result.stderr


@pytest.mark.parametrize("address", ["0.0.0.0:0", ":0"])
def test_a_network_address_needs_a_token_or_no_auth(address):
    result = run_cli("--in-memory", "--listen", "127.0.0.1:0", "--listen", address)
    assert result.returncode == 1
    assert "--token-file" in result.stderr and "--no-auth" in result.stderr


def test_the_metrics_listener_needs_no_token_and_serves_nothing_else(guarded):
    port = int(guarded.addresses[-1].rsplit(":")[-1])
    with Wire(socket.create_connection(("127.0.0.1", port))) as wire:
        for method, pattern in all_routes(guarded):
            path = pattern.format(name="filters", key="k")
            if path in ("/metrics", "/healthz", "/readyz"):
                wire.send(head(method, path)).reply().ok()
            else:
                wire.send(head(method, path, f"Authorization: Bearer {WRITE_TOKEN}"))
                wire.reply().refused(404, "only")


def test_a_foreign_host_is_refused_without_a_token(server, guarded):
    for host in ("localhost", "LOCALHOST:1", f"127.0.0.1:{server.port}", "[::1]:9470"):
        server.get("/v1/filters", headers={"Host": host}).ok()
    for host in ("a.example", "localhost.example", "127.0.0.1.example:80", "[::1].example"):
        for path in ("/v1/filters", "/metrics"):
            server.get(path, headers={"Host": host}).refused(403, "Host")
            guarded.get(path, headers={"Host": host}).ok()


def test_a_write_from_a_foreign_origin_is_refused(server, guarded):
    for each in (server, guarded):
        f = each.filter("f", **SETTINGS)
        for origin in ("https://a.example", "null", "http://127.0.0.1:1", each.url + ".example"):
            f.post("add", "a\n", headers={"Origin": origin}).refused(403, "Origin")
            reply = each.request("OPTIONS", f"{f.path}/add", headers={"Origin": origin})
            assert "Access-Control" not in str(reply.headers)
        assert f.post("add", "a\n", headers={"Origin": each.url}).text == "0\n"


def test_a_raw_value_cannot_run_as_a_page(server):
    page = b"<!doctype html><script>alert(1)</script>"
    server.cache("c", capacity=10)
    server.put("/v1/caches/c/keys/a.html", page, headers={"Content-Type": "text/html"}).ok()
    reply = server.get("/v1/caches/c/keys/a.html?raw=true", headers={"Accept": "text/html"})
    assert reply.body == page
    assert reply.headers["Content-Type"] == "application/octet-stream"
    assert reply.headers["X-Content-Type-Options"] == "nosniff"
    assert "sandbox" in reply.headers["Content-Security-Policy"]


def test_a_unix_socket_is_private_exclusive_and_cleaned_up(start):
    server = start("--listen", "unix:socket", "--listen", "127.0.0.1:0")
    path = server.folder / "socket"
    server.restart(crash=True)  # Leaves a stale socket behind.
    assert stat.S_IMODE(path.stat().st_mode) == 0o660
    for name in ("socket", "log"):
        result = run_cli("--in-memory", "--listen", f"unix:{name}", cwd=server.folder)
        assert "address in use" in result.stderr
    with Wire(socket.socket(socket.AF_UNIX)) as wire:
        wire.socket.connect(str(path))
        wire.send(b"GET /v1/filters HTTP/1.1\r\nHost: anything\r\n\r\n").reply().ok()
    server.stop()
    assert not path.exists()


def make_certificate(folder, name, naming="-subj /CN=localhost"):
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    options = f"-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes {naming}"
    run_tool("openssl", "req", *options.split(), "-out", certificate, "-keyout", key)
    return certificate, key


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion")
def test_tls(start, tmp_path):
    certificate, key = make_certificate(tmp_path, "server")
    server = start("--tls-cert", certificate, "--tls-key", key)

    def connect(version):
        context = ssl.create_default_context(cafile=certificate)
        context.set_ciphers("DEFAULT:@SECLEVEL=0")
        context.minimum_version = context.maximum_version = version
        return Wire(context.wrap_socket(server.connect(), server_hostname="localhost"))

    with pytest.raises(ssl.SSLError, match="PROTOCOL_VERSION"):
        connect(ssl.TLSVersion.TLSv1_1)
    with pytest.raises(ConnectionError):
        ask(server, head("GET", "/healthz"))
    value = numbered("value", 0, 500_000)
    with Wire(server.connect()) as stalled:
        stalled.send(b"\x16\x03\x01")
        for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
            with connect(version) as wire:
                wire.send(message("PUT", "/v1/caches/c", b'{"capacity":9}')).reply().ok()
                wire.send(message("PUT", "/v1/caches/c/keys/k", value)).reply().ok()
                wire.send(head("GET", "/v1/caches/c/keys/k?raw=true") * 3)
                assert all(wire.reply().body == value for _ in range(3))


@pytest.mark.parametrize("tls", [False, True])
def test_requests_of_every_size_that_arrive_together_are_all_answered(start, tmp_path, tls):
    certificate, key = make_certificate(tmp_path, "server")
    server = start("--threads", 1, *(["--tls-cert", certificate, "--tls-key", key] if tls else []))
    context = ssl.create_default_context(cafile=certificate)
    with ExitStack() as stack:
        wires = {}
        for size in (0, 1, *range(370, 400), 5000, 30_000):
            link = server.connect()
            wires[size] = stack.enter_context(
                Wire(context.wrap_socket(link, server_hostname="localhost") if tls else link))
            wires[size].send(message("PUT", "/v1/caches/c", b'{"capacity":99}')).reply().ok()
        server.process.send_signal(signal.SIGSTOP)
        for size, wire in wires.items():
            path = f"/v1/caches/c/keys/{size}"
            wire.send(message("PUT", path, b"v" * size))
            if size % 2:
                wire.send(head("GET", f"{path}?raw=true"))
        server.process.send_signal(signal.SIGCONT)
        for size, wire in wires.items():
            wire.reply().ok()
            assert size % 2 == 0 or wire.reply().body == b"v" * size


def test_a_wrong_tls_file_is_named(tmp_path):
    certificate, key = make_certificate(tmp_path, "one")
    _, other_key = make_certificate(tmp_path, "other")
    for files, wrong in [((certificate, other_key), other_key), ((key, key), key)]:
        flags = ["--listen", "127.0.0.1:0", "--tls-cert", files[0], "--tls-key", files[1]]
        result = run_cli("--in-memory", *flags)
        assert result.returncode == 1 and str(wrong) in result.stderr
