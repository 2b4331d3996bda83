"""`bloomgauge status` and `bloomgauge load`, against a real server."""

import http.server
import os
import pty
import re
import subprocess
import threading

import pytest
from harness import BINARY, free_port, numbered, run_cli, wait_until
from monitoring import spilled
from test_access import make_certificate

BOM = b"\xef\xbb\xbf"


def status(server, *flags):
    return run_cli("status", "--server", server.url, *flags)


@pytest.fixture
def exact(server):
    return server.filter("f", capacity=1000, kind="exact")


@pytest.fixture
def load(tmp_path):
    def load_bytes(url, contents, *flags):
        (tmp_path / "keys").write_bytes(contents)
        return run_cli("load", tmp_path / "keys", "--filter", "f", "--server", url, *flags)

    return load_bytes


@pytest.fixture
def stand_in():
    """Starts a server that gives the statuses in turn, for faults that cannot be timed in a real
    one. None drops the connection. Returns its URL, and the bodies that it has had."""
    servers = []

    def start(*statuses):
        bodies = []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
                if code := statuses[len(bodies) - 1]:
                    reply = b"0\n" * bodies[-1].count(b"\n")
                    self.send_response(code)
                    self.end_headers()
                    self.wfile.write(reply if code == 200 else b'{"detail":"busy\\u001b[2J"}')

            do_GET = do_POST

        servers.append(http.server.HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=[0.01]).start()
        return f"127.0.0.1:{servers[-1].server_port}", bodies

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_status_exits_by_the_worst_health(server):
    def codes():
        levels = ["warning", "critical", "unreachable"]
        choices = [[], *(["--fail-on", level] for level in levels)]
        return [status(server, *flags).returncode for flags in choices]

    assert "no filters" in status(server).stdout
    server.cache("a-cache", capacity=10)
    jobs = server.filter("jobs", capacity=100, fp_rate=0.001, when_full="saturate")
    assert codes() == [0, 0, 0, 0]
    jobs.count_seen("add", numbered("k", 0, 85))
    assert codes() == [1, 1, 0, 0]
    jobs.count_seen("add", numbered("k", 0, 200))
    assert codes() == [2, 1, 1, 0]
    heading, worst, cache, _, advice, *_ = status(server).stdout.splitlines()
    row = dict(zip(heading.split(), worst.split()))
    assert (row["NAME"], row["HEALTH"], row["KEYS"], row["FULL"]) == (
        "jobs", "critical", "200", "200%"
    )
    assert cache.split()[:3] == ["a-cache", "cache", "ok"]
    assert advice == "jobs: " + jobs.status()["advice"]
    server.stop()
    assert codes() == [3, 1, 1, 1]
    assert "cannot connect to " + server.url in status(server).stderr


def test_status_shows_the_guard_of_an_exact_filter(start):
    server = start("--max-memory", "8MiB")
    jobs = spilled(server, "jobs")
    jobs.count_seen("check", numbered("key", 39_993, 20_007))
    result, fields = status(server), jobs.status()
    first, second = (dict(zip(*(re.split(" {2,}", line) for line in table.splitlines())))
                     for table in result.stdout.split("\n\n"))
    assert (result.returncode, first["TARGET_FP"], first["ESTIMATED"]) == (0, "exact", "0%")
    assert fields["misses"] > 0
    assert second == {
        "EXACT": "jobs", "HIT": "7", "BLOOM_MISS": str(60_000 - fields["misses"]),
        "MISS": str(fields["misses"]), "BLOOM_FP": str(fields["misses"]),
        "GUARD_FP": f"{fields['guard_fp_rate'] * 100:.3g}%",
        "DISK": f"{fields['disk_bytes'] / 1024:.1f} KiB"}


def test_plan_gives_the_true_size_of_an_exact_filter(start):
    server = start("--max-memory", "8MiB")
    plan = ("plan", "--capacity", "40000")
    text = run_cli(*plan).stdout
    assert run_cli(*plan, "--fp-rate", "0.01", "--no-false-positives").stdout == text
    server.put("/v1/filters/jobs", re.search("{.*}", text)[0]).ok()
    jobs = spilled(server, "jobs")
    memory, disk = (float(size) * 1024 for size in re.findall(r"([\d.]+) KiB", text)[:2])
    wait_until(lambda: jobs.status()["disk_bytes"] > disk * 0.98, "the idle filter to be flushed")
    assert jobs.status()["disk_bytes"] == pytest.approx(disk, rel=0.02)
    assert jobs.status()["m"] / 8 == pytest.approx(memory, rel=0.02)


def test_status_shows_a_damaged_filter(server, exact):
    server.stop()
    next(server.data.rglob("*.filter")).write_bytes(b"not a filter" * 20)
    result = status(server.start())
    assert result.returncode == 2
    assert result.stdout.splitlines()[1].split() == ["f", "filter", "critical"] + ["-"] * 8


@pytest.mark.parametrize(
    "address", ["127.0.0.1", "ftp://127.0.0.1:1", "127.0.0.1:70000", "http://a:secret@127.0.0.1:1"]
)
def test_a_bad_address_is_named_and_not_echoed(address):
    result = run_cli("status", "--server", address)
    assert result.returncode == 3
    assert "--server must be" in result.stderr and "secret" not in result.stderr


def test_status_is_unreachable_when_it_cannot_tell(stand_in):
    for code, words in [(200, "does not answer as bloomgauge does"), (503, "503: busy?[2J")]:
        result = run_cli("status", "--server", stand_in(code)[0])
        assert (result.returncode, words in result.stderr) == (3, True), result.stderr
    assert run_cli("status", "--server", f"127.0.0.1:{free_port()}", "--typo").returncode == 3


def test_tokens_and_a_unix_socket(start, load, tmp_path):
    for name in ("write", "read"):
        (tmp_path / name).write_text(f"{name}-secret\n")
    server = start(
        *("--listen", "127.0.0.1:0", "--listen", "unix:s"),
        *("--token-file", tmp_path / "write", "--read-token-file", tmp_path / "read"),
    )
    server.headers = {"Authorization": "Bearer write-secret"}
    server.filter("f", capacity=10, kind="exact")
    refused = status(server)
    assert refused.returncode == 3 and "--token-file" in refused.stderr
    variables = {"BLOOMGAUGE_SERVER": "unix:s", "BLOOMGAUGE_TOKEN_FILE": str(tmp_path / "read")}
    assert run_cli("status", cwd=server.folder, env=os.environ | variables).returncode == 0
    assert "read-only" in load(server.url, b"a\n", "--token-file", tmp_path / "read").stderr
    assert "1 new" in load(server.url, b"a\n", "--token-file", tmp_path / "write").stdout


def test_tls_checks_the_issuer_and_the_name(start, tmp_path):
    naming = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    cert, key = make_certificate(tmp_path, "server", naming)
    port = start("--tls-cert", cert, "--tls-key", key).port
    trusted = run_cli("status", "--server", f"https://127.0.0.1:{port}/", "--ca-file", cert)
    assert trusted.returncode == 0, trusted.stderr
    for address, flags, words in [
        ("https://127.0.0.1", [], "is not trusted"),
        ("https://localhost", ["--ca-file", cert], "another name"),
        ("https://127.0.0.1", ["--ca-file", tmp_path / "none"], "readable file"),
        ("127.0.0.1", ["--ca-file", cert], "starts with https://"),
        ("127.0.0.1", [], "https://"),
    ]:
        result = run_cli("status", "--server", f"{address}:{port}", *flags)
        assert (result.returncode, words in result.stderr) == (3, True), result.stderr


def test_load_counts_new_and_seen_keys_and_logs_no_skips(server, exact, load):
    keys = numbered("a-rather-long-key-", 0, 150_000) + numbered("", 0, 150_000)
    result = load(server.url, keys + numbered("", 0, 1000))
    assert (result.returncode, result.stderr) == (0, "")
    assert "301000 keys into f" in result.stdout and "300000 new, 1000 seen" in result.stdout
    assert server.get(exact.path + "/skips").ok().json["skips"] == []
    assert exact.count_seen("check", keys) == 300_000


@pytest.mark.parametrize(
    "contents", [b"{a\nb c\n", BOM + b"{a\r\nb c\r\n", b"{a\nb c", b"\n{a\r\n\r\nb c\r"]
)
def test_load_reads_a_file_however_it_was_saved(server, exact, load, contents):
    assert "2 new, 0 seen" in load(server.url, contents).stdout
    assert exact.check("{a", "b c") == [True, True]


def test_a_key_keeps_its_bytes_at_the_start_of_a_batch(server, exact, load):
    keys = b"first\n" + numbered("\ufeff", 0, 70_000) + b"\xff\xfe\n" * 70_000 + b"x" * 65536
    assert "70003 new" in load(server.url, keys).stdout
    assert exact.count_seen("check", keys) == 140_002


@pytest.mark.parametrize(
    "contents, words, loaded",
    [
        ("a\nb\n".encode("utf-16"), "is UTF-16", 0),
        ("a\nb\n".encode("utf-16-be"), "UTF-16BE", 0),
        (b"\x1f\x8b\x08\x00", "cut short", 0),
        (b"a\rb\rc\r", "{} end in CR alone", 0),
        (b"key\r" * 500_000, "{} end in CR alone", 0),
        (numbered("k", 0, 70_000) + b"x" * 65537 + b"\nz\n", "line 70001 of {} is longer", 70_000),
        (b"a\n" + b"x" * 3_000_000, "line 2 of {} is longer than the key limit", 1),
    ],
    ids=["utf16", "utf16-no-bom", "gzip", "cr", "cr-large", "long", "endless"],
)
def test_load_stops_at_what_cannot_be_keys(server, exact, load, tmp_path, contents, words, loaded):
    result = load(server.url, contents)
    assert result.returncode == 1
    assert words.format(tmp_path / "keys") in result.stderr
    assert f"Lines loaded: {loaded}." in result.stderr
    assert exact.metric("adds_total") == loaded


def test_load_says_how_far_it_got_when_refused(server, load):
    assert "404" in load(server.url, b"").stderr
    full = server.filter("f", capacity=100_000, kind="exact", when_full="reject")
    result = load(server.url, numbered("k", 0, 200_000))
    assert result.returncode == 1 and "507" in result.stderr
    assert "Lines loaded: 65536. Resume with tail -n +65537." in result.stderr
    assert full.check("k65535", "k65536") == [True, False]


def test_load_retries_a_503_but_never_a_lost_reply(stand_in, load):
    url, bodies = stand_in(200, 503, 200)
    assert "2 new" in load(url, b"a\nb\n").stdout
    assert bodies[1] == bodies[2]
    assert "503" in load(stand_in(200, 503, 503, 200)[0], b"a\n", "--retries", 1).stderr
    lost = load(stand_in(200, None, 200)[0], b"a\nb\n")
    assert "Lines loaded: 0. The next 2 may have been loaded too." in lost.stderr


def test_load_sends_what_a_slow_pipe_has_so_far(server, exact):
    command = [BINARY, "load", "-", "--filter", "f", "--server", server.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"early\nha")
        process.stdin.flush()
        wait_until(lambda: exact.check("early") == [True], "the first key")
        assert b"2 new" in process.communicate(b"lves\n")[0]
    assert exact.check("halves", "ha") == [True, False]


def test_load_draws_a_bar_on_a_terminal(server, exact, tmp_path):
    (tmp_path / "keys").write_bytes(numbered("k", 0, 10))
    screen, terminal = pty.openpty()
    command = [BINARY, "load", tmp_path / "keys", "--filter", "f", "--server", server.url]
    subprocess.run(command, stderr=terminal, check=True)
    assert b"#] 100%  10 keys" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
