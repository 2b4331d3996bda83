"""Copies of a data directory that a server is writing to."""

import itertools
import os
import re
import subprocess
import threading

import pytest

from harness import ROOT, numbered, require_program, run_cli


@pytest.fixture
def server(start):
    return start("--fsync", "always")


def test_a_copy_that_measured_the_file_before_a_write_opens(server, start, tmp_path):
    f, path = server.filter("f", capacity=10_000, fp_rate=1e-6), server.data / "f.filter"
    f.add("a")
    measured = path.stat().st_size
    f.post("add", numbered("key", 0, 5000)).ok()
    between_writes, within_a_write = measured + 16384, (measured // 4096 + 1) * 4096
    for size in (measured, between_writes, within_a_write):
        copy = tmp_path / f"copy{size}"
        copy.mkdir()
        (copy / "f.filter").write_bytes(path.read_bytes()[:size])
        restored = start("--data-dir", copy)
        assert restored.filter("f").add("a", "key0") == [True, False]
        assert restored.events("live_copy_loaded")
        assert restored.restart(crash=True).filter("f").check("a", "key0") == [True, True]


def test_truncation_and_damage_are_still_named(server, tmp_path):
    def error_in(data):
        (tmp_path / "f.filter").write_bytes(data)
        inspected = run_cli("inspect", tmp_path / "f.filter")
        assert inspected.returncode == 1
        return inspected.stdout

    f, path = server.filter("f", capacity=100, fp_rate=1e-6), server.data / "f.filter"
    snapshot = path.stat().st_size
    f.add("a")
    boundary = path.stat().st_size
    f.add("b")
    live = path.read_bytes()
    inside_a_record = boundary + (1 if boundary % 2 == 0 else 2)
    assert "truncated" in error_in(live[:inside_a_record])
    assert "truncated" in error_in(live[: snapshot - 17])
    flipped = bytearray(live)
    flipped[boundary - 1] ^= 1
    assert "checksum" in error_in(flipped)
    server.stop()
    assert "truncated" in error_in(path.read_bytes()[:boundary])


@pytest.mark.parametrize(
    "command",
    [
        "cp -r $FROM/. $TO",
        "tar -b1 -C $FROM -c . | (sleep 0.2; tar -C $TO -x)",
        "rsync -a --bwlimit=20m $FROM/ $TO",
    ],
    ids=lambda command: command.split()[0],
)
def test_every_copy_made_under_load_opens(server, tmp_path, command):
    require_program(command.split()[0])
    # The files are many and small, so that the pipe fills between a file's size and its header.
    filters = [server.filter(f"f{i}", capacity=1000, fp_rate=0.01, when_full="rotate")
               for i in range(8)]
    done = threading.Event()

    def write(named):
        pause = 0 if named is filters[0] else 0.005  # A busy file is written in another way.
        for batch in itertools.takewhile(lambda _: not done.wait(pause), itertools.count()):
            named.post("add", numbered("key", batch * 20, 20)).ok()

    writers = [threading.Thread(target=write, args=[named]) for named in filters]
    for writer in writers:
        writer.start()
    try:
        for attempt in range(6):
            copy = tmp_path / f"copy{attempt}"
            copy.mkdir()
            # Each tool may warn of a file that changed, so its exit status tells nothing.
            subprocess.run(command, shell=True, capture_output=True,
                           env=os.environ | {"FROM": str(server.data), "TO": str(copy)})
            inspected = run_cli("inspect", copy)
            assert inspected.stdout.count('"sound":true') == len(filters), inspected.stdout
    finally:
        done.set()
        for writer in writers:
            writer.join()


def test_the_documented_backup_and_restore_work_through_the_units_symlink(start, tmp_path):
    def run(block):
        script = block.replace("sudo ", "").replace("/var/lib/bloomgauge", str(link))
        script = re.sub(r"systemctl \w+ bloomgauge", "true", script)
        subprocess.run(["bash", "-ec", script], cwd=tmp_path, check=True)

    section = (ROOT / "docs/deploy.md").read_text().split("### Backup and restore")[1]
    backup, restore = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)[:2]
    link = tmp_path / "bloomgauge"
    (tmp_path / "private/bloomgauge").mkdir(parents=True)
    link.symlink_to("private/bloomgauge")
    server = start("--data-dir", link)
    server.filter("f", capacity=100, fp_rate=1e-6).add("before")
    run(backup)
    server.filter("f").add("after")
    server.filter("later", capacity=100, fp_rate=0.01)
    server.stop()
    run(restore)
    assert link.is_symlink()
    assert server.start().filter("f").check("before", "after") == [True, False]
    server.get("/v1/filters/later").refused(404)
