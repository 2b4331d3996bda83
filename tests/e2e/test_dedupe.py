"""`bloomgauge dedupe`, in pipes and on files as people save them."""

import csv
import gzip
import io
import os
import pty
import random
import select
import signal
import subprocess

import pytest
from harness import BINARY, numbered, require_program, wait_until

BOM = b"\xef\xbb\xbf"
PIPE = subprocess.PIPE


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """The command's TMPDIR, which every test must leave empty."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.chdir(tmp_path)
    yield folder
    assert not list(folder.iterdir())


@pytest.fixture
def spawn():
    processes = []

    def start(*flags, **streams):
        streams = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE} | streams
        processes.append(subprocess.Popen([BINARY, "dedupe", *flags], bufsize=0, **streams))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture(params=["state", "filter"])
def remembering(request):
    """The flags of each way to remember across runs."""
    if request.param == "state":
        return "--state", "state"
    server = request.getfixturevalue("server")
    server.request("PUT", "/v1/filters/f", {}).ok()
    return "--filter", "f", "--server", server.url


def run(data, *flags):
    return subprocess.run([BINARY, "dedupe", *flags], input=data, capture_output=True, timeout=120)


def dedupe(data, *flags):
    result = run(data, *flags)
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout


def refused(data, flags, *words):
    """Returns what was printed before the refusal."""
    result = run(data, *flags)
    assert result.returncode == 1, result.stderr
    for word in words:
        assert word in result.stderr.decode()
    return result.stdout


def save(name, data):
    with open(name, "wb") as file:
        file.write(data)
    return name


def read_some(descriptor):
    assert select.select([descriptor], [], [], 30)[0], "nothing was printed"
    return os.read(descriptor, 65536)


def test_it_equals_awk_after_spilling():
    chance = random.Random(1)
    lines = [b"line %d" % chance.randrange(100_000) for _ in range(200_000)]
    long = b"x" * 2_500_000
    lines += [b"", b" ", b"\xff", b"a\rb", long, long + b"y", b"z" * 70_000] * 2
    chance.shuffle(lines)
    data = b"\n".join(lines)
    awk = subprocess.check_output([require_program("mawk"), "!s[$0]++", save("in", data)])
    assert dedupe(data, "--max-memory", "2MiB") == awk
    assert dedupe(b"", save("in.gz", gzip.compress(data, 1))) == awk


@pytest.mark.parametrize("data, printed", [
    (b"", b""),
    (b"\n\n", b"\n"),
    (b"a\nb\na", b"a\nb\n"),
    (b"a\r\nb\r\na\nb", b"a\r\nb\r\n"),
    (BOM + b"a\na\n", b"a\n"),
    (b"[\n1,\n1,\n2\n]\n", b"[\n1,\n2\n]\n"),
])
def test_lines_as_people_save_them(data, printed):
    assert dedupe(data) == printed


def test_several_files_are_one_input():
    files = save("1", b"a\nb"), "-", save("2", gzip.compress(BOM + b"c\r\nd\r\n"))
    assert dedupe(b"b\nc\n", *files) == b"a\nb\nc\nd\r\n"
    assert refused(b"", ["1", "absent"], "absent", "No such file") == b""


def test_what_is_not_text_is_refused():
    assert refused(b"a\nb\nc\0d\n", [], "line 3 of standard input", "NUL") == b"a\nb\n"
    refused(b"a\n" + b"x" * 3_000_000 + b"\0", [], "line 2", "NUL")
    refused("a\nb\n".encode("utf-16"), [], "iconv")
    refused(b"a\rb\r", [], "CR alone")
    refused(gzip.compress(numbered("k", 0, 1000))[:-20], [], "cut short")


def test_a_field_of_json_lines():
    first = b'{"id":7,"u":{"n":"a"}}\n{"id":"\\u00e9","u":{"n":"a"}}\r\n'
    again = '\n{"u":{"n":"a"}, "id":"7"}\n{"id":"é","u":{"n":"a"}}\n'.encode()
    last = b'{"id":18446744073709551615,"u":{"n":[1, 2]}}\n'
    assert dedupe(first + again + last, "--field", "id") == first + last
    assert dedupe(first + again + last, "--field", "/u/n") == first.splitlines(True)[0] + last


@pytest.mark.parametrize("line, words", [
    (b'{"other":1}', 'has no field "id"'),
    (b'{"id":null}', 'has no value in field "id"'),
    (b'{"id":1}{"id":2}', "is not one whole JSON value"),
    (b'[{"id":1}]', "jq -c '.[]'"),
    (b"id,name", "add --csv"),
])
def test_a_bad_json_line_is_named(line, words):
    good = b'{"id":1}\n'
    files = save("one", good), save("two", good + b'\n{"id":2}\n' + line + b"\n" + good)
    printed = refused(b"", ["--field", "id", *files], "line 4 of two", words)
    assert printed == good + b'{"id":2}\n'


@pytest.mark.parametrize("separator", ",;\t")
def test_a_column_of_csv_with_rows_that_span_batches(separator):
    def written(rows):
        text = io.StringIO()
        csv.writer(text, delimiter=separator).writerows([("note, long", "id"), *rows])
        return BOM + text.getvalue().encode()

    ids = ["plain", 'say "hi"', "a,b;c", "two\nlines", *map(str, range(300))]
    rows = [('"quoted",\n' * 300 + str(i), ids[i % len(ids)]) for i in range(900)]
    files = save("1", written(rows[:200])), save("2", written(rows[200:]))
    assert dedupe(b"", "--csv", "--field", "id", *files) == written(rows[:len(ids)])


def test_csv_quotes_empty_rows_and_joined_files():
    data = b'\nid,n\n1,5" nail\n"1",b\n,\n\nid,n\n2,c\n2,c'
    assert dedupe(data, "--csv", "--field", "id") == b'id,n\n1,5" nail\n2,c\n'
    assert dedupe(data, "--csv", "--field", "ID") == b'id,n\n1,5" nail\n2,c\n'
    assert dedupe(b"ID,id\n1,a\n1,b\n", "--csv", "--field", "id") == b"ID,id\n1,a\n1,b\n"
    assert dedupe(data, "--csv") == b'id,n\n1,5" nail\n"1",b\n2,c\n'


@pytest.mark.parametrize("data, line, words", [
    (b"Report\nn,id\n", 1, 'has no column "id"'),
    (b"id,id\n", 1, "2 columns"),
    (b"id,n\n", 1, "first file's header"),
    (b'n,id\n"a\nb",1\nc\n', 4, "has no value"),
    (b"n,id\nc,\n", 2, "has no value"),
    (b"n,id\nDoe, Jo,1\n", 2, "has 3 cells"),
    (b'n,id\n"a,1\nb,2\n', 2, "opens a quote"),
    (b'n,id\n"a,1\n"b",2\n', 2, "opens a quote"),
])
def test_a_bad_csv_row_is_named(data, line, words):
    files = [save("first", b"n,id\n"), "-"] if "first" in words else []
    refused(data, ["--csv", "--field", "id", *files], f"line {line} of standard input", words)


def test_fp_rate_holds_as_the_filter_grows():
    data = numbered("k", 0, 200_000)
    printed = dedupe(data + data, "--fp-rate", "0.01", "--max-memory", "2MiB").splitlines()
    assert 198_000 <= len(printed) == len(set(printed)) < 200_000


def test_keys_that_outgrow_max_memory_are_an_error():
    data = numbered("k", 0, 400_000)
    printed = refused(data, ["--fp-rate", "1e-9", "--max-memory", "1MiB"], "--max-memory; raise")
    assert printed and data.startswith(printed)


@pytest.mark.parametrize("flags, words", [
    (["--fp-rate", "1%"], "such as 0.01"),
    (["--max-memory", "512"], "give its unit"),
    (["--filter", "f", "--state", "s"], "excludes"),
    (["--server", "unix:absent"], "needs --filter"),
    (["--state", ""], "empty"),
])
def test_wrong_flags(flags, words):
    assert refused(b"a\n", flags, words) == b""


def test_each_line_is_printed_before_the_next_comes(spawn):
    process = spawn()
    for sent, printed in (b"[1]\n", b"[1]\n"), (b"[1]\nb\nhal", b"b\n"), (b"f\n", b"half\n"):
        process.stdin.write(sent)
        assert read_some(process.stdout.fileno()) == printed
    assert process.communicate() == (b"", b"")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGPIPE])
def test_its_runs_are_private_and_removed(spawn, scratch, ending):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # It may be ignored.
    process = spawn("--max-memory", "1MiB")
    signal.signal(signal.SIGINT, inherited)
    for start in range(0, 20_000, 2000):
        process.stdin.write(lines := numbered("k", start, 2000))
        printed = b""
        while printed != lines:
            printed += read_some(process.stdout.fileno())
    wait_until(lambda: list(scratch.glob("*/runs/*.run")), "a run")
    assert next(scratch.iterdir()).stat().st_mode & 0o777 == 0o700
    if ending == signal.SIGPIPE:
        process.stdout.close()
        process.stdin.write(b"more\n")
    else:
        process.send_signal(ending)
    assert (process.wait(30), process.stderr.read()) == (-ending, b"")


def test_progress_is_shown_on_a_terminal(spawn):
    terminal, its_end = pty.openpty()
    process = spawn(stderr=its_end)

    def shows_progress():
        process.stdin.write(b"a\n")
        return select.select([terminal], [], [], 0)[0]

    wait_until(shows_progress, "progress")
    assert b" read, 1 printed" in read_some(terminal)
    assert process.communicate()[0] == b"a\n"


def test_it_remembers_across_runs(remembering):
    odd = b"\n" + b"x" * 70_000 + b"\n" + BOM + b"a\n"
    assert dedupe(b"a\n" + odd + b"a\n" + odd, *remembering) == b"a\n" + odd
    assert dedupe(b"b\na\n" + odd + b"b\n", *remembering) == b"b\n"
    values = b'{"k":"c\\nd"}\n{"k":"c"}\n{"k":"c\\r"}\n{"k":"c\\u0000"}\n'
    if "--state" in remembering:  # The keys are the same, though now they come from a field.
        os.remove("state/bloomgauge-dedupe/field")
    assert dedupe(b'{"k":"a"}\n' + values * 2, "--field", "k", *remembering) == values


def test_a_kill_while_printing_loses_no_line(spawn, remembering):
    data = numbered("a line that is long enough for a few batches ", 0, 60_000)
    process = spawn(save("in", data), *remembering)
    first = b""
    while len(first) < len(data) // 2:
        first += read_some(process.stdout.fileno())
    process.kill()
    first += process.communicate()[0]
    second = dedupe(b"", "in", *remembering)
    assert data.startswith(first) and data.endswith(second)
    assert len(first) < len(data) <= len(first) + len(second)
    assert len(second) < len(data)


def test_lines_that_could_not_be_written_are_not_remembered(spawn, remembering):
    with open("/dev/full", "wb") as full:
        process = spawn(*remembering, stdout=full)
    assert b"standard output" in process.communicate(b"a\n")[1]
    assert dedupe(b"a\n", *remembering) == b"a\n"


def test_a_state_that_has_spilled_is_whole_or_refused(tmp_path):
    flags = "--state", ".", "--max-memory", "2MiB"
    save("mine.tmp", b"")
    assert dedupe(numbered("k", 0, 50_000), *flags) == numbered("k", 0, 50_000)
    assert dedupe(numbered("k", 0, 50_010), *flags) == numbered("k", 50_000, 10)
    assert os.path.exists("mine.tmp")
    refused(b"a\n", [*flags, "--fp-rate", "0.01"], "was made without --fp-rate")
    refused(b'{"id":"k1"}\n', [*flags, "--field", "id"], "was made without --field")
    (tmp_path / "bloomgauge-dedupe" / "seen.filter").write_bytes(b"damaged" * 100)
    assert refused(b"a\n", flags, "could not be loaded", "another --state") == b""


def test_a_state_has_one_user_at_a_time(spawn):
    process = spawn("--state", "state")
    process.stdin.write(b"a\n")
    assert read_some(process.stdout.fileno()) == b"a\n"
    refused(b"b\n", ["--state", "state"], "in use", "another --state")
    process.terminate()
    process.wait(30)
    assert dedupe(b"a\nb\n", "--state", "state") == b"b\n"


def test_a_filter_has_the_keys_of_its_other_clients(server):
    flags = "--filter", "f", "--server", server.url
    refused(b"", flags, "there is no filter")
    server.request("PUT", "/v1/filters/f", {}).ok()
    server.request("POST", "/v1/filters/f/add", b"a\n").ok()
    assert dedupe(b"a\nb\r\n", *flags) == b"b\r\n"
    assert server.request("POST", "/v1/filters/f/check", b"b\nc\n").text == "1\n0\n"
