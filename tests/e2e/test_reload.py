"""SIGHUP: tokens, certificates and the config file change while the server goes on."""

import json
import os
import re
import signal
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from deployment import DEPLOY
from harness import BINARY, Metrics, run_cli, wait_until
from monitoring import run_tool
from test_access import bearer, make_certificate
from wire import Wire, head

SMALL = {"capacity": 100, "fp_rate": 1e-6}


@pytest.fixture
def config(tmp_path):
    return write(tmp_path / "config.json", f=SMALL)


@pytest.fixture
def token(tmp_path):
    (tmp_path / "token").write_text("old\n")
    return tmp_path / "token"


def write(config, **filters):
    config.write_text(json.dumps({"filters": filters}))
    return config


def connect(server, certificate):
    """Fails unless the server shows that certificate."""
    context = ssl.create_default_context(cafile=certificate)
    return Wire(context.wrap_socket(server.connect(), server_hostname="localhost"))


def get(wire, path, token="old"):
    return wire.send(head("GET", path, f"Authorization: Bearer {token}")).reply()


def sign(key, days):
    """A certificate for the key that expires in so many days, and the time at which it does."""
    path = key.with_suffix(f".{days}.crt")
    run_tool("openssl", "x509", "-new", "-subj", "/CN=localhost", "-key", key, "-days", str(days),
             "-out", path)
    end = run_tool("openssl", "x509", "-noout", "-enddate", "-in", path)
    return path, ssl.cert_time_to_seconds(end.strip().removeprefix("notAfter="))


@pytest.mark.parametrize("wrapper", [[], ["nohup"]])
def test_the_units_reload_command_reloads_a_server_that_has_no_files(start, wrapper):
    server = start(wrapper=wrapper)
    unit = (DEPLOY / "systemd/bloomgauge.service").read_text()
    [command] = re.findall(r"^ExecReload=(.*)", unit, re.MULTILINE)
    subprocess.run(command.replace("${MAINPID}", str(server.process.pid)), shell=True, check=True)
    wait_until(lambda: server.events("reloaded"), "the reload")
    assert server.metrics().get("reload_failing") == 0
    assert server.metrics().get("tls_certificate_expiry_timestamp_seconds") is None


def test_tokens_are_rotated_on_an_open_connection(start, token, tmp_path):
    readers = tmp_path / "readers"
    readers.write_text("reader-1")
    server = start("--token-file", token, "--read-token-file", readers)
    with Wire(server.connect()) as wire:
        def accepted():
            return [each for each in ("old", "new", "reader-1", "reader-2", "")
                    if get(wire, "/v1/filters", each).status == 200]

        token.write_text("old\r\n\r\n new\r\n")
        readers.write_text("reader-1\nreader-2\n")
        assert accepted() == ["old", "reader-1"]
        assert server.reload().items() >= {"tokens": 2, "read_tokens": 2}.items()
        assert accepted() == ["old", "new", "reader-1", "reader-2"]
        server.put("/v1/filters/f", SMALL, headers=bearer("new")).ok()
        server.put("/v1/filters/f", SMALL, headers=bearer("reader-2")).refused(403)
        token.write_text("new\n")
        readers.write_text("reader-2\n")
        server.reload()
        assert accepted() == ["new", "reader-2"]


def test_clients_send_the_first_token_of_a_file(start, token, config):
    server = start("--token-file", token, "--config", config)
    token.write_text("\nold\nnot-yet-known\n")
    for command in (["load", "--filter", "f", "-"], ["rebuild", "--filter", "f", "-"], ["status"]):
        result = run_cli(*command, "--server", server.url, "--token-file", token, input="a\n")
        assert result.returncode == 0, result.stderr


def test_status_warns_of_a_refused_reload_until_one_succeeds(start, config):
    server = start("--config", config)
    config.write_text("{")
    server.reload()
    result = run_cli("status", "--server", server.url)
    assert result.returncode == 1 and "This server: It refused to reload" in result.stdout
    write(config, f=SMALL)
    server.reload()
    result = run_cli("status", "--server", server.url)
    assert result.returncode == 0 and "This server" not in result.stdout


def test_no_request_fails_while_other_tokens_come_and_go(start, token, config):
    server = start("--token-file", token, "--config", config)
    server.headers = bearer("old")

    def rotate():
        for i in range(20):
            token.write_text(f"passing-{i}\nold\n")
            assert server.reload()["event"] == "reloaded"

    with ThreadPoolExecutor() as pool:
        rotation = pool.submit(rotate)
        while not rotation.done():
            server.get("/v1/filters/f/keys/a").ok()
        rotation.result()


def test_a_renewed_certificate_is_for_new_connections_and_open_ones_go_on(start, tmp_path):
    expiry = "tls_certificate_expiry_timestamp_seconds"
    certificate, key = make_certificate(tmp_path, "server")
    first, first_end = sign(key, 10)
    certificate.write_text(first.read_text())
    server = start("--tls-cert", certificate, "--tls-key", key)
    with connect(server, first) as wire:
        assert Metrics(get(wire, "/metrics").text).get(expiry) == first_end
        make_certificate(tmp_path, "server")
        (second, second_end), (sooner, sooner_end) = sign(key, 90), sign(key, 30)
        for chain, end in [([second], second_end), ([second, sooner], sooner_end)]:
            certificate.write_text("".join(link.read_text() for link in chain))
            server.reload()
            assert Metrics(get(wire, "/metrics").text).get(expiry) == end
            with connect(server, second) as fresh:
                get(fresh, "/healthz").ok()


def test_one_bad_file_keeps_every_file_from_taking_effect(start, token, config, tmp_path):
    certificate, key = make_certificate(tmp_path, "server")
    readers, trusted = tmp_path / "readers", tmp_path / "trusted"
    readers.write_text("reader")
    trusted.write_text(certificate.read_text())
    server = start("--token-file", token, "--read-token-file", readers, "--config", config,
                   "--tls-cert", certificate, "--tls-key", key)
    old_key = key.read_text()
    token.write_text("secret\n")
    write(config, f=SMALL, g=SMALL)
    make_certificate(tmp_path, "server")
    for file, text, words in [
        (token, "", "has none"),
        (token, "secret\nsecret too\n", "line 2"),
        (token, "#production\nsecret\n", "comments are not allowed"),
        (token, None, "No such file"),
        (readers, "reader\nsecret\n", "same token"),
        (certificate, "half written", "no start line"),
        (key, old_key, "mismatch"),
        (certificate, None, "No such file"),
        (certificate, sign(key, 0)[0].read_text(), "expired"),
        (config, "", "not valid JSON"),
        (config, json.dumps({"filters": {"g": SMALL, "h": {"capcity": 1}}}), "capcity"),
        (config, json.dumps({"filters": {"g": SMALL, "h": {"shared": True}}}), "--store"),
    ]:
        good = file.read_text()
        file.unlink() if text is None else file.write_text(text)
        outcome = server.reload()
        assert outcome["event"] == "reload_failed" and words in outcome["reason"]
        assert file == readers or str(file) in outcome["reason"]
        with connect(server, trusted) as wire:
            assert Metrics(get(wire, "/metrics").text).get("reload_failing") == 1
            get(wire, "/v1/filters/g").refused(404)
            get(wire, "/v1/filters", "secret").refused(401)
        file.write_text(good)
    assert server.reload()["event"] == "reloaded" and "secret" not in server.log
    with connect(server, certificate) as wire:
        assert Metrics(get(wire, "/metrics", "secret").text).get("reload_failing") == 0
        get(wire, "/v1/filters/g", "secret").ok()


@pytest.mark.parametrize("flags", [[], ["--in-memory"]])
def test_a_reload_applies_what_changed_and_an_operators_fix_stays(start, config, flags):
    server = start("--config", config, *flags)
    f = server.filter("f")
    f.add("a")
    f.patch(capacity=5000).ok()
    write(config, f=SMALL | {"skip_log": "off"}, g={})
    server.reload()
    assert f.status()["settings"].items() >= {"capacity": 5000, "skip_log": "off"}.items()
    assert server.filter("g").add("b") == [False]
    write(config)
    server.reload()
    assert f.check("a") == [True] and server.filter("g").check("b") == [True]


@pytest.mark.parametrize("mended", [{"f": SMALL}, {}])
def test_an_entry_that_was_not_applied_is_well_once_mended_or_removed(start, config, mended):
    server = start("--config", config)
    write(config, f=SMALL | {"kind": "counting"})
    assert server.reload()["entries_not_applied"] == 1
    assert server.filter("f").metric("config_unapplied") == 1
    write(config, **mended)
    assert server.reload()["entries_not_applied"] == 0
    assert server.filter("f").status()["health"] == "ok"


def test_an_entry_that_found_no_room_is_tried_again(start, config):
    huge = SMALL | {"capacity": 1e9}
    write(config, mended=huge, removed=huge, reset=huge)
    server = start("--config", config, "--max-memory", "64MiB")
    assert server.reload()["entries_not_applied"] == 3
    server.get("/v1/filters/mended/keys/a").refused(503, "SIGHUP")
    server.put("/v1/filters/reset?reset=true", SMALL).ok()
    server.filter("reset").add("a")
    write(config, mended=SMALL, reset=SMALL)
    assert server.reload()["entries_not_applied"] == 0
    assert server.filter("mended").add("a") == [False]
    assert server.filter("reset").check("a") == [True]
    server.get("/v1/filters/removed").refused(404)


def test_a_reload_joins_and_changes_a_shared_filter(start, redis, config):
    other = start("--store", redis.url).filter("s", **SMALL, shared=True)
    other.add("a")
    server = start("--store", redis.url, "--config", config)
    for capacity in (100, 5000):
        write(config, s=SMALL | {"shared": True, "capacity": capacity})
        assert server.reload()["entries_not_applied"] == 0
        assert server.filter("s").check("a") == [True]
    assert other.status()["settings"]["capacity"] == 5000


def test_a_sighup_during_the_start_is_kept_and_a_stop_does_not_wait_for_a_reload(tmp_path):
    """The config file is a named pipe, so the server waits each time that it reads it."""
    pipe, log = tmp_path / "pipe", tmp_path / "log"
    os.mkfifo(pipe)

    def await_reader():
        def opened():
            assert process.poll() is None, log.read_text()
            try:
                return os.fdopen(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "w")
            except OSError:
                return None

        return wait_until(opened, "the server to read its config file")

    with log.open("w") as errors:
        process = subprocess.Popen(
            [BINARY, "--in-memory", "--listen", "127.0.0.1:0", "--config", pipe], stderr=errors)
    try:
        with await_reader() as file:
            process.send_signal(signal.SIGHUP)
            file.write("{}")
        wait_until(lambda: '"ready"' in log.read_text(), "the start")
        with await_reader():
            process.terminate()
            assert process.wait(timeout=60) == 0
    finally:
        process.kill()
