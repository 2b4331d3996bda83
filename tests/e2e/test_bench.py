"""The benchmark at a tiny scale: every row is produced. Speeds are not judged here."""

import json
import os
import subprocess
import sys

import pytest

from harness import BINARY, ROOT, require_program

pytestmark = pytest.mark.heavy


def bench(*arguments, binary=BINARY):
    command = [sys.executable, "-m", "driver", "--bloomgauge", binary,
               "--generator", BINARY.with_name("load_generator"),
               "--redis-server", require_program("redis-server"),
               "--webdis", require_program("webdis"),
               "--scale", "0.001", "--rounds", "1", "--seconds", "0.01", *arguments]
    return subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT / "bench")},
                          capture_output=True, text=True, timeout=600)


def test_every_row_is_measured():
    names = bench("--list").stdout.splitlines()
    assert len(names) > 40
    run = bench()
    assert run.returncode == 0, run.stderr
    rows = [line[2:].split(" | ") for line in run.stdout.splitlines() if line.startswith("| ")]
    for name in names:
        assert any(work.startswith(name) and figure[0].isdigit() for work, figure, *_ in rows), name
    assert "`SMISMEMBER` (stand-in)" in run.stdout


def test_a_refused_request_fails_its_row(tmp_path):
    starved = tmp_path / "starved"
    starved.write_text(f'#!/bin/sh\nBLOOMGAUGE_MAX_MEMORY=1MiB exec "{BINARY}" "$@"\n')
    starved.chmod(0o700)
    run = bench("--only", "/commands, PUT_CACHE", "--only", "cache PUT, 1,000", "--scale", "0.02",
                "--seconds", "60", binary=starved)
    assert run.returncode == 1
    assert run.stdout.count("**failed**") == 2
    assert "HTTP/1.1 507" in run.stderr
    assert "of the answers were yes" in run.stderr  # A script's errors come with status 200.


def test_microbenchmarks_compare_like_with_like():
    output = subprocess.check_output(
        [BINARY.with_name("microbench"), "--benchmark_format=json",
         "--benchmark_filter=^check/|table/add/(bloom|rocksdb)"], timeout=600)
    *checks, ours, rival = json.loads(output)["benchmarks"]
    assert [run["threads"] for run in checks] == [1, 1, 2]
    assert [run["seen"] for run in checks] == pytest.approx([checks[0]["seen"]] * 3)
    assert checks[0]["seen"] == pytest.approx(0.5, abs=0.01)
    assert rival["fp_percent"] == pytest.approx(ours["fp_percent"], rel=0.05)
