import json
import os

import pytest

from harness import numbered, run_cli


@pytest.fixture
def config(tmp_path):
    return tmp_path / "config.json"


def write(config, **settings):
    config.write_text(
        json.dumps(
            {
                "filters": {"f": {"capacity": 100, "fp_rate": 0.01, **settings}},
                "caches": {"c": {"capacity": 10}},
            }
        )
    )
    return config


def test_only_changed_fields_are_applied_so_an_operators_fix_stays(start, config):
    server = start("--config", write(config, when_full="reject"))
    seen = server.filter("f")
    seen.add("a")
    seen.patch(capacity=5000).ok()
    write(config, when_full="reject", skip_log="off")
    server.restart()
    assert seen.status()["settings"].items() >= {"capacity": 5000, "skip_log": "off"}.items()
    config.write_text("{}")
    server.restart()
    assert seen.check("a") == [True] and server.cache("c").status()["capacity"] == 10


def test_an_entry_that_cannot_be_applied_keeps_serving_and_says_so(start, config):
    server = start("--config", write(config, when_full="saturate"))
    seen = server.filter("f")
    seen.post("add", numbered("key", 0, 50)).ok()
    write(config, when_full="saturate", kind="counting")
    for _ in range(2):
        server.restart()
        assert seen.check("key0") == [True] and seen.metric("config_unapplied") == 1
        assert "kind" in seen.status()["advice"] and server.events("config_not_applied")
    write(config, when_full="saturate")
    assert server.restart() and seen.status()["health"] == "ok"


def test_a_new_entry_leaves_alone_the_settings_that_it_does_not_name(start, config):
    config.write_text("{}")
    server = start("--config", config)
    cache = server.cache("c", capacity=5, ttl="1h")
    write(config)
    server.restart()
    assert cache.status()["settings"].items() >= {"capacity": 10, "ttl": "1h"}.items()
    config.write_text('{"caches": {"c": {"capacity": 10, "ttl": null}}}')
    server.restart()
    assert cache.status()["settings"]["ttl"] is None


def test_an_entry_without_room_answers_503_and_the_others_serve(start, config):
    server = start("--config", write(config, capacity=1e9), "--max-memory", "64MiB")
    server.get("/v1/filters/f/keys/a").refused(503, "config file", "--max-memory")
    assert server.cache("c").commands("GET a") == ["BLOOM_MISS"]
    write(config)
    assert server.restart().filter("f").add("a") == [False]


@pytest.mark.parametrize("arguments, words", [
    (["--token-file", ""], "--token-file: it is empty"),
    (["--max-memory", "512"], "give its unit"),
    (["stauts"], "serve, status, load"),
])
def test_a_slip_on_the_command_line_is_refused(arguments, words, tmp_path):
    variables = os.environ | {"BLOOMGAUGE_LISTEN": "127.0.0.1:0"}
    result = run_cli(*arguments, env=variables, cwd=tmp_path)
    assert result.returncode == 1 and words in result.stderr


def test_a_bad_file_is_named_before_anything_starts(config, tmp_path):
    for text, words in [
        ('{"filters":{"f":{"capcity":1}}}', 'filter "f": unknown field "capcity"'),
        ('{"filter":{}}', '"filter"'),
        ('{\n"filters":{},\n}', "line 3"),
    ]:
        config.write_text(text)
        for result in (run_cli("check-config", config), run_cli("--config", config, cwd=tmp_path)):
            assert (
                result.returncode == 1 and words in result.stderr and str(config) in result.stderr
            )
    assert not (tmp_path / "bloomgauge-data").exists()
    assert run_cli("check-config", write(config)).returncode == 0


def test_flags_have_variables(start, config):
    server = start(
        env={
            "BLOOMGAUGE_CONFIG": str(write(config)),
            "BLOOMGAUGE_MAX_MEMORY": "64MiB",
            "BLOOMGAUGE_IN_MEMORY": "true",
        }
    )
    assert server.metrics().get("memory_limit_bytes") == 64 * 2**20
    assert server.filter("f").status()["capacity"] == 100 and not server.data.exists()
