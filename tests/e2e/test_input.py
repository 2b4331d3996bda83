"""Real clients and real files: no request destroys more than it names, and no body is misread."""

import bz2
import gzip
import json
import lzma
import os
import socket
import subprocess
from urllib.parse import quote

import pytest
import requests
from harness import BINARY, free_port, numbered, require_program, run_cli, wait_until
from wire import Wire, ask, head

FETCH = """
const [method, url, body] = process.argv.slice(1);
fetch(url, {method, body}).then(async r => process.stdout.write(await r.text() + r.status));
"""

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
  access_log off;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
  uwsgi_temp_path t; scgi_temp_path t;
  server { listen 127.0.0.1:%d; location / { proxy_pass %s/; } }
}
"""


def status_last(command, **options):
    out = subprocess.run(command, capture_output=True, check=True, **options).stdout.decode()
    return int(out[-3:]), out[:-3]


def curl(method, url, body=None, *flags):
    command = [require_program("curl"), "-sS", "-w", "%{http_code}", "-X", method, url, *flags]
    if body is None:
        return status_last(command)
    data = body if isinstance(body, bytes) else body.encode()
    return status_last([*command, "--data-binary", "@-"], input=data)


def python_requests(method, url, body=None):
    reply = requests.request(method, url, data=body, timeout=60)
    return reply.status_code, reply.text


def fetch(method, url, body=None):
    return status_last([require_program("node"), "-e", FETCH, method, url, *filter(None, [body])])


every_client = pytest.mark.parametrize("send", [curl, python_requests, fetch])


@pytest.fixture
def f(server):
    named = server.filter("f", capacity=1000, kind="exact")
    named.url = server.url + named.path
    return named


@pytest.fixture
def c(server):
    named = server.cache("c", capacity=1000)
    named.url = server.url + named.path
    return named


@pytest.fixture
def load(server, f, tmp_path):
    def load_bytes(contents):
        (tmp_path / "keys").write_bytes(contents)
        return run_cli("load", tmp_path / "keys", "--filter", "f", "--server", server.url)

    return load_bytes


@pytest.fixture
def nginx(server, tmp_path):
    """The URL of a proxy that decodes and normalises each path before it passes it on."""
    port = free_port()
    (tmp_path / "nginx.conf").write_text(NGINX % (port, server.url))
    command = [require_program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command) as process:
        try:
            wait_until(is_listening, "nginx")
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


@every_client
def test_a_key_of_dots_cannot_delete_its_filter(f, c, send):
    f.add("a")
    for url in (f"{f.url}/keys/..", f"{f.url}/keys/a/../..", f"{c.url}/keys/.."):
        status, text = send("DELETE", url)
        assert (status, "?key=" in text) == (400, True), url
    for key in (".", "../..", "../export", "..//"):
        assert send("DELETE", f"{f.url}/keys/{key}")[0] in (400, 405), key
    assert f.check("a") == [True] and c.status()["name"] == "c"


def test_an_encoded_key_of_dots_cannot_delete_its_filter_through_nginx(f, nginx):
    f.add("a", "..", "a//b", "a/b", "../../f")
    for key in ("%2E%2E", "..%2F", "a%2F..%2F.."):
        assert curl("DELETE", f"{nginx}{f.path}/keys/{key}")[0] == 400, key
    for key in ("..", "a//b", "../../f"):
        assert curl("DELETE", f"{nginx}{f.path}/keys?key={quote(key, safe='')}")[0] == 200
    assert f.check("a", "..", "a//b", "a/b", "../../f") == [True, False, False, True, False]


def test_only_its_exact_path_acts_on_a_whole_filter(server, f, c):
    f.add("a")
    for method in ("GET", "PUT", "PATCH", "POST", "DELETE"):
        for path in (f"{f.path}/", f"{f.path}//", f"{c.path}/?reset=true", "/v1/filters/"):
            server.request(method, path).refused(400, "?key=")
    server.delete(f.path, body={"keys": ["b"]}).refused(400, "whole filter", "remove")
    server.delete(c.path, body="b\n").refused(400, "whole cache", "invalidate")
    for tail in ("?key=a", "/keys", "/keys?key=", "/keys/?key=a", "/keys/b?key=a"):
        server.delete(f.path + tail).refused(400, "key")
    assert f.check("a") == [True]


@every_client
def test_any_key_can_go_in_the_query(f, c, send):
    key = "../a//b+ c#?%"
    query = f"/keys?key={quote(key, safe='')}"
    assert send("PUT", f.url + query) == (200, '{"seen":false}\n')
    assert f.check(key) == [True]
    assert send("GET", f.url + query + "&context=why") == (200, '{"seen":true}\n')
    assert send("DELETE", f.url + query) == (200, '{"removed":true}\n')
    assert send("PUT", c.url + query + "&ttl=1h", "v")[0] == 200
    assert send("GET", c.url + query + "&raw=true") == (200, "v")
    assert send("DELETE", c.url + query)[0] == 200
    assert c.post("get", {"keys": [key]}).json["results"] == [{"result": "MISS_BLOOM_FP"}]


def test_fetch_sends_json_as_text(f, c):
    def post(url, body):
        status, text = fetch("POST", url, json.dumps(body))
        assert status == 200
        return json.loads(text)

    keys = {"keys": ["a"]}
    assert post(f"{f.url}/add", keys) == {"seen": [False]}
    assert post(f"{f.url}/check", {"keys_base64": ["YQ=="]}) == {"seen": [True]}
    assert post(f"{f.url}/remove", keys) == {"removed": [True]}
    post(f"{c.url}/put", {"entries": [{"key": "a", "value": "v"}]})
    assert post(f"{c.url}/get", keys) == {"results": [{"result": "HIT", "value": "v"}]}
    post(f"{c.url}/invalidate", keys)
    assert c.commands("GET a") == ["MISS_BLOOM_FP"]


def test_text_that_was_meant_as_json_never_becomes_a_key(f):
    for body in ('{"keys":["a",]}', '{"keys":["a"', '{"x":1,"keys":["a"]}', '{\n"id": 1\n}\n',
                 '{"urls":["a"]}'):
        f.post("add", body).refused(400)
    for body in ('["a","b"]', '[\n  "a"\n]\n'):
        f.post("add", body).refused(400, "JSON array")
    f.post("add", "[object Object]").refused(400, "JSON.stringify")
    assert f.status()["n"] == 0
    assert f.post("add", '\ufeff {\r\n "keys": ["a"]\r\n}\r\n').json == {"seen": [False]}
    lines = ['{"id":1}\n', '{"a":{"keys":[]}}\n', "[::1]", "[2027-01-02] up", '["a"]\n', "[1]\n[2]"]
    for body in lines:
        assert set(f.post("add", body).ok().text.split()) == {"0"}, body


@pytest.mark.parametrize("media_type", ["application/x-ndjson", "application/jsonl"])
def test_json_lines_are_lines(f, media_type):
    for line in ('{"keys":["a"]}', '["b"]'):
        assert f.post("add", line, headers={"Content-Type": media_type}).text == "0\n"
        assert f.check(line) == [True]


NOT_TEXT = {
    "gzip": (gzip.compress(b"a\nb\n"), "gzip"),
    "bzip2": (bz2.compress(b"a\nb\n"), "bzip2"),
    "xz": (lzma.compress(b"a\nb\n"), "xz"),
    "utf-16-le": ("a\nb\n".encode("utf-16-le"), "UTF-16LE"),
    "utf-16-be": ("a\nb\n".encode("utf-16-be"), "UTF-16BE"),
    "utf-16 json": ('{"keys":["a"]}'.encode("utf-16-le"), "UTF-16LE"),
    "utf-16 chinese": ("中文\n".encode("utf-16-le"), "NUL"),
    "late nul": (numbered("k", 0, 5000) + b"a\0b\n", "line 5001"),
}


@pytest.mark.parametrize("body, cause", NOT_TEXT.values(), ids=NOT_TEXT)
def test_a_body_that_is_not_text_is_refused_with_its_cause(f, c, body, cause):
    for url in (f"{f.url}/add", f"{c.url}/invalidate", f"{c.url}/commands"):
        for status, text in (curl("POST", url, body), python_requests("POST", url, body)):
            assert status == 400
            assert all(word in text for word in (cause, "Content-Encoding", "keys_base64")), text
    assert f.status()["n"] == 0


def test_whole_numbers_are_keys(f, c):
    numbers = [1, -2, 0, 2**64 - 1]
    assert f.add(*numbers, "1") == [False] * 4 + [True]
    assert f.check(*map(str, numbers)) == [True] * 4
    c.post("put", {"entries": [{"key": 7, "value": "v"}]}).ok()
    assert c.commands("GET 7") == ["HIT v"]
    for other in (1.5, 1.0, True, None, 2**70):
        f.post("add", {"keys": ["a", other]}).refused(400, "in quotes")


def test_the_advice_for_one_unended_line_works(f):
    status, text = curl("POST", f"{f.url}/add", "a")
    assert status == 400 and "end it with a newline or add -H 'Content-Type: text/plain'" in text
    assert curl("POST", f"{f.url}/add", "a\n") == (200, "0\n")
    assert curl("POST", f"{f.url}/add", "a", "-H", "Content-Type: text/plain") == (200, "1\n")


NOT_LINES = {
    "array": (b'["a","b"]\n', "JSON array"),
    "indented array": (json.dumps(["a", "b"], indent=2).encode(), "JSON array"),
    "long array": (json.dumps(list(map(str, range(300_000))), indent=0).encode(), "JSON array"),
    "batch": (b'{"keys":["a","b"]}', "JSON object"),
    "gzipped array": (gzip.compress(b'["a","b"]'), "JSON array"),
    "find -print0": (b"./a\0./b\0", "-print0"),
    "bzip2": (bz2.compress(b"a\nb\n"), "bzip2"),
    "half a gzip": (gzip.compress(numbered("k", 0, 1000))[:-100], "cut short"),
    "damaged gzip": (gzip.compress(b"a\n")[:-8] + bytes(8), "damaged"),
}


@pytest.mark.parametrize("contents, cause", NOT_LINES.values(), ids=NOT_LINES)
def test_load_names_what_is_not_lines(f, load, contents, cause):
    result = load(contents)
    assert result.returncode == 1 and cause in result.stderr, result.stderr
    assert f.status()["n"] == 0


def test_load_reads_gzip_of_any_length(server, f, load):
    keys = numbered("a-rather-long-key-", 0, 120_000)
    joined = gzip.compress(keys[:1001], 1) + gzip.compress(keys[1001:], 1)
    assert "120000 new, 0 seen" in load(joined).stdout
    assert f.count_seen("check", keys) == 120_000
    command = [BINARY, "load", "-", "--filter", "f", "--server", server.url]
    assert b"0 new, 120000 seen" in subprocess.check_output(command, input=joined)


@pytest.mark.parametrize("log", [b"10%\r100%\r\nz\ra", b'{"keys":["a"]}\n1%\r2%\n["b"]\n'])
def test_load_and_http_read_the_same_keys(f, load, log):
    count = len(log.rstrip(b"\n").split(b"\n"))
    assert f"{count} new" in load(log).stdout
    assert f.post("check", log).text == "1\n" * count


def test_load_keeps_trailing_spaces_and_counts_them(f, load):
    assert "trailing spaces: 2." in load(b"a \nb\t\r\nc\n").stdout
    assert f.check("a ", "a", "b\t") == [True, False, True]
    assert "trailing" not in load(b"a b\r\n").stdout


def test_load_counts_the_keys_that_look_unintended(load):
    said = load(b'"a,b"\nc,\n\xef\xbb\xbfd\ncaf\xe9\ne\n').stdout
    assert "CSV: 2." in said and "byte-order mark: 1." in said and "not UTF-8: 1." in said
    assert "Keys with" not in load("\ufeffcafé\na,b\n".encode()).stdout


def test_a_form_is_not_a_key(f):
    assert "HTML form" in requests.post(f"{f.url}/add", data={"keys": ["a", "b"]}).text


def test_a_batch_cannot_ignore_its_condition(c):
    c.commands("PUT_CACHE a old")
    bodies = {"put": '{"entries":[{"key":"a","value":"new"}]}', "commands": "PUT_CACHE a new\n"}
    for route, body in bodies.items():
        assert curl("POST", f"{c.url}/{route}", body, "-H", "If-None-Match: *")[0] == 400
    assert c.commands("GET a") == ["HIT old"]


def test_a_misspelt_variable_is_a_warning(start):
    variables = {"MAX_MEMRY": "1G", "PORT": "tcp://10.0.0.1:9470", "SERVICE_HOST": "10.0.0.1"}
    variables |= {"SERVER": "unix:s", "THREADS": "1"}
    server = start(env={f"BLOOMGAUGE_{name}": value for name, value in variables.items()})
    warned = {event["name"] for event in server.events("unknown_variable")}
    assert warned - set(os.environ) == {"BLOOMGAUGE_MAX_MEMRY"}


def test_an_empty_variable_is_unset_unless_it_guards_access(start, tmp_path):
    names = ("WATCH", "STORE", "CONFIG", "MAX_MEMORY", "IN_MEMORY", "THREADS")
    start(env={f"BLOOMGAUGE_{name}": "" for name in names}).get("/readyz").ok()
    for name in ("TOKEN_FILE", "READ_TOKEN_FILE", "TLS_CERT", "TLS_KEY", "REDIS_CA"):
        variables = os.environ | {f"BLOOMGAUGE_{name}": ""}
        result = run_cli("--listen", "127.0.0.1:0", env=variables, cwd=tmp_path)
        assert result.returncode == 1 and f"BLOOMGAUGE_{name} is empty" in result.stderr


def test_accept_encoding_is_a_weighted_list(server):
    def is_gzipped(*values):
        request = head("GET", "/metrics", *(f"Accept-Encoding: {value}" for value in values))
        return ask(server, request).ok().headers["Content-Encoding"] == "gzip"

    for values in (["gzip;q=0"], ["*, gzip; Q=0.000"], ["notgzip"], ["*;q=0"]):
        assert not is_gzipped(*values), values
    for values in (["GZIP"], ["br, gzip;q=0.1"], ["*"], ["gzip", "br"]):
        assert is_gzipped(*values), values


def test_connection_headers_are_one_list(server):
    with Wire(server.connect()) as wire:
        wire.send(head("GET", "/healthz", "Connection: close", "Connection: TE"))
        assert wire.reply().ok().headers["Connection"] == "close" and wire.is_closed()


def test_http_1_1_needs_one_host(server):
    ask(server, b"GET /v1/filters HTTP/1.1\r\n\r\n").refused(400, "Host")
    ask(server, head("GET", "/v1/filters", "Host: localhost")).refused(400, "Host")
    ask(server, b"GET /v1/filters HTTP/1.0\r\n\r\n").ok()


def test_a_day_that_does_not_exist_is_refused(server, f):
    for time in ("2027-02-31T00:00:00Z", "2027-02-29T00:00:00Z", "2027-01-01T00:00:61Z"):
        server.get(f"{f.path}/skips?since={time}").refused(400, "since")
    server.get(f"{f.path}/skips?since=2028-02-29T23:59:60Z").ok()


def test_a_time_may_be_in_lower_case(server, f):
    f.add("a", "a")
    assert len(server.get(f"{f.path}/skips?since=2020-01-01t00:00:00z").ok().json["skips"]) == 1


@pytest.mark.parametrize(
    "membership, files",
    [
        ("0::/pod/app", {"pod/cpu.max": "50000 100000", "pod/app/cpu.max": "max 100000"}),
        ("3:cpu,cpuacct:/app", {"cpu/cpu.cfs_quota_us": 100000, "cpu/cpu.cfs_period_us": 100000}),
    ],
    ids=["v2", "v1"],
)
def test_a_cpu_quota_limits_the_event_loops(start, tmp_path, membership, files):
    """The server sees these files in a mount namespace of its own."""
    unshare = [require_program("unshare"), "--map-root-user", "--mount"]
    if len(os.sched_getaffinity(0)) < 2 or subprocess.run([*unshare, "true"]).returncode != 0:
        pytest.skip("it needs two cores and user namespaces")
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    script = 'mount -B "$0" /sys/fs/cgroup && mount -B "$0/membership" /proc/$$/cgroup && exec "$@"'
    server = start(wrapper=[*unshare, "sh", "-c", script, tmp_path])
    assert server.events("ready")[0]["threads"] == 1


def test_probes_answer_under_any_host(server):
    foreign = {"Host": "bloomgauge.example"}
    for path in ("/healthz", "/readyz"):
        assert server.get(path, headers=foreign).status == 200
    server.get("/metrics", headers=foreign).refused(403, "Host")
